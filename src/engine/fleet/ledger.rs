//! Keeps what the brake has granted in a ConfigMap for each namespace, as the Machines that it was
//! granted for are soon gone. It is read when a Machine there first asks.
//!
//! A consent waits until it is stored. If the API server refuses the ConfigMap outright, as under
//! an older role, the brake goes on from memory: a fleet must not be left unrepaired for that.

use std::collections::HashSet;

use actix::{AsyncContext, Handler, Message};
use http::Method;
use serde_json::{Value, json};
use tracing::warn;

use super::Fleet;
use crate::k8s::{Client, KubeError, Lane, path};
use crate::model::{ObjectKey, Resource, Text, Time};

const CONFIG_MAPS: Resource = Resource {
    api_version: "v1",
    kind: "ConfigMap",
    plural: "configmaps",
};
const NAME: &str = "drover-brake";
const EMPTY: &str = "{}";

#[derive(Default)]
pub struct Ledger {
    /// What the ConfigMap holds, once that is known.
    stored: Option<String>,
    busy: bool,
    refused: bool,
    failures: u32,
    retry_at: Time,
}

/// The end of a read or a write.
struct Exchanged {
    namespace: Text,
    stored: Result<String, KubeError>,
}

impl Message for Exchanged {
    type Result = ();
}

impl Fleet {
    /// Sends the reads and writes that are due. Returns the namespaces whose consents need not wait.
    pub(super) fn store(&mut self, ctx: &mut actix::Context<Self>) -> HashSet<Text> {
        let (context, mut settled) = (&self.context, HashSet::new());
        for namespace in self.consents.namespaces() {
            let ledger = self.ledgers.entry(namespace.clone()).or_default();
            let wanted = self.consents.ledger(&namespace);
            let is_current = (ledger.stored.as_ref())
                .is_some_and(|stored| *stored == wanted || context.gate.shadow().is_some());
            settled.extend((is_current || ledger.refused).then(|| namespace.clone()));
            if is_current || ledger.busy || context.now() < ledger.retry_at {
                continue;
            }
            ledger.busy = true;
            let (cluster, is_read) = (context.cluster.clone(), ledger.stored.is_some());
            context.offload(ctx.address().recipient(), async move {
                let stored = match is_read {
                    true => write(&cluster, &namespace, wanted).await,
                    false => read(&cluster, &namespace).await,
                };
                Exchanged { namespace, stored }
            });
        }
        settled
    }
}

impl Handler<Exchanged> for Fleet {
    type Result = ();

    fn handle(
        &mut self,
        Exchanged { namespace, stored }: Exchanged,
        ctx: &mut actix::Context<Self>,
    ) {
        let (context, ledger) = (
            &self.context,
            self.ledgers.entry(namespace.clone()).or_default(),
        );
        ledger.busy = false;
        match stored {
            Ok(stored) => {
                if ledger.stored.is_none()
                    && let Err(error) = self.consents.restore(&namespace, &stored)
                {
                    warn!("ConfigMap {namespace}/{NAME} is unreadable, and is replaced: {error}");
                }
                *ledger = Ledger {
                    stored: Some(stored),
                    ..Ledger::default()
                };
            }
            Err(error) => {
                ledger.failures = ledger.failures.saturating_add(1);
                ledger.retry_at =
                    context.now() + context.policy.timeouts.retry.after(ledger.failures);
                // A shut gate refuses writes too, and is no answer of the API server's.
                ledger.refused = matches!(error, KubeError::Refused(_))
                    && (ledger.stored.is_none() || context.gate.is_open());
                let outcome = if ledger.refused {
                    let _ = self.consents.restore(&namespace, EMPTY);
                    "a restart would lose what the brake has granted"
                } else {
                    "no Machine there is failed or remediated meanwhile"
                };
                if ledger.failures == 1 && context.gate.is_open() {
                    warn!(
                        "cannot read or write ConfigMap {namespace}/{NAME}, so {outcome}: {error}"
                    );
                }
            }
        }
        self.announce(ctx);
    }
}

fn url(namespace: &Text, name: &str) -> String {
    path(CONFIG_MAPS, &ObjectKey::new(namespace.clone(), name), None)
}

async fn read(cluster: &Client, namespace: &Text) -> Result<String, KubeError> {
    let reading = cluster.send(Lane::State, Method::GET, url(namespace, NAME), None);
    let map = match reading.await {
        Err(KubeError::NotFound(_)) => Value::Null,
        body => serde_json::from_str(&body?).unwrap_or_default(),
    };
    let stored = map.pointer("/data/fleets").and_then(Value::as_str);
    Ok(stored.unwrap_or(EMPTY).to_owned())
}

async fn write(cluster: &Client, namespace: &Text, text: String) -> Result<String, KubeError> {
    let map = json!({
        "apiVersion": CONFIG_MAPS.api_version,
        "kind": CONFIG_MAPS.kind,
        "metadata": {"name": NAME},
        "data": {"fleets": text},
    });
    let send = |method, name| cluster.send(Lane::State, method, url(namespace, name), Some(&map));
    match send(Method::PUT, NAME).await {
        Err(KubeError::NotFound(_)) => send(Method::POST, "").await?,
        replaced => replaced?,
    };
    Ok(text)
}
