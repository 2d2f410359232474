//! One HTTP call: wait for the rate limit, send, read the reply within limits, and report.

use std::error::Error;
use std::sync::OnceLock;

use http::{HeaderMap, StatusCode};
use reqwest::{Client, RequestBuilder};

use super::driver::{DriverContext, RatePermit};
use super::errors::unreadable;
use super::http::{builder, is_loopback};
use crate::model::ErrorClass::{Auth, Busy, OutcomeUnknown};
use crate::model::{Action, CloudError, CloudResult};

/// Twice a page of 500 VMs that each have every label they may.
const MAX_REPLY_BYTES: usize = 8 << 20;

/// The code of a call that never left.
pub(super) const UNREACHABLE: &str = "Unreachable";
/// The code of a call whose reply was lost.
pub(super) const NO_REPLY: &str = "NoReply";

/// A whole reply, of any status.
pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// What the cloud's own logs know the call by. The driver that reads the reply fills it in.
    pub request_id: Option<String>,
}

pub struct Transport {
    context: DriverContext,
    /// For loopback and metadata services, which a proxy must not see. Built on first use.
    direct: OnceLock<reqwest::Result<Client>>,
}

/// The transport under one driver call's rate limit.
#[derive(Clone, Copy)]
pub struct Sender<'a> {
    pub transport: &'a Transport,
    pub permit: &'a dyn RatePermit,
}

impl<'a> Sender<'a> {
    pub fn context(self) -> &'a DriverContext {
        &self.transport.context
    }

    /// `build` runs after the wait, as signatures expire. `read` gets a reply of any status.
    pub async fn send<T>(
        self,
        action: Action,
        build: impl FnOnce(&Client) -> RequestBuilder,
        read: impl FnOnce(&mut Response) -> CloudResult<T>,
    ) -> CloudResult<T> {
        self.permit.wait(action).await?;
        let request = build(&self.transport.context.http);
        let (result, id) = match self.transport.fetch(request).await {
            Ok(mut response) => (read(&mut response), response.request_id),
            Err(error) => (Err(error), None),
        };
        let error = result.as_ref().err();
        self.permit.report(action, id.as_deref(), error);
        result
    }
}

impl Transport {
    pub fn new(context: DriverContext) -> Self {
        let direct = OnceLock::new();
        Self { context, direct }
    }

    /// A call that never left is `Busy`; any other without a whole reply is `OutcomeUnknown`.
    async fn fetch(&self, request: RequestBuilder) -> CloudResult<Response> {
        let unfit = "the access token cannot be put in a header";
        let request = request.timeout(self.context.timeout).build();
        let request = request.map_err(|_| CloudError::new(Auth, "BadToken", unfit))?;
        let host = request.url().host_str().unwrap_or_default().to_owned();
        let failed = |error: &reqwest::Error| lost(&host, error);
        let client = if request.url().scheme() == "http" || is_loopback(request.url()) {
            let direct = self.direct.get_or_init(|| builder().no_proxy().build());
            direct.as_ref().map_err(failed)?
        } else {
            &self.context.http
        };
        let mut reply = client.execute(request).await.map_err(|e| failed(&e))?;
        let mut body = Vec::new();
        while let Some(chunk) = reply.chunk().await.map_err(|e| failed(&e))? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                return Err(unreadable(format!("is over {} MiB", MAX_REPLY_BYTES >> 20)));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Response {
            status: reply.status(),
            headers: std::mem::take(reply.headers_mut()),
            body,
            request_id: None,
        })
    }
}

/// Names the host and no more of the URL, which may hold secrets.
fn lost(host: &str, error: &reqwest::Error) -> CloudError {
    // Only the outermost error carries the URL.
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    let cause = root.map_or("no cause given".into(), ToString::to_string);
    let (class, code, what) = match error.is_connect() || error.is_builder() {
        true => (Busy, UNREACHABLE, "cannot reach"),
        false => (OutcomeUnknown, NO_REPLY, "no complete reply from"),
    };
    CloudError::new(class, code, format!("{what} {host}: {cause}"))
}
