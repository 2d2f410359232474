//! Whether a create whose outcome is unknown can be sent again, and what is stored to that end.

use super::Vm;
use super::states::Outstanding;
use crate::lifecycle::Subject;
use crate::model::{Resend, Text};

impl Vm {
    /// Whether a create now could make a second VM beside that of an earlier one.
    pub(super) fn may_double(&self, subject: &Subject<'_>) -> bool {
        matches!(self.unsettled.outstanding, Outstanding::Inherited(_))
            || subject.cloud_is(|it| it.resend == Resend::Nothing)
            || (subject.cloud_is(|it| it.resend == Resend::TokenInZone)
                && (self.zone.is_none() || self.has_left_zone(subject)))
    }

    /// Whether the spec now names another zone than the one that the token holds in.
    pub(super) fn has_left_zone(&self, subject: &Subject<'_>) -> bool {
        self.zone.is_some()
            && subject
                .spec
                .as_ref()
                .is_some_and(|it| it.zone() != self.zone)
    }

    /// What the intent of this attempt says of its zone. That never changes once it is stored.
    pub fn zone_of(&self, attempt: u32, subject: &Subject<'_>) -> Option<Text> {
        match attempt == self.attempt {
            true => self.zone.clone(),
            // A Machine on its own gains nothing from a batch, and would give up its resend.
            false if self.is_crowded && can_batch(subject) => None,
            false => subject.spec.as_ref()?.zone(),
        }
    }

    pub(super) fn is_batchable(&self, subject: &Subject<'_>) -> bool {
        self.zone.is_none() && can_batch(subject)
    }
}

fn can_batch(subject: &Subject<'_>) -> bool {
    subject.may_batch
        && subject.cloud_is(|it| it.batches_creates)
        && subject.spec.as_ref().is_some_and(|it| it.is_batchable())
        && uuid::Uuid::try_parse(&subject.owner.uid)
            .is_ok_and(|it| subject.owner.uid == it.to_string())
}
