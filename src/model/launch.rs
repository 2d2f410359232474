//! What it takes to make a VM.

use super::{Owner, Sensitive, Shared, alibaba, gcp};

/// The settings that the Machines of a set have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LaunchSpec {
    Alibaba(alibaba::Spec),
    Gcp(gcp::Spec),
}

/// One create. The driver names and tags the VM so that it [answers to](super::Instance::answers_to)
/// `owner`, and adds the UID tag.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    pub owner: Owner,
    pub spec: Shared<LaunchSpec>,
    pub user_data: Option<Sensitive>,
    /// The same for every resend of one attempt.
    pub token: uuid::Uuid,
}
