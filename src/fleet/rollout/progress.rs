//! How far a rollout has come, and what it waits for.

use serde::Serialize;

use super::{Halt, Rollout, Unseen};
use crate::fleet::machine_set::SetSpec;
use crate::fleet::member::Member;
use crate::model::Time;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Progress {
    pub state: State,
    pub message: String,
    pub replicas: usize,
    /// Those that are available, and are not to be replaced.
    pub updated: usize,
    /// Those that are still to be replaced.
    pub outdated: usize,
    /// Those of the template that have no Ready Node.
    pub starting: usize,
    pub deleting: usize,
    /// How many the set is short of its replicas.
    pub lacking: usize,
    /// When the next deadline passes.
    #[serde(skip)]
    pub changes_at: Option<Time>,
}

/// Each is also the reason of the set's condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, derive_more::Display)]
pub enum State {
    RollingOut,
    Paused,
    Held,
    /// Nothing more will happen until a Machine comes up or goes, or the template changes.
    Stalled,
    Complete,
}

impl Rollout {
    pub fn progress(&self, spec: &SetSpec, staying: &[&Member]) -> Progress {
        let (is_underway, deadline) = (self.is_underway(), self.strategy.deadline);
        let current = (staying.iter().copied()).filter(|it| !self.standing(it).outdated);
        // With nothing left to replace, a Node that has worked is a health check's business.
        let starting = (current.clone().filter(|it| !self.standing(it).available))
            .filter(|it| is_underway || it.node.is_none());
        let (stuck, coming): (Vec<_>, Vec<_>) = starting.partition(|it| self.is_stuck(it));
        let due = |it: &Member| it.meta.deleted.unwrap_or(self.now) + deadline;
        let leaving = self.leaving.iter().filter(|_| is_underway);
        let (overdue, going): (Vec<_>, Vec<_>) = leaving.partition(|it| due(it) <= self.now);
        let plan = self.plan(spec, staying, Unseen::default());
        let is_moving = plan.create + plan.delete.len() + coming.len() + going.len() > 0;
        let deadlines = coming.iter().map(|it| self.standing(it).since + deadline);
        let at_risk = staying.iter().filter_map(|it| self.at_risk_from(it));
        let deadlines = deadlines.chain(at_risk.filter(|it| is_underway && *it > self.now));
        let mut progress = Progress {
            state: State::RollingOut,
            message: String::new(),
            replicas: spec.replicas,
            updated: (current.clone().filter(|it| self.standing(it).available)).count(),
            outdated: staying.len() - current.count(),
            starting: stuck.len() + coming.len(),
            deleting: overdue.len() + going.len(),
            lacking: spec.replicas.saturating_sub(staying.len()),
            changes_at: deadlines.chain(going.iter().map(|it| due(it))).min(),
        };
        let (counts, patience) = (progress.counts(), humantime::format_duration(deadline));
        let not_up = first(&stuck).map(|(machine, more)| {
            let why = match (&machine.trouble, machine.node.is_some()) {
                (Some(trouble), _) => format!("{trouble:.500}"),
                (None, true) => format!("its Node has not been Ready for {patience}"),
                (None, false) => format!("no Node has joined in {patience}"),
            };
            let name = &machine.meta.key.name;
            format!("Machine {name}{more} did not come up: {why}. Correct or undo the edit, or delete the Machine to try again")
        });
        let not_gone = first(&overdue).map(|(machine, more)| {
            let name = &machine.meta.key.name;
            format!("Machine {name}{more} did not go in {patience}; `drover explain {name}` says what holds it")
        });
        let obstacle = not_up.or(not_gone).filter(|_| !is_moving);
        (progress.state, progress.message) = match (self.halt.filter(|_| is_underway), obstacle) {
            (Some(Halt::Paused), _) => {
                let remedy = "`drover rollout resume` lets it go on";
                (State::Paused, format!("{counts}; {remedy}"))
            }
            (Some(Halt::Held(what)), _) => {
                let cause = format!("an operator has put {what} on hold");
                (State::Held, format!("{counts}; {cause}"))
            }
            (None, Some(obstacle)) => (State::Stalled, obstacle),
            (None, None) if is_underway => (State::RollingOut, counts),
            (None, None) => (State::Complete, "No Machine is left to replace".to_owned()),
        };
        progress
    }
}

impl Progress {
    pub fn counts(&self) -> String {
        format!(
            "{} of {} Machines are updated: {} not ready, {} being deleted, {} still to replace",
            self.updated, self.replicas, self.starting, self.deleting, self.outdated
        )
    }
}

/// The first by name, so that the message stays the same, and words for the rest.
fn first<'m>(all: &[&'m Member]) -> Option<(&'m Member, String)> {
    let first = all.iter().min_by_key(|it| &it.meta.key.name)?;
    let more = (all.len() > 1).then(|| format!(" (and {} more)", all.len() - 1));
    Some((first, more.unwrap_or_default()))
}
