//! The ports, disks and the like that a Machine's VMs leave behind, or that never got a VM.
//!
//! While the Machine lives they are left for the next create to use. Once its VMs have gone they are
//! searched for and deleted, until a search finds none.

use std::sync::Arc;

use super::{Next, Vm};
use crate::lifecycle::Subject;
use crate::model::{
    Answer, Blocked, Change, CloudError, ErrorClass, Instance, InstanceId, LookupKind, Origin,
    Request, Time,
};

impl Vm {
    /// A create may have made some, even if it was refused.
    pub(super) fn may_have_parts(&self, subject: &Subject<'_>) -> bool {
        subject.cloud_is(|it| it.leaves_parts) && self.attempt > 0
    }

    pub(super) fn doubt_parts(&mut self, error: &CloudError, subject: &Subject<'_>) {
        let is_unknown = matches!(
            error.class,
            ErrorClass::OutcomeUnknown | ErrorClass::Unrecognised
        );
        if is_unknown && error.origin == Origin::Preparation && self.may_have_parts(subject) {
            let parts = self.unsettled.parts.get_or_insert_default();
            parts.coming_until = Some(subject.now + subject.timeouts.lag_window);
        }
    }

    /// So that a settled Machine takes no room for them.
    pub(super) fn forget_parts(&mut self, now: Time) {
        if self
            .unsettled
            .parts
            .as_ref()
            .is_some_and(|it| it.coming_until < Some(now))
        {
            self.unsettled.parts = None;
        }
    }

    /// Takes the owner's leftovers from a search.
    pub(super) fn saw_parts(&mut self, left: &[Arc<Instance>]) {
        if self.unsettled.removing_since.is_some() {
            let parts = self.unsettled.parts.get_or_insert_default();
            parts.left = left.iter().map(|it| it.id.clone()).collect();
        }
    }

    pub(super) fn is_part(&self, id: &InstanceId) -> bool {
        self.unsettled
            .parts
            .as_ref()
            .is_some_and(|it| it.left.contains(id))
    }

    /// Takes the answer to the delete of one.
    pub(super) fn hear_of_part(&mut self, id: &InstanceId, answer: &Answer) {
        let parts = self.unsettled.parts.get_or_insert_default();
        match answer {
            Ok(_) => parts.left.retain(|it| it != id),
            Err(_) => parts.refused = Some(id.clone()),
        }
        // Another may show only now that this one has gone.
        if parts.left.is_empty() {
            self.named = None;
        }
    }

    /// `None` once the last search has shown that none is left, and none can still appear.
    pub(super) fn remove_parts(&mut self, cleared: bool, subject: &Subject<'_>) -> Option<Next> {
        let parts = self.unsettled.parts.as_ref()?;
        // A deleted one may be listed for a while yet.
        let is_due = |id: &&InstanceId| {
            let deleted = self.done_at(id, &Change::Delete);
            deleted.is_none_or(|at| self.named >= Some(at + subject.timeouts.stop))
        };
        let due = parts.left.iter().filter(is_due);
        let next = due.min_by_key(|id| (Some(*id) <= parts.refused.as_ref(), *id));
        let poll = self.poll(LookupKind::ByName, subject);
        match next {
            Some(id) => Some(self.commit(Request::Delete(id.clone()), cleared, subject)),
            None if !parts.left.is_empty() => Some(poll),
            None if self.named < parts.coming_until => {
                Some(self.wait_for(Blocked::LagWindow, poll))
            }
            None => None,
        }
    }

    pub(super) fn has_parts_left(&self) -> bool {
        self.unsettled
            .parts
            .as_ref()
            .is_some_and(|it| !it.left.is_empty())
    }
}
