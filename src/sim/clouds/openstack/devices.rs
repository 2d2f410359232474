//! The block devices of a new server.

use itertools::Itertools;
use serde_json::Value;

use super::catalog::{Flavor, by_id};
use super::request::{ApiCall, fault, items, require};
use super::state::State;
use crate::sim::objects::{part, text};
use crate::sim::simulator::Refusal;

pub fn of(server: &Value) -> &[Value] {
    items(server, "/block_device_mapping_v2")
}

/// The volumes that were made beforehand, with whether each goes with the server.
pub fn given_volumes(server: &Value) -> impl Iterator<Item = (String, bool)> {
    let given = of(server)
        .iter()
        .filter(|it| text(it, "/source_type") == "volume");
    given.map(|it| (text(it, "/uuid").into(), goes_with_server(it)))
}

pub fn goes_with_server(device: &Value) -> bool {
    part(device, "/delete_on_termination") == true
}

pub fn is_new_volume(device: &Value) -> bool {
    text(device, "/source_type") != "volume" && text(device, "/destination_type") == "volume"
}

/// Nova takes a number as text too.
fn number(device: &Value, field: &str) -> Option<i64> {
    let value = device.get(field)?;
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

pub fn check(state: &State, call: &ApiCall, flavor: &Flavor) -> Result<(), Refusal> {
    let server = part(call.body(), "/server");
    let (devices, image) = (of(server), text(server, "/imageRef"));
    if devices.is_empty() {
        return require(!image.is_empty(), || {
            fault(400, "Missing imageRef attribute")
        });
    }
    // With any device at all, the image must be named as one too.
    let order = devices.iter().filter_map(|it| number(it, "boot_index"));
    let order = Vec::from_iter(order.filter(|index| *index >= 0).sorted());
    require(
        !order.is_empty() && order.iter().copied().eq(0..order.len() as i64),
        || {
            invalid(
                "Boot sequence for the instance and image/block device mapping combination is not valid.",
            )
        },
    )?;
    let is_ephemeral = |it: &&Value| {
        text(it, "/source_type") == "blank" && text(it, "/destination_type") != "volume"
    };
    let sizes = devices
        .iter()
        .filter(is_ephemeral)
        .filter_map(|it| number(it, "volume_size"));
    require(
        sizes.fold(0, i64::saturating_add) <= flavor.ephemeral_gib as i64,
        || {
            fault(
                400,
                "Ephemeral disks requested are larger than the instance type allows.",
            )
        },
    )?;
    devices
        .iter()
        .try_for_each(|it| check_one(state, call, it, image))
}

fn check_one(state: &State, call: &ApiCall, device: &Value, image: &str) -> Result<(), Refusal> {
    let (catalog, id) = (&state.options.catalog, text(device, "/uuid"));
    let kind = text(device, "/volume_type");
    require(
        kind.is_empty() || catalog.volume_types.iter().any(|it| it == kind),
        || fault(400, format!("Volume type {kind} could not be found.")),
    )?;
    require(
        !is_new_volume(device) || number(device, "volume_size") > Some(0),
        || invalid("A volume that is to be made needs a non-zero size."),
    )?;
    let has_room = state
        .volumes
        .has_room(&call.place(), state.options.quotas.volumes);
    require(!is_new_volume(device) || has_room, || {
        fault(403, "Quota exceeded for resources: ['volumes']")
    })?;
    match text(device, "/source_type") {
        "blank" => Ok(()),
        "image" if !is_new_volume(device) => require(id == image, || {
            invalid("Mapping image to local is not supported.")
        }),
        "image" => require(by_id(&catalog.images, id).is_some(), || {
            invalid(&format!("failed to get image {id}."))
        }),
        "volume" => {
            let volume = state.volumes.get_in(&call.place(), id);
            let volume = volume.ok_or_else(|| invalid(&format!("failed to get volume {id}.")))?;
            let status = volume.text("/status");
            require(status == "available", || {
                let why = "status must be available or downloading to reserve";
                fault(
                    400,
                    format!(
                        "Invalid volume: Volume {id} {why}, but the current status is {status}."
                    ),
                )
            })?;
            let boots = number(device, "boot_index") == Some(0);
            require(!boots || volume.text("/bootable") == "true", || {
                fault(400, format!("Block Device {id} is not bootable."))
            })
        }
        _ => Err(invalid("Invalid source_type field.")),
    }
}

fn invalid(why: &str) -> Refusal {
    fault(400, format!("Block Device Mapping is Invalid: {why}"))
}
