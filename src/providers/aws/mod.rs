//! Amazon EC2.

mod driver;
mod gardener;
mod openshift;
mod semantics;
pub mod spec;

use std::sync::Arc;

use super::entry::Entry;
use crate::cloud::{Driver, DriverContext, Provider};
use crate::model::{Action, Cloud, CloudResult, Limits, Scope};

pub(super) const ENTRY: Entry = Entry {
    driver: Some(&Aws),
    openshift: Some(&openshift::Aws),
    gardener: Some(&gardener::PROVIDER),
    notice: Some(&driver::METADATA),
};

pub struct Aws;

impl Provider for Aws {
    fn cloud(&self) -> Cloud {
        spec::CLOUD
    }

    fn actions(&self) -> &'static [Action] {
        driver::ACTIONS
    }

    fn is_read(&self, action: Action) -> bool {
        driver::is_read(action)
    }

    fn limits(&self) -> Limits {
        driver::limits()
    }

    fn connect(&self, scope: &Scope, context: DriverContext) -> CloudResult<Arc<dyn Driver>> {
        Ok(Arc::new(driver::Ec2::connect(scope, context)?))
    }
}
