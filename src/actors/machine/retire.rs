//! The end of a Machine, and who sees to a VM that it had not yet recorded.

use tracing::{Instrument, warn};

use super::MachineActor;
use crate::actors::clouds::Receipt;
use crate::actors::reclaim::{Reclaim, Unrecorded};
use crate::api::{CloudOrder, Flow, Object};
use crate::cluster::Removal;
use crate::model::Request;
use crate::telemetry::logs;

impl<F: Flow> MachineActor<F> {
    pub(super) fn track_create(&mut self, order: Option<&CloudOrder>) {
        self.unrecorded
            .take_if(|_| F::stored_id(&self.machine).is_some());
        if let Some(CloudOrder::Ask(scope, Request::Create(launch))) = order {
            let (scope, owner) = (scope.clone(), launch.owner.clone());
            self.unrecorded = Some(Box::new(Unrecorded { scope, owner }));
        }
    }

    pub(super) fn retire(&mut self, removal: Removal) {
        self.retired = true;
        self.receipt.iter().for_each(Receipt::revoke);
        if removal == Removal::Orderly {
            return;
        }
        let span = logs::about(&self.machine.meta().key);
        if let Some(create) = self.unrecorded.take() {
            let reclaim = Reclaim {
                engine: self.engine.clone(),
                machine: self.machine.clone(),
                create: *create,
            };
            actix::spawn(reclaim.run().instrument(span));
        } else if let Some((_, id)) = F::stored_id(&self.machine) {
            // It may be at work, and the Machine may have been lost by surgery on etcd.
            span.in_scope(|| {
                warn!("removed in spite of its finalizer; VM {id} is kept, so delete it by hand")
            });
        }
    }
}
