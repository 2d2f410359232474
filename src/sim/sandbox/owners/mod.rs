//! Stand-ins for the controllers that make and delete Machines around drover, so that a manifest
//! can be applied and deleted as in a real cluster. They keep counts; they roll nothing out.

mod cluster_api;
mod gardener;
mod openshift;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::api::schema::{custom_resource, free_form, with};
use crate::sim::fleet::{Api, Scenario};
use crate::sim::objects::{Objects, text};
use crate::sim::{Context, Result};

const PERIOD: Duration = Duration::from_millis(500);
/// On what a stand-in makes, so that it never lists the sample fleet.
const LABEL: &str = "sandbox.drover.io/stand-in";

/// The kinds that only a stand-in reads, or nothing does.
pub fn crds(api: Api) -> Vec<Value> {
    let kinds: &[Kind] = match api {
        Api::Openshift => &[],
        Api::Gardener => &[gardener::DEPLOYMENT],
        Api::ClusterApi => &cluster_api::KINDS,
    };
    let scale =
        json!({ "specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas" });
    let version = json!({
        "schema": { "openAPIV3Schema": free_form() },
        "subresources": { "status": {}, "scale": scale },
    });
    let define = |(api_version, kind): &Kind| {
        let (group, name) = api_version.split_once('/').unwrap_or_default();
        custom_resource(group, name, kind, &[], version.clone())
    };
    kinds.iter().map(define).collect()
}

/// They stop when the result is dropped.
pub fn start(scenario: Arc<Scenario>, client: Client) -> JoinSet<()> {
    let mut task = JoinSet::new();
    task.spawn(async move {
        let namespace = Namespace { client, scenario };
        let (mut sets, mut last_error) = (Vec::new(), None);
        loop {
            let outcome = match namespace.scenario.api {
                Api::Openshift => openshift::collect(&namespace, &mut sets).await,
                Api::Gardener => gardener::reconcile(&namespace).await,
                Api::ClusterApi => cluster_api::reconcile(&namespace).await,
            };
            let error = outcome.err().map(|error| error.to_string());
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                tracing::warn!("{error}");
            }
            last_error = error;
            tokio::time::sleep(PERIOD).await;
        }
    });
    task
}

/// An API version and a kind.
type Kind = (&'static str, &'static str);

struct Namespace {
    client: Client,
    scenario: Arc<Scenario>,
}

impl Namespace {
    fn all(&self, (api_version, kind): Kind) -> Objects {
        Objects::new(
            &self.client,
            api_version,
            kind,
            Some(&self.scenario.namespace),
        )
    }

    /// The objects that [`make`](Self::make) made, by name.
    async fn made(&self, kind: Kind) -> Result<BTreeMap<String, Value>> {
        let selected = kube::api::ListParams::default().labels(LABEL);
        let list = self.all(kind).api().list(&selected).await;
        let objects = list.cannot(format!("list {} objects", kind.1))?;
        let objects = objects.into_iter().map(|object| json!(object));
        Ok(objects.map(|each| (name(&each).to_owned(), each)).collect())
    }

    async fn make(&self, kind: Kind, metadata: Value, body: Value) -> Result<Value> {
        let labels = metadata.get("labels").cloned().filter(Value::is_object);
        let labels = with(labels.unwrap_or(json!({})), json!({ LABEL: "" }));
        let metadata = with(metadata, json!({ "labels": labels }));
        let head = json!({ "apiVersion": kind.0, "kind": kind.1, "metadata": metadata });
        self.all(kind).create(&with(head, body)).await
    }
}

/// The names of the Machines that these owners ask for, each with its owner.
fn wanted(owners: &[Value]) -> BTreeMap<String, &Value> {
    let each = owners.iter().flat_map(|owner| {
        let replicas = part(owner, "/spec/replicas").as_u64().unwrap_or(1);
        let numbers = 0..replicas.min(super::MAX_MACHINES.into());
        numbers.map(move |number| (format!("{}-{number}", name(owner)), owner))
    });
    each.collect()
}

fn name(object: &Value) -> &str {
    text(object, "/metadata/name")
}

fn part<'a>(object: &'a Value, pointer: &str) -> &'a Value {
    object.pointer(pointer).unwrap_or(&Value::Null)
}

fn is_deleted(object: &Value) -> bool {
    !text(object, "/metadata/deletionTimestamp").is_empty()
}
