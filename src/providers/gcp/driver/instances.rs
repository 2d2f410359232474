//! Reads and changes of VMs.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use super::client::Zone;
use super::errors::{hide_metadata, lost_race};
use super::wire::{self, INSTANCE_FIELDS};
use super::{insert, operations};
use crate::cloud::wire::Page;
use crate::model::ErrorClass::{DeleteBlocked, InvalidConfig, NotFound};
use crate::model::{CloudError, CloudResult, Instance, InstanceId, Launch, Reply, Tags};
use crate::providers::gcp::spec::{self, Spec};

pub async fn page(zone: &Zone<'_>, token: Option<String>) -> CloudResult<Page<Instance>> {
    let request = zone.request("instances.list", "")?;
    let page = request.page(token, INSTANCE_FIELDS).await;
    let (listed, next) = page.map_err(|error| blame_place(zone, error))?;
    let model = |vm: wire::Instance| vm.into_model(zone.project, zone.name);
    Ok((listed.into_iter().map(model).collect(), next))
}

pub async fn get(zone: &Zone<'_>, name: &str) -> CloudResult<Option<Instance>> {
    let found = read(zone, name).await?;
    Ok(found.map(|vm| vm.into_model(zone.project, zone.name)))
}

pub async fn read(zone: &Zone<'_>, name: &str) -> CloudResult<Option<wire::Instance>> {
    if !spec::is_name(name) {
        return Ok(None);
    }
    let request = zone.request("instances.get", name)?;
    match request.query("fields", INSTANCE_FIELDS).send().await {
        Ok(vm) => Ok(Some(vm)),
        Err(error) if error.class == NotFound => absent(zone, name, &error).await.map(|()| None),
        Err(error) => Err(blame_place(zone, error)),
    }
}

/// Lists the zone when that takes fewer calls than a get for each name. Only a get proves a VM
/// absent, because pages can shift while they are read.
pub async fn find(zone: &Zone<'_>, ids: &[InstanceId], pages: &AtomicUsize) -> CloudResult<Reply> {
    let mut unseen: BTreeSet<&str> = ids.iter().map(InstanceId::as_str).collect();
    let (mut found, mut token) = (Vec::new(), None);
    let partly = |found, unseen: BTreeSet<&str>, error| Reply::Partly {
        found,
        unsettled: unseen.into_iter().map(InstanceId::from).collect(),
        error,
    };
    if unseen.len() > pages.load(Ordering::Relaxed) {
        for read in 1..=ids.len() {
            let (listed, next) = match page(zone, token).await {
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
            Err(error) if ids.len() == 1 => return Err(error),
            Err(error) => return Ok(partly(found, unseen, error)),
        }
        unseen.remove(name);
    }
    Ok(Reply::complete(found))
}

pub async fn create(zone: &Zone<'_>, launch: &Launch, spec: &Spec) -> CloudResult<Reply> {
    let body = insert::body(zone.project, zone.name, launch, spec)?;
    let request = zone.request("instances.insert", "")?.body(&body);
    let accepted = operations::start_once(request, launch.token).await;
    // What is missing is something that the spec names.
    accepted.map_err(|error| hide_metadata(error, &body).recast(NotFound, InvalidConfig))
}

pub async fn stop(zone: &Zone<'_>, name: &str) -> CloudResult<Reply> {
    let mut request = zone.request("instances.stop", name)?;
    // Google refuses a POST that states no length.
    request.http = request.http.header("content-length", "0");
    settle(zone, name, operations::start(request).await).await
}

pub async fn delete(zone: &Zone<'_>, name: &str) -> CloudResult<Reply> {
    match operations::start(zone.request("instances.delete", name)?).await {
        // Deletion protection has no code of its own, so the VM is asked.
        Err(error) if error.class == InvalidConfig && get(zone, name).await?.is_some() => {
            Err(error.with_class(DeleteBlocked))
        }
        accepted => settle(zone, name, accepted).await,
    }
}

/// Network tags are left alone: firewall rules select on them.
pub async fn label(zone: &Zone<'_>, name: &str, tags: &Tags) -> CloudResult<Reply> {
    let Some(vm) = read(zone, name).await? else {
        let message = format!("instance {name} does not exist");
        return Err(CloudError::new(NotFound, "notFound", message));
    };
    let mut labels = vm.labels.clone();
    labels.extend(tags.clone());
    labels.retain(|key, _| !key.starts_with(spec::NETWORK_TAG));
    if labels == vm.labels {
        return Ok(Reply::CHANGED);
    }
    let body = json!({"labels": labels, "labelFingerprint": vm.label_fingerprint});
    let accepted = operations::start(zone.request("instances.setLabels", name)?.body(&body)).await;
    settle(zone, name, accepted.map_err(lost_race)).await
}

/// Passes "not found" on only if it is about the VM.
async fn settle(zone: &Zone<'_>, name: &str, result: CloudResult<Reply>) -> CloudResult<Reply> {
    match result {
        Err(error) if error.class == NotFound => absent(zone, name, &error).await.and(Err(error)),
        other => other,
    }
}

/// A missing VM and a missing project have the same code. Unless Google's message names the VM, the
/// zone must be seen to exist.
async fn absent(zone: &Zone<'_>, name: &str, error: &CloudError) -> CloudResult<()> {
    if error.message.contains(&format!("/instances/{name}")) {
        return Ok(());
    }
    let request = zone.request("instances.list", "")?;
    let request = request.query("maxResults", 1).query("fields", "items/name");
    let listed = request.send::<wire::Page<wire::Instance>>().await;
    listed.map(drop).map_err(|error| blame_place(zone, error))
}

/// For calls that name nothing but the project and zone that could be wrong.
fn blame_place(Zone { name, project, .. }: &Zone<'_>, error: CloudError) -> CloudError {
    let context = format!("cannot use zone {name:?} of project {project:?}:");
    match error.class {
        NotFound | InvalidConfig => error.with_class(InvalidConfig).prefixed(&context),
        _ => error,
    }
}
