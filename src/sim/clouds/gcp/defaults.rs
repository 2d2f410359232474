//! What every simulator starts with. Each project and region has the same catalog.

use super::request::region_of;
use crate::sim::simulator::{Vm, descriptor};

pub const PROJECT: &str = descriptor::PROJECT;
pub const REGION: &str = "us-central1";
/// Zones `b`, `c` and `f` exist too.
pub const ZONE: &str = "us-central1-a";
pub const MACHINE_TYPE: &str = "n2-standard-4";
pub const IMAGE: &str = "rhcos";
/// An image that is not UEFI compatible.
pub const BIOS_IMAGE: &str = "rhcos-bios";
pub const NETWORK: &str = "default";
pub const SUBNETWORK: &str = "default";
pub const GPU: &str = "nvidia-tesla-t4";
pub const SERVICE_ACCOUNT: &str = "drover@sim-project.iam.gserviceaccount.com";
/// The one token that the token exchange accepts.
pub const SUBJECT_TOKEN: &str = "simulated-subject-token";
/// Made for this simulator, and good for nothing else.
pub(super) const PRIVATE_KEY: &str = include_str!("simulated-key.pem");

/// What the store calls a VM of the first project: its path.
pub fn id(zone: &str, name: &str) -> String {
    format!("projects/{PROJECT}/zones/{zone}/instances/{name}")
}

/// An instance in the first project and zone, to label and then plant.
pub fn instance(name: &str) -> Vm {
    instance_in(PROJECT, ZONE, name)
}

pub fn instance_in(project: &str, zone: &str, name: &str) -> Vm {
    Vm {
        id: format!("projects/{project}/zones/{zone}/instances/{name}"),
        provider_id: format!("gce://{project}/{zone}/{name}"),
        zone: zone.into(),
        instance_type: MACHINE_TYPE.into(),
        ..Vm::new(project, region_of(zone), name)
    }
}
