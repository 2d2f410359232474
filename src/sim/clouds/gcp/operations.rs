//! Operations: every mutation returns one, and its failure shows only once it is done.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::fields::tidy;
use super::route::{Answer, Asked, invalid, last, link, not_found};
use super::service::State;
use crate::sim::cloud::{Refusal, Store};

/// Older ones are dropped, so that a long run does not grow.
const KEPT: usize = 50_000;

#[derive(Default)]
pub struct Operations {
    all: BTreeMap<u64, Operation>,
    /// By project and request ID.
    requests: HashMap<(String, String), u64>,
}

struct Operation {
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
        asked: &Asked,
        target: &str,
        lasts: Duration,
        failure: Option<Refusal>,
    ) -> Answer {
        let serial = self.all.last_key_value().map_or(1, |(last, _)| last + 1);
        let operation = Operation {
            serial,
            place: asked.place.clone(),
            kind: asked.action.rsplit('.').next().unwrap_or_default(),
            target: target.into(),
            request: (asked.project.clone(), asked.parameter("requestId").into()),
            inserted: Timestamp::now(),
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

    /// The operation that first came with this request ID, even if it failed.
    pub fn replay(&self, asked: &Asked) -> Option<Value> {
        let request = (asked.project.clone(), asked.parameter("requestId").into());
        let operation = self.all.get(self.requests.get(&request)?)?;
        Some(operation.show(operation.is_done()))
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
    fn is_done(&self) -> bool {
        self.began.elapsed() >= self.lasts
    }

    fn is_kept(&self, state: &State, asked: &Asked) -> bool {
        self.place == asked.place && !(state.options.forget_operations && self.is_done())
    }

    fn show(&self, done: bool) -> Value {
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

/// Serves `wait` too, which is allowed to return at once.
pub fn get(state: &mut State, _: &mut Store, asked: &Asked) -> Answer {
    let serial = last(&asked.resource).strip_prefix("operation-");
    let operation = serial.and_then(|serial| state.operations.all.get(&serial.parse().ok()?));
    let operation = operation.filter(|operation| operation.is_kept(state, asked));
    let operation = operation.ok_or_else(|| not_found(&asked.resource))?;
    Ok(operation.show(operation.is_done()))
}

pub fn list(state: &mut State, _: &mut Store, asked: &Asked) -> Answer {
    let cursor: Option<u64> = asked.parameter("pageToken").parse().ok();
    let all = &state.operations.all;
    let rest: Box<dyn Iterator<Item = (&u64, &Operation)>> = match asked.parameter("orderBy") {
        "" | "name" => Box::new(all.range(cursor.unwrap_or(0).saturating_add(1)..)),
        "creationTimestamp desc" => Box::new(all.range(..cursor.unwrap_or(u64::MAX)).rev()),
        other => return Err(invalid("orderBy", other)),
    };
    let rest = rest.filter(|(_, operation)| operation.is_kept(state, asked));
    let rest = rest.map(|(serial, operation)| (serial.to_string(), operation));
    state.page(asked, rest, |each| each.show(each.is_done()))
}
