//! The next step towards no VM at all. Nothing here ever sends a create.

use super::{Next, Presence, Subject, Vm};
use crate::model::{Blocked, Change, ErrorClass, Instance, Power, Request, Time, Way};

impl Vm {
    pub(super) fn remove(&mut self, stop_first: bool, subject: &Subject<'_>) -> Next {
        let since = self
            .removing_since
            .unwrap_or_else(|| self.begin_removal(subject));
        if self.presence == Presence::Gone || self.is_unreachable_and_empty(subject) {
            self.presence = Presence::Gone;
            return Next::Idle;
        }
        match (self.obstacle(subject), self.uncertain_until) {
            (Some(Next::Idle), Some(until)) if subject.now < until => return Next::Sleep(until),
            (Some(next), _) => return next,
            (None, _) => {}
        }
        if !self.leads.is_empty() {
            return self.look(Way::ById, subject);
        }
        if let Some(instance) = self.choose(subject).or(self.found.first()) {
            self.presence = Presence::Present(instance.clone());
            return self.take_down(
                stop_first && subject.now < since + subject.timeouts.stop,
                subject,
            );
        }
        self.presence = Presence::Unknown;
        // A VM that went by other means is still listed in its target pools.
        if let Some(request) = self.next_leave(subject) {
            return self.leave(request, subject);
        }
        self.act_failure = None;
        if let Some(disputed @ Blocked::Disputed(_)) = self.estrangement(subject) {
            return self.wait_for(disputed, self.poll(Way::ById, subject));
        }
        if self.is_expecting() {
            return self.poll(Way::ById, subject);
        }
        // Last, because by now one sweep serves every Machine that was deleted along with this one.
        if self.named < Some(since) {
            let way = if self.uncertain_until.is_some() {
                Way::ByName
            } else {
                Way::Survey(since)
            };
            return self.look(way, subject);
        }
        if !self.is_certain() {
            return self.wait_for(Blocked::LagWindow, self.poll(Way::ByName, subject));
        }
        self.presence = Presence::Gone;
        Next::Idle
    }

    /// All that was known is looked up again, as nothing is deleted on an old sighting.
    fn begin_removal(&mut self, subject: &Subject<'_>) -> Time {
        self.follow_up_all(subject.stored_id);
        (self.presence, self.named, self.changed) = (Presence::Unknown, None, subject.now);
        (self.act_failure, self.look_failure) = (None, None);
        *self.removing_since.insert(subject.now)
    }

    /// A Machine that never had a create is not held hostage to its wrong region or missing Secret.
    fn is_unreachable_and_empty(&self, subject: &Subject<'_>) -> bool {
        let blocked = subject
            .scope
            .err()
            .or(self.look_failure.as_ref().map(|failure| &failure.blocked));
        let is_nowhere = |blocked: &Blocked| match blocked {
            Blocked::Lookup(error) => error.class == ErrorClass::InvalidConfig,
            other => matches!(other, Blocked::Invalid(_)),
        };
        // Without an intent of ours, only a place that does not exist shows that nothing was made.
        let ours_and_unsent = subject.intent.is_some() && self.is_untouched(subject);
        let long_unseen = self.attempt == 0
            && !subject.provisioned
            && self.last.is_none()
            && self.uncertain_until <= Some(subject.now);
        blocked.is_some_and(|blocked| ours_and_unsent || (long_unseen && is_nowhere(blocked)))
    }

    fn take_down(&mut self, stop_first: bool, subject: &Subject<'_>) -> Next {
        if let Some(next) = self.back_off(subject) {
            return next;
        }
        if let Some(request) = self
            .found
            .iter()
            .find_map(|each| self.next_change(each, stop_first, subject))
        {
            return if subject.confirmed {
                Next::Ask(request)
            } else {
                Next::Confirm
            };
        }
        self.act_failure = None;
        let next = self.poll(Way::ById, subject);
        match self.found.iter().find(|each| each.deletion_protected) {
            Some(protected) => self.wait_for(Blocked::Protected(protected.id.clone()), next),
            None => next,
        }
    }

    fn next_change(
        &self,
        instance: &Instance,
        stop_first: bool,
        subject: &Subject<'_>,
    ) -> Option<Request> {
        let id = &instance.id;
        // A deleted VM may be listed for a while yet.
        let just_deleted = self
            .done_at(id, &Change::Delete)
            .is_some_and(|at| self.looked < Some(at + subject.timeouts.stop));
        // Protection says that someone wants this VM, so it is not stopped either.
        if instance.deletion_protected || just_deleted {
            return None;
        }
        let leaves = subject.groups.iter().cloned().map(Change::Leave);
        let stop = (stop_first && instance.power == Power::Running).then_some(Change::Stop);
        match leaves
            .chain(stop)
            .find(|change| self.done_at(id, change).is_none())
        {
            Some(change) => Some(Request::Update(id.clone(), change)),
            None => (!stop_first || instance.power == Power::Stopped)
                .then(|| Request::Delete(id.clone())),
        }
    }
}
