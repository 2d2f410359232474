//! `DescribeInstances`: filters, paging and the shape of an instance.

use std::sync::Arc;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::catalog::InstanceType;
use super::context::Context;
use super::parameters::{Answer, Parameters, has_tags, invalid};
use crate::sim::simulator::{Key, Refusal, Store, Vm, VmState};

const MAX_TAG_MATCHES: usize = 1000;
const DEFAULT_PAGE: usize = 10;

pub fn describe_instances(context: &Context, store: &mut Store) -> Answer {
    context.stop_if_dry_run("DryRunOperation")?;
    let parameters = context.parameters;
    let token = parameters
        .get("NextToken")
        .map(|token| u64::from_str_radix(token, 16));
    let after = token
        .transpose()
        .map_err(|_| invalid("NextToken", "is not one that was given out"))?;
    let max_results = parameters.number("MaxResults", 1..=100)?;
    let size = max_results
        .or(parameters.number("PageSize", 1..=100)?)
        .unwrap_or(DEFAULT_PAGE);
    let number = parameters.number("PageNumber", 1..=1_000_000)?.unwrap_or(1);
    let by_token = max_results.is_some() || after.is_some();

    let keys = keys(context);
    let by_id = parameters.get("InstanceIds").is_some();
    let mut matches = candidates(context, store, &keys, after.unwrap_or(0))?
        .filter(|vm| passes(parameters, vm))
        .filter(|vm| by_id || !context.options.unlisted.contains(&vm.zone));
    let skipped = matches
        .by_ref()
        .take(if by_token { 0 } else { (number - 1) * size })
        .count();
    let page: Vec<_> = matches.by_ref().take(size).collect();
    // Only the old way of paging pays for a count.
    let beyond = matches.take(if by_token { 1 } else { usize::MAX }).count();

    let next = page
        .last()
        .filter(|_| beyond > 0)
        .map(|last| format!("{:x}", last.serial));
    let total = if by_token {
        0
    } else {
        skipped + page.len() + beyond
    };
    let serials: Vec<_> = page.iter().map(|vm| vm.serial).collect();
    let reply = listing(
        page.into_iter()
            .filter_map(|vm| store.show(vm, "", || instance(vm)))
            .collect(),
        next,
        total,
        number,
        size,
    );
    serials
        .into_iter()
        .for_each(|serial| store.note_read(serial));
    Ok(reply)
}

pub fn nothing() -> Value {
    listing(Vec::new(), None, 0, 1, DEFAULT_PAGE)
}

fn listing(
    instances: Vec<Arc<RawValue>>,
    next: Option<String>,
    total: usize,
    number: usize,
    size: usize,
) -> Value {
    let instances = serde_json::to_string(&instances).unwrap_or_default();
    let next = next.unwrap_or_default();
    Value::String(format!(
        r#"{{"Instances":{{"Instance":{instances}}},"NextToken":"{next}","TotalCount":{total},"PageNumber":{number},"PageSize":{size}}}"#
    ))
}

/// The filters that an index can answer.
fn keys<'a>(context: &Context<'a>) -> Vec<Key<'a>> {
    let mut keys = vec![Key::Account(context.account), Key::Region(context.region)];
    let tags = context.parameters.tag_filters().into_iter();
    keys.extend(tags.filter_map(|(key, value)| Some(Key::Tag(key, value?))));
    keys.extend(
        context
            .parameters
            .get("InstanceName")
            .filter(|name| !name.contains('*'))
            .map(Key::Name),
    );
    keys
}

/// The visible instances past the cursor that have the IDs and tags asked for.
fn candidates<'a>(
    context: &Context<'a>,
    store: &'a Store,
    keys: &'a [Key<'a>],
    after: u64,
) -> Result<Box<dyn Iterator<Item = &'a Vm> + 'a>, Refusal> {
    let tags = context.parameters.tag_filters();
    let tagged = |vm: &&Vm| has_tags(&vm.tags, &tags);
    let mut found: Vec<_> = match context.parameters.json_list("InstanceIds", 100)? {
        Some(ids) => ids
            .iter()
            .filter_map(|id| context.instance(store, id))
            .filter(tagged)
            .collect(),
        None if tags.is_empty() => {
            return Ok(Box::new(
                store.find(keys, after).filter(|vm| store.visible(vm)),
            ));
        }
        None => store
            .find(keys, 0)
            .filter(|vm| store.visible(vm))
            .filter(tagged)
            .take(MAX_TAG_MATCHES + 1)
            .collect(),
    };
    if found.len() > MAX_TAG_MATCHES && context.options.refuse_wide_tag_filters {
        return Err(invalid("Tag", "matches over 1,000 instances"));
    }
    found.truncate(MAX_TAG_MATCHES);
    found.sort_by_key(|vm| vm.serial);
    found.dedup_by_key(|vm| vm.serial);
    Ok(Box::new(
        found.into_iter().filter(move |vm| vm.serial > after),
    ))
}

fn passes(parameters: &Parameters, vm: &Vm) -> bool {
    let as_created = |name: &&str| parameters.allows(name, vm.parameter(name).unwrap_or_default());
    ["VpcId", "VSwitchId", "ResourceGroupId", "ImageId"]
        .iter()
        .all(as_created)
        && parameters.allows("ZoneId", &vm.zone)
        && parameters.allows("InstanceType", &vm.instance_type)
        && parameters.allows("Status", status(vm))
        && parameters
            .get("InstanceName")
            .is_none_or(|pattern| matches_wildcards(pattern, &vm.name))
}

fn matches_wildcards(pattern: &str, name: &str) -> bool {
    let Some((first, pattern)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, last) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let inner = name
        .strip_prefix(first)
        .and_then(|rest| rest.strip_suffix(last));
    inner
        .and_then(|inner| {
            middle
                .split('*')
                .try_fold(inner, |rest, part| Some(rest.split_once(part)?.1))
        })
        .is_some()
}

pub fn status(vm: &Vm) -> &'static str {
    match vm.state {
        VmState::Pending => "Pending",
        VmState::Starting => "Starting",
        VmState::Running => "Running",
        VmState::Stopping | VmState::Deleting => "Stopping",
        VmState::Stopped | VmState::Failed => "Stopped",
    }
}

fn instance(vm: &Vm) -> Value {
    let created_with = |name| vm.parameter(name).unwrap_or_default();
    let groups = (1..).map_while(|n| vm.parameter(&format!("SecurityGroupIds.{n}")));
    let groups: Vec<_> = vm
        .parameter("SecurityGroupId")
        .into_iter()
        .chain(groups)
        .collect();
    let tags: Vec<_> = vm
        .tags
        .iter()
        .map(|(key, value)| json!({"TagKey": key, "TagValue": value}))
        .collect();
    let locks = Vec::from_iter(vm.interrupted.then(|| json!({"LockReason": "Recycling"})));
    let size = InstanceType::parse(&vm.instance_type).map(|it| it.size());
    let (cpus, gib, gpus) = size.unwrap_or_default();
    // ECS leaves the seconds out.
    let created = vm.created.strftime("%Y-%m-%dT%H:%MZ").to_string();
    json!({
        "InstanceId": vm.id,
        "InstanceName": vm.name,
        "HostName": vm.host_name,
        "Status": status(vm),
        "RegionId": vm.region,
        "ZoneId": vm.zone,
        "InstanceType": vm.instance_type,
        "Cpu": cpus,
        "Memory": gib * 1024,
        "GPUAmount": gpus,
        "ImageId": created_with("ImageId"),
        "ResourceGroupId": created_with("ResourceGroupId"),
        "InstanceChargeType": vm.parameter("InstanceChargeType").unwrap_or("PostPaid"),
        "SpotStrategy": vm.parameter("SpotStrategy").unwrap_or("NoSpot"),
        "InstanceNetworkType": "vpc",
        "DeletionProtection": vm.protected,
        "CreationTime": created,
        "StartTime": created,
        "SecurityGroupIds": {"SecurityGroupId": groups},
        "VpcAttributes": {
            "VpcId": created_with("VpcId"),
            "VSwitchId": created_with("VSwitchId"),
            "PrivateIpAddress": {"IpAddress": [vm.ip]},
        },
        "NetworkInterfaces": {"NetworkInterface": [{
            "NetworkInterfaceId": format!("eni-{:x}", vm.serial),
            "Type": "Primary",
            "PrimaryIpAddress": vm.ip,
            "PrivateIpSets": {"PrivateIpSet": [{"Primary": true, "PrivateIpAddress": vm.ip}]},
        }]},
        "InnerIpAddress": {"IpAddress": []},
        "PublicIpAddress": {"IpAddress": vm.public_ip.as_slice()},
        "EipAddress": {"AllocationId": "", "IpAddress": ""},
        "OperationLocks": {"LockReason": locks},
        "Tags": {"Tag": tags},
    })
}
