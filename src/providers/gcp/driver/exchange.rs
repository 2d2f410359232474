//! One HTTP call to any of Google's services.

use reqwest::RequestBuilder;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::errors::invalid;
use crate::cloud::errors::unreadable;
use crate::cloud::transport::{Response, Sender};
use crate::model::{Action, CloudError, CloudResult};

/// The method names of Google's API reference, and three token services.
pub const ACTIONS: &[Action] = &[
    "instances.list",
    "instances.get",
    "instances.insert",
    "instances.stop",
    "instances.delete",
    "instances.setLabels",
    "zoneOperations.get",
    "zoneOperations.list",
    "regionOperations.get",
    "instanceGroups.insert",
    "instanceGroups.listInstances",
    "instanceGroups.addInstances",
    "instanceGroups.removeInstances",
    "targetPools.get",
    "targetPools.addInstance",
    "targetPools.removeInstance",
    "regionBackendServices.get",
    "regionBackendServices.patch",
    "machineTypes.get",
    "acceleratorTypes.get",
    "regions.get",
    "images.get",
    "images.getFromFamily",
    "tagValues.getNamespaced",
    "token",
    "generateAccessToken",
    "metadata",
];

pub fn is_read(action: Action) -> bool {
    match action.split_once('.') {
        Some((_, method)) => method.starts_with("get") || method.starts_with("list"),
        None => matches!(action, "token" | "generateAccessToken" | "metadata"),
    }
}

/// Google's address for something, or the same path at the endpoint that replaces it.
pub fn address(google: &str, endpoint: Option<&Url>) -> CloudResult<Url> {
    let google = Url::parse(google).map_err(|_| invalid(format!("{google:?} is not a URL")))?;
    let Some(endpoint) = endpoint else {
        return Ok(google);
    };
    let prefix = endpoint.path().trim_end_matches('/');
    let prefix = prefix.strip_suffix(google.path()).unwrap_or(prefix);
    let mut url = endpoint.clone();
    url.set_path(&format!("{prefix}{}", google.path()));
    Ok(url)
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

pub fn from_json<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    serde_json::from_slice(body).ok()
}

/// `parse` reads the body of a success, and `refusal` the status and body of any other reply.
pub async fn exchange<T>(
    sender: Sender<'_>,
    action: Action,
    request: RequestBuilder,
    parse: impl FnOnce(&[u8]) -> Option<T>,
    refusal: impl FnOnce(u16, &[u8]) -> CloudError,
) -> CloudResult<T> {
    let read = |reply: &mut Response| {
        if !reply.status.is_success() {
            return Err(refusal(reply.status.as_u16(), &reply.body));
        }
        // Compute Engine gives no request ID. Its audit log knows a change by its operation.
        if !is_read(action) {
            reply.request_id = from_json(&reply.body).map(|Named { name }| name);
        }
        parse(&reply.body).ok_or_else(|| unreadable(format!("to {action} is malformed")))
    };
    sender.send(action, |_| request, read).await
}
