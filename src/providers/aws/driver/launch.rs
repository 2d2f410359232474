//! `RunInstances`. Its parameters depend on nothing but the launches and their resolved spec,
//! because EC2 refuses a client token that comes back with any change.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::batch;
use super::client::Client;
use super::wire::{Done, Launched, Reservation};
use crate::api::schema::with;
use crate::cloud::errors::{invalid, unreadable};
use crate::cloud::form::{Parameters, tag_list};
use crate::model::{
    Action, CloudError, CloudResult, ErrorClass, InstanceId, Launch, Reply, Sensitive, Tags,
};
use crate::providers::aws::spec::{
    Interface, MAX_USER_DATA_BYTES, Market, Reference, Spec, UID_TAG, identity,
};

pub const RUN: Action = "RunInstances";

pub async fn one(ec2: &Client<'_>, launch: &Launch, spec: &Spec) -> CloudResult<Reply> {
    let call = json!({"MaxCount": 1, "ClientToken": launch.token.to_string()});
    let launched = run(
        ec2,
        parameters(launch, spec, identity(&launch.owner))?.with(call),
    )
    .await?;
    let id = launched.into_iter().next().map(|it| it.instance_id);
    id.map(Reply::Created)
        .ok_or_else(|| unreadable("names no new instance"))
}

/// EC2 launches as many as it can.
pub async fn many(ec2: &Client<'_>, launches: &[Arc<Launch>], spec: &Spec) -> CloudResult<Reply> {
    let uids = batch::tag(launches.iter().map(|it| &it.owner.uid));
    let Some((first, uids)) = launches.first().zip(uids) else {
        return Err(CloudError::new(
            ErrorClass::Busy,
            "NoBatch",
            "these launches cannot share a call",
        ));
    };
    let token = batch::token(launches.iter().map(|it| it.token));
    let call = json!({"MaxCount": launches.len(), "ClientToken": token.to_string()});
    let launched = run(
        ec2,
        parameters(first, spec, [(UID_TAG.into(), uids)].into())?.with(call),
    )
    .await?;
    let at = |index| {
        launched
            .iter()
            .find(|it| it.ami_launch_index == Some(index))
    };
    let ids: Vec<Option<InstanceId>> = (0..launches.len())
        .map(|index| Some(at(index)?.instance_id.clone()))
        .collect();
    match !launched.is_empty() && ids.iter().flatten().count() == launched.len() {
        true => Ok(Reply::CreatedBatch(ids)),
        false => Err(unreadable("does not say which new instance is which")),
    }
}

pub async fn dry_run(ec2: &Client<'_>, launch: &Launch, spec: &Spec) -> CloudResult<()> {
    let parameters = parameters(launch, spec, identity(&launch.owner))?;
    match ec2
        .send::<Done>(RUN, parameters.with(json!({"MaxCount": 1, "DryRun": true})))
        .await
    {
        Err(error) if error.code != "DryRunOperation" => Err(error),
        _ => Ok(()),
    }
}

async fn run(ec2: &Client<'_>, parameters: Parameters) -> CloudResult<Vec<Launched>> {
    let reservation: Reservation<Launched> = ec2.send(RUN, parameters).await?;
    let all = reservation.instances_set.item;
    match all.iter().all(|it| it.instance_id.starts_with("i-")) {
        true => Ok(all),
        false => Err(unreadable("names no new instance")),
    }
}

/// All but the count and the token. `own` are the tags that say whose the VMs are.
fn parameters(launch: &Launch, spec: &Spec, own: Tags) -> CloudResult<Parameters> {
    let mut tags = spec.tags.clone();
    tags.extend(Tags::clone(&launch.owner.marks).into_iter().chain(own));
    let tagged = ["instance", "volume"]
        .into_iter()
        .chain(spec.tags_interfaces.then_some("network-interface"));
    let tagged = tagged.map(|kind| json!({"ResourceType": kind, "Tag": tag_list(&tags)}));
    let reservation = &spec.reservation;
    let names = json!({
        "HostnameType": "resource-name",
        "EnableResourceNameDnsARecord": true,
        "EnableResourceNameDnsAAAARecord": true,
    });
    Ok(Parameters::from(json!({
        "MinCount": 1,
        "ImageId": spec.image.id(),
        "InstanceType": spec.instance_type,
        "KeyName": spec.key_name,
        "UserData": user_data(launch)?,
        "IamInstanceProfile": spec.profile,
        "NetworkInterface": Value::from_iter(spec.interfaces.iter().map(interface)),
        "BlockDeviceMapping": spec.devices,
        "TagSpecification": Value::from_iter(tagged),
        "InstanceMarketOptions": spec.market.as_ref().map(market),
        "CapacityReservationSpecification": {
            "CapacityReservationPreference": reservation.capacity_reservation_preference,
            "CapacityReservationTarget": {
                "CapacityReservationId": reservation.capacity_reservation_id,
                "CapacityReservationResourceGroupArn": reservation.capacity_reservation_resource_group_arn,
            },
        },
        "Placement": spec.placement,
        "MetadataOptions": spec.metadata,
        "CpuOptions": spec.cpu,
        "EbsOptimized": spec.ebs_optimized.then_some(true),
        "Monitoring": {"Enabled": spec.monitoring.then_some(true)},
        "PrivateDnsNameOptions": spec.dual_stack.then_some(names),
    })))
}

fn interface(interface: &Interface) -> Value {
    let groups = Vec::from_iter(interface.groups.iter().filter_map(Reference::id));
    with(
        json!(interface),
        json!({"SubnetId": interface.subnet.id(), "SecurityGroupId": groups}),
    )
}

fn market(market: &Market) -> Value {
    match market {
        Market::Spot { max_price } => json!({
            "MarketType": "spot",
            "SpotOptions": {
                "MaxPrice": max_price,
                "SpotInstanceType": "one-time",
                "InstanceInterruptionBehavior": "terminate",
            },
        }),
        Market::Other(kind) => json!({"MarketType": kind}),
    }
}

fn user_data(launch: &Launch) -> CloudResult<Option<String>> {
    let bytes = launch
        .user_data
        .as_ref()
        .map(Sensitive::expose)
        .unwrap_or_default();
    if bytes.len() > MAX_USER_DATA_BYTES {
        let size = bytes.len();
        let message = format!(
            "the user data has {size} bytes, and EC2 takes at most {MAX_USER_DATA_BYTES}; shorten or gzip it"
        );
        return Err(invalid("InvalidUserData.Malformed", message));
    }
    Ok((!bytes.is_empty()).then(|| BASE64_STANDARD.encode(bytes)))
}
