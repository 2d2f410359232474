//! Cluster API's GCPMachine. Core Cluster API keeps its Machines, sets, Nodes and drains.

mod cluster;
#[cfg(feature = "sim")]
pub mod crd;
mod flow;
mod gcp_machine;
mod launch;
mod orphans;
pub mod review;
mod template;

pub use cluster::{Cluster, GcpCluster};
pub use flow::GcpMachineFlow;
pub use gcp_machine::GcpMachine;

const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io/v1beta1";
const TEMPLATE: super::Resource = super::Resource {
    api_version: INFRASTRUCTURE,
    kind: "GCPMachineTemplate",
    plural: "gcpmachinetemplates",
};
const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
