//! The floor: a client that watches Machines and makes a create's writes, with no cloud and no
//! thought. No controller can do the same work faster on this API server.

use futures::{StreamExt, TryStreamExt};
use kube::Client;
use kube::runtime::watcher::Event;
use serde_json::json;

use super::incumbent::{self, now};
use super::tracker::{self, MachineStatus};
use crate::sim::Result;
use crate::sim::fleet::Scenario;
use crate::sim::objects::Objects;

const IN_FLIGHT: usize = 32;

/// Returns only if a write fails.
pub async fn serve(client: &Client, scenario: &Scenario) -> Result<()> {
    // The watch is read apart from the writes: the API server cuts off a reader that lags.
    let (found, mut queue) = tokio::sync::mpsc::unbounded_channel();
    let mut seen = std::collections::HashSet::new();
    let watch = tracker::watch(client, scenario).for_each(|event| {
        if let Event::Apply(machine) | Event::InitApply(machine) = event
            && seen.insert(machine.metadata.name.clone())
        {
            let _ = found.send(machine);
        }
        std::future::ready(())
    });
    let write = futures::stream::poll_fn(|context| queue.poll_recv(context))
        .map(Ok)
        .try_for_each_concurrent(IN_FLIGHT, |machine| provision(client, scenario, machine));
    tokio::select! {
        () = watch => Ok(()),
        outcome = write => outcome,
    }
}

async fn provision(client: &Client, scenario: &Scenario, machine: MachineStatus) -> Result<()> {
    let name = machine.metadata.name.unwrap_or_default();
    let (incumbent, namespace) = (incumbent::of(scenario.api), &scenario.namespace);
    let machines = scenario.objects(client, "Machine");
    for write in incumbent.provision(scenario, &incumbent.vm(scenario, &name)) {
        write.send(&machines, &name).await?;
    }
    if !incumbent.emits_events() {
        return Ok(());
    }
    let event = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": { "name": name, "namespace": namespace },
        "involvedObject": { "kind": "Machine", "name": name, "namespace": namespace, "uid": machine.metadata.uid },
        "type": "Normal",
        "reason": "Create",
        "message": format!("Created Machine {name}"),
        "firstTimestamp": now(),
        "lastTimestamp": now(),
        "count": 1,
    });
    Objects::like(client, &event).create(&event).await.map(drop)
}
