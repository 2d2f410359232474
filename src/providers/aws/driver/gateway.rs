//! One call in AWS's query protocol: a signed form goes, and XML comes back.

use quick_xml::events::Event;
use reqwest::Client;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::errors::{classify, message};
use super::service::Service;
use super::sign::{self, Post};
use crate::cloud::errors::unreadable;
use crate::cloud::fields::Key;
use crate::cloud::form::Parameters;
use crate::cloud::transport::{Response, Sender};
use crate::model::{Action, CloudError, CloudResult, Route, Text};
use crate::system;

const FORM: (&str, &str) = (
    "content-type",
    "application/x-www-form-urlencoded; charset=utf-8",
);

#[derive(Clone, Copy)]
pub struct Gateway<'a> {
    pub sender: Sender<'a>,
    pub region: &'a Text,
    pub route: Option<&'a Route>,
}

/// EC2 has its error in a list, and the other services have it alone.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Failure {
    errors: Option<Causes>,
    #[serde(default)]
    error: Vec<Cause>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Causes {
    error: Vec<Cause>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Cause {
    code: String,
    #[serde(default)]
    message: String,
}

impl Gateway<'_> {
    pub async fn call<T: DeserializeOwned>(
        self,
        (service, action): (Service, Action),
        parameters: Parameters,
        key: Option<&Key>,
    ) -> CloudResult<T> {
        let url = &service.url(self.region, self.route, self.sender.context())?;
        let parameters = parameters.with(json!({"Action": action, "Version": service.version()}));
        let mut suffix = String::new();
        let build = |client: &Client| {
            // Only a call that was let through names its action in an error.
            suffix = format!(" ({action})");
            let body = parameters.canonical();
            let post = Post {
                url,
                headers: &[FORM],
                body: &body,
            };
            let sign = |key| {
                sign::headers(
                    &post,
                    key,
                    (self.region, service.name()),
                    system::now().into(),
                )
            };
            let signature = key.and_then(sign).into_iter().flatten();
            let request = client.post(url.clone()).header(FORM.0, FORM.1);
            signature
                .fold(request, |it, (name, value)| it.header(name, value))
                .body(body)
        };
        let read = |response: &mut Response| {
            let hidden = parameters
                .secrets()
                .chain(key.into_iter().flat_map(Key::secrets));
            read(response, action, hidden.collect())
        };
        let result = self.sender.send(action, build, read).await;
        result.map_err(|error| CloudError {
            message: error.message + &suffix,
            ..error
        })
    }
}

fn read<T: DeserializeOwned>(
    response: &mut Response,
    action: Action,
    hidden: Vec<&str>,
) -> CloudResult<T> {
    let id = response
        .headers
        .get("x-amzn-requestid")
        .and_then(|it| it.to_str().ok());
    response.request_id = id.map(Into::into);
    let status = response.status;
    let foreign = || {
        unreadable(format!(
            "({status}) is not its XML; check the endpoint and any proxy"
        ))
    };
    let xml = str::from_utf8(&response.body).map_err(|_| foreign())?;
    if status.is_success() && root(xml).is_some_and(|it| it == format!("{action}Response")) {
        // The parser's own message could quote a temporary key.
        return quick_xml::de::from_str(xml).map_err(|_| unreadable("lacks what was asked for"));
    }
    let failure = quick_xml::de::from_str::<Failure>(xml).map_err(|_| foreign())?;
    let causes = failure.errors.map_or(failure.error, |it| it.error);
    let is_code =
        |it: &str| (1..=128).contains(&it.len()) && it.bytes().all(|b| b.is_ascii_graphic());
    let cause = causes
        .first()
        .filter(|it| is_code(&it.code))
        .ok_or_else(foreign)?;
    let class = classify(&cause.code, status.is_server_error());
    let hidden = hidden.into_iter().chain(response.request_id.as_deref());
    Err(CloudError::new(
        class,
        &cause.code,
        message(&cause.code, &cause.message, hidden),
    ))
}

/// The name of the outermost element.
fn root(xml: &str) -> Option<String> {
    let mut reader = quick_xml::Reader::from_str(xml);
    loop {
        match reader.read_event().ok()? {
            Event::Start(it) | Event::Empty(it) => {
                return Some(it.local_name().as_ref().to_owned());
            }
            Event::Eof => return None,
            _ => {}
        }
    }
}
