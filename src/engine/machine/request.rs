//! A Machine's one request to the API server, and what its reply proves.

use std::sync::Arc;

use actix::AsyncContext;
use tracing::{debug, warn};

use super::{CONFIRMATION, MachineActor, Order};
use crate::api::Reconciler;
use crate::k8s::{KubeError, Lane};
use crate::model::{Event, Object, Time, Write};
use crate::telemetry::logs;

impl<F: Reconciler> MachineActor<F> {
    /// Sends the write, or with none reads the object.
    pub(super) fn request(
        &mut self,
        write: Option<Write>,
        blocked: bool,
        ctx: &actix::Context<Self>,
    ) {
        self.requesting = true;
        self.asked_at = (self.machine.meta().version, write.is_some());
        let (cluster, meta) = (
            self.engine.context.cluster.clone(),
            self.machine.meta().clone(),
        );
        // A Machine that has never been written is new work, and one that is stuck is in no hurry.
        let can_wait = blocked || (self.confirmed_until == Time::EPOCH && meta.deleted.is_none());
        let lane = if can_wait { Lane::Intake } else { Lane::State };
        self.engine
            .context
            .offload(ctx.address().recipient(), async move {
                let Some(mut write) = write else {
                    let reply = cluster.get(Lane::State, &meta.key).await;
                    return Order::Replied(Box::new(reply), Vec::new());
                };
                write.require_version(meta.version);
                let reply = cluster
                    .patch(lane, &meta.key, write.to_status, &write.patch)
                    .await;
                Order::<F::Machine>::Replied(Box::new(reply), write.events)
            });
    }

    pub(super) fn replied(&mut self, reply: Result<F::Machine, KubeError>, events: Vec<Event>) {
        self.requesting = false;
        match reply {
            Ok(new) if new.meta().uid == self.machine.meta().uid => {
                // A write that changed nothing, as of a field that the CRD prunes, would be sent for ever.
                match self.asked_at {
                    (version, true) if version == new.meta().version => self.back_off(),
                    (_, true) => self.failures = 0,
                    (_, false) => {}
                }
                let (context, meta) = (&self.engine.context, self.machine.meta());
                // A read may go back, as after a restore of etcd, unless the watch has overtaken it.
                let overtaken = meta.version != self.asked_at.0;
                if (self.stale && !overtaken) || new.meta().version >= meta.version {
                    self.confirmed_until = context.now() + CONFIRMATION;
                    self.machine = Arc::new(new);
                }
                (self.stale, self.begun) = (false, true);
                self.emit(events);
            }
            Err(KubeError::Conflict(_)) => self.stale = true,
            other => {
                self.back_off();
                let (context, meta) = (&self.engine.context, self.machine.meta());
                let _span = logs::about(&meta.key).entered();
                match other {
                    Err(error @ (KubeError::Refused(_) | KubeError::Unknown(_)))
                        if context.gate.is_open() =>
                    {
                        warn!("cannot write the Machine, and will try again: {error}");
                    }
                    _ => debug!("gone; waiting for the watch to say so"),
                }
                self.stale = true;
            }
        }
    }

    fn back_off(&mut self) {
        let context = &self.engine.context;
        self.failures = self.failures.saturating_add(1);
        self.retry_at = context.now()
            + context
                .policy
                .timeouts
                .retry
                .spread(self.failures, &self.machine.meta().uid);
    }
}
