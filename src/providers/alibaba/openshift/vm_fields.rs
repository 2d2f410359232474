//! What only a new instance can take, under its name in v1 whichever generation stated it. A value
//! that is ECS's own default reads as none.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::api::openshift::provider::VmFields;
use crate::model::Text;
use crate::providers::alibaba::spec::{self, Disk, HostName, Reference, Spec};

pub fn of(spec: &Spec, region: &str) -> VmFields {
    let (network, billing) = (&spec.network, &spec.billing);
    let is_searched = |it: &Reference| !matches!(it, Reference::Id(_));
    let mut references = network.v_switch.iter().chain(&network.security_groups);
    let host_name = match &spec.host_name {
        HostName::Fixed(name) => Some(name),
        _ => None,
    };
    let others = json!({
        "regionId": spec::place(region).map(|it| it.location),
        "imageId": spec.image_id,
        "resourceGroup": spec.resource_group.as_ref().map(reference),
        "instanceName": spec.instance_name,
        "hostName": host_name,
        // These two only narrow a search.
        "zoneId": network.v_switch.iter().all(is_searched).then_some(&network.zone_id),
        "vpcId": references.any(is_searched).then_some(&network.vpc_id),
        "vSwitch": network.v_switch.as_ref().map(reference),
        "securityGroups": network.security_groups.iter().map(reference).collect_vec(),
        "bandwidth": {
            "internetMaxBandwidthIn": network.bandwidth_in,
            "internetMaxBandwidthOut": network.bandwidth_out,
        },
        "systemDisk": disk(&spec.system_disk),
        "dataDisk": spec.data_disks.iter().map(disk).collect_vec(),
        "ioOptimized": unless(&spec.io_optimized, "optimized"),
        "ramRoleName": spec.ram_role_name,
        "keyPairName": spec.key_pair_name,
        "securityEnhancementStrategy": spec.security_enhancement_strategy,
        "tenancy": unless(&spec.tenancy, "default"),
        "dedicatedHostId": spec.dedicated_host_id,
        "affinity": unless(&spec.affinity, "default"),
        "instanceChargeType": unless(&billing.instance_charge_type, "PostPaid"),
        "internetChargeType": unless(&billing.internet_charge_type, "PayByTraffic"),
        "spotStrategy": unless(&billing.spot_strategy, "NoSpot"),
    });
    let mut fields = VmFields::new("instanceType", &spec.instance_type, &others);
    for (path, secret) in [("password", &spec.password), ("userData", &spec.user_data)] {
        secret.iter().for_each(|it| fields.hide(path, it));
    }
    fields
}

fn unless<'a>(value: &'a Text, default: &str) -> Option<&'a Text> {
    Some(value).filter(|it| *it != default)
}

fn reference(given: &Reference) -> String {
    match given {
        Reference::Id(id) => id.to_string(),
        Reference::Name(name) => format!("name={name}"),
        Reference::Tags(tags) => {
            (tags.iter().map(|(key, value)| format!("{key}={value}"))).join(" and ")
        }
    }
}

fn disk(disk: &Disk) -> Value {
    json!({
        "category": disk.category,
        "performanceLevel": unless(&disk.performance_level, "PL1"),
        "size": disk.size_gib,
        "snapshotID": disk.snapshot_id,
        "device": disk.device,
        "diskEncryption": disk.encrypted.then_some("encrypted"),
        "kmsKeyID": disk.kms_key_id,
        "diskPreservation": (disk.delete_with_instance == Some(false)).then_some("PreserveDisk"),
    })
}
