//! Nova, Neutron, Cinder and Glance, behind one Keystone. A scope is a project in a region.
//!
//! A server's ID is Nova's, and a leftover's is `port/<id>` or `volume/<id>`.

mod actions;
mod auth;
mod catalog;
mod changes;
mod client;
mod clouds_yaml;
mod create;
mod credentials;
mod errors;
mod follow;
mod login;
mod look;
mod memory;
mod new_ports;
mod paging;
mod part;
mod ports;
mod resolve;
mod servers;
mod stamp;
mod sweep;
#[cfg(test)]
#[cfg(feature = "sim")]
mod tests;
mod volumes;
mod wire;

use std::sync::Arc;

use async_trait::async_trait;

pub use self::actions::{ACTIONS, is_read};
use self::auth::Auth;
use self::client::Api;
pub use self::credentials::class_secret_problem;
use self::memory::Memory;
use self::paging::{IDS_IN_QUERY, PAGE_SIZE};
use self::part::{PORT, VOLUME};
use self::volumes::Progress;
use crate::cloud::denials::Denials;
use crate::cloud::errors::invalid;
use crate::cloud::transport::{Sender, Transport};
use crate::cloud::{Driver, DriverContext, RatePermit, own_spec};
use crate::model::{
    Account, Call, Change, CloudError, CloudResult, Cost, InstanceId, LaunchSpec, Reply, Scope,
    Verb,
};

/// A page of servers that each have much metadata.
const MAX_REPLY_BYTES: usize = 32 << 20;

pub fn connect(scope: &Scope, mut context: DriverContext) -> CloudResult<Arc<dyn Driver>> {
    let auth = Auth::new(credentials::read(scope, &mut context)?);
    let mut transport = Transport::new(context);
    transport.max_reply_bytes = MAX_REPLY_BYTES;
    Ok(Arc::new(Project {
        auth,
        transport,
        denials: Denials::new(errors::is_denial),
        memory: Memory::default(),
    }))
}

struct Project {
    auth: Auth,
    transport: Transport,
    denials: Denials,
    memory: Memory,
}

#[async_trait]
impl Driver for Project {
    fn cost(&self, verb: Verb) -> Cost {
        let (action, batch) = match verb {
            Verb::List | Verb::Find | Verb::Follow => (None, PAGE_SIZE),
            Verb::Search => (Some("servers.list"), IDS_IN_QUERY),
            Verb::Initialize => (Some("ports.list"), IDS_IN_QUERY),
            Verb::Stop => (Some("servers.stop"), 1),
            Verb::Measure => (Some("flavors.list"), 1),
            _ => (None, 1),
        };
        Cost { action, batch }
    }

    async fn call(&self, call: &Call, permit: &dyn RatePermit) -> CloudResult<Reply> {
        let (auth, transport) = (&self.auth, &self.transport);
        let sender = Sender { transport, permit };
        let session = auth.session(sender).await;
        let (session, is_new) = session.map_err(|error| match call {
            Call::Create(..) => errors::preparing(error),
            _ => error,
        })?;
        let api = &Api {
            sender,
            auth,
            session,
            is_new,
            denials: &self.denials,
            memory: &self.memory,
        };
        match call {
            Call::Identify => Ok(Reply::Account(Account {
                id: api.session.project.clone(),
                region: api.session.catalog.region.clone(),
            })),
            Call::List(token) => {
                let (found, next_page) = sweep::page(api, token.as_deref()).await?;
                Ok(Reply::Instances { found, next_page })
            }
            Call::Find(ids) => look::find(api, ids).await,
            Call::Search(owners) => look::search(api, owners).await,
            Call::Resolve(spec) => {
                let resolved = resolve::spec(api, own_spec(spec)?).await?;
                Ok(Reply::Resolved(LaunchSpec::new(resolved).into()))
            }
            Call::Create(launch, spec) => create::create(api, launch, own_spec(spec)?).await,
            Call::CreateBatch(..) => Err(unsupported()),
            Call::Change(change, ids) => match (change, ids.as_slice()) {
                (Change::Initialize(spec), _) => {
                    changes::allow_pods(api, own_spec(spec)?, ids).await
                }
                (Change::Delete, [id]) => delete(api, id).await,
                (Change::Stop, [id]) => changes::stop(api, id).await,
                (Change::Tag(tags), [id]) => changes::tag(api, id, tags).await,
                _ => Err(unsupported()),
            },
            Call::Follow(operations) => follow::follow(api, operations).await,
            Call::Measure(name) => resolve::capacity(api, name).await.map(Reply::Capacity),
        }
    }
}

async fn delete(api: &Api<'_>, id: &InstanceId) -> CloudResult<Reply> {
    match id.split_once('/') {
        None => changes::delete(api, id).await,
        Some((PORT, id)) => ports::remove(api, id).await.map(|()| Reply::CHANGED),
        Some((VOLUME, id)) => Ok(match volumes::remove(api, id).await? {
            Progress::Done(()) => Reply::CHANGED,
            Progress::Awaits(operation) => Reply::Preparing(operation),
        }),
        Some(_) => Err(unsupported()),
    }
}

fn unsupported() -> CloudError {
    invalid("Unsupported", "OpenStack has no such call")
}
