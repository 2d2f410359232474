//! Asynchronous operations: a change returns one, and its failure shows only once it has ended.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;
use uuid::Uuid;

use super::id::Kind;
use super::request::{Answer, ApiCall, Reply, tidy};
use crate::sim::simulator::Refusal;
use crate::system;

/// Older ones are dropped, so that a long run does not grow.
const KEPT: usize = 50_000;
const PREEMPTED: &str = "OperationPreempted";

#[derive(Default)]
pub struct Operations(BTreeMap<u128, Operation>);

struct Operation {
    target: String,
    subscription: String,
    started: Timestamp,
    began: Instant,
    lasts: Duration,
    sticks: bool,
    failure: Option<Refusal>,
}

/// How an operation is to go.
pub struct Course<'a> {
    pub location: &'a str,
    pub lasts: Duration,
    pub failure: Option<Refusal>,
}

impl Operations {
    /// Adds to `reply` the headers by which the operation is followed.
    pub fn begin(
        &mut self,
        call: &ApiCall,
        course: Course,
        sticks: bool,
        mut reply: Reply,
    ) -> Reply {
        let serial = self.0.last_key_value().map_or(1, |(last, _)| last + 1);
        let (status, result, monitor) = match call.id.kind {
            Kind::Interface | Kind::Address => ("operations", "operationResults", ""),
            Kind::Disk => ("DiskOperations", "DiskOperations", "monitor=true&"),
            Kind::Vm | Kind::AvailabilitySet => ("operations", "operations", "monitor=true&"),
        };
        let link = |collection, query| {
            format!(
                "{}/subscriptions/{}/providers/{}/locations/{}/{collection}/{}?{query}api-version={}",
                call.origin,
                call.subscription,
                call.id.kind.provider(),
                course.location,
                Uuid::from_u128(serial),
                call.parameter("api-version"),
            )
        };
        reply
            .headers
            .push(("azure-asyncoperation", link(status, "")));
        if reply.status == 202 {
            reply.headers.push(("location", link(result, monitor)));
        }
        let operation = Operation {
            target: call.id.key(),
            subscription: call.subscription.clone(),
            started: system::now(),
            began: Instant::now(),
            lasts: course.lasts,
            sticks,
            failure: course.failure,
        };
        reply.headers.extend(operation.retry_after());
        self.0.insert(serial, operation);
        if self.0.len() > KEPT {
            self.0.pop_first();
        }
        reply
    }

    /// Cancels the latest operation on this resource, if it is still under way.
    pub fn preempt(&mut self, target: &str) {
        let latest = self.0.values_mut().rfind(|it| it.target == target);
        if let Some(it) = latest.filter(|it| it.began.elapsed() < it.lasts) {
            let message = "Operation execution has been preempted by a more recent operation.";
            it.failure = Some(Refusal::new(409, PREEMPTED, message));
            it.lasts = Duration::ZERO;
        }
    }

    pub fn show(&self, call: &ApiCall) -> Answer {
        let name = call.path.last().map_or("", String::as_str);
        let operation = Uuid::try_parse(name)
            .ok()
            .and_then(|it| self.0.get(&it.as_u128()));
        let it = (operation.filter(|it| it.subscription == call.subscription))
            .ok_or_else(|| Refusal::new(404, "NotFound", "The operation was not found."))?;
        let has_ended = !it.sticks && it.began.elapsed() >= it.lasts;
        let failure = it.failure.as_ref().filter(|_| has_ended);
        let status = match failure {
            Some(failure) if failure.code == PREEMPTED => "Canceled",
            Some(_) => "Failed",
            None if has_ended => "Succeeded",
            None => "InProgress",
        };
        let is_location =
            call.parameter("monitor") == "true" || !call.after("operationResults").is_empty();
        let error = failure.map(|it| json!({ "code": it.code, "message": it.message }));
        let body =
            json!({ "name": name, "startTime": it.started, "status": status, "error": error });
        let mut reply = match (is_location, failure) {
            (false, _) => Reply::new(200, &tidy(body)),
            (true, Some(failure)) => return Err(failure.clone()),
            (true, None) => Reply::empty(if has_ended { 200 } else { 202 }),
        };
        reply
            .headers
            .extend(it.retry_after().filter(|_| !has_ended));
        Ok(reply)
    }
}

impl Operation {
    /// Azure asks for ten seconds, of a create that takes forty or more.
    fn retry_after(&self) -> Option<(&'static str, String)> {
        let seconds = (self.lasts.as_secs() / 4).min(10);
        (seconds > 0).then(|| ("retry-after", seconds.to_string()))
    }
}
