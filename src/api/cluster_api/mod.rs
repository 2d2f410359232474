//! An infrastructure provider's machines, such as GCPMachines. Core Cluster API keeps its own
//! Machines, sets, Nodes and drains.

mod cluster;
pub mod filter;
mod infra_machine;
mod orphans;
mod provider;
mod reconciler;
pub mod validation;

pub use self::cluster::{Cluster, InfraCluster};
pub use self::infra_machine::InfraMachine;
pub use self::provider::*;
pub use self::reconciler::ClusterApiReconciler;
