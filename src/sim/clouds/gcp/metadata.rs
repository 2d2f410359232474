//! What the metadata server tells one VM about itself. The real one knows a VM by where the call
//! comes from, so here each has a port of its own.

use std::sync::Arc;

use async_trait::async_trait;
use http::{HeaderValue, StatusCode};

use crate::sim::simulator::{Call, Core, Handler, Refusal, Request, Response, Store};

const FLAVOR: &str = "metadata-flavor";

pub struct Metadata {
    pub core: Core,
    pub id: String,
}

#[async_trait]
impl Handler for Metadata {
    /// Calls are logged as the action `metadata`.
    async fn handle(&self, request: Request) -> Option<Response> {
        let google = HeaderValue::from_static("Google");
        let work = |store: &mut Store| match (request.uri().path(), store.get(&self.id)) {
            _ if request.headers().get(FLAVOR) != Some(&google) => {
                let message = "Missing Metadata-Flavor:Google header.";
                Err(Refusal::new(403, "forbidden", message))
            }
            ("/computeMetadata/v1/instance/preempted", Some(vm)) => {
                Ok(if vm.interrupted { "TRUE" } else { "FALSE" })
            }
            _ => Err(Refusal::new(404, "notFound", "Not Found")),
        };
        let call = Call::new("metadata", "", "", Arc::default());
        let (status, text) = match self.core.call(call, work).await? {
            Ok(text) => (200, text.into()),
            Err(refusal) => (refusal.status, refusal.message),
        };
        let mut response = Response::new(text.into());
        *response.status_mut() = StatusCode::from_u16(status).ok()?;
        response.headers_mut().insert(FLAVOR, google);
        Some(response)
    }
}
