//! What only a new instance can take. A value that is Compute Engine's own default reads as none.

use itertools::Itertools;
use serde_json::{Value, json};

use super::config::Config;
use crate::api::openshift::provider::VmFields;
use crate::providers::gcp::spec::{Disk, DiskKey, Maintenance, Shielding, Spec};

const VTPM: &str = "shieldedInstanceConfig.virtualizedTrustedPlatformModule";
const INTEGRITY: &str = "shieldedInstanceConfig.integrityMonitoring";

/// `spec` has the defaults, and `stated` has not.
pub fn of(spec: &Spec, stated: &Config) -> VmFields {
    let (is_spot, scheduling) = (spec.scheduling.is_interruptible(), &spec.scheduling);
    let interfaces = spec.interfaces.iter().map(|it| {
        json!({
            "projectID": it.project,
            "network": relative(&it.network),
            "subnetwork": relative(&it.subnetwork),
            "publicIP": it.public_ip,
        })
    });
    let accounts = spec.service_accounts.iter();
    let gpus = spec.gpus.iter();
    let (secure_boot, vtpm, integrity) = match spec.shielding {
        Shielding::Set {
            secure_boot,
            vtpm,
            integrity_monitoring,
        } => (secure_boot, vtpm, integrity_monitoring),
        Shielding::Unset | Shielding::ByImage => (false, false, false),
    };
    let stops_for_maintenance = scheduling.on_host_maintenance == Some(Maintenance::Terminate);
    let others = json!({
        "projectID": stated.project_id.trim().to_ascii_lowercase(),
        "zone": stated.zone.trim().to_ascii_lowercase(),
        "disks": spec.disks.iter().map(disk).collect_vec(),
        "networkInterfaces": interfaces.collect_vec(),
        "serviceAccounts": Value::from_iter(accounts.map(|it| json!({"email": it.email, "scopes": it.scopes}))),
        "canIPForward": spec.can_ip_forward,
        "preemptible": scheduling.preemptible,
        "provisioningModel": scheduling.model.map(|_| "Spot"),
        "restartPolicy": (!is_spot && scheduling.automatic_restart == Some(false)).then_some("Never"),
        "onHostMaintenance": (!is_spot && stops_for_maintenance).then_some("Terminate"),
        "gpus": Value::from_iter(gpus.map(|it| json!({"type": it.kind, "count": it.count}))),
        "shieldedInstanceConfig.secureBoot": secure_boot,
        VTPM: vtpm,
        INTEGRITY: integrity,
        "confidentialCompute": spec.confidential.map(|it| format!("{it:?}")),
        "targetPools": stated.target_pools,
    });
    let machine_type = spec.machine_type.rsplit('/').next().unwrap_or_default();
    let mut fields = VmFields::new("machineType", machine_type, &others);
    for (key, value) in &spec.metadata {
        fields.hide(format!("gcpMetadata[{key}]"), value);
    }
    // For an image that cannot be shielded, controllers write that back, to sets and Machines apart.
    if spec.shielding == Shielding::ByImage {
        fields.leave_open(VTPM);
        fields.leave_open(INTEGRITY);
    }
    if stated.project_id.trim().is_empty() {
        fields.leave_open("projectID");
    }
    // Each release of OpenShift's webhook has a default image of its own.
    if let Some(index) = spec.disks.iter().position(|it| it.boot) {
        let path = format!("disks[{index}].image");
        if (stated.disks.get(index)).is_none_or(|it| it.image.trim().is_empty()) {
            fields.leave_open(&path);
        }
        fields.by_webhook = Some(path);
    }
    fields
}

fn disk(disk: &Disk) -> Value {
    let key = disk.encryption.as_ref().map(|it| match &it.key {
        DiskKey::Kms(path) => json!({"kmsKey": path, "kmsKeyServiceAccount": it.service_account}),
        DiskKey::Raw(_) | DiskKey::RsaEncrypted(_) => Value::Null,
    });
    json!({
        "boot": disk.boot,
        "autoDelete": disk.auto_delete,
        "sizeGb": disk.size_gb,
        "type": disk.disk_type,
        "image": relative(&disk.image),
        "encryptionKey": key,
    })
}

/// A URL and its path name the same resource.
fn relative(name: &str) -> &str {
    name.split_once("/compute/v1/").map_or(name, |it| it.1)
}
