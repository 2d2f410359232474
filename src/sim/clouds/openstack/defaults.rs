//! What every simulator starts with. Each project and region has the same catalog.

use std::collections::BTreeMap;

use uuid::Builder;

use crate::sim::simulator::{Vm, descriptor};

pub const PROJECT_ID: &str = "6f70656e737461636b20342065766572";
pub const PROJECT_NAME: &str = descriptor::PROJECT;
/// The user is a member of this one too.
pub const OTHER_PROJECT_ID: &str = "0e000000000040008000000000000002";
pub const OTHER_PROJECT_NAME: &str = "other-project";
/// Of the user and of both projects.
pub const DOMAIN_ID: &str = "default";
pub const DOMAIN_NAME: &str = "Default";
pub const USER_ID: &str = "0a000000000040008000000000000001";
pub const USER_NAME: &str = "drover";
pub const PASSWORD: &str = "simulated-password";
/// The user's application credential, which is for the first project.
pub const CREDENTIAL_ID: &str = "0c000000000040008000000000000001";
pub const CREDENTIAL_NAME: &str = "machines";
pub const CREDENTIAL_SECRET: &str = "simulated-secret";
/// In every reply to a create.
pub const ADMIN_PASS: &str = "simulated-admin-pass";

/// The entry of `clouds.yaml` for [`REGION`]. That for [`OTHER_REGION`] has the region's name.
pub const CLOUD_NAME: &str = "openstack";
pub const REGION: &str = "RegionOne";
pub const OTHER_REGION: &str = "RegionTwo";
/// `az2` and `az3` exist too.
pub const ZONE: &str = "az1";

pub const FLAVOR: &str = "m1.large";
pub const FLAVOR_ID: &str = "4";
pub const IMAGE: &str = "rhcos";
pub const IMAGE_ID: &str = "1a000000-0000-4000-8000-000000000001";
pub const NETWORK: &str = "sample";
pub const NETWORK_ID: &str = "2b000000-0000-4000-8000-000000000001";
pub const SUBNET: &str = "sample-nodes";
pub const SUBNET_ID: &str = "3c000000-0000-4000-8000-000000000001";
/// Has an IPv4 and an IPv6 subnet.
pub const SECOND_NETWORK: &str = "storage";
pub const SECOND_NETWORK_ID: &str = "2b000000-0000-4000-8000-000000000002";
pub const SECOND_SUBNET_ID: &str = "3c000000-0000-4000-8000-000000000002";
pub const IPV6_SUBNET_ID: &str = "3c000000-0000-4000-8000-000000000003";
/// Where floating IPs come from.
pub const EXTERNAL_NETWORK_ID: &str = "2b000000-0000-4000-8000-000000000003";
pub const SECURITY_GROUP: &str = "sample-worker";
pub const SECURITY_GROUP_ID: &str = "4d000000-0000-4000-8000-000000000001";
/// Of a port that names none.
pub const DEFAULT_GROUP_ID: &str = "4d000000-0000-4000-8000-000000000002";
pub const KEY_NAME: &str = descriptor::CLUSTER;
pub const VOLUME_TYPE: &str = "ssd";

pub const NO_VALID_HOST: &str = "No valid host was found. There are not enough hosts available.";
/// Of a server whose port another has bound first. It reads like a shortage.
pub const NO_RETRY_LEFT: &str = "Exceeded maximum number of retries. Exhausted all hosts available for retrying build failures.";
/// A parameter of a VM to plant: the bodies of the ports that were made for it beforehand.
pub const PORTS_MADE_FIRST: &str = "ports";

/// No metadata key has a slash.
const BARE: &str = "tag/";

/// The key, with an empty value, under which a VM has this bare tag.
pub fn tag_key(tag: &str) -> String {
    format!("{BARE}{tag}")
}

pub fn tags(vm: &Vm) -> Vec<&str> {
    Vec::from_iter(vm.tags.keys().filter_map(|key| key.strip_prefix(BARE)))
}

pub fn metadata(vm: &Vm) -> BTreeMap<&str, &str> {
    let items = vm.tags.iter().filter(|(key, _)| !is_bare(key));
    items.map(|(key, value)| (&**key, &**value)).collect()
}

pub(super) fn is_bare(key: &str) -> bool {
    key.starts_with(BARE)
}

/// A server in the first project and zone, to tag and then plant. Nova has made its port.
pub fn instance(name: &str) -> Vm {
    instance_in(PROJECT_ID, REGION, name)
}

pub fn instance_in(project: &str, region: &str, name: &str) -> Vm {
    let vm = Vm::new(project, region, name);
    let id = id_of(vm.serial);
    Vm {
        provider_id: format!("openstack:///{id}"),
        id,
        zone: ZONE.into(),
        instance_type: FLAVOR.into(),
        ..vm
    }
}

/// A number that no VM or other resource has.
pub(super) fn next_serial() -> u64 {
    Vm::new("", "", "").serial
}

/// Like real IDs, these say nothing of their order.
pub(super) fn id_of(serial: u64) -> String {
    let mixed = u128::from(serial).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
    let id = Builder::from_random_bytes(mixed.to_be_bytes());
    id.into_uuid().to_string()
}
