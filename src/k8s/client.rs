//! Requests to the API server, behind drover's own rate limit.
//!
//! Callers wait for a slot without bound, each with one request at most. A lane may hold only a
//! share of the slots, so a backlog in one never delays another by more than that share.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{Method, Request, StatusCode, header};
use kube::client::Body;
use kube::core::Status;
use parking_lot::{Mutex, RwLock};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::connect::root_cause;
use super::forbidden::Forbidden;
use super::gate::StoppedBy;
use super::recall::Recalled;
use super::retry_after::RetryAfter;
use super::{Gate, Recall, Shut};
use crate::model::{Metadata, Object, ObjectKey, RateLimit, Resource};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
/// The one POST that changes nothing.
const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Work on Machines and Nodes that is under way.
    State,
    /// Work that makes more work, such as taking on a new Machine. Holding it back lets the first
    /// VMs boot while the last Machines are still being read.
    Intake,
    Drain,
    Events,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KubeError {
    #[error("{0}")]
    NotFound(String),
    /// A precondition failed, or the name is taken.
    #[error("{0}")]
    Conflict(String),
    /// Certainly not carried out.
    #[error("{0}")]
    Refused(String),
    /// It may have been carried out, or may well be the next time.
    #[error("{0}")]
    Unknown(String),
}

impl From<kube::core::request::Error> for KubeError {
    fn from(error: kube::core::request::Error) -> Self {
        Self::Refused(error.to_string())
    }
}

/// Told of each request: its method, how it ended, and how long the rate limit held it.
pub type Observer = Box<dyn Fn(&Method, &'static str, Duration) + Send + Sync>;

#[derive(Clone)]
pub struct Client {
    pub(super) client: kube::Client,
    stopped_by: StoppedBy,
    recalled: Recalled,
    retry_after: RetryAfter,
    io: Option<tokio::runtime::Handle>,
    inner: Arc<Inner>,
}

struct Inner {
    limits: RwLock<Arc<Limits>>,
    last_busy: Mutex<Instant>,
    timeout: Duration,
    gate: Gate,
    observer: Observer,
    forbidden: Forbidden,
}

struct Limits {
    configured: (RateLimit, usize),
    rate: DefaultDirectRateLimiter,
    /// Callers line up here for the rate limit, so that only one of them polls it.
    next_in_line: tokio::sync::Mutex<()>,
    slots: Semaphore,
    state: Semaphore,
    intake: Semaphore,
    drain: Semaphore,
    events: Semaphore,
}

impl Limits {
    fn new(rate: RateLimit, slots: usize) -> Self {
        let quota =
            Quota::with_period(rate.interval()).unwrap_or(Quota::per_second(NonZeroU32::MAX));
        let share = |parts: usize| Semaphore::new((slots / parts).max(1));
        Self {
            configured: (rate, slots),
            rate: RateLimiter::direct(
                quota.allow_burst(NonZeroU32::new(rate.burst).unwrap_or(NonZeroU32::MIN)),
            ),
            next_in_line: tokio::sync::Mutex::new(()),
            slots: share(1),
            state: share(1),
            intake: share(4),
            drain: share(2),
            events: share(4),
        }
    }

    fn of(&self, lane: Lane) -> &Semaphore {
        match lane {
            Lane::State => &self.state,
            Lane::Intake => &self.intake,
            Lane::Drain => &self.drain,
            Lane::Events => &self.events,
        }
    }

    /// Returns how long the rate limit held the whole line up for this request.
    async fn pace(&self) -> Duration {
        let _first = self.next_in_line.lock().await;
        if self.rate.check().is_ok() {
            return Duration::ZERO;
        }
        let began = Instant::now();
        self.rate.until_ready().await;
        began.elapsed()
    }
}

impl Client {
    pub fn new(
        client: kube::Client,
        rate: RateLimit,
        max_in_flight: usize,
        timeout: Duration,
        gate: Gate,
        observer: Observer,
    ) -> Self {
        let limits = RwLock::new(Arc::new(Limits::new(rate, max_in_flight)));
        Self {
            client,
            stopped_by: |_| None,
            recalled: Recalled::default(),
            retry_after: RetryAfter::default(),
            io: None,
            inner: Arc::new(Inner {
                limits,
                last_busy: Mutex::new(Instant::now()),
                timeout,
                gate,
                observer,
                forbidden: Forbidden::default(),
            }),
        }
    }

    /// A client for another cluster, behind the same gate. Its requests are not counted.
    pub fn for_cluster(&self, client: kube::Client, rate: RateLimit, max_in_flight: usize) -> Self {
        let (timeout, gate) = (self.inner.timeout, self.inner.gate.clone());
        Self {
            io: self.io.clone(),
            ..Self::new(
                client,
                rate,
                max_in_flight,
                timeout,
                gate,
                Box::new(|_, _, _| {}),
            )
        }
    }

    /// A handle whose changes a hold stops, also those that are already in line.
    pub fn stopped_by(&self, stopped_by: StoppedBy) -> Self {
        Self {
            stopped_by,
            ..self.clone()
        }
    }

    /// A handle whose changes end when `recall` calls them off.
    pub fn until(&self, recall: &Recall) -> Self {
        Self {
            recalled: recall.listener(),
            ..self.clone()
        }
    }

    /// A handle that shares no `Retry-After` with the others. One kind that the API server cannot
    /// serve must not hold up all work.
    pub fn apart(&self) -> Self {
        Self {
            retry_after: RetryAfter::default(),
            ..self.clone()
        }
    }

    pub fn read_only(&self) -> Self {
        self.until(&Recall::default())
    }

    pub(super) fn is_called_off(&self) -> bool {
        self.recalled.is_called_off()
    }

    /// Requests that already wait for a slot keep the old cap, and get the new rate.
    pub fn set_limits(&self, rate: RateLimit, max_in_flight: usize) {
        let mut limits = self.inner.limits.write();
        if limits.configured != (rate, max_in_flight) {
            *limits = Arc::new(Limits::new(rate, max_in_flight));
        }
    }

    /// How long ago a request other than an Event was last sent.
    pub fn quiet_for(&self) -> Duration {
        self.inner.last_busy.lock().elapsed()
    }

    pub fn is_idle(&self) -> bool {
        let limits = self.limits();
        limits.slots.available_permits() == limits.configured.1
    }

    /// Every object of the cluster with `field` equal to `value`.
    pub async fn list_where<T: Object>(
        &self,
        lane: Lane,
        field: &str,
        value: &str,
    ) -> Result<Vec<T>, KubeError> {
        Ok(self.select(lane, field, value, "").await?.0)
    }

    /// As `list_where`, from the API server's cache, with the version that the cache has reached.
    pub async fn list_cached_where<T: Object>(
        &self,
        lane: Lane,
        field: &str,
        value: &str,
    ) -> Result<(Vec<T>, u64), KubeError> {
        self.select(lane, field, value, "&resourceVersion=0").await
    }

    async fn select<T: Object>(
        &self,
        lane: Lane,
        field: &str,
        value: &str,
        options: &str,
    ) -> Result<(Vec<T>, u64), KubeError> {
        #[derive(Deserialize)]
        struct List<'a> {
            metadata: Metadata,
            #[serde(borrow)]
            items: Vec<&'a RawValue>,
        }
        let all = path(T::RESOURCE, &ObjectKey::default(), None);
        let url = format!(
            "{all}?fieldSelector={field}%3D{}{options}",
            utf8_percent_encode(value, ESCAPED)
        );
        let body = self.send(lane, Method::GET, url, None).await?;
        let list: List<'_> = serde_json::from_str(&body).map_err(unreadable)?;
        let items = list.items.iter().map(|item| parse(item.get()));
        Ok((
            items.collect::<Result<_, _>>()?,
            list.metadata.meta().version,
        ))
    }

    /// Whether this user may do what these `resourceAttributes` describe.
    pub async fn allows(&self, attributes: Value) -> Result<bool, KubeError> {
        let review = json!({ "spec": { "resourceAttributes": attributes } });
        let asking = self.send(
            Lane::State,
            Method::POST,
            ACCESS_REVIEWS.into(),
            Some(&review),
        );
        let reply: Value = serde_json::from_str(&asking.await?).map_err(unreadable)?;
        Ok(reply.pointer("/status/allowed") == Some(&Value::Bool(true)))
    }

    /// Returns the reply's body.
    pub async fn send(
        &self,
        lane: Lane,
        method: Method,
        url: String,
        body: Option<&Value>,
    ) -> Result<String, KubeError> {
        self.request(lane, request(method, url, body)?).await
    }

    pub fn on(self, io: tokio::runtime::Handle) -> Self {
        Self {
            io: Some(io),
            ..self
        }
    }

    /// Runs `work` on the I/O pool. Dropping the future ends it.
    pub(super) async fn on_pool<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, KubeError>> + Send + 'static,
    ) -> Result<T, KubeError> {
        let mut task = tokio::task::JoinSet::new();
        task.spawn_on(
            work,
            &self
                .io
                .clone()
                .unwrap_or_else(tokio::runtime::Handle::current),
        );
        let died = || Err(KubeError::Unknown("the request's task has died".to_owned()));
        task.join_next()
            .await
            .and_then(Result::ok)
            .unwrap_or_else(died)
    }

    pub(super) async fn request(
        &self,
        lane: Lane,
        request: Request<Vec<u8>>,
    ) -> Result<String, KubeError> {
        if self
            .io
            .as_ref()
            .is_none_or(|io| io.id() == tokio::runtime::Handle::current().id())
        {
            return self.request_here(lane, request).await;
        }
        let client = self.clone();
        self.on_pool(Box::pin(
            async move { client.request_here(lane, request).await },
        ))
        .await
    }

    async fn request_here(
        &self,
        lane: Lane,
        request: Request<Vec<u8>>,
    ) -> Result<String, KubeError> {
        let method = request.method().clone();
        let is_change = method != Method::GET && request.uri().path() != ACCESS_REVIEWS;
        if let Some(shadow) = self.inner.gate.shadow().filter(|_| is_change) {
            let body = serde_json::from_slice(request.body()).ok();
            shadow.would_send(&method, request.uri().path(), body.as_ref());
            return Err(KubeError::Refused(Shut::Shadow.to_string()));
        }
        let refuse = |shut: Shut| KubeError::Refused(shut.to_string());
        let still_wanted = || match is_change && self.is_called_off() {
            true => Err(refuse(Shut::CalledOff)),
            false => Ok(()),
        };
        still_wanted()?;
        let limits = self.limits();
        let _lane = limits.of(lane).acquire().await;
        let _slot = limits.slots.acquire().await;
        self.retry_after.wait().await;
        let held = self.limits().pace().await;
        // It may have been asked for while this request was in line.
        self.retry_after.wait().await;
        still_wanted()?;
        if is_change {
            self.inner
                .gate
                .check_work(self.stopped_by)
                .map_err(refuse)?;
        }
        if lane != Lane::Events {
            *self.inner.last_busy.lock() = Instant::now();
        }
        let result = self.in_time(self.exchange(request)).await;
        let outcome = match &result {
            Ok(_) => "ok",
            Err(KubeError::NotFound(_)) => "not_found",
            Err(KubeError::Conflict(_)) => "conflict",
            Err(KubeError::Refused(_)) => "refused",
            Err(KubeError::Unknown(_)) => "unknown",
        };
        (self.inner.observer)(&method, outcome, held);
        result
    }

    /// Past the gate and the limits, for what changes nothing and no backlog may delay.
    pub(super) async fn send_now(
        &self,
        method: Method,
        url: String,
        body: Option<&Value>,
    ) -> Result<String, KubeError> {
        self.retry_after.wait().await;
        self.in_time(self.exchange(request(method, url, body)?))
            .await
    }

    /// As `send_now`, for a GET whose reply goes on.
    pub(super) async fn open(&self, url: String) -> Result<Body, KubeError> {
        self.retry_after.wait().await;
        self.in_time(self.begin(request(Method::GET, url, None)?))
            .await
    }

    async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, KubeError>>,
    ) -> Result<T, KubeError> {
        let late = |_| KubeError::Unknown("the API server did not answer in time".to_owned());
        let timed = tokio::time::timeout(self.inner.timeout, work);
        timed.await.map_err(late)?
    }

    async fn exchange(&self, request: Request<Vec<u8>>) -> Result<String, KubeError> {
        text(self.begin(request).await?).await
    }

    async fn begin(&self, mut request: Request<Vec<u8>>) -> Result<Body, KubeError> {
        let agent = header::HeaderValue::from_static(concat!("drover/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().insert(header::USER_AGENT, agent);
        let (head, body) = self
            .client
            .send(request.map(Body::from))
            .await
            .map_err(lost)?
            .into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let status = serde_json::from_str(&text(body).await?).ok();
        // A budget speaks of one pod, and not of the API server's load.
        if status.as_ref().and_then(budget).is_none() {
            self.retry_after.note(&head);
        }
        let error = refusal(head.status, status);
        if let KubeError::Refused(refusal) = &error {
            self.inner.forbidden.note(refusal);
        }
        Err(error)
    }

    fn limits(&self) -> Arc<Limits> {
        self.inner.limits.read().clone()
    }
}

/// The URL of an object, or of its collection if the name is empty.
pub fn path(resource: Resource, key: &ObjectKey, subresource: Option<&str>) -> String {
    let root = if resource.api_version.contains('/') {
        "apis"
    } else {
        "api"
    };
    let segment = |prefix: &str, name: &str| match name {
        "" => String::new(),
        name => format!("{prefix}/{}", utf8_percent_encode(name, ESCAPED)),
    };
    let (namespace, name) = (
        segment("/namespaces", &key.namespace),
        segment("", &key.name),
    );
    format!(
        "/{root}/{}{namespace}/{}{name}{}",
        resource.api_version,
        resource.plural,
        segment("", subresource.unwrap_or_default())
    )
}

fn request(
    method: Method,
    url: String,
    body: Option<&Value>,
) -> Result<Request<Vec<u8>>, KubeError> {
    let content_type = match method {
        Method::PATCH => "application/merge-patch+json",
        _ => "application/json",
    };
    let body = body.map(|body| body.to_string().into_bytes());
    Request::builder()
        .method(method)
        .uri(url)
        .header(header::CONTENT_TYPE, content_type)
        .body(body.unwrap_or_default())
        .map_err(|error| KubeError::Refused(error.to_string()))
}

async fn text(body: Body) -> Result<String, KubeError> {
    String::from_utf8(body.collect_bytes().await.map_err(lost)?.into()).map_err(unreadable)
}

fn lost(error: kube::Error) -> KubeError {
    KubeError::Unknown(root_cause(&error))
}

fn parse<T: Object>(json: &str) -> Result<T, KubeError> {
    T::parse(json).map_err(unreadable)
}

pub(super) fn unreadable(error: impl std::fmt::Display) -> KubeError {
    KubeError::Unknown(format!("the API server's reply is unreadable: {error}"))
}

/// Only the cause of a refused eviction names the budget.
fn budget(status: &Status) -> Option<String> {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    let cause = causes.find(|cause| cause.reason == "DisruptionBudget")?;
    Some(cause.message.clone())
}

fn refusal(code: StatusCode, status: Option<Status>) -> KubeError {
    if let Some(budget) = status.as_ref().and_then(budget) {
        return KubeError::Refused(budget);
    }
    let message = status.map(|status| status.message);
    let message = message.unwrap_or_else(|| code.to_string());
    match code {
        StatusCode::NOT_FOUND => KubeError::NotFound(message),
        StatusCode::CONFLICT => KubeError::Conflict(message),
        StatusCode::UNAUTHORIZED | StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => {
            KubeError::Unknown(message)
        }
        _ if code.is_client_error() => KubeError::Refused(message),
        _ => KubeError::Unknown(message),
    }
}
