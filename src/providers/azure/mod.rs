//! Microsoft Azure.

mod driver;
mod gardener;
mod instance_type;
mod names;
mod notice;
mod openshift;
mod rules;
mod semantics;
pub mod spec;

use std::sync::Arc;

use super::entry::Entry;
use crate::cloud::{Driver, DriverContext, Ids, Provider};
use crate::model::{Action, Cloud, CloudResult, Limits, Scope};

pub(super) const ENTRY: Entry = Entry {
    driver: Some(&Azure),
    openshift: Some(&openshift::Azure),
    gardener: Some(&gardener::PROVIDER),
    notice: Some(&notice::ScheduledEvents),
};

pub struct Azure;

impl Provider for Azure {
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
            is_account: |id| uuid::Uuid::try_parse(id).is_ok_and(|it| it.to_string() == id),
            account: "the subscription's ID, in lower case and with its hyphens",
            region_of: |name| names::is_location(name).then_some(name),
            region: "westeurope",
        }
    }

    fn connect(&self, scope: &Scope, context: DriverContext) -> CloudResult<Arc<dyn Driver>> {
        driver::connect(scope, context)
    }
}
