//! Serves the metrics server: takes each question about a Machine to that Machine's actor, and
//! each caller's token to the API server.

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
    let cluster = engine.hub.cluster.apart();
    engine
        .hub
        .metrics
        .access
        .review_with(Box::new(move |token, path| {
            let cluster = cluster.clone();
            Box::pin(async move {
                let verdict = cluster.may_read(&token, &path).await;
                verdict.map_err(|error| error.to_string())
            })
        }));
    let mut questions = engine.hub.metrics.desk.open();
    while let Some((key, reply)) = questions.recv().await {
        if let Related::Found(machine) = engine.machines.get(&key) {
            let uid = machine.meta().uid.clone();
            engine.supervisor.do_send(Describe { uid, reply });
        }
    }
}
