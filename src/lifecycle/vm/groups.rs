//! The load balancers that a VM has joined, and those that still list one that has vanished.

use super::{Next, Subject, Vm};
use crate::model::{Change, Instance, Request, Way};

impl Vm {
    /// Whether this process has seen the VM in every group that the spec names.
    pub fn has_joined(&self, instance: &Instance, subject: &Subject<'_>) -> bool {
        let mut joins = subject.groups.iter().cloned().map(Change::Join);
        joins.all(|join| self.done_at(&instance.id, &join).is_some())
    }

    pub(super) fn deregister(&mut self, subject: &Subject<'_>) -> Next {
        let Some(leave) = self.next_leave(subject) else {
            return Next::Idle;
        };
        if let Some(next) = self.obstacle(subject) {
            return next;
        }
        if self.looked.is_none() || !self.leads.is_empty() {
            return self.look(Way::ById, subject);
        }
        match self.missed {
            Some(_) => self.leave(leave, subject),
            None => Next::Idle,
        }
    }

    /// For the stored VM, unless it is in sight or its name has passed to another's.
    pub(super) fn next_leave(&self, subject: &Subject<'_>) -> Option<Request> {
        let id = subject.stored_id?;
        if self.foreign.is_some() || self.found.iter().any(|each| each.id == *id) {
            return None;
        }
        let mut leaves = subject.groups.iter().cloned().map(Change::Leave);
        let leave = leaves.find(|leave| self.done_at(id, leave).is_none())?;
        Some(Request::Update(id.clone(), leave))
    }

    pub(super) fn leave(&self, request: Request, subject: &Subject<'_>) -> Next {
        match self.back_off(subject) {
            Some(next) => next,
            None if subject.confirmed => Next::Ask(request),
            None => Next::Confirm,
        }
    }
}
