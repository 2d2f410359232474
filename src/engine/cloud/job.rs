//! One driver call on the I/O pool. Each of its HTTP requests passes the limiter and the gate here.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use actix::Recipient;
use async_trait::async_trait;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tracing::field::display;
use tracing::{debug, info};

use crate::api::gardener;
use crate::cloud::{Driver, RatePermit};
use crate::dispatch::JobId;
use crate::engine::messages::{CloudMessage, Requester};
use crate::k8s::{Clock, Difference, Gate, GateClosed};
use crate::model::{Action, Call, Cloud, CloudError, ErrorClass, Reply, Time};
use crate::telemetry::{Metrics, logs};

const PREPAID_FOR: Duration = Duration::from_secs(1);
const BATCH_RESENDS: usize = 2;

pub struct Job {
    pub id: JobId,
    pub cloud: Cloud,
    pub call: Call,
    pub machines: Vec<Requester>,
    /// The action whose token the dispatcher took when it started the job.
    pub prepaid: Option<Action>,
    pub started: Time,
    pub actor: Recipient<CloudMessage>,
    pub gate: Gate,
    pub clock: Clock,
    pub metrics: Arc<Metrics>,
    /// When the latest HTTP request was let through.
    pub sent: Mutex<Option<Time>>,
}

pub fn not_sent(why: impl ToString) -> CloudError {
    CloudError::new(ErrorClass::Busy, CloudError::NOT_SENT, why.to_string())
}

impl Job {
    pub async fn run(self, driver: Arc<dyn Driver>) {
        let mut reply = self.call(&*driver).await;
        for _ in 0..self.resends() {
            if !reply
                .as_ref()
                .is_err_and(|it| it.class == ErrorClass::OutcomeUnknown)
            {
                break;
            }
            // A refusal says nothing of the earlier send.
            reply = self.call(&*driver).await.or(reply);
        }
        self.actor.do_send(CloudMessage::Finished(self.id, reply));
    }

    async fn call(&self, driver: &dyn Driver) -> Result<Reply, CloudError> {
        let calling = AssertUnwindSafe(driver.call(&self.call, self));
        calling.catch_unwind().await.unwrap_or_else(|_| {
            let class = ErrorClass::OutcomeUnknown;
            Err(CloudError::new(class, "DriverPanic", "the driver panicked"))
        })
    }

    /// Only this job knows who is in its batch. Once it ends, they must wait out the lag window.
    fn resends(&self) -> usize {
        match &self.call {
            Call::CreateBatch(..) => BATCH_RESENDS,
            Call::Create(launch, _) if launch.is_batchable => BATCH_RESENDS,
            _ => 0,
        }
    }

    fn pass(&self, action: Action) -> Result<(), GateClosed> {
        let Some(shadow) = self.gate.shadow() else {
            return self.gate.check_call(&self.call);
        };
        if self.cloud.is_read(action) {
            return Ok(());
        }
        for about in &self.machines {
            let instance = about.instance.as_deref().unwrap_or("a new VM");
            shadow.would(Difference {
                object: format!("vm {}", about.machine),
                action: action.to_owned(),
                detail: format!("{instance}, for {}", about.cause),
            });
        }
        Err(GateClosed::Shadow)
    }
}

#[async_trait]
impl RatePermit for Job {
    async fn wait(&self, action: Action) -> Result<(), CloudError> {
        // A token that is used late would add to a later burst. So it is good for the first call
        // only, and not after a wait for another job's sign-in.
        let is_late = self.sent.lock().is_some() || self.clock.now() - self.started > PREPAID_FOR;
        if self.prepaid != Some(action) || is_late {
            let (permit, granted) = oneshot::channel();
            let ask = CloudMessage::RatePermit(self.id, action, permit);
            self.actor.do_send(ask);
            granted
                .await
                .map_err(|_| not_sent("it was withdrawn, or drover is stopping"))?;
        }
        self.pass(action).map_err(not_sent)?;
        *self.sent.lock() = Some(self.clock.now());
        Ok(())
    }

    fn remaining(&self, limit: Action, calls: u32) {
        self.actor.do_send(CloudMessage::Remaining(limit, calls));
    }

    fn report(&self, action: Action, request_id: Option<&str>, error: Option<&CloudError>) {
        let outcome = error.map_or("ok", |error| error.class.name());
        self.metrics.cloud_call(self.cloud, action, outcome);
        if let Some((mcm, sent)) = self.metrics.incumbents.mcm.get().zip(*self.sent.lock()) {
            let labels = gardener::driven(self.cloud).map_or([""; 2], |it| it.metric_labels);
            mcm.cloud_call(labels, error.is_none(), self.clock.now() - sent);
        }
        if let Some(ErrorClass::Throttled(hint)) = error.map(|error| error.class) {
            let sent = self.sent.lock().unwrap_or_default();
            let throttled = CloudMessage::Throttled(action, sent, hint);
            self.actor.do_send(throttled);
            return debug!(action, request_id, "throttled");
        }
        let code = error.map(|error| error.code.as_str());
        let token = match &self.call {
            _ if self.cloud.is_read(action) => {
                return debug!(request_id, outcome, code, "{action}");
            }
            Call::Create(launch, _) => Some(display(launch.token)),
            _ => None,
        };
        for about in &self.machines {
            let (cause, instance) = (about.cause, about.instance.as_ref().map(display));
            let _span = logs::about(&about.machine).entered();
            info!(
                cause,
                token, instance, request_id, outcome, code, "{action}"
            );
        }
    }
}
