//! Conditions, as the Machine API and its providers write them.

use serde::{Deserialize, Serialize};

use crate::model::{Text, Time};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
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
    pub last_transition_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_probe_time: Option<Time>,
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
pub struct Conditions(Vec<Condition>);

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
        let new = Condition {
            kind: Text::new(kind),
            status: Text::new(wanted.status),
            severity: Text::new(wanted.severity),
            reason: Text::new(wanted.reason),
            message: Text::new(wanted.message),
            last_transition_time: alike.and_then(|old| old.last_transition_time).or(Some(now)),
            last_probe_time: None,
        };
        self.remove(kind);
        self.0.push(new);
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
        self.0.retain(|condition| condition.kind != kind);
    }

    pub fn shrink_to_fit(&mut self) {
        self.0.shrink_to_fit();
    }
}
