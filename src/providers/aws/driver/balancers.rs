//! Membership of load balancers. A target pool is a network load balancer with all its target
//! groups, and a list of instances is a classic one. Only a target that is an address outlives its VM.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::client::{Client, filter};
use super::instances;
use super::service::Service::{Balancers, ClassicBalancers};
use super::wire::{Done, Ec2Instance};
use crate::cloud::errors::optional;
use crate::cloud::form::Parameters;
use crate::cloud::wire::all_pages;
use crate::model::{Action, CloudError, CloudResult, ErrorClass, Group, InstanceId, Reply, Text};

#[derive(Deserialize)]
struct Described<T> {
    #[serde(
        rename = "DescribeLoadBalancersResult",
        alias = "DescribeTargetGroupsResult",
        alias = "DescribeTargetHealthResult"
    )]
    result: Listed<T>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed<T> {
    #[serde(
        rename = "LoadBalancers",
        alias = "LoadBalancerDescriptions",
        alias = "TargetGroups",
        alias = "TargetHealthDescriptions"
    )]
    list: Members<T>,
    next_marker: Option<String>,
}

#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
struct Members<T> {
    #[serde(default)]
    member: Vec<T>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Balancer {
    load_balancer_arn: Text,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Classic {
    instances: Option<Members<Member>>,
}

#[derive(Deserialize)]
struct Member {
    #[serde(rename = "Id", alias = "InstanceId")]
    id: Text,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TargetGroup {
    target_group_arn: Text,
    target_type: Text,
    ip_address_type: Option<Text>,
    vpc_id: Option<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Health {
    target: Member,
    target_health: Option<State>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct State {
    state: Text,
}

pub async fn join(ec2: &Client<'_>, group: &Group, ids: &[InstanceId]) -> CloudResult<Reply> {
    if let Group::Instances { name, .. } = group {
        return join_classic(ec2, name, ids).await.map(|()| Reply::CHANGED);
    }
    let groups = target_groups(ec2, group.name()).await?;
    let mut vms = instances::by_id(ec2, ids).await?;
    vms.retain(Ec2Instance::is_running);
    for group in groups {
        let mut targets = Vec::from_iter(vms.iter().filter_map(|vm| group.target_of(vm)));
        let members = group.members(ec2).await?;
        targets.retain(|it| !members.contains(it));
        group.change(ec2, "RegisterTargets", &targets).await?;
    }
    let idle = ids
        .iter()
        .filter(|id| vms.iter().all(|vm| vm.instance_id != **id));
    let error = CloudError::new(
        ErrorClass::Busy,
        "NotRunning",
        "EC2 does not show it as running",
    );
    Ok(Reply::Changed {
        refused: idle.map(|id| (id.clone(), error.clone())).collect(),
    })
}

pub async fn leave(ec2: &Client<'_>, group: &Group, ids: &[InstanceId]) -> CloudResult<Reply> {
    // No load balancer can have another name.
    let is_name = group.name().len() <= 32
        && group
            .name()
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b == b'-');
    if matches!(group, Group::Instances { .. }) || !is_name {
        return Ok(Reply::CHANGED);
    }
    let groups = optional(target_groups(ec2, group.name()).await)?.unwrap_or_default();
    for each in groups.iter().filter(|it| it.target_type == "ip") {
        let mut targets = match group {
            Group::Addresses { addresses, .. } => addresses.clone(),
            _ => instances::by_id(ec2, ids)
                .await?
                .iter()
                .filter_map(|vm| each.target_of(vm))
                .collect(),
        };
        let members = optional(each.members(ec2).await)?.unwrap_or_default();
        targets.retain(|it| members.contains(it));
        if matches!(group, Group::Addresses { .. }) {
            targets = each.unused(ec2, targets).await?;
        }
        each.change(ec2, "DeregisterTargets", &targets).await?;
    }
    Ok(Reply::CHANGED)
}

async fn join_classic(ec2: &Client<'_>, name: &Text, ids: &[InstanceId]) -> CloudResult<()> {
    let named = json!({"LoadBalancerNames": {"member": [name]}});
    let found: Described<Classic> = ec2
        .send_to(ClassicBalancers, "DescribeLoadBalancers", named)
        .await?;
    let lists = found
        .result
        .list
        .member
        .into_iter()
        .flat_map(|it| it.instances);
    let members = Vec::from_iter(lists.flat_map(|it| it.member).map(|it| it.id));
    let absent = ids.iter().filter(|id| !members.contains(id));
    let absent = Vec::from_iter(absent.map(|id| json!({"InstanceId": id})));
    if !absent.is_empty() {
        let parameters = json!({"LoadBalancerName": name, "Instances": {"member": absent}});
        ec2.send_to::<Done>(
            ClassicBalancers,
            "RegisterInstancesWithLoadBalancer",
            parameters,
        )
        .await?;
    }
    Ok(())
}

async fn describe<T: DeserializeOwned>(
    ec2: &Client<'_>,
    action: Action,
    parameters: Value,
) -> CloudResult<Vec<T>> {
    let page = |marker: Option<String>| {
        let parameters = Parameters::from(parameters.clone()).with(json!({"Marker": marker}));
        async move {
            let Described { result } = ec2
                .send_to::<Described<T>>(Balancers, action, parameters)
                .await?;
            Ok((
                result.list.member,
                result.next_marker.filter(|it| !it.is_empty()),
            ))
        }
    };
    all_pages(action, page).await
}

async fn target_groups(ec2: &Client<'_>, name: &Text) -> CloudResult<Vec<TargetGroup>> {
    let mut groups = Vec::new();
    for balancer in describe::<Balancer>(
        ec2,
        "DescribeLoadBalancers",
        json!({"Names": {"member": [name]}}),
    )
    .await?
    {
        let of_it = json!({"LoadBalancerArn": balancer.load_balancer_arn});
        groups.extend(describe(ec2, "DescribeTargetGroups", of_it).await?);
    }
    Ok(groups)
}

impl TargetGroup {
    fn target_of(&self, vm: &Ec2Instance) -> Option<Text> {
        match (self.target_type.as_str(), self.ip_address_type.as_deref()) {
            ("instance", _) => Some(vm.instance_id.clone()),
            ("ip", Some("ipv6")) => Some(
                vm.interfaces()
                    .next()?
                    .ipv6_addresses_set
                    .item
                    .first()?
                    .address
                    .clone(),
            ),
            ("ip", _) => vm.private_ip_address.clone(),
            _ => None,
        }
    }

    /// Without those that are on their way out.
    async fn members(&self, ec2: &Client<'_>) -> CloudResult<Vec<Text>> {
        let all: Vec<Health> = describe(
            ec2,
            "DescribeTargetHealth",
            json!({"TargetGroupArn": self.target_group_arn}),
        )
        .await?;
        let stays = |it: &Health| {
            it.target_health
                .as_ref()
                .is_none_or(|it| it.state != "draining")
        };
        Ok(all
            .into_iter()
            .filter(stays)
            .map(|it| it.target.id)
            .collect())
    }

    /// Those addresses that no instance has now. Only IPv4 ones come round again.
    async fn unused(&self, ec2: &Client<'_>, mut addresses: Vec<Text>) -> CloudResult<Vec<Text>> {
        if !addresses.is_empty() {
            let holders =
                instances::matching(ec2, &[filter("private-ip-address", &addresses)]).await?;
            let holds = |vm: &Ec2Instance, address: &Text| {
                vm.vpc_id == self.vpc_id && vm.private_ip_address.as_ref() == Some(address)
            };
            addresses.retain(|address| !holders.iter().any(|vm| holds(vm, address)));
        }
        Ok(addresses)
    }

    async fn change(&self, ec2: &Client<'_>, action: Action, targets: &[Text]) -> CloudResult<()> {
        if !targets.is_empty() {
            let targets = Value::from_iter(targets.iter().map(|id| json!({"Id": id})));
            let parameters =
                json!({"TargetGroupArn": self.target_group_arn, "Targets": {"member": targets}});
            ec2.send_to::<Done>(Balancers, action, parameters).await?;
        }
        Ok(())
    }
}
