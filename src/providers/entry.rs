//! What one cloud brings to the registry.

use super::metadata::TerminationNotice;
use crate::api::{gardener, openshift};
use crate::cloud::Provider;

pub struct Entry {
    /// Without one, the cloud's objects are only validated.
    pub driver: Option<&'static dyn Provider>,
    pub openshift: Option<&'static dyn openshift::Provider>,
    pub gardener: Option<&'static gardener::Provider>,
    pub notice: Option<&'static dyn TerminationNotice>,
}

impl Entry {
    /// A cloud whose Gardener classes are validated, and make no VMs.
    pub const fn validated(gardener: &'static gardener::Provider) -> Self {
        Self {
            driver: None,
            openshift: None,
            gardener: Some(gardener),
            notice: None,
        }
    }
}
