//! The volumes that are made before a server, and those that it leaves.

use serde_json::{Value, json};

use super::catalog::Service;
use super::client::{Api, stated};
use super::errors::{busy, taken};
use super::part::{Holder, Part, VOLUME};
use super::stamp::Stamp;
use super::wire::Volume;
use super::{paging, servers};
use crate::api::schema::with;
use crate::cloud::errors::optional;
use crate::model::ErrorClass::{DeleteBlocked, InvalidConfig, NotFound};
use crate::model::{CloudError, CloudResult, Launch, OperationId, Owner, Text};
use crate::providers::openstack::spec::{Disk, Spec};

pub enum Progress<T> {
    Done(T),
    Awaits(OperationId),
}

pub async fn get(api: &Api<'_>, id: &str) -> CloudResult<Option<Volume>> {
    optional(api.request("volumes.get", &[id])?.field("volume").await)
}

/// Where there is no Cinder, or the credentials may not use it, no Machine has a volume.
pub async fn if_usable<T: Default>(
    api: &Api<'_>,
    list: impl Future<Output = CloudResult<T>>,
) -> CloudResult<T> {
    if !api.session.catalog.has(Service::Volume) {
        return Ok(T::default());
    }
    let listed = api.denials.if_permitted("volumes.list", list).await?;
    Ok(listed.unwrap_or_default())
}

/// Returns their IDs in the order of the spec's disks, once all are ready. Each step can be repeated.
pub async fn ensure(
    api: &Api<'_>,
    launch: &Launch,
    spec: &Spec,
) -> CloudResult<Progress<Vec<Text>>> {
    let (owner, mut all) = (&launch.owner, Vec::new());
    let may_exist = !launch.is_first || api.memory.volumes_sent.has(&owner.uid);
    for (disk, is_root) in spec.all_disks() {
        let Some(wanted) = &disk.volume else { continue };
        let name = format!("{}{}", owner.name, wanted.suffix);
        let settings = stated(json!({
            "size": disk.size_gib,
            "volume_type": wanted.kind,
            "availability_zone": wanted.zone,
            "imageRef": is_root.then_some(&spec.image.id),
        }));
        let earlier = match may_exist {
            true => reuse(api, launch, &name, (disk, &settings)).await?,
            false => None,
        };
        all.push(match earlier {
            Some(volume) => volume,
            None => create(api, owner, spec, &name, settings).await?,
        });
    }
    Ok(match all.iter().find(|it| it.is_coming()) {
        Some(coming) => Progress::Awaits(operation(coming)),
        None => Progress::Done(all.into_iter().map(|it| it.id).collect()),
    })
}

fn operation(volume: &Volume) -> OperationId {
    format!("{VOLUME}/{}", volume.id).into()
}

/// Those of `namesakes` that a create may take. OpenShift's controller names no cluster on a
/// volume, so such a one counts only if that controller may have made it, and there is no better.
pub fn candidates(namesakes: Vec<Volume>, owner: &Owner, is_first: bool) -> Vec<Volume> {
    let (mut marked, mut described) = (Vec::new(), Vec::new());
    for volume in namesakes {
        match Part::of_volume(&volume).filter(|it| it.answers_to(owner)) {
            Some(part) if part.is_only_described() => described.push(volume),
            Some(_) => marked.push(volume),
            None => {}
        }
    }
    match marked.is_empty() && !is_first {
        true => described,
        false => marked,
    }
}

async fn reuse(
    api: &Api<'_>,
    launch: &Launch,
    name: &str,
    (disk, settings): (&Disk, &Value),
) -> CloudResult<Option<Volume>> {
    let mut all: Vec<Volume> = paging::all(api, "volumes.list", &[("name", name)]).await?;
    all.retain(|it| it.name == name && !it.status.contains("deleting"));
    let all = candidates(all, &launch.owner, launch.is_first);
    let is_free = |it: &Volume| it.is_coming() || it.status == "available";
    match all.iter().find(|it| !is_free(it)) {
        Some(failed) if failed.status == "error" => {
            delete(api, failed).await?;
            let message = format!(
                "Cinder could not make volume {name}; check its type, zone and size, and see \
                 `openstack volume message list`"
            );
            Err(busy("VolumeFailed", message))
        }
        Some(held) => Err(taken(in_use(held))),
        None => first_fit(api, all, disk, settings).await,
    }
}

/// Deletes those on the way that were made for an earlier spec. One that is too small, and does not
/// say what it was made for, goes with the Machine.
async fn first_fit(
    api: &Api<'_>,
    free: Vec<Volume>,
    disk: &Disk,
    settings: &Value,
) -> CloudResult<Option<Volume>> {
    for volume in free {
        match Stamp::fits(&volume.description, settings) {
            // It cannot be deleted yet, and may show its image's size meanwhile.
            _ if volume.is_coming() => return Ok(Some(volume)),
            Some(true) => return Ok(Some(volume)),
            Some(false) => delete(api, &volume).await?,
            // Some back ends round a size up.
            None if volume.size >= disk.size_gib => return Ok(Some(volume)),
            None => {}
        }
    }
    Ok(None)
}

async fn create(
    api: &Api<'_>,
    owner: &Owner,
    spec: &Spec,
    name: &str,
    settings: Value,
) -> CloudResult<Volume> {
    let own = stated(json!({
        "name": name,
        "description": Stamp::of(owner).made_with(&settings).on(""),
        "metadata": spec.tags_volumes.then_some(&spec.metadata),
    }));
    api.memory.volumes_sent.note(&owner.uid);
    let request = api
        .request("volumes.create", &[])?
        .body(&json!({ "volume": with(settings, own) }));
    let made = request.field("volume").await;
    made.map_err(|error| error.recast(NotFound, InvalidConfig))
}

pub async fn remove(api: &Api<'_>, id: &str) -> CloudResult<Progress<()>> {
    let Some(volume) = get(api, id).await?.filter(|it| it.status != "deleting") else {
        return Ok(Progress::Done(()));
    };
    match Part::of_volume(&volume).map(|it| it.holder) {
        Some(Holder::Nobody) if volume.is_coming() => Ok(Progress::Awaits(operation(&volume))),
        Some(Holder::Nobody) => delete(api, &volume).await.map(Progress::Done),
        Some(Holder::Server(id)) if servers::get(api, &id).await?.is_none() => {
            delete(api, &volume).await.map(Progress::Done)
        }
        _ => Err(in_use(&volume)),
    }
}

/// Cinder refuses one that is attached or has snapshots.
async fn delete(api: &Api<'_>, volume: &Volume) -> CloudResult<()> {
    let sent = optional(api.request("volumes.delete", &[&volume.id])?.send().await);
    (sent.map(drop)).map_err(|error| error.recast(InvalidConfig, DeleteBlocked))
}

fn in_use(Volume { name, status, .. }: &Volume) -> CloudError {
    let remedy = "if no server has it, delete its attachments or reset its state";
    busy(
        "VolumeInUse",
        format!("volume {name} is {status}; {remedy}"),
    )
}
