//! Google Compute Engine. A scope is a project and a zone, and a VM's ID is its name.

mod auth;
mod client;
mod credentials;
mod effect;
pub mod errors;
mod exchange;
mod groups;
mod insert;
mod instances;
mod members;
mod operations;
mod resolve;
#[cfg(test)]
#[cfg(feature = "sim")]
mod tests;
mod universe;
mod wire;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use self::auth::Auth;
use self::client::{PAGE_SIZE, Zone};
pub use self::exchange::{ACTIONS, is_read};
pub use self::universe::Universe;
use crate::cloud::denials::Denials;
use crate::cloud::transport::{Sender, Transport};
use crate::cloud::{Driver, DriverContext, RatePermit, own_spec};
use crate::model::{
    Account, Call, Change, CloudResult, Cost, LaunchSpec, Reply, Scope, Text, Verb,
};

/// Google states no cap on the members changed by one call.
const MEMBERS: usize = 100;

pub fn connect(scope: &Scope, context: DriverContext) -> CloudResult<Arc<dyn Driver>> {
    let project = Some(scope.place.project.clone()).filter(|project| !project.is_empty());
    Ok(Arc::new(Gce {
        auth: Auth::new(scope.credentials.as_deref(), &context)?,
        transport: Transport::new(context),
        denials: Denials::new(errors::is_denial),
        zone: scope.place.location.clone(),
        project: OnceCell::new_with(project),
        pages: AtomicUsize::new(1),
    }))
}

struct Gce {
    auth: Auth,
    transport: Transport,
    denials: Denials,
    zone: Text,
    /// Empty until the credentials have been asked, if the scope names none.
    project: OnceCell<Text>,
    /// How many pages the zone's VMs filled when last listed to the end.
    pages: AtomicUsize,
}

#[async_trait]
impl Driver for Gce {
    fn cost(&self, verb: Verb) -> Cost {
        let (action, batch) = match verb {
            Verb::List => (Some("instances.list"), PAGE_SIZE),
            Verb::Find | Verb::Follow => (None, PAGE_SIZE),
            Verb::Search => (Some("instances.get"), 1),
            Verb::Create => (Some("instances.insert"), 1),
            Verb::Stop => (Some("instances.stop"), 1),
            Verb::Delete => (Some("instances.delete"), 1),
            Verb::Join | Verb::Leave => (None, MEMBERS),
            Verb::Measure => (Some("machineTypes.get"), 1),
            _ => (None, 1),
        };
        Cost { action, batch }
    }

    async fn call(&self, call: &Call, permit: &dyn RatePermit) -> CloudResult<Reply> {
        let (auth, transport) = (&self.auth, &self.transport);
        let sender = Sender { transport, permit };
        let project = self.project.get_or_try_init(|| auth.project(sender));
        let zone = &Zone {
            sender,
            auth,
            denials: &self.denials,
            universe: auth.universe(sender.context()).await?,
            project: project.await?,
            name: &self.zone,
        };
        zone.check()?;
        match call {
            Call::Identify => Ok(Reply::Account(Account {
                id: zone.project.into(),
                region: zone.region().into(),
            })),
            Call::List(token) => {
                let (found, next_page) = instances::page(zone, token.clone()).await?;
                Ok(Reply::Instances { found, next_page })
            }
            Call::Find(names) => instances::find(zone, names, &self.pages).await,
            Call::Search(owners) => {
                let mut found = Vec::new();
                for owner in owners {
                    found.extend(instances::get(zone, &owner.name).await?);
                }
                Ok(Reply::complete(found))
            }
            Call::CreateBatch(..) => Err(errors::invalid("Compute Engine makes one VM a call")),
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
