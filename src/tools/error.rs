//! Why a command that reads a cluster has no report, or leaves something out of it.

use crate::config::ConfigError;
use crate::k8s::KubeError;
use crate::manager::StartError;
use crate::model::ObjectKey;

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Runtime(#[from] std::io::Error),
    #[error("cannot list {0}: {1}")]
    List(&'static str, KubeError),
    #[error("{object} cannot be read: {cause}")]
    Unreadable { object: String, cause: String },
    #[error("cannot tell where the Leases are: {0}")]
    LeaseNamespace(Box<kube::Error>),
    /// The kind, the name, and where it was looked for.
    #[error("there is no {0} {1:?} in {2}")]
    NotFound(&'static str, String, String),
    #[error("no {kind} in {place} matches the selector")]
    NoMatch { kind: &'static str, place: String },
    #[error("{0} namespaces have a {1} {2:?}; choose one with -n")]
    Ambiguous(usize, &'static str, String),
    #[error(
        "{0} Machines match, and the limit is {1}; narrow the selector, or leave it out to list the stuck ones"
    )]
    TooMany(usize, usize),
    #[error("Gardener keeps each cluster's Machines in one namespace; name it with -n")]
    NoNamespace,
    #[error("name the MachineSet's namespace with -n")]
    NoSetNamespace,
    #[error("MachineSet {0}: {1}")]
    Set(ObjectKey, String),
    #[error("name the cluster that has the Nodes with --target-kubeconfig")]
    NoTarget,
    /// The file, and what is wrong with it.
    #[error("{0}: {1}")]
    Manifests(String, String),
}

impl ToolError {
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Start(error) => error.is_usage(),
            Self::Config(_)
            | Self::Manifests(..)
            | Self::Ambiguous(..)
            | Self::TooMany(..)
            | Self::NoSetNamespace
            | Self::NoNamespace => true,
            _ => false,
        }
    }
}
