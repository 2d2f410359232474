//! A GCPMachine's spec as a launch spec, before its cluster has added to it.

use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::api::check::Check;
use crate::api::cluster_api::Template;
use crate::api::decode::or;
use crate::model::{Sensitive, Tags, Text};
use crate::providers::gcp::manifest::{self, Entry, ResourceTag, Shielded, Switch, rules};
use crate::providers::gcp::spec::{
    AliasRange, Confidential, Disk, DiskKey, Encryption, Gpu, Interface, Maintenance,
    ProvisioningModel, Scheduling, ServiceAccount, Shielding, Spec,
};

const DISK_TYPE: &str = "pd-standard";
const DISK_GB: u64 = 30;
const LOCAL_SSD_GB: u64 = 375;
const RAW_KEY_BYTES: usize = 32;
const RSA_KEY_BYTES: usize = 256;

#[derive(Default, Deserialize, JsonSchema)]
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
    alias_ip_ranges: Vec<AliasRange>,
    #[serde(rename = "publicIP")]
    public_ip: bool,
    ip_forwarding: Option<Switch>,
    service_accounts: Option<ServiceAccount>,
    additional_labels: Tags,
    additional_network_tags: Vec<Text>,
    additional_metadata: Vec<Entry>,
    resource_manager_tags: Vec<ResourceTag>,
    preemptible: bool,
    provisioning_model: Option<ProvisioningModel>,
    on_host_maintenance: Option<Maintenance>,
    guest_accelerators: Vec<Gpu>,
    shielded_instance_config: Option<Shielded>,
    confidential_compute: Option<manifest::Confidential>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct AdditionalDisk {
    device_type: Text,
    size: Option<u64>,
    encryption_key: Option<Key>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Key {
    key_type: Option<KeyType>,
    managed_key: ManagedKey,
    supplied_key: SuppliedKey,
    kms_key_service_account: Text,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
enum KeyType {
    Managed,
    Supplied,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct ManagedKey {
    kms_key_name: Option<Text>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct SuppliedKey {
    raw_key: Option<Text>,
    rsa_encrypted_key: Option<Text>,
}

/// The spec has one interface, and the boot disk comes first.
pub fn parse(value: &Value) -> Template<Spec> {
    let mut check = Check::new("spec");
    let config: Config = check.decode("spec", value);
    let confidential = config.confidential_compute.and_then(|it| it.technology());
    let account = config.service_accounts.clone().unwrap_or(ServiceAccount {
        email: Text::default(),
        scopes: vec!["https://www.googleapis.com/auth/cloud-platform".into()],
    });
    let email = or(&account.email, "default");
    let shielded = config.shielded_instance_config.as_ref();
    let spec = Spec {
        machine_type: config.instance_type.clone(),
        disks: disks(&config, &mut check),
        interfaces: vec![Interface {
            subnetwork: config.subnet.clone(),
            public_ip: config.public_ip,
            alias_ranges: config.alias_ip_ranges.clone(),
            ..Interface::default()
        }],
        service_accounts: vec![ServiceAccount { email, ..account }],
        labels: lower_case(&config.additional_labels),
        network_tags: config.additional_network_tags.clone(),
        metadata: manifest::metadata(&config.additional_metadata),
        resource_tags: manifest::resource_tags(&config.resource_manager_tags),
        skips_unresolved_tags: true,
        can_ip_forward: config.ip_forwarding != Some(Switch::Disabled),
        scheduling: scheduling(&config, confidential),
        gpus: config.guest_accelerators.clone(),
        shielding: shielded.map_or(Shielding::Unset, shielding),
        confidential,
        ..Spec::default()
    }
    .trimmed();
    examine(&config, &spec, &mut check);
    let faults = check.faults;
    Template { spec, faults }
}

pub fn lower_case(labels: &Tags) -> Tags {
    let lower = |text: &Text| text.to_lowercase().into();
    labels
        .iter()
        .map(|(key, value)| (lower(key), lower(value)))
        .collect()
}

fn disks(config: &Config, check: &mut Check) -> Vec<Disk> {
    let key = config.root_disk_encryption_key.as_ref();
    let boot = Disk {
        boot: true,
        auto_delete: true,
        size_gb: config.root_device_size,
        disk_type: or(&config.root_device_type, DISK_TYPE),
        image: or(&config.image, &config.image_family),
        encryption: key.and_then(|key| encryption(key, "rootDiskEncryptionKey", check)),
        ..Disk::default()
    };
    let others = check.each("additionalDisks", &config.additional_disks, additional_disk);
    [vec![boot], others].concat()
}

fn additional_disk(check: &mut Check, disk: &AdditionalDisk) -> Disk {
    let (disk_type, key) = (or(&disk.device_type, DISK_TYPE), &disk.encryption_key);
    let scratch = disk_type == "local-ssd";
    let (size_gb, interface) = match scratch {
        true => (LOCAL_SSD_GB, "NVME"),
        false => (disk.size.unwrap_or(DISK_GB), ""),
    };
    Disk {
        auto_delete: true,
        scratch,
        size_gb,
        disk_type,
        interface: interface.into(),
        encryption: key
            .as_ref()
            .and_then(|it| encryption(it, "encryptionKey", check)),
        ..Disk::default()
    }
}

fn encryption(key: &Key, path: &str, check: &mut Check) -> Option<Encryption> {
    use KeyType::{Managed, Supplied};
    let (name, own) = (&key.managed_key.kms_key_name, &key.supplied_key);
    let found = match (key.key_type, name, &own.raw_key, &own.rsa_encrypted_key) {
        (Some(Managed), Some(name), None, None) => Some(DiskKey::Kms(name.clone())),
        (Some(Supplied), None, Some(raw), None) => supplied(raw, RAW_KEY_BYTES).map(DiskKey::Raw),
        (Some(Supplied), None, None, Some(rsa)) => {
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

fn scheduling(config: &Config, confidential: Option<Confidential>) -> Scheduling {
    let spot = config.provisioning_model == Some(ProvisioningModel::Spot);
    Scheduling {
        preemptible: config.preemptible && !spot,
        model: (config.provisioning_model).filter(|_| spot || !config.preemptible),
        automatic_restart: None,
        on_host_maintenance: match config.on_host_maintenance {
            _ if !config.guest_accelerators.is_empty() => Some(Maintenance::Terminate),
            policy => policy.or(confidential.map(|_| Maintenance::Terminate)),
        },
    }
}

/// Integrity monitoring needs the vTPM. Unless it is asked for by name, it goes off with that. If
/// it is, the vTPM stays on, as it does under the Go controller, which never sends a `false`.
fn shielding(config: &Shielded) -> Shielding {
    let has_vtpm = config.virtualized_trusted_platform_module != Some(Switch::Disabled);
    let monitoring = config.integrity_monitoring;
    let integrity_monitoring = monitoring.map_or(has_vtpm, |it| it == Switch::Enabled);
    Shielding::Set {
        secure_boot: config.secure_boot == Some(Switch::Enabled),
        vtpm: has_vtpm || integrity_monitoring,
        integrity_monitoring,
    }
}

/// Only what the CRD, the Go controller's webhook or Compute Engine refuses too.
fn examine(config: &Config, spec: &Spec, check: &mut Check) {
    check.require("instanceType", &spec.machine_type);
    rules::labels(check, "additionalLabels", &spec.labels);
    rules::names(check, "additionalNetworkTags", &spec.network_tags);
    // Two of Compute Engine's 64 tags are the cluster's.
    let crowded = spec.network_tags.iter().unique().count() > 62;
    check.refuse("additionalNetworkTags", crowded, "takes at most 62 entries");
    rules::metadata(check, "additionalMetadata", &config.additional_metadata);
    let clashes = spec.metadata.contains_key("user-data");
    let problem = "must not have the key user-data, which carries the bootstrap data";
    check.refuse("additionalMetadata", clashes, problem);
    rules::resource_tags(check, &config.resource_manager_tags);
    rules::scheduling(check, spec);
    check.each("aliasIPRanges", &config.alias_ip_ranges, |check, range| {
        check.require("ipCidrRange", &range.cidr)
    });
    check.each("guestAccelerators", &spec.gpus, |check, gpu| {
        check.require("type", &gpu.kind)
    });
    let series: &[&str] = match spec.confidential {
        None => return,
        Some(Confidential::Any | Confidential::Sev) => &["n2d", "c2d", "c3d"],
        Some(Confidential::SevSnp) => &["n2d"],
        Some(Confidential::Tdx) => &["c3"],
    };
    let fits = series.contains(&spec.machine_type.split('-').next().unwrap_or_default());
    let problem = format!("needs an instanceType of series {}", series.join(", "));
    check.refuse("confidentialCompute", !fits, problem);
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
    fn any_shielding_is_taken_and_monitoring_never_lacks_its_vtpm() {
        let (on, off) = (Some("Enabled"), Some("Disabled"));
        for (asked, sent) in [
            ((None, None), (true, true)),
            ((None, on), (true, true)),
            ((None, off), (true, false)),
            ((on, None), (true, true)),
            ((on, on), (true, true)),
            ((on, off), (true, false)),
            ((off, None), (false, false)),
            ((off, on), (true, true)),
            ((off, off), (false, false)),
        ] {
            let Template { spec, faults } = parse(&json!({
                "instanceType": "n2-standard-2",
                "shieldedInstanceConfig": {
                    "virtualizedTrustedPlatformModule": asked.0,
                    "integrityMonitoring": asked.1,
                },
            }));
            let expected = Shielding::Set {
                secure_boot: false,
                vtpm: sent.0,
                integrity_monitoring: sent.1,
            };
            assert_eq!((spec.shielding, faults), (expected, vec![]), "{asked:?}");
        }
    }

    #[test]
    fn what_the_go_controller_sends_is_not_refused() {
        for mut spec in [
            json!({"additionalNetworkTags": vec!["same"; 63]}),
            json!({"additionalLabels": {"Team": ""}}),
            json!({"additionalMetadata": [{"key": "no-value"}]}),
            json!({"guestAccelerators": [{"type": "nvidia-l4"}], "onHostMaintenance": "Migrate"}),
            json!({"preemptible": true, "provisioningModel": "Spot"}),
            json!({"preemptible": true, "provisioningModel": "Standard"}),
            json!({"confidentialCompute": "Disabled", "onHostMaintenance": "Migrate"}),
            json!({"serviceAccounts": {}}),
        ] {
            spec["instanceType"] = json!("n2-standard-2");
            assert_eq!(parse(&spec).faults, [], "{spec}");
        }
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
