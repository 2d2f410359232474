//! OpenShift's drain: the preDrain hooks, then each Node in turn, shown in the condition `Drained`.

use itertools::Itertools;

use super::status::EventKind;
use super::{Link, Reconcile, SOURCE};
use crate::api::Lister;
use crate::api::openshift::condition::Wanted;
use crate::api::openshift::machine::{DRAINED, Hook, SKIP_DRAIN_ANNOTATION};
use crate::lifecycle::{Drain, DrainStep, Drains};
use crate::model::{Blocked, Event, Sabotage, Time};
use crate::node::{LinkedNode, Node};

const FINISHED: (&str, &str) = ("DrainSucceeded", "Drain finished successfully");
/// The condition has no reason when it is true, so only this message tells the two apart.
const SKIPPED: (&str, &str) = ("DrainSkipped", "Node drain skipped");

impl<W: Lister> Reconcile<'_, W> {
    /// Returns whether no Node in memory is left to drain. The deletion was `seen` at that time.
    pub(super) fn drain(&mut self, drains: &mut Drains, seen: Time) -> bool {
        let (machine, lister) = (self.machine, self.at.lister);
        let stored = machine.status.conditions.get(DRAINED);
        let stored = stored.filter(|it| it.status == "True");
        if stored.is_some() && self.provisioner.is_gone() {
            return true;
        }
        let found = self.provisioner.vm().map(|vm| vm.found_since(seen));
        let mut nodes = lister.nodes_at_stake(&found.unwrap_or_default());
        let had_none = nodes.is_empty();
        nodes.retain(|node| !drains.is_done(&node.uid));
        let is_nodeless = (had_none && !self.status.has_node())
            || (Sabotage::UnlinkedSkipsDrain.is_on() && machine.status.node_ref.is_none());
        if machine.skips_drain() || is_nodeless {
            for LinkedNode { name, uid, .. } in nodes {
                drains.finish(&uid);
                let note = format!("Node {name} goes undrained, as {SKIP_DRAIN_ANNOTATION} asks");
                self.step.note = Some(note);
            }
            return stored.is_some() || self.end_drain(SKIPPED);
        }
        let node = nodes.first();
        if let Some(stored) = stored {
            let Some(node) = node else { return true };
            // A drain that has ended is not repeated, unless a budget may guard a pod that came since.
            let is_clear = |drain: &Drain| drain.is_dry_run() && drain.obstacle().is_none();
            let has_ended = stored.message != SKIPPED.1 && node.cordoned;
            if has_ended && drains.current.as_ref().is_none_or(is_clear) {
                return self.recheck(node, drains) && self.drain(drains, seen);
            }
            let reopened = Wanted::warning("DrainReopened", "A Node has pods to evict");
            self.status.set(DRAINED, reopened);
        }
        let hooks = waiting_for("preDrain", &machine.hooks.pre_drain);
        match (node, hooks) {
            (None, _) if !had_none => return self.end_drain(FINISHED),
            (_, Some(hooks)) => self.pause(drains, hooks, Some((SOURCE, "DrainBlocked"))),
            (Some(node), _) if machine.status.phase == "Deleting" => {
                return self.evict(node, drains) && self.drain(drains, seen);
            }
            // A Node that has vanished counts as drained.
            (None, _) if matches!(self.memory.link, Link::NoNode) => {
                return self.is_confirmed(lister.confirm_all::<Node>(seen))
                    && self.end_drain(FINISHED);
            }
            _ => self.status.keep_blocked(),
        }
        false
    }

    /// Returns whether this Node's drain has ended, as does `evict`.
    fn recheck(&mut self, node: &LinkedNode, drains: &mut Drains) -> bool {
        let (drain, now) = (drains.of(node, true), self.at.now);
        match drain.advance(now, &self.at.policy.drain, now) {
            DrainStep::Pass(state) => self.step.drain = Some(state),
            DrainStep::Wait(_) => {}
            DrainStep::Finished | DrainStep::DeadlinePassed => {
                self.step.warn_of_leftovers(SOURCE, drain);
                drains.finish(&node.uid);
            }
        }
        self.status.keep_blocked();
        drains.is_done(&node.uid)
    }

    fn evict(&mut self, node: &LinkedNode, drains: &mut Drains) -> bool {
        let (machine, policy, now) = (self.machine, &self.at.policy.drain, self.at.now);
        if !self.at.lister.may_drain() {
            self.pause(drains, Blocked::DrainCap, None);
            return false;
        }
        let stored = Drains::stored_start(&machine.annotations, machine.meta.deleted);
        let started = drains.start(stored, machine.meta.deleted, now);
        let unstored = policy.deadline.and(drains.start_to_store(stored));
        let (drain, name) = (drains.of(node, false), &node.name);
        if !drain.has_begun() {
            let event = Event::normal(SOURCE, "DrainProceeds", format!("Draining Node {name}"));
            self.step.events.push(event);
        }
        let next = drain.advance(started, policy, now);
        let has_ended = matches!(next, DrainStep::Finished | DrainStep::DeadlinePassed);
        match next {
            DrainStep::Pass(state) => self.step.drain = Some(state),
            DrainStep::Wait(until) => self.step.wake_by(until),
            DrainStep::Finished => self.step.warn_of_leftovers(SOURCE, drain),
            DrainStep::DeadlinePassed => {
                let obstacle = drain.obstacle().unwrap_or("pods are still terminating");
                let message = format!("The drain of Node {name} ended at its deadline: {obstacle}");
                self.step.warn(SOURCE, "DrainDeadlinePassed", message);
            }
        }
        match drain.obstacle() {
            _ if has_ended => drains.finish(&node.uid),
            Some(obstacle) => {
                let stuck = Wanted::warning("DrainError", obstacle);
                if self.status.set(DRAINED, stuck) {
                    let event = Event::normal(SOURCE, "DrainRequeued", obstacle);
                    self.patch.status_events.push(event);
                }
                self.status.block(Blocked::Drain(obstacle.to_owned()), None);
                unstored.inspect(|started| self.annotate(Drains::STARTED, Some(started)));
            }
            None if machine.status.conditions.get(DRAINED).is_some() => self.status.keep_blocked(),
            None => {}
        }
        has_ended
    }

    pub(super) fn pause(&mut self, drains: &mut Drains, why: Blocked, event: Option<EventKind>) {
        drains.pause();
        self.annotate(Drains::STARTED, None);
        self.status.block(why, event);
    }

    fn end_drain(&mut self, (reason, message): (&'static str, &str)) -> bool {
        self.status
            .set(DRAINED, Wanted::because("True", "", message));
        self.patch
            .status_events
            .push(Event::normal(SOURCE, reason, message));
        true
    }
}

pub fn waiting_for(stage: &str, hooks: &[Hook]) -> Option<Blocked> {
    let spell = |Hook { name, owner }: &Hook| format!("{name} (owner {owner})");
    let all = (!hooks.is_empty()).then(|| hooks.iter().map(spell).join(", "))?;
    let message = format!("waiting for {stage} hooks to be removed: {all}");
    Some(Blocked::Hook(message))
}
