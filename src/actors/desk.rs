//! Takes each question about a Machine from the metrics server to that Machine's actor.

use std::rc::Rc;

use actix::Message;
use tokio::sync::oneshot;

use super::engine::Engine;
use crate::api::{Flow, Object, Related};
use crate::model::Text;
use crate::telemetry::desk::ActorState;

/// Dropping `reply` says that the Machine has no actor.
pub struct Describe {
    pub uid: Text,
    pub reply: oneshot::Sender<ActorState>,
}

impl Message for Describe {
    type Result = ();
}

pub async fn serve<F: Flow>(engine: Rc<Engine<F>>) {
    let mut questions = engine.hub.metrics.desk.open();
    while let Some((key, reply)) = questions.recv().await {
        if let Related::Found(machine) = engine.machines.get(&key) {
            let uid = machine.meta().uid.clone();
            engine.supervisor.do_send(Describe { uid, reply });
        }
    }
}
