//! When and how the cloud is asked, whichever the goal.

use std::time::Duration;

use super::{Next, Subject, Vm};
use crate::lifecycle::ownership::Ownership;
use crate::model::{Blocked, InstanceId, Lookup, Request, Timeouts, Way};

impl Vm {
    /// What stands before any request: no credentials, a back-off, or an account in doubt.
    pub(super) fn obstacle(&mut self, subject: &Subject<'_>) -> Option<Next> {
        if let Err(blocked) = subject.scope {
            return Some(self.wait_for(blocked.clone(), Next::Idle));
        }
        if self.doubting {
            // Another account can have networks of the same names, so finding them there does not
            // outweigh knowing where the VM is.
            let is_elsewhere = self.known_home(subject).is_some();
            match subject.spec.filter(|_| !is_elsewhere) {
                Some(spec) => return Some(Next::Ask(Request::Check(spec.clone()))),
                None => self.distrust_account(subject),
            }
        }
        let retry_at = self.look_failure.as_ref()?.retry_at;
        (subject.now < retry_at).then_some(Next::Sleep(retry_at))
    }

    /// After a failed change: its wait, and then a new look, as the VM may have changed meanwhile.
    pub(super) fn back_off(&self, subject: &Subject<'_>) -> Option<Next> {
        let retry_at = self.act_failure.as_ref()?.retry_at;
        if subject.now < retry_at {
            return Some(Next::Sleep(retry_at));
        }
        (self.looked < Some(retry_at)).then(|| self.look(Way::ById, subject))
    }

    /// Makes a lead of each VM that was found, and of this one.
    pub(super) fn follow_up_all(&mut self, stored: Option<&InstanceId>) {
        for id in self.found.iter().map(|each| &each.id).chain(stored) {
            if !self.leads.contains(id) {
                self.leads.push(id.clone());
            }
        }
    }

    pub(super) fn estrangement(&self, subject: &Subject<'_>) -> Option<Blocked> {
        let id = subject.stored_id?.clone();
        Some(if self.foreign? == Ownership::Disputed {
            Blocked::Disputed(id)
        } else {
            Blocked::Foreign(id)
        })
    }

    pub(super) fn wait_for(&mut self, blocked: Blocked, next: Next) -> Next {
        self.waiting = Some(Box::new(blocked));
        next
    }

    pub(super) fn look(&self, way: Way, subject: &Subject<'_>) -> Next {
        let known = subject
            .stored_id
            .into_iter()
            .chain(&self.expected)
            .chain(&self.leads);
        let mut ids: Vec<_> = known
            .chain(self.found.iter().map(|each| &each.id))
            .cloned()
            .collect();
        ids.sort();
        ids.dedup();
        Next::Ask(Request::Exists(Lookup {
            owner: subject.owner.clone(),
            ids,
            way,
        }))
    }

    /// Looks again at something that is expected to change, less often the longer it has not, and
    /// at the end of the lag window at the latest.
    pub(super) fn poll(&self, way: Way, subject: &Subject<'_>) -> Next {
        let Timeouts {
            poll,
            refresh_period,
            batch_window,
            ..
        } = *subject.timeouts;
        let last = self.looked.unwrap_or_default().max(self.changed);
        // A look by name is a call of its own, so it backs off faster than one that shares a batch.
        let patience = (last - self.changed) / if way == Way::ByName { 2 } else { 8 };
        let window_end = self.uncertain_until.filter(|end| *end > last);
        // A deletion is several short waits in a row, so there it pays to make up for the batch's.
        let early = if way == Way::ById && self.removing_since.is_some() {
            batch_window.min(poll / 2)
        } else {
            Duration::ZERO
        };
        let due = last + patience.min(refresh_period).max(poll).saturating_sub(early);
        match window_end.map_or(due, |end| end.min(due)) {
            due if subject.now < due => Next::Sleep(due),
            _ => self.look(way, subject),
        }
    }
}
