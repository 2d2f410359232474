//! Membership of target pools and instance groups. Each call reads, then takes the next step.

use serde_json::{Value, json};

use super::client::{Request, Zone};
use super::effect::{Effect, Target};
use super::errors::lost_race;
use super::members::{self, BackendService, Paths};
use super::{insert, instances, operations};
use crate::cloud::errors::optional;
use crate::model::{CloudError, CloudResult, ErrorClass, Group, InstanceId, Reply};
use crate::providers::gcp::spec::is_name;

pub async fn join(zone: &Zone<'_>, group: &Group, vms: &[InstanceId]) -> CloudResult<Reply> {
    let members = members(zone, group).await;
    if let Group::Instances {
        name,
        backend_service: Some(service),
    } = group
    {
        if optional(members.clone())?.is_none() {
            return create(zone, name, vms).await;
        } else if let Some(accepted) = serve(zone, name, service).await? {
            return Ok(accepted);
        }
    }
    let absent = &paths(zone, vms) - &members.map_err(awaited)?;
    change(zone, group, true, absent).await
}

pub async fn leave(zone: &Zone<'_>, group: &Group, vms: &[InstanceId]) -> CloudResult<Reply> {
    if !is_name(group.name()) {
        return Ok(Reply::CHANGED);
    }
    let members = optional(members(zone, group).await)?.unwrap_or_default();
    change(zone, group, false, &paths(zone, vms) & &members).await
}

fn paths(zone: &Zone<'_>, vms: &[InstanceId]) -> Paths {
    let path = |name: &InstanceId| zone.path(false, &["instances", name]);
    vms.iter().flat_map(path).collect()
}

async fn members(zone: &Zone<'_>, group: &Group) -> CloudResult<Paths> {
    match group {
        Group::Instances { name, .. } => members::of_group(zone, name).await,
        pool => members::of_pool(zone, pool.name()).await,
    }
}

/// Makes a group on the network of its first member.
async fn create(zone: &Zone<'_>, group: &str, vms: &[InstanceId]) -> CloudResult<Reply> {
    let founder = instances::read(zone, vms.first().map_or("", |name| name)).await?;
    let network = founder.and_then(|vm| Some(vm.network_interfaces.first()?.network.clone()));
    let body = insert::without_blanks(json!({"name": group, "network": network}));
    start(zone.request("instanceGroups.insert", "")?.body(&body), None).await
}

/// Makes the group a backend of the service, unless it is one.
async fn serve(zone: &Zone<'_>, group: &str, name: &str) -> CloudResult<Option<Reply>> {
    let mut service = BackendService::read(zone, name).await.map_err(awaited)?;
    let group = zone.path(false, &["instanceGroups", group])?;
    if service.groups().contains(&group) {
        return Ok(None);
    }
    let backend = json!({"group": zone.universe.link(&group), "balancingMode": "CONNECTION"});
    service.backends.push(backend);
    // The list is replaced whole; the fingerprint protects another zone's addition.
    let body = json!({"backends": service.backends, "fingerprint": service.fingerprint});
    let request = zone.request("regionBackendServices.patch", name)?;
    let effect = Effect {
        target: Target::Service(name.into()),
        member: group,
        joins: true,
    };
    start(request.body(&body), Some(effect)).await.map(Some)
}

async fn change(zone: &Zone<'_>, group: &Group, joins: bool, vms: Paths) -> CloudResult<Reply> {
    let Some(first) = vms.first() else {
        return Ok(Reply::CHANGED);
    };
    let (action, name) = match (group, joins) {
        (Group::Instances { name, .. }, true) => ("instanceGroups.addInstances", name),
        (Group::Instances { name, .. }, false) => ("instanceGroups.removeInstances", name),
        (pool, true) => ("targetPools.addInstance", pool.name()),
        (pool, false) => ("targetPools.removeInstance", pool.name()),
    };
    let effect = matches!(group, Group::TargetPool(_)).then(|| Effect {
        target: Target::Pool(name.clone()),
        member: first.clone(),
        joins,
    });
    let member = |path: &String| json!({"instance": zone.universe.link(path)});
    let body = json!({"instances": Value::from_iter(vms.iter().map(member))});
    start(zone.request(action, name)?.body(&body), effect).await
}

/// A step under the region has an effect to be followed by.
async fn start(step: Request<'_>, effect: Option<Effect>) -> CloudResult<Reply> {
    let accepted = match effect {
        Some(effect) => operations::start_regional(step, effect).await,
        None => operations::start(step).await,
    };
    accepted.map_err(lost_race).map_err(awaited)
}

/// A missing group, pool or service may yet be made, and says nothing about the batch's VMs.
fn awaited(error: CloudError) -> CloudError {
    error.recast(ErrorClass::NotFound, ErrorClass::Busy)
}
