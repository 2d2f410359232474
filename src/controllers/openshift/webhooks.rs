//! Serves the admission webhooks where OpenShift's operator registers them.
//!
//! They change nothing by themselves, so they need no Lease and know no hold. They run on the I/O
//! pool with a client of their own: drover's writes wait for them, so they must not wait behind those.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tracing::warn;

use crate::api::openshift::admission::{Request, Response};
use crate::api::openshift::infrastructure::Infrastructure;
use crate::config::Config;
use crate::k8s::{Client, Gate, KubeError, Lane, named};
use crate::model::{HashMap, Object, ObjectKey, Related, SecretObject, Text};
use crate::system::Pool;
use crate::telemetry::listener::Site;
use crate::telemetry::server::{self, ServeError};
use crate::telemetry::tls::{self, CertificateError, Profile};

const TABLE: &str = "webhooks";
/// An update carries two objects, of up to 3 MiB each.
const MAX_BODY: usize = 7 << 20;
/// As long as the API server waits for an answer.
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// A request makes up to three look-ups, and is answered without those that fail.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);
/// Shorter, so that a call's failure is remembered.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
const CACHE_FOR: Duration = Duration::from_secs(10);

type Reply = Result<Json<Value>, (StatusCode, &'static str)>;

struct Webhooks {
    /// The only one whose Secrets may be read, if drover is confined.
    namespace: Option<Text>,
    infrastructure: Cache<Infrastructure>,
    secrets: Cache<SecretObject>,
}

/// Serves in the background, if the config names an address.
pub async fn serve(config: &Config, client: kube::Client) -> Result<(), ServeError> {
    let Some(address) = config.webhook_address else {
        return Ok(());
    };
    let profile = Profile {
        min_version: config.webhook_tls_min_version.clone(),
        cipher_suites: config.webhook_tls_cipher_suites.clone(),
    };
    let unsupported = profile.unsupported().join(", ");
    if !unsupported.is_empty() {
        warn!("the webhooks cannot offer these cipher suites: {unsupported}");
    }
    let folder = config.webhook_cert_dir.as_deref();
    let acceptor = tls::follow(
        TABLE,
        folder.ok_or(CertificateError::NoFolder(TABLE))?,
        profile,
    )?;

    let (limits, io) = (
        (config.kubernetes.rate, config.kubernetes.max_in_flight),
        Pool::current(),
    );
    let client = Client::new(
        client,
        limits,
        CALL_TIMEOUT,
        Gate::default(),
        io,
        Box::new(|_, _, _| {}),
    );
    let webhooks = Webhooks {
        namespace: config.namespace.clone(),
        infrastructure: Cache::new(client.read_only()),
        secrets: Cache::new(client.read_only()),
    };
    let mut routes = Router::new();
    for kind in ["machine", "machineset"] {
        let path = |verb| format!("/{verb}-machine-openshift-io-v1beta1-{kind}");
        routes = routes
            .route(&path("mutate"), post(mutate))
            .route(&path("validate"), post(validate));
    }
    let site = Site {
        plain: Router::new().fallback(async || (StatusCode::BAD_REQUEST, "use HTTPS\n")),
        secure: Some((acceptor, routes.with_state(Arc::new(webhooks)))),
    };
    server::serve(TABLE, "", address, site).await.map(drop)
}

async fn mutate(State(webhooks): State<Arc<Webhooks>>, body: Body) -> Reply {
    webhooks.answer(body, Request::mutate).await
}

async fn validate(State(webhooks): State<Arc<Webhooks>>, body: Body) -> Reply {
    webhooks.answer(body, Request::validate).await
}

impl Webhooks {
    async fn answer(&self, body: Body, decide: fn(&Request, &Infrastructure) -> Response) -> Reply {
        let cluster = match self
            .infrastructure
            .get(ObjectKey::new("", Infrastructure::NAME))
            .await
        {
            Related::Found(found) => found,
            _ => Arc::default(),
        };
        let mut response = decide(&read(body).await?, &cluster);
        for (field, key) in std::mem::take(&mut response.secrets) {
            let is_ours = self.namespace.iter().all(|it| *it == key.namespace);
            // No Secret has a longer name, and the cache is to stay small.
            let is_possible = key.name.len() <= 253 && (1..=63).contains(&key.namespace.len());
            if is_ours
                && is_possible
                && matches!(self.secrets.get(key.clone()).await, Related::Missing)
            {
                response.warn_of_missing_secret(field, &key);
            }
        }
        Ok(Json(response.review()))
    }
}

async fn read(body: Body) -> Result<Request, (StatusCode, &'static str)> {
    let bytes = timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY)).await;
    let bytes = bytes.or(Err((
        StatusCode::REQUEST_TIMEOUT,
        "the body came too slowly\n",
    )))?;
    let bytes = bytes.or(Err((
        StatusCode::PAYLOAD_TOO_LARGE,
        "the body may have up to 7 MiB\n",
    )))?;
    let request = str::from_utf8(&bytes)
        .ok()
        .and_then(|it| Request::parse(it).ok());
    request.ok_or((
        StatusCode::BAD_REQUEST,
        "the body must be an AdmissionReview with a request\n",
    ))
}

/// Reads one object at a time, and each at most once in [`CACHE_FOR`], however many Machines come.
struct Cache<T> {
    client: Client,
    recent: Mutex<HashMap<ObjectKey, (Instant, Lookup<T>)>>,
}

type Lookup<T> = Result<Option<Arc<T>>, KubeError>;

impl<T: Object> Cache<T> {
    fn new(client: Client) -> Self {
        let recent = Mutex::default();
        Self { client, recent }
    }

    async fn get(&self, key: ObjectKey) -> Related<T> {
        match timeout(LOOKUP_TIMEOUT, self.look_up(key)).await {
            Ok(Ok(found)) => found.map_or(Related::Missing, Related::Found),
            Ok(Err(cause)) => Related::Unreadable(cause.to_string()),
            Err(_) => Related::Loading,
        }
    }

    async fn look_up(&self, key: ObjectKey) -> Lookup<T> {
        let mut recent = self.recent.lock().await;
        recent.retain(|_, (read, _)| read.elapsed() < CACHE_FOR);
        if let Some((_, known)) = recent.get(&key) {
            return known.clone();
        }
        // A listing, since the roles that let drover watch an object need not let it get one.
        let only = named(Some(&key.name));
        let listed = self
            .client
            .list::<T>(Lane::State, &key.namespace, only)
            .await;
        let found = listed.map(|mut all| all.pop().map(Arc::new));
        recent.insert(key, (Instant::now(), found.clone()));
        found
    }
}
