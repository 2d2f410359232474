//! Events. They queue behind state, and are the first thing dropped: when the queue is full, when
//! a write fails, and at exit.

use std::time::Duration;

use futures::StreamExt;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tracing::debug;

use super::{Client, Lane};
use crate::model::{Event, Meta, ObjectKey, Resource, Time};

pub const EVENTS: Resource = Resource::new("v1", "Event", "events");
const CAPACITY: usize = 20_000;
const IN_FLIGHT: usize = 8;
/// An Event gives way to state for this long at most.
const PATIENCE: Duration = Duration::from_secs(30);
/// A pause in other requests that is more than the gap between two batches of cloud calls.
const LULL: Duration = Duration::from_millis(700);
/// The API server's limit on a message.
const MAX_MESSAGE: usize = 1024;

/// An Event with its object, when it happened and when it was queued.
type Queued = Box<(Event, Resource, Meta, Time, Instant)>;

pub struct Events(mpsc::Sender<Queued>);

impl Events {
    pub fn start(cluster: Client) -> Self {
        let (queue, mut receiver) = mpsc::channel(CAPACITY);
        cluster.io().clone().spawn(async move {
            let queued = futures::stream::poll_fn(|context| receiver.poll_recv(context));
            let sending = queued.for_each_concurrent(IN_FLIGHT, |each| send(&cluster, each));
            sending.await;
        });
        Self(queue)
    }

    /// Returns false if the Event was dropped.
    pub fn emit(&self, resource: Resource, about: &Meta, event: Event, at: Time) -> bool {
        let queued = (event, resource, about.clone(), at, Instant::now());
        self.0.try_send(Box::new(queued)).is_ok()
    }
}

async fn send(cluster: &Client, queued: Queued) {
    let (event, resource, about, at, since) = *queued;
    while cluster.quiet_for() < LULL && since.elapsed() < PATIENCE {
        tokio::time::sleep(LULL / 4).await;
    }
    let ObjectKey { namespace, name } = &about.key;
    let short_name: String = name.chars().take(200).collect();
    let short_name = short_name.trim_end_matches(['.', '-']);
    let body = json!({
        "apiVersion": EVENTS.api_version,
        "kind": EVENTS.kind,
        "metadata": {"name": format!("{short_name}.{:016x}", fastrand::u64(..)), "namespace": namespace},
        "involvedObject": {"apiVersion": resource.api_version, "kind": resource.kind, "namespace": namespace, "name": name, "uid": about.uid},
        "type": if event.warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": event.message.get(..event.message.floor_char_boundary(MAX_MESSAGE)),
        "source": {"component": event.source},
        "firstTimestamp": at,
        "lastTimestamp": at,
        "count": 1,
    });
    let events = cluster.api(Lane::Events, EVENTS, namespace);
    if let Err(error) = events.create(&body).await {
        debug!("dropped an Event about {}: {error}", about.key);
    }
}
