//! Creates, updates and patches, of an object or of its status or scale.

use std::sync::Arc;

use serde_json::{Value, json};

use super::built_in;
use super::call::number as parse_number;
use super::json::{at, copy, drop_empty, drop_nulls, items, now, number, set, slot, take, text};
use super::kinds::{Kind, Kinds, ScalePaths, Target};
use super::patch::Patch;
use super::refusal::{Refusal, Result};
use super::store::Store;
use super::stored::Stored;
use crate::system;

const MODIFIED: &str =
    "the object has been modified; please apply your changes to the latest version and try again";
/// The metadata that only the server writes.
const SYSTEM_FIELDS: [&str; 6] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];

/// Carries out one request.
pub struct Writer<'a> {
    pub store: &'a mut Store,
    pub kinds: &'a Kinds,
    pub dry_run: bool,
    pub is_evicting: bool,
}

impl Writer<'_> {
    pub fn create(&mut self, target: Target, mut object: Value) -> Result<Arc<Stored>> {
        let kind = target.kind;
        if text(&object, "metadata.name").is_empty() {
            let name = generate_name(text(&object, "metadata.generateName"));
            let missing = "metadata.name: Required value: name or generateName is required";
            let name = name.ok_or_else(|| Refusal::invalid(target, missing))?;
            set(&mut object, "metadata.name", name);
        }
        let name = text(&object, "metadata.name").to_owned();
        let target = Target::new(kind, target.namespace, &name);
        decode(target, &mut object)?;
        self.check_namespace(target)?;
        if !text(&object, "metadata.resourceVersion").is_empty() {
            let message = "resourceVersion should not be set on objects to be created";
            return Err(Refusal::new(500, "", message));
        }
        if let Some(taken) = self.store.find(target) {
            return Err(Refusal::exists(target, taken.is_deleting()));
        }
        built_in::prepare_for_create(kind, &mut object);
        let metadata = slot(&mut object, "metadata");
        SYSTEM_FIELDS.iter().for_each(|it| drop(take(metadata, it)));
        set(metadata, "uid", system::random_id().to_string());
        set(metadata, "creationTimestamp", now().to_string());
        if kind.has_generation {
            set(metadata, "generation", 1);
        }
        Ok(match self.dry_run {
            true => Stored::new(target.key().into(), 0, object),
            false => (self.store).put(kind, target.key().into(), object, false),
        })
    }

    fn check_namespace(&self, target: Target) -> Result<()> {
        let (kind, name) = (target.kind, target.namespace);
        if !kind.is_namespaced {
            return Ok(());
        }
        let namespaces = self.kinds.by_name("v1", "Namespace");
        let namespace = Target::new(namespaces.ok_or_else(Refusal::not_served)?, "", name);
        if self.store.get(namespace)?.is_deleting() {
            let cause = format!(
                "unable to create new content in namespace {name} because it is being terminated"
            );
            return Err(Refusal::forbidden(
                &kind.group,
                &kind.plural,
                target.name,
                cause,
            ));
        }
        Ok(())
    }

    /// A PUT. Also returns whether it created the object.
    pub fn replace(&mut self, target: Target, mut new: Value) -> Result<(Arc<Stored>, bool)> {
        check_name(target, &new)?;
        let old = self.store.find(target);
        if old.is_none() && !built_in::is_created_by_update(target.kind) {
            return Err(Refusal::not_found(target));
        }
        let uid = text(&new, "metadata.uid");
        let stored_uid = old
            .as_ref()
            .map_or("", |it| text(it.value(), "metadata.uid"));
        if !uid.is_empty() && uid != stored_uid {
            let cause = format!(
                "Precondition failed: UID in precondition: {uid}, UID in object meta: {stored_uid}"
            );
            return Err(Refusal::conflict(target, cause));
        }
        let Some(old) = old else {
            take(&mut new, "metadata.resourceVersion");
            return Ok((self.create(target, new)?, true));
        };
        let needs_version =
            built_in::update_needs_version(target.kind) && target.subresource != "scale";
        if needs_version && text(&new, "metadata.resourceVersion").is_empty() {
            let cause =
                "metadata.resourceVersion: Invalid value: 0: must be specified for an update";
            return Err(Refusal::invalid(target, cause));
        }
        Ok((self.update(target, &old, new)?, false))
    }

    /// Also returns whether it created the object.
    pub fn patch(
        &mut self,
        target: Target,
        how: Patch,
        patch: &Value,
    ) -> Result<(Arc<Stored>, bool)> {
        let old = match self.store.get(target) {
            Err(_) if how == Patch::Apply && target.subresource.is_empty() => {
                check_name(target, patch)?;
                return Ok((self.create(target, patch.clone())?, true));
            }
            old => old?,
        };
        let seen = match scale_paths(target) {
            Some(paths) => scale(paths, old.value()),
            None => Arc::unwrap_or_clone(old.value_as(target.kind)),
        };
        let new = how.apply(seen, patch);
        check_name(target, &new)?;
        Ok((self.update(target, &old, new)?, false))
    }

    fn update(&mut self, target: Target, old: &Arc<Stored>, sent: Value) -> Result<Arc<Stored>> {
        let version = text(&sent, "metadata.resourceVersion");
        if !version.is_empty() && ![0, old.version].contains(&parse_number(version)?) {
            return Err(Refusal::conflict(target, MODIFIED));
        }
        let mut new = changed(target, old.value(), sent)?;
        keep_system_fields(target, old.value(), &mut new)?;
        if target.kind.has_generation && differs_in_spec(target.kind, old.value(), &new) {
            next_generation(&mut new);
        }
        // Watchers never see the write that takes off the last finalizer.
        if old.is_deleting()
            && !built_in::has_finalizers(target.kind, &new)
            && number(&new, "metadata.deletionGracePeriodSeconds") == 0
        {
            self.remove(target.kind, old);
            return Ok(Stored::new(old.key.clone(), old.version, new));
        }
        Ok(self.save(target.kind, old, new))
    }

    /// A write that changes nothing keeps the version.
    pub fn save(&mut self, kind: &Kind, old: &Arc<Stored>, new: Value) -> Arc<Stored> {
        if new == **old.value() {
            old.clone()
        } else if self.dry_run {
            Stored::new(old.key.clone(), old.version, new)
        } else {
            self.store.put(kind, old.key.clone(), new, self.is_evicting)
        }
    }

    pub fn remove(&mut self, kind: &Kind, old: &Stored) {
        if !self.dry_run {
            self.store.remove(kind, &old.key, self.is_evicting);
        }
    }
}

fn generate_name(prefix: &str) -> Option<String> {
    let letters = b"bcdfghjklmnpqrstvwxz2456789";
    let suffix = (0..5).filter_map(|_| fastrand::choice(letters).map(|it| char::from(*it)));
    (!prefix.is_empty()).then(|| prefix.chars().take(58).chain(suffix).collect())
}

fn check_name(target: Target, object: &Value) -> Result<()> {
    match (text(object, "metadata.name"), target.name) {
        (sent, named) if sent == named => Ok(()),
        (sent, named) => Err(Refusal::bad_request(format!(
            "the name of the object ({sent}) does not match the name on the URL ({named})"
        ))),
    }
}

/// What is left of an object once the server has read it, pruned it and applied the defaults.
fn decode(target: Target, object: &mut Value) -> Result<()> {
    let kind = target.kind;
    drop_nulls(object);
    let namespace = if kind.is_namespaced {
        target.namespace
    } else {
        ""
    };
    for (path, wanted) in [
        ("apiVersion", &*kind.api_version),
        ("kind", &*kind.name),
        ("metadata.namespace", namespace),
    ] {
        match text(object, path) {
            sent if sent == wanted => {}
            sent if sent.is_empty() || wanted.is_empty() => set(object, path, wanted),
            sent => {
                let message = format!("{path} is {sent:?} in the object and {wanted:?} in the URL");
                return Err(Refusal::bad_request(message));
            }
        }
    }
    drop_empty(object, "metadata");
    kind.schema.apply(object);
    built_in::apply_defaults(kind, object);
    Ok(())
}

/// The object, with that part of what was sent which the subresource lets through.
fn changed(target: Target, old: &Value, mut sent: Value) -> Result<Value> {
    if let Some(paths) = scale_paths(target) {
        let mut new = old.clone();
        set(&mut new, &paths.wanted, number(&sent, "spec.replicas"));
        return Ok(new);
    }
    decode(target, &mut sent)?;
    copy(old, &mut sent, "apiVersion");
    match target.subresource {
        "status" if target.kind.is_custom => {
            let mut new = old.clone();
            *slot(&mut new, "status") = take(&mut sent, "status").unwrap_or_default();
            drop_nulls(&mut new);
            return Ok(new);
        }
        "status" => copy(old, &mut sent, "spec"),
        _ if target.kind.has_status => copy(old, &mut sent, "status"),
        _ => {}
    }
    Ok(sent)
}

fn keep_system_fields(target: Target, old: &Value, new: &mut Value) -> Result<()> {
    let (old, new) = (at(old, "metadata"), slot(new, "metadata"));
    let is_deleting = !at(old, "deletionTimestamp").is_null();
    for field in ["uid", "deletionTimestamp"] {
        let sent = text(new, field);
        if !sent.is_empty() && sent != text(old, field) && (field == "uid" || !is_deleting) {
            let cause = format!("metadata.{field}: Invalid value: {sent:?}: field is immutable");
            return Err(Refusal::invalid(target, cause));
        }
    }
    let is_added = |it: &Value| !items(old, "finalizers").contains(it);
    if is_deleting && items(new, "finalizers").iter().any(is_added) {
        let cause = "metadata.finalizers: Forbidden: no new finalizers can be added if the object is being deleted";
        return Err(Refusal::invalid(target, cause));
    }
    SYSTEM_FIELDS.iter().for_each(|it| copy(old, new, it));
    Ok(())
}

fn differs_in_spec(kind: &Kind, old: &Value, new: &Value) -> bool {
    let keys = [old, new]
        .into_iter()
        .filter_map(Value::as_object)
        .flatten();
    let mut keys = keys.map(|(key, _)| key.as_str());
    let counts = |key| key != "metadata" && !(key == "status" && kind.has_status);
    let annotations = "metadata.annotations";
    keys.any(|key| counts(key) && old.get(key) != new.get(key))
        || kind.built_in() == "Deployment" && at(old, annotations) != at(new, annotations)
}

pub fn next_generation(object: &mut Value) {
    if let Some(generation) = at(object, "metadata.generation").as_i64() {
        set(object, "metadata.generation", generation + 1);
    }
}

pub fn scale_paths(target: Target<'_>) -> Option<&ScalePaths> {
    (target.kind.scale.as_ref()).filter(|_| target.subresource == "scale")
}

/// The object as its `scale` subresource shows it.
pub fn scale(paths: &ScalePaths, object: &Value) -> Value {
    let mut scale = json!({
        "apiVersion": "autoscaling/v1",
        "kind": "Scale",
        "spec": { "replicas": Some(number(object, &paths.wanted)).filter(|it| *it != 0) },
        "status": { "replicas": number(object, &paths.actual), "selector": at(object, &paths.selector) },
    });
    for field in [
        "name",
        "namespace",
        "uid",
        "resourceVersion",
        "creationTimestamp",
    ] {
        copy(at(object, "metadata"), slot(&mut scale, "metadata"), field);
    }
    drop_nulls(&mut scale);
    scale
}
