//! Conditions, as the Machine API and its providers write them.

use serde::{Deserialize, Serialize};

use crate::model::{Shared, Text, Time};

/// Most Machines' conditions differ only in their times, and share the rest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Deref)]
#[serde(from = "Wire", into = "Wire")]
pub struct Condition {
    #[deref(forward)]
    wire: Shared<Wire>,
    pub last_transition_time: Option<Time>,
    pub last_probe_time: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Wire {
    #[serde(rename = "type")]
    pub kind: Text,
    pub status: Text,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub severity: Text,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub reason: Text,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub message: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_transition_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_probe_time: Option<Time>,
}

impl From<Wire> for Condition {
    fn from(mut wire: Wire) -> Self {
        Self {
            last_transition_time: wire.last_transition_time.take(),
            last_probe_time: wire.last_probe_time.take(),
            wire: Shared::new(wire),
        }
    }
}

impl From<Condition> for Wire {
    fn from(condition: Condition) -> Self {
        Self {
            last_transition_time: condition.last_transition_time,
            last_probe_time: condition.last_probe_time,
            ..Self::clone(&condition)
        }
    }
}

/// A condition to be set.
#[derive(Clone, Copy, Default)]
pub struct Wanted<'a> {
    pub status: &'a str,
    pub severity: &'a str,
    pub reason: &'a str,
    pub message: &'a str,
}

impl<'a> Wanted<'a> {
    pub const TRUE: Self = Self::because("True", "", "");

    pub const fn because(status: &'a str, reason: &'a str, message: &'a str) -> Self {
        Self {
            status,
            severity: "",
            reason,
            message,
        }
    }

    /// False, with severity Warning.
    pub const fn warning(reason: &'a str, message: &'a str) -> Self {
        Self {
            severity: "Warning",
            ..Self::because("False", reason, message)
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Conditions(Box<[Condition]>);

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind)
    }

    pub fn is_true(&self, kind: &str) -> bool {
        self.get(kind).is_some_and(|it| it.status == "True")
    }

    pub fn has_reason(&self, kind: &str, reason: &str) -> bool {
        self.get(kind).is_some_and(|it| it.reason == reason)
    }

    /// Returns the condition if this changed it. The transition time moves only with the status.
    pub fn set(&mut self, kind: &str, wanted: Wanted<'_>, now: Time) -> Option<&mut Condition> {
        let alike = self.get(kind).filter(|old| old.status == wanted.status);
        if alike.is_some_and(|old| old.reason == wanted.reason && old.message == wanted.message) {
            return None;
        }
        let new = Wire {
            kind: Text::new(kind),
            status: Text::new(wanted.status),
            severity: Text::new(wanted.severity),
            reason: Text::new(wanted.reason),
            message: Text::new(wanted.message),
            last_transition_time: alike.and_then(|old| old.last_transition_time).or(Some(now)),
            last_probe_time: None,
        };
        self.0 = self.others(kind).chain([new.into()]).collect();
        self.0.sort_by_key(|condition| condition.kind.clone());
        self.0.iter_mut().find(|condition| condition.kind == kind)
    }

    /// Gives back its transition time to a condition that was set one way and then the other.
    pub fn keep_times_of(&mut self, stored: &Self) {
        for condition in &mut self.0 {
            let old = stored.get(&condition.kind);
            if let Some(old) = old.filter(|old| old.status == condition.status) {
                condition.last_transition_time = old.last_transition_time;
            }
        }
    }

    pub fn remove(&mut self, kind: &str) {
        if self.get(kind).is_some() {
            self.0 = self.others(kind).collect();
        }
    }

    fn others(&self, kind: &str) -> impl Iterator<Item = Condition> {
        self.0.iter().filter(move |it| it.kind != kind).cloned()
    }
}
