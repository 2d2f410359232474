//! GCE's notice of preemption, which comes 30 s ahead and only to the VM itself.

use async_trait::async_trait;
use http::{Method, StatusCode};

use crate::cloud::errors::unreadable;
use crate::model::CloudResult;
use crate::providers::metadata::{Metadata, TerminationNotice};

/// By address, as the Node's resolver may be shutting down too.
const PREEMPTED: (&str, &str) = (
    "http://169.254.169.254",
    "/computeMetadata/v1/instance/preempted",
);

pub struct Preempted;

#[async_trait]
impl TerminationNotice for Preempted {
    async fn is_given(&self, metadata: &Metadata) -> CloudResult<bool> {
        let flavor = Some(("Metadata-Flavor", "Google"));
        let (status, body) = metadata.ask(Method::GET, PREEMPTED, flavor).await?;
        match (status, body.as_str()) {
            (StatusCode::OK, "TRUE") => Ok(true),
            (StatusCode::OK, "FALSE") => Ok(false),
            _ => Err(unreadable(format!("({status}) is neither TRUE nor FALSE"))),
        }
    }
}
