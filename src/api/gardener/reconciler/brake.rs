//! A Gardener Machine and the brake: what it tells, and how it asks.

use super::Reconcile;
use super::patch::Operation;
use crate::api::gardener::machine::{Machine, Phase, Remark};
use crate::api::gardener::provider::parse_provider_id;
use crate::api::{FleetMember, Lister, PoolStatus, Stage, Terms};
use crate::fleet::brake::{Cause, Hold};
use crate::lifecycle::Presence;
use crate::model::{Blocked, Power, Text, Time};

impl FleetMember for Machine {
    fn pool_status(&self) -> Option<PoolStatus> {
        // Where a providerID names only the region, that stands in. A MachineDeployment has one zone.
        let place = parse_provider_id(&self.provider_id);
        let is_preserved = self.status.current_status.preserve_expiry_time.is_some();
        Some(PoolStatus {
            namespace: self.meta.key.namespace.clone(),
            fleet: self.class_kind.map(|_| self.meta.key.namespace.clone())?,
            pool: self.deployment.clone(),
            zone: place.map_or_else(Text::default, |(place, _)| place.location),
            stage: match self.phase() {
                Phase::New => Stage::Creating,
                Phase::Pending | Phase::Available | Phase::Other => Stage::Booting,
                // Its pool is short of a Node, so it is not the turn of another to be replaced.
                Phase::InPlaceUpdating
                | Phase::InPlaceUpdateSuccessful
                | Phase::InPlaceUpdateFailed => Stage::Booting,
                Phase::Running | Phase::Unknown => Stage::Running,
                Phase::Failed if is_preserved => Stage::Preserved,
                Phase::Failed if self.is_provisioned() => Stage::Lost,
                Phase::Failed | Phase::CrashLoopBackOff => Stage::Refused,
                Phase::Terminating => Stage::Deleting,
            },
        })
    }

    fn lost_at(&self) -> Option<Time> {
        let is_lost = self.phase() == Phase::Failed && self.is_provisioned();
        (is_lost && self.remark != Remark::TakenBack).then(|| self.since())
    }

    fn shows_hold(&self) -> bool {
        self.remark == Remark::Braked
    }
}

impl<W: Lister> Reconcile<'_, W> {
    /// Asks the fleet, and returns when it consented.
    pub(super) fn consent(&mut self, to: Operation, reason: &str, in_turn: bool) -> Option<Time> {
        self.tell_brake(true, in_turn);
        let wait = match self.memory.verdicts.on(Cause::Unhealthy) {
            Some(Ok(consented)) => return Some(*consented),
            Some(Err(hold)) => self.step.blocked.insert(hold.blocked()).to_string(),
            None if in_turn => "it is replaced in its turn, when no other Machine of its deployment is coming or going".to_owned(),
            None => return None,
        };
        self.patch.processing(to, &format!("{reason}; {wait}"));
        None
    }

    /// The cloud is asked only if its answer can change the terms: for a spot VM, or during a hold.
    pub(super) fn tell_brake(&mut self, is_due: bool, in_turn: bool) {
        let is_spot = self
            .inputs
            .subject
            .spec
            .as_ref()
            .is_some_and(|spec| spec.is_spot());
        let verdict = self.memory.verdicts.on(Cause::Unhealthy);
        let is_held = matches!(verdict, Some(Err(Hold::Fleet(_))));
        let seen = (is_spot || is_held).then(|| self.look()).flatten();
        let is_down = match &seen {
            Some(Presence::Present(vm)) => matches!(vm.power, Power::Stopping | Power::Stopped),
            other => matches!(other, Some(Presence::Missing { .. })),
        };
        let terms = Terms {
            calm: self.inputs.health_timeout.min(self.at.policy.brake.window),
            in_turn,
            released: self.machine.released,
            exempt: is_spot && is_down,
            unseen: seen.is_none(),
        };
        self.step.suspect(is_due, terms);
    }

    /// What the cloud has lately said of the VM, if it answers.
    fn look(&mut self) -> Option<Presence> {
        self.find();
        let vm = self.provisioner.vm()?;
        let is_recent = self.at.now < vm.looked()? + self.at.policy.timeouts.refresh_period * 3;
        let answers = matches!(vm.blocked(), None | Some(Blocked::Update(_)));
        let is_known = answers && *vm.presence() != Presence::Absent;
        (is_recent && is_known).then(|| vm.presence().clone())
    }
}
