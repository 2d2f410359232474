//! The parameters of `RunInstances`. They depend on nothing but the launch and its resolved spec,
//! because ECS refuses a client token that comes back with any change.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::errors::invalid;
use super::parameters::Parameters;
use crate::model::{CloudError, Launch, NAME_TAG, Naming, Owner, Sensitive, Tags, Text};
use crate::providers::alibaba::spec::{Disk, MAX_USER_DATA_BYTES, Reference, Spec, UID_TAG};

pub fn parameters(
    base: Parameters,
    launch: &Launch,
    spec: &Spec,
) -> Result<Parameters, CloudError> {
    let Spec {
        network, billing, ..
    } = spec;
    let owner = &launch.owner;
    let named_apart = owner.naming == Naming::NameTag && !spec.instance_name.is_empty();
    let password = spec.password.as_ref();
    let password = password.map(|password| str::from_utf8(password.expose()));
    let password = password.transpose().map_err(|_| {
        invalid(
            "InvalidPassword.Malformed",
            "the password is not UTF-8 text; choose another",
        )
    })?;
    let all = base
        .with("ClientToken", launch.token)
        .with("Amount", 1)
        .with("InstanceType", &spec.instance_type)
        .with("ImageId", &spec.image_id)
        .with(
            "InstanceName",
            if named_apart {
                &spec.instance_name
            } else {
                &owner.name
            },
        )
        .with_some("HostName", spec.host_name.for_machine(&owner.name))
        .with_any("Description", &spec.description)
        .with_tags(&tags(owner, spec))
        .with_some("ResourceGroupId", spec.resource_group.as_ref().and_then(id))
        .with_any("ZoneId", &network.zone_id)
        .with_some("VSwitchId", network.v_switch.as_ref().and_then(id))
        .with_list(
            "SecurityGroupIds",
            network.security_groups.iter().filter_map(id),
        )
        .with_any("PrivateIpAddress", &network.private_ip_address)
        .with_any("InternetMaxBandwidthIn", &network.bandwidth_in)
        .with_any("InternetMaxBandwidthOut", &network.bandwidth_out)
        .with_any("IoOptimized", &spec.io_optimized)
        .with_any("RamRoleName", &spec.ram_role_name)
        .with_any("KeyPairName", &spec.key_pair_name)
        .with_some("Password", password)
        .with_any(
            "UserData",
            &user_data(launch.user_data.as_ref().or(spec.user_data.as_ref()))?,
        )
        .with_any(
            "SecurityEnhancementStrategy",
            &spec.security_enhancement_strategy,
        )
        .with_any("DeletionProtection", &spec.deletion_protection)
        .with_any("Tenancy", &spec.tenancy)
        .with_any("DedicatedHostId", &spec.dedicated_host_id)
        .with_any("Affinity", &spec.affinity)
        .with_any("InstanceChargeType", &billing.instance_charge_type)
        .with_any("InternetChargeType", &billing.internet_charge_type)
        .with_any("SpotStrategy", &billing.spot_strategy)
        .with_any("Period", &billing.period)
        .with_any("PeriodUnit", &billing.period_unit)
        .with_any("AutoRenew", &billing.auto_renew)
        .with_any("AutoRenewPeriod", &billing.auto_renew_period);
    let mut all = with_disk(all, "SystemDisk", &spec.system_disk);
    for (n, disk) in (1..).zip(&spec.data_disks) {
        all = with_disk(all, &format!("DataDisk.{n}"), disk);
        if spec.data_disks_named_after_machine {
            let name = format!("{}-{}-data-disk", owner.name, disk.name);
            all = all.with(format!("DataDisk.{n}.DiskName"), name);
        }
    }
    Ok(all)
}

fn id(reference: &Reference) -> Option<&Text> {
    match reference {
        Reference::Id(id) => Some(id),
        Reference::Name(_) | Reference::Tags(_) => None,
    }
}

fn tags(owner: &Owner, spec: &Spec) -> Tags {
    let mut tags = spec.tags.clone();
    tags.extend(Tags::clone(&owner.marks));
    tags.insert(UID_TAG.into(), owner.uid.clone());
    if owner.naming == Naming::NameTag {
        tags.insert(NAME_TAG.into(), owner.name.clone());
    }
    tags
}

fn user_data(data: Option<&Sensitive>) -> Result<String, CloudError> {
    let bytes = data.map(Sensitive::expose).unwrap_or_default();
    if bytes.len() > MAX_USER_DATA_BYTES {
        let message = format!(
            "the user data has {} bytes, and ECS takes at most {MAX_USER_DATA_BYTES}; shorten it",
            bytes.len()
        );
        return Err(invalid("InvalidUserData.SizeExceeded", message));
    }
    Ok(BASE64_STANDARD.encode(bytes))
}

fn with_disk(all: Parameters, prefix: &str, disk: &Disk) -> Parameters {
    let name = |field: &str| format!("{prefix}.{field}");
    all.with_any(name("DiskName"), &disk.name)
        .with_any(name("Description"), &disk.description)
        .with_any(name("Category"), &disk.category)
        .with_any(name("PerformanceLevel"), &disk.performance_level)
        .with_any(name("Size"), &disk.size_gib)
        .with_any(name("SnapshotId"), &disk.snapshot_id)
        .with_any(name("Device"), &disk.device)
        .with_any(name("Encrypted"), &disk.encrypted)
        .with_any(name("KMSKeyId"), &disk.kms_key_id)
        .with_some(name("DeleteWithInstance"), disk.delete_with_instance)
}
