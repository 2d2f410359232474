//! One HTTP call, within the rate limit.

use reqwest::RequestBuilder;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::cloud::http::{Transport, unreadable};
use crate::cloud::{DriverContext, RatePermit, is_read};
use crate::model::{Action, CloudError, ErrorClass};

/// The way to Google, for the length of one driver call.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub context: &'a DriverContext,
    pub transport: &'a Transport,
    pub permit: &'a dyn RatePermit,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

impl Line<'_> {
    /// `refusal` makes the error from the status and body of a reply that is no success.
    pub async fn json<T: DeserializeOwned>(
        self,
        action: Action,
        request: RequestBuilder,
        refusal: impl FnOnce(u16, &[u8]) -> CloudError,
    ) -> Result<T, CloudError> {
        let read = |body: &[u8]| serde_json::from_slice(body).ok();
        self.send(action, request, read, refusal).await
    }

    pub async fn send<T>(
        self,
        action: Action,
        request: RequestBuilder,
        read: impl FnOnce(&[u8]) -> Option<T>,
        refusal: impl FnOnce(u16, &[u8]) -> CloudError,
    ) -> Result<T, CloudError> {
        let request = request.build().map_err(|_| {
            let message = "the access token cannot be put in a header";
            CloudError::new(ErrorClass::Auth, "BadToken", message)
        })?;
        self.permit.wait(action).await?;
        let mut operation = None;
        let result = self.transport.send(request).await.and_then(|reply| {
            if !reply.status.is_success() {
                return Err(refusal(reply.status.as_u16(), &reply.body));
            }
            // Compute Engine gives no request ID. Its audit log knows a change by its operation.
            if !is_read(action) {
                operation = serde_json::from_slice::<Named>(&reply.body).ok();
            }
            read(&reply.body).ok_or_else(|| unreadable(format!("to {action} is malformed")))
        });
        let id = operation.as_ref().map(|operation| operation.name.as_str());
        self.permit.report(action, id, result.as_ref().err());
        result
    }
}
