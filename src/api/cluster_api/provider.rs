//! What a cloud must say to serve this API. A build has one such cloud, as Cluster API runs a
//! controller for each.

use std::hash::Hash;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::model::{
    Address, Blocked, Cloud, Fault, Group, Instance, InstanceId, LaunchSpec, Place, Resource, Tags,
    Text, VmSpec,
};

/// `providers/mod.rs` says here which provider that is.
pub struct Registry;

pub trait Registered {
    type Provider: Provider;
}

pub type Infra = <Registry as Registered>::Provider;

pub trait Provider {
    const CLOUD: Cloud;
    const MACHINE: Resource;
    /// As a role names it.
    const MACHINE_STATUS: &str;
    const CLUSTER: Resource;
    const TEMPLATE: Resource;

    // What the Go controller uses.
    const FINALIZER: &str;
    const EVENT_SOURCE: &str;
    const EVENT_REASON: &str;
    const LEASE: &str;
    const NAMESPACE: &str;
    const CONCURRENCY_FLAG: &str;

    /// What the Go controller holds in place of its own Lease while it runs behind
    /// [the filter](super::filter). The two names have one length.
    const FILTERED_LEASE: &str;

    /// The `instanceState` of a VM that runs.
    const RUNNING: &str;
    /// For a message.
    const PROVIDER_ID_FORM: &str;

    /// A machine's spec, before its cluster has added to it.
    type Spec: VmSpec + Eq + Hash;
    /// The spec of the infrastructure cluster.
    type ClusterSpec: DeserializeOwned + Default + Send + Sync;

    /// The fields that [`parse`](Self::parse) reads.
    fn shape() -> Value;

    fn parse(spec: &Value) -> Template<Self::Spec>;

    /// Why the cloud would refuse a VM of this name.
    fn name_problem(name: &str) -> Option<String>;

    fn provider_id(instance: &Instance) -> Text;

    fn parse_provider_id(id: &str) -> Option<(Place, InstanceId)>;

    fn addresses(instance: &Instance) -> Vec<Address>;

    /// The tags by which a VM is known as this Cluster's.
    fn marks(cluster: &str) -> Tags;

    /// `name` is the infrastructure cluster's.
    fn place(name: &str, cluster: &Self::ClusterSpec, zone: &str) -> Result<Place, Blocked>;

    /// `None` takes them from the environment.
    fn credentials(cluster: &Self::ClusterSpec) -> Option<&Reference>;

    /// Whoever can edit a cluster must not be able to have access tokens sent to them.
    fn check_endpoint(
        name: &str,
        cluster: &Self::ClusterSpec,
        configured: Option<Url>,
    ) -> Result<(), Blocked>;

    /// The API server's load balancer sends traffic to this group.
    fn control_plane_group(role: &Role<'_, Self>, place: &Place) -> Group;

    /// A fault of the infrastructure cluster alone is waited out, as that object can be mended.
    fn launch(
        role: &Role<'_, Self>,
        name: &str,
        template: &Template<Self::Spec>,
    ) -> Result<LaunchSpec, Blocked>;
}

/// The machines of one template share this.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Template<Spec> {
    pub spec: Spec,
    pub faults: Vec<Fault>,
}

/// A machine's part in its cluster.
pub struct Role<'a, P: Provider + ?Sized> {
    pub cluster: &'a str,
    /// The name and spec of the infrastructure cluster.
    pub infrastructure: (&'a str, &'a P::ClusterSpec),
    pub control_plane: bool,
    /// Of Kubernetes.
    pub version: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub name: Text,
    pub namespace: Text,
}
