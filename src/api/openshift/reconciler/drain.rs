//! OpenShift's drain: the preDrain hooks, then each Node in turn, shown in the condition `Drained`.

use super::deletion::Deletion;
use super::patch::Patch;
use super::{At, Link, OpenshiftReconciler, SOURCE};
use crate::api::openshift::condition::Wanted;
use crate::api::openshift::machine::Hook;
use crate::api::{Absence, World};
use crate::lifecycle::{DrainStep, Drains, Presence};
use crate::model::{Blocked, Event, Time};
use crate::node::{LinkedNode, Node};

pub const DRAINED: &str = "Drained";
pub const SKIP_DRAIN_ANNOTATION: &str = "machine.openshift.io/exclude-node-draining";
const FINISHED: &str = "Drain finished successfully";
const SKIPPED: &str = "Node drain skipped";

impl OpenshiftReconciler {
    /// Returns whether no Node in memory is left to drain.
    pub(super) fn drain<W: World>(
        &self,
        deletion: &mut Deletion,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) -> bool {
        let (machine, drains) = (at.machine, &mut deletion.drains);
        let stored = machine
            .status
            .conditions
            .get(DRAINED)
            .filter(|it| it.status == "True");
        if stored.is_some()
            && self
                .vm
                .as_ref()
                .is_some_and(|vm| *vm.presence() == Presence::Gone)
        {
            return true;
        }
        let found = self.vm.as_ref().map(|vm| vm.found_since(deletion.seen));
        let mut nodes = at.world.nodes_at_stake(&found.unwrap_or_default());
        let had_none = nodes.is_empty();
        nodes.retain(|node| !drains.is_done(&node.uid));
        if is_skipped(at) || (had_none && !draft.has_node()) {
            for node in nodes {
                drains.finish(&node.uid);
                let message = format!(
                    "Node {} goes undrained, as {SKIP_DRAIN_ANNOTATION} asks",
                    node.name
                );
                draft.step.note = Some(message);
            }
            return stored.is_some() || finish(draft, "DrainSkipped", SKIPPED);
        }
        let node = match nodes.first() {
            None if stored.is_some() => return true,
            node => node,
        };
        // A drain that has ended is not repeated, unless a budget may guard a pod that came since.
        let has_ended = stored.is_some_and(|stored| stored.message != SKIPPED);
        if let Some(node) = node.filter(|node| has_ended && node.cordoned)
            && drains
                .current
                .as_ref()
                .is_none_or(|drain| drain.is_dry_run() && drain.obstacle().is_none())
        {
            return recheck(node, drains, at, draft) && self.drain(deletion, at, draft);
        }
        if stored.is_some() {
            draft.set(
                DRAINED,
                Wanted::warning("DrainReopened", "A Node has pods to evict"),
            );
        }
        if !machine.hooks.pre_drain.is_empty() && (node.is_some() || had_none) {
            pause(drains, draft);
            let blocked = waiting_for("preDrain", &machine.hooks.pre_drain);
            draft.block(blocked, Some((SOURCE, "DrainBlocked")));
            return false;
        }
        match node {
            Some(node) if machine.status.phase == "Deleting" => {
                return evict(node, drains, at, draft) && self.drain(deletion, at, draft);
            }
            None if !had_none => return finish(draft, "DrainSucceeded", FINISHED),
            // A Node that has vanished counts as drained.
            None if matches!(self.link, Link::NoNode) => {
                match are_nodes_listed(deletion.seen, at) {
                    Ok(()) => return finish(draft, "DrainSucceeded", FINISHED),
                    Err(doubt) => doubt.show(draft),
                }
            }
            _ => draft.keep_blocked(),
        }
        false
    }
}

/// Returns whether this Node's drain has ended, as does `evict`.
fn recheck<W: World>(
    node: &LinkedNode,
    drains: &mut Drains,
    at: &At<'_, W>,
    draft: &mut Patch<'_>,
) -> bool {
    let drain = drains.of(node, true);
    match drain.advance(at.now, &at.policy.drain, at.now) {
        DrainStep::Pass(state) => draft.step.drain = Some(state),
        DrainStep::Wait(_) => {}
        DrainStep::Finished | DrainStep::DeadlinePassed => {
            if let Some(message) = drain.leftovers() {
                draft.step.warn(SOURCE, "DrainIncomplete", message);
            }
            drains.finish(&node.uid);
        }
    }
    draft.keep_blocked();
    drains.is_done(&node.uid)
}

fn evict<W: World>(
    node: &LinkedNode,
    drains: &mut Drains,
    at: &At<'_, W>,
    draft: &mut Patch<'_>,
) -> bool {
    let (machine, policy) = (at.machine, &at.policy.drain);
    if !at.world.may_drain() {
        pause(drains, draft);
        draft.block(Blocked::DrainCap, None);
        return false;
    }
    let stored = Drains::stored_start(&machine.annotations, machine.meta.deleted);
    let started = drains.start(stored, machine.meta.deleted, at.now);
    let unstored = drains
        .start_to_store(stored)
        .filter(|_| policy.deadline.is_some());
    let drain = drains.of(node, false);
    if !drain.has_begun() {
        let message = format!("Draining Node {}", node.name);
        draft
            .step
            .events
            .push(Event::normal(SOURCE, "DrainProceeds", message));
    }
    let warning = match drain.advance(started, policy, at.now) {
        DrainStep::Finished => drain.leftovers().map(|left| ("DrainIncomplete", left)),
        DrainStep::DeadlinePassed => {
            let obstacle = drain.obstacle().unwrap_or("pods are still terminating");
            let message = format!(
                "The drain of Node {} ended at its deadline: {obstacle}",
                node.name
            );
            Some(("DrainDeadlinePassed", message))
        }
        step => {
            match step {
                DrainStep::Pass(state) => draft.step.drain = Some(state),
                DrainStep::Wait(Some(until)) => draft.wake_by(until),
                _ => {}
            }
            show(drain.obstacle(), at, draft);
            if let Some(started) = unstored.filter(|_| drain.obstacle().is_some()) {
                draft.annotate(Drains::STARTED, &started);
            }
            return false;
        }
    };
    if let Some((reason, message)) = warning {
        draft.step.warn(SOURCE, reason, message);
    }
    drains.finish(&node.uid);
    true
}

fn show<W: World>(obstacle: Option<&str>, at: &At<'_, W>, draft: &mut Patch<'_>) {
    match obstacle {
        Some(obstacle) => {
            if draft.set(DRAINED, Wanted::warning("DrainError", obstacle)) {
                draft.on_status(Event::normal(SOURCE, "DrainRequeued", obstacle));
            }
            draft.block(Blocked::Drain(obstacle.to_owned()), None);
        }
        None if at.machine.status.conditions.get(DRAINED).is_some() => draft.keep_blocked(),
        None => {}
    }
}

pub fn is_skipped<W: World>(at: &At<'_, W>) -> bool {
    at.machine.annotations.contains_key(SKIP_DRAIN_ANNOTATION)
}

pub fn pause(drains: &mut Drains, draft: &mut Patch<'_>) {
    drains.pause();
    draft.drop_annotation(Drains::STARTED);
}

/// Why the Nodes in memory may not be all: `None` while they are being listed.
pub struct Doubt(Option<String>);

impl Doubt {
    pub fn show(self, draft: &mut Patch<'_>) {
        match self.0 {
            Some(reason) => draft.block(Blocked::Drain(reason), None),
            None => draft.keep_blocked(),
        }
    }
}

pub fn are_nodes_listed<W: World>(since: Time, at: &At<'_, W>) -> Result<(), Doubt> {
    match at.world.confirm_all::<Node>(since) {
        Absence::Confirmed => Ok(()),
        Absence::Loading => Err(Doubt(None)),
        Absence::Doubtful(reason) => Err(Doubt(Some(reason))),
    }
}

fn finish(draft: &mut Patch<'_>, reason: &'static str, message: &str) -> bool {
    draft.set(DRAINED, Wanted::because("True", "", message));
    draft.on_status(Event::normal(SOURCE, reason, message));
    true
}

pub fn waiting_for(stage: &str, hooks: &[Hook]) -> Blocked {
    let each: Vec<_> = hooks
        .iter()
        .map(|hook| format!("{} (owner {})", hook.name, hook.owner))
        .collect();
    Blocked::Hook(format!(
        "waiting for {stage} hooks to be removed: {}",
        each.join(", ")
    ))
}
