//! The settings of the search for leaked VMs.

use std::time::Duration;

use smart_default::SmartDefault;

#[derive(Clone, Debug, PartialEq, SmartDefault)]
pub struct OrphanPolicy {
    /// `orphans.delete`: Whether leaked VMs are deleted, or only reported.
    #[default(true)]
    pub delete: bool,
    /// `gardener.orphans.delete`: `true` also deletes VMs with a class's tags that drover did not
    /// make, and `false` deletes none.
    pub gardener_delete: Option<bool>,
    /// `orphans.period`: How often drover looks for leaked VMs.
    #[default(Duration::from_mins(15))]
    pub period: Duration,
    /// `orphans.min_age`: A younger VM is never collected.
    #[default(Duration::from_mins(30))]
    pub min_age: Duration,
}
