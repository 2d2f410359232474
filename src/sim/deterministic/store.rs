//! The API server's storage: versions, preconditions, merge patches and finalizers.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::cluster_api::{Infra, Provider};
use crate::k8s::KubeError;
use crate::model::{Meta, Metadata, Object, ObjectKey, Time};
use crate::sim::objects::text;

pub type Kind = &'static str;
pub type Objects = BTreeMap<ObjectKey, Rc<Stored>>;
pub type Replied = Result<Rc<Stored>, KubeError>;

pub const SECRET: Kind = "Secret";
pub const NODE: Kind = "Node";
const KINDS: [Kind; 7] = [
    SECRET,
    NODE,
    "Machine",
    "MachineClass",
    Infra::MACHINE.kind,
    Infra::CLUSTER.kind,
    "Cluster",
];

pub fn kind_of(manifest: &Value) -> Kind {
    let named = manifest.get("kind").and_then(Value::as_str);
    let mut known = KINDS.into_iter();
    known.find(|kind| Some(*kind) == named).unwrap_or_default()
}

/// One version of an object.
pub struct Stored {
    pub kind: Kind,
    pub meta: Meta,
    pub json: Value,
    projections: RefCell<Vec<Arc<dyn Any + Send + Sync>>>,
}

impl Stored {
    pub fn new(kind: Kind, meta: Meta, json: Value) -> Rc<Self> {
        let projections = RefCell::default();
        Rc::new(Self {
            kind,
            meta,
            json,
            projections,
        })
    }

    /// As the real parser reads it.
    pub fn parse<T: Object>(&self) -> Option<Arc<T>> {
        let mut projections = self.projections.borrow_mut();
        let known = projections.iter().find(|each| each.is::<T>()).cloned();
        if let Some(known) = known {
            return known.downcast().ok();
        }
        let parsed = Arc::new(T::parse(&serde_json::to_string(&self.json).ok()?).ok()?);
        projections.push(parsed.clone());
        Some(parsed)
    }

    pub fn text(&self, pointer: &str) -> &str {
        text(&self.json, pointer)
    }

    pub fn provider_id(&self) -> &str {
        self.text("/spec/providerID")
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.json
            .get("metadata")?
            .get("annotations")?
            .get(key)?
            .as_str()
    }

    pub fn finalizers(&self) -> Vec<&str> {
        finalizers(&self.json)
    }
}

fn finalizers(object: &Value) -> Vec<&str> {
    let list = object
        .pointer("/metadata/finalizers")
        .and_then(Value::as_array);
    list.into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .collect()
}

pub struct Change {
    pub old: Option<Rc<Stored>>,
    pub new: Rc<Stored>,
    pub removed: bool,
}

#[derive(Default)]
pub struct Store {
    objects: BTreeMap<Kind, Objects>,
    version: u64,
    /// Not yet shown to the oracle and the watches.
    pub changes: Vec<Change>,
}

impl Store {
    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Rc<Stored>> {
        self.objects.get(kind).into_iter().flat_map(Objects::values)
    }

    pub fn get(&self, kind: Kind, key: &ObjectKey) -> Replied {
        let found = self.objects.get(kind).and_then(|objects| objects.get(key));
        found
            .cloned()
            .ok_or_else(|| KubeError::NotFound("not found".into()))
    }

    pub fn create(&mut self, key: &ObjectKey, mut manifest: Value, now: Time) -> Replied {
        let kind = kind_of(&manifest);
        if self.get(kind, key).is_ok() {
            return Err(KubeError::Conflict("already exists".into()));
        }
        let identity = json!({"metadata": {
            "name": key.name,
            "namespace": key.namespace,
            "uid": format!("uid-{}", self.version),
            "creationTimestamp": now,
            "deletionTimestamp": null,
        }});
        json_patch::merge(&mut manifest, &identity);
        self.put(kind, None, manifest)
    }

    /// Of the object and its status at once.
    pub fn patch(&mut self, kind: Kind, key: &ObjectKey, patch: &Value) -> Replied {
        let old = self.get(kind, key)?;
        let differs = |field| !["", old.text(field)].contains(&text(patch, field));
        if differs("/metadata/resourceVersion") || differs("/metadata/uid") {
            return Err(KubeError::Conflict("it has changed".into()));
        }
        let mut new = old.json.clone();
        json_patch::merge(&mut new, patch);
        // Today's Gardener CRD prunes it.
        if let Some(status) = new.get_mut("status").and_then(Value::as_object_mut) {
            status.remove("node");
        }
        let is_new = |each: &&str| !old.finalizers().contains(each);
        if old.meta.deleted.is_some() && finalizers(&new).iter().any(is_new) {
            return Err(KubeError::Refused("no finalizer may be added".into()));
        }
        if new == old.json {
            return Ok(old);
        }
        self.put(kind, Some(old), new)
    }

    /// Only the object with this UID.
    pub fn delete(&mut self, kind: Kind, key: &ObjectKey, uid: &str, now: Time) -> Replied {
        let deleted = self.get(kind, key)?.meta.deleted.unwrap_or(now);
        self.patch(
            kind,
            key,
            &json!({"metadata": {"uid": uid, "deletionTimestamp": deleted}}),
        )
    }

    /// Whatever its finalizers.
    pub fn erase(&mut self, kind: Kind, key: &ObjectKey) {
        if let Some(old) = self.objects.entry(kind).or_default().remove(key) {
            self.changes.push(Change {
                old: Some(old.clone()),
                new: old,
                removed: true,
            });
        }
    }

    fn put(&mut self, kind: Kind, old: Option<Rc<Stored>>, mut json: Value) -> Replied {
        self.version += 1;
        let version = json!({"metadata": {"resourceVersion": self.version.to_string()}});
        json_patch::merge(&mut json, &version);
        encode_string_data(&mut json);
        let metadata = Metadata::deserialize(json.get("metadata").unwrap_or(&Value::Null))
            .map_err(|error| KubeError::Refused(error.to_string()))?;
        let meta = metadata.meta();
        let removed = meta.deleted.is_some() && metadata.finalizers.is_empty();
        let new = Stored::new(kind, meta, json);
        let objects = self.objects.entry(kind).or_default();
        if removed {
            objects.remove(&new.meta.key);
        } else {
            objects.insert(new.meta.key.clone(), new.clone());
        }
        self.changes.push(Change {
            old,
            new: new.clone(),
            removed,
        });
        Ok(new)
    }
}

fn encode_string_data(secret: &mut Value) {
    let plain = secret
        .as_object_mut()
        .and_then(|fields| fields.remove("stringData"));
    for (key, value) in plain.iter().filter_map(Value::as_object).flatten() {
        let encoded = BASE64_STANDARD.encode(value.as_str().unwrap_or_default());
        json_patch::merge(secret, &json!({"data": {key: encoded}}));
    }
}
