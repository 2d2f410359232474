//! Cinder's volumes. They take time to make and to delete, and names may repeat.

use std::time::Duration;

use serde_json::{Value, json};

use super::catalog::by_id;
use super::defaults::{USER_ID, ZONE, id_of, next_serial};
use super::request::{Answer, ApiCall, empty, fault, place, reply, require, set, zoneless};
use super::state::{State, Timer};
use super::table::{Row, fits};
use crate::api::schema::with;
use crate::sim::objects::{part, text};
use crate::sim::simulator::{Refusal, Store, Vm};
use crate::system;

/// Cinder drops any other.
const FILTERS: [&str; 5] = ["name", "status", "bootable", "availability_zone", "size"];

pub fn blank(fields: Value) -> Value {
    let own = json!({
        "id": id_of(next_serial()), "name": null, "description": null, "size": 1,
        "status": "available", "attachments": [], "metadata": {}, "bootable": "false",
        "availability_zone": ZONE, "volume_type": "__DEFAULT__", "user_id": USER_ID,
        "multiattach": false, "encrypted": false, "snapshot_id": null, "source_volid": null,
        "created_at": zoneless(system::now()), "updated_at": null,
    });
    with(own, fields)
}

fn lasts(state: &State, of_vm: Duration) -> Duration {
    state.options.volume_time.unwrap_or(of_vm / 4)
}

pub fn create(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let (asked, place) = (part(call.body(), "/volume"), call.place());
    check(state, asked)?;
    let quota = state.options.quotas.volumes;
    require(state.volumes.has_room(&place, quota), || {
        let allowed = format!("Maximum number of volumes allowed ({})", quota.unwrap_or(0));
        fault(
            413,
            format!("VolumeLimitExceeded: {allowed} exceeded for quota 'volumes'."),
        )
    })?;
    let kept = [
        "name",
        "description",
        "size",
        "metadata",
        "availability_zone",
        "volume_type",
    ];
    let given = kept
        .into_iter()
        .filter_map(|key| Some((key, asked.get(key)?.clone())));
    let mut body = blank(given.filter(|(_, it)| !it.is_null() && it != "").collect());
    set(&mut body, json!({ "status": "creating" }));
    let shown = json!({ "volume": body });
    let size = part(asked, "/size").as_u64().unwrap_or_default();
    let size = size.checked_next_multiple_of(state.options.volume_step_gib);
    set(&mut body, json!({ "size": size }));
    if let Some(image) = asked.get("imageRef").filter(|it| !text(it, "").is_empty()) {
        set(
            &mut body,
            json!({ "volume_image_metadata": { "image_id": image } }),
        );
    }
    state.start_timer(
        lasts(state, store.timing().boot),
        Timer::VolumeMade,
        text(&body, "/id"),
    );
    state.volumes.insert(Row::new(&place, body));
    reply(202, shown)
}

fn check(state: &State, asked: &Value) -> Result<(), Refusal> {
    let catalog = &state.options.catalog;
    require(part(asked, "/size").as_u64() > Some(0), || {
        fault(
            400,
            "Invalid input for field/attribute size. It must be a positive integer.",
        )
    })?;
    let is_short = |it: &str| it.chars().count() <= 255;
    let mut metadata = part(asked, "/metadata").as_object().into_iter().flatten();
    let is_valid =
        metadata.all(|(key, value)| is_short(key) && value.as_str().is_some_and(is_short));
    require(is_valid && is_short(text(asked, "/name")), || {
        fault(
            400,
            "Invalid input for field/attribute name or metadata. It is too long.",
        )
    })?;
    let is_among =
        |given: &str, all: &[String]| given.is_empty() || all.iter().any(|it| it == given);
    let [kind, zone, image] =
        ["/volume_type", "/availability_zone", "/imageRef"].map(|it| text(asked, it));
    require(is_among(kind, &catalog.volume_types), || {
        fault(
            404,
            format!("Volume type with name {kind} could not be found."),
        )
    })?;
    require(is_among(zone, &catalog.zones), || {
        fault(400, format!("Availability zone '{zone}' is invalid."))
    })?;
    require(
        image.is_empty() || by_id(&catalog.images, image).is_some(),
        || {
            fault(
                400,
                "Invalid image identifier or unable to access requested image.",
            )
        },
    )
}

pub fn finish(state: &mut State, id: &str) {
    let status = if state.options.volumes_fail {
        "error"
    } else {
        "available"
    };
    state.volumes.edit(id, |row| {
        let boots = status == "available" && row.body.get("volume_image_metadata").is_some();
        set(
            &mut row.body,
            json!({ "status": status, "bootable": boots.to_string() }),
        );
    });
}

pub fn list(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let limit = call.limit(state.options.page_size)?;
    call.value("marker")
        .map(|id| find(state, call, id))
        .transpose()?;
    // Cinder reads it as a literal of Python's.
    let parse = |it: &str| serde_json::from_str::<Value>(&it.replace('\'', "\"")).ok();
    let wanted = call.value("metadata").and_then(parse).unwrap_or_default();
    let has_metadata = |volume: &Value| {
        let mut all = wanted.as_object().into_iter().flatten();
        all.all(|(key, value)| part(volume, "/metadata").get(key) == Some(value))
    };
    let rest = state.volumes.candidates(call);
    let rest = rest.filter(|it| fits(it, call, &FILTERS) && has_metadata(it));
    let page = Vec::from_iter(rest.take(limit));
    let last = page.get(limit - 1).map(|it| text(it, "/id"));
    if call.path().ends_with("/detail") {
        return call.page("volumes", &page, last);
    }
    let brief = |it: &&Value| json!({ "id": it.get("id"), "name": it.get("name"), "links": [] });
    call.page("volumes", &Vec::from_iter(page.iter().map(brief)), last)
}

fn find<'a>(state: &'a State, call: &ApiCall, id: &str) -> Result<&'a Row, Refusal> {
    let row = state.volumes.get_in(&call.place(), id);
    row.ok_or_else(|| fault(404, format!("Volume {id} could not be found.")))
}

pub fn get(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    reply(
        200,
        json!({ "volume": find(state, call, call.last_id())?.body }),
    )
}

/// One that is being made or deleted is refused like one in use.
pub fn delete(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let status = find(state, call, call.last_id())?.text("/status");
    require(matches!(status, "available" | "error"), || {
        let why = "Volume status must be available or error or error_restoring or error_extending \
            or error_managing and must not be migrating, attached, belong to a group, have \
            snapshots, awaiting a transfer, or be disassociated from snapshots after volume transfer.";
        fault(400, format!("Invalid volume: {why}"))
    })?;
    begin_delete(state, store, call.last_id());
    empty(202)
}

pub fn begin_delete(state: &mut State, store: &Store, id: &str) {
    state.volumes.edit(id, |row| {
        set(&mut row.body, json!({ "status": "deleting" }))
    });
    state.start_timer(
        lasts(state, store.timing().delete),
        Timer::VolumeDeleted,
        id,
    );
}

/// Makes the nameless volume of a block device, as Nova does, and returns its ID.
pub fn add_for(state: &mut State, vm: &Vm, device: &Value) -> String {
    let body = blank(json!({
        "name": "", "size": device.get("volume_size"), "availability_zone": vm.zone,
        "volume_type": device.get("volume_type").unwrap_or(&json!("__DEFAULT__")),
        "bootable": (text(device, "/source_type") == "image").to_string(),
    }));
    let id = text(&body, "/id").into();
    state
        .volumes
        .insert(Row::new(&place(&vm.account, &vm.region), body));
    id
}

/// Until it is attached, a volume does not say which server it is for.
pub fn reserve(state: &mut State, id: &str, vm: &Vm) {
    hold(state, id, vm, json!({ "status": "reserved" }));
}

pub fn attach(state: &mut State, id: &str, vm: &Vm) {
    let attachment = json!({ "id": id, "volume_id": id, "server_id": vm.id, "device": "/dev/vda" });
    hold(
        state,
        id,
        vm,
        json!({ "status": "in-use", "attachments": [attachment] }),
    );
}

fn hold(state: &mut State, id: &str, vm: &Vm, fields: Value) {
    state.volumes.edit(id, |row| {
        (row.holder, row.machine) = (Some(vm.id.clone()), Some(vm.name.clone()));
        set(&mut row.body, fields);
    });
}

pub fn detach(state: &mut State, id: &str) {
    state.volumes.edit(id, |row| {
        row.holder = None;
        set(
            &mut row.body,
            json!({ "status": "available", "attachments": [] }),
        );
    });
}
