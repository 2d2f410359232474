//! One classic and one network load balancer, which every account has.

use std::collections::BTreeMap;

use super::defaults::{CLASSIC_BALANCER, NETWORK_BALANCER, VPC};
use super::request::{Answer, Context, refuse};
use super::xml::{members, node, text};
use crate::sim::simulator::{Refusal, Store, Vm, VmState};

const BALANCER_ARN: &str = "arn:aws:elasticloadbalancing:::loadbalancer/net/sample-int/1";
/// With the type of their targets.
const TARGET_GROUPS: [(&str, &str); 2] = [
    (
        "arn:aws:elasticloadbalancing:::targetgroup/sample-api/1",
        "ip",
    ),
    (
        "arn:aws:elasticloadbalancing:::targetgroup/sample-ignition/2",
        "instance",
    ),
];

/// By account, the kind of list (`ip`, `instance` or `classic`) and target: the VM that it was.
#[derive(Default)]
pub struct Balancers(BTreeMap<[String; 3], String>);

impl Balancers {
    /// Only an address stays when its instance has gone.
    pub fn targets<'a>(
        &'a self,
        store: &'a Store,
    ) -> impl Iterator<Item = (&'a [String; 3], &'a String)> {
        self.0
            .iter()
            .filter(|([_, kind, _], vm)| kind == "ip" || store.get(vm).is_some())
    }

    fn listed(&self, context: &Context, store: &Store, kind: &str) -> Vec<String> {
        let own = self
            .targets(store)
            .filter(|([account, it, _], _)| account == context.account && it == kind);
        own.map(|([.., target], _)| target.clone()).collect()
    }

    pub fn classic(&mut self, action: &str, context: &Context, store: &Store) -> Answer {
        let form = context.form;
        let name = form
            .get("LoadBalancerName")
            .or(form.get("LoadBalancerNames.member.1"));
        if let Some(name) = name.filter(|it| *it != CLASSIC_BALANCER) {
            return refuse(
                "LoadBalancerNotFound",
                format!("There is no ACTIVE Load Balancer named '{name}'"),
            );
        }
        let ids = form.list("Instances.member", ".InstanceId");
        if ids.iter().any(|id| context.instance(store, id).is_none()) {
            return refuse("InvalidInstance", "The requested instance is not valid.");
        }
        self.0.extend(
            ids.into_iter()
                .map(|id| ([context.account, "classic", id].map(Into::into), id.into())),
        );
        let instances = members(
            "Instances",
            self.listed(context, store, "classic")
                .iter()
                .map(|id| text("InstanceId", id)),
        );
        Ok(match action {
            "DescribeLoadBalancers" => members(
                "LoadBalancerDescriptions",
                [text("LoadBalancerName", CLASSIC_BALANCER) + &instances],
            ),
            _ => instances,
        })
    }

    pub fn describe_balancers(context: &Context) -> Answer {
        match context.form.get("Names.member.1") {
            Some(NETWORK_BALANCER) | None => {
                let balancer = text("LoadBalancerArn", BALANCER_ARN)
                    + &text("LoadBalancerName", NETWORK_BALANCER);
                Ok(members("LoadBalancers", [balancer]))
            }
            Some(name) => refuse(
                "LoadBalancerNotFound",
                format!("Load balancers '[{name}]' not found"),
            ),
        }
    }

    pub fn describe_target_groups(context: &Context) -> Answer {
        if context.form.require("LoadBalancerArn")? != BALANCER_ARN {
            return refuse(
                "LoadBalancerNotFound",
                "One or more load balancers not found",
            );
        }
        let show = |(arn, kind)| {
            [
                text("TargetGroupArn", arn),
                text("TargetType", kind),
                text("VpcId", VPC),
            ]
            .concat()
        };
        Ok(members("TargetGroups", TARGET_GROUPS.map(show)))
    }

    pub fn describe_health(&self, context: &Context, store: &Store) -> Answer {
        let show = |id: String| {
            node("Target", text("Id", id)) + &node("TargetHealth", text("State", "healthy"))
        };
        let targets = self.listed(context, store, group_kind(context)?);
        Ok(members(
            "TargetHealthDescriptions",
            targets.into_iter().map(show),
        ))
    }

    pub fn register(&mut self, context: &Context, store: &Store) -> Answer {
        let (kind, mut added) = (group_kind(context)?, Vec::new());
        for target in context.form.list("Targets.member", ".Id") {
            let runs = |vm: &&Vm| vm.state == VmState::Running;
            let vm = match kind {
                "ip" => store.iter().find(|vm| vm.ip.to_string() == target),
                _ => context.instance(store, target).filter(runs),
            };
            let Some(vm) = vm else {
                return refuse(
                    "InvalidTarget",
                    format!(
                        "The following targets are not in a running state and cannot be registered: '{target}'"
                    ),
                );
            };
            added.push((
                [context.account, kind, target].map(Into::into),
                vm.id.clone(),
            ));
        }
        self.0.extend(added);
        Ok(String::new())
    }

    pub fn deregister(&mut self, context: &Context) -> Answer {
        let kind = group_kind(context)?;
        for target in context.form.list("Targets.member", ".Id") {
            if self
                .0
                .remove(&[context.account, kind, target].map(String::from))
                .is_none()
            {
                return refuse(
                    "InvalidTarget",
                    format!("The following targets are not registered: '{target}'"),
                );
            }
        }
        Ok(String::new())
    }
}

fn group_kind(context: &Context) -> Result<&'static str, Refusal> {
    let arn = context.form.require("TargetGroupArn")?;
    match TARGET_GROUPS.iter().find(|it| it.0 == arn) {
        Some((_, kind)) => Ok(kind),
        None => refuse("TargetGroupNotFound", "One or more target groups not found"),
    }
}
