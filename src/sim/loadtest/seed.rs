//! Sets up a fleet that another controller has already brought to Running.
//!
//! The first Machine and Node go through the API server, write by write. The rest are copies of
//! what it stored, put straight into its store, which spares it nearly all of the work.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};
use uuid::Uuid;

use super::harness::Harness;
use super::incumbent;
use super::plan::machine_name;
use super::plane::Plane;
use super::tracker::{Tracker, resource_of};
use crate::sim::apiserver::ApiServer;
use crate::sim::objects::{Objects, create_all, text};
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
const SECRET_BYTES: usize = 100_000;

/// Secrets that no Machine names, each with data of its own.
pub async fn unrelated_secrets(harness: &Harness<'_>) -> Result<()> {
    let secret = |number| {
        let mut data = vec![0; SECRET_BYTES];
        fastrand::fill(&mut data);
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": { "name": format!("unrelated-{number}"), "namespace": harness.scenario.namespace },
            "data": { "data": BASE64_STANDARD.encode(data) },
        })
    };
    create_all(&harness.client, (0..harness.plan.secrets).map(secret)).await
}

pub async fn existing_fleet(harness: &mut Harness<'_>) -> Result<()> {
    let (scenario, machines) = (harness.scenario.clone(), harness.plan.machines);
    let plant = |number| {
        scenario
            .cloud()
            .plant(incumbent::of(scenario.api).vm(&scenario, &machine_name(number)))
    };
    let mut progress = Progress::new("seed", machines);
    let original = Original::make(harness, plant(0)).await?;
    if let Plane::Memory(served) = &harness.plane {
        original.load(&served.server, (1..machines).map(plant))?;
        harness.tracker = Tracker::start(&harness.client, scenario.clone());
        shown(harness, machines).await?;
        progress.set(machines);
        return Ok(());
    }

    let action = "put the fleet into etcd";
    let http = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .cannot(action)?;
    let url = format!("{}/v3/kv/txn", harness.plane.real()?.etcd_url());
    for first in (1..machines).step_by(BATCH) {
        let end = machines.min(first + BATCH);
        let puts: Vec<_> = (first..end)
            .flat_map(|number| original.puts(&plant(number)))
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
    /// The start of its key in etcd, the object and its JSON there, for the Machine and any Node.
    objects: Vec<(String, Value, String)>,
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
            objects.push((NODES.into(), node.clone(), stored(node)));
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
        objects.push((prefix, machine.clone(), stored(machine)));
        Ok(Self { vm, uids, objects })
    }

    /// What turns the JSON of the original's objects into that of `vm`'s.
    fn copier(&self, vm: &Vm) -> impl Fn(&str) -> String + use<> {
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
        move |json| {
            (swaps.iter()).fold(json.into(), |copy: String, (old, new)| {
                copy.replace(old, new)
            })
        }
    }

    /// The etcd operations that store the same objects for `vm`.
    fn puts(&self, vm: &Vm) -> Vec<Value> {
        let copy = self.copier(vm);
        let put = |(prefix, _, json): &(String, Value, String)| {
            let key = BASE64_STANDARD.encode(format!("{prefix}{}", name_under(prefix, vm)));
            json!({ "request_put": { "key": key, "value": BASE64_STANDARD.encode(copy(json)) } })
        };
        self.objects.iter().map(put).collect()
    }

    fn load(&self, server: &ApiServer, vms: impl Iterator<Item = Vm>) -> Result<()> {
        for vm in vms {
            let copy = self.copier(&vm);
            for (prefix, object, _) in &self.objects {
                let loaded = server.load_copy(object, name_under(prefix, &vm), &copy);
                loaded.map_err(|it| it.message).cannot("store the fleet")?;
            }
        }
        Ok(())
    }
}

fn name_under<'a>(prefix: &str, vm: &'a Vm) -> &'a str {
    if prefix == NODES {
        &vm.host_name
    } else {
        &vm.name
    }
}

/// The version of a stored object is etcd's revision, and is not in the object.
fn stored(mut object: Value) -> String {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("resourceVersion");
    }
    object.to_string()
}
