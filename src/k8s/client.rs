//! The way of every request to an API server: the I/O pool, the limits, the gate, the timeout.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, header};
use kube::client::Body;
use kube::core::Status;
use parking_lot::{Mutex, RwLock};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::error::{GateClosed, KubeError, unreadable};
use super::forbidden::Forbidden;
use super::gate::{Gate, StoppedBy};
use super::limits::{Lane, Limits};
use super::retry_after::RetryAfter;
use crate::model::{Held, RateLimit};
use crate::system::{Pool, coalesce};

const AGENT: HeaderValue = HeaderValue::from_static(concat!("drover/", env!("CARGO_PKG_VERSION")));

type Request = http::Request<Vec<u8>>;
pub(super) type Built = std::result::Result<Request, kube::core::request::Error>;
pub(super) type Build<'a> = Box<dyn FnOnce() -> Built + Send + 'a>;
pub(super) type Result<T> = std::result::Result<T, KubeError>;

/// Told of each request: its method, how it ended, and how long the limits held it.
pub type Observer = Box<dyn Fn(&str, &'static str, Held) + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    Read,
    /// It must pass the gate.
    Change,
}

/// A handle on one API server. Its requests may be awaited on any thread.
#[derive(Clone)]
pub struct Client {
    stopped_by: StoppedBy,
    cancelled: Option<CancellationToken>,
    writes_nodes: bool,
    retry_after: RetryAfter,
    inner: Arc<Inner>,
}

struct Inner {
    client: kube::Client,
    io: Pool,
    limits: RwLock<Arc<Limits>>,
    last_busy: Mutex<Instant>,
    /// Held by each request that has been sent.
    in_flight: Arc<()>,
    timeout: Duration,
    gate: Gate,
    observer: Observer,
    forbidden: Forbidden,
}

impl Client {
    pub fn new(
        client: kube::Client,
        (rate, max_in_flight): (RateLimit, usize),
        timeout: Duration,
        gate: Gate,
        io: Pool,
        observer: Observer,
    ) -> Self {
        let inner = Inner {
            client,
            io,
            limits: RwLock::new(Arc::new(Limits::new(rate, max_in_flight))),
            last_busy: Mutex::new(Instant::now()),
            in_flight: Arc::default(),
            timeout,
            gate,
            observer,
            forbidden: Forbidden::default(),
        };
        Self {
            stopped_by: |_| None,
            cancelled: None,
            writes_nodes: false,
            retry_after: RetryAfter::default(),
            inner: Arc::new(inner),
        }
    }

    /// A client for another cluster, behind the same gate. Its requests are not counted.
    pub fn for_cluster(&self, client: kube::Client, rate: RateLimit, max_in_flight: usize) -> Self {
        let (gate, io) = (self.inner.gate.clone(), self.inner.io.clone());
        let (limits, timeout) = ((rate, max_in_flight), self.inner.timeout);
        Self::new(client, limits, timeout, gate, io, Box::new(|_, _, _| {}))
    }

    fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut handle = self.clone();
        change(&mut handle);
        handle
    }

    /// A handle whose changes a hold stops, also those that are already in line.
    pub fn stopped_by(&self, stopped_by: StoppedBy) -> Self {
        self.with(|handle| handle.stopped_by = stopped_by)
    }

    /// A handle whose changes end when `token` is cancelled, also those that are already in line.
    pub fn until(&self, token: &CancellationToken) -> Self {
        self.with(|handle| handle.cancelled = Some(token.clone()))
    }

    /// A handle that shares no `Retry-After` with the others. One kind that the API server cannot
    /// serve must not hold up all work.
    pub fn apart(&self) -> Self {
        self.with(|handle| handle.retry_after = RetryAfter::default())
    }

    /// The only kind of handle that may change a Node.
    pub fn for_node_sync(&self) -> Self {
        self.with(|handle| handle.writes_nodes = true)
    }

    pub fn read_only(&self) -> Self {
        let token = CancellationToken::new();
        token.cancel();
        self.until(&token)
    }

    pub(super) fn is_called_off(&self) -> bool {
        self.cancelled.as_ref().is_some_and(|it| it.is_cancelled())
    }

    /// Requests that already wait for a slot keep the old cap, and get the new rate.
    pub fn set_limits(&self, rate: RateLimit, max_in_flight: usize) {
        let mut limits = self.inner.limits.write();
        if limits.configured != (rate, max_in_flight) {
            *limits = Arc::new(Limits::new(rate, max_in_flight));
        }
    }

    fn limits(&self) -> Arc<Limits> {
        self.inner.limits.read().clone()
    }

    /// How long ago a request other than an Event was last sent.
    pub(super) fn quiet_for(&self) -> Duration {
        self.inner.last_busy.lock().elapsed()
    }

    pub fn is_idle(&self) -> bool {
        self.limits().is_idle()
    }

    pub(super) fn io(&self) -> &Pool {
        &self.inner.io
    }

    /// Runs `work` on the I/O pool. Dropping the future ends it.
    pub(super) async fn on_pool<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let died = || Err(KubeError::Unknown("the request's task has died".into()));
        self.io().run(work).await.unwrap_or_else(died)
    }

    /// Returns the reply's body. On the I/O pool, where thousands may wait, a request is built only
    /// when its turn has come.
    pub(super) async fn request(
        &self,
        lane: Lane,
        effect: Effect,
        build: Build<'_>,
    ) -> Result<String> {
        if self.io().is_current() {
            return self.in_turn(lane, effect, build).await;
        }
        let (client, request) = (self.clone(), build());
        let build = Box::new(|| request);
        let sending = async move { client.in_turn(lane, effect, build).await };
        self.on_pool(Box::pin(sending)).await
    }

    async fn in_turn(&self, lane: Lane, effect: Effect, build: Build<'_>) -> Result<String> {
        let is_change = effect == Effect::Change;
        if let Some(shadow) = self.inner.gate.shadow().filter(|_| is_change) {
            let request = build()?;
            let body = serde_json::from_slice(request.body()).ok();
            shadow.would_send(request.method(), request.uri().path(), body.as_ref());
            return Err(GateClosed::Shadow.into());
        }
        if is_change && self.is_called_off() {
            return Err(GateClosed::CalledOff.into());
        }
        let (limits, asked) = (self.limits(), Instant::now());
        let _slot = limits.slot(lane).await;
        let mut held = Held::default();
        // Events are meant to wait.
        if lane != Lane::Events {
            held.for_slot = asked.elapsed();
        }
        loop {
            self.retry_after.wait().await;
            held.by_rate += self.limits().pace().await;
            // Those who were in line when it was asked for must not all go at once afterwards.
            if self.retry_after.pending().is_none() {
                break;
            }
        }
        let request = build()?;
        if is_change {
            self.check_change(&request)?;
        }
        if lane != Lane::Events {
            *self.inner.last_busy.lock() = Instant::now();
        }
        let method = request.method().clone();
        let (sent, in_flight) = (Instant::now(), self.inner.in_flight.clone());
        let result = Box::pin(self.exchange(request)).await;
        coalesce::note_reply(sent.elapsed(), Arc::strong_count(&in_flight) - 1);
        let outcome = result.as_ref().map_or_else(KubeError::name, |_| "ok");
        (self.inner.observer)(method.as_str(), outcome, held);
        result
    }

    fn check_change(&self, request: &Request) -> std::result::Result<(), GateClosed> {
        if self.is_called_off() {
            Err(GateClosed::CalledOff)
        } else if !self.writes_nodes && request.uri().path().starts_with("/api/v1/nodes") {
            Err(GateClosed::NotNodeSync)
        } else {
            self.inner.gate.check_work(self.stopped_by)
        }
    }

    /// Past the gate and the limits, for what changes nothing and no backlog may delay.
    pub(super) async fn send_now(&self, request: Built) -> Result<String> {
        self.retry_after.wait().await;
        self.exchange(request?).await
    }

    /// As `send_now`, for a reply that goes on.
    pub(super) async fn open(&self, request: Built) -> Result<Body> {
        self.retry_after.wait().await;
        timeout(self.inner.timeout, self.begin(request?)).await?
    }

    /// When a reply that has begun must have ended.
    pub(super) fn deadline(&self) -> Instant {
        Instant::now() + self.inner.timeout
    }

    async fn exchange(&self, request: Request) -> Result<String> {
        let whole = async { text(self.begin(request).await?).await };
        timeout(self.inner.timeout, whole).await?
    }

    async fn begin(&self, mut request: Request) -> Result<Body> {
        request.headers_mut().insert(header::USER_AGENT, AGENT);
        let reply = self.inner.client.send(request.map(Body::from)).await?;
        let (head, body) = reply.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let status = serde_json::from_str(&text(body).await?).ok();
        // A budget speaks of one pod, and not of the API server's load.
        if let Some(budget) = status.as_ref().and_then(budget) {
            return Err(KubeError::Refused(budget));
        }
        self.retry_after.note(&head);
        let error = KubeError::of_reply(head.status, status);
        if let KubeError::Refused(refusal) = &error {
            self.inner.forbidden.note(refusal);
        }
        Err(error)
    }
}

async fn text(body: Body) -> Result<String> {
    String::from_utf8(body.collect_bytes().await?.into()).map_err(unreadable)
}

/// Only the cause of a refused eviction names the budget.
fn budget(status: &Status) -> Option<String> {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    let cause = causes.find(|cause| cause.reason == "DisruptionBudget")?;
    Some(cause.message.clone())
}
