//! Finds the version of the Machines below which an earlier leader may have written one.

use std::rc::Rc;

use http::Method;
use serde::Deserialize;
use tracing::warn;

use super::context::Vital;
use super::shared::Engine;
use crate::api::Reconciler;
use crate::k8s::{Lane, path};
use crate::model::{Metadata, Object, ObjectKey};

#[derive(Deserialize)]
struct List {
    metadata: Metadata,
}

/// A Lease's version would not do: kinds may be kept in different stores.
pub async fn mark<F: Reconciler>(engine: Rc<Engine<F>>) {
    let (_vital, context) = (Vital, &engine.context);
    context.in_charge().await;
    if !context.active().is_elected {
        return;
    }
    let all = ObjectKey::new(context.namespace.clone().unwrap_or_default(), "");
    let url = format!("{}?limit=1", path(F::Machine::RESOURCE, &all, None));
    for failures in 1..=u32::MAX {
        let (cluster, url) = (context.cluster.clone(), url.clone());
        let listing = context
            .io
            .spawn(async move { cluster.send(Lane::State, Method::GET, url, None).await });
        let Ok(reply) = listing.await else { return };
        let list = reply.map_err(|error| error.to_string()).and_then(|body| {
            serde_json::from_str::<List>(&body).map_err(|error| error.to_string())
        });
        match list {
            Ok(list) => {
                engine.won_at.set(Some(list.metadata.meta().version));
                return context.wake_all();
            }
            Err(cause) if failures == 1 => {
                warn!("cannot list Machines, and will keep trying: {cause}")
            }
            Err(_) => {}
        }
        tokio::time::sleep(context.policy.timeouts.retry.after(failures.min(3))).await;
    }
}
