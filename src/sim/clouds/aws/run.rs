//! `RunInstances`.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::catalog::is_wavelength;
use super::defaults::{domain, instance_in};
use super::describe::{LAUNCH_INDEX, REASON, reservation, set, show};
use super::hosts::Hosts;
use super::request::{Answer, Context, refuse};
use super::tokens::Tokens;
use crate::sim::simulator::{Refusal, Store, Vm};

/// Returns also whether it has launched anything.
pub fn run_instances(
    context: &Context,
    store: &mut Store,
    tokens: &mut Tokens,
    hosts: &Hosts,
) -> Result<(String, bool), Refusal> {
    let (form, options) = (context.form, context.options);
    let zone = check(context)?;
    let tags = form.tags_for("instance")?;
    let (least, most) = (
        form.number("MinCount")?.unwrap_or(0),
        form.number("MaxCount")?.unwrap_or(0),
    );
    if least == 0 || most < least {
        return refuse(
            "InvalidParameterValue",
            "MinCount must be from 1 to MaxCount",
        );
    } else if form.get("DryRun") == Some("true") {
        return Err(Refusal::new(
            412,
            "DryRunOperation",
            "Request would have succeeded, but DryRun flag is set.",
        ));
    } else if let Some(ids) = tokens.recall(context, &zone)? {
        return Ok((replay(context, store, ids)?, false));
    }
    form.get("Placement.HostId")
        .map_or(Ok(()), |id| hosts.check(context, id, &zone))?;
    let kind = form.require("InstanceType")?;
    if options.all_sold_out || options.sold_out.iter().any(|it| *it == zone || it == kind) {
        let message = format!(
            "We currently do not have sufficient {kind} capacity in the Availability Zone you requested ({zone})."
        );
        return Err(Refusal::new(500, "InsufficientInstanceCapacity", message));
    }
    let count = options
        .quota
        .map_or(most, |it| it.saturating_sub(store.count()).min(most));
    if count < least {
        return refuse(
            "VcpuLimitExceeded",
            "You have requested more vCPU capacity than your current vCPU limit allows.",
        );
    }
    let parameters = Arc::new(form.to_json());
    let launch = |index: usize| {
        let mut vm = Vm {
            name: tags.get("Name").cloned().unwrap_or_default(),
            tags: tags.clone(),
            instance_type: kind.into(),
            parameters: parameters.clone(),
            ..instance_in(context.account, context.region, &zone)
        };
        if form.get("PrivateDnsNameOptions.HostnameType") == Some("resource-name") {
            vm.host_name = format!("{}.{}", vm.id, domain(context.region));
        }
        if form.get("NetworkInterface.1.AssociatePublicIpAddress") == Some("true") {
            vm = vm.with_public_ip();
        }
        set(&mut vm, LAUNCH_INDEX, index);
        vm
    };
    let vms = Vec::from_iter((0..count).map(launch));
    tokens.remember(context, &zone, vms.iter().map(|vm| vm.id.clone()).collect());
    let reply = reservation(context.account, vms.iter().rev().map(|vm| show(vm, false)));
    for vm in vms {
        let id = vm.id.clone();
        store.create(vm);
        if options.doomed > 0 {
            store.edit(&id, |vm| {
                set(vm, REASON, "Server.InsufficientInstanceCapacity")
            });
            store.delete(&id);
        }
    }
    Ok((reply, true))
}

fn replay(context: &Context, store: &Store, ids: &[String]) -> Answer {
    let vms: Option<Vec<_>> = ids
        .iter()
        .map(|id| store.get(id).map(|vm| show(vm, false)))
        .collect();
    match vms {
        Some(vms) => Ok(reservation(context.account, vms)),
        None => refuse(
            "IdempotentInstanceTerminated",
            "The client token is associated with a terminated instance.",
        ),
    }
}

/// Returns the zone.
fn check(context: &Context) -> Result<String, Refusal> {
    let form = context.form;
    context.check_image(form.require("ImageId")?)?;
    context.check_type(form.require("InstanceType")?)?;
    let zone = context.zone_of(form.require("NetworkInterface.1.SubnetId")?)?;
    for (n, subnet) in (1..).zip(form.list("NetworkInterface", ".SubnetId")) {
        context.zone_of(subnet)?;
        form.require(&format!("NetworkInterface.{n}.DeviceIndex"))?;
        let groups = form.list(&format!("NetworkInterface.{n}.SecurityGroupId"), "");
        groups
            .into_iter()
            .try_for_each(|id| context.check_group(id))?;
    }
    if form
        .get("Placement.AvailabilityZone")
        .is_some_and(|it| it != zone)
    {
        return refuse(
            "InvalidParameterValue",
            "The subnet is in another Availability Zone.",
        );
    } else if is_wavelength(&zone)
        && form
            .get("NetworkInterface.1.AssociatePublicIpAddress")
            .is_some()
    {
        return refuse(
            "InvalidParameterCombination",
            "A Wavelength Zone has carrier addresses only.",
        );
    }
    let user_data = BASE64_STANDARD.decode(form.get("UserData").unwrap_or_default());
    if !user_data.is_ok_and(|it| it.len() <= 16 * 1024) {
        return refuse(
            "InvalidUserData.Malformed",
            "User data is base64, and limited to 16384 bytes.",
        );
    }
    for n in (1..).take_while(|n| {
        form.0
            .keys()
            .any(|it| it.starts_with(&format!("BlockDeviceMapping.{n}.")))
    }) {
        let has = |name: &str| form.get(&format!("BlockDeviceMapping.{n}.{name}"));
        let takes_iops = matches!(has("Ebs.VolumeType"), Some("io1" | "io2" | "gp3"));
        if has("DeviceName").is_none_or(|it| !it.starts_with("/dev/")) {
            return refuse("InvalidBlockDeviceMapping", "Invalid device name.");
        } else if has("Ebs.Iops").is_some() && !takes_iops {
            return refuse(
                "InvalidParameterCombination",
                "The parameter iops is not supported for this volume type.",
            );
        } else if has("Ebs.KmsKeyId").is_some() && has("Ebs.Encrypted") != Some("true") {
            return refuse(
                "InvalidParameterDependency",
                "The parameter KmsKeyId requires the parameter Encrypted to be set.",
            );
        }
    }
    Ok(zone)
}
