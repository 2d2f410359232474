//! One driver call on the I/O pool. Each of its HTTP requests passes the limiter and the gate here.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use actix::Addr;
use async_trait::async_trait;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tracing::field::display;
use tracing::{debug, info};

use super::actor::{CloudActor, CloudMessage};
use crate::api::gardener;
use crate::cloud::{Driver, RatePermit, is_read};
use crate::dispatch::JobId;
use crate::engine::context::{Clock, Context};
use crate::k8s::{Difference, Gate, Shut};
use crate::model::{
    Action, Call, Cloud, CloudError, ErrorClass, InstanceId, Meta, ObjectKey, Request, Time,
};
use crate::telemetry::{Metrics, logs};

/// For whom a request is made, and why, for the log.
#[derive(Clone)]
pub struct About {
    pub machine: ObjectKey,
    pub cause: &'static str,
    /// The VM that is to be changed.
    pub instance: Option<InstanceId>,
}

impl About {
    pub fn of(machine: &Meta, request: &Request) -> Self {
        let cause = match request {
            _ if machine.deleted.is_some() => "deletion",
            Request::Create(_) => "creation",
            Request::Delete(_) => "duplicate",
            _ => "upkeep",
        };
        Self {
            cause,
            ..Self::from(&machine.key)
        }
    }
}

/// What is asked for no Machine's actor changes nothing but orphan VMs.
impl From<&ObjectKey> for About {
    fn from(key: &ObjectKey) -> Self {
        Self {
            machine: key.clone(),
            cause: "orphan",
            instance: None,
        }
    }
}

pub struct Job {
    pub id: JobId,
    pub cloud: Cloud,
    pub call: Call,
    pub machines: Vec<About>,
    /// The action whose token the dispatcher took when it started the job.
    pub prepaid: Option<Action>,
}

struct Running {
    job: Job,
    actor: Addr<CloudActor>,
    gate: Gate,
    clock: Clock,
    metrics: Arc<Metrics>,
    /// When the latest HTTP request was let through.
    sent: Mutex<Option<Time>>,
}

impl Job {
    pub fn spawn(self, driver: Arc<dyn Driver>, context: &Context, actor: Addr<CloudActor>) {
        let running = Running {
            job: self,
            actor,
            gate: context.gate.clone(),
            clock: context.clock,
            metrics: context.metrics.clone(),
            sent: Mutex::default(),
        };
        context.io.spawn(async move {
            let calling = AssertUnwindSafe(driver.call(&running.job.call, &running));
            let panicked = |_| {
                Err(CloudError::new(
                    ErrorClass::OutcomeUnknown,
                    "DriverPanic",
                    "the driver panicked",
                ))
            };
            let reply = calling.catch_unwind().await.unwrap_or_else(panicked);
            running
                .actor
                .do_send(CloudMessage::Finished(running.job.id, reply));
        });
    }
}

impl Running {
    fn pass(&self, action: Action) -> Result<(), Shut> {
        let Some(shadow) = self.gate.shadow() else {
            return self.gate.check_call(&self.job.call);
        };
        if is_read(action) {
            return Ok(());
        }
        for about in &self.job.machines {
            let instance = about.instance.as_deref().unwrap_or("a new VM");
            shadow.would(Difference {
                object: format!("vm {}", about.machine),
                action: action.to_owned(),
                detail: format!("{instance}, for {}", about.cause),
            });
        }
        Err(Shut::Shadow)
    }
}

#[async_trait]
impl RatePermit for Running {
    async fn wait(&self, action: Action) -> Result<(), CloudError> {
        // A token that is used late would add to a later burst, so it is good for the first call only.
        let mut admitted = self.job.prepaid == Some(action) && self.sent.lock().is_none();
        if !admitted {
            let (turn, granted) = oneshot::channel();
            self.actor
                .do_send(CloudMessage::RatePermit(self.job.id, action, turn));
            admitted = granted.await.is_ok();
        }
        let gate = match admitted {
            true => self.pass(action),
            false => Err(Shut::Stopping),
        };
        gate.map_err(|shut| CloudError::new(ErrorClass::Busy, "NotSent", shut.to_string()))?;
        *self.sent.lock() = Some(self.clock.now());
        Ok(())
    }

    fn report(&self, action: Action, request_id: Option<&str>, error: Option<&CloudError>) {
        let outcome = error.map_or("ok", |error| error.class.name());
        self.metrics.cloud_call(self.job.cloud, action, outcome);
        if let Some((mcm, sent)) = self.metrics.incumbents.mcm.get().zip(*self.sent.lock()) {
            let labels = gardener::driven(self.job.cloud).map_or([""; 2], |it| it.metric_labels());
            mcm.cloud_call(labels, error.is_none(), self.clock.now() - sent);
        }
        if let Some(ErrorClass::Throttled(hint)) = error.map(|error| error.class) {
            let sent = self.sent.lock().unwrap_or_default();
            self.actor
                .do_send(CloudMessage::Throttled { action, sent, hint });
            return debug!(action, request_id, "throttled");
        }
        let code = error.map(|error| error.code.as_str());
        let token = match &self.job.call {
            _ if is_read(action) => return debug!(request_id, outcome, code, "{action}"),
            Call::Create(launch, _) => Some(display(launch.token)),
            _ => None,
        };
        for About {
            machine,
            cause,
            instance,
        } in &self.job.machines
        {
            let instance = instance.as_ref().map(display);
            logs::about(machine).in_scope(|| {
                info!(
                    cause,
                    token, instance, request_id, outcome, code, "{action}"
                )
            });
        }
    }
}
