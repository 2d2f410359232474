//! Why drover could not start, or had to stop.

use crate::k8s::{ConnectError, KubeError};
use crate::telemetry::server::ServeError;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Cluster(#[from] ConnectError),
    #[error("the cluster has the CRDs of {0}; {1}")]
    UnclearApi(String, &'static str),
    #[error(
        "Gardener keeps each cluster's Machines in one namespace; set namespace in the config file"
    )]
    NoNamespace,
    #[error("the config file has [gardener] settings and another api; remove one or the other")]
    StrayGardenerKeys,
    #[error(
        "cannot look for the Secret drover-settings, which may have a hold: {0}; drover needs to list and watch Secrets there, or else --config"
    )]
    Settings(KubeError),
    #[error("cannot set up HTTPS for cloud calls: {0}")]
    Http(#[from] reqwest::Error),
    #[error(transparent)]
    Webhooks(#[from] ServeError),
    #[error("stopped after an internal error; the log above has the cause")]
    Crashed,
    #[error("cannot begin the leader election: {0}")]
    Election(Box<dyn std::error::Error + Send + Sync>),
    #[error(
        "Lease {0} has passed to another holder, so drover stops; it stands by when it is started again"
    )]
    LostLease(&'static str),
}

impl StartError {
    pub fn is_usage(&self) -> bool {
        matches!(
            self,
            Self::Cluster(ConnectError::NoConfig(_) | ConnectError::BadConfig(..))
                | Self::UnclearApi(..)
                | Self::NoNamespace
                | Self::StrayGardenerKeys
        )
    }
}
