//! What is stored on a Machine before a create is sent, so that a crash forgets nothing.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::model::{HostOrder, Place, Sabotage, Tags, Text};

/// The value of the annotation [`Intent::ANNOTATION`], as JSON. It also pins where the VM is looked
/// for, so that an edit of the spec cannot send the search elsewhere.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intent {
    /// A copy of the manifest has another UID, and so no intent.
    pub uid: Text,
    /// 0 while drover holds the Machine and has sent no create.
    pub attempt: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Text>,
    /// The name of the credentials Secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Text>,
    /// Where a token holds only in one zone: the spec's word for that of this attempt. Without
    /// one, the attempt may go in a batch, and is not sent again while it is in doubt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<Text>,
    /// The fallback type of this attempt, unless it has the spec's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_type: Option<Text>,
    /// A dedicated host may have been allocated by this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Box<HostOrder>>,
}

impl Intent {
    pub const ANNOTATION: &str = "drover.io/create-intent";

    pub fn read(annotation: &str, uid: &str) -> Option<Self> {
        serde_json::from_str(annotation)
            .ok()
            .filter(|intent: &Self| intent.uid == uid)
    }

    pub fn stored(annotations: &Tags, uid: &str) -> Option<Box<Self>> {
        Self::read(annotations.get(Self::ANNOTATION)?, uid).map(Box::new)
    }

    pub fn annotation(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// The client token of this attempt. It must never change between releases: an upgrade in the
    /// middle of a create resends it.
    pub fn token(&self) -> Uuid {
        if Sabotage::FreshTokens.is_on() {
            return Uuid::from_u128(fastrand::u128(..));
        }
        let name = format!("drover.io/create/{}/{}", self.uid, self.attempt);
        Uuid::new_v5(&Uuid::NAMESPACE_URL, name.as_bytes())
    }
}
