//! Google Compute Engine. A scope is a project and a zone, and a VM's ID is its name.

mod auth;
mod client;
pub mod errors;
mod exchange;
mod groups;
mod insert;
mod instances;
mod operations;
mod resolve;
#[cfg(test)]
#[cfg(feature = "sim")]
mod tests;
mod wire;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use async_trait::async_trait;

use self::client::Client;
use crate::cloud::own_spec;
use crate::cloud::{Driver, DriverContext, RatePermit};
use crate::model::{
    Account, Action, Call, Change, CloudError, Cost, LaunchSpec, Reply, Scope, Verb,
};

/// The most that a list returns at once.
const PAGE: usize = 500;
/// Google states no cap on the members changed by one call.
const MEMBERS: usize = 100;

/// The method names of Google's API reference, and three token services.
pub const ACTIONS: &[Action] = &[
    "instances.list",
    "instances.get",
    "instances.insert",
    "instances.stop",
    "instances.delete",
    "instances.setLabels",
    "zoneOperations.get",
    "zoneOperations.list",
    "regionOperations.get",
    "instanceGroups.insert",
    "instanceGroups.listInstances",
    "instanceGroups.addInstances",
    "instanceGroups.removeInstances",
    "targetPools.get",
    "targetPools.addInstance",
    "targetPools.removeInstance",
    "regionBackendServices.get",
    "regionBackendServices.patch",
    "machineTypes.get",
    "acceleratorTypes.get",
    "regions.get",
    "images.get",
    "images.getFromFamily",
    "tagValues.getNamespaced",
    "token",
    "generateAccessToken",
    "metadata",
];

pub fn connect(scope: &Scope, context: DriverContext) -> Result<Arc<dyn Driver>, CloudError> {
    Ok(Arc::new(Gce {
        client: Client::new(scope, context)?,
        pages: AtomicUsize::new(1),
    }))
}

struct Gce {
    client: Client,
    /// How many pages the zone's VMs filled when last listed to the end.
    pages: AtomicUsize,
}

#[async_trait]
impl Driver for Gce {
    fn cost(&self, verb: Verb) -> Cost {
        let (action, batch) = match verb {
            Verb::List => (Some("instances.list"), PAGE),
            Verb::Find | Verb::Follow => (None, PAGE),
            Verb::Search => (Some("instances.get"), 1),
            Verb::Create => (Some("instances.insert"), 1),
            Verb::Stop => (Some("instances.stop"), 1),
            Verb::Delete => (Some("instances.delete"), 1),
            Verb::Join | Verb::Leave => (None, MEMBERS),
            Verb::Measure => (Some("machineTypes.get"), 1),
            Verb::Identify | Verb::Resolve | Verb::Tag => (None, 1),
        };
        Cost { action, batch }
    }

    async fn call(&self, call: &Call, permit: &dyn RatePermit) -> Result<Reply, CloudError> {
        let zone = &self.client.zone(permit).await?;
        match call {
            Call::Identify => Ok(Reply::Account(Account {
                id: zone.project.into(),
                region: zone.region().into(),
            })),
            Call::List(token) => {
                let (found, next_page) = instances::page(zone, token.as_deref()).await?;
                Ok(Reply::Instances { found, next_page })
            }
            Call::Find(names) => instances::find(zone, names, &self.pages).await,
            Call::Search(owner) => {
                let found = instances::get(zone, &owner.name).await?;
                Ok(Reply::Instances {
                    found: found.into_iter().collect(),
                    next_page: None,
                })
            }
            Call::Resolve(spec) => {
                let resolved = resolve::spec(zone, own_spec(spec)?).await?;
                Ok(Reply::Resolved(LaunchSpec::new(resolved).into()))
            }
            Call::Create(launch, spec) => instances::create(zone, launch, own_spec(spec)?).await,
            Call::Change(change, names) => match (change, names.as_slice()) {
                (Change::Join(group), _) => groups::join(zone, group, names).await,
                (Change::Leave(group), _) => groups::leave(zone, group, names).await,
                (Change::Stop, [name]) => instances::stop(zone, name).await,
                (Change::Delete, [name]) => instances::delete(zone, name).await,
                (Change::Tag(tags), [name]) => instances::label(zone, name, tags).await,
                _ => Err(errors::invalid("Compute Engine changes one VM a call")),
            },
            Call::Follow(ids) => operations::follow(zone, ids).await.map(Reply::Finished),
            Call::Measure(name) => resolve::capacity(zone, name).await.map(Reply::Capacity),
        }
    }
}
