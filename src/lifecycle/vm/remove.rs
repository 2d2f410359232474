//! The next step towards no VM at all. Nothing here ever sends a create.

use std::sync::Arc;

use super::{Next, Presence, Removal, Vm};
use crate::lifecycle::Subject;
use crate::model::{
    Blocked, Change, Group, Instance, InstanceId, LookupKind, Power, Request, Sabotage, Time,
};

impl Vm {
    pub(super) fn remove(&mut self, mut removal: Removal, subject: &Subject<'_>) -> Next {
        let since = self
            .unsettled
            .removing_since
            .unwrap_or_else(|| self.begin_removal(subject));
        if self.presence == Presence::Gone || self.is_unreachable_and_empty(subject) {
            self.presence = Presence::Gone;
            return Next::Idle;
        }
        match (self.obstacle(subject), self.unsettled.outstanding.until()) {
            (Some(Next::Idle), Some(until)) if subject.now < until => return Next::Sleep(until),
            (Some(next), _) => return next,
            (None, _) => {}
        }
        if !self.unsettled.leads.is_empty() {
            return self.look(LookupKind::ById, subject);
        }
        let leaves_parts = subject.cloud_is(|it| it.leaves_parts);
        if let Some(instance) = self.choose(subject).or(self.found.first()) {
            self.presence = Presence::Present(instance.clone());
            // What a VM holds shows only in a search after it has gone.
            self.named.take_if(|_| leaves_parts);
            removal.stop_first &= subject.now < since + subject.timeouts.stop;
            return self.take_down(removal, subject);
        }
        self.presence = Presence::Unknown;
        // A VM that went by other means is still listed in its target pools.
        if let Some(request) = self.next_leave(subject) {
            return self.commit(request, removal.cleared, subject);
        }
        let release = self.next_release(subject);
        let is_bare = release.is_none() && !self.has_parts_left();
        self.unsettled.act_failure.take_if(|_| is_bare);
        if let Some(disputed @ Blocked::Disputed(_)) = self.estrangement(subject) {
            return self.wait_for(disputed, self.poll(LookupKind::ById, subject));
        }
        if self.is_expecting() {
            return self.poll(LookupKind::ById, subject);
        }
        // Last, because by now one sweep serves every Machine that was deleted along with this one.
        if self.named < Some(since) {
            return match leaves_parts || self.may_have_created() {
                true => self.look(LookupKind::ByName, subject),
                false => self.look(LookupKind::Survey(since), subject),
            };
        }
        if !self.is_certain() {
            return self.wait_for(Blocked::LagWindow, self.poll(LookupKind::ByName, subject));
        }
        if let Some(next) = self.remove_parts(removal.cleared, subject) {
            return next;
        }
        if let Some(request) = release {
            return self.commit(request, removal.cleared, subject);
        }
        self.presence = Presence::Gone;
        Next::Idle
    }

    /// All that was known is looked up again, as nothing is deleted on an old sighting.
    fn begin_removal(&mut self, subject: &Subject<'_>) -> Time {
        self.follow_up_all(subject.stored_id.as_ref());
        (self.presence, self.named, self.changed) = (Presence::Unknown, None, subject.now);
        (
            self.unsettled.act_failure,
            self.unsettled.look_failure,
            self.unsettled.boot_failure,
        ) = (None, None, None);
        *self.unsettled.removing_since.insert(subject.now)
    }

    /// A Machine that never had a create is not held hostage to its wrong region or missing Secret.
    fn is_unreachable_and_empty(&self, subject: &Subject<'_>) -> bool {
        let failure = self.unsettled.look_failure.as_deref();
        let blocked = (subject.scope.as_ref().err()).or(failure.map(|it| &it.blocked));
        let is_nowhere = |blocked: &Blocked| match blocked {
            // One "no such project" may be the cloud's own fault.
            Blocked::Lookup(_) => failure.is_some_and(|it| it.is_invalid() && it.is_lasting()),
            other => matches!(other, Blocked::Invalid(_)),
        };
        // Without an intent of ours, only a place that does not exist shows that nothing was made.
        let ours_and_unsent = subject.intent.is_some()
            && self.is_untouched(subject)
            && self.own_host(subject).is_none()
            && !self.may_have_parts(subject);
        let long_unseen = self.attempt == 0
            && !subject.provisioned
            && self.last.is_none()
            && self.unsettled.outstanding.until() <= Some(subject.now);
        blocked.is_some_and(|blocked| ours_and_unsent || (long_unseen && is_nowhere(blocked)))
    }

    fn take_down(&mut self, removal: Removal, subject: &Subject<'_>) -> Next {
        let change = |each: &Arc<Instance>| self.next_change(each, removal.stop_first, subject);
        if let Some(request) = self.found.iter().find_map(change) {
            return self.commit(request, removal.cleared, subject);
        } else if let Some(next) = self.back_off(subject) {
            return next;
        }
        self.unsettled.act_failure = None;
        let next = self.poll(LookupKind::ById, subject);
        match self.found.iter().find(|each| each.deletion_protected) {
            Some(protected) => self.wait_for(Blocked::Protected(protected.id.clone()), next),
            None => next,
        }
    }

    pub(super) fn next_change(
        &self,
        vm: &Instance,
        stop_first: bool,
        subject: &Subject<'_>,
    ) -> Option<Request> {
        // A deleted VM may be listed for a while yet.
        let deleted = self.done_at(&vm.id, &Change::Delete);
        let just_deleted = deleted.is_some_and(|at| self.looked < Some(at + subject.timeouts.stop));
        // Protection says that someone wants this VM, so it is not stopped either.
        if vm.deletion_protected || just_deleted {
            return None;
        }
        let stop = (stop_first && vm.power == Power::Running).then_some(Change::Stop);
        let may_delete = !stop_first || matches!(vm.power, Power::Stopped | Power::Failed);
        let leaves = subject.groups.iter().cloned().map(Change::Leave);
        let update = self.first_undone(&vm.id, leaves.chain(stop));
        update.or_else(|| may_delete.then(|| Request::Delete(vm.id.clone())))
    }

    fn first_undone(
        &self,
        id: &InstanceId,
        mut changes: impl Iterator<Item = Change>,
    ) -> Option<Request> {
        let change = changes.find(|change| self.done_at(id, change).is_none())?;
        Some(Request::Update(id.clone(), change))
    }

    /// For the stored VM, unless it is in sight or its name has passed to another's.
    fn next_leave(&self, subject: &Subject<'_>) -> Option<Request> {
        let id = subject.stored_id.as_ref()?;
        if Sabotage::StayInPools.is_on() {
            return None;
        }
        if self.foreign.is_some() || self.found.iter().any(|each| each.id == *id) {
            return None;
        }
        let leave = |group: &Group| match group {
            // Even after a leave by ID, which does nothing once the VM shows no address.
            Group::TargetPool(pool) if subject.cloud_is(|it| it.pools_list_addresses) => {
                let (pool, addresses) = (pool.clone(), subject.addresses.clone());
                Change::Leave(Group::Addresses { pool, addresses })
            }
            _ => Change::Leave(group.clone()),
        };
        self.first_undone(id, subject.groups.iter().map(leave))
    }

    pub(super) fn deregister(&mut self, subject: &Subject<'_>) -> Next {
        let Some(leave) = self.next_leave(subject) else {
            return Next::Idle;
        };
        match self.obstacle(subject) {
            Some(next) => next,
            None if self.looked.is_none() || !self.unsettled.leads.is_empty() => {
                self.look(LookupKind::ById, subject)
            }
            None if self.unsettled.missed.is_some() => self.commit(leave, true, subject),
            None => Next::Idle,
        }
    }
}
