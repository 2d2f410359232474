//! Reads a request's URL and body, and finds the method that it calls.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use serde_json::Map;

use super::request::{Answer, ApiCall, region_of};
use super::state::State;
use super::{catalog, groups, identity, insert, instances, operations};
use crate::sim::simulator::{Permissions, Request, Store};

pub type Method = fn(&mut State, &mut Store, &ApiCall) -> Answer;

/// Action, HTTP method, path, and what serves it.
type Route = (&'static str, &'static str, &'static str, Method);

/// The paths are below a project.
#[rustfmt::skip]
const COMPUTE: &[Route] = &[
    ("instances.insert", "POST", "zones/*/instances", insert::insert),
    ("instances.list", "GET", "zones/*/instances", instances::list),
    ("instances.get", "GET", "zones/*/instances/*", instances::get),
    ("instances.delete", "DELETE", "zones/*/instances/*", instances::delete),
    ("instances.stop", "POST", "zones/*/instances/*/stop", instances::stop),
    ("instances.setLabels", "POST", "zones/*/instances/*/setLabels", instances::set_labels),
    ("zoneOperations.list", "GET", "zones/*/operations", operations::list),
    ("zoneOperations.get", "GET", "zones/*/operations/*", operations::get),
    ("zoneOperations.wait", "POST", "zones/*/operations/*/wait", operations::get),
    ("regionOperations.list", "GET", "regions/*/operations", operations::list),
    ("regionOperations.get", "GET", "regions/*/operations/*", operations::get),
    ("regionOperations.wait", "POST", "regions/*/operations/*/wait", operations::get),
    ("instanceGroups.insert", "POST", "zones/*/instanceGroups", groups::insert),
    ("instanceGroups.get", "GET", "zones/*/instanceGroups/*", groups::get),
    ("instanceGroups.listInstances", "POST", "zones/*/instanceGroups/*/listInstances", groups::list),
    ("instanceGroups.addInstances", "POST", "zones/*/instanceGroups/*/addInstances", groups::add),
    ("instanceGroups.removeInstances", "POST", "zones/*/instanceGroups/*/removeInstances", groups::remove),
    ("targetPools.get", "GET", "regions/*/targetPools/*", groups::get_pool),
    ("targetPools.addInstance", "POST", "regions/*/targetPools/*/addInstance", groups::add),
    ("targetPools.removeInstance", "POST", "regions/*/targetPools/*/removeInstance", groups::remove),
    ("regionBackendServices.get", "GET", "regions/*/backendServices/*", groups::get_service),
    ("regionBackendServices.patch", "PATCH", "regions/*/backendServices/*", groups::patch_service),
    ("machineTypes.get", "GET", "zones/*/machineTypes/*", catalog::machine_type),
    ("acceleratorTypes.get", "GET", "zones/*/acceleratorTypes/*", catalog::accelerator_type),
    ("regions.get", "GET", "regions/*", catalog::region),
    ("images.get", "GET", "global/images/*", catalog::image),
    ("images.getFromFamily", "GET", "global/images/family/*", catalog::image),
];

#[rustfmt::skip]
const OTHERS: &[Route] = &[
    ("token", "POST", "token", identity::grant),
    ("token", "POST", "v1/token", identity::exchange),
    ("generateAccessToken", "POST", "v1/projects/-/serviceAccounts/*", identity::impersonate),
    ("metadata", "GET", "computeMetadata/v1/instance/service-accounts/default/token", identity::metadata_token),
    ("metadata", "GET", "computeMetadata/v1/project/project-id", identity::metadata_project),
    ("tagValues.getNamespaced", "GET", "v3/tagValues/namespaced", catalog::tag_value),
];

/// The method of Compute Engine that `request` calls, if any.
pub fn compute_action(request: &Request) -> Option<&'static str> {
    let steps: Vec<&str> = request.uri().path().split('/').skip(1).collect();
    match steps.as_slice() {
        ["compute", "v1", "projects", _, below @ ..] => Some(find(COMPUTE, request, below)?.0),
        _ => None,
    }
}

fn find(table: &[Route], request: &Request, below: &[&str]) -> Option<Route> {
    table.iter().copied().find(|(_, verb, pattern, _)| {
        let mut pairs = pattern.split('/').zip(below);
        request.method() == *verb
            && pairs.all(|(wanted, step)| wanted == "*" || wanted == *step)
            && pattern.split('/').count() == below.len()
    })
}

pub fn route(request: &Request, permissions: Permissions) -> Option<(ApiCall, Method)> {
    let path = percent_decode_str(request.uri().path()).decode_utf8_lossy();
    let steps: Vec<&str> = path.split('/').skip(1).collect();
    let (table, project, below) = match steps.as_slice() {
        ["compute", "v1", "projects", project, below @ ..] => (COMPUTE, *project, below),
        all => (OTHERS, "", all),
    };
    let (action, _, _, method) = find(table, request, below)?;
    let (zone, region) = match below {
        ["zones", zone, ..] => (*zone, region_of(zone)),
        ["regions", region, ..] => ("", *region),
        _ => ("", ""),
    };
    let up_to = |count| {
        let steps = below.get(..count).unwrap_or(below);
        format!("projects/{project}/{}", steps.join("/"))
    };
    let header = |name| Some(request.headers().get(name)?.to_str().unwrap_or_default());
    let bearer = header("authorization").and_then(|value| value.strip_prefix("Bearer "));
    let is_form = header("content-type").is_some_and(|kind| kind.contains("urlencoded"));
    let query = request.uri().query().unwrap_or_default().as_bytes();
    let pairs = url::form_urlencoded::parse(if is_form { request.body() } else { query });
    let mut parameters: Map<_, _> = pairs.map(|(k, v)| (k.into(), v.into())).collect();
    parameters.insert("path".into(), path.as_ref().into());
    let body = serde_json::from_slice(request.body()).ok();
    parameters.extend(body.map(|body| ("body".into(), body)));
    let call = ApiCall {
        action,
        project: project.into(),
        zone: zone.into(),
        region: region.into(),
        place: up_to(2),
        resource: up_to(4),
        bearer: bearer.unwrap_or_default().into(),
        permissions,
        metadata_flavor: header("metadata-flavor") == Some("Google"),
        parameters: Arc::new(parameters.into()),
    };
    Some((call, method))
}
