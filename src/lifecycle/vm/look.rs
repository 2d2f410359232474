//! When and how the cloud is asked, whichever the goal.

use std::time::Duration;

use itertools::{Itertools, chain};

use super::states::CurrentAccount;
use super::{Next, Vm};
use crate::lifecycle::Subject;
use crate::lifecycle::ownership::Ownership;
use crate::model::{Blocked, InstanceId, Lookup, LookupKind, Request, Timeouts};

impl Vm {
    /// What stands before any request: no credentials, a back-off, or an account in doubt.
    pub(super) fn obstacle(&mut self, subject: &Subject<'_>) -> Option<Next> {
        if let Err(blocked) = &subject.scope {
            return Some(self.wait_for(blocked.clone(), Next::Idle));
        }
        if let CurrentAccount::Doubted(_) = self.current {
            // Another account can have networks of the same names, so finding them there does not
            // outweigh knowing where the VM is.
            let is_elsewhere = self.known_home(subject).is_some();
            match subject.spec.as_ref().filter(|_| !is_elsewhere) {
                Some(spec) => return Some(Next::Ask(Request::Check(spec.clone()))),
                None => self.distrust_account(subject),
            }
        }
        let retry_at = self.unsettled.look_failure.as_ref()?.retry_at;
        (subject.now < retry_at).then_some(Next::Sleep(retry_at))
    }

    /// Asks for a change that cannot be undone. After one that failed comes its wait, and then a new
    /// look, as the VM may have changed meanwhile.
    pub(super) fn commit(&self, request: Request, cleared: bool, subject: &Subject<'_>) -> Next {
        match self.back_off(subject) {
            Some(next) => next,
            None if cleared && subject.confirmed => Next::Ask(request),
            None => Next::Confirm,
        }
    }

    pub(super) fn back_off(&self, subject: &Subject<'_>) -> Option<Next> {
        let retry_at = self.unsettled.act_failure.as_ref()?.retry_at;
        if subject.now < retry_at {
            return Some(Next::Sleep(retry_at));
        }
        let way = match self.has_parts_left() && self.found.is_empty() {
            true => LookupKind::ByName,
            false => LookupKind::ById,
        };
        (self.looked < Some(retry_at)).then(|| self.look(way, subject))
    }

    /// Makes a lead of each VM that was found, and of this one.
    pub(super) fn follow_up_all(&mut self, stored: Option<&InstanceId>) {
        for id in self.found.iter().map(|each| &each.id).chain(stored) {
            if !self.unsettled.leads.contains(id) {
                self.unsettled.leads.push(id.clone());
            }
        }
    }

    pub(super) fn estrangement(&self, subject: &Subject<'_>) -> Option<Blocked> {
        let id = subject.stored_id.clone()?;
        Some(match self.foreign? {
            Ownership::Disputed => Blocked::Disputed(id),
            _ => Blocked::Foreign(id),
        })
    }

    pub(super) fn wait_for(&mut self, blocked: Blocked, next: Next) -> Next {
        self.unsettled.waiting = Some(Box::new(blocked));
        next
    }

    pub(super) fn look(&self, way: LookupKind, subject: &Subject<'_>) -> Next {
        Next::Ask(self.request(way, subject))
    }

    /// The next sweep, or the last if it is news.
    pub(super) fn routine(&self) -> LookupKind {
        LookupKind::Sweep(self.looked.unwrap_or_default())
    }

    pub(super) fn request(&self, way: LookupKind, subject: &Subject<'_>) -> Request {
        let found = self.found.iter().map(|each| &each.id);
        let named = chain(&subject.stored_id, self.unsettled.outstanding.id());
        let known = named.chain(&self.unsettled.leads).chain(found);
        Request::Exists(Lookup {
            owner: subject.owner.clone(),
            ids: known.sorted().dedup().cloned().collect(),
            way,
        })
    }

    /// Looks again at something that is expected to change, less often the longer it has not, and
    /// at the end of the lag window at the latest.
    pub(super) fn poll(&self, way: LookupKind, subject: &Subject<'_>) -> Next {
        let (timeouts, poll) = (subject.timeouts, subject.timeouts.poll);
        let last = self.looked.unwrap_or_default().max(self.changed);
        // A look by name may be a call of its own, and little waits for a deleted VM to go. So those
        // back off faster.
        let is_idle = way == LookupKind::ByName || self.delete_tried;
        let patience = (last - self.changed) / if is_idle { 2 } else { 8 };
        let window_end = self.unsettled.outstanding.until().filter(|end| *end > last);
        // A deletion is several short waits in a row, so there it pays to make up for the batch's.
        let early = match (way, self.unsettled.removing_since) {
            (LookupKind::ById, Some(_)) => timeouts.batch_window.min(poll / 2),
            _ => Duration::ZERO,
        };
        let pause = patience.min(timeouts.refresh_period).max(poll);
        let due = match self.is_urgent && way == LookupKind::ById {
            true => last + pause / Timeouts::URGENCY,
            false => last + pause.saturating_sub(early),
        };
        match window_end.map_or(due, |end| end.min(due)) {
            due if subject.now < due => Next::Sleep(due),
            _ => self.look(way, subject),
        }
    }
}
