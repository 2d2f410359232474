//! Keystone: tokens and the service catalog, and each service's list of versions.

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::defaults::*;
use super::request::{Answer, ApiCall, Reply, Service, fault, reply, require, texts, unauthorized};
use super::state::State;
use crate::sim::objects::{part, text};
use crate::sim::simulator::{Refusal, Store};
use crate::system;

const PROJECTS: [(&str, &str); 2] = [
    (PROJECT_ID, PROJECT_NAME),
    (OTHER_PROJECT_ID, OTHER_PROJECT_NAME),
];

impl State {
    /// That of a token that is valid now and has a scope.
    pub fn project_of(&self, token: &str) -> Option<&str> {
        let (project, expiry) = self.tokens.get(token)?;
        (Instant::now() < *expiry && !project.is_empty()).then_some(project)
    }
}

pub fn create_token(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let auth = part(call.body(), "/auth");
    let methods = Vec::from_iter(texts(auth, "/identity/methods"));
    let project = match methods.as_slice() {
        ["password"] => by_password(state, auth)?,
        ["application_credential"] => Some(by_credential(state, auth)?),
        [] => return Err(expecting("methods", "identity")),
        _ => {
            return Err(fault(
                401,
                "Attempted to authenticate with an unsupported method.",
            ));
        }
    };
    let (lifetime, now) = (state.options.token_lifetime, system::now());
    let expires = now.saturating_add(lifetime).unwrap_or(Timestamp::MAX);
    let domain = json!({ "id": DOMAIN_ID, "name": DOMAIN_NAME });
    let mut shown = json!({
        "methods": methods,
        "user": { "id": USER_ID, "name": USER_NAME, "domain": domain },
        "issued_at": format!("{now:.6}"),
        "expires_at": format!("{expires:.6}"),
    });
    if let Some((id, name)) = project {
        let scope = json!({
            "project": { "id": id, "name": name, "domain": domain },
            "roles": [{ "id": "9fe2ff9ee4384b1894a90878d3e92bab", "name": "member" }],
            "catalog": catalog(state, call, id),
        });
        shown = crate::api::schema::with(shown, scope);
    }
    let token = format!("gAAAAA{}", id_of(next_serial()));
    let (project, _) = project.unwrap_or_default();
    (state.tokens).retain(|_, (_, expiry)| Instant::now() < *expiry);
    (state.tokens).insert(token.clone(), (project.into(), Instant::now() + lifetime));
    Ok(Reply {
        token: Some(token),
        ..reply(201, json!({ "token": shown }))?
    })
}

type Project = (&'static str, &'static str);

/// With no scope the token is granted, and is good for nothing.
fn by_password(state: &State, auth: &Value) -> Result<Option<Project>, Refusal> {
    let user = part(auth, "/identity/password/user");
    let is_user = names(user, "user", (USER_ID, USER_NAME))?;
    require(
        is_user && text(user, "/password") == state.options.password,
        unauthorized,
    )?;
    let Some(scope) = auth.get("scope") else {
        return Ok(None);
    };
    let project = scope.get("project").ok_or_else(unauthorized)?;
    for each in PROJECTS {
        if names(project, "project", each)? {
            return Ok(Some(each));
        }
    }
    Err(unauthorized())
}

fn by_credential(state: &State, auth: &Value) -> Result<Project, Refusal> {
    let credential = part(auth, "/identity/application_credential");
    let is_known = match (text(credential, "/id"), text(credential, "/name")) {
        ("", "") => return Err(expecting("id or name", "application credential")),
        ("", name) => {
            let user = credential.get("user");
            let user = user.ok_or_else(|| expecting("user", "application_credential"))?;
            names(user, "user", (USER_ID, USER_NAME))? && name == CREDENTIAL_NAME
        }
        (id, _) => id == CREDENTIAL_ID,
    };
    require(is_known, || {
        fault(404, "Could not find Application Credential.")
    })?;
    require(auth.get("scope").is_none(), || {
        let why = "Application credentials cannot request a scope.";
        fault(
            401,
            format!("Error authenticating with application credential: {why}"),
        )
    })?;
    let secret = text(credential, "/secret");
    require(secret == state.options.credential_secret, unauthorized)?;
    Ok((PROJECT_ID, PROJECT_NAME))
}

/// Whether a user or project is this one, by its ID or by its name and domain.
fn names(given: &Value, what: &str, (id, name): (&str, &str)) -> Result<bool, Refusal> {
    let domain = (text(given, "/domain/id"), text(given, "/domain/name"));
    match (text(given, "/id"), text(given, "/name"), domain) {
        ("", "", _) => Err(expecting("id or name", what)),
        ("", _, ("", "")) => Err(expecting("domain", what)),
        ("", given, ("", domain)) => Ok(given == name && domain == DOMAIN_NAME),
        ("", given, (domain, _)) => Ok(given == name && domain == DOMAIN_ID),
        (given, ..) => Ok(given == id),
    }
}

fn expecting(attribute: &str, target: &str) -> Refusal {
    let why = "The server could not comply with the request since it is either malformed or \
        otherwise incorrect. The client is assumed to be in error.";
    fault(
        400,
        format!("Expecting to find {attribute} in {target}. {why}"),
    )
}

/// The endpoint that most callers want comes last.
fn catalog(state: &State, call: &ApiCall, project: &str) -> Value {
    let volumes = format!("volume/v3/{project}");
    let services = [
        (Some("compute"), "nova", "compute/v2.1"),
        (Some("network"), "neutron", "network/"),
        (Some("image"), "glance", "image"),
        (state.options.volume_service, "cinder", &volumes),
    ];
    let entries = services.into_iter().filter_map(|(kind, name, path)| {
        let places = itertools::iproduct!(
            &state.options.catalog.regions,
            ["admin", "internal", "public"]
        );
        let endpoints = Value::from_iter(places.map(|(region, interface)| {
            json!({
                "id": format!("{name}-{region}-{interface}"),
                "interface": interface, "region": region, "region_id": region,
                "url": format!("{}/{region}/{interface}/{path}", call.base),
            })
        }));
        Some(json!({ "id": name, "name": name, "type": kind?, "endpoints": endpoints }))
    });
    entries.collect()
}

pub fn versions(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let version = version_of(state, call);
    match call.service {
        Service::Keystone => reply(300, json!({ "versions": { "values": [version] } })),
        Service::Cinder | Service::Glance => reply(300, json!({ "versions": [version] })),
        Service::Nova | Service::Neutron => reply(200, json!({ "versions": [version] })),
    }
}

pub fn version(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    reply(200, json!({ "version": version_of(state, call) }))
}

fn version_of(state: &State, call: &ApiCall) -> Value {
    let newest = format!("2.{}", state.options.newest_version);
    let (id, path, [least, most]) = match call.service {
        Service::Keystone => ("v3.14", "v3", ["", ""]),
        Service::Nova => ("v2.1", "v2.1", ["2.1", &newest]),
        Service::Neutron => ("v2.0", "v2.0", ["", ""]),
        Service::Cinder => ("v3.0", "v3", ["3.0", "3.71"]),
        Service::Glance => ("v2.17", "v2", ["", ""]),
    };
    json!({
        "id": id, "status": "CURRENT", "min_version": least, "version": most,
        "links": [{ "rel": "self", "href": format!("{}/{path}/", call.root) }],
    })
}
