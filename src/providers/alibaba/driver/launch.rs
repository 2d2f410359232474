//! The parameters of `RunInstances`. They depend on nothing but the launch and its resolved spec,
//! because ECS refuses a client token that comes back with any change.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::cloud::errors::invalid;
use crate::cloud::form::{Parameters, tag_list};
use crate::model::{CloudResult, Launch, NAME_TAG, Naming, Sensitive, Tags, Text};
use crate::providers::alibaba::spec::{Disk, MAX_USER_DATA_BYTES, Reference, Spec, UID_TAG};

pub fn parameters(launch: &Launch, spec: &Spec) -> CloudResult<Parameters> {
    let (owner, network) = (&launch.owner, &spec.network);
    let named_apart = owner.naming == Naming::NameTag && !spec.instance_name.is_empty();
    let password = spec.password.as_ref().map(|it| str::from_utf8(it.expose()));
    let password = password.transpose().map_err(|_| {
        let message = "the password is not UTF-8 text; choose another";
        invalid("InvalidPassword.Malformed", message)
    })?;
    let mut tags = spec.tags.clone();
    tags.extend(Tags::clone(&owner.marks));
    tags.insert(UID_TAG.into(), owner.uid.clone());
    if owner.naming == Naming::NameTag {
        tags.insert(NAME_TAG.into(), owner.name.clone());
    }
    let data_disk = |each: &Disk| match spec.data_disks_named_after_machine {
        true => disk(each, &format!("{}-{}-data-disk", owner.name, each.name)),
        false => disk(each, &each.name),
    };
    let optional = without_defaults(json!({
        "Description": spec.description,
        "ZoneId": network.zone_id,
        "PrivateIpAddress": network.private_ip_address,
        "InternetMaxBandwidthIn": network.bandwidth_in,
        "InternetMaxBandwidthOut": network.bandwidth_out,
        "IoOptimized": spec.io_optimized,
        "RamRoleName": spec.ram_role_name,
        "KeyPairName": spec.key_pair_name,
        "UserData": user_data(launch.user_data.as_ref().or(spec.user_data.as_ref()))?,
        "SecurityEnhancementStrategy": spec.security_enhancement_strategy,
        "DeletionProtection": spec.deletion_protection,
        "Tenancy": spec.tenancy,
        "DedicatedHostId": spec.dedicated_host_id,
        "Affinity": spec.affinity,
    }));
    let billing = without_defaults(json!(spec.billing));
    Ok(Parameters::from(optional).with(billing).with(json!({
        "ClientToken": launch.token.to_string(),
        "Amount": 1,
        "InstanceType": spec.instance_type,
        "ImageId": spec.image_id,
        "InstanceName": if named_apart { &spec.instance_name } else { &owner.name },
        "HostName": spec.host_name.for_machine(&owner.name),
        "Tag": tag_list(&tags),
        "ResourceGroupId": spec.resource_group.as_ref().and_then(id),
        "VSwitchId": network.v_switch.as_ref().and_then(id),
        "SecurityGroupIds": Vec::from_iter(network.security_groups.iter().filter_map(id)),
        "Password": password,
        "SystemDisk": disk(&spec.system_disk, &spec.system_disk.name),
        "DataDisk": Value::from_iter(spec.data_disks.iter().map(data_disk)),
    })))
}

fn id(reference: &Reference) -> Option<&Text> {
    match reference {
        Reference::Id(id) => Some(id),
        Reference::Name(_) | Reference::Tags(_) => None,
    }
}

fn user_data(data: Option<&Sensitive>) -> CloudResult<String> {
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

fn disk(disk: &Disk, name: &str) -> Value {
    without_defaults(json!({
        "DiskName": name,
        "Description": disk.description,
        "Category": disk.category,
        "PerformanceLevel": disk.performance_level,
        "Size": disk.size_gib,
        "SnapshotId": disk.snapshot_id,
        "Device": disk.device,
        "Encrypted": disk.encrypted,
        "KMSKeyId": disk.kms_key_id,
        // As text, because ECS's default is true.
        "DeleteWithInstance": disk.delete_with_instance.map(|it| it.to_string()),
    }))
}

/// Leaves out empty text, zero and false, so that the cloud's default applies.
fn without_defaults(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| ![json!(""), json!(0), json!(false)].contains(value));
    }
    object
}
