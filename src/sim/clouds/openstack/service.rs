//! What every call passes through: its token, microversion and policy, and each service's errors.

use std::sync::Arc;

use async_trait::async_trait;
use http::{HeaderValue, StatusCode};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::request::{Answer, ApiCall, Service, fault, fault_name, require, unauthorized};
use super::route::{self, Method, SIGN_IN, VERSIONS};
use super::state::State;
use super::{builds, neutron};
use crate::sim::objects::text;
use crate::sim::simulator::{
    Call, CloudService, Core, Dialect, Handler, Permissions, Refusal, Request, Response, Settings,
    Store, UNKNOWN_CODE, VmChange, json_response, json_text_response,
};
use crate::system;

pub struct Services {
    pub core: Core,
    /// Locked after the core, or alone.
    pub state: Mutex<State>,
    /// Changes of VMs that the state has yet to take in. They may come while it is locked.
    changes: Arc<Mutex<Vec<(VmChange, Timestamp)>>>,
}

impl CloudService for Services {
    fn new(settings: Settings) -> Self {
        let dialect = Dialect {
            throttled: Refusal::throttling(429, "overLimit"),
            unavailable: fault(503, "The server is currently unavailable."),
        };
        let services = Self {
            core: Core::new(settings, dialect),
            state: Mutex::default(),
            changes: Arc::default(),
        };
        let changes = services.changes.clone();
        (services.core).on_change(move |it| changes.lock().push((it.clone(), system::now())));
        services
    }

    fn core(&self) -> &Core {
        &self.core
    }
}

impl Services {
    /// Lets `visit` see the state as it is now.
    pub fn visit<T>(
        &self,
        store: &mut Store,
        visit: impl FnOnce(&mut State, &mut Store) -> T,
    ) -> T {
        let state = &mut *self.state.lock();
        let changes = std::mem::take(&mut *self.changes.lock());
        for (change, time) in changes {
            builds::follow(state, store, change, time);
        }
        builds::advance(state, store);
        visit(state, store)
    }

    /// Fills in what depends on the state, and says whether the microversion is one that Nova has.
    fn complete(&self, call: &mut ApiCall) -> Result<(), Refusal> {
        let state = self.state.lock();
        call.project = state.project_of(&call.token).unwrap_or_default().into();
        if let Some(base) = &state.options.base_url {
            call.base = base.clone();
        }
        call.root = format!("{}{}", call.base, call.root);
        if call.service == Service::Nova {
            let asked = text(&call.parameters, "/microversion");
            call.version = microversion(asked, state.options.newest_version)?;
        }
        Ok(())
    }
}

fn microversion(asked: &str, newest: u32) -> Result<u32, Refusal> {
    let minor = match asked {
        "" => Some(1),
        "latest" => Some(newest),
        _ => asked.strip_prefix("2.").and_then(|it| it.parse().ok()),
    };
    let minor = minor.ok_or_else(|| {
        let form = "Must be of format MajorNum.MinorNum.";
        fault(
            400,
            format!("API Version String {asked} is of invalid format. {form}"),
        )
    })?;
    require((1..=newest).contains(&minor), || {
        let range = format!("Minimum is 2.1 and maximum is 2.{newest}.");
        fault(
            406,
            format!("Version {asked} is not supported by the API. {range}"),
        )
    })?;
    Ok(minor)
}

#[async_trait]
impl Handler for Services {
    async fn handle(&self, request: Request) -> Option<Response> {
        let Some((mut call, method)) = route::route(&request) else {
            return Some(page(404));
        };
        let (versioned, permissions) = (self.complete(&mut call), self.core.permissions());
        let logged = Call {
            key: call.token.clone(),
            ..Call::new(
                call.action,
                &call.project,
                &call.region,
                call.parameters.clone(),
            )
        };
        let work = |store: &mut Store| {
            versioned.clone()?;
            self.visit(store, |state, store| {
                serve(state, store, &call, method, &permissions)
            })
        };
        let mut response = match self.core.call(logged, work).await? {
            Ok(reply) => {
                let mut response = json_text_response(reply.status, reply.body);
                add_header(&mut response, "x-subject-token", reply.token);
                response
            }
            Err(refusal) => refuse(call.service, &refusal),
        };
        let version =
            (call.service == Service::Nova).then(|| format!("compute 2.{}", call.version));
        add_header(&mut response, "openstack-api-version", version);
        Some(response)
    }
}

fn serve(
    state: &mut State,
    store: &mut Store,
    call: &ApiCall,
    method: Method,
    permissions: &Permissions,
) -> Answer {
    let action = call.action;
    if matches!(action, SIGN_IN | VERSIONS) {
        return method(state, store, call);
    }
    state.project_of(&call.token).ok_or_else(unauthorized)?;
    require(
        call.service != Service::Cinder || call.id() == call.project,
        || fault(400, "Malformed request url"),
    )?;
    require(
        state.options.trunks || !action.starts_with("trunks."),
        || Refusal::new(404, "HTTPNotFound", "The resource could not be found."),
    )?;
    match call.service {
        _ if permissions.allow(action) => method(state, store, call),
        Service::Neutron if action.ends_with(".list") && action != "extensions.list" => {
            neutron::list_nothing(call)
        }
        Service::Neutron => {
            let why = format!("rule:{action} is disallowed by policy");
            Err(Refusal::new(403, "PolicyNotAuthorized", why))
        }
        _ => Err(fault(
            403,
            format!("Policy doesn't allow {action} to be performed."),
        )),
    }
}

fn refuse(service: Service, refusal: &Refusal) -> Response {
    let mut response = match refusal.status {
        502 | 504 => page(refusal.status),
        status => json_response(status, &error_body(service, refusal)),
    };
    let seconds = refusal
        .retry_after
        .map(|it| it.as_secs_f64().ceil().to_string());
    add_header(&mut response, "retry-after", seconds);
    response
}

/// Keystone's middleware refuses a token in front of every service.
fn error_body(service: Service, refusal: &Refusal) -> Value {
    let (status, message) = (refusal.status, &refusal.message);
    let title = title(status);
    match (service, status) {
        (Service::Keystone, _) | (_, 401) => {
            json!({ "error": { "code": status, "title": title, "message": message } })
        }
        (Service::Neutron, _) => {
            json!({ "NeutronError": { "type": refusal.code, "message": message, "detail": "" } })
        }
        (Service::Glance, _) => {
            let message = format!("{message}<br /><br />\n\n\n");
            json!({ "code": format!("{status} {title}"), "title": title, "message": message })
        }
        (Service::Nova | Service::Cinder, _) if refusal.code == UNKNOWN_CODE => {
            json!({ UNKNOWN_CODE: { "code": status, "message": message } })
        }
        (Service::Nova | Service::Cinder, _) => {
            json!({ fault_name(status): { "code": status, "message": message } })
        }
    }
}

fn title(status: u16) -> &'static str {
    let known = StatusCode::from_u16(status).ok();
    known
        .and_then(|it| it.canonical_reason())
        .unwrap_or_default()
}

/// What a gateway answers, or a service for a path that it lacks.
fn page(status: u16) -> Response {
    let html = format!(
        "<html><body><h1>{status} {}</h1></body></html>",
        title(status)
    );
    let mut response = json_text_response(status, html);
    add_header(&mut response, "content-type", Some("text/html".into()));
    response
}

fn add_header(response: &mut Response, name: &'static str, value: Option<String>) {
    if let Some(value) = value.and_then(|it| HeaderValue::try_from(it).ok()) {
        response.headers_mut().insert(name, value);
    }
}
