//! The dedicated host that one Machine gets for its VM.

use serde::{Deserialize, Serialize};

use super::{Owner, Tags, Text};

/// What a host is allocated with. The same order for the same Machine gives the same host.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostOrder {
    pub zone: Text,
    pub instance_type: Text,
    #[serde(default, skip_serializing_if = "Tags::is_empty")]
    pub tags: Tags,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum OwnHost {
    Allocated(Text),
    /// It may or may not exist.
    Ordered(Owner, HostOrder),
}
