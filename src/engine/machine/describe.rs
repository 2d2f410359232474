//! What a Machine's actor says of itself. Asking never steps its reconciler.

use actix::Handler;

use super::MachineActor;
use crate::api::Reconciler;
use crate::engine::debug_endpoint::Describe;
use crate::model::Wait;
use crate::telemetry::debug_endpoint::{ActorState, Duty};

impl<F: Reconciler> Handler<Describe> for MachineActor<F> {
    type Result = ();

    fn handle(&mut self, Describe { uid, reply }: Describe, _: &mut actix::Context<Self>) {
        let active = self.engine.context.active();
        let obstacle = self.obstacle.as_deref();
        let state = ActorState {
            uid,
            duty: match active.policy.controllers.machine {
                false => Duty::Standby,
                true if active.covers(F::labels(&self.machine)) => Duty::Acting,
                true => Duty::Excluded,
            },
            blocked: obstacle.map(|(blocked, since)| Wait::from(blocked).since(Some(*since))),
            request: None,
            next_step: self.timer.map(|(due, _)| due),
            failed_writes: self.failures,
        };
        match &self.receipt {
            Some(receipt) => receipt.locate(state, reply),
            None => drop(reply.send(state)),
        }
    }
}
