//! `DescribeInstances`.
//!
//! What an instance has besides a [`Vm`]'s fields is in its parameters: those of its launch, and
//! those named here.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use serde_json::Value;
use tokio::time::Instant;

use super::catalog::ROOT_DEVICE;
use super::defaults::VPC;
use super::filters::Filters;
use super::request::{Answer, Context, refuse};
use super::xml::{items, node, optional, text};
use crate::sim::simulator::{Key, Store, Vm, VmState};

pub const LAUNCH_INDEX: &str = "LaunchIndex";
/// The code of why it ends, if no user asked for that.
pub const REASON: &str = "StateReason";
const LISTED_FOR: Duration = Duration::from_hours(1);

/// By ID, each with when it ended.
#[derive(Default)]
pub struct Terminated(BTreeMap<String, (Arc<Vm>, Instant)>);

impl Terminated {
    pub fn add(&mut self, vm: Arc<Vm>) {
        self.0.insert(vm.id.clone(), (vm, Instant::now()));
    }

    pub fn get(&self, id: &str) -> Option<&Vm> {
        let listed = self
            .0
            .get(id)
            .filter(|(_, ended)| ended.elapsed() < LISTED_FOR);
        listed.map(|(vm, _)| &**vm)
    }
}

pub fn set(vm: &mut Vm, name: &str, value: impl ToString) {
    if let Value::Object(parameters) = Arc::make_mut(&mut vm.parameters) {
        parameters.insert(name.into(), value.to_string().into());
    }
}

pub fn describe_instances(context: &Context, store: &mut Store, terminated: &Terminated) -> Answer {
    let form = context.form;
    let filters = Filters::of(
        form,
        &[
            "instance-id",
            "instance-state-name",
            "private-ip-address",
            "client-token",
        ],
    )?;
    let (ids, size) = (form.list("InstanceId", ""), form.number("MaxResults")?);
    if size.is_some_and(|it| !(5..=1000).contains(&it)) {
        return refuse("InvalidParameterValue", "MaxResults must be from 5 to 1000");
    } else if size.is_some() && !ids.is_empty() {
        return refuse(
            "InvalidParameterCombination",
            "The parameter instancesSet cannot be used with the parameter maxResults",
        );
    }
    let after = form.get("NextToken").map(str::parse).transpose();
    let after = after
        .or_else(|_| refuse("InvalidPaginationToken", "The token is not valid"))?
        .unwrap_or(0);
    let by_id = |id: &str| {
        let live = context.instance(store, id).map(|vm| (vm, false));
        live.or_else(|| Some((terminated.get(id).filter(|vm| context.owns(vm))?, true)))
    };
    if let Some(id) = ids.iter().find(|id| by_id(id).is_none()) {
        return refuse(
            "InvalidInstanceID.NotFound",
            format!("The instance ID '{id}' does not exist"),
        );
    }
    let keys = [Key::Account(context.account), Key::Region(context.region)];
    let mut found = match filters
        .values("instance-id")
        .or((!ids.is_empty()).then_some(&ids))
    {
        Some(ids) => Vec::from_iter(ids.iter().unique().filter_map(|id| by_id(id))),
        None => {
            let live = store.find(&keys, after).filter(|vm| store.visible(vm));
            let dead = terminated
                .0
                .keys()
                .filter_map(|id| by_id(id))
                .filter(|it| it.1);
            let all = live.map(|vm| (vm, false)).chain(dead);
            all.filter(|(vm, _)| !context.options.unlisted.contains(&vm.zone))
                .collect()
        }
    };
    found.sort_by_key(|(vm, _)| vm.serial);
    let passes = |(vm, is_gone): &(&Vm, bool)| {
        vm.serial > after && filters.pass(|name| Vec::from_iter(value_of(vm, *is_gone, name)))
    };
    let page = Vec::from_iter(
        found
            .into_iter()
            .filter(passes)
            .take(size.unwrap_or(usize::MAX)),
    );
    // A full page has a token even if it is the last.
    let next = page
        .last()
        .filter(|_| Some(page.len()) == size)
        .map(|(vm, _)| vm.serial);
    // In no fixed order.
    let reservations = page
        .iter()
        .rev()
        .map(|(vm, is_gone)| reservation(&vm.account, [show(vm, *is_gone)]));
    let reply = items("reservationSet", reservations) + &optional("nextToken", next);
    let serials = Vec::from_iter(page.iter().map(|(vm, _)| vm.serial));
    serials
        .into_iter()
        .for_each(|serial| store.note_read(serial));
    Ok(reply)
}

fn value_of(vm: &Vm, is_gone: bool, filter: &str) -> Option<String> {
    match filter {
        "instance-id" => Some(vm.id.clone()),
        "instance-state-name" => Some(state(vm, is_gone).1.into()),
        "private-ip-address" => (!is_gone).then(|| vm.ip.to_string()),
        "client-token" => vm.parameter("ClientToken").map(Into::into),
        tag => vm.tags.get(tag.strip_prefix("tag:")?).cloned(),
    }
}

pub fn reservation(account: &str, instances: impl IntoIterator<Item = String>) -> String {
    [
        text("reservationId", "r-sim"),
        text("ownerId", account),
        items("instancesSet", instances),
    ]
    .concat()
}

fn state(vm: &Vm, is_gone: bool) -> (u8, &'static str) {
    match vm.state {
        _ if is_gone => (48, "terminated"),
        VmState::Pending | VmState::Starting => (0, "pending"),
        VmState::Running => (16, "running"),
        VmState::Deleting => (32, "shutting-down"),
        VmState::Stopping => (64, "stopping"),
        VmState::Stopped | VmState::Failed => (80, "stopped"),
    }
}

pub fn show_state(name: &str, vm: &Vm, is_gone: bool) -> String {
    let (code, word) = state(vm, is_gone);
    node(name, text("code", code) + &text("name", word))
}

pub fn show(vm: &Vm, is_gone: bool) -> String {
    let has = |name| vm.parameter(name);
    let usual = if vm.interrupted {
        "Server.SpotInstanceTermination"
    } else {
        "Client.UserInitiatedShutdown"
    };
    let reason = (is_gone || vm.state == VmState::Deleting).then(|| has(REASON).unwrap_or(usual));
    let reason = reason.map(|it| {
        node(
            "stateReason",
            text("code", it) + &text("message", format!("{it}: The instance has ended")),
        )
    });
    let is_spot = vm.interrupted || has("InstanceMarketOptions.MarketType") == Some("spot");
    let tags = vm
        .tags
        .iter()
        .map(|(key, value)| text("key", key) + &text("value", value));
    [
        text("instanceId", &vm.id),
        optional("imageId", has("ImageId")),
        show_state("instanceState", vm, is_gone),
        reason.unwrap_or_default(),
        optional("keyName", has("KeyName")),
        text("amiLaunchIndex", has(LAUNCH_INDEX).unwrap_or("0")),
        text("instanceType", &vm.instance_type),
        optional("instanceLifecycle", is_spot.then_some("spot")),
        text("launchTime", format!("{:.3}", vm.created)),
        node(
            "placement",
            text("availabilityZone", &vm.zone) + &optional("hostId", has("Placement.HostId")),
        ),
        optional("clientToken", has("ClientToken")),
        items("tagSet", tags),
        if is_gone {
            text("privateDnsName", "")
        } else {
            attached(vm)
        },
    ]
    .concat()
}

/// What a terminated instance no longer has. Its name and its volumes come late.
fn attached(vm: &Vm) -> String {
    let is_up = !matches!(vm.state, VmState::Pending | VmState::Starting);
    let volume = |(name, id)| {
        text("deviceName", name)
            + &node(
                "ebs",
                text("volumeId", id) + &text("deleteOnTermination", true),
            )
    };
    let volumes = volumes(vm)
        .into_iter()
        .filter(|_| vm.state != VmState::Pending);
    let groups =
        (1..).map_while(|n| vm.parameter(&format!("NetworkInterface.1.SecurityGroupId.{n}")));
    let public_name = vm.public_ip.map(|ip| {
        format!(
            "ec2-{}.compute-1.amazonaws.com",
            ip.to_string().replace('.', "-")
        )
    });
    [
        text("privateDnsName", if is_up { &vm.host_name } else { "" }),
        text("dnsName", public_name.unwrap_or_default()),
        optional("subnetId", vm.parameter("NetworkInterface.1.SubnetId")),
        text("vpcId", VPC),
        text("privateIpAddress", vm.ip),
        optional("ipAddress", vm.public_ip),
        items("groupSet", groups.map(|it| text("groupId", it))),
        items("blockDeviceMapping", volumes.map(volume)),
        items(
            "networkInterfaceSet",
            (1..=interface_count(vm)).rev().map(|n| interface(vm, n)),
        ),
    ]
    .concat()
}

/// Each with its device. The ID of a volume or an interface is its instance's, and its number.
pub fn volumes(vm: &Vm) -> Vec<(&str, String)> {
    let stated = (1..).map_while(|n| vm.parameter(&format!("BlockDeviceMapping.{n}.DeviceName")));
    let devices = [ROOT_DEVICE].into_iter().chain(stated).unique();
    (1..)
        .zip(devices)
        .map(|(n, device)| (device, part_id("vol", vm, n)))
        .collect()
}

fn part_id(kind: &str, vm: &Vm, number: usize) -> String {
    format!("{kind}-{}{number:02}", vm.id.trim_start_matches("i-"))
}

/// The ID of the instance that a volume or an interface is of, and its number there.
pub fn whole_of(part: &str) -> Option<(String, usize)> {
    let (_, serial) = part.split_once('-')?;
    let (instance, number) = serial.split_at_checked(serial.len().checked_sub(2)?)?;
    Some((format!("i-{instance}"), number.parse().ok()?))
}

pub fn interface_count(vm: &Vm) -> usize {
    (1..)
        .take_while(|n| {
            vm.parameter(&format!("NetworkInterface.{n}.SubnetId"))
                .is_some()
        })
        .count()
}

fn interface(vm: &Vm, number: usize) -> String {
    let has = |name: &str| vm.parameter(&format!("NetworkInterface.{number}.{name}"));
    let count = |name| has(name).and_then(|it| it.parse().ok()).unwrap_or(0_u16);
    let ipv6 = |n: u16| {
        Ipv6Addr::from_bits(
            0x2001_0db8 << 96 | u128::from(vm.ip.to_bits()) << 64 | u128::from(n) << 48,
        )
    };
    let attachment = [
        text("deviceIndex", count("DeviceIndex")),
        text("networkCardIndex", count("NetworkCardIndex")),
        text("attachTime", format!("{:.3}", vm.created)),
    ];
    let prefixes =
        (0..count("Ipv6PrefixCount")).map(|n| text("ipv6Prefix", format!("{}/80", ipv6(n + 100))));
    [
        text("networkInterfaceId", part_id("eni", vm, number)),
        text("status", "in-use"),
        text("interfaceType", has("InterfaceType").unwrap_or("interface")),
        text("sourceDestCheck", has("SourceDestCheck").unwrap_or("true")),
        node("attachment", attachment.concat()),
        items(
            "privateIpAddressesSet",
            (number == 1).then(|| text("privateIpAddress", vm.ip)),
        ),
        items(
            "ipv6AddressesSet",
            (0..count("Ipv6AddressCount")).map(|n| text("ipv6Address", ipv6(n))),
        ),
        items("ipv6PrefixSet", prefixes),
    ]
    .concat()
}
