//! One call in Alibaba's RPC style.

use std::time::Duration;

use reqwest::Client;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::errors::{classify, scrub};
use super::product::Product;
use super::sign;
use crate::cloud::errors::unreadable;
use crate::cloud::fields::Key;
use crate::cloud::form::Parameters;
use crate::cloud::transport::{Response, Sender};
use crate::model::{Action, CloudError, CloudResult, Text};

#[derive(Clone, Copy)]
pub struct Gateway<'a> {
    pub sender: Sender<'a>,
    pub region: &'a Text,
}

/// What every reply may have.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Envelope {
    request_id: Option<String>,
    code: Option<String>,
    message: Option<String>,
}

impl Gateway<'_> {
    /// Adds `RegionId` for the products that take it.
    pub async fn call<T: DeserializeOwned>(
        self,
        action: Action,
        parameters: Parameters,
        key: Option<&Key>,
    ) -> CloudResult<T> {
        let (product, settings) = (Product::of(action), &self.sender.context().settings);
        let url = product.url(self.region, settings)?;
        let region = matches!(product, Product::Ecs | Product::Vpc).then_some(self.region);
        let parameters = parameters.with(json!({"RegionId": region}));
        let mut suffix = String::new();
        let build = |client: &Client| {
            // Only a call that was let through names its action in an error.
            suffix = format!(" ({action})");
            sign::request(client, url, action, &parameters, key, settings)
        };
        let read = |response: &mut Response| {
            let of_key = key.into_iter().flat_map(Key::secrets);
            check(response, parameters.secrets().chain(of_key).collect())?;
            // The parser's own message could quote a temporary key.
            let reply = serde_json::from_slice(&response.body);
            reply.map_err(|_| unreadable("lacks what was asked for"))
        };
        let result = self.sender.send(action, build, read).await;
        result.map_err(|error| CloudError {
            message: error.message + &suffix,
            ..error
        })
    }
}

/// The error that a reply holds, without any of `secrets`.
fn check(response: &mut Response, secrets: Vec<&str>) -> CloudResult<()> {
    let status = response.status;
    let is_object = response.body.trim_ascii_start().starts_with(b"{");
    let envelope = serde_json::from_slice::<Envelope>(&response.body);
    let (true, Ok(envelope)) = (is_object, envelope) else {
        let problem = format!("({status}) is not its JSON; check the endpoint and any proxy");
        return Err(unreadable(problem));
    };
    response.request_id = envelope.request_id;
    let is_code = |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic());
    let code = match envelope.code.as_deref().unwrap_or_default() {
        "" | "200" | "Success" if status.is_success() => return Ok(()),
        // A dry run that passes is answered as an error.
        "DryRunOperation" | "DRYRUN.SUCCESS" => return Ok(()),
        code if (1..=128).contains(&code.len()) && is_code(code) => code,
        _ => return Err(unreadable(format!("({status}) has no error code"))),
    };
    let hint = response.headers.get("x-acs-retry-after");
    let milliseconds = hint.and_then(|value| value.to_str().ok()?.parse().ok());
    let retry_after = milliseconds.filter(|&ms| ms > 0).map(Duration::from_millis);
    let class = classify(code, status.is_server_error(), retry_after);
    let hidden = secrets.into_iter().chain(response.request_id.as_deref());
    let message = scrub(code, &envelope.message.unwrap_or_default(), hidden);
    Err(CloudError::new(class, code, message))
}
