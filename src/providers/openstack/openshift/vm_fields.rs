//! What only a new server can take. `networks` and `ports` compare as the ports that they ask for.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::api::openshift::provider::VmFields;
use crate::providers::openstack::spec::{Disk, Port, Spec};

pub fn of(spec: &Spec, cloud_name: &str) -> VmFields {
    let others = json!({
        "cloudName": cloud_name,
        "image": spec.image.name,
        "availabilityZone": spec.zone,
        "keyName": spec.key_name,
        "configDrive": spec.config_drive,
        "ports": spec.ports.iter().map(port).collect_vec(),
        "rootVolume": spec.root.as_ref().map(disk),
        "additionalBlockDevices": spec.disks.iter().map(disk).collect_vec(),
        "serverGroupID": spec.server_group_id,
        "serverGroupName": spec.server_group_name,
        "floatingIP": spec.floating_ip,
    });
    VmFields::new("flavor", &spec.flavor, &others)
}

fn port(it: &Port) -> Value {
    let fixed_ips = it.fixed_ips.iter();
    let fixed_ips = fixed_ips.map(|it| json!({"subnet": it.subnet, "ipAddress": it.address}));
    // As words, whose order does not count.
    let groups = it.groups.iter().flatten().map(|group| {
        let words = group.0.iter().map(|(key, value)| format!("{key}={value}"));
        words.format(" ").to_string()
    });
    let pairs = it.pairs.iter();
    let pairs = pairs.map(|it| format!("{} {}", it.ip_address, it.mac_address));
    json!({
        "nameSuffix": it.suffix.strip_prefix('-'),
        "network": it.network.filter,
        "fixedIPs": fixed_ips.collect_vec(),
        "adminStateDown": it.admin_state_up == Some(false),
        "macAddress": it.mac_address,
        "securityGroups": groups.collect_vec(),
        "allowedAddressPairs": pairs.collect_vec(),
        "allowsClusterAddresses": it.takes_vips,
        "tags": it.tags,
        "vnicType": Some(&it.vnic_type).filter(|it| **it != "normal"),
        "profile": {"trusted": it.is_trusted, "switchdev": it.has_switchdev},
        "portSecurity": it.security.map(|it| it.to_string()),
        "trunk": it.has_trunk,
    })
}

fn disk(it: &Disk) -> Value {
    let volume = it.volume.as_ref();
    json!({
        "name": it.tag,
        "sizeGiB": it.size_gib,
        "local": volume.is_none(),
        "volumeType": volume.map(|it| &it.kind),
        "availabilityZone": volume.map(|it| &it.zone),
    })
}
