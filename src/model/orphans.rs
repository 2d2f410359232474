//! The settings of the search for leaked VMs.

use std::time::Duration;

/// What becomes of a VM that has a class's tags and no Machine.
#[derive(Clone, Debug, PartialEq)]
pub struct OrphanPolicy {
    pub delete: bool,
    pub period: Duration,
    pub min_age: Duration,
}

impl Default for OrphanPolicy {
    fn default() -> Self {
        Self {
            delete: false,
            period: Duration::from_mins(15),
            min_age: Duration::from_mins(30),
        }
    }
}
