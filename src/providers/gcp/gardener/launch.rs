//! Turns a sound GCP class into a launch spec.

use super::config::{self, Config};
use crate::providers::gcp::manifest;
use crate::providers::gcp::spec::{
    AliasRange, BootScript, Disk, DiskKey, Encryption, Gpu, Interface, Scheduling, Shielding, Spec,
};

pub fn spec(config: Config) -> Spec {
    let gpu = config.gpu.map(|gpu| Gpu {
        kind: gpu.accelerator_type,
        count: gpu.count,
    });
    let shielding = config.shielded_instance_configuration;
    let shielding = shielding.map(|shielded| Shielding::Set {
        secure_boot: shielded.secure_boot,
        vtpm: shielded.vtpm.unwrap_or(true),
        integrity_monitoring: shielded.integrity_monitoring.unwrap_or(true),
    });
    Spec {
        machine_type: config.machine_type,
        description: config.description,
        min_cpu_platform: config.min_cpu_platform,
        disks: config.disks.into_iter().map(disk).collect(),
        interfaces: Vec::from_iter(config.network_interfaces.into_iter().map(interface)),
        service_accounts: config.service_accounts,
        labels: config.labels,
        network_tags: config.tags,
        metadata: manifest::metadata(&config.metadata),
        boot_script: BootScript::ByContent,
        can_ip_forward: config.can_ip_forward,
        deletion_protection: config.deletion_protection,
        nested_virtualization: config
            .advanced_machine_features
            .enable_nested_virtualization,
        scheduling: Scheduling {
            preemptible: config.scheduling.preemptible,
            model: None,
            automatic_restart: Some(config.scheduling.automatic_restart),
            on_host_maintenance: config.scheduling.on_host_maintenance,
        },
        gpus: Vec::from_iter(gpu),
        shielding: shielding.unwrap_or_default(),
        ..Spec::default()
    }
    .trimmed()
}

fn disk(disk: config::Disk) -> Disk {
    if disk.is_scratch() {
        return Disk {
            scratch: true,
            auto_delete: true,
            interface: disk.interface.to_ascii_uppercase().into(),
            ..Disk::default()
        };
    }
    Disk {
        boot: disk.boot,
        auto_delete: disk.auto_delete.unwrap_or(true),
        size_gb: disk.size_gb,
        disk_type: disk.r#type,
        image: disk.image,
        labels: disk.labels,
        provisioned_iops: disk.provisioned_iops,
        provisioned_throughput: disk.provisioned_throughput,
        storage_pool: disk.storage_pool,
        encryption: disk.encryption.map(|encryption| Encryption {
            key: DiskKey::Kms(encryption.kms_key_name.trim().into()),
            service_account: encryption.kms_key_service_account.trim().into(),
        }),
        ..Disk::default()
    }
}

fn interface(nic: config::Interface) -> Interface {
    let plain = Interface {
        network: nic.network,
        subnetwork: nic.subnetwork,
        public_ip: !nic.disable_external_ip,
        ..Interface::default()
    };
    if !nic.use_alias_ips && !nic.stack_type.eq_ignore_ascii_case("IPV4_IPV6") {
        return plain;
    }
    let range = (!nic.ip_cidr_range.is_empty()).then_some(AliasRange {
        cidr: nic.ip_cidr_range,
        subnetwork_range: nic.subnetwork_range_name,
    });
    Interface {
        stack_type: nic.stack_type.to_ascii_uppercase().into(),
        ipv6_access_type: nic.ipv6_access_type.to_ascii_uppercase().into(),
        alias_ranges: Vec::from_iter(range),
        ..plain
    }
}
