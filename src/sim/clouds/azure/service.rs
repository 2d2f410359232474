//! What every call passes through: limits, its token, its api-version, permissions and its group.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::json;

use super::options::has;
use super::request::{ApiCall, Reply, require};
use super::route::{self, Route};
use super::state::State;
use super::{identity, permissions, quotas};
use crate::sim::simulator::{
    Call, CloudService, Core, Dialect, Handler, Refusal, Request, Response, Settings, Store,
    json_response, json_text_response,
};

/// Clones share the cloud.
#[derive(Clone)]
pub struct Service {
    pub core: Core,
    pub state: Arc<Mutex<State>>,
    /// The ID of the VM that calls. The real metadata service knows it by where a call comes from.
    pub caller: String,
}

impl CloudService for Service {
    fn new(mut settings: Settings) -> Self {
        settings.retry_hint = true;
        let dialect = Dialect {
            throttled: Refusal::throttling(429, "TooManyRequests"),
            unavailable: Refusal::new(503, "ServiceUnavailable", "The service is unavailable."),
        };
        let core = Core::new(settings, dialect).with_quotas(quotas::documented());
        Self {
            state: Arc::new(State::new(&core).into()),
            core,
            caller: String::new(),
        }
    }

    fn core(&self) -> &Core {
        &self.core
    }
}

#[async_trait]
impl Handler for Service {
    async fn handle(&self, request: Request) -> Option<Response> {
        let Some(Route {
            action,
            method,
            newest,
        }) = route::route(&request)
        else {
            let error =
                json!({ "code": "InvalidResourceType", "message": "No such path is simulated." });
            return Some(json_response(404, &json!({ "error": error })));
        };
        let call = route::read(&request, action, self.core.permissions(), &self.caller);
        // Resource Graph's path names no subscription, and its limit is the caller's.
        let account = match call.subscription.as_str() {
            "" => identity::caller(&self.state.lock(), &call).unwrap_or_default(),
            named => named,
        };
        let logged = || Call::new(&call.action, account, "", call.parameters.clone());
        let mut of_resource = None;
        let work = |store: &mut Store| {
            let state = &mut *self.state.lock();
            state.settle(store);
            newest.map_or(Ok(()), |newest| admit(state, &call, newest))?;
            if state.options.limit_each_resource {
                of_resource = state.buckets.spend(&call)?;
            }
            method(state, store, &call)
        };
        let answer = self.core.call(logged(), work).await?;
        let reply = answer.unwrap_or_else(|refusal| refused(&refusal, newest.is_some()));
        let left = self.core.remaining(&logged());
        let limits = quotas::headers(&call.action, &left, of_resource, self.core.age());
        let mut response = json_text_response(reply.status, reply.body);
        for (name, value) in reply.headers.into_iter().chain(limits) {
            response.headers_mut().insert(name, value.parse().ok()?);
        }
        Some(response)
    }
}

fn admit(state: &State, call: &ApiCall, newest: &str) -> Result<(), Refusal> {
    let subscription = identity::caller(state, call)?;
    let version = call.parameter("api-version");
    let message = "The api-version query parameter (?api-version=) is required for all requests.";
    require(
        !version.is_empty(),
        400,
        "MissingApiVersionParameter",
        message,
    )?;
    let exists = version.parse::<jiff::civil::Date>().is_ok() && version <= newest;
    let message = format!("The api-version '{version}' is invalid.");
    require(exists, 400, "InvalidApiVersionParameter", &message)?;
    if !call.subscription.is_empty() && call.subscription != subscription {
        return Err(permissions::denied(
            "AuthorizationFailed",
            &call.action,
            call,
        ));
    }
    permissions::check(call)?;
    let has_group = call.group.is_empty() || has(&state.options.groups, &call.group);
    let message = format!("Resource group '{}' could not be found.", call.group);
    require(has_group, 404, "ResourceGroupNotFound", &message)?;
    let needs_body = matches!(call.parameter("method"), "PUT" | "PATCH");
    let message = "The request content must be a JSON object.";
    require(
        !needs_body || call.body().is_object(),
        400,
        "InvalidRequestContent",
        message,
    )
}

/// The token services have a form of their own.
fn refused(refusal: &Refusal, by_resource_manager: bool) -> Reply {
    let Refusal { code, message, .. } = refusal;
    let body = match by_resource_manager {
        true => json!({ "error": { "code": code, "message": message } }),
        false => json!({ "error": code, "error_description": message }),
    };
    let mut reply = Reply::new(refusal.status, &body);
    let seconds = refusal
        .retry_after
        .map(|it| it.as_secs_f64().ceil().max(1.0));
    reply
        .headers
        .extend(seconds.map(|it| ("retry-after", it.to_string())));
    reply
}
