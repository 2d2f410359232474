//! The sandbox's namespace, as the stand-ins read and write it.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::Client;
use serde_json::{Value, json};

use crate::api::schema::with;
use crate::sim::fleet::Scenario;
use crate::sim::objects::{Objects, text};
use crate::sim::{Context, Result};

pub const MAX_MACHINES: u16 = 50_000;
/// On what a stand-in makes, so that it never lists the sample fleet.
const LABEL: &str = "sandbox.drover.io/stand-in";

/// An API version and a kind.
pub type Kind = (&'static str, &'static str);

pub struct Namespace {
    pub client: Client,
    pub scenario: Arc<Scenario>,
}

impl Namespace {
    pub fn all(&self, (api_version, kind): Kind) -> Objects {
        Objects::new(
            &self.client,
            api_version,
            kind,
            Some(&self.scenario.namespace),
        )
    }

    /// The objects that [`make`](Self::make) made, by name.
    pub async fn made(&self, kind: Kind) -> Result<BTreeMap<String, Value>> {
        let selected = kube::api::ListParams::default().labels(LABEL);
        let list = self.all(kind).api().list(&selected).await;
        let objects = list.cannot(format!("list {} objects", kind.1))?;
        let objects = objects.into_iter().map(|object| json!(object));
        Ok(objects.map(|each| (name(&each).to_owned(), each)).collect())
    }

    pub async fn make(&self, kind: Kind, metadata: Value, body: Value) -> Result<Value> {
        let labels = metadata.get("labels").cloned().filter(Value::is_object);
        let labels = with(labels.unwrap_or(json!({})), json!({ LABEL: "" }));
        let metadata = with(metadata, json!({ "labels": labels }));
        let head = json!({ "apiVersion": kind.0, "kind": kind.1, "metadata": metadata });
        self.all(kind).create(&with(head, body)).await
    }
}

/// The names of the Machines that these owners ask for, each with its owner.
pub fn wanted(owners: &[Value]) -> BTreeMap<String, &Value> {
    let each = owners.iter().flat_map(|owner| {
        let replicas = part(owner, "/spec/replicas").as_u64().unwrap_or(1);
        let numbers = 0..replicas.min(MAX_MACHINES.into());
        numbers.map(move |number| (format!("{}-{number}", name(owner)), owner))
    });
    each.collect()
}

pub fn name(object: &Value) -> &str {
    text(object, "/metadata/name")
}

pub fn part<'a>(object: &'a Value, pointer: &str) -> &'a Value {
    object.pointer(pointer).unwrap_or(&Value::Null)
}

pub fn is_deleted(object: &Value) -> bool {
    !text(object, "/metadata/deletionTimestamp").is_empty()
}
