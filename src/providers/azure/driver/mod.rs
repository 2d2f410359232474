//! Azure Resource Manager. A scope is a resource group and a location, and a VM's ID is its name.

mod actions;
mod addresses;
mod auth;
mod bodies;
mod client;
mod create;
mod credentials;
mod disks;
mod endpoints;
mod errors;
mod kind;
mod leftovers;
mod memory;
mod operations;
mod os_profile;
mod ownership;
mod refusals;
mod resolve;
mod search;
mod sizes;
mod sweep;
#[cfg(test)]
#[cfg(feature = "sim")]
mod tests;
mod view;
mod vms;
mod wire;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{Mutex, OnceCell};

pub use self::actions::{ACTIONS, is_read, limits};
use self::addresses::Directory;
use self::bodies::Order;
use self::client::Arm;
use self::credentials::Credentials;
use self::endpoints::Endpoints;
use self::errors::invalid;
use super::names;
use crate::cloud::credential_cache::CredentialCache;
use crate::cloud::denials::Denials;
use crate::cloud::errors::{refused, unreadable};
use crate::cloud::transport::{Sender, Transport};
use crate::cloud::{Driver, DriverContext, RatePermit, Tls, own_spec};
use crate::model::{
    Account, Call, Change, CloudResult, Cost, InstanceId, Launch, LaunchSpec, Reply, Scope, Tags,
    Text, Verb,
};

/// A large location's sizes come in one page.
const MAX_REPLY_BYTES: usize = 32 << 20;
/// With so many creates under way, each read counts.
const CROWD: usize = 50;

pub fn connect(scope: &Scope, mut context: DriverContext) -> CloudResult<Arc<dyn Driver>> {
    let credentials = Credentials::new(scope.credentials.as_deref(), &context)?;
    let route = scope.route.as_deref().cloned().unwrap_or_default();
    if !route.ca_bundle.is_empty() {
        let ca_bundle = Some(route.ca_bundle.as_bytes().to_vec());
        let http = context.http.with_tls(Tls {
            ca_bundle,
            ..Tls::default()
        });
        context.http =
            http.ok_or_else(|| refused("the cluster's ca-bundle.pem holds no certificate in PEM"))?;
    }
    let of_cluster = route
        .endpoints
        .get(names::CLUSTER_GROUP)
        .map(|it| wire::key(it))
        .unwrap_or_default();
    let first = |choices: &[&Text]| {
        choices
            .iter()
            .copied()
            .find(|it| !it.is_empty())
            .cloned()
            .unwrap_or_default()
    };
    let mut transport = Transport::new(context);
    transport.max_reply_bytes = MAX_REPLY_BYTES;
    Ok(Arc::new(ResourceManager {
        group: first(&[&scope.place.project, &credentials.group, &of_cluster]),
        location: first(&[&scope.place.location, &credentials.region]),
        credentials,
        route: route.endpoints,
        transport,
        endpoints: OnceCell::new(),
        tokens: CredentialCache::new(auth::RENEW_BEFORE),
        denials: Denials::new(errors::is_denial),
        memory: Default::default(),
        sweep: Mutex::default(),
        loose_disks: Default::default(),
        sizes: Default::default(),
        agreed: Mutex::default(),
    }))
}

struct ResourceManager {
    group: Text,
    location: Text,
    credentials: Credentials,
    route: Tags,
    transport: Transport,
    endpoints: OnceCell<Endpoints>,
    tokens: CredentialCache<String>,
    denials: Denials,
    memory: parking_lot::Mutex<memory::Memory>,
    sweep: Mutex<sweep::Sweep>,
    loose_disks: search::LooseDisks,
    sizes: sizes::Sizes,
    agreed: create::Agreed,
}

#[async_trait]
impl Driver for ResourceManager {
    /// Most verbs take several calls, and which comes first varies.
    fn cost(&self, verb: Verb) -> Cost {
        let batch = match verb {
            // Two lists, of 50 a page.
            Verb::List => 25,
            Verb::Find => 500,
            Verb::Follow => 10_000,
            _ => 1,
        };
        Cost {
            action: None,
            batch,
        }
    }

    async fn call(&self, call: &Call, permit: &dyn RatePermit) -> CloudResult<Reply> {
        let sender = Sender {
            transport: &self.transport,
            permit,
        };
        self.check_place()?;
        let arm = &Arm {
            sender,
            credentials: &self.credentials,
            tokens: &self.tokens,
            endpoints: self
                .endpoints
                .get_or_try_init(|| Endpoints::find(&self.route, sender))
                .await?,
            denials: &self.denials,
            memory: &self.memory,
            group: &self.group,
            location: &self.location,
        };
        match call {
            Call::Identify => Ok(Reply::Account(Account {
                id: self.credentials.subscription.clone(),
                region: self.location.clone(),
            })),
            Call::List(token) => {
                let (found, next_page) =
                    self.sweep.lock().await.page(arm, token.as_deref()).await?;
                Ok(Reply::Instances { found, next_page })
            }
            Call::Find(ids) => find(arm, ids).await,
            Call::Search(owners) => {
                let mut found = Vec::new();
                for owner in owners {
                    found.extend(search::search(arm, owner, &self.loose_disks).await?);
                }
                Ok(Reply::complete(found))
            }
            Call::Resolve(spec) => {
                self.check_location()?;
                let resolved = resolve::spec(arm, own_spec(spec)?, &self.sizes).await?;
                Ok(Reply::Resolved(LaunchSpec::new(resolved).into()))
            }
            Call::Create(launch, spec) => {
                let order = Order {
                    arm,
                    launch,
                    spec: own_spec(spec)?,
                };
                create::create(&order, self.is_clear(launch), &self.agreed).await
            }
            Call::CreateBatch(..) => Err(invalid("Azure makes one VM a call")),
            Call::Change(change, ids) => match (change, ids.as_slice()) {
                (Change::Delete, [id]) => match leftovers::parse_id(id) {
                    Some(part) => leftovers::delete(arm, id, part).await,
                    None => vms::delete(arm, id).await,
                },
                (Change::Stop, [name]) => vms::stop(arm, name).await,
                (Change::Tag(tags), [name]) => vms::tag(arm, name, tags).await,
                _ => Err(invalid(
                    "Azure changes one VM a call, and has no groups to join",
                )),
            },
            Call::Follow(ids) => Ok(Reply::Finished(operations::follow(arm, ids).await)),
            Call::Measure(name) => {
                self.check_location()?;
                let capacity = self.sizes.get(arm, name).await?.capacity;
                capacity
                    .map(Reply::Capacity)
                    .ok_or_else(|| unreadable(format!("gives no CPUs or memory for {name}")))
            }
        }
    }
}

impl ResourceManager {
    fn check_place(&self) -> CloudResult<()> {
        let problem = format!(
            "no resource group is named; set resourceGroup in the providerSpec, or {} in the Secret",
            names::GROUP_KEY
        );
        names::is_name(&self.group)
            .then_some(())
            .ok_or_else(|| refused(problem))
    }

    /// A VM is found and deleted without one.
    fn check_location(&self) -> CloudResult<()> {
        let problem = format!(
            "no location is named; set location in the providerSpec, or {} in the Secret",
            names::REGION_KEY
        );
        names::is_location(&self.location)
            .then_some(())
            .ok_or_else(|| refused(problem))
    }

    /// Network may ignore `If-None-Match`, so only a look keeps a put from changing a stranger's
    /// interface. In a crowd, the last sweep is that look.
    fn is_clear(&self, launch: &Launch) -> bool {
        let is_free =
            |sweep: &sweep::Sweep| sweep.lacks_interface(&names::interface(&launch.owner.name));
        launch.is_first
            && self.memory.lock().steps() >= CROWD
            && self.sweep.try_lock().is_ok_and(|it| is_free(&it))
    }
}

/// VMs and leftovers.
async fn find(arm: &Arm<'_>, ids: &[InstanceId]) -> CloudResult<Reply> {
    let (parts, mut unseen): (BTreeSet<_>, _) = ids
        .iter()
        .cloned()
        .partition(|id| leftovers::parse_id(id).is_some());
    let directory = &mut Directory::default();
    let mut found = vms::find_listed(arm, &mut unseen, directory).await?;
    unseen.extend(parts);
    while let Some(id) = unseen.first().cloned() {
        let read = match leftovers::parse_id(&id) {
            Some(part) => leftovers::find(arm, &id, part).await,
            None => vms::get(arm, &id, directory, unseen.len()).await,
        };
        match read {
            Ok(instance) => found.extend(instance),
            Err(error) if ids.len() == 1 => return Err(error),
            Err(error) => {
                return Ok(Reply::Partly {
                    found,
                    unsettled: unseen.into_iter().collect(),
                    error,
                });
            }
        }
        unseen.remove(&id);
    }
    Ok(Reply::complete(found))
}
