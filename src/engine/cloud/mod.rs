//! Takes each request to the cloud actor of its credential and region, which starts when first
//! needed. A cloud that nothing asks for has no actor and no driver.

mod actor;
mod job;
mod scopes;
mod timing;

use std::rc::Rc;
use std::sync::Arc;

use actix::Actor;
use futures::FutureExt;
use tokio::sync::oneshot;

use self::actor::CloudActor;
use self::scopes::Address;
pub use self::scopes::{Clouds, Connect};
use super::messages::{CloudMessage, Describe, ReplyTo, Requester};
use crate::dispatch::Ticket;
use crate::k8s::GateClosed;
use crate::model::{Answer, CloudError, ObjectKey, Outcome, Request, Scope};
use crate::telemetry::debug_endpoint::ActorState;

/// For withdrawing a request.
pub struct Receipt(Option<(Address, Ticket)>);

impl Receipt {
    /// Sends `state` on, with where this request stands.
    pub(super) fn locate(&self, state: ActorState, reply: Describe) {
        match &self.0 {
            Some((to, ticket)) => to.do_send(CloudMessage::Locate(*ticket, state.into(), reply)),
            None => drop(reply.send(state)),
        }
    }

    pub fn revoke(&self) {
        if let Some((actor, ticket)) = &self.0 {
            actor.do_send(CloudMessage::Revoke(*ticket));
        }
    }
}

impl Requester {
    pub(super) fn new(machine: &ObjectKey, cause: &'static str, request: &Request) -> Self {
        Self {
            machine: machine.clone(),
            cause,
            instance: match request {
                Request::Update(id, _) | Request::Delete(id) => Some(id.clone()),
                _ => None,
            },
        }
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
        // Such an asker changes nothing but orphan VMs.
        let (about, (sender, answer)) = (
            Requester::new(about, "orphan", &request),
            oneshot::channel(),
        );
        let receipt = self.ask(scope, request, about, Box::new(|it| drop(sender.send(it))));
        (receipt, answer.map(|it| it.unwrap_or(Ok(Outcome::Revoked))))
    }

    pub(super) fn ask(
        self: &Rc<Self>,
        scope: Scope,
        mut request: Request,
        about: Requester,
        reply_to: ReplyTo<Answer>,
    ) -> Receipt {
        if let Request::Create(launch) = &mut request
            && let Some(installations) = self.installations.get()
            && let Some(installation) = installations(&about.machine, &scope.place)
        {
            *launch = Arc::new(launch.made_by(installation));
        }
        let reply_to = timing::timed(&self.context, scope.place.cloud, &request, reply_to);
        self.serial.update(|serial| serial + 1);
        let ticket = Ticket(self.serial.get());
        match self.actor_for(scope, &request) {
            Ok(actor) => {
                actor.do_send(CloudMessage::Ask(ticket, request, about, reply_to));
                Receipt(Some((actor, ticket)))
            }
            Err(error) => {
                reply_to(Err(error));
                Receipt(None)
            }
        }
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
