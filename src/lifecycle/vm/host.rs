//! A Machine's own dedicated host: order it, store the order, allocate it, store its ID, release it.
//!
//! Each is stored before the next step, so no crash and no edit of the spec can lose a host.

use std::sync::Arc;

use super::states::{Host, Token};
use super::{Next, Vm};
use crate::lifecycle::Subject;
use crate::model::{
    Answer, Change, ErrorClass, HostOrder, InstanceId, LaunchSpec, Origin, Outcome, OwnHost,
    Request, Sensitive, Shared, Text, Verb,
};

impl Vm {
    /// The ID of a host that this process has allocated, for the Machine to store.
    pub fn new_host(&self) -> Option<&Text> {
        match self.unsettled.host.as_deref()? {
            Host::Allocated(id) => Some(id),
            _ => None,
        }
    }

    /// For the intent.
    pub fn host_order<'a>(&'a self, subject: &Subject<'a>) -> Option<&'a HostOrder> {
        match self.unsettled.host.as_deref() {
            Some(Host::Wanted(order)) => Some(order),
            Some(Host::Refused) => None,
            _ => subject.intent?.host.as_deref(),
        }
    }

    pub(super) fn has_stored_order(&self, subject: &Subject<'_>) -> bool {
        subject.intent.and_then(|it| it.host.as_deref()) == self.host_order(subject)
    }

    pub(super) fn has_host(&self, subject: &Subject<'_>) -> bool {
        subject.host.is_some() || self.new_host().is_some()
    }

    /// The spec to launch, or else the next step towards its host. The intent must be current.
    pub(super) fn on_host(
        &self,
        spec: Shared<LaunchSpec>,
        user_data: Option<&Sensitive>,
        subject: &Subject<'_>,
    ) -> Result<Shared<LaunchSpec>, Next> {
        // The driver refuses such a launch unsent, so it gets no host to pay for.
        let is_too_long = user_data.is_some_and(|it| it.expose().len() > spec.max_user_data());
        if spec.host().is_none() || is_too_long {
            return Ok(spec);
        } else if let Some(placed) = subject.host.as_ref().and_then(|id| spec.on_host(id)) {
            return Ok(placed.into());
        }
        Err(
            match (self.unsettled.host.as_deref(), self.host_order(subject)) {
                (Some(Host::Allocated(_)), _) => Next::Idle,
                (_, None) => Next::Ask(Request::Check(spec)),
                (_, Some(order)) => {
                    let allocate =
                        Change::Allocate(Arc::new((subject.owner.clone(), order.clone())));
                    Next::Ask(Request::Update(InstanceId::default(), allocate))
                }
            },
        )
    }

    /// Takes the answer to either of those requests.
    pub(super) fn hear_of_host(&mut self, answer: Answer, subject: &Subject<'_>) {
        let is_allocation = self.host_order(subject).is_some();
        let news = match answer {
            Ok(Outcome::Resolved(spec)) => spec.host().map(Host::Wanted),
            Ok(Outcome::Created(id)) => Some(Host::Allocated(id)),
            Ok(_) => None,
            Err(mut error) => {
                use ErrorClass::*;
                let class = error.class;
                if !error.made_nothing() {
                    // A listing may miss the host for as long as it may miss a VM.
                    self.open_lag_window(None, subject);
                }
                error.origin = Origin::Preparation;
                self.create_failed(error, subject);
                // A denial says nothing of an earlier send. The others would have found its host.
                let has_none = match class {
                    Capacity | Quota | InvalidConfig => !self.may_have_created(),
                    Auth => self.token == Token::Clear,
                    _ => false,
                };
                (has_none && is_allocation).then_some(Host::Refused)
            }
        };
        self.unsettled.host = news.map(Box::new).or(self.unsettled.host.take());
    }

    pub(super) fn own_host(&self, subject: &Subject<'_>) -> Option<OwnHost> {
        let id = subject.host.as_ref().or(self.new_host());
        let order = || self.host_order(subject).cloned();
        let ordered = || Some(OwnHost::Ordered(subject.owner.clone(), order()?));
        id.cloned().map(OwnHost::Allocated).or_else(ordered)
    }

    /// A copied manifest may name the original's host.
    pub(super) fn next_release(&self, subject: &Subject<'_>) -> Option<Request> {
        let host = self.own_host(subject).filter(|_| self.foreign.is_none())?;
        let id = subject.stored_id.clone().unwrap_or_default();
        let is_due = self.last_done(&id, Verb::Release).is_none();
        is_due.then(|| Request::Update(id, Change::Release(Arc::new(host))))
    }
}
