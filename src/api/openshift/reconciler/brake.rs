//! An OpenShift Machine and the brake: what it tells, and what it does with each verdict.

use super::patch::{BLOCKED, INSTANCE_MISSING, Patch};
use super::{At, Inputs, SOURCE};
use crate::api::openshift::condition::Wanted;
use crate::api::openshift::machine::{INSTANCE_EXISTS, Machine};
use crate::api::openshift::member::REPAIR_ANNOTATION;
use crate::api::{FleetMember, Stage, Suspicion, Terms, World};
use crate::fleet::brake::{Cause, Hold, RELEASE_ANNOTATION, is_released};
use crate::fleet::consent::Answer;
use crate::model::{Blocked, Text, Time};

/// Other tools match on this text.
const MISSING_MESSAGE: &str = "can't find created instance";
/// A health check asks within this many polls of a release or a restart, if it is going to.
const POLLS_TO_ASK: u32 = 5;

impl FleetMember for Machine {
    fn fleet(&self) -> Option<Text> {
        let cluster = self.cluster().map(Text::as_str).unwrap_or_default();
        Some(format!("{}/{cluster}", self.meta.key.namespace).into())
    }

    fn lost_at(&self) -> Option<Time> {
        let missing = self
            .status
            .conditions
            .get(INSTANCE_EXISTS)
            .filter(|exists| exists.reason == INSTANCE_MISSING);
        missing
            .and(self.status.last_updated)
            .filter(|_| self.is_failed() && !self.is_spot())
    }

    fn pool(&self) -> Text {
        let controller = self.owners.iter().find(|owner| owner.controller);
        controller.map_or_else(Text::default, |owner| owner.name.clone())
    }

    fn zone(&self) -> Text {
        let zone = self.labels.get("machine.openshift.io/zone");
        zone.cloned().unwrap_or_default()
    }

    fn stage(&self) -> Stage {
        match (self.is_provisioned(), self.is_failed()) {
            (true, true) => Stage::Lost,
            (true, false) if self.status.node_ref.is_some() => Stage::Running,
            (true, false) => Stage::Booting,
            (false, false) if self.create_failure().is_none() => Stage::Creating,
            (false, _) => Stage::Refused,
        }
    }

    fn shows_hold(&self) -> bool {
        let blocked = self.status.conditions.get(BLOCKED);
        blocked.is_some_and(|blocked| blocked.reason == Blocked::BRAKE_REASON)
    }
}

/// Few Machines ever have any.
#[derive(Default)]
pub struct Verdicts(Option<Box<Heard>>);

#[derive(Default, PartialEq)]
struct Heard {
    failing: Answer,
    remediating: Answer,
    /// Since when the Machine has had a release that nothing needs.
    needless: Option<Time>,
}

impl Verdicts {
    pub fn hear(&mut self, cause: Cause, answer: Answer) {
        let heard = self.0.get_or_insert_default();
        match cause {
            Cause::MissingInstance => heard.failing = answer,
            Cause::Unhealthy => heard.remediating = answer,
        }
    }

    pub fn show<W: World>(&mut self, at: &At<'_, W>, draft: &mut Patch<'_>) {
        if is_released(&at.machine.annotations) {
            self.0.get_or_insert_default().end_release(at, draft);
        } else if let Some(heard) = &mut self.0 {
            heard.needless = None;
        }
        self.0.take_if(|heard| **heard == Heard::default());
        let hold = self.0.as_ref().and_then(|heard| heard.hold());
        if let Some(hold) = hold.filter(|_| at.machine.meta.deleted.is_none()) {
            let blocked = hold.blocked();
            let reason = blocked.reason();
            draft.block(blocked, Some((SOURCE, reason)));
        }
    }

    /// Returns whether the Machine fails now.
    pub fn give_up<W: World>(
        &self,
        proven: bool,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) -> bool {
        draft.step.suspicion = if proven {
            Suspicion::Due
        } else {
            Suspicion::Pending
        };
        let on_hold = at.policy.hold.on_remediation().is_some();
        draft.step.terms = Terms {
            released: is_released(&at.machine.annotations),
            exempt: at.machine.is_spot(),
            unseen: at.machine.is_unseen(),
            ..Terms::default()
        };
        let may_fail = self.0.as_ref().is_some_and(|it| it.failing == Some(Ok(())));
        let fails = proven && !on_hold && may_fail;
        if fails {
            draft.set(
                INSTANCE_EXISTS,
                Wanted::warning(INSTANCE_MISSING, "Instance not found on provider"),
            );
            draft.fail(inputs.provider.dialect, None, MISSING_MESSAGE);
        }
        fails
    }
}

impl Heard {
    fn hold(&self) -> Option<&Hold> {
        let mut answers = self.failing.iter().chain(&self.remediating);
        answers.find_map(|answer| answer.as_ref().err())
    }

    /// Removes the release once it is used, or the Machine is well.
    fn end_release<W: World>(&mut self, at: &At<'_, W>, draft: &mut Patch<'_>) {
        let (machine, jobs) = (at.machine, at.policy.controllers);
        if !jobs.machine && !jobs.health_check {
            return;
        }
        let is_used =
            machine.meta.deleted.is_some() || machine.annotations.contains_key(REPAIR_ANNOTATION);
        let is_needed = self.remediating.is_some()
            || draft.step.suspicion != Suspicion::None
            || draft.step.unchecked
            || (machine.status.node_ref.is_none() && !machine.is_failed());
        self.needless = (!is_needed).then(|| self.needless.unwrap_or(at.now));
        let patience = at.policy.timeouts.poll * POLLS_TO_ASK;
        match self.needless.map(|since| since + patience) {
            _ if is_used => draft.drop_annotation(RELEASE_ANNOTATION),
            Some(end) if end <= at.now => draft.drop_annotation(RELEASE_ANNOTATION),
            Some(end) => draft.wake_by(end),
            None => {}
        }
    }
}
