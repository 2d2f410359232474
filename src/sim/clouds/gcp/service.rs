//! What every call passes through: credentials, place, per-minute quotas and request IDs.

use std::collections::{BTreeSet, HashMap};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::operations::Operations;
use super::route::{self, Answer, Asked, Method, invalid, not_found};
use super::{Options, catalog, fields};
use crate::sim::cloud::{
    Call, Core, Dialect, Handler, Refusal, Request, Response, Settings, Store, json_response,
};

pub struct Service {
    pub core: Core,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub options: Options,
    /// Access tokens, and when each expires.
    pub tokens: HashMap<String, Instant>,
    pub operations: Operations,
    /// The paths of the VMs in each instance group and target pool.
    pub groups: HashMap<String, BTreeSet<String>>,
    pub backends: HashMap<String, Vec<Value>>,
    /// The minute, and the calls made in it, by project, region and whether they are reads.
    spent: HashMap<(String, String, bool), (u128, usize)>,
}

impl Service {
    pub fn new(settings: Settings) -> Self {
        let dialect = Dialect {
            throttled: rate_limited(),
            unavailable: Refusal::new(503, "backendError", "The service is unavailable."),
        };
        Self {
            core: Core::new(settings, dialect),
            state: Mutex::default(),
        }
    }
}

#[async_trait]
impl Handler for Service {
    async fn handle(&self, request: Request) -> Option<Response> {
        let Some((asked, method)) = route::route(&request) else {
            return Some(json_response(404, &"Not Found"));
        };
        let parameters = asked.parameters.clone();
        let call = Call::new(asked.action, &asked.project, &asked.region, parameters);
        let work = |store: &mut Store| self.state.lock().serve(store, &asked, method);
        Some(match self.core.call(call, work).await? {
            Ok(Value::String(plain)) => Response::new(plain.into()),
            Ok(reply) => json_response(200, &fields::select(reply, asked.parameter("fields"))),
            Err(refusal) => json_response(refusal.status, &error_body(&asked, &refusal)),
        })
    }
}

impl State {
    fn serve(&mut self, store: &mut Store, asked: &Asked, method: Method) -> Answer {
        let expiry = self.tokens.get(&asked.bearer);
        if !matches!(asked.action, "token" | "metadata")
            && expiry.is_none_or(|expiry| *expiry <= Instant::now())
        {
            return Err(Refusal::new(401, "authError", "Invalid Credentials"));
        }
        if asked.region.is_empty() {
            return method(self, store, asked);
        }
        if !self.options.projects.contains(&asked.project) {
            return Err(not_found(&format!("projects/{}", asked.project)));
        }
        if !catalog::place_exists(&asked.region, &asked.zone) {
            let field = if asked.zone.is_empty() {
                "region"
            } else {
                "zone"
            };
            return Err(invalid(field, route::last(&asked.place)));
        }
        self.spend(asked)?;
        let request_id = asked.parameter("requestId");
        if !request_id.is_empty() {
            let id = uuid::Uuid::try_parse(request_id).ok();
            id.filter(|id| !id.is_nil())
                .ok_or_else(|| invalid("requestId", request_id))?;
            let first = self.operations.replay(asked);
            if let Some(first) = first.filter(|_| !self.options.forget_request_ids) {
                return Ok(first);
            }
        }
        method(self, store, asked)
    }

    fn spend(&mut self, asked: &Asked) -> Result<(), Refusal> {
        let limit = match asked.is_read() {
            true => self.options.reads_per_minute,
            false => self.options.writes_per_minute,
        };
        let Some(limit) = limit else { return Ok(()) };
        let clock = jiff::Timestamp::now().as_nanosecond().unsigned_abs();
        let minute = clock / self.options.minute.as_nanos().max(1);
        let key = (asked.project.clone(), asked.region.clone(), asked.is_read());
        let spent = self.spent.entry(key).or_default();
        *spent = (minute, if spent.0 == minute { spent.1 + 1 } else { 1 });
        (spent.1 <= limit).then_some(()).ok_or_else(rate_limited)
    }

    pub fn page_size(&self, asked: &Asked) -> Result<usize, Refusal> {
        let wanted = match asked.parameter("maxResults") {
            "" | "0" => 500,
            text => (text.parse().ok().filter(|size| *size <= 500))
                .ok_or_else(|| invalid("maxResults", text))?,
        };
        Ok(self.options.page_size.min(wanted).max(1))
    }

    /// One page of `rest`, which yields each item's cursor with it. Empty lists are left out.
    pub fn page<T>(
        &self,
        asked: &Asked,
        mut rest: impl Iterator<Item = (String, T)>,
        show: impl FnMut(T) -> Value,
    ) -> Answer {
        let size = self.page_size(asked)?;
        let (mut cursors, page): (Vec<_>, Vec<_>) = rest.by_ref().take(size).unzip();
        let shown: Vec<Value> = page.into_iter().map(show).collect();
        let next = rest.next().and(cursors.pop());
        Ok(fields::tidy(json!({"items": shown, "nextPageToken": next})))
    }
}

fn rate_limited() -> Refusal {
    Refusal::throttling(403, "rateLimitExceeded")
}

/// The token services and Resource Manager each have a form of their own.
fn error_body(asked: &Asked, refusal: &Refusal) -> Value {
    let Refusal {
        code,
        message,
        status,
        ..
    } = refusal;
    match asked.action {
        "token" if *status < 500 => json!({"error": code, "error_description": message}),
        "tagValues.getNamespaced" | "generateAccessToken" => {
            json!({"error": {"code": status, "message": message, "status": code}})
        }
        _ => {
            let errors = [json!({"reason": code, "domain": "global", "message": message})];
            json!({"error": {"code": status, "message": message, "errors": errors}})
        }
    }
}
