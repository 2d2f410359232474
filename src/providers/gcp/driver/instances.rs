//! Reads and changes of VMs.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use reqwest::Method;
use serde_json::json;

use super::client::Zone;
use super::errors::{hide_metadata, invalid, recast};
use super::wire::{self, INSTANCE_FIELDS, Page};
use super::{insert, operations};
use crate::model::{CloudError, ErrorClass, Instance, InstanceId, Launch, Reply, Tags};
use crate::providers::gcp::spec;

pub async fn page(
    zone: &Zone<'_>,
    token: Option<&str>,
) -> Result<(Vec<Instance>, Option<String>), CloudError> {
    let request = zone.get("instances.list", &zone.zonal(["instances"])?);
    let page: Page<wire::Instance> = request
        .page(token, INSTANCE_FIELDS)
        .send()
        .await
        .map_err(|error| blame_place(zone, error))?;
    let next = page.next();
    let items = page.items.into_iter();
    let found = items.map(|vm| vm.into_model(zone.project, zone.name));
    Ok((found.collect(), next))
}

pub async fn get(zone: &Zone<'_>, name: &str) -> Result<Option<Instance>, CloudError> {
    let found = read(zone, name).await?;
    Ok(found.map(|vm| vm.into_model(zone.project, zone.name)))
}

pub async fn read(zone: &Zone<'_>, name: &str) -> Result<Option<wire::Instance>, CloudError> {
    if !spec::is_name(name) {
        return Ok(None);
    }
    let request = zone.get("instances.get", &zone.zonal(["instances", name])?);
    match request.query("fields", INSTANCE_FIELDS).send().await {
        Ok(vm) => Ok(Some(vm)),
        Err(error) if error.class == ErrorClass::NotFound => {
            confirm_absence(zone, name, &error).await.map(|()| None)
        }
        Err(error) => Err(blame_place(zone, error)),
    }
}

/// Lists the zone when that takes fewer calls than a get for each name. Only a get proves a VM
/// absent, because pages can shift while they are read.
pub async fn find(
    zone: &Zone<'_>,
    names: &[InstanceId],
    pages: &AtomicUsize,
) -> Result<Reply, CloudError> {
    let mut unseen: BTreeSet<&str> = names.iter().map(InstanceId::as_str).collect();
    let mut found = Vec::new();
    if unseen.len() > pages.load(Ordering::Relaxed) {
        let mut token = None;
        for read in 1..=names.len() {
            let (listed, next) = match page(zone, token.as_deref()).await {
                Err(error) if read > 1 => return Ok(partly(found, unseen, error)),
                page => page?,
            };
            found.extend(listed.into_iter().filter(|vm| unseen.remove(&*vm.id)));
            token = next;
            match token {
                None => pages.store(read, Ordering::Relaxed),
                Some(_) => drop(pages.fetch_max(read + 1, Ordering::Relaxed)),
            }
            if token.is_none() || unseen.is_empty() {
                break;
            }
        }
    }
    while let Some(&name) = unseen.first() {
        match get(zone, name).await {
            Ok(vm) => found.extend(vm),
            Err(error) if names.len() == 1 => return Err(error),
            Err(error) => return Ok(partly(found, unseen, error)),
        }
        unseen.remove(name);
    }
    Ok(Reply::Instances {
        found,
        next_page: None,
    })
}

fn partly(found: Vec<Instance>, unseen: BTreeSet<&str>, error: CloudError) -> Reply {
    let unsettled = unseen.into_iter().map(InstanceId::from).collect();
    Reply::Partly {
        found,
        unsettled,
        error,
    }
}

pub async fn create(
    zone: &Zone<'_>,
    launch: &Launch,
    spec: &spec::Spec,
) -> Result<Reply, CloudError> {
    let body = insert::body(zone.project, zone.name, launch, spec)?;
    let path = zone.zonal(["instances"])?;
    let request = zone.request("instances.insert", Method::POST, &path);
    let hide = hide_metadata(&body);
    let accepted = operations::start_once(request.body(body), launch.token).await;
    let accepted = accepted.map_err(hide);
    // What is missing is something that the spec names.
    accepted.map_err(recast(ErrorClass::NotFound, ErrorClass::InvalidConfig))
}

pub async fn stop(zone: &Zone<'_>, name: &str) -> Result<Reply, CloudError> {
    let path = zone.zonal(["instances", name, "stop"])?;
    let accepted = operations::start(zone.request("instances.stop", Method::POST, &path)).await;
    settle(zone, name, accepted).await
}

pub async fn delete(zone: &Zone<'_>, name: &str) -> Result<Reply, CloudError> {
    let path = zone.zonal(["instances", name])?;
    let request = zone.request("instances.delete", Method::DELETE, &path);
    let accepted = operations::start(request).await;
    // Deletion protection has no code of its own, so the VM is asked.
    if let Err(error) = &accepted
        && error.class == ErrorClass::InvalidConfig
        && get(zone, name).await?.is_some()
    {
        return accepted.map_err(recast(ErrorClass::InvalidConfig, ErrorClass::DeleteBlocked));
    }
    settle(zone, name, accepted).await
}

/// Network tags are left alone: firewall rules select on them.
pub async fn label(zone: &Zone<'_>, name: &str, tags: &Tags) -> Result<Reply, CloudError> {
    let Some(vm) = read(zone, name).await? else {
        let message = format!("instance {name} does not exist");
        return Err(CloudError::new(ErrorClass::NotFound, "notFound", message));
    };
    let mut labels = vm.labels.clone();
    labels.extend(tags.clone());
    labels.retain(|key, _| !key.starts_with(spec::NETWORK_TAG));
    if labels == vm.labels {
        return Ok(operations::UNCHANGED);
    }
    let path = zone.zonal(["instances", name, "setLabels"])?;
    let body = json!({"labels": labels, "labelFingerprint": vm.label_fingerprint});
    let request = zone.request("instances.setLabels", Method::POST, &path);
    let accepted = operations::start(request.body(body)).await;
    settle(zone, name, accepted.map_err(operations::lost_race)).await
}

/// Passes "not found" on only if it is about the VM.
async fn settle(
    zone: &Zone<'_>,
    name: &str,
    result: Result<Reply, CloudError>,
) -> Result<Reply, CloudError> {
    if let Err(error) = &result
        && error.class == ErrorClass::NotFound
    {
        confirm_absence(zone, name, error).await?;
    }
    result
}

/// A missing VM and a missing project have the same code. Unless the message names the VM, the
/// zone must be seen to exist.
async fn confirm_absence(
    zone: &Zone<'_>,
    name: &str,
    error: &CloudError,
) -> Result<(), CloudError> {
    if error.message.contains(&format!("/instances/{name}")) {
        return Ok(());
    }
    let request = zone.get("instances.list", &zone.zonal(["instances"])?);
    let request = request
        .query("maxResults", "1")
        .query("fields", "items/name");
    let listed = request.send::<Page<wire::Instance>>().await;
    listed.map(drop).map_err(|error| blame_place(zone, error))
}

/// For calls that name nothing but the project and zone that could be wrong.
fn blame_place(zone: &Zone<'_>, error: CloudError) -> CloudError {
    match error.class {
        ErrorClass::NotFound | ErrorClass::InvalidConfig => CloudError {
            code: error.code,
            ..invalid(format!(
                "cannot use zone {:?} of project {:?}: {}",
                zone.name, zone.project, error.message
            ))
        },
        _ => error,
    }
}
