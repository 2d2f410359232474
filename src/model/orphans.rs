//! The settings of the search for leaked VMs.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub struct OrphanPolicy {
    /// `orphans.delete`: Whether leaked VMs are deleted, or only reported.
    pub delete: bool,
    /// `gardener.orphans.delete`: `true` also deletes VMs with a class's tags that drover did not
    /// make, and `false` deletes none.
    pub gardener_delete: Option<bool>,
    /// `orphans.period`: How often drover looks for leaked VMs.
    pub period: Duration,
    /// `orphans.min_age`: A younger VM is never collected.
    pub min_age: Duration,
}

impl Default for OrphanPolicy {
    fn default() -> Self {
        Self {
            delete: true,
            gardener_delete: None,
            period: Duration::from_mins(15),
            min_age: Duration::from_mins(30),
        }
    }
}
