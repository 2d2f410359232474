//! Google Compute Engine.

pub mod cluster_api;
pub mod driver;
mod gardener;
pub mod manifest;
mod notice;
mod openshift;
mod semantics;
pub mod spec;

use std::sync::Arc;

use super::entry::Entry;
use crate::cloud::{Driver, DriverContext, Provider};
use crate::model::{Action, Cloud, CloudResult, Scope};

pub(super) const ENTRY: Entry = Entry {
    driver: Some(&Gcp),
    openshift: Some(&openshift::Gcp),
    gardener: Some(&gardener::PROVIDER),
    notice: Some(&notice::Preempted),
};

pub struct Gcp;

impl Provider for Gcp {
    fn cloud(&self) -> Cloud {
        spec::CLOUD
    }

    fn actions(&self) -> &'static [Action] {
        driver::ACTIONS
    }

    fn is_read(&self, action: Action) -> bool {
        driver::is_read(action)
    }

    fn connect(&self, scope: &Scope, context: DriverContext) -> CloudResult<Arc<dyn Driver>> {
        driver::connect(scope, context)
    }
}
