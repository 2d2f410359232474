//! What one step wants changed on its Machine. It becomes at most one write, and none if it is empty.

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::fleet::brake::RELEASE_ANNOTATION;
use crate::lifecycle::Intent;
use crate::model::{Address, Event, Object, Sabotage, Text, Time, Write};

/// An object that stands for one VM.
pub trait Managed: Object {
    const FINALIZER: &str;

    fn finalizers(&self) -> &[Text];

    fn intent(&self) -> Option<&Intent>;

    fn has_finalizer(&self) -> bool {
        self.finalizers().iter().any(|each| each == Self::FINALIZER)
    }

    fn foreign_finalizers(&self) -> Vec<Text> {
        let all = self.finalizers().iter();
        Vec::from_iter(all.filter(|each| *each != Self::FINALIZER).cloned())
    }
}

/// Each API adds the methods that set its own fields.
pub struct Patch<'a, M> {
    pub machine: &'a M,
    pub now: Time,
    /// Sent once the metadata and spec are stored.
    pub events: Vec<Event>,
    pub status: Map<String, Value>,
    /// Sent once the status is stored.
    pub status_events: Vec<Event>,
    object: Map<String, Value>,
}

impl<'a, M: Managed> Patch<'a, M> {
    pub fn new(machine: &'a M, now: Time) -> Self {
        Self {
            machine,
            now,
            events: Vec::new(),
            status: Map::new(),
            status_events: Vec::new(),
            object: Map::new(),
        }
    }

    pub fn set(&mut self, path: &[&str], value: impl Serialize) {
        put(&mut self.object, path, json!(value));
    }

    pub fn set_status(&mut self, path: &[&str], value: impl Serialize) {
        put(&mut self.status, path, json!(value));
    }

    /// Sets a field of the status, if it has changed.
    pub fn update_status<T: PartialEq + Serialize>(&mut self, path: &[&str], old: &T, new: &T) {
        if old != new {
            self.set_status(path, new);
        }
    }

    /// `None` removes it.
    pub fn annotate(&mut self, key: &str, value: Option<&str>) {
        if Sabotage::ReleaseStays.is_on() && key == RELEASE_ANNOTATION {
            return;
        }
        self.set(&["metadata", "annotations", key], value);
    }

    /// The intent goes in the same write. Whatever is already so is left out.
    pub fn add_finalizer(&mut self, intent: Option<Intent>) {
        if !self.machine.has_finalizer() {
            let all = [self.machine.finalizers(), &[M::FINALIZER.into()]].concat();
            self.set(&["metadata", "finalizers"], all);
        }
        if let Some(intent) = intent.filter(|intent| self.machine.intent() != Some(intent)) {
            self.annotate(Intent::ANNOTATION, Some(&intent.annotation()));
        }
    }

    pub fn remove_finalizer(&mut self) {
        if self.machine.has_finalizer() {
            let others = self.machine.foreign_finalizers();
            self.set(&["metadata", "finalizers"], others);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.object.is_empty() && self.status.is_empty()
    }

    /// The object goes before its status: a phase must never be stored ahead of the providerID.
    pub fn into_write(self) -> Option<Write> {
        let (to_status, patch, events) = match self.object.is_empty() {
            _ if self.is_empty() => return None,
            true => (true, json!({"status": self.status}), self.status_events),
            false => (false, self.object.into(), self.events),
        };
        Some(Write {
            to_status,
            patch,
            events,
        })
    }
}

fn put(fields: &mut Map<String, Value>, path: &[&str], value: Value) {
    match path {
        [] => {}
        [key] => drop(fields.insert((*key).to_owned(), value)),
        [key, rest @ ..] => {
            if let Value::Object(inner) = fields.entry(*key).or_insert(json!({})) {
                put(inner, rest, value);
            }
        }
    }
}

/// Another controller's order is as good as ours.
pub fn update_addresses(stored: &mut Box<[Address]>, new: Vec<Address>) {
    let covers = |one: &[Address], other: &[Address]| other.iter().all(|each| one.contains(each));
    if !covers(&new, stored) || !covers(stored, &new) {
        *stored = new.into();
    }
}
