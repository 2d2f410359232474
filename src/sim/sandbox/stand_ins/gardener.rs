//! Gardener's own controller, for MachineSets and MachineDeployments.

use std::sync::Arc;

use futures::{FutureExt, TryFutureExt};
use serde_json::{Value, json};

use super::cache::{Cache, Entry, Kind, Watches, Write, ours};
use super::sets::{Health, Members, Sets};
use crate::sim::Result;
use crate::sim::objects::{part, text};

pub const LEASE: &str = "machine-controller-manager";
const API_VERSION: &str = "machine.sapcloud.io/v1alpha1";
pub const KINDS: [Kind; 2] = [
    (API_VERSION, "MachineSet"),
    (API_VERSION, "MachineDeployment"),
];

struct Machines(Arc<Cache<Health>>);

pub fn start(watches: &mut Watches) -> impl FnMut() -> Vec<Write> + Send + use<> {
    let machines = Machines(watches.start((API_VERSION, "Machine"), ours(), health));
    let mut sets = Sets::watch(watches, &KINDS);
    move || sets.keep(&machines)
}

fn health(machine: &Value) -> Health {
    let status = part(machine, "/status/currentStatus");
    match text(status, "/phase") {
        "Running" => Health::Ready,
        "Failed" if text(status, "/preserveExpiryTime").is_empty() => Health::Failed,
        _ => Health::Starting,
    }
}

impl Members for Machines {
    type Data = Health;

    fn cache(&self) -> &Arc<Cache<Health>> {
        &self.0
    }

    fn health(member: &Health) -> Health {
        *member
    }

    fn make(&self, set: &Entry<Value>, metadata: Value) -> Result<Write> {
        // drover knows a Machine's pool by this label.
        let mut machine =
            json!({ "metadata": metadata, "spec": part(&set.data, "/spec/template/spec") });
        if machine.pointer("/metadata/labels/name").is_none() {
            let pool = json!({ "metadata": { "labels": { "name": set.key.name } } });
            json_patch::merge(&mut machine, &pool);
        }
        Ok(self.0.create(machine).map_ok(drop).boxed())
    }
}
