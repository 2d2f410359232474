//! Membership of target pools and instance groups. Each call reads, then takes the next step.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::client::{Request, Zone};
use super::errors::lost_race;
use super::wire::relative;
use super::{insert, instances, operations};
use crate::cloud::errors::optional;
use crate::cloud::wire::all_pages;
use crate::model::{Action, CloudError, CloudResult, ErrorClass, Group, InstanceId, Reply};
use crate::providers::gcp::spec::is_name;

/// The form in which Compute Engine writes links, and the only one that backend services take.
const LINK_BASE: &str = "https://www.googleapis.com/compute/v1";

pub async fn join(zone: &Zone<'_>, group: &Group, vms: &[InstanceId]) -> CloudResult<Reply> {
    let members = members(zone, group).await;
    let (action, name, service) = match group {
        Group::TargetPool(name) => ("targetPools.addInstance", name, &None),
        Group::Instances {
            name,
            backend_service,
        } => ("instanceGroups.addInstances", name, backend_service),
    };
    if let Some(service) = service {
        if optional(members.clone())?.is_none() {
            return create(zone, name, vms).await;
        } else if let Some(accepted) = serve(zone, name, service).await? {
            return Ok(accepted);
        }
    }
    let absent = &paths(zone, vms) - &members.map_err(awaited)?;
    change(zone, action, name, absent).await
}

pub async fn leave(zone: &Zone<'_>, group: &Group, vms: &[InstanceId]) -> CloudResult<Reply> {
    let (action, name) = match group {
        Group::TargetPool(name) => ("targetPools.removeInstance", name),
        Group::Instances { name, .. } => ("instanceGroups.removeInstances", name),
    };
    if !is_name(name) {
        return Ok(Reply::CHANGED);
    }
    let members = optional(members(zone, group).await)?.unwrap_or_default();
    change(zone, action, name, &paths(zone, vms) & &members).await
}

/// VMs, by their links from `projects/` on.
type Paths = BTreeSet<String>;

fn paths(zone: &Zone<'_>, vms: &[InstanceId]) -> Paths {
    let path = |name: &InstanceId| zone.path(false, &["instances", name]);
    vms.iter().flat_map(path).collect()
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

/// Stopped ones too.
async fn members(zone: &Zone<'_>, group: &Group) -> CloudResult<Paths> {
    let links = match group {
        Group::TargetPool(name) => {
            let request = zone.request("targetPools.get", name)?;
            request.send::<Pool>().await?.instances
        }
        Group::Instances { name, .. } => {
            let action = "instanceGroups.listInstances";
            let all = &json!({"instanceState": "ALL"});
            let page = |token| async move {
                let request = zone.request(action, name)?.body(all);
                request.page::<Member>(token, "instance").await
            };
            let members = all_pages(action, page).await?;
            members.into_iter().map(|it| it.instance).collect()
        }
    };
    Ok(links.iter().map(|link| relative(link).into()).collect())
}

/// Makes a group on the network of its first member.
async fn create(zone: &Zone<'_>, group: &str, vms: &[InstanceId]) -> CloudResult<Reply> {
    let founder = instances::read(zone, vms.first().map_or("", |name| name)).await?;
    let network = founder.and_then(|vm| Some(vm.network_interfaces.first()?.network.clone()));
    let body = insert::without_blanks(json!({"name": group, "network": network}));
    start(zone.request("instanceGroups.insert", "")?.body(&body)).await
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BackendService {
    backends: Vec<Value>,
    fingerprint: String,
}

/// Makes the group a backend of the service, unless it is one.
async fn serve(zone: &Zone<'_>, group: &str, name: &str) -> CloudResult<Option<Reply>> {
    let request = zone.request("regionBackendServices.get", name)?;
    let mut service: BackendService = request.send().await.map_err(awaited)?;
    let group = zone.path(false, &["instanceGroups", group])?;
    let backends = service.backends.iter();
    let mut served = backends.filter_map(|backend| backend.get("group")?.as_str());
    if served.any(|link| relative(link) == group) {
        return Ok(None);
    }
    let backend = json!({"group": format!("{LINK_BASE}/{group}"), "balancingMode": "CONNECTION"});
    service.backends.push(backend);
    // The list is replaced whole; the fingerprint protects another zone's addition.
    let body = json!({"backends": service.backends, "fingerprint": service.fingerprint});
    let request = zone.request("regionBackendServices.patch", name)?;
    start(request.body(&body)).await.map(Some)
}

async fn change(zone: &Zone<'_>, action: Action, group: &str, vms: Paths) -> CloudResult<Reply> {
    if vms.is_empty() {
        return Ok(Reply::CHANGED);
    }
    let member = |path| json!({"instance": format!("{LINK_BASE}/{path}")});
    let body = json!({"instances": Value::from_iter(vms.into_iter().map(member))});
    start(zone.request(action, group)?.body(&body)).await
}

async fn start(step: Request<'_>) -> CloudResult<Reply> {
    let accepted = operations::start(step).await;
    accepted.map_err(lost_race).map_err(awaited)
}

/// A missing group, pool or service may yet be made, and says nothing about the batch's VMs.
fn awaited(error: CloudError) -> CloudError {
    error.recast(ErrorClass::NotFound, ErrorClass::Busy)
}
