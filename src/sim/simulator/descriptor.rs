//! All that the sandbox, the load test and the deterministic simulation know of a cloud. Nothing
//! here has a default, so the compiler lists what a new cloud lacks.

use std::io;

use serde_json::Value;

use super::{Limit, Settings, Simulator, Spot, Vm};
use crate::model::Cloud;

/// The names of the Secrets that the sample Machines refer to.
pub const CREDENTIALS: &str = "cloud-credentials";
pub const USER_DATA: &str = "worker-user-data";
/// The cluster that the sample Machines say they belong to.
pub const CLUSTER: &str = "sample";
/// The project that they name, on a cloud that has projects.
pub const PROJECT: &str = "sim-project";

pub struct Descriptor {
    /// The cloud whose driver calls this simulator.
    pub cloud: Cloud,
    /// Must be called within a tokio runtime.
    pub start: fn(Settings) -> io::Result<Box<dyn Simulator>>,
    /// The same, with no socket.
    pub in_memory: fn(Settings) -> Box<dyn Simulator>,
    /// Variables with the credentials for a spec that names none.
    pub environment: &'static [(&'static str, &'static str)],
    /// Of every sample.
    pub instance_type: &'static str,
    /// Of the same architecture. The first is at least as large, and the second is smaller.
    pub other_types: [&'static str; 2],
    /// Of another architecture than the sample image's.
    pub arm_type: &'static str,
    /// Whether a type's description says which architecture it has.
    pub tells_architecture: bool,
    /// Whether a create that arrives twice makes one VM.
    pub has_idempotent_create: bool,
    /// Where the samples put a VM, and another location that has the same networks.
    pub locations: [&'static str; 2],
    pub spot: Spot,
    pub quotas: DefaultQuotas,
    /// The UID of the Machine that a VM with no name yet says it is for.
    pub unnamed_owner: fn(&Vm) -> Option<String>,
    pub openshift: OpenshiftSamples,
    pub gardener: GardenerSamples,
}

/// The rate limits that the vendor documents for a new account.
pub enum DefaultQuotas {
    /// The simulator enforces these in every run.
    Documented(fn() -> Vec<Limit>),
    /// It gives no figures. This says where to find an account's own, and how they count.
    Undocumented(&'static str),
}

impl DefaultQuotas {
    pub fn limits(&self) -> Vec<Limit> {
        match self {
            Self::Documented(limits) => limits(),
            Self::Undocumented(_) => Vec::new(),
        }
    }
}

pub struct OpenshiftSamples {
    /// The `stringData` of the credentials Secret.
    pub credentials: fn(&dyn Simulator) -> Value,
    pub spec: ProviderSpec,
    /// The fields of that spec that give its one tag this value.
    pub tag_fields: fn(&str) -> Value,
    /// The VM that the Go controller makes for the sample Machine of this name.
    pub vm: fn(&str) -> Vm,
    pub status: fn(&Vm) -> OpenshiftStatus,
}

/// What the Go controller writes on a Machine whose VM runs.
pub struct OpenshiftStatus {
    /// As in its annotation.
    pub instance_state: &'static str,
    /// Without its condition. Null if it writes none.
    pub provider_status: Value,
    /// The type of that condition.
    pub created_condition: &'static str,
    pub dns_names: Vec<String>,
    pub hostname: Option<String>,
}

pub struct GardenerSamples {
    /// As a MachineClass names it.
    pub provider: &'static str,
    /// The `stringData` of the credentials Secret.
    pub credentials: fn(&dyn Simulator) -> Value,
    pub spec: ProviderSpec,
    /// The VM that the Go controller makes for the sample Machine of this name.
    pub vm: fn(&str) -> Vm,
    /// As the Go controller stores it in a Machine.
    pub provider_id: fn(&Vm) -> String,
}

/// A sample providerSpec, and how to edit it.
pub struct ProviderSpec {
    pub sample: fn() -> Value,
    /// The fields that name this location.
    pub location_fields: fn(&str) -> Value,
    /// The fields that name this image.
    pub image_fields: fn(&str) -> Value,
    /// The fields that name this instance type.
    pub type_fields: fn(&str) -> Value,
    /// Makes a load balancer in the cloud, and returns the fields that join it.
    pub balancer_fields: Option<fn(&dyn Simulator) -> Value>,
}

/// Implemented for the one provider that serves Cluster API, `api::cluster_api::Infra`.
pub trait ClusterApiSamples {
    fn machine_spec() -> Value;

    /// The fields of that spec that name this image.
    fn image_fields(image: &str) -> Value;

    /// The `spec` and `status` of the infrastructure cluster, once its own controller is done.
    fn cluster(namespace: &str) -> Value;

    /// Makes in the cloud what that controller would for the Cluster of this name, and returns the
    /// `status` that it would write on `infrastructure`.
    fn provision_cluster(simulator: &dyn Simulator, name: &str, infrastructure: &Value) -> Value;

    /// The VM that the Go controller makes for the sample machine of this name.
    fn vm(name: &str) -> Vm;

    /// As the Go controller lists them.
    fn dns_names(vm: &Vm) -> Vec<String>;
}
