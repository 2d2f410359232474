//! The body of `instances.insert`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::errors::invalid;
use crate::model::{CloudResult, Launch, Sensitive, Text};
use crate::providers::gcp::spec::{
    self, BootScript, Disk, DiskKey, Encryption, Interface, ResourceTag, Spec,
};

const MAX_METADATA: usize = 512 * 1024;

/// What completes short names.
struct Place<'a> {
    project: &'a str,
    zone: &'a str,
}

pub fn body(project: &str, zone: &str, launch: &Launch, spec: &Spec) -> CloudResult<Value> {
    let (owner, at) = (&launch.owner, &Place { project, zone });
    let mut labels = spec.labels.clone();
    let mut network_tags: BTreeSet<&str> = spec.network_tags.iter().map(Text::as_str).collect();
    for (key, value) in owner.marks.iter() {
        match key.strip_prefix(spec::NETWORK_TAG) {
            Some(tag) => drop(network_tags.insert(tag)),
            None => drop(labels.insert(key.clone(), value.clone())),
        }
    }
    labels.insert(spec::UID_LABEL.into(), owner.uid.clone());
    let names = network_tags.iter().copied().chain([owner.name.as_str()]);
    let bad_labels = labels.iter().filter_map(|(k, v)| spec::label_problem(k, v));
    let mut problems = names.filter_map(spec::name_problem).chain(bad_labels);
    if let Some(problem) = problems.next() {
        return Err(invalid(problem));
    }

    let resource_tags = Value::from_iter(spec.resource_tags.iter().map(|tag| match tag {
        ResourceTag::Ids { key, value } => (key.to_string(), value.as_str()),
        ResourceTag::Named { parent, key, value } => (format!("{parent}/{key}"), value.as_str()),
    }));
    let disks = spec.disks.iter().map(|it| disk(at, it, &resource_tags));
    let disks = disks.collect::<Result<Value, _>>()?;
    let interfaces = spec.interfaces.iter().map(|nic| interface(at, nic));
    let confidential =
        |kind| json!({"enableConfidentialCompute": true, "confidentialInstanceType": kind});
    let gpus = spec.gpus.iter().map(|gpu| {
        let kind = zonal(at, "acceleratorTypes", &gpu.kind);
        json!({"acceleratorType": kind, "acceleratorCount": gpu.count})
    });
    Ok(without_blanks(json!({
        "name": owner.name,
        "description": spec.description,
        "machineType": zonal(at, "machineTypes", &spec.machine_type),
        "minCpuPlatform": spec.min_cpu_platform,
        "canIpForward": spec.can_ip_forward,
        "deletionProtection": spec.deletion_protection,
        "labels": labels,
        "tags": {"items": network_tags},
        "metadata": {"items": metadata(spec, launch.user_data.as_ref())?},
        "params": {"resourceManagerTags": resource_tags},
        "disks": disks,
        "networkInterfaces": Value::from_iter(interfaces),
        "serviceAccounts": spec.service_accounts,
        "guestAccelerators": Value::from_iter(gpus),
        "scheduling": {
            "preemptible": spec.scheduling.preemptible.then_some(true),
            "provisioningModel": spec.scheduling.model,
            "automaticRestart": spec.scheduling.automatic_restart,
            "onHostMaintenance": spec.scheduling.on_host_maintenance,
        },
        "shieldedInstanceConfig": spec.shielding,
        "confidentialInstanceConfig": spec.confidential.map(confidential),
        "advancedMachineFeatures": {"enableNestedVirtualization": spec.nested_virtualization},
    })))
}

fn disk(at: &Place, disk: &Disk, resource_tags: &Value) -> CloudResult<Value> {
    let int64 = |number: u64| (number > 0).then(|| number.to_string());
    let persistent = !disk.scratch;
    let disk_type = match disk.disk_type.as_str() {
        "" if disk.scratch => "local-ssd",
        named => named,
    };
    let encryption = disk.encryption.as_ref().map(|it| encryption(at, it));
    Ok(json!({
        "boot": disk.boot,
        "autoDelete": disk.auto_delete,
        "type": disk.scratch.then_some("SCRATCH"),
        "interface": disk.interface,
        "diskEncryptionKey": encryption.transpose()?,
        "initializeParams": {
            "diskSizeGb": int64(disk.size_gb),
            "diskType": zonal(at, "diskTypes", disk_type),
            "sourceImage": image_path(at.project, &disk.image),
            "labels": persistent.then_some(&disk.labels),
            "resourceManagerTags": persistent.then_some(resource_tags),
            "provisionedIops": int64(disk.provisioned_iops),
            "provisionedThroughput": int64(disk.provisioned_throughput),
            "storagePool": zonal(at, "storagePools", &disk.storage_pool),
        },
    }))
}

fn encryption(at: &Place, encryption: &Encryption) -> CloudResult<Value> {
    let (field, key) = match &encryption.key {
        DiskKey::Kms(name) if name.starts_with("locations/") => {
            ("kmsKeyName", format!("projects/{}/{name}", at.project))
        }
        DiskKey::Kms(name) => ("kmsKeyName", name.to_string()),
        DiskKey::Raw(key) => ("rawKey", text("a disk key", key)?.into()),
        DiskKey::RsaEncrypted(key) => ("rsaEncryptedKey", text("a disk key", key)?.into()),
    };
    Ok(json!({field: key, "kmsKeyServiceAccount": encryption.service_account}))
}

fn interface(at: &Place, nic: &Interface) -> Value {
    let host = match nic.project.as_str() {
        "" => at.project,
        host => host,
    };
    let region = spec::region_of(at.zone);
    let subnetworks = format!("projects/{host}/regions/{region}/subnetworks");
    let nat = json!([{"name": "External NAT", "type": "ONE_TO_ONE_NAT"}]);
    json!({
        "network": complete(&format!("projects/{host}/global/networks"), &nic.network),
        "subnetwork": complete(&subnetworks, &nic.subnetwork),
        "accessConfigs": nic.public_ip.then_some(nat),
        "stackType": nic.stack_type,
        "ipv6AccessType": nic.ipv6_access_type,
        "aliasIpRanges": nic.alias_ranges,
    })
}

fn zonal(at: &Place, collection: &str, name: &str) -> String {
    complete(&format!("zones/{}/{collection}", at.zone), name)
}

pub fn image_path(project: &str, image: &str) -> String {
    complete(&format!("projects/{project}/global/images"), image)
}

/// Makes a path of a short name.
fn complete(collection: &str, name: &str) -> String {
    match name.is_empty() || name.contains('/') {
        true => name.into(),
        false => format!("{collection}/{name}"),
    }
}

fn metadata(spec: &Spec, user_data: Option<&Sensitive>) -> CloudResult<Vec<Value>> {
    let mut entries = BTreeMap::new();
    if let Some(data) = user_data {
        let (key, script) = boot_script(spec.boot_script, text("the user data", data)?);
        entries.insert(key, script);
    }
    for (key, value) in &spec.metadata {
        entries.insert(key, text(key, value)?);
    }
    let mut each = entries.iter();
    if let Some(problem) = each.find_map(|(k, v)| spec::metadata_problem(k, v.as_bytes())) {
        return Err(invalid(problem));
    }
    let size: usize = entries.iter().map(|(k, v)| k.len() + v.len()).sum();
    if size > MAX_METADATA {
        return Err(invalid(format!(
            "the metadata and user data have {size} bytes, and Compute Engine takes {MAX_METADATA}"
        )));
    }
    let item = |(key, value)| json!({"key": key, "value": value});
    Ok(entries.into_iter().map(item).collect())
}

fn text<'a>(what: &str, value: &'a Sensitive) -> CloudResult<&'a str> {
    let problem = "is not UTF-8 text, which is all that Compute Engine takes; do not compress it";
    str::from_utf8(value.expose()).map_err(|_| invalid(format!("{what} {problem}")))
}

fn boot_script(kind: BootScript, data: &str) -> (&'static str, &str) {
    let bare = data.trim_start_matches('\u{feff}').trim();
    match kind {
        BootScript::Windows => {
            let wrapped = bare.strip_prefix("<powershell>");
            let script = wrapped.and_then(|rest| rest.rsplit_once("</powershell>"));
            let script = script.map_or(data, |(script, _)| script.trim());
            ("sysprep-specialize-script-ps1", script)
        }
        BootScript::ByContent if !bare.starts_with("#cloud-config") => ("startup-script", data),
        BootScript::UserData | BootScript::ByContent => ("user-data", data),
    }
}

/// Drops the fields that are null or empty. `false` stays, and so does a label with no value.
pub fn without_blanks(mut value: Value) -> Value {
    prune(&mut value);
    value
}

fn prune(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(prune),
        Value::Object(fields) => fields.retain(|key, field| {
            if key != "labels" {
                prune(field);
            }
            match field {
                Value::Null => false,
                Value::String(text) => !text.is_empty(),
                Value::Array(items) => !items.is_empty(),
                Value::Object(fields) => !fields.is_empty(),
                Value::Bool(_) | Value::Number(_) => true,
            }
        }),
        _ => {}
    }
}
