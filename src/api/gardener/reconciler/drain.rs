//! Gardener's drain: the Node is told why it goes, its pods are paced out, and in the end forced.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::deletion::{Stage, had_failed};
use super::inputs::{has_target, is_anothers};
use super::{At, GardenerReconciler, Inputs, Patch, Purpose, SOURCE};
use crate::api::gardener::node::{Condition, TargetNode};
use crate::api::{KubeRequest, Method, Related, Reply, World};
use crate::lifecycle::{Drain, DrainStep, Drains, Presence};
use crate::model::{Backoff, Blocked, DrainPolicy, Shared, Text, Time};
use crate::node::{Pace, Pacing, name_pods};

/// A Node that has been broken for this long will not end its pods.
const BROKEN: Duration = Duration::from_mins(5);
/// After this many failures a forced drain goes on without the target cluster.
const TRIES: u32 = 3;

#[derive(Default)]
pub struct Draining {
    pub drains: Drains,
    /// The VM is to go although the Nodes cannot be read.
    pub is_overruled: bool,
    /// When this process first looked for Nodes to drain.
    seen: Option<Time>,
    pacing: Pacing,
    /// The Node whose drain was forced, until its VolumeAttachments have been deleted.
    forced: Option<Text>,
    detached: bool,
}

impl Draining {
    pub fn hear<W: World>(&mut self, reply: Reply, at: &At<'_, W>) -> Result<(), String> {
        match reply {
            Reply::Drained(report, state, pacing) => {
                if let Some(drain) = &mut self.drains.current {
                    drain.hear(report, state, &policy(pacing.pace.forced, at), at.now);
                }
                self.pacing = pacing;
            }
            Reply::Failed(reason) => {
                return Err(format!(
                    "cannot delete the Node's VolumeAttachments: {reason}"
                ));
            }
            _ => (self.forced, self.detached) = (None, true),
        }
        Ok(())
    }

    pub fn pause<W: World>(&mut self, at: &At<'_, W>, draft: &mut Patch<'_>) {
        self.drains.pause();
        if at.machine.drain_started.is_some() {
            draft.annotate(Drains::STARTED, None);
        }
    }

    fn start<W: World>(&mut self, at: &At<'_, W>) -> Time {
        self.drains
            .start(at.machine.drain_started, at.machine.meta.deleted, at.now)
    }

    /// Why the drain is forced whatever the Node says, if it is.
    fn overdue<W: World>(&mut self, at: &At<'_, W>, draft: &mut Patch<'_>) -> Option<&'static str> {
        if at.machine.force_deletion {
            return Some("the label force-deletion is set");
        }
        let has_passed = draft.has_passed(self.start(at) + drain_timeout(at));
        has_passed.then_some("the drain timeout has passed")
    }

    /// A drain that meets no obstacle is not worth the write that stores its start.
    fn block<W: World>(&self, reason: Option<&str>, at: &At<'_, W>, draft: &mut Patch<'_>) {
        draft.step.blocked = reason.map(|reason| Blocked::Drain(reason.to_owned()));
        if let Some(started) = reason.and(self.drains.start_to_store(at.machine.drain_started)) {
            draft.annotate(Drains::STARTED, Some(&started));
        }
    }

    /// A cluster that cannot be asked holds the VM back for as long as a drain could.
    pub fn wait_for_nodes<W: World>(
        &mut self,
        reason: String,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) {
        match self.overdue(at, draft) {
            None => self.block(Some(&reason), at, draft),
            Some(_) if self.is_overruled => {}
            Some(why) => {
                (self.is_overruled, draft.step.wake) = (true, Some(at.now));
                let message = format!("The VM goes without a drain, as {why}: {reason}");
                draft.step.warn(SOURCE, "DrainForced", message);
            }
        }
    }

    /// Tells of the pods that the last pass deleted.
    fn tell(&mut self, forced: Option<&str>, draft: &mut Patch<'_>) {
        let pods = std::mem::take(&mut self.pacing.deleted);
        if !pods.is_empty() {
            let why = forced.unwrap_or("their budgets refused max_evict_retries evictions");
            let message = format!(
                "Deleted pods without regard to budgets, as {why}: {}",
                name_pods(&pods)
            );
            draft.step.warn(SOURCE, "DrainForced", message);
        }
    }
}

impl GardenerReconciler {
    /// Returns the stage that the deletion is in afterwards, as does `detach`.
    pub(super) fn drain<W: World>(
        &mut self,
        own: &Related<TargetNode>,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) -> Stage {
        self.hold(draft);
        let mut draining = self.draining.take().unwrap_or_default();
        let stage = match (self.undrained(&mut draining, own, inputs, at), own) {
            _ if draining.forced.is_some() => Stage::Detach,
            (Some(node), _) => self.drain_node(&mut draining, &node, at, draft),
            (None, Related::Found(_)) => Stage::DeleteVm,
            (None, Related::Missing) => Stage::NoNode,
            (None, Related::Loading) => Stage::Drain,
            (None, Related::Unreadable(reason)) => {
                draining.wait_for_nodes(format!("cannot read Nodes: {reason}"), at, draft);
                if draining.is_overruled {
                    Stage::DeleteVm
                } else {
                    Stage::Drain
                }
            }
        };
        self.draining = Some(draining);
        stage
    }

    /// Whether a Node has turned up, after the stage of the drain, on a VM that is still there.
    pub(super) fn needs_drain<W: World>(
        &mut self,
        stage: Stage,
        own: &Related<TargetNode>,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
    ) -> bool {
        if self
            .vm
            .as_ref()
            .is_some_and(|vm| *vm.presence() == Presence::Gone)
        {
            return false;
        }
        let mut draining = self.draining.take().unwrap_or_default();
        // The stored stage speaks for the Node that was there at the time, unless it was reopened.
        let is_as_left = |node: &TargetNode| {
            let was_there = Some(node.core.meta.created) <= at.machine.meta.deleted;
            node.core.cordoned || (was_there && termination(node, at).is_some())
        };
        if let Related::Found(node) = own
            && stage != Stage::NoNode
            && !draining.drains.is_doubted
            && is_as_left(node)
            && !draining.drains.is_done(&node.core.meta.uid)
        {
            draining.drains.finish(&node.core.meta.uid);
        }
        let is_needed =
            !draining.is_overruled && self.undrained(&mut draining, own, inputs, at).is_some();
        self.draining = Some(draining);
        is_needed
    }

    /// The Machine's own Node first, and then any other that one of its VMs runs.
    fn undrained<W: World>(
        &self,
        draining: &mut Draining,
        own: &Related<TargetNode>,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
    ) -> Option<Arc<TargetNode>> {
        let seen = *draining.seen.get_or_insert(at.now);
        let is_left = |node: &TargetNode| !draining.drains.is_done(&node.core.meta.uid);
        if let Related::Found(node) = own
            && is_left(node)
        {
            return Some(node.clone());
        }
        let found = self
            .vm
            .as_deref()
            .filter(|_| has_target(at))
            .map(|vm| vm.found_since(seen))
            .unwrap_or_default();
        found.iter().find_map(|vm| {
            let name = inputs.node_name(Some(&vm.id));
            at.world.find(|node: &TargetNode| {
                let is_named = Some(&node.core.meta.key.name) == name.as_ref()
                    && node.core.provider_id.is_empty()
                    && !is_anothers(node, at);
                (is_named || node.core.is_on(vm)) && is_left(node)
            })
        })
    }

    fn drain_node<W: World>(
        &mut self,
        draining: &mut Draining,
        node: &TargetNode,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) -> Stage {
        let linked = node.core.linked();
        // The actor is to hear when this Node changes, also if it is not the Machine's own.
        at.world.get::<TargetNode>(&node.core.meta.key);
        if !at.world.may_drain() {
            draining.pause(at, draft);
            draft.step.blocked = Some(Blocked::DrainCap);
            return Stage::Drain;
        }
        let started = draining.start(at);
        let why = draining.overdue(at, draft).or_else(|| {
            is_broken(node, at, draft).then_some("the Node has been broken for five minutes")
        });
        let forced = why.is_some();
        draining.tell(why.filter(|_| draining.pacing.pace.forced), draft);
        let has_begun = draining
            .drains
            .current
            .as_ref()
            .is_some_and(Drain::has_begun);
        if let Some(patch) =
            termination(node, at).filter(|_| !forced || self.errands.failures() < TRIES)
        {
            // Its answer is waited for, but not its echo, which a stalled watch never brings.
            self.write_node(node, Method::PatchStatus(patch), draft);
            if !has_begun && (!self.errands.is_idle() || self.errands.failure().is_some()) {
                draining.block(self.errands.failure(), at, draft);
                return Stage::Drain;
            }
        }
        if self.errands.is_idle() {
            if forced != draining.pacing.pace.forced {
                draining.drains.current = None;
            }
            draining.pacing.pace = pace(forced, started, at);
            let drain = draining.drains.of(&linked, false);
            match drain.advance(started, &policy(forced, at), at.now) {
                DrainStep::Pass(state) => {
                    let pass = KubeRequest::Drain(
                        Box::new(node.core.clone()),
                        state,
                        draining.pacing.clone(),
                    );
                    self.errands.send(Purpose::Drain, pass, draft);
                }
                DrainStep::Wait(until) => draft.step.wake = Time::earliest(draft.step.wake, until),
                DrainStep::Finished | DrainStep::DeadlinePassed => {
                    if let Some((why, obstacle)) = why.zip(drain.obstacle()) {
                        let message = format!(
                            "The drain of Node {} ends, as {why}: {obstacle}",
                            linked.name
                        );
                        draft.step.warn(SOURCE, "DrainForced", message);
                    } else if let Some(message) = drain.leftovers().filter(|_| !forced) {
                        draft.step.warn(SOURCE, "DrainIncomplete", message);
                    }
                    draining.drains.finish(&linked.uid);
                    (draining.forced, draining.detached) = (forced.then_some(linked.name), false);
                    return if forced {
                        Stage::Detach
                    } else {
                        Stage::DeleteVm
                    };
                }
            }
        }
        draining.block(
            draining.drains.current.as_ref().and_then(Drain::obstacle),
            at,
            draft,
        );
        Stage::Drain
    }

    pub(super) fn detach(&mut self, own: Option<Text>, draft: &mut Patch<'_>) -> Stage {
        let draining = self.draining.get_or_insert_default();
        let node = draining.forced.clone().or(own);
        let Some(node) = node.filter(|_| !draining.detached && self.errands.failures() < TRIES)
        else {
            draining.forced = None;
            return Stage::DeleteVm;
        };
        if self.errands.is_ready(draft) {
            self.errands
                .send(Purpose::Drain, KubeRequest::Detach(node), draft);
        }
        Stage::Detach
    }
}

/// A late watch shows a Node that has recovered as broken, so a live read must agree.
fn is_broken<W: World>(node: &TargetNode, at: &At<'_, W>, draft: &mut Patch<'_>) -> bool {
    let mut has_long_been = |node: &TargetNode| {
        node.broken_since()
            .is_some_and(|since| draft.has_passed(since + BROKEN))
    };
    has_long_been(node)
        && matches!(at.world.confirm::<TargetNode>(&node.core.meta.key, Time::EPOCH), Related::Found(live) if has_long_been(&live))
}

fn drain_timeout<W: World>(at: &At<'_, W>) -> Duration {
    at.machine
        .overrides
        .drain
        .unwrap_or(at.policy.gardener.drain_timeout)
}

/// A forced drain is one pass, whatever comes of it.
fn policy<W: World>(forced: bool, at: &At<'_, W>) -> DrainPolicy {
    let Backoff { min, max } = at.policy.drain.retry;
    DrainPolicy {
        deadline: forced.then_some(Duration::ZERO),
        volume_wait: Some(at.policy.gardener.pv_detach_timeout),
        max_concurrent: None,
        retry: Backoff {
            min,
            max: max.min(at.policy.gardener.evict_retry_period),
        },
    }
}

fn pace<W: World>(forced: bool, started: Time, at: &At<'_, W>) -> Pace {
    let gardener = &at.policy.gardener;
    let retries = at
        .machine
        .overrides
        .max_evict_retries
        .unwrap_or(gardener.max_evict_retries);
    Pace {
        started,
        forced,
        patience: gardener.evict_retry_period.saturating_mul(retries),
        detach: gardener.pv_detach_timeout,
        reattach: gardener.pv_reattach_timeout,
    }
}

/// The patch that tells the Node's workloads why it goes, unless they know.
fn termination<W: World>(node: &TargetNode, at: &At<'_, W>) -> Option<Value> {
    let kind = if at.machine.is_legacy() {
        "Termination"
    } else {
        "Terminating"
    };
    let old = node.condition(kind);
    if old.is_some_and(|old| *old.status == "True") {
        return None;
    }
    let (reason, message) = if had_failed(at.machine) {
        (
            "Unhealthy",
            "Machine Controller is terminating failed machine",
        )
    } else {
        ("ScaleDown", "Machine Controller is scaling down machine")
    };
    let shared = |text: &str| Shared::new(Text::new(text));
    let (reason, message) = match old.filter(|old| old.reason.is_some()) {
        Some(old) => (old.reason.clone(), old.message.clone()),
        None => (Some(shared(reason)), Some(shared(message))),
    };
    let mut conditions: Vec<_> = node
        .conditions
        .iter()
        .filter(|each| *each.kind != kind)
        .cloned()
        .collect();
    // Not the clock, so that the patch reads the same for as long as the Node does.
    let since = Some(at.machine.since());
    conditions.push(Condition {
        kind: shared(kind),
        status: shared("True"),
        reason,
        message,
        last_heartbeat_time: since,
        last_transition_time: since,
    });
    Some(
        json!({"metadata": {"resourceVersion": node.version()}, "status": {"conditions": conditions}}),
    )
}
