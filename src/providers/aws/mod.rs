//! Amazon EC2.

mod driver;
mod gardener;
mod instance_type;
mod openshift;
mod semantics;
pub mod spec;

use std::sync::Arc;

use super::entry::Entry;
use crate::cloud::{Driver, DriverContext, Ids, Provider};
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

    fn ids(&self) -> Ids {
        Ids {
            is_account: |id| id.len() == 12 && id.bytes().all(|it| it.is_ascii_digit()),
            account: "the 12 digits of the account ID, with no hyphens",
            region_of: spec::region_of,
            region: "us-east-1",
        }
    }

    fn connect(&self, scope: &Scope, context: DriverContext) -> CloudResult<Arc<dyn Driver>> {
        Ok(Arc::new(driver::Ec2::connect(scope, context)?))
    }
}
