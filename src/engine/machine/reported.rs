//! What others hold on a Machine's behalf from step to step. Only changes are passed on.

use std::mem::replace;
use std::sync::Arc;

use tracing::warn;

use crate::api::{Input, Reconciler, Step, Suspicion, Terms};
use crate::engine::messages::NodeMessage;
use crate::engine::shared::Engine;
use crate::k8s::Topic;
use crate::model::{Blocked, Meta, Shared, Time};
use crate::node::Claim;
use crate::telemetry::logs;

#[derive(Default)]
pub struct Reported {
    claim: Option<Arc<Claim>>,
    suspicion: Option<Box<(Suspicion, Terms)>>,
    /// And since when, for that reason.
    pub blocked: Option<Box<(Blocked, Time)>>,
    unchecked: bool,
    topics: Shared<Vec<Topic>>,
    /// It has a place among the drains, or in their line.
    draining: bool,
}

impl Reported {
    pub fn declare<F: Reconciler>(&mut self, engine: &Engine<F>, meta: &Meta, step: &mut Step) {
        let metrics = &engine.context.metrics;
        if self.claim.as_deref() != step.claim.as_ref() {
            self.claim = step.claim.take().map(Arc::new);
            let claim = NodeMessage::Claim(meta.uid.clone(), self.claim.clone());
            engine.node_sync.do_send(claim);
        }
        let suspicion = (step.suspicion, step.terms);
        if self.suspicion.as_deref().copied().unwrap_or_default() != suspicion {
            self.suspicion = (suspicion != Default::default()).then(|| suspicion.into());
            engine.suspect(meta.uid.clone(), F::CAUSE, step.suspicion, step.terms);
        }
        let (before, mut since) = self.blocked.take().map(|it| (it.0.reason(), it.1)).unzip();
        let reason = step.blocked.as_ref().map(Blocked::reason);
        if before != reason {
            metrics.blocked_changed(before, reason);
            since = Some(engine.context.now());
            if let Some(blocked) = &step.blocked {
                logs::about(&meta.key).in_scope(|| warn!("{blocked}"));
            }
        }
        self.blocked = step.blocked.clone().zip(since).map(Box::new);
        let was_unchecked = replace(&mut self.unchecked, step.unchecked);
        let change = i64::from(step.unchecked) - i64::from(was_unchecked);
        metrics.unchecked.inc_by(change);
    }

    /// Says which related objects the Machine is to be requeued for.
    pub fn follow<F: Reconciler>(&mut self, engine: &Engine<F>, meta: &Meta, topics: Vec<Topic>) {
        if *self.topics != topics {
            engine.related.follow(&meta.uid, &self.topics, &topics);
            self.topics = Shared::new(topics);
        }
    }

    pub fn drain<F: Reconciler>(&mut self, engine: &Engine<F>, meta: &Meta, draining: bool) {
        if replace(&mut self.draining, draining) && !draining {
            let cap = engine.context.active().policy.drain.max_concurrent;
            for next in engine.drains.borrow_mut().leave(&meta.uid, cap) {
                engine.context.tell(next, Input::Wake);
            }
        }
    }
}
