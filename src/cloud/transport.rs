//! One HTTP call: wait for the rate limit, send, read the reply within limits, and report.

use http::{HeaderMap, StatusCode};
use reqwest::{Client, RequestBuilder};

use super::driver::{DriverContext, RatePermit};
use super::errors::unreadable;
use super::http::Lost;
use crate::model::ErrorClass::{Auth, Busy, OutcomeUnknown};
use crate::model::{Action, CloudError, CloudResult};

/// Twice a page of 500 VMs that each have every label they may.
const MAX_REPLY_BYTES: usize = 8 << 20;

/// The code of a call that never left.
pub const UNREACHABLE: &str = "Unreachable";
/// The code of a call whose reply was lost.
pub const NO_REPLY: &str = "NoReply";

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
    pub max_reply_bytes: usize,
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
        Self {
            context,
            max_reply_bytes: MAX_REPLY_BYTES,
        }
    }

    /// A call that never left is `Busy`; any other without a whole reply is `OutcomeUnknown`.
    async fn fetch(&self, request: RequestBuilder) -> CloudResult<Response> {
        let unfit = "the access token cannot be put in a header";
        let request = request.timeout(self.context.timeout).build();
        let request = request.map_err(|_| CloudError::new(Auth, "BadToken", unfit))?;
        let host = request.url().host_str().unwrap_or_default().to_owned();
        let reply = self.context.http.network.send(request).await;
        let mut reply = reply.map_err(|it| lost(&host, it))?;
        let mut body = Vec::new();
        while let Some(chunk) = reply
            .chunk()
            .await
            .map_err(|it| lost(&host, Lost::from(&it)))?
        {
            if body.len() + chunk.len() > self.max_reply_bytes {
                return Err(unreadable(format!(
                    "is over {} MiB",
                    self.max_reply_bytes >> 20
                )));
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
fn lost(
    host: &str,
    Lost {
        may_have_arrived,
        cause,
    }: Lost,
) -> CloudError {
    let (class, code, what) = match may_have_arrived {
        false => (Busy, UNREACHABLE, "cannot reach"),
        true => (OutcomeUnknown, NO_REPLY, "no complete reply from"),
    };
    CloudError::new(class, code, format!("{what} {host}: {cause}"))
}
