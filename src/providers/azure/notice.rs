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

#[cfg(test)]
#[cfg(feature = "sim")]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::sim::clouds::azure::{Arm, instance};
    use crate::sim::simulator::Fault;

    #[tokio::test]
    async fn a_preemption_is_read_in_either_version_and_a_failure_is_no_answer() {
        let cloud = Arm::start(Default::default()).unwrap();
        let id = cloud.plant(instance("a")).id;
        let server = cloud.metadata_server(&id).unwrap();
        let endpoint = server.endpoint().parse().unwrap();
        let metadata = Metadata::new(Some(endpoint), Duration::from_secs(60)).unwrap();
        assert_eq!(ScheduledEvents.is_given(&metadata).await, Ok(false));
        cloud.interrupt(&id);
        assert_eq!(ScheduledEvents.is_given(&metadata).await, Ok(true));
        cloud.script_matching(
            "*",
            "2024-07-09",
            usize::MAX,
            Fault::code(400, "invalid_request"),
        );
        assert_eq!(ScheduledEvents.is_given(&metadata).await, Ok(true));
        cloud.script("*", 1, Fault::code(500, "InternalError"));
        assert!(ScheduledEvents.is_given(&metadata).await.is_err());
    }
}
