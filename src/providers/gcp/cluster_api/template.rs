//! A GCPMachine's spec as a launch spec, before its cluster has added to it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::Value;

use crate::api::check::Check;
use crate::api::cluster_api::Template;
use crate::api::decode::decode;
use crate::model::{Sensitive, Tags, Text};
use crate::providers::gcp::manifest::{self, Entry, ResourceTag, Shielded, Switch};
use crate::providers::gcp::spec::{
    AliasRange, Confidential, Disk, DiskKey, Encryption, Gpu, Interface, Maintenance,
    ProvisioningModel, Scheduling, ServiceAccount, Shielding, Spec,
};

const DISK_TYPE: &str = "pd-standard";
const DISK_GB: u64 = 30;
const LOCAL_SSD_GB: u64 = 375;
const RAW_KEY_BYTES: usize = 32;
const RSA_KEY_BYTES: usize = 256;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    instance_type: Text,
    image: Text,
    image_family: Text,
    root_device_size: u64,
    root_device_type: Text,
    root_disk_encryption_key: Option<Key>,
    additional_disks: Vec<AdditionalDisk>,
    subnet: Text,
    #[serde(rename = "aliasIPRanges")]
    alias_ip_ranges: Vec<Alias>,
    #[serde(rename = "publicIP")]
    public_ip: bool,
    ip_forwarding: Option<Switch>,
    service_accounts: Option<manifest::ServiceAccount>,
    additional_labels: Tags,
    additional_network_tags: Vec<Text>,
    additional_metadata: Vec<Entry>,
    resource_manager_tags: Vec<ResourceTag>,
    preemptible: bool,
    provisioning_model: Option<manifest::ProvisioningModel>,
    on_host_maintenance: Option<manifest::Maintenance>,
    guest_accelerators: Vec<manifest::Gpu>,
    shielded_instance_config: Option<Shielded>,
    confidential_compute: Option<manifest::Confidential>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AdditionalDisk {
    device_type: Text,
    size: Option<u64>,
    encryption_key: Option<Key>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Alias {
    ip_cidr_range: Text,
    subnetwork_range_name: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Key {
    key_type: Option<KeyType>,
    managed_key: ManagedKey,
    supplied_key: SuppliedKey,
    kms_key_service_account: Text,
}

#[derive(Clone, Copy, Deserialize)]
enum KeyType {
    Managed,
    Supplied,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ManagedKey {
    kms_key_name: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SuppliedKey {
    raw_key: Option<Text>,
    rsa_encrypted_key: Option<Text>,
}

/// The spec has one interface, and the boot disk comes first.
pub fn parse(value: &Value) -> Template<Spec> {
    let (config, faults) = decode::<Config>(value, "spec");
    let mut check = Check::new("spec", faults);
    let gpu = |gpu: &manifest::Gpu| Gpu {
        kind: gpu.r#type.trim().into(),
        count: gpu.count,
    };
    let spec = Spec {
        machine_type: config.instance_type.trim().into(),
        disks: disks(&config, &mut check),
        interfaces: vec![interface(&config)],
        service_accounts: vec![service_account(&config)],
        labels: lower_case(&config.additional_labels),
        network_tags: config.additional_network_tags.clone(),
        metadata: config
            .additional_metadata
            .iter()
            .map(Entry::metadata)
            .collect(),
        resource_tags: config
            .resource_manager_tags
            .iter()
            .map(manifest::resource_tag)
            .collect(),
        can_ip_forward: config.ip_forwarding != Some(Switch::Disabled),
        scheduling: scheduling(&config),
        gpus: config.guest_accelerators.iter().map(gpu).collect(),
        shielding: config
            .shielded_instance_config
            .as_ref()
            .map_or(Shielding::Unset, Shielded::shielding),
        confidential: config
            .confidential_compute
            .and_then(manifest::Confidential::technology),
        ..Spec::default()
    };
    examine(&config, &spec, &mut check);
    Template {
        spec,
        faults: check.faults,
    }
}

pub fn lower_case(labels: &Tags) -> Tags {
    let lower = |text: &Text| text.to_lowercase().into();
    labels
        .iter()
        .map(|(key, value)| (lower(key), lower(value)))
        .collect()
}

pub fn or(text: &str, default: &str) -> Text {
    match text.trim() {
        "" => default.trim().into(),
        text => text.into(),
    }
}

fn disks(config: &Config, check: &mut Check) -> Vec<Disk> {
    let key = config.root_disk_encryption_key.as_ref();
    let mut disks = vec![Disk {
        boot: true,
        auto_delete: true,
        size_gb: config.root_device_size,
        disk_type: or(&config.root_device_type, DISK_TYPE),
        image: or(&config.image, &config.image_family),
        encryption: key.and_then(|key| encryption(key, "rootDiskEncryptionKey", check)),
        ..Disk::default()
    }];
    for (index, disk) in config.additional_disks.iter().enumerate() {
        let path = format!("additionalDisks[{index}].encryptionKey");
        let disk_type = or(&disk.device_type, DISK_TYPE);
        let scratch = disk_type == "local-ssd";
        disks.push(Disk {
            auto_delete: true,
            scratch,
            size_gb: if scratch {
                LOCAL_SSD_GB
            } else {
                disk.size.unwrap_or(DISK_GB)
            },
            disk_type,
            interface: if scratch { "NVME" } else { "" }.into(),
            encryption: disk
                .encryption_key
                .as_ref()
                .and_then(|key| encryption(key, &path, check)),
            ..Disk::default()
        });
    }
    disks
}

fn encryption(key: &Key, path: &str, check: &mut Check) -> Option<Encryption> {
    let SuppliedKey {
        raw_key,
        rsa_encrypted_key,
    } = &key.supplied_key;
    let found = match (
        key.key_type,
        &key.managed_key.kms_key_name,
        raw_key,
        rsa_encrypted_key,
    ) {
        (Some(KeyType::Managed), Some(name), None, None) => Some(DiskKey::Kms(name.clone())),
        (Some(KeyType::Supplied), None, Some(raw), None) => {
            supplied(raw, RAW_KEY_BYTES).map(DiskKey::Raw)
        }
        (Some(KeyType::Supplied), None, None, Some(rsa)) => {
            supplied(rsa, RSA_KEY_BYTES).map(DiskKey::RsaEncrypted)
        }
        _ => None,
    };
    let problem = "needs keyType Managed with managedKey.kmsKeyName, or keyType Supplied with \
                   one of suppliedKey.rawKey (32 bytes) and suppliedKey.rsaEncryptedKey (256) in base64";
    check.refuse(path, found.is_none(), problem);
    Some(Encryption {
        key: found?,
        service_account: key.kms_key_service_account.clone(),
    })
}

/// The base64 text that Compute Engine takes. The CRD asks for just that, but the Go controller
/// decodes it before sending, so manifests that work there have it encoded twice.
fn supplied(field: &str, key_bytes: usize) -> Option<Sensitive> {
    let decoded = BASE64_STANDARD.decode(field.trim()).ok()?;
    match decoded.len() == key_bytes {
        true => Some(Sensitive::new(field.trim())),
        false => String::from_utf8(decoded).ok().map(Sensitive::new),
    }
}

fn interface(config: &Config) -> Interface {
    let range = |alias: &Alias| AliasRange {
        cidr: alias.ip_cidr_range.clone(),
        subnetwork_range: alias.subnetwork_range_name.clone(),
    };
    Interface {
        subnetwork: config.subnet.trim().into(),
        public_ip: config.public_ip,
        alias_ranges: config.alias_ip_ranges.iter().map(range).collect(),
        ..Interface::default()
    }
}

fn service_account(config: &Config) -> ServiceAccount {
    match &config.service_accounts {
        Some(account) => ServiceAccount {
            email: or(&account.email, "default"),
            scopes: account.scopes.clone(),
        },
        None => ServiceAccount {
            email: "default".into(),
            scopes: vec!["https://www.googleapis.com/auth/cloud-platform".into()],
        },
    }
}

fn scheduling(config: &Config) -> Scheduling {
    let spot = config.provisioning_model == Some(manifest::ProvisioningModel::Spot);
    let confidential = config
        .confidential_compute
        .and_then(manifest::Confidential::technology);
    let on_host_maintenance = match config.on_host_maintenance {
        _ if !config.guest_accelerators.is_empty() => Some(Maintenance::Terminate),
        Some(policy) => Some(policy.into()),
        None => confidential.map(|_| Maintenance::Terminate),
    };
    Scheduling {
        preemptible: config.preemptible && !spot,
        model: match config.provisioning_model {
            Some(manifest::ProvisioningModel::Spot) => Some(ProvisioningModel::Spot),
            Some(manifest::ProvisioningModel::Standard) if !config.preemptible => {
                Some(ProvisioningModel::Standard)
            }
            _ => None,
        },
        automatic_restart: None,
        on_host_maintenance,
    }
}

fn examine(config: &Config, spec: &Spec, check: &mut Check) {
    check.require("instanceType", &spec.machine_type);
    check.labels("additionalLabels", &spec.labels);
    // Two of Compute Engine's 64 tags are the cluster's.
    check.names("additionalNetworkTags", &spec.network_tags);
    check.refuse(
        "additionalNetworkTags",
        spec.network_tags.len() > 62,
        "takes at most 62 entries",
    );
    check.metadata("additionalMetadata", &config.additional_metadata);
    let problem = "must not have the key user-data, which carries the bootstrap data";
    check.refuse(
        "additionalMetadata",
        spec.metadata.contains_key("user-data"),
        problem,
    );
    check.resource_tags(&config.resource_manager_tags);
    check.scheduling(spec);
    for (index, alias) in config.alias_ip_ranges.iter().enumerate() {
        check.require(
            &format!("aliasIPRanges[{index}].ipCidrRange"),
            &alias.ip_cidr_range,
        );
    }
    for (index, gpu) in spec.gpus.iter().enumerate() {
        check.require(&format!("guestAccelerators[{index}].type"), &gpu.kind);
        check.refuse(
            &format!("guestAccelerators[{index}].count"),
            gpu.count == 0,
            "must be at least 1",
        );
    }
    let series: &[&str] = match spec.confidential {
        None => return,
        Some(Confidential::Any | Confidential::Sev) => &["n2d", "c2d", "c3d"],
        Some(Confidential::SevSnp) => &["n2d"],
        Some(Confidential::Tdx) => &["c3"],
    };
    let fits = series.contains(&spec.machine_type.split('-').next().unwrap_or_default());
    let problem = format!("needs an instanceType of series {}", series.join(", "));
    check.refuse("confidentialCompute", !fits, &problem);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Fault;

    #[test]
    fn each_disk_has_its_own_key_and_defaults() {
        let raw = json!({"keyType": "Supplied", "suppliedKey": {"rawKey": BASE64_STANDARD.encode("a2V5")}});
        let Template { spec, faults } = parse(&json!({
            "instanceType": "n2-standard-2",
            "rootDiskEncryptionKey": {"keyType": "Managed", "managedKey": {"kmsKeyName": "root"}},
            "additionalDisks": [{"encryptionKey": raw}, {"deviceType": "local-ssd", "size": 9}],
        }));
        assert_eq!(faults, []);
        let disks = spec.disks.iter().map(|disk| {
            let key = disk.encryption.clone().map(|each| each.key);
            (disk.disk_type.as_str(), disk.size_gb, disk.scratch, key)
        });
        let expected = [
            ("pd-standard", 0, false, Some(DiskKey::Kms("root".into()))),
            (
                "pd-standard",
                30,
                false,
                Some(DiskKey::Raw(Sensitive::new("a2V5"))),
            ),
            ("local-ssd", 375, true, None),
        ];
        assert_eq!(Vec::from_iter(disks), expected);
    }

    #[test]
    fn a_supplied_key_is_sent_unaltered_or_refused() {
        for size in [RAW_KEY_BYTES, RSA_KEY_BYTES] {
            let once = BASE64_STANDARD.encode(vec![0xFF; size]);
            for field in [once.clone(), BASE64_STANDARD.encode(&once)] {
                assert_eq!(supplied(&field, size), Some(Sensitive::new(&once)));
            }
            assert_eq!(supplied(&BASE64_STANDARD.encode([0xFF; 31]), size), None);
        }
    }

    #[test]
    fn every_fault_is_named_at_once_and_no_key_is_quoted() {
        let Template { faults, .. } = parse(&json!({
            "rootDeviceSize": "20Gi",
            "rootDiskEncryptionKey": {"keyType": "Supplied", "suppliedKey": {"rawKey": "hunter2!"}},
            "additionalLabels": {"Fine": "Too", "a/b": ""},
            "additionalNetworkTags": ["no_good"],
            "additionalMetadata": [{"key": "user-data", "value": "hunter2"}],
            "confidentialCompute": "IntelTrustedDomainExtensions",
            "onHostMaintenance": "Migrate",
        }));
        let fields = faults
            .iter()
            .map(|fault| fault.field.trim_start_matches("spec."));
        let expected = [
            "rootDeviceSize",
            "rootDiskEncryptionKey",
            "instanceType",
            "additionalLabels[\"a/b\"]",
            "additionalNetworkTags[0]",
            "additionalMetadata",
            "onHostMaintenance",
            "confidentialCompute",
        ];
        assert_eq!(Vec::from_iter(fields), expected);
        assert!(!Fault::list(&faults).contains("hunter2"));
    }
}
