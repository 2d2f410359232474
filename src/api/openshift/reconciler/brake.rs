//! An OpenShift Machine and the brake: what it tells, and what it does with each verdict.

use super::status::REMEDIATION_BLOCKED;
use super::{Link, Reconcile, SOURCE};
use crate::api::openshift::condition::Wanted;
use crate::api::openshift::machine::{BLOCKED, INSTANCE_EXISTS, Machine};
use crate::api::openshift::member::REPAIR_ANNOTATION;
use crate::api::{FleetMember, Lister, PoolStatus, Stage, Suspicion, Terms};
use crate::fleet::brake::{Cause, RELEASE_ANNOTATION, is_released};
use crate::model::{Blocked, Time};

const INSTANCE_MISSING: &str = "InstanceMissing";
/// Other tools match on this text.
const MISSING_MESSAGE: &str = "can't find created instance";
/// A health check asks within this many polls of a release or a restart, if it is going to.
const POLLS_TO_ASK: u32 = 5;

impl FleetMember for Machine {
    fn pool_status(&self) -> Option<PoolStatus> {
        let namespace = &self.meta.key.namespace;
        let controller = self.controller();
        let zone = self.labels.get("machine.openshift.io/zone");
        Some(PoolStatus {
            namespace: namespace.clone(),
            fleet: format!("{namespace}/{}", self.cluster_id()).into(),
            pool: controller.map(|it| it.name.clone()).unwrap_or_default(),
            zone: zone.cloned().unwrap_or_default(),
            stage: match (self.is_provisioned(), self.is_failed()) {
                (true, true) => Stage::Lost,
                (true, false) if self.status.node_ref.is_some() => Stage::Running,
                (true, false) => Stage::Booting,
                (false, false) if self.create_failure().is_none() => Stage::Creating,
                (false, _) => Stage::Refused,
            },
        })
    }

    fn lost_at(&self) -> Option<Time> {
        let is_missing = self
            .status
            .conditions
            .has_reason(INSTANCE_EXISTS, INSTANCE_MISSING);
        self.status
            .last_updated
            .filter(|_| is_missing && self.is_failed() && !self.is_spot())
    }

    fn shows_hold(&self) -> bool {
        let holds = |kind| {
            self.status
                .conditions
                .has_reason(kind, Blocked::BRAKE_REASON)
        };
        holds(BLOCKED) || holds(REMEDIATION_BLOCKED)
    }
}

impl<W: Lister> Reconcile<'_, W> {
    /// The VM is missing. Returns whether the Machine fails now.
    pub(super) fn give_up(&mut self, proven: bool) -> bool {
        let terms = Terms {
            released: is_released(&self.machine.annotations),
            exempt: self.machine.is_spot(),
            unseen: self.machine.is_unseen(),
            ..Terms::default()
        };
        self.step.suspect(proven, terms);
        let may_fail = matches!(self.memory.verdicts.on(Cause::MissingInstance), Some(Ok(_)));
        let fails = proven && may_fail && self.at.policy.hold.on_remediation().is_none();
        if fails {
            let missing = Wanted::warning(INSTANCE_MISSING, "Instance not found on provider");
            self.status.set(INSTANCE_EXISTS, missing);
            self.fail(None, MISSING_MESSAGE);
        }
        fails
    }

    pub(super) fn show_brake(&mut self) {
        let since = self.memory.needless_release.take();
        let jobs = self.at.policy.controllers;
        if is_released(&self.machine.annotations) && (jobs.machine || jobs.health_check) {
            self.end_release(since.unwrap_or(self.at.now));
        }
        let blocked = self.memory.verdicts.blocked();
        if let Some(blocked) = blocked.filter(|_| self.machine.meta.deleted.is_none()) {
            let reason = blocked.reason();
            self.status.block(blocked, Some((SOURCE, reason)));
        }
    }

    /// Removes the release once it is used, or the Machine has been well for a while `since`.
    fn end_release(&mut self, since: Time) {
        let machine = self.machine;
        let is_used =
            machine.meta.deleted.is_some() || machine.annotations.contains_key(REPAIR_ANNOTATION);
        let (jobs, stored) = (self.at.policy.controllers, &machine.status.conditions);
        // What another process makes of the Machine shows only on the objects.
        let is_silent = matches!(&self.memory.link, Link::Node(node) if !node.ready);
        let is_needed_elsewhere = (!jobs.machine && stored.get(BLOCKED).is_some())
            || (!jobs.health_check && (is_silent || stored.get(REMEDIATION_BLOCKED).is_some()));
        let is_needed = self.memory.verdicts.on(Cause::Unhealthy).is_some()
            || is_needed_elsewhere
            || self.step.suspicion != Suspicion::None
            || self.step.unchecked
            || (machine.status.node_ref.is_none() && !machine.is_failed());
        self.memory.needless_release = (!is_needed).then_some(since);
        let end = since + self.at.policy.timeouts.poll * POLLS_TO_ASK;
        if is_used || (!is_needed && self.step.has_passed(end, self.at.now)) {
            self.annotate(RELEASE_ANNOTATION, None);
        }
    }
}
