//! Azure's notice of eviction: a Scheduled Event, which comes 30 s ahead and only to the VM itself.

use async_trait::async_trait;
use http::{Method, StatusCode};
use serde::Deserialize;

use crate::cloud::errors::unreadable;
use crate::model::CloudResult;
use crate::providers::metadata::{Metadata, TerminationNotice};

const ORIGIN: &str = "http://169.254.169.254";
/// Only the first has the advice to rebalance, and not every region serves it.
const PATHS: [&str; 2] = [
    "/metadata/scheduledevents?api-version=2024-07-09",
    "/metadata/scheduledevents?api-version=2020-07-01",
];
const EVICTIONS: [&str; 2] = ["Preempt", "SpotRebalanceRecommendation"];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Schedule {
    events: Vec<Event>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Event {
    event_type: String,
}

pub struct ScheduledEvents;

#[async_trait]
impl TerminationNotice for ScheduledEvents {
    async fn is_given(&self, metadata: &Metadata) -> CloudResult<bool> {
        let ask = |path| metadata.ask(Method::GET, (ORIGIN, path), Some(("Metadata", "true")));
        let [newer, older] = PATHS;
        let (status, body) = match ask(newer).await? {
            (status, _) if status.is_client_error() => ask(older).await?,
            reply => reply,
        };
        match (status, serde_json::from_str(&body)) {
            (StatusCode::OK, Ok(Schedule { events })) => {
                Ok(events.iter().any(|it| EVICTIONS.contains(&&*it.event_type)))
            }
            _ => Err(unreadable(format!("({status}) is no list of events"))),
        }
    }
}
