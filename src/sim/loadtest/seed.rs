//! Sets up a fleet that another controller has already brought to Running.
//!
//! The first Machine and Node go through the API server, write by write. The rest are copies of
//! what it stored, put straight into etcd, which spares it nearly all of the work.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};
use uuid::Uuid;

use super::harness::Harness;
use super::incumbent;
use super::plan::machine_name;
use super::tracker::{Tracker, resource_of};
use crate::sim::objects::{Objects, text};
use crate::sim::progress::Progress;
use crate::sim::simulator::Vm;
use crate::sim::{Context, Error, Result, kubelet};

/// etcd takes 128 operations in a transaction, and each Machine needs two.
const BATCH: usize = 64;
/// How far the API server's watchers may fall behind etcd, in Machines.
const LEAD: usize = 16 * BATCH;
const NODES: &str = "/registry/minions/";
const STALL: Duration = Duration::from_secs(3);
const RELISTS: usize = 5;

pub async fn existing_fleet(harness: &mut Harness<'_>) -> Result<()> {
    let (scenario, machines) = (harness.scenario.clone(), harness.plan.machines);
    let plant = |number| {
        scenario
            .cloud()
            .plant(incumbent::of(scenario.api).vm(&scenario, &machine_name(number)))
    };
    let mut progress = Progress::new("seed", machines);
    let original = Original::make(harness, plant(0)).await?;

    let action = "put the fleet into etcd";
    let http = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .cannot(action)?;
    let url = format!("{}/v3/kv/txn", harness.plane.etcd_url());
    for first in (1..machines).step_by(BATCH) {
        let end = machines.min(first + BATCH);
        let puts: Vec<_> = (first..end)
            .flat_map(|number| original.copies(&plant(number)))
            .collect();
        let reply = http
            .post(&url)
            .json(&json!({ "success": puts }))
            .send()
            .await;
        reply
            .and_then(reqwest::Response::error_for_status)
            .cannot(action)?;
        shown(harness, end.saturating_sub(LEAD)).await?;
        progress.set(end);
    }
    shown(harness, machines).await?;
    progress.set(machines);
    Ok(())
}

/// The objects of a transaction share one version, so a watch that is cut in the middle of one
/// resumes after it. When the count stalls, only a new list shows what was skipped.
async fn shown(harness: &mut Harness<'_>, count: usize) -> Result<()> {
    for _ in 0..RELISTS {
        let last_change = Mutex::new((0, Instant::now()));
        harness
            .until("the API server to show the fleet", async |harness| {
                let (running, mut last) = (harness.tracker.totals().running, last_change.lock());
                if running != last.0 || !harness.tracker.timeline.lock().listed {
                    *last = (running, Instant::now());
                }
                Ok(running >= count || last.1.elapsed() > STALL)
            })
            .await?;
        if harness.tracker.totals().running >= count {
            return Ok(());
        }
        harness.tracker = Tracker::start(&harness.client, harness.scenario.clone());
    }
    Err(Error("the API server does not show the whole fleet".into()))
}

struct Original {
    vm: Vm,
    uids: [String; 2],
    /// The start of its key in etcd, and its JSON, for the Machine and any Node.
    objects: Vec<(String, String)>,
}

impl Original {
    async fn make(harness: &Harness<'_>, vm: Vm) -> Result<Self> {
        let (scenario, incumbent) = (&*harness.scenario, incumbent::of(harness.plan.api));
        let mut objects = Vec::new();
        let mut node_uid = Uuid::new_v4().to_string();
        if harness.plan.nodes {
            let node = kubelet::node(&vm);
            let nodes = Objects::like(&harness.client, &node);
            nodes.create(&node).await?;
            let node = nodes
                .patch(&vm.host_name, &incumbent.mark_node(scenario, &vm))
                .await?;
            node_uid = text(&node, "/metadata/uid").into();
            objects.push((NODES.into(), stored(node)));
        }

        let machines = scenario.objects(&harness.client, "Machine");
        machines.create(&scenario.machine(&vm.name)).await?;
        for write in incumbent.provision(scenario, &vm) {
            write.send(&machines, &vm.name).await?;
        }
        let machine = incumbent
            .link(&vm, &node_uid)
            .send(&machines, &vm.name)
            .await?;
        let uids = [text(&machine, "/metadata/uid").into(), node_uid];
        let resource = resource_of(&machine);
        let prefix = format!(
            "/registry/{}/{}/{}/",
            resource.group, resource.plural, scenario.namespace
        );
        objects.push((prefix, stored(machine)));
        Ok(Self { vm, uids, objects })
    }

    /// The etcd operations that store the same objects for `vm`.
    fn copies(&self, vm: &Vm) -> Vec<Value> {
        let marks = |vm: &Vm| {
            let quoted = |text: &str| format!("\"{text}\"");
            [
                vm.name.clone(),
                vm.id.clone(),
                quoted(&vm.ip.to_string()),
                quoted(&vm.host_name),
            ]
        };
        let mut swaps: Vec<_> = marks(&self.vm).into_iter().zip(marks(vm)).collect();
        swaps.extend(
            self.uids
                .iter()
                .map(|uid| (uid.clone(), Uuid::new_v4().to_string())),
        );
        let put = |(prefix, object): &(String, String)| {
            let copy = swaps
                .iter()
                .fold(object.clone(), |copy, (old, new)| copy.replace(old, new));
            let name = if prefix == NODES {
                &vm.host_name
            } else {
                &vm.name
            };
            let key = BASE64_STANDARD.encode(format!("{prefix}{name}"));
            json!({ "request_put": { "key": key, "value": BASE64_STANDARD.encode(copy) } })
        };
        self.objects.iter().map(put).collect()
    }
}

/// The version of a stored object is etcd's revision, and is not in the object.
fn stored(mut object: Value) -> String {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("resourceVersion");
    }
    object.to_string()
}
