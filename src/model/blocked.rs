//! Why a Machine waits. One value feeds its condition, its log line and the metric.

use super::{CloudError, InstanceId, Text};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Blocked {
    /// A Secret or another object that the Machine refers to is missing or incomplete.
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Invalid(String),
    #[error("cannot look the instance up: {0}")]
    Lookup(CloudError),
    #[error("cannot create the instance: {0}")]
    Create(CloudError),
    #[error("cannot update the instance: {0}")]
    Update(CloudError),
    #[error("cannot delete the instance: {0}")]
    Delete(CloudError),
    #[error(
        "instance {0} has deletion protection; turn it off in the cloud to let the deletion finish"
    )]
    Protected(InstanceId),
    #[error(
        "instance {0} is tagged as another Machine's and is left alone; if this Machine is a copy, delete it and create it without spec.providerID"
    )]
    Foreign(InstanceId),
    #[error(
        "instance {0} is not tagged as this cluster's, or its Node names a Machine in another namespace, so it is left alone; correct its tags, the Machine's cluster label or the Node's annotation, or remove the finalizer to give it up"
    )]
    Disputed(InstanceId),
    #[error(
        "an instance named {0} exists whose labels do not say that it is this Machine's, so it is left alone; remove it, or give the Machine another name"
    )]
    NameTaken(InstanceId),
    #[error(
        "account {0} does not see this Machine's instance, and nothing shows that it is the right account; check the credentials, or remove the finalizer if you know that the instance is gone"
    )]
    WrongAccount(Text),
    #[error(
        "an earlier create may still produce an instance; looking until the lag window has passed"
    )]
    LagWindow,
    #[error("{0}")]
    Hook(String),
    #[error("{0}")]
    Drain(String),
    /// Waiting will not end it: the API server keeps failing, or a budget can allow no eviction.
    #[error("{0}")]
    DrainFailed(String),
    #[error("{0}")]
    Brake(String),
    #[error(
        "an operator has put {0} on hold; take \"{0}\" out of `hold` in drover's config to go on"
    )]
    Held(&'static str),
    #[error("waiting for its turn to drain, as drain.max_concurrent in drover's config is reached")]
    DrainCap,
    /// For Gardener's node agent.
    #[error("{0}")]
    InPlaceUpdate(String),
    #[error("{0}")]
    InPlaceUpdateFailed(String),
}

impl Blocked {
    pub const BRAKE_REASON: &str = "FleetBrake";

    /// A condition's reason, and a bounded metric label.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Missing(_) => "MissingObject",
            Self::Invalid(_) => "InvalidConfiguration",
            Self::Lookup(_) => "LookupFailed",
            Self::Create(_) => "CreateFailed",
            Self::Update(_) => "UpdateFailed",
            Self::Delete(_) => "DeleteFailed",
            Self::Protected(_) => "DeletionProtection",
            Self::Foreign(_) | Self::NameTaken(_) => "ForeignInstance",
            Self::Disputed(_) => "DisputedInstance",
            Self::WrongAccount(_) => "AccountUnproven",
            Self::LagWindow => "LagWindow",
            Self::Hook(_) => "LifecycleHook",
            Self::Drain(_) | Self::DrainFailed(_) | Self::DrainCap => "Drain",
            Self::InPlaceUpdate(_) => "InPlaceUpdate",
            Self::InPlaceUpdateFailed(_) => "InPlaceUpdateFailed",
            Self::Held(_) => "Held",
            Self::Brake(_) => Self::BRAKE_REASON,
        }
    }
}
