//! A replica's connections, which end at handlers in this process.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::body::{Bytes, to_bytes};
use futures::FutureExt;
use futures::future::{Either, ready};
use kube::client::Body;
use tokio::time::timeout;

use super::control::Control;
use crate::cloud::{Lost, Network, Tls};
use crate::k8s::{ConnectError, Connector};
use crate::model::Kubeconfig;
use crate::sim::simulator::{Handler, Request, Response};

pub struct Clusters {
    pub control: Arc<dyn Handler>,
    /// What every other kubeconfig leads to.
    pub target: Arc<dyn Handler>,
}

#[async_trait]
impl Connector for Clusters {
    async fn client(&self, source: &Kubeconfig) -> Result<(kube::Client, String), ConnectError> {
        let server = match source {
            Kubeconfig::Inferred => &self.control,
            _ => &self.target,
        };
        Ok((client(server.clone()), "memory".into()))
    }

    async fn embedded(&self, _: kube::config::Kubeconfig) -> Option<kube::Client> {
        Some(client(self.target.clone()))
    }
}

fn client(server: Arc<dyn Handler>) -> kube::Client {
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let server = server.clone();
        let mut exchange = Box::pin(async move {
            let (head, body) = request.into_parts();
            let body = body.collect_bytes().await.ok()?;
            server.handle(Request::from_parts(head, body)).await
        });
        // What has been sent arrives, whatever becomes of the sender. Most needs no task for that.
        let reply = match exchange.as_mut().now_or_never() {
            Some(reply) => Either::Left(ready(reply)),
            None => Either::Right(tokio::spawn(exchange).map(|it| it.ok().flatten())),
        };
        reply.map(|it| it.ok_or(io::Error::from(io::ErrorKind::ConnectionAborted)))
    });
    kube::Client::new(service, "default")
}

pub struct Cloud {
    pub server: Arc<dyn Handler>,
    pub control: Control,
}

#[async_trait]
impl Network for Cloud {
    async fn send(&self, request: reqwest::Request) -> Result<reqwest::Response, Lost> {
        let lost = |may_have_arrived, cause: &str| Lost {
            may_have_arrived,
            cause: cause.into(),
        };
        let patience = request.timeout().copied().unwrap_or(Duration::MAX);
        let request = as_received(request).filter(|_| !self.control.lacks_cloud());
        let request = request.ok_or_else(|| lost(false, "connection refused"))?;
        let server = self.server.clone();
        let exchange = tokio::spawn(async move { whole(server.handle(request).await?).await });
        let reply = timeout(patience, exchange).await;
        let reply = reply.map_err(|_| lost(true, "operation timed out"))?;
        (reply.ok().flatten()).ok_or_else(|| lost(true, "connection closed"))
    }

    fn with_tls(self: Arc<Self>, tls: Tls) -> Option<Arc<dyn Network>> {
        tls.apply(reqwest::Client::builder()).and(Some(self))
    }
}

/// With the host in a header, as HTTP/1.1 has it.
fn as_received(mut request: reqwest::Request) -> Option<Request> {
    let body = request.body().and_then(reqwest::Body::as_bytes);
    let mut received = Request::new(Bytes::copy_from_slice(body.unwrap_or_default()));
    let url = request.url();
    let (host, path) = (url.authority().parse().ok()?, url.as_str());
    *received.uri_mut() = path
        .parse::<http::Uri>()
        .ok()?
        .into_parts()
        .path_and_query?
        .into();
    *received.method_mut() = request.method().clone();
    *received.headers_mut() = std::mem::take(request.headers_mut());
    let headers = received.headers_mut();
    headers.entry(http::header::HOST).or_insert(host);
    Some(received)
}

async fn whole(reply: Response) -> Option<reqwest::Response> {
    let (head, body) = reply.into_parts();
    let body = to_bytes(body, usize::MAX).await.ok()?;
    Some(http::Response::from_parts(head, body).into())
}
