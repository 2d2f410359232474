//! What can be chosen from: places, machine types, GPUs, images and resource tags.

use serde_json::{Value, json};

use super::BIOS_IMAGE;
use super::fields::tidy;
use super::request::{Answer, ApiCall, items, last, link, not_found, text};
use super::state::State;
use crate::sim::simulator::{Key, Refusal, Store};

const REGIONS: [&str; 4] = ["us-central1", "us-east1", "europe-west1", "asia-east1"];
const FAMILIES: [&str; 9] = ["e2", "n1", "n2", "n2d", "c2d", "c3", "c3d", "n4", "t2a"];
/// Each with its quota metric.
const GPUS: [(&str, &str); 3] = [
    ("nvidia-tesla-t4", "NVIDIA_T4_GPUS"),
    ("nvidia-tesla-v100", "NVIDIA_V100_GPUS"),
    ("nvidia-tesla-a100", "NVIDIA_A100_GPUS"),
];

pub fn place_exists(region: &str, zone: &str) -> bool {
    REGIONS.contains(&region)
        && (zone.is_empty() || zone.ends_with(['a', 'b', 'c', 'f']))
        && (zone.is_empty() || zone.len() == region.len() + 2)
}

pub fn is_machine_type(name: &str) -> bool {
    size(name).is_some()
}

pub fn is_gpu(name: &str) -> bool {
    GPUS.iter().any(|(gpu, _)| *gpu == name)
}

pub fn is_disk_type(name: &str) -> bool {
    matches!(
        name,
        "pd-standard" | "pd-balanced" | "pd-ssd" | "pd-extreme" | "local-ssd"
    ) || name.starts_with("hyperdisk-")
}

/// CPUs, MiB of memory and built-in GPUs.
fn size(name: &str) -> Option<(u32, u32, u32)> {
    let number = |text: &str| text.parse::<u8>().ok().map(u32::from);
    match name.split('-').collect::<Vec<_>>().as_slice() {
        ["a2", "highgpu", gpus] => number(gpus.strip_suffix('g')?).map(|n| (12 * n, 87_040 * n, n)),
        ["n1", "standard", cpus] => number(cpus).map(|n| (n, 3840 * n, 0)),
        [family, "standard", cpus] if FAMILIES.contains(family) => {
            number(cpus).map(|n| (n, 4096 * n, 0))
        }
        _ => None,
    }
}

pub fn machine_type(_: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let name = last(&call.resource);
    let (cpus, memory, gpus) = size(name).ok_or_else(|| not_found(&call.resource))?;
    let gpu = json!({"guestAcceleratorType": "nvidia-tesla-a100", "guestAcceleratorCount": gpus});
    Ok(tidy(json!({
        "name": name,
        "guestCpus": cpus,
        "memoryMb": memory,
        "architecture": name.starts_with("t2a-").then_some("ARM64"),
        "accelerators": (gpus > 0).then_some([gpu]),
    })))
}

pub fn accelerator_type(_: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let name = last(&call.resource);
    let found = is_gpu(name).then(|| json!({"name": name, "maximumCardsPerInstance": 8}));
    found.ok_or_else(|| not_found(&call.resource))
}

pub fn region(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let keys = [Key::Account(&call.project), Key::Region(&call.region)];
    let quotas = GPUS.map(|(gpu, metric)| {
        let usage: f64 = store
            .find(&keys, 0)
            .flat_map(|vm| items(&vm.parameters, "/guestAccelerators"))
            .filter(|attached| last(text(attached, "/acceleratorType")) == gpu)
            .filter_map(|attached| attached.get("acceleratorCount").and_then(Value::as_f64))
            .fold(0.0, |sum, count| sum + count);
        json!({"metric": metric, "limit": f64::from(state.options.gpu_quota), "usage": usage})
    });
    Ok(json!({"name": call.region, "status": "UP", "quotas": quotas}))
}

pub fn image(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let name = last(&call.resource);
    if !state.options.images.iter().any(|image| image == name) {
        return Err(not_found(&call.resource));
    }
    let features = (name != BIOS_IMAGE).then(|| [json!({"type": "UEFI_COMPATIBLE"})]);
    let link = link(&call.resource);
    Ok(tidy(
        json!({"name": name, "selfLink": link, "status": "READY", "guestOsFeatures": features}),
    ))
}

/// The tag at position `n` of the options has key `tagKeys/10n` and value `tagValues/20n`.
pub fn tag_value(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let name = call.parameter("name");
    let position = state
        .options
        .resource_tags
        .iter()
        .position(|tag| tag == name);
    let denied = || {
        Refusal::new(
            403,
            "PERMISSION_DENIED",
            "Permission denied, or it may not exist.",
        )
    };
    let position = position.ok_or_else(denied)?;
    Ok(json!({
        "name": format!("tagValues/20{position}"),
        "parent": format!("tagKeys/10{position}"),
        "namespacedName": name,
    }))
}
