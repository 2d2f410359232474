//! Why a request was not sent, or how it failed.

use std::error::Error;

use http::StatusCode;
use kube::core::Status;

use crate::model::Blocked;

/// Why the gate lets no change through.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GateClosed {
    #[error("drover is stopping")]
    Stopping,
    #[error("drover cannot be sure that it holds its Lease")]
    NoLease,
    #[error("drover runs in shadow mode")]
    Shadow,
    #[error("Gardener has stopped its machine controller")]
    ScaledDown,
    #[error("the work was called off")]
    CalledOff,
    #[error("only node sync may change a Node")]
    NotNodeSync,
    #[error("{0}")]
    Held(Blocked),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KubeError {
    #[error("{0}")]
    NotFound(String),
    /// A precondition failed, or the name is taken.
    #[error("{0}")]
    Conflict(String),
    /// Certainly not carried out.
    #[error("{0}")]
    Refused(String),
    /// It may have been carried out, or may well be the next time.
    #[error("{0}")]
    Unknown(String),
}

impl KubeError {
    pub(super) fn of_reply(code: StatusCode, status: Option<Status>) -> Self {
        let message = status.map_or_else(|| code.to_string(), |status| status.message);
        match code.as_u16() {
            404 => Self::NotFound(message),
            409 => Self::Conflict(message),
            401 | 408 | 429 => Self::Unknown(message),
            400..500 => Self::Refused(message),
            _ => Self::Unknown(message),
        }
    }

    /// As a metric's label.
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::NotFound(_) => "not_found",
            Self::Conflict(_) => "conflict",
            Self::Refused(_) => "refused",
            Self::Unknown(_) => "unknown",
        }
    }

    /// The object is gone, or is no longer as it was seen. The watch will say how.
    pub fn is_outdated(&self) -> bool {
        matches!(self, Self::NotFound(_) | Self::Conflict(_))
    }
}

impl From<GateClosed> for KubeError {
    fn from(shut: GateClosed) -> Self {
        Self::Refused(shut.to_string())
    }
}

impl From<kube::core::request::Error> for KubeError {
    fn from(error: kube::core::request::Error) -> Self {
        Self::Refused(error.to_string())
    }
}

impl From<kube::Error> for KubeError {
    fn from(error: kube::Error) -> Self {
        Self::Unknown(root_cause(&error))
    }
}

impl From<serde_json::Error> for KubeError {
    fn from(error: serde_json::Error) -> Self {
        unreadable(error)
    }
}

impl From<tokio::time::error::Elapsed> for KubeError {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::Unknown("the API server did not answer in time".to_owned())
    }
}

pub(super) fn unreadable(error: impl Error) -> KubeError {
    KubeError::Unknown(format!("the API server's reply is unreadable: {error}"))
}

/// The innermost cause, which is the one that an operator can act on.
pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| (*error).source());
    let innermost = causes.last().unwrap_or(error);
    let text = match innermost.downcast_ref::<Box<Status>>() {
        Some(status) => status.message.clone(),
        None => innermost.to_string(),
    };
    // A YAML error goes on to quote the kubeconfig, which holds secrets.
    text.lines().next().unwrap_or_default().to_owned()
}
