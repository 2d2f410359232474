//! Makes a server, after its volumes, ports and server group.

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use itertools::chain;
use serde_json::{Value, json};

use super::client::{Api, stated};
use super::errors::{busy, preparing, taken};
use super::volumes::{self, Progress};
use super::wire::Named;
use super::{new_ports, resolve};
use crate::cloud::errors::{invalid, scrub};
use crate::model::ErrorClass::{Busy, InvalidConfig, OutcomeUnknown, Unrecognised};
use crate::model::{CloudError, CloudResult, Launch, Reply, Text};
use crate::providers::openstack::spec::{MAX_TAG_CHARS, Spec, UID_TAG};

/// In base64.
const MAX_USER_DATA: usize = 65_535;

/// The IDs of what a server is made of.
struct Parts {
    volumes: Vec<Text>,
    ports: Vec<Text>,
    group: Text,
}

pub async fn create(api: &Api<'_>, launch: &Launch, spec: &Spec) -> CloudResult<Reply> {
    // A restore of etcd can make a Machine look new, while the last sweep is older than its server.
    let (uid, sent) = (&launch.owner.uid, &api.memory.servers_sent);
    if launch.is_first && sent.has(uid) {
        sent.forget(uid);
        return Err(taken(busy("SentBefore", "a server was asked for earlier")));
    }
    let parts = match prepare(api, launch, spec).await.map_err(preparing)? {
        Progress::Awaits(operation) => return Ok(Reply::Preparing(operation)),
        Progress::Done(parts) => parts,
    };
    let user_data = launch.user_data.iter().map(|it| BASE64.encode(it.expose()));
    let user_data = String::from_iter(user_data);
    let request = api.request("servers.create", &[]).map_err(preparing)?;
    let request = request.body(&body(launch, spec, &parts, &user_data));
    let made = request.field("server").await;
    if made
        .as_ref()
        .err()
        .is_none_or(|it| matches!(it.class, OutcomeUnknown | Unrecognised))
    {
        sent.note(uid);
    }
    match made {
        Ok(Named { id, .. }) => {
            api.memory.moving.note(&id);
            api.memory.ports_sent.forget(uid);
            api.memory.volumes_sent.forget(uid);
            Ok(Reply::Created(id))
        }
        Err(mut error) => {
            error.message = scrub(&error.message, [&*user_data]);
            Err(judge(api, error, spec, &parts).await)
        }
    }
}

/// What Nova would refuse for certain, so that no part is made for it.
fn check(launch: &Launch, spec: &Spec) -> CloudResult<()> {
    let size = launch.user_data.as_ref().map_or(0, |it| it.expose().len());
    let most = MAX_USER_DATA / 4 * 3;
    if size > most {
        let message = format!("the user data has {size} bytes, and Nova takes {most}; shorten it");
        return Err(invalid("UserDataTooLarge", message));
    }
    let (tags, _) = spec.marked(&launch.owner.marks);
    let Some(long) = tags.iter().find(|it| it.chars().count() > MAX_TAG_CHARS) else {
        return Ok(());
    };
    let message = format!(
        "the cluster's tag {long} has over {MAX_TAG_CHARS} characters; use a shorter namespace or \
         cluster ID"
    );
    Err(invalid("TagTooLong", message))
}

/// Volumes come first, as the call is sent again when they are ready.
async fn prepare(api: &Api<'_>, launch: &Launch, spec: &Spec) -> CloudResult<Progress<Parts>> {
    check(launch, spec)?;
    let volumes = match volumes::ensure(api, launch, spec).await? {
        Progress::Awaits(operation) => return Ok(Progress::Awaits(operation)),
        Progress::Done(ids) => ids,
    };
    Ok(Progress::Done(Parts {
        volumes,
        group: server_group(api, spec).await?,
        ports: new_ports::ensure(api, launch, spec).await?,
    }))
}

/// Nova lets names repeat, so one create makes a missing group while the others wait.
async fn server_group(api: &Api<'_>, spec: &Spec) -> CloudResult<Text> {
    let name = &spec.server_group_name;
    if name.is_empty() {
        return Ok(spec.server_group_id.clone());
    }
    let mut known = api.memory.groups.lock().await;
    if let Some(id) = known.get(name) {
        return Ok(id.clone());
    }
    let Named { id, .. } = match resolve::server_group_named(api, name).await? {
        Some(group) => group,
        None => {
            let body = json!({"server_group": {"name": name, "policies": ["soft-anti-affinity"]}});
            let request = api.request("serverGroups.create", &[])?.body(&body);
            request.field("server_group").await?
        }
    };
    known.insert(name.clone(), id.clone());
    Ok(id)
}

/// A part that has gone or been taken since it was made is not the spec's fault.
async fn judge(api: &Api<'_>, error: CloudError, spec: &Spec, parts: &Parts) -> CloudError {
    let says = |words: &str| error.message.to_lowercase().contains(words);
    match error.class {
        Busy if says("in use") => return taken(error),
        // Nova's code is only the status, so an unknown conflict may have come after the build began.
        Busy if error.code == "conflictingRequest" => return error.with_class(Unrecognised),
        InvalidConfig if says("status must be") => return taken(error),
        InvalidConfig => {}
        _ => return error,
    }
    let is_missing = says("could not be found") || says("failed to get");
    let lost_part = is_missing && chain(&parts.ports, &parts.volumes).any(|id| says(id));
    let lost_group = !spec.server_group_name.is_empty() && says(&parts.group);
    if lost_group {
        api.memory
            .groups
            .lock()
            .await
            .remove(&spec.server_group_name);
    }
    match lost_part || lost_group {
        true => error.with_class(Busy),
        false => error,
    }
}

fn body(launch: &Launch, spec: &Spec, parts: &Parts, user_data: &str) -> Value {
    let (mut tags, metadata) = spec.marked(&launch.owner.marks);
    tags.insert(format!("{UID_TAG}{}", launch.owner.uid).into());
    let ports = parts.ports.iter().map(|id| json!({ "port": id }));
    let networks = spec
        .networks
        .iter()
        .map(|it| json!({"uuid": it.filter.id()}));
    let groups = spec.group_names.iter().map(|it| json!({ "name": it }));
    let list = |items: Vec<Value>| Some(items).filter(|it| !it.is_empty());
    let server = stated(json!({
        "name": launch.owner.name,
        "flavorRef": spec.resolved.flavor_id,
        "imageRef": spec.root.is_none().then_some(&spec.image.id),
        "availability_zone": spec.zone,
        "key_name": spec.key_name,
        "networks": Value::from_iter(chain(ports, networks)),
        "security_groups": list(groups.collect()),
        "block_device_mapping_v2": list(block_devices(spec, &parts.volumes)),
        "config_drive": spec.config_drive.then_some(true),
        "user_data": user_data,
        "metadata": metadata,
        "tags": tags,
    }));
    let hints = (!parts.group.is_empty()).then(|| json!({"group": parts.group}));
    stated(json!({"server": server, "os:scheduler_hints": hints}))
}

/// All go with the server.
fn block_devices(spec: &Spec, volumes: &[Text]) -> Vec<Value> {
    let device = |(source, destination, id), is_root, size: Option<u32>, tag: &str| {
        let id: Option<&Text> = id;
        stated(json!({
            "source_type": source,
            "destination_type": destination,
            "uuid": id,
            "boot_index": if is_root { 0 } else { -1 },
            "volume_size": size,
            "tag": tag,
            "delete_on_termination": true,
        }))
    };
    let (image, mut volumes) = (Some(&spec.image.id), volumes.iter());
    let stated = spec.all_disks().map(|(disk, is_root)| {
        let source = match (&disk.volume, is_root) {
            (Some(_), _) => ("volume", "volume", volumes.next()),
            (None, true) => ("image", "volume", image),
            (None, false) => ("blank", "local", None),
        };
        let size = disk.volume.is_none().then_some(disk.size_gib);
        device(source, is_root, size, &disk.tag)
    });
    let is_implied = spec.root.is_none() && !spec.disks.is_empty();
    let implied = is_implied.then(|| device(("image", "local", image), true, None, ""));
    implied.into_iter().chain(stated).collect()
}
