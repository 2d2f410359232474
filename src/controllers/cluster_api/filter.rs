//! Passes the Go controller's requests on to the API server, as [`filter`] allows. It adds no
//! credentials, so it lets nobody do more than they could without it.

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use http::header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, Method, StatusCode};
use serde_json::{Value, json};

use crate::api::cluster_api::filter::{self, Hidden};
use crate::api::cluster_api::{Infra, Provider};
use crate::api::inspect::text;
use crate::k8s::lease::PREFIX;

/// The API server's own limit.
const MAX_BODY: usize = 3 * 1024 * 1024;

/// The Go controller logs it, as it would the API server's.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(transparent)]
    Hidden(#[from] Hidden),
    #[error(
        "this controller stands by until drover has taken Lease {}; lift drover's hold, and stop any controller that has no filter",
        Infra::LEASE
    )]
    NoDrover,
    #[error("the request is broken, or has more than {MAX_BODY} bytes")]
    Unreadable,
    #[error("the API server did not answer: {0}")]
    Upstream(#[from] kube::Error),
}

/// `upstream` must have no credentials of its own.
pub fn routes(upstream: kube::Client) -> Router {
    Router::new().fallback(move |request: Request| pass_on(upstream.clone(), request))
}

async fn pass_on(upstream: kube::Client, request: Request) -> Result<Response, Refusal> {
    let (mut head, body) = request.into_parts();
    let body = to_bytes(body, MAX_BODY)
        .await
        .or(Err(Refusal::Unreadable))?;
    let target = head.uri.path_and_query().map_or("/", |it| it.as_str());
    let forward = filter::apply(head.method == Method::GET, target, body.into())?;
    if let Some(lease) = &forward.guard {
        require_drover(&upstream, lease, &head.headers).await?;
    }
    head.uri = forward.path.parse().or(Err(Refusal::Unreadable))?;
    for of_this_hop in [HOST, CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING] {
        head.headers.remove(of_this_hop);
    }
    let request = Request::from_parts(head, forward.body.into());
    Ok(upstream.send(request).await?.map(Body::new))
}

/// A drover that has stopped stays named until another takes the Lease, so the infrastructure
/// clusters are reconciled while it is away.
async fn require_drover(
    upstream: &kube::Client,
    lease: &str,
    caller: &HeaderMap,
) -> Result<(), Refusal> {
    let mut read = Request::get(lease);
    if let Some(credentials) = caller.get(AUTHORIZATION) {
        read = read.header(AUTHORIZATION, credentials);
    }
    let read = read.body(Vec::new()).or(Err(Refusal::Unreadable))?;
    let lease = match upstream.request::<Value>(read).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Value::Null,
        other => other?,
    };
    let is_drovers = text(&lease, "/spec/holderIdentity").starts_with(PREFIX);
    is_drovers.then_some(()).ok_or(Refusal::NoDrover)
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (code, reason) = match self {
            Self::Hidden(_) | Self::NoDrover => (StatusCode::FORBIDDEN, "Forbidden"),
            Self::Unreadable => (StatusCode::BAD_REQUEST, "BadRequest"),
            Self::Upstream(_) => (StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable"),
        };
        let status = json!({
            "apiVersion": "v1",
            "kind": "Status",
            "status": "Failure",
            "code": code.as_u16(),
            "reason": reason,
            "message": format!("drover api-filter: {self}"),
        });
        (code, Json(status)).into_response()
    }
}
