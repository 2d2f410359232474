//! Finds the version of the Machines below which an earlier leader may have written one.

use std::rc::Rc;

use http::Method;
use serde::Deserialize;
use tracing::warn;

use super::Engine;
use crate::actors::hub::Vital;
use crate::api::{Flow, Metadata, Object};
use crate::cluster::{Lane, path};
use crate::model::ObjectKey;

#[derive(Deserialize)]
struct List {
    metadata: Metadata,
}

/// A Lease's version would not do: kinds may be kept in different stores.
pub async fn mark<F: Flow>(engine: Rc<Engine<F>>) {
    let (_vital, hub) = (Vital, &engine.hub);
    hub.in_charge().await;
    if !hub.mandate().is_elected {
        return;
    }
    let all = ObjectKey::new(hub.namespace.clone().unwrap_or_default(), "");
    let url = format!("{}?limit=1", path(F::Machine::RESOURCE, &all, None));
    for failures in 1..=u32::MAX {
        let (cluster, url) = (hub.cluster.clone(), url.clone());
        let listing = hub
            .io
            .spawn(async move { cluster.send(Lane::State, Method::GET, url, None).await });
        let Ok(reply) = listing.await else { return };
        let list = reply.map_err(|error| error.to_string()).and_then(|body| {
            serde_json::from_str::<List>(&body).map_err(|error| error.to_string())
        });
        match list {
            Ok(list) => {
                engine.won_at.set(Some(list.metadata.meta().version));
                return hub.wake_all();
            }
            Err(cause) if failures == 1 => {
                warn!("cannot list Machines, and will keep trying: {cause}")
            }
            Err(_) => {}
        }
        tokio::time::sleep(hub.policy.timeouts.retry.after(failures.min(3))).await;
    }
}
