//! One HTTP call: wait for its permit, sign, send, read the reply and report.

use std::time::Duration;

use http::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::action::{METADATA, Product};
use super::credentials::Key;
use super::endpoints::Endpoints;
use super::errors::{classify, means_dry_run_passed, refused, scrub};
use super::parameters::Parameters;
use super::{Signature, sign};
use crate::cloud::http::{Response, Transport, unreadable};
use crate::cloud::{DriverContext, RatePermit};
use crate::model::{Action, CloudError, ErrorClass};

pub struct Gateway {
    transport: Transport,
    endpoints: Endpoints,
    signature: Signature,
}

/// What every reply may have.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Envelope {
    request_id: Option<String>,
    code: Option<String>,
    message: Option<String>,
}

impl Gateway {
    pub fn new(region: &str, context: &DriverContext) -> Result<Self, CloudError> {
        Ok(Self {
            transport: Transport::new(context),
            endpoints: Endpoints::new(region, &context.settings)?,
            signature: Signature::of(&context.settings),
        })
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        action: Action,
        parameters: &Parameters,
        key: Option<&Key>,
        permit: &dyn RatePermit,
    ) -> Result<T, CloudError> {
        permit.wait(action).await?;
        let mut request_id = None;
        let result = async {
            let endpoint = self.endpoints.of(Product::of(action));
            let request = sign::request(endpoint, action, parameters, key, self.signature)?;
            let response = self.transport.send(request).await?;
            let mut envelope = envelope(&response)?;
            request_id = envelope.request_id.take();
            let hidden = parameters
                .secrets()
                .chain(key.into_iter().flat_map(Key::secrets));
            check(&response, envelope, hidden.chain(request_id.as_deref()))?;
            // The parser's own message could quote a temporary key.
            serde_json::from_slice(&response.body)
                .map_err(|_| unreadable("lacks what was asked for"))
        };
        let result = result.await.map_err(|error: CloudError| CloudError {
            message: format!("{} ({action})", error.message),
            ..error
        });
        permit.report(action, request_id.as_deref(), result.as_ref().err());
        result
    }

    /// Asks the instance metadata service, which speaks plain HTTP and not RPC.
    pub async fn metadata(
        &self,
        method: Method,
        path: &str,
        header: Option<(&'static str, &str)>,
        permit: &dyn RatePermit,
    ) -> Result<String, CloudError> {
        let mut url = self.endpoints.metadata.clone();
        url.set_path(path);
        let mut request = reqwest::Request::new(method, url);
        if let Some((name, value)) = header {
            let malformed = |_| unreadable("holds no metadata token");
            request
                .headers_mut()
                .insert(name, value.parse().map_err(malformed)?);
        }
        permit.wait(METADATA).await?;
        let result = self.transport.send(request).await.and_then(|response| {
            let message = format!(
                "the metadata service answered {} for {path}",
                response.status
            );
            match response.status.as_u16() {
                200 => Ok(String::from_utf8_lossy(&response.body).trim().to_owned()),
                429 | 500.. => Err(CloudError::new(
                    ErrorClass::Busy,
                    "MetadataUnavailable",
                    message,
                )),
                _ => Err(refused(format!(
                    "{message}; check the RAM role of drover's own instance"
                ))),
            }
        });
        permit.report(METADATA, None, result.as_ref().err());
        result
    }
}

fn envelope(response: &Response) -> Result<Envelope, CloudError> {
    let is_object = response.body.trim_ascii_start().starts_with(b"{");
    let envelope = serde_json::from_slice(&response.body)
        .ok()
        .filter(|_| is_object);
    envelope.ok_or_else(|| {
        unreadable(format!(
            "({}) is not its JSON; check the endpoint and any proxy",
            response.status
        ))
    })
}

fn check<'a>(
    response: &Response,
    envelope: Envelope,
    hidden: impl Iterator<Item = &'a str>,
) -> Result<(), CloudError> {
    let code = match envelope.code.as_deref() {
        None | Some("" | "200" | "Success") if response.status.is_success() => return Ok(()),
        Some(code) if means_dry_run_passed(code) => return Ok(()),
        Some(code) if is_code(code) => code,
        _ => {
            return Err(unreadable(format!(
                "({}) has no error code",
                response.status
            )));
        }
    };
    let milliseconds = response
        .header("x-acs-retry-after")
        .and_then(|text| text.parse().ok());
    let retry_after = milliseconds.filter(|&ms| ms > 0).map(Duration::from_millis);
    Err(CloudError::new(
        classify(code, response.status.is_server_error(), retry_after),
        code,
        scrub(code, &envelope.message.unwrap_or_default(), hidden),
    ))
}

fn is_code(text: &str) -> bool {
    (1..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
}
