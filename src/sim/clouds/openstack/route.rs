//! Reads a request's URL, headers and body, and finds the method that it calls.
//!
//! Keystone is at the root, and the others are at `/<region>/<interface>/<service>`.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::request::{Answer, ApiCall, Service};
use super::state::State;
use super::{
    changes, create, floating_ips, groups, keystone, lookups, neutron, ports, servers, trunks,
    volumes,
};
use crate::sim::simulator::{Request, Store};

pub type Method = fn(&mut State, &mut Store, &ApiCall) -> Answer;

/// Action, HTTP method, path, and what serves it.
type Route = (&'static str, &'static str, &'static str, Method);

/// Needs no token.
pub const VERSIONS: &str = "versions.list";
pub const SIGN_IN: &str = "tokens.create";

#[rustfmt::skip]
const KEYSTONE: &[Route] = &[
    (SIGN_IN, "POST", "v3/auth/tokens", keystone::create_token),
    (VERSIONS, "GET", "v3", keystone::version),
];

#[rustfmt::skip]
const NOVA: &[Route] = &[
    ("servers.create", "POST", "v2.1/servers", create::create),
    ("servers.list", "GET", "v2.1/servers", servers::list),
    ("servers.list", "GET", "v2.1/servers/detail", servers::list),
    ("servers.get", "GET", "v2.1/servers/*", servers::get),
    ("servers.get", "GET", "v2.1/servers/*/tags", servers::get_tags),
    ("servers.get", "GET", "v2.1/servers/*/metadata", servers::get_metadata),
    ("servers.get", "GET", "v2.1/servers/*/os-interface", servers::get_interfaces),
    ("servers.delete", "DELETE", "v2.1/servers/*", changes::delete),
    ("servers.action", "POST", "v2.1/servers/*/action", changes::act),
    ("servers.tag", "PUT", "v2.1/servers/*/tags", changes::replace_tags),
    ("servers.tag", "PUT", "v2.1/servers/*/tags/*", changes::add_tag),
    ("servers.tag", "DELETE", "v2.1/servers/*/tags/*", changes::remove_tag),
    ("servers.metadata", "POST", "v2.1/servers/*/metadata", changes::merge_metadata),
    ("servers.metadata", "PUT", "v2.1/servers/*/metadata", changes::replace_metadata),
    ("servers.metadata", "PUT", "v2.1/servers/*/metadata/*", changes::set_metadata_item),
    ("servers.metadata", "DELETE", "v2.1/servers/*/metadata/*", changes::remove_metadata_item),
    ("flavors.list", "GET", "v2.1/flavors", lookups::list_flavors),
    ("flavors.list", "GET", "v2.1/flavors/detail", lookups::list_flavors),
    ("flavors.get", "GET", "v2.1/flavors/*", lookups::get_flavor),
    ("flavors.get", "GET", "v2.1/flavors/*/os-extra_specs", lookups::get_extra_specs),
    ("zones.list", "GET", "v2.1/os-availability-zone", lookups::list_zones),
    ("zones.list", "GET", "v2.1/os-availability-zone/detail", lookups::list_zones),
    ("keypairs.get", "GET", "v2.1/os-keypairs/*", lookups::get_keypair),
    ("serverGroups.create", "POST", "v2.1/os-server-groups", groups::create),
    ("serverGroups.list", "GET", "v2.1/os-server-groups", groups::list),
    ("serverGroups.get", "GET", "v2.1/os-server-groups/*", groups::get),
    (VERSIONS, "GET", "v2.1", keystone::version),
];

#[rustfmt::skip]
const NEUTRON: &[Route] = &[
    ("ports.create", "POST", "v2.0/ports", ports::create),
    ("ports.list", "GET", "v2.0/ports", neutron::list),
    ("ports.get", "GET", "v2.0/ports/*", neutron::get),
    ("ports.update", "PUT", "v2.0/ports/*", ports::update),
    ("ports.delete", "DELETE", "v2.0/ports/*", ports::delete),
    ("ports.tag", "PUT", "v2.0/ports/*/tags", neutron::replace_tags),
    ("ports.tag", "POST", "v2.0/ports/*/tags", neutron::add_tags),
    ("ports.tag", "PUT", "v2.0/ports/*/tags/*", neutron::add_tag),
    ("ports.tag", "DELETE", "v2.0/ports/*/tags/*", neutron::remove_tag),
    ("trunks.create", "POST", "v2.0/trunks", trunks::create),
    ("trunks.list", "GET", "v2.0/trunks", neutron::list),
    ("trunks.get", "GET", "v2.0/trunks/*", neutron::get),
    ("trunks.get", "GET", "v2.0/trunks/*/get_subports", trunks::get_subports),
    ("trunks.delete", "DELETE", "v2.0/trunks/*", trunks::delete),
    ("trunks.addSubports", "PUT", "v2.0/trunks/*/add_subports", trunks::add_subports),
    ("trunks.removeSubports", "PUT", "v2.0/trunks/*/remove_subports", trunks::remove_subports),
    ("trunks.tag", "PUT", "v2.0/trunks/*/tags", neutron::replace_tags),
    ("trunks.tag", "POST", "v2.0/trunks/*/tags", neutron::add_tags),
    ("trunks.tag", "PUT", "v2.0/trunks/*/tags/*", neutron::add_tag),
    ("floatingIps.create", "POST", "v2.0/floatingips", floating_ips::create),
    ("floatingIps.list", "GET", "v2.0/floatingips", neutron::list),
    ("floatingIps.get", "GET", "v2.0/floatingips/*", neutron::get),
    ("floatingIps.update", "PUT", "v2.0/floatingips/*", floating_ips::update),
    ("floatingIps.delete", "DELETE", "v2.0/floatingips/*", floating_ips::delete),
    ("floatingIps.tag", "PUT", "v2.0/floatingips/*/tags", neutron::replace_tags),
    ("networks.list", "GET", "v2.0/networks", neutron::list),
    ("networks.get", "GET", "v2.0/networks/*", neutron::get),
    ("subnets.list", "GET", "v2.0/subnets", neutron::list),
    ("subnets.get", "GET", "v2.0/subnets/*", neutron::get),
    ("securityGroups.list", "GET", "v2.0/security-groups", neutron::list),
    ("securityGroups.get", "GET", "v2.0/security-groups/*", neutron::get),
    ("extensions.list", "GET", "v2.0/extensions", neutron::list_extensions),
    ("extensions.get", "GET", "v2.0/extensions/*", neutron::get_extension),
];

/// The first `*` is the project.
#[rustfmt::skip]
const CINDER: &[Route] = &[
    ("volumes.create", "POST", "v3/*/volumes", volumes::create),
    ("volumes.list", "GET", "v3/*/volumes", volumes::list),
    ("volumes.list", "GET", "v3/*/volumes/detail", volumes::list),
    ("volumes.get", "GET", "v3/*/volumes/*", volumes::get),
    ("volumes.delete", "DELETE", "v3/*/volumes/*", volumes::delete),
    (VERSIONS, "GET", "v3", keystone::version),
];

#[rustfmt::skip]
const GLANCE: &[Route] = &[
    ("images.list", "GET", "v2/images", lookups::list_images),
    ("images.get", "GET", "v2/images/*", lookups::get_image),
];

/// The call's project and version are yet to be filled in. No caller reaches an `admin` endpoint.
pub fn route(request: &Request) -> Option<(ApiCall, Method)> {
    let path = request.uri().path();
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let steps = Vec::from_iter(decoded.trim_end_matches('/').split('/').skip(1));
    let (prefix, below) = match steps.as_slice() {
        [_, "public" | "internal", _, ..] => steps.split_at(3),
        _ => steps.split_at(0),
    };
    let (service, table) = match prefix.last() {
        None => (Service::Keystone, KEYSTONE),
        Some(&"compute") => (Service::Nova, NOVA),
        Some(&"network") => (Service::Neutron, NEUTRON),
        Some(&"volume") => (Service::Cinder, CINDER),
        Some(&"image") => (Service::Glance, GLANCE),
        Some(_) => return None,
    };
    let (mut action, _, pattern, method) = find(table, request, below)?;
    let pairs = pattern.split('/').zip(below);
    let ids = pairs
        .filter(|(wanted, _)| *wanted == "*")
        .map(|(_, &id)| id.into());

    let query = request.uri().query().unwrap_or_default().as_bytes();
    let query = Vec::from_iter(url::form_urlencoded::parse(query).into_owned());
    let mut parameters = Map::from_iter(query.iter().map(|(k, v)| (k.clone(), v.as_str().into())));
    parameters.insert("path".into(), path.into());
    parameters.insert("interface".into(), prefix.get(1).copied().into());
    parameters.insert("microversion".into(), microversion(request).into());
    if let Ok(body) = serde_json::from_slice::<Value>(request.body()) {
        if action == "servers.action" {
            action = changes::action_name(&body);
        }
        parameters.insert("body".into(), body);
    }
    let call = ApiCall {
        service,
        action,
        project: String::new(),
        region: prefix.first().copied().unwrap_or_default().into(),
        token: header(request, "x-auth-token").unwrap_or_default().into(),
        base: base(request),
        root: String::from_iter(prefix.iter().flat_map(|step| ["/", step])),
        ids: ids.collect(),
        version: 1,
        if_match: header(request, "if-match").unwrap_or_default().into(),
        query,
        parameters: Arc::new(parameters.into()),
    };
    Some((call, method))
}

fn find(table: &[Route], request: &Request, below: &[&str]) -> Option<Route> {
    if below.is_empty() && request.method() == "GET" {
        return Some((VERSIONS, "GET", "", keystone::versions));
    }
    table.iter().copied().find(|(_, verb, pattern, _)| {
        let mut pairs = pattern.split('/').zip(below);
        request.method() == *verb
            && pattern.split('/').count() == below.len()
            && pairs.all(|(wanted, step)| wanted == "*" || wanted == *step)
    })
}

fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

fn microversion(request: &Request) -> Option<&str> {
    let listed = header(request, "openstack-api-version").unwrap_or_default();
    let own = listed
        .split(',')
        .find_map(|it| it.trim().strip_prefix("compute "));
    own.or_else(|| header(request, "x-openstack-nova-api-version"))
}

/// A request for any host but loopback has come through TLS, or through no socket.
fn base(request: &Request) -> String {
    let authority = request.uri().authority().map(|it| it.as_str());
    let host = authority
        .or_else(|| header(request, "host"))
        .unwrap_or("cloud.invalid");
    let usual = if host.starts_with("127.") {
        "http"
    } else {
        "https"
    };
    format!("{}://{host}", request.uri().scheme_str().unwrap_or(usual))
}
