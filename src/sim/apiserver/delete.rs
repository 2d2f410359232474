//! Deletes: at once, after the finalizers, or after a pod's grace period.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use super::built_in::{add_finalizer, has_finalizers, has_finished};
use super::json::{at, now, number, set, take, text};
use super::kinds::Target;
use super::refusal::{Refusal, Result};
use super::stored::Stored;
use super::write::{Writer, next_generation};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeleteOptions {
    pub grace_period_seconds: Option<u32>,
    pub preconditions: Option<Preconditions>,
    pub propagation_policy: Option<String>,
    pub dry_run: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Preconditions {
    uid: Option<String>,
    resource_version: Option<String>,
}

impl DeleteOptions {
    pub fn is_dry_run(&self) -> bool {
        self.dry_run.as_ref().is_some_and(|it| !it.is_empty())
    }

    pub fn check(&self, target: Target, object: &Value) -> Result<()> {
        let Some(it) = &self.preconditions else {
            return Ok(());
        };
        for (name, wanted, path) in [
            ("UID", &it.uid, "metadata.uid"),
            (
                "ResourceVersion",
                &it.resource_version,
                "metadata.resourceVersion",
            ),
        ] {
            let stored = text(object, path);
            if let Some(wanted) = wanted.as_ref().filter(|it| *it != stored) {
                let cause = format!(
                    "the {name} in the precondition ({wanted}) does not match the {name} in record ({stored})"
                );
                return Err(Refusal::conflict(target, cause));
            }
        }
        Ok(())
    }
}

impl Writer<'_> {
    /// Returns the object as it was last stored, and whether it is gone.
    pub fn delete(
        &mut self,
        target: Target,
        options: &DeleteOptions,
    ) -> Result<(Arc<Stored>, bool)> {
        self.dry_run |= options.is_dry_run();
        let (kind, old) = (target.kind, self.store.get(target)?);
        options.check(target, old.value())?;
        let mut new = old.to_value();
        match options.propagation_policy.as_deref() {
            Some("Foreground") => add_finalizer(&mut new, "foregroundDeletion"),
            Some("Orphan") => add_finalizer(&mut new, "orphan"),
            _ => {}
        }
        let (is_pod, is_held) = (kind.built_in() == "Pod", has_finalizers(kind, &new));
        let grace = if is_pod { grace(&old, options) } else { 0 };
        // Even a pod that goes at once is marked first.
        if is_pod || is_held {
            mark(&mut new, grace);
        }
        if kind.built_in() == "Namespace" {
            take(&mut new, "metadata.deletionGracePeriodSeconds");
            set(&mut new, "status.phase", "Terminating");
        }
        let (last, is_gone) = (self.save(kind, &old, new), !is_held && grace == 0);
        if !is_gone || self.dry_run {
            return Ok((last, is_gone));
        }
        self.remove(kind, &last);
        Ok((last.deleted_at(self.store.revision), true))
    }
}

/// A second delete can only shorten it.
fn grace(pod: &Stored, options: &DeleteOptions) -> i64 {
    let (asked, spec) = (options.grace_period_seconds.map(i64::from), pod.value());
    match at(spec, "metadata.deletionGracePeriodSeconds").as_i64() {
        Some(given) => asked.unwrap_or(given).min(given),
        None if text(spec, "spec.nodeName").is_empty() || has_finished(spec) => 0,
        None => asked.unwrap_or_else(|| number(spec, "spec.terminationGracePeriodSeconds")),
    }
}

/// The `deletionTimestamp` is when the grace period ends.
fn mark(object: &mut Value, grace: i64) {
    let given = number(object, "metadata.deletionGracePeriodSeconds");
    let ends = match text(object, "metadata.deletionTimestamp").parse::<Timestamp>() {
        Ok(_) if grace == given => return,
        Ok(ends) => {
            let sooner = ends.checked_sub(SignedDuration::from_secs(given.saturating_sub(grace)));
            now().max(sooner.unwrap_or(ends).into())
        }
        Err(_) => {
            next_generation(object);
            now() + Duration::from_secs(grace.unsigned_abs())
        }
    };
    set(object, "metadata.deletionTimestamp", ends.to_string());
    set(object, "metadata.deletionGracePeriodSeconds", grace);
}
