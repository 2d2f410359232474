//! What every call passes through: credentials, place, per-minute quotas and request IDs.

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::request::{Answer, ApiCall, invalid, is_read, last, not_found};
use super::route::{self, Method};
use super::state::State;
use super::{catalog, fields, identity, permissions};
use crate::sim::simulator::{
    Call, CloudService, Core, Dialect, Handler, Refusal, Request, Response, Settings, Store,
    json_response, json_text_response,
};
use crate::system;

pub struct Service {
    pub core: Core,
    pub state: Mutex<State>,
}

impl CloudService for Service {
    fn new(settings: Settings) -> Self {
        let dialect = Dialect {
            throttled: rate_limited(),
            unavailable: Refusal::new(503, "backendError", "The service is unavailable."),
        };
        Self {
            core: Core::new(settings, dialect),
            state: Mutex::default(),
        }
    }

    fn core(&self) -> &Core {
        &self.core
    }
}

#[async_trait]
impl Handler for Service {
    async fn handle(&self, request: Request) -> Option<Response> {
        let Some((call, method)) = route::route(&request, self.core.permissions()) else {
            return Some(json_response(404, &"Not Found"));
        };
        let parameters = call.parameters.clone();
        let logged = Call::new(call.action, &call.project, &call.region, parameters);
        let work = |store: &mut Store| self.state.lock().serve(store, &call, method);
        Some(match self.core.call(logged, work).await? {
            Ok(Value::String(plain)) if call.action == "metadata" => Response::new(plain.into()),
            Ok(Value::String(json)) => json_text_response(200, json),
            Ok(reply) => json_response(200, &fields::select(reply, call.parameter("fields"))),
            Err(refusal) => json_response(refusal.status, &error_body(&call, &refusal)),
        })
    }
}

impl State {
    fn serve(&mut self, store: &mut Store, call: &ApiCall, method: Method) -> Answer {
        self.advance();
        if !matches!(call.action, "token" | "metadata") && !identity::accepts(self, &call.bearer) {
            return Err(Refusal::new(401, "authError", "Invalid Credentials"));
        }
        permissions::check(call)?;
        if call.region.is_empty() {
            return method(self, store, call);
        }
        if !self.options.projects.contains(&call.project) {
            return Err(not_found(&format!("projects/{}", call.project)));
        }
        if !catalog::place_exists(&call.region, &call.zone) {
            let field = if call.zone.is_empty() {
                "region"
            } else {
                "zone"
            };
            return Err(invalid(field, last(&call.place)));
        }
        self.spend(call)?;
        let request_id = call.parameter("requestId");
        if !request_id.is_empty() {
            let id = uuid::Uuid::try_parse(request_id).ok();
            id.filter(|id| !id.is_nil())
                .ok_or_else(|| invalid("requestId", request_id))?;
            let first = self.operations.replay(call);
            if let Some(first) = first.filter(|_| !self.options.forget_request_ids) {
                return Ok(first);
            }
        }
        method(self, store, call)
    }

    fn spend(&mut self, call: &ApiCall) -> Result<(), Refusal> {
        let limit = match is_read(call.action) {
            true => self.options.reads_per_minute,
            false => self.options.writes_per_minute,
        };
        let Some(limit) = limit else { return Ok(()) };
        let clock = system::now().as_nanosecond().unsigned_abs();
        let minute = clock / self.options.minute.as_nanos().max(1);
        let key = (
            call.project.clone(),
            call.region.clone(),
            is_read(call.action),
        );
        let spent = self.spent.entry(key).or_default();
        *spent = (minute, if spent.0 == minute { spent.1 + 1 } else { 1 });
        (spent.1 <= limit).then_some(()).ok_or_else(rate_limited)
    }
}

fn rate_limited() -> Refusal {
    Refusal::throttling(403, "rateLimitExceeded")
}

/// The token services and Resource Manager each have a form of their own.
fn error_body(call: &ApiCall, refusal: &Refusal) -> Value {
    let Refusal {
        code,
        message,
        status,
        ..
    } = refusal;
    match call.action {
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
