//! A sample fleet for one API on one simulated cloud: its manifests, and a controller for it.

mod census;
mod cluster_api;
mod controller;
pub mod gardener;
mod openshift;
mod outsider;
mod proxy;

use std::sync::Arc;

use kube::Client;
use serde_json::{Value, json};
use toml::{Table, toml};

pub use self::census::{Census, Stage, Tally};
pub use self::controller::{Controller, merge};
pub use self::outsider::Outsider;
pub use self::proxy::Proxy;
use super::cloud::{Core, Handler, Settings};
use super::clouds::alibaba::Ecs;
use super::clouds::gcp::Gce;
use super::objects::{Objects, create_all, text};
use super::{Context, Error, Result};
pub use crate::config::Api;

/// The names of the Secrets that the sample Machines refer to.
pub const CREDENTIALS: &str = "cloud-credentials";
pub const USER_DATA: &str = "worker-user-data";
/// The cluster that the sample Machines say they belong to.
pub const CLUSTER: &str = "sample";

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Cloud {
    Alibaba,
    Gcp,
}

impl Cloud {
    pub fn name(self) -> &'static str {
        match self {
            Self::Alibaba => "alibaba",
            Self::Gcp => "gcp",
        }
    }

    pub fn driven(self) -> crate::model::Cloud {
        match self {
            Self::Alibaba => crate::providers::alibaba::spec::CLOUD,
            Self::Gcp => crate::providers::gcp::spec::CLOUD,
        }
    }
}

impl std::fmt::Display for Cloud {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

/// A running simulated cloud.
pub enum Simulator {
    Alibaba(Ecs),
    Gcp(Gce),
}

impl Simulator {
    fn start(cloud: Cloud, settings: Settings) -> std::io::Result<Self> {
        match cloud {
            Cloud::Alibaba => Ecs::start(settings).map(Self::Alibaba),
            Cloud::Gcp => Gce::start(settings).map(Self::Gcp),
        }
    }

    pub fn core(&self) -> &Core {
        match self {
            Self::Alibaba(ecs) => ecs.core(),
            Self::Gcp(gce) => gce.core(),
        }
    }

    pub fn handler(&self) -> Arc<dyn Handler> {
        match self {
            Self::Alibaba(ecs) => ecs.handler(),
            Self::Gcp(gce) => gce.handler(),
        }
    }

    /// The `[clouds]` table that sends every call here.
    fn config(&self) -> Table {
        let (cloud, endpoint) = match self {
            Self::Alibaba(ecs) => (Cloud::Alibaba, ecs.endpoint()),
            Self::Gcp(gce) => (Cloud::Gcp, gce.endpoint()),
        };
        let endpoint = endpoint.as_str();
        let settings = toml! {
            endpoint = endpoint
            token_endpoint = endpoint
            metadata_endpoint = endpoint
        };
        let clouds = Table::from_iter([(cloud.name().into(), settings.into())]);
        toml! { clouds = clouds }
    }
}

/// How one API spells a fleet.
trait Family: Sync {
    fn name(&self) -> &'static str;
    fn usual_namespace(&self) -> &'static str;
    fn api_version(&self) -> &'static str;
    /// The kind that drover acts on.
    fn machine_kind(&self) -> &'static str {
        "Machine"
    }
    fn crds(&self) -> Vec<Value>;
    /// What Machines refer to: Secrets, and any classes or templates.
    fn prerequisites(&self, scenario: &Scenario) -> Vec<Value>;
    fn machine(&self, scenario: &Scenario, name: &str) -> Value;
    /// What another controller makes for each Machine, before the Machine.
    fn owner(&self, _: &Scenario, _name: &str) -> Option<Value> {
        None
    }
    /// `None` if sets are not drover's job.
    fn machine_set(&self, scenario: &Scenario, name: &str, replicas: usize) -> Option<Value>;
    /// `None` if the API has no such kind.
    fn health_check(&self, scenario: &Scenario, set: &str) -> Option<Value>;
    /// Judged by the Machine's `status`.
    fn stage(&self, status: &Value) -> Stage;
}

fn family(api: Api) -> &'static dyn Family {
    match api {
        Api::Openshift => &openshift::Openshift,
        Api::ClusterApi => &cluster_api::ClusterApi,
        Api::Gardener => &gardener::Gardener,
    }
}

/// As flags and the config spell it.
pub fn name(api: Api) -> &'static str {
    family(api).name()
}

/// drover's own CRDs for `api`.
pub fn crds(api: Api) -> Vec<Value> {
    family(api).crds()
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
    match (api, cloud) {
        (Api::ClusterApi, Cloud::Alibaba) => {
            Err(Error("--api cluster-api needs --cloud gcp".into()))
        }
        _ => Ok(()),
    }
}

/// Where the Machines of `api` usually live.
pub fn usual_namespace(api: Api) -> &'static str {
    family(api).usual_namespace()
}

/// One API, one simulated cloud and one namespace. The cloud stops when this is dropped.
pub struct Scenario {
    pub api: Api,
    pub namespace: String,
    pub simulator: Simulator,
}

impl Scenario {
    /// Starts the cloud. Must be called within a tokio runtime.
    pub fn start(api: Api, cloud: Cloud, namespace: &str, settings: Settings) -> Result<Self> {
        let simulator = Simulator::start(cloud, settings).cannot("start the simulated cloud")?;
        Ok(Self {
            api,
            namespace: namespace.into(),
            simulator,
        })
    }

    pub fn cloud(&self) -> &Core {
        self.simulator.core()
    }

    /// Creates the namespace and the [`prerequisites`](Self::prerequisites). The [`crds`] must exist.
    pub async fn install(&self, client: &Client) -> Result<()> {
        let namespace = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": self.namespace } });
        Objects::like(client, &namespace).ensure(&namespace).await?;
        create_all(client, self.prerequisites()).await?;
        // A create drops the status.
        for manifest in self.prerequisites() {
            if let Some(status) = manifest.get("status") {
                let (name, patch) = (
                    text(&manifest, "/metadata/name"),
                    json!({ "status": status }),
                );
                Objects::like(client, &manifest)
                    .patch_subresource("status", name, &patch)
                    .await?;
            }
        }
        Ok(())
    }

    /// What must exist before drover acts on the Machine of this name, if anything.
    pub fn owner(&self, name: &str) -> Option<Value> {
        family(self.api).owner(self, name)
    }

    /// What Machines refer to: Secrets, and any classes or templates.
    pub fn prerequisites(&self) -> Vec<Value> {
        family(self.api).prerequisites(self)
    }

    pub fn machine(&self, name: &str) -> Value {
        family(self.api).machine(self, name)
    }

    /// Null unless drover [`keeps_sets`].
    pub fn machine_set(&self, name: &str, replicas: usize) -> Value {
        family(self.api)
            .machine_set(self, name, replicas)
            .unwrap_or_default()
    }

    /// Replaces a Machine of `set` whose Node has not been Ready for ten seconds.
    pub fn health_check(&self, set: &str) -> Option<Value> {
        family(self.api).health_check(self, set)
    }

    pub fn secret(&self, name: &str, key: &str, value: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": { "name": name, "namespace": self.namespace },
            "stringData": { key: value },
        })
    }

    /// This namespace's objects of one of the API's kinds, such as `MachineSet`. `Machine` stands
    /// for the kind that drover acts on.
    pub fn objects(&self, client: &Client, kind: &str) -> Objects {
        let kind = match kind {
            "Machine" => family(self.api).machine_kind(),
            other => other,
        };
        Objects::new(
            client,
            family(self.api).api_version(),
            kind,
            Some(&self.namespace),
        )
    }

    /// How far a Machine with this `status` has come.
    pub fn stage(&self, status: &Value) -> Stage {
        family(self.api).stage(status)
    }

    /// The settings that point a controller at this namespace and this cloud, to [`merge`] over any others.
    pub fn config(&self) -> Table {
        let (api, namespace) = (family(self.api).name(), self.namespace.as_str());
        let mut config = toml! { api = api namespace = namespace };
        merge(&mut config, self.simulator.config());
        config
    }
}
