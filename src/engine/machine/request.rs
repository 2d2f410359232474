//! The one request that a Machine's actor has open for its Machine, and what the reply proves.

use std::sync::Arc;

use tracing::{debug, warn};

use super::MachineActor;
use super::state::{Freshness, Open};
use crate::api::Reconciler;
use crate::engine::activation::{Activate, Mailbox};
use crate::engine::backlog::{Backlog, Place};
use crate::engine::messages::{MachineMessage, OthersPatch};
use crate::k8s::{KubeError, Lane};
use crate::model::{Event, Object, Sabotage, Time, Write};
use crate::telemetry::logs;

impl<F: Reconciler> MachineActor<F> {
    /// Sends the write. Without one, or with a copy that is out of date, it reads the Machine.
    pub(super) fn send(
        &mut self,
        write: Option<Write>,
        place: Option<Place>,
        mailbox: &Mailbox<Self>,
    ) {
        let write = write.filter(|_| self.state.copy == Freshness::Current);
        // A Machine that has never been written is new work, and one that is stuck is in no hurry.
        let is_new =
            self.state.confirmed_until == Time::EPOCH && self.machine.meta().deleted.is_none();
        let can_wait = write.is_some() && (is_new || self.reported.blocked.is_some());
        let lane = if can_wait { Lane::Intake } else { Lane::State };
        let Some(place) = place.or_else(|| self.enter(lane)) else {
            return;
        };
        let (context, meta) = (&self.engine.context, self.machine.meta());
        let (cluster, key, version) = (context.cluster.clone(), meta.key.clone(), meta.version);
        let to = mailbox.reply_to().recipient();
        let Some(mut write) = write else {
            self.state.open = Some(Open::Read(version));
            return context.offload(to, async move {
                let (reply, _place) = (cluster.get(lane, &key).await, place);
                MachineMessage::Replied(Box::new(reply), Vec::new())
            });
        };
        self.state.open = Some(Open::Write(version));
        context.offload(to, async move {
            let _place = place;
            if !Sabotage::BlindWrites.is_on() {
                write.require_version(version);
            }
            let reply = cluster.patch(lane, &key, write.to_status, &write.patch);
            MachineMessage::<F::Machine>::Replied(Box::new(reply.await), write.events)
        });
    }

    /// A place in the lane's backlog. If there is none, the actor is told when there is.
    fn enter(&mut self, lane: Lane) -> Option<Place> {
        let (flow, uid) = (self.flow, self.uid().clone());
        let (in_line, backlog) = self.line(lane);
        let place = backlog.try_enter();
        if place.is_none() && !std::mem::replace(in_line, true) {
            backlog.wait(flow, &uid);
        }
        place
    }

    /// Whether it waits for a place in this lane, and the lane's backlog.
    pub(super) fn line(&mut self, lane: Lane) -> (&mut bool, &Backlog) {
        match (lane, &mut self.in_line, &self.engine.backlogs) {
            (Lane::State, [in_line, _], [backlog, _]) | (_, [_, in_line], [_, backlog]) => {
                (in_line, backlog)
            }
        }
    }

    /// To this actor it is a read. A failure is its sender's to report.
    pub(super) fn send_others(&mut self, others: OthersPatch, mailbox: &Mailbox<Self>) {
        let (context, meta) = (&self.engine.context, self.machine.meta().clone());
        self.state.open = Some(Open::Read(meta.version));
        context.offload(mailbox.reply_to().recipient(), async move {
            let stored = others
                .client
                .patch(others.lane, &meta.key, false, &others.patch)
                .await;
            let outcome = stored.as_ref().map(drop).map_err(KubeError::clone);
            drop(others.reply.send(outcome));
            let stored = stored.map_err(|error| KubeError::Conflict(error.to_string()));
            MachineMessage::<F::Machine>::Replied(Box::new(stored), Vec::new())
        });
    }

    pub(super) fn replied(&mut self, reply: Result<F::Machine, KubeError>, events: Vec<Event>) {
        let (context, meta) = (&self.engine.context, self.machine.meta());
        let (retry, now) = (context.policy.timeouts.retry, context.now());
        match reply {
            Ok(new) if new.meta().uid == meta.uid => {
                if self.state.replied(meta, new.meta().version, retry, now) {
                    self.machine = Arc::new(new);
                }
                self.emit(events);
            }
            Err(KubeError::Conflict(_)) => self.state.failed(),
            other => {
                self.state.failed();
                self.state.back_off(meta, retry, now);
                let _span = logs::about(&meta.key).entered();
                match other {
                    Err(error) if !error.is_outdated() && context.gate.is_open() => {
                        warn!("cannot write the Machine, and will try again: {error}");
                    }
                    _ => debug!("gone; waiting for the watch to say so"),
                }
            }
        }
    }

    pub(super) fn emit(&self, events: Vec<Event>) {
        let (context, meta) = (&self.engine.context, self.machine.meta());
        for event in events {
            context.emit(F::Machine::RESOURCE, meta, event);
        }
    }
}
