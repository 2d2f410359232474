//! The manifests and the config for one API on one running simulator.

use kube::Client;
use serde_json::{Value, json};
use toml::{Table, toml};

use crate::api::Api;
use crate::sim::Result;
use crate::sim::clouds::Cloud;
use crate::sim::objects::{Objects, create_all, text};
use crate::sim::simulator::{Core, Descriptor, Simulator};

/// A Machine's progress, in words that suit every API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stage {
    Provisioning,
    /// It has a VM and no Node.
    Provisioned,
    Running,
    Deleting,
    Failed,
}

/// How one API spells a fleet.
pub(super) trait ApiSamples: Sync {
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

/// One API, one simulated cloud and one namespace. The cloud stops when this is dropped.
pub struct Scenario {
    pub api: Api,
    pub namespace: String,
    pub simulator: Box<dyn Simulator>,
    pub descriptor: &'static Descriptor,
    pub(super) samples: &'static dyn ApiSamples,
}

impl Scenario {
    pub fn cloud(&self) -> &Core {
        self.simulator.core()
    }

    /// Takes a VM back as the cloud takes a spot VM: it gives notice now, and ends the VM later.
    pub fn take_back(&self, id: &str) -> bool {
        self.cloud().take_back(id, self.descriptor.spot)
    }

    /// Creates the namespace and the [`prerequisites`](Self::prerequisites). The [`crds`](super::crds) must exist.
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
        self.samples.owner(self, name)
    }

    /// What Machines refer to: Secrets, and any classes or templates.
    pub fn prerequisites(&self) -> Vec<Value> {
        self.samples.prerequisites(self)
    }

    pub fn machine(&self, name: &str) -> Value {
        self.samples.machine(self, name)
    }

    /// Null unless drover [`keeps_sets`](super::keeps_sets).
    pub fn machine_set(&self, name: &str, replicas: usize) -> Value {
        self.samples
            .machine_set(self, name, replicas)
            .unwrap_or_default()
    }

    /// Replaces a Machine of `set` whose Node has not been Ready for ten seconds.
    pub fn health_check(&self, set: &str) -> Option<Value> {
        self.samples.health_check(self, set)
    }

    pub fn secret(&self, name: &str, key: &str, value: &str) -> Value {
        self.secret_of(name, json!({ key: value }))
    }

    pub fn secret_of(&self, name: &str, string_data: Value) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": { "name": name, "namespace": self.namespace },
            "stringData": string_data,
        })
    }

    /// This namespace's objects of one of the API's kinds, such as `MachineSet`. `Machine` stands
    /// for the kind that drover acts on.
    pub fn objects(&self, client: &Client, kind: &str) -> Objects {
        let kind = match kind {
            "Machine" => self.samples.machine_kind(),
            other => other,
        };
        Objects::new(
            client,
            self.samples.api_version(),
            kind,
            Some(&self.namespace),
        )
    }

    /// The apiVersion and the kind that drover acts on.
    pub fn machine_type(&self) -> (&'static str, &'static str) {
        (self.samples.api_version(), self.samples.machine_kind())
    }

    /// How far a Machine with this `status` has come.
    pub fn stage(&self, status: &Value) -> Stage {
        self.samples.stage(status)
    }

    /// The settings that point a controller at this namespace and this cloud, to
    /// [`merge`](super::merge) over any others.
    pub fn config(&self) -> Table {
        let (api, namespace) = (self.samples.name(), self.namespace.as_str());
        let endpoint = self.simulator.endpoint();
        let endpoint = endpoint.as_str();
        let endpoints = toml! {
            endpoint = endpoint
            token_endpoint = endpoint
            metadata_endpoint = endpoint
        };
        // A Machine that names another cloud must not reach the real one.
        let each = Cloud::ALL.map(|cloud| (cloud.to_string(), endpoints.clone().into()));
        let clouds = Table::from_iter(each);
        toml! { api = api namespace = namespace clouds = clouds }
    }
}
