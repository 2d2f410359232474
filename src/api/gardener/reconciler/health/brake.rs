//! A Gardener Machine and the brake: what it tells, and how it asks.

use super::health_timeout;
use crate::api::gardener::machine::{Machine, Phase};
use crate::api::gardener::provider::parse_provider_id;
use crate::api::gardener::reconciler::{At, GardenerReconciler, Inputs, Patch};
use crate::api::{CloudOrder, FleetMember, Stage, Suspicion, Terms, World};
use crate::fleet::brake::{Hold, RELEASE_ANNOTATION};
use crate::lifecycle::Presence;
use crate::model::{Power, Text, Time};

/// Ends the description of a failure that cost no budget, which has no other place in the status.
pub const TAKEN_BACK: &str = "; the cloud has taken its spot VM back";

impl FleetMember for Machine {
    fn fleet(&self) -> Option<Text> {
        self.class_kind.map(|_| self.meta.key.namespace.clone())
    }

    fn lost_at(&self) -> Option<Time> {
        let is_exempt = self.status.last_operation.description.contains(TAKEN_BACK);
        (self.phase() == Phase::Failed && self.is_provisioned() && !is_exempt).then(|| self.since())
    }

    fn pool(&self) -> Text {
        self.deployment.clone()
    }

    /// Where a providerID names only the region, that stands in. A MachineDeployment has one zone.
    fn zone(&self) -> Text {
        let place = parse_provider_id(&self.provider_id);
        place.map_or_else(Text::default, |(place, _)| place.location)
    }

    fn stage(&self) -> Stage {
        let is_preserved = self.status.current_status.preserve_expiry_time.is_some();
        match self.phase() {
            Phase::New => Stage::Creating,
            Phase::Pending | Phase::Available | Phase::Other => Stage::Booting,
            Phase::Running | Phase::Unknown => Stage::Running,
            Phase::Failed if is_preserved => Stage::Preserved,
            Phase::Failed if self.is_provisioned() => Stage::Lost,
            Phase::Failed | Phase::CrashLoopBackOff => Stage::Refused,
            Phase::Terminating => Stage::Deleting,
        }
    }

    fn shows_hold(&self) -> bool {
        self.status
            .last_operation
            .description
            .contains(RELEASE_ANNOTATION)
    }
}

impl GardenerReconciler {
    /// Asks the fleet, and returns when it consented.
    pub(super) fn has_consent<W: World>(
        &mut self,
        kind: &str,
        reason: &str,
        in_turn: bool,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) -> Option<Time> {
        draft.step.suspicion = Suspicion::Due;
        draft.step.terms = Terms {
            in_turn,
            ..self.terms(inputs, at, draft)
        };
        let wait = match &self.verdict {
            Some(Ok(consented)) => return Some(*consented),
            Some(Err(hold)) => draft.step.blocked.insert(hold.blocked()).to_string(),
            None if in_turn => "it is replaced in its turn, when no other Machine of its deployment is coming or going".to_owned(),
            None => return None,
        };
        draft.report(kind, "Processing", format!("{reason}; {wait}"), None);
        None
    }

    /// The cloud is asked only if its answer can change them: for a spot VM, or during a hold.
    pub(super) fn terms<W: World>(
        &mut self,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) -> Terms {
        let is_spot = inputs.spec.as_ref().is_some_and(|spec| spec.is_spot());
        let is_held = matches!(&self.verdict, Some(Err(hold)) if matches!(**hold, Hold::Fleet(_)));
        let seen = (is_spot || is_held).then(|| self.look(inputs, at, draft));
        let is_down = match seen.as_ref().and_then(Option::as_ref) {
            Some(Presence::Present(vm)) => matches!(vm.power, Power::Stopping | Power::Stopped),
            other => matches!(other, Some(Presence::Missing { .. })),
        };
        Terms {
            calm: health_timeout(at).min(at.policy.brake.window),
            in_turn: false,
            released: at.machine.released,
            exempt: is_spot && is_down,
            unseen: seen.flatten().is_none(),
        }
    }

    /// What the cloud has lately said of the VM, if it answers.
    fn look<W: World>(
        &mut self,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) -> Option<Presence> {
        // Any other Machine that has its VM withdraws its open request.
        (draft.step.cloud).take_if(|order| *order == CloudOrder::Revoke);
        self.find(inputs, at, draft);
        let vm = self.vm.as_ref()?;
        let is_recent = at.now < vm.looked()? + at.policy.timeouts.refresh_period * 3;
        (is_recent && vm.blocked().is_none()).then(|| vm.presence().clone())
    }
}
