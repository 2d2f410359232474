//! GCP providerSpecs and providerIDs.

mod cluster;
mod config;
mod launch;
mod shielding;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub use self::cluster::{Platform, cluster_label, control_plane_group, for_cluster};
use self::config::Config;
use super::{Dialect, Provider, ROOT, secret_name, text};
use crate::api::decode::decode;
pub use crate::api::gce::parse_provider_id;
use crate::api::gce::place;
use crate::model::{Cloud, LaunchSpec, Shared};

pub const KIND: &str = "GCPMachineProviderSpec";

pub fn shape() -> Value {
    crate::api::shape::of::<Config>()
}

pub fn parse(value: &Value) -> Provider {
    let (config, faults) = decode::<Config>(value, ROOT);
    let launch = launch::spec(&config, faults);
    Provider {
        cloud: Cloud::Gcp,
        place: place(&text(value, "projectID"), &text(value, "zone")),
        credentials_secret: secret_name(value, "credentialsSecret"),
        user_data_secret: secret_name(value, "userDataSecret"),
        user_data_optional: false,
        launch: launch.map(|spec| Shared::new(LaunchSpec::Gcp(spec))),
        instance_type: text(value, "machineType"),
        target_pools: config.target_pools,
        dialect: Dialect::Gcp,
    }
}
