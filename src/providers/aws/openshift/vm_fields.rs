//! What only a new instance can take. A value that is EC2's own default reads as none.

use itertools::Itertools;
use serde_json::{Value, json};

use super::config::{BalancerType, Config};
use crate::api::openshift::provider::VmFields;
use crate::model::Text;
use crate::providers::aws::spec::{self, Device, Market, Reference, Spec};

pub fn of(config: &Config, spec: &Spec) -> VmFields {
    let interface = spec.interfaces.first().cloned().unwrap_or_default();
    let devices = spec.devices.iter().sorted_by_key(|it| &it.device_name);
    let balancers = config.load_balancers.iter().map(|it| match it.kind {
        Some(BalancerType::Classic) => format!("{} (classic)", it.name.trim()),
        _ => it.name.trim().to_owned(),
    });
    let (market, price) = match &spec.market {
        None => (None, None),
        Some(Market::Other(kind)) => (Some(kind.as_str()), None),
        Some(Market::Spot { max_price }) => (Some("spot"), max_price.as_ref()),
    };
    let others = json!({
        "ami": reference(&spec.image),
        "keyName": spec.key_name,
        "iamInstanceProfile": spec.profile.name,
        "placement": {
            "region": spec::place(&config.placement.region).map(|it| it.location),
            // It only chooses among subnets.
            "availabilityZone": interface.subnet.id().is_none().then_some(&spec.zone),
            "tenancy": unless(&spec.placement.tenancy, "default"),
            "host": {
                "affinity": unless(&spec.placement.affinity, "default"),
                "id": spec.placement.host_id,
                "dynamic": spec.own_host.is_some(),
            },
        },
        "subnet": reference(&interface.subnet),
        "securityGroups": interface.groups.iter().map(reference).collect_vec(),
        "deviceIndex": interface.device_index,
        // If unset, the subnet decides.
        "publicIp": interface.associate_public_ip_address.map(|it| it.to_string()),
        "networkInterfaceType": unless(&interface.interface_type, "interface"),
        "blockDevices": devices.map(device).collect_vec(),
        "marketType": market,
        "spotMarketOptions": {"maxPrice": price.and_then(|it| it.parse::<f64>().ok())},
        "capacityReservationId": spec.reservation.capacity_reservation_id,
        "placementGroupName": spec.placement.group_name,
        "placementGroupPartition": spec.placement.partition_number,
        "metadataServiceOptions": {"authentication": unless(&spec.metadata.http_tokens, "optional")},
        "cpuOptions": {"confidentialCompute": unless(&spec.cpu.amd_sev_snp, "disabled")},
        "loadBalancers": balancers.collect_vec(),
    });
    VmFields::new("instanceType", &spec.instance_type, &others)
}

fn unless<'a>(value: &'a Option<Text>, default: &str) -> Option<&'a Text> {
    value.as_ref().filter(|it| *it != default)
}

fn reference(given: &Reference) -> String {
    let filter =
        |(name, values): &(Text, Vec<Text>)| format!("{name}={}", values.iter().sorted().join("|"));
    match given {
        Reference::Id(id) => id.to_string(),
        Reference::Filters(all) => all.iter().map(filter).sorted().join(" and "),
    }
}

fn device(Device { device_name, ebs }: &Device) -> Value {
    let is_gp3 = ebs.volume_type.as_deref() == Some("gp3");
    json!({
        "deviceName": device_name,
        "ebs": {
            "volumeSize": ebs.volume_size,
            "volumeType": ebs.volume_type,
            "iops": ebs.iops.filter(|it| !is_gp3 || *it != 3000),
            "throughputMib": ebs.throughput.filter(|it| !is_gp3 || *it != 125),
            "encrypted": ebs.encrypted,
            "kmsKey": ebs.kms_key_id,
        },
    })
}
