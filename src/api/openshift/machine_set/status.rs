//! A MachineSet's status, and the Events that go with its changes.

use itertools::Itertools;
use serde::Deserialize;
use serde_json::json;

use super::drift::Drift;
use super::object::{MachineSet, SOURCE, Status};
use super::survey::Refusal;
use crate::api::openshift::condition::{Conditions, Wanted};
use crate::api::openshift::set_options::ROLLING_OUT;
use crate::fleet::machine_set::Tally;
use crate::fleet::rollout::{Progress, State};
use crate::model::{Event, Fault, Time, Write};

const DRIFTED: &str = "Drifted";
const FALLBACKS_VALID: &str = "FallbackTypesValid";
const MAX_FIELDS_NAMED: usize = 10;

/// What a pass has found out about a set that is neither paused nor invalid.
pub struct Observation<'a> {
    pub tally: Tally,
    /// `None` leaves drover's own conditions as they are.
    pub drift: Option<Drift<'a>>,
    pub rollout: Result<Option<Progress>, Refusal>,
}

/// The conditions that were last written, if the CRD has dropped them, as OpenShift's did up to
/// 4.16. They stand in for the stored ones, or they would be written again without end.
#[derive(Default)]
pub struct Pruned(Conditions);

impl Pruned {
    pub fn note(&mut self, write: &Write, stored: &MachineSet) {
        if let Some(sent) = write.patch.pointer("/status/conditions") {
            let is_pruned = stored.status.conditions == Conditions::default();
            let sent = Conditions::deserialize(sent).ok().filter(|_| is_pruned);
            self.0 = sent.unwrap_or_default();
        }
    }

    fn fill_in(&self, stored: &Status) -> Status {
        let mut status = stored.clone();
        if status.conditions == Conditions::default() {
            status.conditions = self.0.clone();
        }
        status
    }
}

impl MachineSet {
    pub fn status_write(
        &self,
        seen: Option<Observation<'_>>,
        pruned: &Pruned,
        now: Time,
    ) -> Option<Write> {
        let stored = pruned.fill_in(&self.status);
        let (mut status, mut events) = (stored.clone(), Vec::new());
        if let Some(api) = &self.authority {
            let (paused, severity, reason) = match self.is_paused() {
                true => ("True", "", "AuthoritativeAPINotMachineAPI"),
                false => ("False", "Info", "AuthoritativeAPIMachineAPI"),
            };
            let message = format!("The authoritative API is {api}");
            let mut wanted = Wanted::because(paused, reason, &message);
            wanted.severity = severity;
            status.conditions.set("Paused", wanted, now);
            status.authoritative_api = Some(api.clone());
        }
        if !self.is_paused() {
            let problem = self.spec.as_ref().err().map(|faults| Fault::list(faults));
            let news = problem.as_ref().filter(|_| problem != status.error_message);
            events.extend(news.map(|problem| Event::warning(SOURCE, "ReconcileError", problem)));
            status.error_reason = problem.as_ref().map(|_| "InvalidConfiguration".into());
            status.error_message = problem;
            status.observed_generation = self.generation;
        }
        if let Some(Observation {
            tally,
            drift,
            rollout,
        }) = seen
        {
            status.replicas = tally.replicas as i64;
            status.fully_labeled_replicas = tally.fully_labeled as i64;
            status.ready_replicas = tally.ready as i64;
            status.available_replicas = tally.available as i64;
            if let Some(drift) = drift {
                self.show_drift(&mut status.conditions, &drift, tally.replicas, now);
                events.extend(show_rollout(&mut status.conditions, rollout, now));
            }
        }
        if status == stored {
            return None;
        }
        status.label_selector = self.spec.iter().map(|it| it.selector.to_string()).collect();
        Some(Write {
            to_status: true,
            patch: json!({"status": status}),
            events,
        })
    }

    fn show_drift(&self, conditions: &mut Conditions, drift: &Drift<'_>, size: usize, now: Time) {
        let fields = drift.fields.iter().take(MAX_FIELDS_NAMED).join(", ");
        let (status, reason, message) = match (self.template_faults(), drift.count) {
            (Some(faults), _) => ("Unknown", "InvalidTemplate", faults),
            // With no count, as that would change with the replicas.
            (None, 0) => (
                "False",
                "UpToDate",
                "0 Machines differ from the template".to_owned(),
            ),
            (None, count) => (
                "True",
                "TemplateChanged",
                format!("{count} of {size} Machines differ from the template, in {fields}"),
            ),
        };
        conditions.set(DRIFTED, Wanted::because(status, reason, &message), now);
    }

    /// `verdict` has the warnings of a list that is in use, or else why it is not.
    pub fn fallbacks_write(
        &self,
        verdict: Option<Result<Vec<Fault>, Fault>>,
        pruned: &Pruned,
        now: Time,
    ) -> Option<Write> {
        let stored = pruned.fill_in(&self.status).conditions;
        let (mut conditions, mut events) = (stored.clone(), Vec::new());
        let verdict = verdict.map(|verdict| match verdict {
            Ok(warnings) if warnings.is_empty() => ("True", "Valid", String::new()),
            Ok(warnings) => ("False", "UnfitType", Fault::list(&warnings)),
            Err(fault) => ("False", "InvalidAnnotation", fault.to_string()),
        });
        match verdict {
            None => conditions.remove(FALLBACKS_VALID),
            Some(("True", reason, _)) => {
                _ = conditions.set(FALLBACKS_VALID, Wanted::because("True", reason, ""), now)
            }
            Some((_, reason, message)) => {
                conditions.set(FALLBACKS_VALID, Wanted::warning(reason, &message), now);
                events.push(Event::warning(SOURCE, "FallbackTypes", message));
            }
        }
        (conditions != stored).then(|| Write {
            to_status: true,
            // The CRD requires the count.
            patch: json!({"status": {"conditions": conditions, "replicas": self.status.replicas}}),
            events,
        })
    }
}

/// Returns the Event for a change of state.
fn show_rollout(
    conditions: &mut Conditions,
    rollout: Result<Option<Progress>, Refusal>,
    now: Time,
) -> Option<Event> {
    let (reason, message, state) = match rollout {
        Ok(None) => {
            conditions.remove(ROLLING_OUT);
            return None;
        }
        Ok(Some(it)) => (it.state.to_string(), it.message, Some(it.state)),
        Err(it) => (it.reason.to_owned(), it.message, None),
    };
    let before = conditions.get(ROLLING_OUT).map(|it| it.reason.clone());
    let (wanted, event) = match state {
        Some(State::RollingOut) => (Wanted::because("True", &reason, &message), "RollingOut"),
        Some(State::Paused | State::Held) => {
            (Wanted::because("False", &reason, &message), "RolloutPaused")
        }
        Some(State::Complete) => (
            Wanted::because("False", &reason, &message),
            "RolloutComplete",
        ),
        Some(State::Stalled) => (Wanted::warning(&reason, &message), "RolloutStalled"),
        None => (Wanted::warning(&reason, &message), "RolloutRefused"),
    };
    conditions.set(ROLLING_OUT, wanted, now);
    let is_news = before.map_or(state != Some(State::Complete), |it| it != reason);
    is_news.then(|| Event {
        warning: !wanted.severity.is_empty(),
        ..Event::normal(SOURCE, event, &message)
    })
}
