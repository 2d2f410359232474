//! The formats of the Go controller that a providerSpec was written for. drover writes the same,
//! so that either can take over from the other.

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Dialect {
    /// `None` if it writes no providerStatus.
    pub status: Option<StatusKeys>,
    /// The annotation in which it keeps the VM's ID.
    pub id_annotation: Option<&'static str>,
    /// The `apiVersion` and `kind` of providerStatus, where it has them.
    pub status_header: Option<(&'static str, &'static str)>,
    /// Whether providerStatus conditions have `lastProbeTime`.
    pub probes_conditions: bool,
    pub creation_condition: &'static str,
    pub event_source: &'static str,
    /// The reason of the Event for an update that succeeded.
    pub update_reason: &'static str,
    pub stops_before_delete: bool,
    /// Whether a user data Secret without its key deserves only a warning.
    pub user_data_optional: bool,
    /// Whether the spec's own tags are kept on a VM too, and not only those of a look-up.
    pub restores_all_tags: bool,
    /// Tags that the controller puts on new VMs, though no look-up uses them.
    pub extra_tags: &'static [(&'static str, &'static str)],
}

/// The keys of the VM's ID and state in providerStatus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StatusKeys {
    pub id: &'static str,
    pub state: &'static str,
}

impl StatusKeys {
    pub const USUAL: Self = Self {
        id: "instanceId",
        state: "instanceState",
    };
}
