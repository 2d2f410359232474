//! Serves the metrics server: takes each question about a Machine to that Machine's actor, and
//! each caller's token to the API server.

use std::rc::Rc;

use actix::Message;
use tokio::sync::oneshot;

use super::shared::Engine;
use crate::api::{Reconciler, Related};
use crate::model::{Object, Text};
use crate::telemetry::debug_endpoint::ActorState;

/// Dropping `reply` says that the Machine has no actor.
pub struct Describe {
    pub uid: Text,
    pub reply: oneshot::Sender<ActorState>,
}

impl Message for Describe {
    type Result = ();
}

pub async fn serve<F: Reconciler>(engine: Rc<Engine<F>>) {
    let cluster = engine.context.cluster.apart();
    engine
        .context
        .metrics
        .access
        .review_with(Box::new(move |token, path| {
            let cluster = cluster.clone();
            Box::pin(async move {
                let verdict = cluster.may_read(&token, &path).await;
                verdict.map_err(|error| error.to_string())
            })
        }));
    let mut questions = engine.context.metrics.desk.open();
    while let Some((key, reply)) = questions.recv().await {
        if let Related::Found(machine) = engine.machines.get(&key) {
            let uid = machine.meta().uid.clone();
            engine.supervisor.do_send(Describe { uid, reply });
        }
    }
}
