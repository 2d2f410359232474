//! Gardener's drain: the Node is told why it goes, its pods are paced out, and in the end forced.

use std::time::Duration;

use serde_json::{Value, json};

use super::deletion::{Stage, had_failed};
use super::{At, Draft, GardenerFlow, Purpose};
use crate::api::gardener::node::{Condition, TargetNode};
use crate::api::{Errand, Method, Related, Reply, World};
use crate::lifecycle::{Drain, DrainStep};
use crate::model::{Backoff, Blocked, DrainPolicy, Shared, Text, Time};
use crate::node::{Pace, Pacing};

/// A Node that has been broken for this long will not end its pods.
const BROKEN: Duration = Duration::from_mins(5);
/// After this many failures a forced drain goes on without the target cluster.
const TRIES: u32 = 3;

#[derive(Default)]
pub struct Draining {
    drain: Drain,
    pacing: Pacing,
    detached: bool,
}

impl Draining {
    pub fn hear<W: World>(&mut self, reply: Reply, at: &At<'_, W>) -> Result<(), String> {
        match reply {
            Reply::Drained(report, pacing) => {
                self.drain.hear(
                    report,
                    &policy(pacing.pace.forced, at),
                    &at.machine.meta.uid,
                    at.now,
                );
                self.pacing = pacing;
            }
            Reply::Failed(reason) => {
                return Err(format!(
                    "cannot delete the Node's VolumeAttachments: {reason}"
                ));
            }
            _ => self.detached = true,
        }
        Ok(())
    }
}

impl GardenerFlow {
    /// Returns the stage that the deletion is in afterwards, as does `detach`.
    pub(super) fn drain<W: World>(
        &mut self,
        deleted: Time,
        node: &Related<TargetNode>,
        at: &At<'_, W>,
        draft: &mut Draft<'_>,
    ) -> Stage {
        self.hold(draft);
        if matches!(node, Related::Found(_)) && !at.world.may_drain() {
            self.countdown.pause();
            draft.step.blocked = Some(Blocked::DrainCap);
            return Stage::Drain;
        }
        let deleted = self.countdown.start(deleted, at.now);
        let overdue = at.machine.force_deletion || draft.has_passed(deleted + drain_timeout(at));
        let node = match node {
            Related::Found(node) => node,
            Related::Missing => return Stage::DeleteVm,
            Related::Unreadable(_) if overdue => return Stage::DeleteVm,
            Related::Unreadable(reason) => {
                draft.step.blocked = Some(Blocked::Drain(format!("cannot read Nodes: {reason}")));
                return Stage::Drain;
            }
            Related::Loading => return Stage::Drain,
        };
        let forced = overdue
            || node
                .broken_since()
                .is_some_and(|since| draft.has_passed(since + BROKEN));
        if let Some(patch) =
            termination(node, at).filter(|_| !forced || self.errands.failures() < TRIES)
            && self.draining.is_none()
        {
            self.write_node(node, Method::PatchStatus(patch), draft);
            draft.step.blocked = self
                .errands
                .failure()
                .map(|reason| Blocked::Drain(reason.to_owned()));
            return Stage::Drain;
        }
        let draining = self.draining.get_or_insert_default();
        if self.errands.is_idle() {
            if forced != draining.pacing.pace.forced {
                draining.drain = Drain::default();
            }
            draining.pacing.pace = pace(forced, node, at);
            match draining
                .drain
                .advance(&node.core.linked(), deleted, &policy(forced, at), at.now)
            {
                DrainStep::Finished | DrainStep::DeadlinePassed if forced => return Stage::Detach,
                DrainStep::Finished | DrainStep::DeadlinePassed => return Stage::DeleteVm,
                DrainStep::Pass => {
                    let pass = Errand::Drain(Box::new(node.core.clone()), draining.pacing.clone());
                    self.errands.send(Purpose::Drain, pass, draft);
                }
                DrainStep::Wait(until) => draft.step.wake = Time::earliest(draft.step.wake, until),
            }
        }
        draft.step.blocked = draining
            .drain
            .obstacle()
            .map(|obstacle| Blocked::Drain(obstacle.to_owned()));
        Stage::Drain
    }

    pub(super) fn detach(&mut self, node: Option<Text>, draft: &mut Draft<'_>) -> Stage {
        let done = self
            .draining
            .as_ref()
            .is_some_and(|draining| draining.detached);
        let Some(node) = node.filter(|_| !done && self.errands.failures() < TRIES) else {
            return Stage::DeleteVm;
        };
        if self.errands.is_ready(draft) {
            self.errands
                .send(Purpose::Drain, Errand::Detach(node), draft);
        }
        Stage::Detach
    }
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
        volume_wait: None,
        max_concurrent: None,
        retry: Backoff {
            min,
            max: max.min(at.policy.gardener.evict_retry_period),
        },
    }
}

fn pace<W: World>(forced: bool, node: &TargetNode, at: &At<'_, W>) -> Pace {
    let gardener = &at.policy.gardener;
    let retries = at
        .machine
        .overrides
        .max_evict_retries
        .unwrap_or(gardener.max_evict_retries);
    Pace {
        deleted: at.machine.meta.deleted.unwrap_or(at.now),
        forced,
        unreachable: node
            .condition("Ready")
            .is_some_and(|ready| *ready.status == "Unknown"),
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
