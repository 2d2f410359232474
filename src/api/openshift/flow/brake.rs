//! An OpenShift Machine and the brake: what it tells, and what it does with each verdict.

use super::draft::{BLOCKED, Draft, INSTANCE_EXISTS, INSTANCE_MISSING};
use super::{At, Reading, SOURCE};
use crate::api::openshift::condition::Wanted;
use crate::api::openshift::machine::Machine;
use crate::api::{FleetMember, Suspicion, World};
use crate::fleet::brake::{Cause, Hold, RELEASE_ANNOTATION, is_released};
use crate::model::{Blocked, Text, Time};

/// Other tools match on this text.
const MISSING_MESSAGE: &str = "can't find created instance";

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
            .filter(|_| self.is_failed())
    }

    fn shows_hold(&self) -> bool {
        let blocked = self.status.conditions.get(BLOCKED);
        blocked.is_some_and(|blocked| blocked.reason == Blocked::BRAKE_REASON)
    }
}

#[derive(Default)]
pub struct Verdicts {
    may_fail: bool,
    /// The brake's refusals, to fail it and to remediate it.
    holds: [Option<Box<Hold>>; 2],
}

impl Verdicts {
    pub fn hear(&mut self, cause: Cause, verdict: Option<Result<(), Hold>>) {
        let [failing, remediating] = &mut self.holds;
        let hold = match cause {
            Cause::MissingInstance => {
                self.may_fail = verdict == Some(Ok(()));
                failing
            }
            Cause::Unhealthy => remediating,
        };
        *hold = verdict.and_then(Result::err).map(Box::new);
    }

    pub fn show<W: World>(&self, at: &At<'_, W>, draft: &mut Draft<'_>) {
        let deleting = at.machine.meta.deleted.is_some();
        if deleting {
            draft.drop_annotation(RELEASE_ANNOTATION);
        }
        if let Some(hold) = self.holds.iter().flatten().next().filter(|_| !deleting) {
            let blocked = hold.blocked();
            let reason = blocked.reason();
            draft.block(blocked, Some((SOURCE, reason)));
        }
    }

    /// Returns whether the Machine fails now.
    pub fn give_up<W: World>(
        &self,
        proven: bool,
        reading: &Reading<'_>,
        at: &At<'_, W>,
        draft: &mut Draft<'_>,
    ) -> bool {
        draft.step.suspicion = if proven {
            Suspicion::Due
        } else {
            Suspicion::Pending
        };
        let on_hold = at.policy.hold.on_remediation().is_some();
        let released = is_released(&at.machine.annotations);
        let fails = proven && !on_hold && (self.may_fail || released);
        if fails {
            draft.set(
                INSTANCE_EXISTS,
                Wanted::warning(INSTANCE_MISSING, "Instance not found on provider"),
            );
            draft.fail(reading.provider.dialect, None, MISSING_MESSAGE);
        }
        fails
    }
}
