//! Alibaba Cloud ECS.

pub mod driver;
mod gardener;
mod instance_type;
mod openshift;
mod semantics;
pub mod spec;

use std::sync::Arc;

use super::entry::Entry;
use crate::cloud::{CloudOption, Driver, DriverContext, Ids, Provider};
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

    fn ids(&self) -> Ids {
        Ids {
            is_account: |id| !id.is_empty() && id.bytes().all(|it| it.is_ascii_digit()),
            account: "the digits of the account ID, such as `1234567890123456`",
            region_of,
            region: "cn-hangzhou",
        }
    }

    fn connect(&self, scope: &Scope, context: DriverContext) -> CloudResult<Arc<dyn Driver>> {
        Ok(Arc::new(driver::Ecs::connect(scope, context)?))
    }
}

/// A zone adds a letter, as in `cn-hangzhou-a` and `ap-southeast-1a`.
fn region_of(name: &str) -> Option<&str> {
    let region = match name.strip_suffix(|it: char| it.is_ascii_lowercase()) {
        Some(rest) if rest.ends_with(|it: char| it.is_ascii_digit()) => rest,
        Some(rest) => rest.strip_suffix('-').unwrap_or(name),
        None => name,
    };
    (spec::is_region(region) && region.contains('-')).then_some(region)
}
