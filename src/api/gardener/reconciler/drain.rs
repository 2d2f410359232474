//! Gardener's drain: the Node is told why it goes, its pods are paced out, and in the end forced.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::memory::{Detach, Purpose, drain_policy};
use super::{Reconcile, SOURCE};
use crate::api::gardener::machine::{DeletionStage as Stage, Machine};
use crate::api::gardener::node::{Condition, TargetNode};
use crate::api::{KubeRequest, Lister, Method, Related};
use crate::lifecycle::{Drain, DrainStep, Drains};
use crate::model::{Blocked, Holds, Time};
use crate::node::{Pace, name_pods};

/// A Node that has been broken for this long will not end its pods.
const BROKEN: Duration = Duration::from_mins(5);
/// After this many failures a forced drain goes on without the target cluster.
const TRIES: u32 = 3;

impl<W: Lister> Reconcile<'_, W> {
    /// Returns the stage that the deletion is in afterwards, as does `detach`.
    pub(super) fn drain(&mut self, own: &Related<TargetNode>) -> Stage {
        self.provisioner.revoke();
        match (self.undrained(own), own) {
            _ if matches!(self.memory.draining().detach, Detach::Due(_)) => Stage::Detach,
            (Some(node), _) => self.drain_node(&node),
            (None, Related::Found(_)) => Stage::DeleteVm,
            (None, Related::Missing) => Stage::NoNode,
            (None, Related::Loading) => Stage::Drain,
            (None, Related::Unreadable(reason)) => {
                self.wait_for_nodes(format!("cannot read Nodes: {reason}"));
                match self.memory.draining().is_overruled {
                    true => Stage::DeleteVm,
                    false => Stage::Drain,
                }
            }
        }
    }

    /// Whether a Node has turned up, after the stage of the drain, on a VM that is still there.
    pub(super) fn needs_drain(&mut self, stage: Stage, own: &Related<TargetNode>) -> bool {
        if self.provisioner.is_gone() {
            return false;
        }
        let (machine, draining) = (self.machine, self.memory.draining());
        let recorded = self.inputs.node_name(None);
        // The stored stage speaks for the Node that the Machine names and that was there at the
        // time, unless it was reopened.
        let is_as_left = |node: &TargetNode| {
            let was_there = Some(node.core.meta.created) <= machine.meta.deleted;
            node.core.cordoned || (was_there && termination(node, machine).is_some())
        };
        if let Related::Found(node) = own
            && recorded.as_ref() == Some(&node.core.meta.key.name)
            && stage != Stage::NoNode
            && !draining.drains.is_doubted
            && is_as_left(node)
            && !draining.drains.is_done(&node.core.meta.uid)
        {
            match node.core.cordoned {
                true => draining.drains.inherit(&node.core.meta.uid),
                // Gardener's controller has skipped its drain.
                false => draining.drains.finish(&node.core.meta.uid),
            }
        }
        !draining.is_overruled && self.undrained(own).is_some()
    }

    /// The Machine's own Node first, and then any other that one of its VMs runs.
    fn undrained(&mut self, own: &Related<TargetNode>) -> Option<Arc<TargetNode>> {
        let (inputs, drains) = (self.inputs, &mut self.memory.draining().drains);
        let seen = drains.seen(self.at.now);
        let is_left = |node: &TargetNode| !drains.is_done(&node.core.meta.uid);
        if let Related::Found(node) = own
            && is_left(node)
        {
            return Some(node.clone());
        }
        let vm = self.provisioner.vm().filter(|_| inputs.has_target)?;
        vm.found_since(seen).iter().find_map(|vm| {
            let name = inputs.node_name(Some(vm));
            self.at.lister.find(|node: &TargetNode| {
                let is_named = Some(&node.core.meta.key.name) == name.as_ref()
                    && node.core.provider_id.is_empty()
                    && !inputs.is_anothers(node);
                (is_named || node.core.is_on(vm)) && is_left(node)
            })
        })
    }

    /// Drains the Node of a Machine that stays, as was asked for at `since`. Returns whether it is
    /// empty.
    pub(super) fn vacate(&mut self, node: &TargetNode, since: Time, cordon: bool) -> bool {
        let draining = self.memory.draining();
        draining.asked = Some(since);
        if draining.drains.is_done(&node.core.meta.uid) {
            return true;
        }
        if !self.has_turn() {
            return false;
        }
        let forced = self.forced(node);
        if self.memory.open.is_none() && self.evict(node, forced, cordon) {
            return true;
        }
        self.block_drain(self.current_drain().and_then(Drain::blocked));
        false
    }

    fn has_turn(&mut self) -> bool {
        let wait = match self.at.policy.hold.deletes {
            true => Holds::DELETES,
            false if self.at.lister.may_drain() => return true,
            false => Blocked::DrainCap,
        };
        self.pause(wait);
        false
    }

    /// Why the drain is forced, if it is.
    fn forced(&mut self, node: &TargetNode) -> Option<&'static str> {
        let broken = "the Node has been broken for five minutes";
        let forced = self
            .overdue()
            .or_else(|| self.is_broken(node).then_some(broken));
        self.tell_of_deleted_pods(forced);
        forced
    }

    fn drain_node(&mut self, node: &TargetNode) -> Stage {
        // The actor is to hear when this Node changes, also if it is not the Machine's own.
        self.at.lister.get::<TargetNode>(&node.core.meta.key);
        if !self.has_turn() {
            return Stage::Drain;
        }
        let forced = self.forced(node);
        let has_begun = self.current_drain().is_some_and(Drain::has_begun);
        let may_tell = forced.is_none() || self.memory.failures() < TRIES;
        if let Some(patch) = termination(node, self.machine).filter(|_| may_tell) {
            // Its answer is waited for, but not its echo, which a stalled watch never brings.
            self.write_node(node, Method::PatchStatus(patch));
            if !has_begun && (self.memory.open.is_some() || self.memory.failure.is_some()) {
                self.block_drain(self.memory.obstacle());
                return Stage::Drain;
            }
        }
        if self.memory.open.is_none() && self.evict(node, forced, true) {
            return forced.map_or(Stage::DeleteVm, |_| Stage::Detach);
        }
        self.block_drain(self.current_drain().and_then(Drain::blocked));
        Stage::Drain
    }

    /// Returns whether the Node's drain has ended. `forced` says why it is forced, if it is.
    fn evict(&mut self, node: &TargetNode, forced: Option<&str>, cordon: bool) -> bool {
        let (at, config, linked) = (self.at, &self.at.policy.gardener, node.core.linked());
        let retries = self
            .machine
            .overrides
            .max_evict_retries
            .unwrap_or(config.max_evict_retries);
        let pace = Pace {
            started: self.drain_start(),
            forced: forced.is_some(),
            skip_cordon: !cordon,
            patience: config.evict_retry_period.saturating_mul(retries),
            detach: config.pv_detach_timeout,
            reattach: config.pv_reattach_timeout,
        };
        let draining = self.memory.draining();
        if std::mem::replace(&mut draining.pacing.pace, pace).forced != pace.forced {
            draining.drains.current = None;
        }
        let stays = draining.asked.is_some();
        let (drain, name) = (draining.drains.of(&linked, false), &linked.name);
        // A VM must go even if its cluster is away. A Node that stays can wait for that.
        let is_last_pass = pace.forced && !(stays && drain.has_failed());
        match drain.advance(pace.started, &drain_policy(is_last_pass, at.policy), at.now) {
            DrainStep::Pass(state) => {
                let (node, pacing) = (Box::new(node.core.clone()), draining.pacing.clone());
                self.send(Purpose::Drain, KubeRequest::Drain(node, state, pacing));
            }
            DrainStep::Wait(until) => self.step.wake_by(until),
            DrainStep::Finished | DrainStep::DeadlinePassed if stays => {
                draining.drains.finish(&linked.uid);
                return true;
            }
            DrainStep::Finished | DrainStep::DeadlinePassed => {
                if let Some((why, obstacle)) = forced.zip(drain.obstacle()) {
                    let message = format!("The drain of Node {name} ends, as {why}: {obstacle}");
                    self.step.warn(SOURCE, "DrainForced", message);
                } else if !pace.forced {
                    self.step.warn_of_leftovers(SOURCE, drain);
                }
                draining.drains.finish(&linked.uid);
                draining.detach = forced.map_or(Detach::AsStored, |_| Detach::Due(linked.name));
                return true;
            }
        }
        false
    }

    pub(super) fn detach(&mut self) -> Stage {
        let may_try = self.memory.failures() < TRIES;
        let detach = &mut self.memory.draining().detach;
        let node = match &*detach {
            Detach::AsStored => self.inputs.node_name(None),
            Detach::Due(name) => Some(name.clone()),
            Detach::Done => return Stage::DeleteVm,
        };
        let Some(node) = node.filter(|_| may_try) else {
            *detach = Detach::AsStored;
            return Stage::DeleteVm;
        };
        if self.may_send() {
            self.send(Purpose::Drain, KubeRequest::Detach(node));
        }
        Stage::Detach
    }

    pub(super) fn pause(&mut self, why: Blocked) {
        self.memory.draining().drains.pause();
        if self.machine.drain_started.is_some() {
            self.patch.annotate(Drains::STARTED, None);
        }
        self.step.blocked = Some(why);
    }

    /// A cluster that cannot be asked holds the VM back for as long as a drain could.
    pub(super) fn wait_for_nodes(&mut self, reason: String) {
        let Some(why) = self.overdue() else {
            return self.block_drain(Some(Blocked::DrainFailed(reason)));
        };
        if !std::mem::replace(&mut self.memory.draining().is_overruled, true) {
            self.step.wake = Some(self.at.now);
            let message = format!("The VM goes without a drain, as {why}: {reason}");
            self.step.warn(SOURCE, "DrainForced", message);
        }
    }

    fn current_drain(&self) -> Option<&Drain> {
        self.memory.draining.as_ref()?.drains.current.as_ref()
    }

    fn drain_start(&mut self) -> Time {
        let (machine, draining) = (self.machine, self.memory.draining());
        let asked = draining.asked.or(machine.meta.deleted);
        let stored = machine.drain_started.filter(|it| Some(*it) >= asked);
        draining.drains.start(stored, asked, self.at.now)
    }

    /// Why the drain is forced whatever the Node says, if it is.
    fn overdue(&mut self) -> Option<&'static str> {
        let end = self.drain_start() + self.inputs.drain_timeout;
        match self.memory.draining().asked {
            None if self.machine.force_deletion => return Some("the label force-deletion is set"),
            Some(_) if self.machine.force_drain => return Some("the label force-drain is set"),
            _ => {}
        }
        self.has_passed(end)
            .then_some("the drain timeout has passed")
    }

    /// A drain that meets no obstacle is not worth the write that stores its start.
    fn block_drain(&mut self, obstacle: Option<Blocked>) {
        let unstored = (self.memory.draining().drains).start_to_store(self.machine.drain_started);
        if let Some(started) = unstored.filter(|_| obstacle.is_some()) {
            self.patch.annotate(Drains::STARTED, Some(&started));
        }
        self.step.blocked = obstacle;
    }

    /// Those of the last pass.
    fn tell_of_deleted_pods(&mut self, forced: Option<&str>) {
        let pacing = &mut self.memory.draining().pacing;
        let pods = name_pods(&std::mem::take(&mut pacing.deleted));
        if !pods.is_empty() {
            let why = forced.filter(|_| pacing.pace.forced);
            let why = why.unwrap_or("their budgets refused max_evict_retries evictions");
            let message = format!("Deleted pods without regard to budgets, as {why}: {pods}");
            self.step.warn(SOURCE, "DrainForced", message);
        }
    }

    /// A late watch shows a Node that has recovered as broken, so a live read must agree.
    fn is_broken(&mut self, node: &TargetNode) -> bool {
        let (lister, key) = (self.at.lister, &node.core.meta.key);
        let mut has_long_been = |node: &TargetNode| {
            node.broken_since()
                .is_some_and(|since| self.has_passed(since + BROKEN))
        };
        has_long_been(node)
            && matches!(lister.confirm(key, Time::EPOCH), Related::Found(live) if has_long_been(&live))
    }
}

/// The patch that tells the Node's workloads why it goes, unless they know.
fn termination(node: &TargetNode, machine: &Machine) -> Option<Value> {
    let kind = match machine.is_legacy() {
        true => "Termination",
        false => "Terminating",
    };
    let old = node.condition(kind);
    if old.is_some_and(|old| *old.status == "True") {
        return None;
    }
    let (reason, doing) = match machine.had_failed() {
        true => ("Unhealthy", "terminating failed"),
        false => ("ScaleDown", "scaling down"),
    };
    let message = format!("Machine Controller is {doing} machine");
    // Not the clock, so that the patch reads the same for as long as the Node does.
    let mut new = Condition::new(kind, "True", reason, &message, machine.since());
    if let Some(old) = old.filter(|old| old.reason.is_some()) {
        (new.reason, new.message) = (old.reason.clone(), old.message.clone());
    }
    Some(node.with_condition(new))
}
