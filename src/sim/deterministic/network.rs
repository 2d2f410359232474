//! What lies between a replica and the servers: latency, faults, and a record of what it sends.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::{HeaderValue, Method, header};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::event::{Event, Sent};
use super::history::PATIENCE;
use super::objects::{kind, name, word};
use super::timeline::Timeline;
use crate::sim::apiserver::ApiServer;
use crate::sim::fleet::Scenario;
use crate::sim::replica::Control;
use crate::sim::simulator::{
    Dialect, FaultRates, Handler, Refusal, Request, Response, json_response,
};

/// Longer than drover waits for a reply.
pub const LONGEST_HANG: Duration = Duration::from_secs(45);

pub struct Network {
    pub server: ApiServer,
    pub scenario: Scenario,
    /// The account of the sample credentials.
    pub home: String,
    /// When the last step has ended.
    pub calm: Duration,
    pub timeline: Timeline,
    pub api_latency: Duration,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub api_faults: Option<FaultRates>,
    /// The users who cannot reach the API server.
    pub cut_off: Vec<&'static str>,
    pub faults_met: u64,
    /// Each waits for so many more moments.
    waiting: Vec<(u16, oneshot::Sender<()>)>,
}

impl Network {
    /// Oldest first.
    pub fn machines(&self) -> Vec<Arc<Value>> {
        let (version, kind) = self.scenario.machine_type();
        let mut all = self.server.list(version, kind);
        all.sort_by(|one, other| created(one).cmp(created(other)));
        all
    }

    /// Each Machine once, from the nth newest on and counting round.
    pub fn nth_machines(&self, nth: u8) -> impl Iterator<Item = Arc<Value>> + use<> {
        let all = self.machines();
        let count = all.len();
        all.into_iter().rev().cycle().skip(nth.into()).take(count)
    }

    /// With its owner, if it needs one.
    pub fn add_machine(&self, mut machine: Value, patch: &Value) {
        json_patch::merge(&mut machine, patch);
        for manifest in self
            .scenario
            .owner(name(&machine))
            .into_iter()
            .chain([machine])
        {
            let _ = self.server.create(manifest);
        }
    }

    pub fn force_delete(&self, machine: &Value) {
        let _ = self
            .server
            .patch(machine, &json!({ "metadata": { "finalizers": null } }));
        let _ = self.server.delete(machine, None);
    }

    /// The sample Secret of this name.
    pub fn sample(&self, secret: &str) -> Option<Value> {
        let mut all = self.scenario.prerequisites().into_iter();
        all.find(|it| (kind(it), name(it)) == ("Secret", secret))
    }

    /// Returns once requests have this often left or been answered. The latest waits a
    /// millisecond, so that the caller can act at any await of drover's that the outside can tell.
    pub async fn after(&self, moments: u16) {
        if moments > 0 {
            let (sender, reached) = oneshot::channel();
            self.state.lock().waiting.push((moments, sender));
            let _ = timeout(PATIENCE, reached).await;
        }
    }

    async fn moment(&self) {
        let is_due = |(left, _): &mut (u16, _)| {
            *left -= 1;
            *left == 0
        };
        // Dropping a sender wakes its step.
        if self.state.lock().waiting.extract_if(.., is_due).count() > 0 {
            sleep(Duration::from_millis(1)).await;
        }
    }

    async fn travel(&self) {
        let time = self.api_latency.mul_f64(fastrand::f64() / 2.0);
        // In life no reply comes at the instant of its request.
        sleep(time.max(Duration::from_millis(1))).await;
    }

    async fn serve(&self, user: &str, request: Request) -> Option<Response> {
        let rates = self.state.lock().api_faults;
        let dialect = || Dialect {
            throttled: Refusal::throttling(429, "TooManyRequests"),
            unavailable: Refusal::new(500, "InternalError", "A simulated fault."),
        };
        let Some(fault) = rates.and_then(|it| it.draw(&dialect(), LONGEST_HANG)) else {
            return Some(self.server.handle(user, request));
        };
        self.state.lock().faults_met += 1;
        let answer = fault.around(|| Ok(self.server.handle(user, request.clone())));
        Some(Box::pin(answer).await?.unwrap_or_else(status))
    }
}

fn created(object: &Value) -> &str {
    word(object, &["metadata", "creationTimestamp"])
}

fn status(refusal: Refusal) -> Response {
    let body = json!({
        "kind": "Status",
        "status": "Failure",
        "code": refusal.status,
        "reason": refusal.code,
        "message": refusal.message,
    });
    let mut reply = json_response(refusal.status, &body);
    let wait = (header::RETRY_AFTER, HeaderValue::from_static("2"));
    reply
        .headers_mut()
        .extend(refusal.throttled.then_some(wait));
    reply
}

/// One process's end of the network.
#[derive(Clone)]
pub struct Link {
    pub network: Arc<Network>,
    pub user: &'static str,
    pub process: Arc<str>,
    pub control: Control,
}

impl Link {
    /// `None` if the process was killed before this left.
    async fn leave(&self, sent: Option<Sent>) -> Option<()> {
        (!self.control.has_ended()).then_some(())?;
        if let Some(sent) = sent {
            (self.network.timeline).tell(Event::Sent(self.process.clone(), sent));
        }
        self.network.moment().await;
        Some(())
    }
}

/// With what its writes count as.
pub struct ToCluster(pub Link, pub Sent);

#[async_trait]
impl Handler for ToCluster {
    async fn handle(&self, request: Request) -> Option<Response> {
        let Link { network, user, .. } = &self.0;
        if network.state.lock().cut_off.contains(user) {
            return None;
        }
        let (path, query) = (
            request.uri().path(),
            request.uri().query().unwrap_or_default(),
        );
        // These never stop, so counting them would place no step. They do meet faults.
        if path.contains("/leases") || query.contains("watch=true") || query.ends_with("limit=1") {
            return network.serve(user, request).await;
        }
        let writes = request.method() != Method::GET && !path.ends_with("reviews");
        let exchange = async {
            self.0.leave(writes.then_some(self.1)).await?;
            network.travel().await;
            let reply = network.serve(user, request).await;
            network.moment().await;
            network.travel().await;
            reply
        };
        Box::pin(exchange).await
    }
}

pub struct ToCloud(pub Link);

#[async_trait]
impl Handler for ToCloud {
    async fn handle(&self, request: Request) -> Option<Response> {
        let network = &self.0.network;
        let cloud = &network.scenario.simulator;
        let sent = match (cloud.is_create(&request), cloud.changes_something(&request)) {
            (true, _) => Sent::CloudCreate,
            (false, true) => Sent::CloudChange,
            (false, false) => Sent::CloudRead,
        };
        self.0.leave(Some(sent)).await?;
        let reply = cloud.handler().handle(request).await;
        network.moment().await;
        reply
    }
}
