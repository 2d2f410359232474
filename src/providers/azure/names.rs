//! Names, tags and providerIDs, as the Go controllers spell them.

use super::semantics::CLOUD;
use crate::model::{INSTALLATION_TAG, InstanceId, Place, Tags, Text};

pub const UID_TAG: &str = "drover-machine-uid";
/// How the names of those data disks end that go with the VM. Disks inherit their VM's tags, so
/// only this tells them from the ones that are to be kept.
pub const DISKS_TAG: &str = "drover-disks";
/// On an availability set that drover made.
pub const OWN_SET_TAG: &str = "drover-availability-set";
pub const OPENSHIFT_MARK: &str = "kubernetes.io_cluster.";
/// With the value `owned`, it is what early releases of OpenShift wrote.
pub const GARDENER_MARK: &str = "kubernetes.io-cluster-";
pub const OWNED: &str = "owned";

/// What follows the Machine's name.
pub const INTERFACE: &str = "-nic";
pub const OPENSHIFT_OS_DISK: &str = "_OSDisk";
pub const GARDENER_OS_DISK: &str = "-os-disk";
pub const GARDENER_DATA_DISK: &str = "-data-disk";

/// The key of the subscription in an instance's `settings`.
pub const SUBSCRIPTION: &str = "subscription";

/// The keys of a scope's route, which are those of OpenShift's Infrastructure object.
pub const CLOUD_NAME: &str = "cloudName";
pub const ARM_ENDPOINT: &str = "armEndpoint";
pub const CLUSTER_GROUP: &str = "resourceGroupName";

/// The keys of OpenShift's Secret that say where VMs go.
pub const REGION_KEY: &str = "azure_region";
pub const GROUP_KEY: &str = "azure_resourcegroup";

pub fn is_own_tag(key: &str) -> bool {
    let own = [UID_TAG, DISKS_TAG, OWN_SET_TAG, INSTALLATION_TAG];
    own.iter().any(|it| it.eq_ignore_ascii_case(key))
}

/// The ID of the OpenShift cluster that these tags name.
pub fn openshift_cluster(tags: &Tags) -> Option<&str> {
    tags.keys().find_map(|key| key.strip_prefix(OPENSHIFT_MARK))
}

/// Of a VM with these tags.
pub fn os_disk(machine: &str, tags: &Tags) -> Text {
    let suffix = openshift_cluster(tags).map_or(GARDENER_OS_DISK, |_| OPENSHIFT_OS_DISK);
    format!("{machine}{suffix}").into()
}

pub fn interface(machine: &str) -> Text {
    format!("{machine}{INTERFACE}").into()
}

/// Only OpenShift's Machines have one.
pub fn public_address(machine: &str, tags: &Tags) -> Option<Text> {
    Some(format!("{}-{machine}", openshift_cluster(tags)?).into())
}

/// Whether it can name a resource or a group, and is safe in a path and in a query.
pub fn is_name(name: &str) -> bool {
    let allowed = |c: char| c.is_alphanumeric() || "-_.()".contains(c);
    (1..=128).contains(&name.chars().count()) && name.chars().all(allowed) && !name.ends_with('.')
}

pub fn is_location(name: &str) -> bool {
    let allowed = |b: u8| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-');
    (1..=64).contains(&name.len()) && name.bytes().all(allowed)
}

/// `westeurope` for `West Europe`.
pub fn location(name: &str) -> Text {
    name.trim().replace(' ', "").to_ascii_lowercase().into()
}

pub fn last_segment(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or_default()
}

/// Either may be left empty.
pub fn place(group: &str, region: &str) -> Option<Place> {
    let (group, location) = (group.trim().to_lowercase(), location(region));
    let sound =
        (group.is_empty() || is_name(&group)) && (location.is_empty() || is_location(&location));
    sound.then(|| Place {
        cloud: CLOUD,
        location,
        project: group.into(),
    })
}

pub fn vm_id(subscription: &str, group: &str, name: &str) -> String {
    format!(
        "/subscriptions/{subscription}/resourceGroups/{group}/providers/Microsoft.Compute/virtualMachines/{name}"
    )
}

/// Reads Gardener's `azure:///<location>/<name>`, and the resource ID that OpenShift and Nodes
/// write. Letter case means nothing in either.
pub fn parse_provider_id(id: &str) -> Option<(Place, InstanceId)> {
    let id = id.to_lowercase();
    let path = id.strip_prefix("azure://")?.trim_start_matches('/');
    let (group, location, name) = match *path.split('/').collect::<Vec<_>>() {
        [location, name] => ("", location, name),
        [
            "subscriptions",
            _,
            "resourcegroups",
            group,
            "providers",
            "microsoft.compute",
            "virtualmachines",
            name,
        ] if !group.is_empty() => (group, "", name),
        _ => return None,
    };
    place(group, location).zip(is_name(name).then(|| name.into()))
}

/// The one that OpenShift makes for a MachineSet.
pub fn availability_set(cluster_id: &str, machine_set: &str) -> Text {
    let stem = match machine_set.starts_with(cluster_id) {
        true => machine_set.to_owned(),
        false => format!("{cluster_id}_{machine_set}"),
    };
    format!("{stem:.77}-as").into()
}
