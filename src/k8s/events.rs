//! Events. They queue behind state, and are the first thing dropped: when the queue is full, when
//! a write fails, and at exit.

use std::time::Duration;

use futures::StreamExt;
use http::Method;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tracing::debug;

use super::{Client, Lane, path};
use crate::model::{Event, Meta, ObjectKey, Resource, Time};

pub const EVENTS: Resource = Resource {
    api_version: "v1",
    kind: "Event",
    plural: "events",
};
const CAPACITY: usize = 20_000;
const IN_FLIGHT: usize = 8;
/// An Event gives way to state for this long at most.
const PATIENCE: Duration = Duration::from_secs(30);
/// A pause in other requests that is more than the gap between two batches of cloud calls.
const LULL: Duration = Duration::from_millis(700);
/// The API server's limit on a message.
const MAX_MESSAGE: usize = 1024;

#[derive(Clone)]
pub struct Events {
    queue: mpsc::Sender<Box<Queued>>,
}

struct Queued {
    resource: Resource,
    about: Meta,
    event: Event,
    at: Time,
    queued: Instant,
}

impl Events {
    pub fn start(cluster: Client, io: &Handle) -> Self {
        let (queue, mut receiver) = mpsc::channel::<Box<Queued>>(CAPACITY);
        io.spawn(async move {
            let queued = futures::stream::poll_fn(|context| receiver.poll_recv(context));
            queued
                .for_each_concurrent(IN_FLIGHT, |each| send(&cluster, *each))
                .await;
        });
        Self { queue }
    }

    /// Returns false if the Event was dropped.
    pub fn emit(&self, resource: Resource, about: &Meta, event: Event, at: Time) -> bool {
        let Ok(slot) = self.queue.try_reserve() else {
            return false;
        };
        slot.send(Box::new(Queued {
            resource,
            about: about.clone(),
            event,
            at,
            queued: Instant::now(),
        }));
        true
    }
}

async fn send(cluster: &Client, queued: Queued) {
    while cluster.quiet_for() < LULL && queued.queued.elapsed() < PATIENCE {
        tokio::time::sleep(LULL / 4).await;
    }
    let url = path(
        EVENTS,
        &ObjectKey::new(queued.about.key.namespace.clone(), ""),
        None,
    );
    if let Err(error) = cluster
        .send(Lane::Events, Method::POST, url, Some(&body(&queued)))
        .await
    {
        debug!("dropped an Event about {}: {error}", queued.about.key);
    }
}

fn body(
    Queued {
        resource,
        about,
        event,
        at,
        ..
    }: &Queued,
) -> Value {
    let ObjectKey { namespace, name } = &about.key;
    let short_name: String = name.chars().take(200).collect();
    let unique = format!(
        "{}.{:016x}",
        short_name.trim_end_matches(['.', '-']),
        fastrand::u64(..)
    );
    json!({
        "apiVersion": EVENTS.api_version,
        "kind": EVENTS.kind,
        "metadata": {"name": unique, "namespace": namespace},
        "involvedObject": {"apiVersion": resource.api_version, "kind": resource.kind, "namespace": namespace, "name": name, "uid": about.uid},
        "type": if event.warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": event.message.get(..event.message.floor_char_boundary(MAX_MESSAGE)),
        "source": {"component": event.source},
        "firstTimestamp": at,
        "lastTimestamp": at,
        "count": 1,
    })
}
