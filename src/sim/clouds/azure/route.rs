//! Which method a request is for.

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};
use url::form_urlencoded;

use super::id::{Id, Kind};
use super::request::{Answer, ApiCall};
use super::state::State;
use super::{catalog, create, graph, identity, machines, network, resources};
use crate::sim::simulator::{Permissions, Request, Store};

pub type Method = fn(&mut State, &mut Store, &ApiCall) -> Answer;

pub struct Route {
    pub action: String,
    pub method: Method,
    /// The newest api-version, if it is a call of Resource Manager.
    pub newest: Option<&'static str>,
}

const COMPUTE: &str = "2026-04-01";
const NETWORK: &str = "2026-05-01";

fn segments(request: &Request) -> Vec<String> {
    let path = request.uri().path().split('/').skip(1);
    path.map(|it| percent_decode_str(it).decode_utf8_lossy().into())
        .collect()
}

pub fn route(request: &Request) -> Option<Route> {
    let path = Vec::from_iter(segments(request).iter().map(|it| it.to_lowercase()));
    let path = Vec::from_iter(path.iter().map(String::as_str));
    let verb = request.method().as_str();
    let (action, method, newest): (_, Method, _) = match (verb, &path[..]) {
        ("POST", [_, "oauth2", "v2.0", "token"]) => ("token", identity::grant, None),
        ("GET", [_, "v2.0", ".well-known", "openid-configuration"]) => {
            ("discovery", identity::discover, None)
        }
        ("GET", ["metadata", "identity", "oauth2", "token"]) => {
            ("token", identity::managed_identity, None)
        }
        ("GET", ["metadata", "scheduledevents"]) => {
            ("scheduledEvents.get", identity::scheduled_events, None)
        }
        ("POST", ["providers", "microsoft.resourcegraph", "resources"]) => {
            ("resources.query", graph::query, Some("2024-04-01"))
        }
        ("GET", ["subscriptions", _, "resourcegroups", _]) => {
            ("resourceGroups.get", catalog::group, Some("2025-04-01"))
        }
        (
            _,
            [
                "subscriptions",
                _,
                "resourcegroups",
                _,
                "providers",
                rest @ ..,
            ],
        ) => return in_group(verb, rest),
        (_, ["subscriptions", _, "providers", rest @ ..]) => return in_subscription(verb, rest),
        _ => return None,
    };
    Some(Route {
        action: action.into(),
        method,
        newest,
    })
}

fn managed(action: &str, method: Method, newest: &'static str) -> Option<Route> {
    Some(Route {
        action: action.into(),
        method,
        newest: Some(newest),
    })
}

fn operation(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    state.operations.show(call)
}

#[rustfmt::skip]
fn in_subscription(verb: &str, path: &[&str]) -> Option<Route> {
    match (verb, path) {
        ("GET", ["microsoft.compute", "virtualmachines"]) => managed("virtualMachines.listAll", machines::list, COMPUTE),
        ("GET", ["microsoft.compute", "skus"]) => managed("skus.list", catalog::skus, "2021-07-01"),
        ("GET", [provider, collection]) => of_kind(Kind::named(provider, collection)?, verb, &[]),
        ("GET", ["microsoft.compute", "locations", _, rest @ ..]) => match rest {
            ["operations" | "diskoperations", _] => managed("operations.get", operation, COMPUTE),
            ["publishers", _, "artifacttypes", "vmimage", "offers", _, "skus", _, "versions"] => managed("images.list", catalog::images, COMPUTE),
            ["publishers", _, "artifacttypes", "vmimage", "offers", _, "skus", _, "versions", _] => managed("images.get", catalog::image, COMPUTE),
            _ => None,
        },
        ("GET", ["microsoft.network", "locations", _, "operations" | "operationresults", _]) => managed("networkOperations.get", operation, NETWORK),
        ("GET" | "PUT", ["microsoft.marketplaceordering", "offertypes", "virtualmachine", "publishers", _, "offers", _, "plans", _, "agreements", "current"]) => {
            managed(&format!("agreements.{}", verb.to_lowercase()), catalog::agreement, "2021-01-01")
        }
        _ => None,
    }
}

fn in_group(verb: &str, path: &[&str]) -> Option<Route> {
    let read = |collection| managed(&format!("{collection}.get"), network::get, NETWORK);
    match (verb, path) {
        ("GET", ["microsoft.network", "virtualnetworks", _, "subnets", _]) => read("subnets"),
        ("GET", ["microsoft.network", "loadbalancers", _]) => read("loadBalancers"),
        ("GET", ["microsoft.network", "networksecuritygroups", _]) => read("networkSecurityGroups"),
        ("GET", ["microsoft.network", "applicationsecuritygroups", _]) => {
            read("applicationSecurityGroups")
        }
        ("GET", ["microsoft.network", "networkinterfaces", _, "loadbalancers"]) => {
            managed("loadBalancers.list", network::balancers_of, NETWORK)
        }
        (_, [provider, collection, rest @ ..]) => {
            of_kind(Kind::named(provider, collection)?, verb, rest)
        }
        _ => None,
    }
}

fn of_kind(kind: Kind, verb: &str, rest: &[&str]) -> Option<Route> {
    let (verb, method): (_, Method) = match (kind, verb, rest) {
        (Kind::Vm, "GET", []) => ("list", machines::list),
        (Kind::Vm, "GET", [_] | [_, "instanceview"]) => ("get", machines::get),
        (Kind::Vm, "PUT", [_]) => ("put", create::put),
        (Kind::Vm, "PATCH", [_]) => ("patch", machines::patch),
        (Kind::Vm, "DELETE", [_]) => ("delete", machines::delete),
        (Kind::Vm, "POST", [_, "deallocate"]) => ("deallocate", machines::deallocate),
        (_, "GET", []) => ("list", resources::list),
        (_, "GET", [_]) => ("get", resources::get),
        (_, "PUT", [_]) => ("put", resources::put),
        (_, "PATCH", [_]) => ("patch", resources::patch),
        (_, "DELETE", [_]) => ("delete", resources::delete),
        _ => return None,
    };
    let newest = match kind {
        Kind::Vm | Kind::AvailabilitySet => COMPUTE,
        Kind::Interface | Kind::Address => NETWORK,
        Kind::Disk => "2026-03-02",
    };
    managed(&format!("{}.{verb}", kind.collection()), method, newest)
}

/// `vm` is the ID of the VM that asks, if the metadata service can tell.
pub fn read(request: &Request, action: String, permissions: Permissions, vm: &str) -> ApiCall {
    let header = |name| {
        request
            .headers()
            .get(name)
            .and_then(|it| it.to_str().ok())
            .unwrap_or_default()
    };
    let is_form = header("content-type").starts_with("application/x-www-form-urlencoded");
    let query = request.uri().query().unwrap_or_default().as_bytes();
    let form = is_form.then(|| form_urlencoded::parse(request.body()));
    let pairs = form_urlencoded::parse(query).chain(form.into_iter().flatten());
    let mut parameters = Map::from_iter(pairs.map(|(name, value)| (name.into(), value.into())));
    let is_json = header("content-type").starts_with("application/json");
    let body: Option<Value> = serde_json::from_slice(request.body())
        .ok()
        .filter(|_| is_json);
    parameters.extend(body.map(|it| ("body".into(), it)));
    parameters.extend((!vm.is_empty()).then(|| ("vm".into(), vm.into())));
    parameters.insert("method".into(), request.method().as_str().into());
    parameters.insert("path".into(), request.uri().path().into());

    let path = segments(request);
    let segment = |position: usize| path.get(position).map_or("", String::as_str);
    let named = |position, word| match segment(position).eq_ignore_ascii_case(word) {
        true => segment(position + 1),
        false => "",
    };
    let (subscription, group) = (
        named(0, "subscriptions").to_lowercase(),
        named(2, "resourceGroups"),
    );
    let provider = if group.is_empty() { 3 } else { 5 };
    let kind = Kind::named(segment(provider), segment(provider + 1)).unwrap_or(Kind::Vm);
    // Only a server on loopback is reached without TLS.
    let host = header("host");
    let is_plain = host.starts_with("127.") || host.starts_with("localhost");
    ApiCall {
        action,
        origin: format!("{}://{host}", if is_plain { "http" } else { "https" }),
        id: Id::new(&subscription, group, kind, segment(provider + 2)),
        subscription,
        group: group.into(),
        headers: request.headers().clone(),
        permissions,
        parameters: Value::from(parameters).into(),
        path,
    }
}
