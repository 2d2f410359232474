//! Operations: every mutation returns one, and its failure shows only once it is done.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::fields::tidy;
use super::options::Options;
use super::request::{Answer, ApiCall, link};
use crate::sim::simulator::Refusal;
use crate::system;

/// Older ones are dropped, so that a long run does not grow.
const KEPT: usize = 50_000;
/// The least time for which Google shows a finished operation.
const SHOWN_FOR: Duration = Duration::from_hours(1);

#[derive(Default)]
pub struct Operations {
    pub all: BTreeMap<u64, Operation>,
    /// By project and request ID.
    requests: BTreeMap<(String, String), u64>,
}

pub struct Operation {
    serial: u64,
    place: String,
    kind: &'static str,
    target: String,
    request: (String, String),
    inserted: Timestamp,
    began: Instant,
    lasts: Duration,
    failure: Option<Refusal>,
}

impl Operations {
    pub fn begin(
        &mut self,
        call: &ApiCall,
        target: &str,
        lasts: Duration,
        failure: Option<Refusal>,
    ) -> Answer {
        let serial = self.all.last_key_value().map_or(1, |(last, _)| last + 1);
        let operation = Operation {
            serial,
            place: call.place.clone(),
            kind: call.action.rsplit('.').next().unwrap_or_default(),
            target: target.into(),
            request: (call.project.clone(), call.parameter("requestId").into()),
            inserted: system::now(),
            began: Instant::now(),
            lasts,
            failure,
        };
        let accepted = operation.show(false);
        self.requests.insert(operation.request.clone(), serial);
        self.all.insert(serial, operation);
        if self.all.len() > KEPT
            && let Some((_, oldest)) = self.all.pop_first()
        {
            self.requests.remove(&oldest.request);
        }
        Ok(accepted)
    }

    /// The operation that first came with this request ID, even if it failed. Google does not say
    /// for how long, so it outlasts the showing of that operation.
    pub fn replay(&self, call: &ApiCall) -> Option<Value> {
        let request = (call.project.clone(), call.parameter("requestId").into());
        let operation = self.all.get(self.requests.get(&request)?)?;
        Some(operation.show(operation.is_done()))
    }

    pub fn is_busy_with(&self, target: &str) -> bool {
        let newest = self.all.values().rfind(|each| each.target == target);
        newest.is_some_and(|each| !each.is_done())
    }

    /// Fails the insert of this VM, if it is still under way.
    pub fn overtake_insert(&mut self, target: &str) {
        let mut newest_first = self.all.values_mut().rev();
        let insert = newest_first.find(|each| each.kind == "insert" && each.target == target);
        if let Some(insert) = insert.filter(|insert| !insert.is_done()) {
            let message = "The resource was deleted while it was being created.";
            insert.failure = Some(Refusal::new(409, "RESOURCE_NOT_READY", message));
        }
    }
}

impl Operation {
    pub fn is_done(&self) -> bool {
        self.began.elapsed() >= self.lasts
    }

    pub fn is_kept(&self, options: &Options, call: &ApiCall) -> bool {
        let shown_for = match options.forget_operations {
            true => Duration::ZERO,
            false => SHOWN_FOR,
        };
        self.place == call.place && self.began.elapsed() < self.lasts.saturating_add(shown_for)
    }

    pub fn show(&self, done: bool) -> Value {
        let name = format!("operation-{}", self.serial);
        let failure = self.failure.as_ref().filter(|_| done);
        let error = |f: &Refusal| json!({"errors": [{"code": f.code, "message": f.message}]});
        let level = if self.place.contains("/zones/") {
            "zone"
        } else {
            "region"
        };
        tidy(json!({
            "kind": "compute#operation",
            "id": self.serial.to_string(),
            "selfLink": link(&format!("{}/operations/{name}", self.place)),
            "name": name,
            level: link(&self.place),
            "operationType": self.kind,
            "targetLink": link(&self.target),
            "clientOperationId": Some(&self.request.1).filter(|id| !id.is_empty()),
            "insertTime": self.inserted,
            "status": if done { "DONE" } else { "RUNNING" },
            "progress": if done { 100 } else { 0 },
            "error": failure.map(error),
            "httpErrorStatusCode": failure.map(|failure| failure.status),
        }))
    }
}
