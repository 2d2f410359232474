//! From `Deleting` to no finalizer: preDrain hooks, drain, preTerminate hooks, VM, Node.

use super::draft::Draft;
use super::{At, Link, MachineFlow, Reading, SOURCE};
use crate::api::openshift::condition::Wanted;
use crate::api::openshift::machine::Hook;
use crate::api::{Absence, Event, World};
use crate::lifecycle::{DrainStep, Goal, Presence};
use crate::model::{Blocked, Holds, Time, Verb};
use crate::node::Wish;

pub const DRAINED: &str = "Drained";
const DRAIN_FINISHED: &str = "Drain finished successfully";
pub const SKIP_DRAIN_ANNOTATION: &str = "machine.openshift.io/exclude-node-draining";
/// A state that a VM leaves within this many polls is not worth the writes that would show it.
const FLEETING_POLLS: u32 = 3;

impl MachineFlow {
    /// Returns what is to become of the Node.
    pub(super) fn delete<W: World>(
        &mut self,
        deleted: Time,
        reading: &Reading<'_>,
        at: &At<'_, W>,
        draft: &mut Draft<'_>,
    ) -> Wish {
        let machine = at.machine;
        draft.set_phase("Deleting");
        // A Node that joins late must not outlive its Machine.
        if !draft.has_node() {
            self.record_node(at, draft);
        }
        if at.policy.hold.deletes {
            self.countdown.pause();
            self.advance(Goal::Hold, reading, at, draft);
            draft.block(Holds::DELETES, None);
            return Wish::Nothing;
        }
        let drained = machine.status.conditions.is_true(DRAINED);
        let hooks = &machine.hooks.pre_terminate;
        if !drained || !hooks.is_empty() || machine.status.phase != "Deleting" {
            self.advance(Goal::Hold, reading, at, draft);
            if !drained {
                self.drain(deleted, at, draft);
            } else if !hooks.is_empty() {
                draft.block(waiting_for("preTerminate", hooks), None);
            }
            return Wish::Nothing;
        }

        let dialect = reading.provider.dialect;
        self.advance(
            Goal::Remove {
                stop_first: dialect.stops_before_delete(),
            },
            reading,
            at,
            draft,
        );
        let Some(vm) = &self.vm else {
            return Wish::Nothing;
        };
        if let Some(blocked) = vm.blocked() {
            let event =
                (*blocked != Blocked::LagWindow).then(|| (dialect.event_source(), "FailedDelete"));
            draft.block(blocked.clone(), event);
        }
        match vm.presence() {
            Presence::Present(instance)
                if at.now >= vm.changed() + at.policy.timeouts.poll * FLEETING_POLLS =>
            {
                draft.annotate_state(&instance.state)
            }
            Presence::Gone => {
                if (matches!(&self.link, Link::NoNode)
                    && (self.saw_node || node_is_gone(at, draft)))
                    || matches!(&self.link, Link::Node(node) if node.deleting)
                {
                    draft.remove_finalizer();
                    draft.on_metadata(reading.event(Verb::Delete, "No instance is left"));
                }
                return Wish::Remove;
            }
            _ => {}
        }
        Wish::Nothing
    }

    fn drain<W: World>(&mut self, deleted: Time, at: &At<'_, W>, draft: &mut Draft<'_>) {
        let machine = at.machine;
        if machine.annotations.contains_key(SKIP_DRAIN_ANNOTATION) || !draft.has_node() {
            return finish(draft, "DrainSkipped", "Node drain skipped");
        }
        if !machine.hooks.pre_drain.is_empty() {
            return draft.block(
                waiting_for("preDrain", &machine.hooks.pre_drain),
                Some((SOURCE, "DrainBlocked")),
            );
        }
        let node = match &self.link {
            Link::NoNode if !node_is_gone(at, draft) => return,
            Link::NoNode => return finish(draft, "DrainSucceeded", DRAIN_FINISHED),
            Link::Node(node) if machine.status.phase == "Deleting" => node,
            _ => return draft.keep_blocked(),
        };
        if !at.world.may_drain() {
            self.countdown.pause();
            return draft.block(Blocked::DrainCap, None);
        }
        let start = self.countdown.start(deleted, at.now);
        let drain = self.drain.get_or_insert_default();
        let begun = drain.has_begun();
        match drain.advance(node, start, &at.policy.drain, at.now) {
            DrainStep::Finished => return finish(draft, "DrainSucceeded", DRAIN_FINISHED),
            DrainStep::DeadlinePassed => {
                return finish(draft, "DrainDeadlinePassed", "Drain ended at its deadline");
            }
            DrainStep::Pass => draft.step.drain = true,
            DrainStep::Wait(until) => until.into_iter().for_each(|until| draft.wake_by(until)),
        }
        if !begun {
            draft.step.events.push(Event::normal(
                SOURCE,
                "DrainProceeds",
                format!("Draining Node {}", node.name),
            ));
        }
        match drain.obstacle() {
            Some(obstacle) => {
                if draft.set(DRAINED, Wanted::warning("DrainError", obstacle)) {
                    draft.on_status(Event::normal(SOURCE, "DrainRequeued", obstacle));
                }
                draft.block(Blocked::Drain(obstacle.to_owned()), None);
            }
            None if machine.status.conditions.get(DRAINED).is_some() => draft.keep_blocked(),
            None => {}
        }
    }
}

/// A stalled watch lacks a Node that exists, so its word is not enough.
fn node_is_gone<W: World>(at: &At<'_, W>, draft: &mut Draft<'_>) -> bool {
    let recorded = at.machine.status.node_ref.as_ref();
    let Some(node) = recorded.filter(|node| !node.name.is_empty()) else {
        return true;
    };
    match at.world.confirm_no_node(&node.name) {
        Absence::Confirmed => return true,
        Absence::Loading => draft.keep_blocked(),
        Absence::Doubtful(reason) => draft.block(Blocked::Drain(reason), None),
    }
    false
}

fn finish(draft: &mut Draft<'_>, reason: &'static str, message: &str) {
    draft.set(DRAINED, Wanted::because("True", "", message));
    draft.on_status(Event::normal(SOURCE, reason, message));
}

fn waiting_for(stage: &str, hooks: &[Hook]) -> Blocked {
    let each: Vec<_> = hooks
        .iter()
        .map(|hook| format!("{} (owner {})", hook.name, hook.owner))
        .collect();
    Blocked::Hook(format!(
        "waiting for {stage} hooks to be removed: {}",
        each.join(", ")
    ))
}
