//! The choice among instance types when some are sold out.

use super::{CloudError, LaunchSpec, Shared, Text, Time};

/// Asks which instance type the next create should have.
#[derive(Clone, Debug, PartialEq)]
pub struct TypeChoice {
    pub spec: Shared<LaunchSpec>,
    /// To follow the spec's own type, in order.
    pub fallbacks: Vec<Text>,
    /// Those that the asker has just tried.
    pub refusals: Vec<TypeRefusal>,
}

/// A create of this type made nothing, and one of another type may do better.
#[derive(Clone, Debug, PartialEq)]
pub struct TypeRefusal {
    pub instance_type: Text,
    pub error: CloudError,
    pub at: Time,
}
