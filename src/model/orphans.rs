//! The settings of the search for leaked VMs.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub struct OrphanPolicy {
    pub delete: bool,
    /// On Gardener: false only reports, and true also takes VMs that name no installation.
    pub gardener_delete: Option<bool>,
    pub period: Duration,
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
