//! Google Compute Engine.

pub mod cluster_api;
pub mod driver;
mod gardener;
mod instance_type;
pub mod manifest;
mod notice;
mod openshift;
mod semantics;
pub mod spec;

use std::sync::Arc;

use super::entry::Entry;
use crate::cloud::{Driver, DriverContext, Ids, Provider};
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

    fn ids(&self) -> Ids {
        Ids {
            is_account: is_project_id,
            account: "the project's ID, such as `my-project`, and not its number or name",
            region_of,
            region: "us-central1",
        }
    }

    fn connect(&self, scope: &Scope, context: DriverContext) -> CloudResult<Arc<dyn Driver>> {
        driver::connect(scope, context)
    }
}

/// An old ID begins with a domain, as `example.com:my-shop` does.
fn is_project_id(id: &str) -> bool {
    let name = id.rsplit_once(':').map_or(id, |(_, name)| name);
    spec::is_project(id) && spec::is_name(name)
}

/// A region ends in a word with a number, as `central1`, and a zone adds a part.
fn region_of(name: &str) -> Option<&str> {
    let is_numbered = |word: &str| spec::is_name(word) && word.ends_with(char::is_numeric);
    let is_region = |it: &&str| it.rsplit_once('-').is_some_and(|it| is_numbered(it.1));
    let region = [name, spec::region_of(name)].into_iter().find(is_region);
    region.filter(|_| spec::is_name(name))
}
