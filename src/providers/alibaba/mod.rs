//! Alibaba Cloud ECS.

pub mod driver;
mod gardener;
mod openshift;
mod semantics;
pub mod spec;

use std::sync::Arc;

use super::entry::Entry;
use crate::cloud::{CloudOption, Driver, DriverContext, Provider};
use crate::model::{Action, Cloud, CloudResult, Scope};

pub(super) const ENTRY: Entry = Entry {
    driver: Some(&Alibaba),
    openshift: Some(&openshift::Alibaba),
    gardener: Some(&gardener::PROVIDER),
    notice: Some(&driver::METADATA),
};

pub struct Alibaba;

impl Provider for Alibaba {
    fn cloud(&self) -> Cloud {
        spec::CLOUD
    }

    fn actions(&self) -> &'static [Action] {
        driver::ACTIONS
    }

    fn is_read(&self, action: Action) -> bool {
        driver::is_read(action)
    }

    fn options(&self) -> &'static [CloudOption] {
        &[driver::SIGNATURE]
    }

    fn connect(&self, scope: &Scope, context: DriverContext) -> CloudResult<Arc<dyn Driver>> {
        Ok(Arc::new(driver::Ecs::connect(scope, context)?))
    }
}
