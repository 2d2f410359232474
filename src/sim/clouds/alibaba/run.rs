//! `RunInstances`.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::catalog::{InstanceType, VSwitch};
use super::context::Context;
use super::instance_in;
use super::parameters::{Answer, Parameters, invalid, missing, not_found};
use crate::sim::simulator::{Refusal, Store};

pub const NO_STOCK: &str = "OperationDenied.NoStock";
const MAX_USER_DATA: usize = 32 * 1024;

pub fn run_instances(context: &Context, store: &mut Store) -> Answer {
    let Context {
        parameters,
        options,
        ..
    } = *context;
    let vswitch = check_references(context)?;
    let mut images = options.catalog.images.iter();
    let windows = images.any(|image| image.windows && parameters.allows("ImageId", &image.id));
    check_fields(parameters, windows)?;
    let tags = parameters.tags()?;
    let zone = vswitch.zone_in(context.region);
    if !parameters.allows("ZoneId", &zone) {
        return Err(invalid("ZoneId", "must be the zone of the vSwitch"));
    }
    let wanted = parameters.number("Amount", 1..=100)?.unwrap_or(1);
    let least = parameters
        .number("MinAmount", 1..=wanted)?
        .unwrap_or(wanted);
    let public = parameters.number("InternetMaxBandwidthOut", 0..=100)? > Some(0);
    let instance_type = parameters.require("InstanceType")?;
    let is_asked = |it: &String| *it == zone || it == instance_type;
    if options.all_sold_out || options.sold_out.iter().any(is_asked) {
        return Err(Refusal::new(
            403,
            NO_STOCK,
            format!("{instance_type} is sold out in {zone}."),
        ));
    }
    let amount = options.quota.map_or(wanted, |quota| {
        quota.saturating_sub(store.count()).min(wanted)
    });
    if amount < least {
        return Err(Refusal::new(
            403,
            "QuotaExceed.ElasticQuota",
            "The instance quota is used up.",
        ));
    }
    context.stop_if_dry_run("DryRunOperation")?;

    let mut recorded = parameters.clone();
    recorded.0.insert("VpcId".into(), vswitch.vpc.clone());
    let recorded = Arc::new(recorded.to_json());
    let mut ids = Vec::new();
    for n in 1..=amount {
        let name = parameters.get("InstanceName").unwrap_or_default();
        let mut vm = instance_in(context.account, context.region, name);
        let host_name = parameters
            .get(&format!("HostNames.{n}"))
            .or(parameters.get("HostName"));
        vm.host_name = host_name.map_or_else(|| super::default_host_name(&vm.id), String::from);
        if name.is_empty() {
            vm.name.clone_from(&vm.id);
        }
        vm.zone.clone_from(&zone);
        vm.instance_type = instance_type.into();
        vm.tags.clone_from(&tags);
        vm.protected = parameters.flag("DeletionProtection");
        vm.parameters = recorded.clone();
        ids.push(vm.id.clone());
        store.create(if public { vm.with_public_ip() } else { vm });
    }
    Ok(json!({"InstanceIdSets": {"InstanceIdSet": ids}}))
}

/// Checks all that the call names in the catalog, and returns its vSwitch.
fn check_references<'a>(context: &Context<'a>) -> Result<&'a VSwitch, Refusal> {
    let (parameters, catalog) = (context.parameters, &context.options.catalog);
    let image = parameters.require("ImageId")?;
    if !catalog
        .images
        .iter()
        .any(|known| known.id == image && known.available)
    {
        return Err(not_found("ImageId", image));
    }
    let instance_type = parameters.require("InstanceType")?;
    if InstanceType::parse(instance_type).is_none() {
        let message = format!("The instance type {instance_type:?} does not exist.");
        return Err(Refusal::new(
            400,
            "InvalidInstanceType.ValueNotSupported",
            message,
        ));
    }
    let id = parameters.require("VSwitchId")?;
    let vswitch = catalog.vswitches.iter().find(|known| known.id == id);
    let vswitch = vswitch.ok_or_else(|| not_found("VSwitchId", id))?;
    let groups = match (
        parameters.get("SecurityGroupId"),
        parameters.list("SecurityGroupIds"),
    ) {
        (None, groups) if groups.is_empty() => return Err(missing("SecurityGroupId")),
        (None, groups) => groups,
        (Some(group), groups) if groups.is_empty() => vec![group],
        (Some(_), _) => return Err(invalid("SecurityGroupId", "excludes SecurityGroupIds")),
    };
    for id in groups {
        if !catalog
            .security_groups
            .iter()
            .any(|known| known.id == id && known.vpc == vswitch.vpc)
        {
            return Err(not_found("SecurityGroupId", id));
        }
    }
    match parameters.get("ResourceGroupId") {
        Some(id) if !catalog.resource_groups.iter().any(|known| known.id == id) => {
            Err(not_found("ResourceGroup", id))
        }
        _ => Ok(vswitch),
    }
}

fn check_fields(parameters: &Parameters, windows: bool) -> Result<(), Refusal> {
    let malformed = |name: &str| {
        Err(Refusal::new(
            400,
            &format!("Invalid{name}.Malformed"),
            format!("The specified {name} is not valid."),
        ))
    };
    if !parameters.get("InstanceName").is_none_or(is_instance_name) {
        return malformed("InstanceName");
    }
    if !parameters
        .get("HostName")
        .into_iter()
        .chain(parameters.list("HostNames"))
        .all(|name| is_host_name(name) && (!windows || is_windows_name(name)))
    {
        return malformed("HostName");
    }
    match STANDARD.decode(parameters.get("UserData").unwrap_or_default()) {
        Err(_) => Err(Refusal::new(
            400,
            "InvalidUserData.Base64FormatInvalid",
            "UserData must be base64.",
        )),
        Ok(data) if data.len() > MAX_USER_DATA => Err(Refusal::new(
            400,
            "InvalidUserData.SizeExceeded",
            "UserData is over 32 KB.",
        )),
        Ok(_) => Ok(()),
    }
}

fn is_instance_name(name: &str) -> bool {
    (2..=128).contains(&name.chars().count())
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || ":_.-".contains(c))
}

fn is_host_name(name: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric());
    (2..=64).contains(&name.len()) && name.split(['.', '-']).all(is_word)
}

fn is_windows_name(name: &str) -> bool {
    name.len() <= 15 && !name.contains('.') && name.contains(|c: char| !c.is_ascii_digit())
}
