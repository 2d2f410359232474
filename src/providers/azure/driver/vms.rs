//! Reads and changes of VMs.

use std::collections::BTreeSet;

use serde_json::json;
use tokio::time::Instant;
use url::Url;

use super::actions::STATUSES;
use super::addresses::Directory;
use super::client::Arm;
use super::kind::{COMPUTE, Kind};
use super::memory::Goal;
use super::view::{self, View};
use super::wire::{Resource, key};
use super::{operations, ownership};
use crate::cloud::wire::time;
use crate::model::ErrorClass::{AlreadyUsed, Busy, NotFound};
use crate::model::{CloudError, CloudResult, Instance, InstanceId, Power, Reply, Tags, take_uid};
use crate::providers::azure::names::{self, SUBSCRIPTION, UID_TAG};

/// The only list that has power states. It covers the whole subscription.
pub fn statuses_url(arm: &Arm<'_>) -> CloudResult<Url> {
    let mut url = arm.url(&arm.path(&["providers", Kind::Vm.calls().path])?, COMPUTE);
    url.query_pairs_mut().append_pair("statusOnly", "true");
    Ok(url)
}

/// Remembers the instance view of one of the group's VMs.
pub fn note_view(arm: &Arm<'_>, vm: &Resource) {
    let view = vm.properties.instance_view.as_ref();
    if let Some(view) = view.filter(|_| arm.is_under(&vm.id, Kind::Vm, &vm.name)) {
        arm.memory().of(vm).view = Some(View::new(view));
    }
}

/// Whether a listed VM can be described by a view from no earlier than `since`.
pub fn has_view(arm: &Arm<'_>, vm: &Resource, since: Option<Instant>) -> bool {
    let is_passing = vm.is("Creating") || vm.is("Deleting");
    // A view from before the failure could have a VM that runs taken for one that never did.
    let fits = |view: &View| Some(view.at) >= since && vm.is("Failed") == view.failure.is_some();
    is_passing || arm.memory().of(vm).view.as_ref().is_some_and(fits)
}

/// `expected` says how many more VMs may need their addresses read.
pub async fn describe(
    arm: &Arm<'_>,
    vm: &Resource,
    directory: &mut Directory,
    expected: usize,
) -> CloudResult<Instance> {
    let addresses = directory.addresses(arm, vm, expected).await?;
    let (mut memory, it) = (arm.memory(), &vm.properties);
    memory.uses_sets |= !it.availability_set.id.is_empty();
    let known = memory.of(vm);
    if let Some(view) = &it.instance_view {
        known.view = Some(View::new(view));
    }
    let staying = vm
        .disks()
        .filter(|disk| disk.delete_option != "Delete")
        .map(|disk| &disk.name);
    let staying = staying
        .filter(|name| key(name).starts_with(&*key(&vm.name)) && !known.disks.contains(name));
    let staying = Vec::from_iter(staying.cloned());
    known.disks.extend(staying);
    known.leaves_no_os_disk = it.storage_profile.os_disk.delete_option == "Delete";
    // Any other VM may name a disk that it never got.
    if let Some(uid) = vm.tags.get(UID_TAG).filter(|_| vm.is("Succeeded")) {
        for disk in &it.storage_profile.data_disks {
            let is_disk = |suffix| key(&disk.name) == key(&format!("{}{suffix}", vm.name));
            known.note_doom(
                uid,
                &disk.name,
                ownership::doomed_disks(&vm.tags).any(is_disk),
            );
        }
    }
    let view = known.view.as_ref();
    let of_view = view.and_then(|it| it.failure.as_deref());
    let failure = of_view
        .filter(|it| it.is_shortage())
        .or(known.failure.as_deref())
        .or(of_view);
    let (power, state) = view::state(vm, view, failure);
    let has_failed = power == Power::Failed && vm.is("Failed");
    // A shortage is matched with the size that was asked for, and Azure may respell that.
    let size = &it.hardware_profile.vm_size;
    let asked = known
        .size
        .as_ref()
        .filter(|asked| has_failed && asked.eq_ignore_ascii_case(size));
    let fault_domain = || Some(view?.fault_domain?.to_string().into());
    let (mut tags, created) = (vm.tags(), time(it.time_created.clone()));
    Ok(Instance {
        id: key(&vm.name),
        name: key(&vm.name),
        uid_tag: take_uid(&mut tags, UID_TAG),
        tags: tags.into(),
        power,
        state,
        project: arm.group.into(),
        region: names::location(&vm.location),
        zone: vm
            .zones
            .first()
            .cloned()
            .or_else(fault_domain)
            .unwrap_or_default(),
        instance_type: asked.unwrap_or(size).clone(),
        addresses,
        created,
        started: created,
        interruptible: matches!(&*it.priority, "Spot" | "Low"),
        sold_out: has_failed && failure.is_some_and(CloudError::is_shortage),
        settings: Tags::from([(SUBSCRIPTION.into(), arm.credentials.subscription.clone())]).into(),
        ..Instance::default()
    })
}

pub async fn get(
    arm: &Arm<'_>,
    name: &str,
    directory: &mut Directory,
    expected: usize,
) -> CloudResult<Option<Instance>> {
    match arm.get(Kind::Vm, name).await? {
        Some(vm) => describe(arm, &vm, directory, expected).await.map(Some),
        None => Ok(None),
    }
}

/// Takes out of `unseen` what the lists show, if they are cheaper than a get for each. Only a get
/// proves a VM absent.
pub async fn find_listed(
    arm: &Arm<'_>,
    unseen: &mut BTreeSet<InstanceId>,
    directory: &mut Directory,
) -> CloudResult<Vec<Instance>> {
    let (mut found, since) = (Vec::new(), Some(Instant::now()));
    if !arm.prefers(&[STATUSES, Kind::Vm.calls().list], unseen.len()) || arm.endpoints.is_stack_hub
    {
        return Ok(found);
    }
    let statuses = arm.each(STATUSES, statuses_url(arm)?, |vm| note_view(arm, &vm));
    if arm
        .denials
        .if_permitted(STATUSES, statuses)
        .await?
        .is_none()
    {
        return Ok(found);
    }
    for vm in arm
        .list(Kind::Vm, |it| unseen.contains(&key(&it.name)))
        .await?
    {
        if has_view(arm, &vm, since) && unseen.remove(&key(&vm.name)) {
            found.push(describe(arm, &vm, directory, unseen.len()).await?);
        }
    }
    Ok(found)
}

/// The parts that have `deleteOption: Delete` go with it. The others become leftovers.
pub async fn delete(arm: &Arm<'_>, name: &str) -> CloudResult<Reply> {
    arm.memory()
        .forget(Kind::Interface, &names::interface(name));
    let operation = operations::delete(arm, Kind::Vm, name).await?;
    Ok(operation.map_or(Reply::CHANGED, Reply::Accepted))
}

pub async fn stop(arm: &Arm<'_>, name: &str) -> CloudResult<Reply> {
    let url = arm.url(
        &(arm.id(Kind::Vm.calls().path, name)? + "/deallocate"),
        COMPUTE,
    );
    let request = arm
        .request("virtualMachines.deallocate", url)
        .header("content-length", Some("0"));
    let operation = operations::begin(arm, Kind::Vm, name, Goal::Changed, request.send().await?);
    Ok(operation.map_or(Reply::CHANGED, Reply::Accepted))
}

/// A patch replaces all tags, so they are read first.
pub async fn tag(arm: &Arm<'_>, name: &str, more: &Tags) -> CloudResult<Reply> {
    let Some(vm) = arm.get(Kind::Vm, name).await? else {
        return Err(CloudError::new(
            NotFound,
            "ResourceNotFound",
            format!("VM {name} does not exist"),
        ));
    };
    let mut tags = vm.tags.clone();
    tags.retain(|name, _| !more.keys().any(|it| it.eq_ignore_ascii_case(name)));
    tags.extend(more.clone());
    if tags == vm.tags {
        return Ok(Reply::CHANGED);
    }
    let body = json!({ "tags": tags });
    let request = arm.request("virtualMachines.patch", arm.url_of(Kind::Vm, name)?);
    let sent = request
        .header("if-match", vm.etag.as_deref())
        .body(&body)
        .send()
        .await;
    // Another writer came between, so they are read again.
    let answer = sent.map_err(|error| error.recast(AlreadyUsed, Busy))?;
    let operation = operations::begin(arm, Kind::Vm, name, Goal::Changed, answer);
    Ok(operation.map_or(Reply::CHANGED, Reply::Accepted))
}
