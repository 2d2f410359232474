//! What a Machine's actor says of itself. Asking never steps its flow.

use actix::{Context, Handler};

use super::MachineActor;
use crate::actors::desk::Describe;
use crate::api::Flow;
use crate::model::Wait;
use crate::telemetry::desk::{ActorState, Duty};

impl<F: Flow> Handler<Describe> for MachineActor<F> {
    type Result = ();

    fn handle(&mut self, Describe { uid, reply }: Describe, _: &mut Context<Self>) {
        let mandate = self.engine.hub.mandate();
        let obstacle = self.obstacle.as_deref();
        let state = ActorState {
            uid,
            duty: match mandate.policy.controllers.machine {
                false => Duty::Standby,
                true if mandate.covers(F::labels(&self.machine)) => Duty::Acting,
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
