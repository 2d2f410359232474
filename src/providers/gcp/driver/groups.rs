//! Membership of target pools and instance groups. Each call reads, then takes the next step.

use std::collections::BTreeSet;

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::{Request, Zone};
use super::errors::{optional, recast};
use super::operations::{self, UNCHANGED};
use super::wire::{Page, relative};
use super::{insert, instances};
use crate::cloud::http::unreadable;
use crate::model::{CloudError, ErrorClass, Group, InstanceId, Reply};

/// Of one group's members: 10,000 VMs.
const MAX_PAGES: usize = 20;

/// The form in which Compute Engine writes links, and the only one that backend services take.
const LINK_BASE: &str = "https://www.googleapis.com/compute/v1";

pub async fn join(
    zone: &Zone<'_>,
    group: &Group,
    names: &[InstanceId],
) -> Result<Reply, CloudError> {
    let members = members(zone, group).await;
    if let Group::Instances {
        name,
        backend_service: Some(service),
    } = group
    {
        let step = match optional(members.clone())? {
            None => Some(create(zone, name, names).await?),
            Some(_) => serve(zone, name, service).await?,
        };
        if let Some(step) = step {
            return take(step).await;
        }
    }
    let members = members.map_err(awaited)?;
    let absent = links(zone, names).filter(|link| !members.contains(relative(link)));
    let request = match group {
        Group::TargetPool(name) => {
            let path = zone.regional(["targetPools", name, "addInstance"])?;
            zone.request("targetPools.addInstance", Method::POST, &path)
        }
        Group::Instances { name, .. } => {
            let path = zone.zonal(["instanceGroups", name, "addInstances"])?;
            zone.request("instanceGroups.addInstances", Method::POST, &path)
        }
    };
    change(request, absent.collect()).await
}

pub async fn leave(
    zone: &Zone<'_>,
    group: &Group,
    names: &[InstanceId],
) -> Result<Reply, CloudError> {
    let name = match group {
        Group::TargetPool(name) | Group::Instances { name, .. } => name,
    };
    if !crate::providers::gcp::spec::is_name(name) {
        return Ok(UNCHANGED);
    }
    let members = optional(members(zone, group).await)?.unwrap_or_default();
    let present = links(zone, names).filter(|link| members.contains(relative(link)));
    let request = match group {
        Group::TargetPool(_) => {
            let path = zone.regional(["targetPools", name, "removeInstance"])?;
            zone.request("targetPools.removeInstance", Method::POST, &path)
        }
        Group::Instances { .. } => {
            let path = zone.zonal(["instanceGroups", name, "removeInstances"])?;
            zone.request("instanceGroups.removeInstances", Method::POST, &path)
        }
    };
    change(request, present.collect()).await
}

#[derive(Deserialize)]
struct Pool {
    #[serde(default)]
    instances: Vec<String>,
}

#[derive(Deserialize)]
struct Member {
    instance: String,
}

/// Relative links, of stopped members too.
async fn members(zone: &Zone<'_>, group: &Group) -> Result<BTreeSet<String>, CloudError> {
    let mut links = Vec::new();
    match group {
        Group::TargetPool(name) => {
            let request = zone.get("targetPools.get", &zone.regional(["targetPools", name])?);
            links = request.send::<Pool>().await?.instances;
        }
        Group::Instances { name, .. } => {
            let path = zone.zonal(["instanceGroups", name, "listInstances"])?;
            let mut token = None;
            for _ in 0..MAX_PAGES {
                let request = zone.request("instanceGroups.listInstances", Method::POST, &path);
                let request = request.body(json!({"instanceState": "ALL"}));
                let page: Page<Member> = request.page(token.as_deref(), "instance").send().await?;
                token = page.next();
                links.extend(page.items.into_iter().map(|member| member.instance));
                if token.is_none() {
                    break;
                }
            }
            if token.is_some() {
                return Err(unreadable(
                    "to instanceGroups.listInstances never reaches a last page",
                ));
            }
        }
    }
    Ok(links.iter().map(|link| relative(link).into()).collect())
}

/// The request for a group on the network of its first member.
async fn create<'a>(
    zone: &'a Zone<'_>,
    group: &str,
    names: &[InstanceId],
) -> Result<Request<'a>, CloudError> {
    let founder = instances::read(zone, names.first().map_or("", |name| name)).await?;
    let interface = founder.and_then(|vm| vm.network_interfaces.into_iter().next());
    let interface = interface.unwrap_or_default();
    let body = json!({"name": group, "network": interface.network});
    let path = zone.zonal(["instanceGroups"])?;
    let request = zone.request("instanceGroups.insert", Method::POST, &path);
    Ok(request.body(insert::without_blanks(body)))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BackendService {
    backends: Vec<Value>,
    fingerprint: String,
}

/// The request that makes the group a backend of the service, unless it is one.
async fn serve<'a>(
    zone: &'a Zone<'_>,
    group: &str,
    service: &str,
) -> Result<Option<Request<'a>>, CloudError> {
    let path = zone.regional(["backendServices", service])?;
    let request = zone.get("regionBackendServices.get", &path);
    let mut service: BackendService = request.send().await.map_err(awaited)?;
    let group = zone.zonal(["instanceGroups", group])?;
    let backends = service.backends.iter();
    let mut served = backends.filter_map(|backend| backend.get("group")?.as_str());
    if served.any(|link| relative(link) == group) {
        return Ok(None);
    }
    let backend = json!({"group": format!("{LINK_BASE}/{group}"), "balancingMode": "CONNECTION"});
    service.backends.push(backend);
    // The list is replaced whole; the fingerprint protects another zone's addition.
    let body = json!({"backends": service.backends, "fingerprint": service.fingerprint});
    let request = zone.request("regionBackendServices.patch", Method::PATCH, &path);
    Ok(Some(request.body(body)))
}

fn links(zone: &Zone<'_>, names: &[InstanceId]) -> impl Iterator<Item = String> {
    let names: BTreeSet<&InstanceId> = names.iter().collect();
    let paths = names
        .into_iter()
        .map(|name| zone.zonal(["instances", name]));
    paths.flatten().map(|path| format!("{LINK_BASE}/{path}"))
}

async fn change(request: Request<'_>, links: Vec<String>) -> Result<Reply, CloudError> {
    if links.is_empty() {
        return Ok(UNCHANGED);
    }
    let instances: Vec<Value> = links.iter().map(|link| json!({"instance": link})).collect();
    take(request.body(json!({"instances": instances}))).await
}

async fn take(step: Request<'_>) -> Result<Reply, CloudError> {
    let accepted = operations::start(step).await;
    accepted.map_err(operations::lost_race).map_err(awaited)
}

/// A missing group, pool or service may yet be made, and says nothing about the batch's VMs.
fn awaited(error: CloudError) -> CloudError {
    recast(ErrorClass::NotFound, ErrorClass::Busy)(error)
}
