//! An address for a closure, where an actor answers only to an address.

use std::rc::Rc;

use actix::{Actor, Handler, Message, Recipient};
use futures::FutureExt;
use tokio::sync::oneshot;

use super::router::{Clouds, Receipt};
use crate::api::Input;
use crate::model::{Answer, ObjectKey, Outcome, Request, Scope};

struct Relay<M>(Box<dyn FnMut(M)>);

/// Lives for as long as the recipient is held.
pub fn relay<M: Message<Result = ()> + Send + 'static>(
    hear: impl FnMut(M) + 'static,
) -> Recipient<M> {
    Relay(Box::new(hear)).start().recipient()
}

/// A cloud's answer, for an asker that is no actor.
pub fn ask(
    clouds: &Rc<Clouds>,
    scope: Scope,
    request: Request,
    about: &ObjectKey,
) -> impl Future<Output = Answer> + use<> {
    ask_revocably(clouds, scope, request, about).1
}

pub fn ask_revocably(
    clouds: &Rc<Clouds>,
    scope: Scope,
    request: Request,
    about: &ObjectKey,
) -> (Receipt, impl Future<Output = Answer> + Unpin + use<>) {
    let (sender, heard) = oneshot::channel();
    let mut sender = Some(sender);
    let asker = relay(move |input: Input| drop(sender.take().map(|sender| sender.send(input))));
    let receipt = clouds.ask(scope, request, about, asker);
    let answer = heard.map(|heard| match heard {
        Ok(Input::Cloud(answer)) => answer,
        _ => Ok(Outcome::Revoked),
    });
    (receipt, answer)
}

impl<M: 'static> Actor for Relay<M> {
    type Context = actix::Context<Self>;
}

impl<M: Message<Result = ()> + 'static> Handler<M> for Relay<M> {
    type Result = ();

    fn handle(&mut self, message: M, _: &mut actix::Context<Self>) {
        (self.0)(message);
    }
}
