//! The sample fleet's manifests, and how each API spells what users do and the oracle reads.

use std::sync::Arc;

use serde_json::{Value, json};

use super::store::{Kind, NODE, Stored, kind_of};
use crate::api::cluster_api::{Infra, Provider};
use crate::api::{gardener, openshift};
use crate::model::ObjectKey;
use crate::sim::fleet::gardener::CLASS;
use crate::sim::fleet::{Api, Cloud, Scenario, pairs};
use crate::sim::simulator::Settings;
use crate::sim::simulator::descriptor::{ClusterApiSamples, ProviderSpec};
use crate::sim::{Context, Result};

pub const NAMESPACE: &str = "sim";
const PAUSED: &str = "cluster.x-k8s.io/paused";

#[derive(Clone)]
pub struct Samples {
    pub api: Api,
    pub cloud: Cloud,
    pub prerequisites: Arc<[Value]>,
    pub machine: Arc<Value>,
    pub owner: Option<Arc<Value>>,
}

/// A merge patch, and the kind and name of the object that it is for.
pub type Edit<'a> = (Kind, &'a str, Value);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shown {
    Running,
    /// Given up for want of its VM or its Node.
    Lost,
    /// Given up before it had a VM.
    Refused,
    Other,
}

pub fn key(name: &str) -> ObjectKey {
    ObjectKey::new(NAMESPACE, name)
}

impl Samples {
    pub fn all() -> Result<Vec<Self>> {
        // A scenario comes with a simulator, which is dropped unused.
        let runtime = tokio::runtime::Runtime::new().cannot("start a runtime")?;
        let _inside = runtime.enter();
        let each = pairs().into_iter().map(|(api, cloud)| {
            let scenario = Scenario::start(api, cloud, NAMESPACE, Settings::default())?;
            Ok(Self {
                api,
                cloud,
                prerequisites: scenario.prerequisites().into(),
                machine: scenario.machine("sample").into(),
                owner: scenario.owner("sample").map(Arc::new),
            })
        });
        each.collect()
    }

    /// Those that the API's Machines are or refer to.
    pub fn kinds(&self) -> Vec<Kind> {
        let manifests = self.prerequisites.iter().chain([&*self.machine]);
        let mut kinds: Vec<_> = manifests
            .chain(self.owner.as_deref())
            .map(kind_of)
            .collect();
        kinds.push(NODE);
        kinds.sort_unstable();
        kinds.dedup();
        kinds
    }

    pub fn machine_kind(&self) -> Kind {
        match self.api {
            Api::ClusterApi => Infra::MACHINE.kind,
            _ => "Machine",
        }
    }

    pub fn finalizer(&self) -> &'static str {
        match self.api {
            Api::Openshift => openshift::machine::FINALIZER,
            Api::Gardener => gardener::machine::MACHINE_FINALIZER,
            Api::ClusterApi => Infra::FINALIZER,
        }
    }

    /// Where the manifests put a VM, and where [`relocate`](Self::relocate) does.
    pub fn locations(&self) -> [&'static str; 2] {
        self.cloud.descriptor().locations
    }

    pub fn relocate<'a>(&self, machine: &'a str) -> Edit<'a> {
        let [_, there] = self.locations();
        match self.provider_spec() {
            Some(spec) => self.edit_spec(machine, (spec.location_fields)(there)),
            None => (
                "Machine",
                machine,
                json!({"spec": {"failureDomain": there}}),
            ),
        }
    }

    /// With no type, the sample's own comes back.
    pub fn retype<'a>(&self, machine: &'a str, instance_type: Option<&str>) -> Edit<'a> {
        let spec = self.provider_spec();
        let field = spec.map_or(Infra::INSTANCE_TYPE_FIELD, |spec| spec.instance_type_field);
        let usual = self.cloud.descriptor().instance_type;
        self.edit_spec(machine, json!({field: instance_type.unwrap_or(usual)}))
    }

    /// Cluster API has none.
    fn provider_spec(&self) -> Option<&'static ProviderSpec> {
        match self.api {
            Api::Openshift => Some(&self.cloud.descriptor().openshift.spec),
            Api::Gardener => Some(&self.cloud.descriptor().gardener.spec),
            Api::ClusterApi => None,
        }
    }

    fn edit_spec<'a>(&self, machine: &'a str, fields: Value) -> Edit<'a> {
        let spec = match self.api {
            Api::Gardener => return ("MachineClass", CLASS, json!({"providerSpec": fields})),
            Api::Openshift => json!({"providerSpec": {"value": fields}}),
            Api::ClusterApi => fields,
        };
        (self.machine_kind(), machine, json!({"spec": spec}))
    }

    /// Gardener has no pause.
    pub fn pause(&self, paused: bool) -> Value {
        let authority = if paused { "ClusterAPI" } else { "MachineAPI" };
        match self.api {
            Api::Openshift => json!({"status": {"authoritativeAPI": authority}}),
            Api::ClusterApi => json!({"metadata": {"annotations": {PAUSED: paused.then_some("")}}}),
            Api::Gardener => json!({}),
        }
    }

    pub fn is_paused(&self, machine: &Stored) -> bool {
        machine.text("/status/authoritativeAPI") == "ClusterAPI"
            || machine.annotation(PAUSED).is_some()
    }

    /// What a Go controller has stored by the time that it creates.
    pub fn begun_by_another(&self) -> Value {
        let status = (self.api == Api::Openshift).then(|| json!({"phase": "Provisioning"}));
        json!({"metadata": {"finalizers": [self.finalizer()]}, "status": status})
    }

    pub fn shown(&self, machine: &Stored) -> Shown {
        let (running, failed, lost) = match self.api {
            Api::Openshift => {
                let phase = machine.text("/status/phase");
                let lost = machine.text("/status/errorReason").is_empty();
                (phase == "Running", phase == "Failed", lost)
            }
            Api::Gardener => {
                let phase = machine.text("/status/currentStatus/phase");
                let lost = !machine.text("/metadata/labels/node").is_empty();
                (phase == "Running", phase == "Failed", lost)
            }
            Api::ClusterApi => {
                let reason = machine.text("/status/failureReason");
                let lost = machine.text("/status/failureMessage").contains("no longer");
                let ready = machine.json.pointer("/status/ready") == Some(&Value::Bool(true));
                (
                    ready && reason.is_empty(),
                    lost || reason == "InvalidConfiguration",
                    lost,
                )
            }
        };
        match (running, failed, lost) {
            (true, ..) => Shown::Running,
            (_, true, true) => Shown::Lost,
            (_, true, false) => Shown::Refused,
            _ => Shown::Other,
        }
    }
}
