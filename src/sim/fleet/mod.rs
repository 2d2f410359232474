//! A sample fleet for one API on one simulated cloud: its manifests, and a controller for it.

mod cluster_api;
mod controller;
mod counter;
mod edit;
pub mod gardener;
mod openshift;
mod other_controller;
mod proxy;
mod scenario;

pub use self::controller::{Controller, merge};
pub use self::counter::{MachineCounter, Tally};
pub use self::edit::Edit;
pub use self::other_controller::OtherController;
pub use self::proxy::Proxy;
use self::scenario::ApiSamples;
pub use self::scenario::{Scenario, Stage};
pub use super::clouds::Cloud;
pub use super::simulator::descriptor::{CLUSTER, CREDENTIALS, USER_DATA};
use super::simulator::{Settings, Simulator};
use super::{Context, Error, Result};
pub use crate::api::Api;
use crate::api::cluster_api::{Infra, Provider};

impl Scenario {
    /// Starts the cloud, which allows only what a real installation of the API is given. Must be
    /// called within a tokio runtime.
    pub fn start(api: Api, cloud: Cloud, namespace: &str, settings: Settings) -> Result<Self> {
        let simulator = (cloud.descriptor().start)(settings).cannot("start the simulated cloud")?;
        Ok(Self::on(simulator, api, cloud, namespace))
    }

    /// As [`start`](Self::start), with no socket: calls go to the simulator's handler. Fails if
    /// `api` has no Machines on `cloud`.
    pub fn in_memory(api: Api, cloud: Cloud, namespace: &str, settings: Settings) -> Result<Self> {
        check_pair(api, cloud)?;
        let simulator = (cloud.descriptor().in_memory)(settings);
        Ok(Self::on(simulator, api, cloud, namespace))
    }

    fn on(simulator: Box<dyn Simulator>, api: Api, cloud: Cloud, namespace: &str) -> Self {
        simulator.permit(simulator.permissions_of(api));
        Self {
            api,
            namespace: namespace.into(),
            simulator,
            descriptor: cloud.descriptor(),
            samples: samples(api),
        }
    }
}

fn samples(api: Api) -> &'static dyn ApiSamples {
    match api {
        Api::Openshift => &openshift::Openshift,
        Api::ClusterApi => &cluster_api::ClusterApi,
        Api::Gardener => &gardener::Gardener,
    }
}

/// As flags and the config spell it.
pub fn name(api: Api) -> &'static str {
    samples(api).name()
}

/// drover's own CRDs for `api`.
pub fn crds(api: Api) -> Vec<serde_json::Value> {
    samples(api).crds()
}

/// Whether the MachineSets of `api` are drover's job.
pub fn keeps_sets(api: Api) -> bool {
    api == Api::Openshift
}

/// Whether drover looks after the Nodes of `api`, and not its VMs alone.
pub fn keeps_nodes(api: Api) -> bool {
    api != Api::ClusterApi
}

/// Fails if `api` has no Machines on `cloud`.
pub fn check_pair(api: Api, cloud: Cloud) -> Result<()> {
    if api == Api::ClusterApi && cloud.descriptor().cloud != Infra::CLOUD {
        return Err(Error(format!(
            "--api cluster-api needs --cloud {}",
            Infra::CLOUD
        )));
    }
    Ok(())
}

/// Every API, with each cloud that it has Machines on.
pub fn pairs() -> Vec<(Api, Cloud)> {
    let apis = [Api::Openshift, Api::Gardener, Api::ClusterApi];
    let all = itertools::iproduct!(apis, Cloud::ALL);
    Vec::from_iter(all.filter(|&(api, cloud)| check_pair(api, cloud).is_ok()))
}

/// Where the Machines of `api` usually live.
pub fn usual_namespace(api: Api) -> &'static str {
    samples(api).usual_namespace()
}
