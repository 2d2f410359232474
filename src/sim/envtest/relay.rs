//! Stands between a controller and the API server, to make watches late or expire, and requests fail.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::body::{Body, Bytes};
use futures::{StreamExt, stream};
use http::header::{AUTHORIZATION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use kube::Client;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::ControlPlane;
use crate::sim::simulator::{Handler, Request, Response, Server};
use crate::sim::{Context, Result};

const EXPIRED: &str = concat!(
    r#"{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure","#,
    r#""message":"too old resource version","reason":"Expired","code":410}}"#,
    "\n"
);

type Filter = Mutex<Box<dyn Fn(&Request) -> bool + Send>>;

/// A [`Forwarder`] that serves plain HTTP on loopback. Stops when dropped.
#[derive(derive_more::Deref)]
pub struct Relay {
    /// The text of a kubeconfig that leads here.
    pub kubeconfig: String,
    #[deref(forward)]
    forwarder: Arc<Forwarder>,
    _server: Server,
}

pub struct Forwarder {
    client: Client,
    watch_delay: Duration,
    dropped: Filter,
    cut: Filter,
    expiry: watch::Sender<()>,
}

impl Relay {
    /// Requests go on as `user`, whoever sends them.
    pub async fn start(
        plane: &ControlPlane,
        user: &str,
        namespace: &str,
        watch_delay: Duration,
    ) -> Result<Self> {
        let client = plane.client_that_retries(user, false).await?;
        let forwarder = Arc::new(Forwarder::new(client, watch_delay));
        let server = Server::start(forwarder.clone()).cannot("relay to the API server")?;
        let direct = plane.kubeconfig_text("unused", namespace);
        Ok(Self {
            kubeconfig: direct.replace(plane.url(), &server.endpoint()),
            forwarder,
            _server: server,
        })
    }
}

impl Forwarder {
    /// `client` must not retry: a 429 is an answer, which the controller must hear.
    pub fn new(client: Client, watch_delay: Duration) -> Self {
        Self {
            client,
            watch_delay,
            dropped: Mutex::new(Box::new(|_| false)),
            cut: Mutex::new(Box::new(|_| false)),
            expiry: watch::Sender::default(),
        }
    }

    /// From now on, new requests that fit `filter` have no effect and get no reply.
    pub fn drop_requests(&self, filter: impl Fn(&Request) -> bool + Send + 'static) {
        *self.dropped.lock() = Box::new(filter);
    }

    /// From now on, the reply to a request that fits `filter`, and is no watch, ends half-way.
    pub fn cut_replies(&self, filter: impl Fn(&Request) -> bool + Send + 'static) {
        *self.cut.lock() = Box::new(filter);
    }

    /// Ends every open watch with `410 Gone`, after which its client must list again.
    pub fn expire_watches(&self) {
        self.expiry.send_replace(());
    }
}

#[async_trait]
impl Handler for Forwarder {
    async fn handle(&self, mut request: Request) -> Option<Response> {
        if self.dropped.lock()(&request) {
            return None;
        }
        let is_cut = self.cut.lock()(&request);
        let is_watch = request
            .uri()
            .query()
            .is_some_and(|query| query.contains("watch=true"));
        for header in [AUTHORIZATION, HOST] {
            request.headers_mut().remove(header);
        }
        let request = request.map(|body| Vec::from(body).into());
        let (mut head, body) = self.client.send(request).await.ok()?.into_parts();
        for header in [CONTENT_LENGTH, TRANSFER_ENCODING] {
            head.headers.remove(header);
        }
        let body = match Body::new(body) {
            body if is_watch => self.follow(body),
            body if is_cut => {
                let whole = axum::body::to_bytes(body, usize::MAX).await.ok()?;
                whole.slice(..whole.len() / 2).into()
            }
            body => body,
        };
        Some(Response::from_parts(head, body))
    }
}

impl Forwarder {
    /// Each chunk is late by the delay from its own arrival, so delays do not add up.
    fn follow(&self, body: Body) -> Body {
        let (delay, mut expiry) = (self.watch_delay, self.expiry.subscribe());
        let (sender, mut receiver) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let (mut chunks, mut between_events) = (body.into_data_stream(), true);
            let send = |chunk| sender.send((Instant::now() + delay, chunk));
            loop {
                tokio::select! {
                    _ = expiry.changed(), if between_events => {
                        return drop(send(Ok(Bytes::from(EXPIRED))));
                    }
                    () = sender.closed() => return,
                    chunk = chunks.next() => {
                        let Some(chunk) = chunk else { return };
                        between_events = chunk.as_ref().is_ok_and(|chunk| chunk.ends_with(b"\n"));
                        let _ = send(chunk.map_err(io::Error::other));
                    }
                }
            }
        });
        let chunks = stream::poll_fn(move |context| receiver.poll_recv(context));
        Body::from_stream(chunks.then(|(due, chunk)| async move {
            sleep_until(due).await;
            chunk
        }))
    }
}
