//! How Gardener spells a cloud's refusal.

use crate::model::{CloudError, ErrorClass};

/// For `lastOperation.errorCode`. On `ResourceExhausted` the autoscaler turns to another pool.
pub fn error_code(error: &CloudError) -> &'static str {
    match error.class {
        ErrorClass::Throttled(_) | ErrorClass::Busy | ErrorClass::OutcomeUnknown => "Unavailable",
        _ if error.unavailable => "ResourceExhausted",
        _ => "Internal",
    }
}
