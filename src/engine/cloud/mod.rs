//! Takes each request to the cloud actor of its credential and region, which starts when first
//! needed. A cloud that nothing asks for has no actor and no driver.

mod actor;
mod allowance;
mod job;
mod scopes;
mod timing;

use std::rc::Rc;
use std::sync::Arc;

use actix::Actor;
use futures::FutureExt;
use tokio::sync::oneshot;

use self::actor::{CloudActor, deliver};
use self::scopes::Address;
pub use self::scopes::{Clouds, Connect};
use super::messages::{Asker, CloudMessage, Describe, Requester};
use crate::dispatch::Ticket;
use crate::k8s::GateClosed;
use crate::model::{Answer, CloudError, ObjectKey, Outcome, Request, Scope, Time};
use crate::telemetry::debug_endpoint::ActorState;

/// For withdrawing a request.
pub struct Receipt {
    /// `None` if it was refused at once.
    actor: Option<Address>,
    pub(super) ticket: Ticket,
}

impl Receipt {
    /// Sends `state` on, with where this request stands.
    pub(super) fn locate(&self, state: ActorState, reply: Describe) {
        match &self.actor {
            Some(to) => to.do_send(CloudMessage::Locate(self.ticket, state.into(), reply)),
            None => drop(reply.send(state)),
        }
    }

    pub fn expedite(&self) {
        if let Some(actor) = &self.actor {
            actor.do_send(CloudMessage::Expedite);
        }
    }

    pub fn revoke(&self) {
        if let Some(actor) = &self.actor {
            actor.do_send(CloudMessage::Revoke(self.ticket));
        }
    }
}

impl Requester {
    fn of(
        request: &Request,
        machine: &ObjectKey,
        cause: &'static str,
        now: Time,
    ) -> Option<Box<Self>> {
        let instance = match request {
            _ if request.is_routine() => return None,
            Request::Update(id, _) | Request::Delete(id) => Some(id.clone()),
            _ => None,
        };
        Some(Box::new(Self {
            machine: machine.clone(),
            cause,
            instance,
            timed: timing::operation(request).zip(Some(now)),
        }))
    }
}

impl Clouds {
    /// For an asker that is no Machine's actor. The request is queued at once.
    pub fn request(
        self: &Rc<Self>,
        scope: Scope,
        request: Request,
        about: &ObjectKey,
    ) -> impl Future<Output = Answer> + Unpin + use<> {
        self.request_revocably(scope, request, about).1
    }

    pub fn request_revocably(
        self: &Rc<Self>,
        scope: Scope,
        request: Request,
        about: &ObjectKey,
    ) -> (Receipt, impl Future<Output = Answer> + Unpin + use<>) {
        let (sender, answer) = oneshot::channel();
        // Such an asker changes nothing but orphan VMs.
        let receipt = self.ask(scope, request, Asker::Task(sender), about, "orphan");
        (receipt, answer.map(|it| it.unwrap_or(Ok(Outcome::Revoked))))
    }

    pub(super) fn ask(
        self: &Rc<Self>,
        scope: Scope,
        mut request: Request,
        asker: Asker,
        machine: &ObjectKey,
        cause: &'static str,
    ) -> Receipt {
        if let Request::Create(launch) = &mut request
            && let Some(installations) = self.installations.get()
            && let Some(installation) = installations(machine, &scope.place)
        {
            *launch = Arc::new(launch.made_by(installation));
        }
        let about = Requester::of(&request, machine, cause, self.context.now());
        self.serial.update(|serial| serial + 1);
        let (ticket, cloud) = (Ticket(self.serial.get()), scope.place.cloud);
        let actor = match self.actor_for(scope, &request) {
            Ok(actor) => {
                actor.do_send(CloudMessage::Ask(ticket, request, asker, about));
                Some(actor)
            }
            Err(error) => {
                deliver(&self.context, cloud, ticket, (asker, about), Err(error));
                None
            }
        };
        Receipt { actor, ticket }
    }

    fn actor_for(self: &Rc<Self>, scope: Scope, request: &Request) -> Result<Address, CloudError> {
        let (context, cloud) = (&self.context, scope.place.cloud);
        // A Machine may have a VM in another cloud than its spec now names.
        if let Request::Create(_) | Request::Update(..) | Request::Delete(_) = request
            && context.active().lacks_lease(cloud)
        {
            context.use_cloud(cloud);
            return Err(job::not_sent(GateClosed::NoLease));
        }
        let mut actors = self.actors.borrow_mut();
        if let Some((actor, asked)) = actors.get_mut(&scope) {
            *asked = context.now();
            return Ok(actor.clone());
        }
        let actor = CloudActor::new(scope.clone(), (self.connect)(&scope)?, self.clone());
        let actor = Rc::new(actor.start().recipient());
        actors.insert(scope, (actor.clone(), context.now()));
        Ok(actor)
    }
}
