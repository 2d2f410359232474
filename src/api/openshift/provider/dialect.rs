//! The formats of the Go controller that a providerSpec was written for. drover writes the same,
//! so that either can take over from the other.

use crate::model::Verb;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Dialect {
    /// The key of the VM's state in providerStatus.
    pub state_key: &'static str,
    /// The `apiVersion` and `kind` of providerStatus, where it has them.
    pub status_header: Option<(&'static str, &'static str)>,
    /// Whether providerStatus conditions have `lastProbeTime`.
    pub probes_conditions: bool,
    pub creation_condition: &'static str,
    pub event_source: &'static str,
    /// The reasons of the Events for a create, an update and a delete that succeeded.
    pub event_reasons: [&'static str; 3],
    pub stops_before_delete: bool,
    /// Whether a user data Secret without its key deserves only a warning.
    pub user_data_optional: bool,
    /// Whether the spec's own tags are kept on a VM too, and not only those of a look-up.
    pub restores_all_tags: bool,
    /// Tags that the controller puts on new VMs, though no look-up uses them.
    pub extra_tags: &'static [(&'static str, &'static str)],
}

impl Dialect {
    /// Any verb but a create or delete is an update.
    pub fn event_reason(&self, verb: Verb) -> &'static str {
        let [created, updated, deleted] = self.event_reasons;
        match verb {
            Verb::Create => created,
            Verb::Delete => deleted,
            _ => updated,
        }
    }
}
