//! OpenStack: Nova's servers, with Neutron's ports and Cinder's volumes.

pub mod driver;
mod gardener;
mod instance_type;
mod openshift;
mod rules;
mod semantics;
pub mod spec;

use std::sync::Arc;

use super::entry::Entry;
use crate::cloud::{Driver, DriverContext, Ids, Provider};
use crate::model::{Action, Cloud, CloudResult, Scope};

pub(super) const ENTRY: Entry = Entry {
    driver: Some(&Openstack),
    openshift: Some(&openshift::Openstack),
    gardener: Some(&gardener::PROVIDER),
    notice: None,
};

pub struct Openstack;

impl Provider for Openstack {
    fn cloud(&self) -> Cloud {
        spec::CLOUD
    }

    fn actions(&self) -> &'static [Action] {
        driver::ACTIONS
    }

    fn is_read(&self, action: Action) -> bool {
        driver::is_read(action)
    }

    fn ids(&self) -> Ids {
        Ids {
            is_account: spec::is_id,
            account: "the project's ID, as `openstack token issue` shows it, and not its name",
            // Operators name their regions as they like.
            region_of: |name| spec::is_region(name).then_some(name),
            region: "RegionOne",
        }
    }

    fn connect(&self, scope: &Scope, context: DriverContext) -> CloudResult<Arc<dyn Driver>> {
        driver::connect(scope, context)
    }
}
