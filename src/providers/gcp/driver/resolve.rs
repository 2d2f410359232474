//! What is looked up once for all the Machines that share a spec.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::client::Zone;
use super::errors::{invalid, optional};
use super::insert::image_path;
use super::wire::{last_segment, relative};
use crate::model::{Capacity, CloudError, ErrorClass, Text};
use crate::providers::gcp::spec::{self, ResourceTag, Shielding, Spec};

pub async fn spec(zone: &Zone<'_>, spec: &Spec) -> Result<Spec, CloudError> {
    let mut resolved = spec.clone();
    check_gpus(zone, spec).await?;
    if spec.shielding == Shielding::ByImage {
        resolved.shielding = shielding(zone, spec).await?;
    }
    for tag in &mut resolved.resource_tags {
        if let ResourceTag::Named { parent, key, value } = tag {
            *tag = tag_ids(zone, &format!("{parent}/{key}/{value}")).await?;
        }
    }
    Ok(resolved)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MachineType {
    guest_cpus: u32,
    memory_mb: u64,
    #[serde(default)]
    architecture: Text,
    #[serde(default)]
    accelerators: Vec<Accelerator>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Accelerator {
    guest_accelerator_count: u32,
}

pub async fn capacity(zone: &Zone<'_>, name: &str) -> Result<Capacity, CloudError> {
    let found = machine_type(zone, name).await?;
    let arm = match found.architecture.as_str() {
        "ARM64" => true,
        "X86_64" => false,
        // The field is recent, and not every type has it.
        _ => matches!(name.split('-').next(), Some("t2a" | "c4a" | "n4a" | "a4x")),
    };
    let gpus = found.accelerators.iter();
    Ok(Capacity {
        cpus: found.guest_cpus,
        memory_mib: found.memory_mb,
        gpus: gpus.fold(0, |sum, gpu| {
            sum.saturating_add(gpu.guest_accelerator_count)
        }),
        architecture: Some(if arm { "arm64" } else { "amd64" }.into()),
    })
}

async fn machine_type(zone: &Zone<'_>, name: &str) -> Result<MachineType, CloudError> {
    let path = zone.zonal(["machineTypes", last_segment(name)])?;
    let found = optional(zone.get("machineTypes.get", &path).send().await)?;
    found.ok_or_else(|| not_offered(zone, "machine type", name))
}

fn not_offered(zone: &Zone<'_>, what: &str, name: &str) -> CloudError {
    let message = format!(
        "{what} {name:?} is not offered in zone {:?} of project {:?}",
        zone.name, zone.project
    );
    CloudError {
        unavailable: true,
        ..invalid(message)
    }
}

/// Quota is left to the insert. A region's figures cannot tell: they count the GPUs of a reservation
/// that the VM would use, and of a VM whose create is being sent again.
async fn check_gpus(zone: &Zone<'_>, spec: &Spec) -> Result<(), CloudError> {
    for gpu in &spec.gpus {
        let path = zone.zonal(["acceleratorTypes", last_segment(&gpu.kind)])?;
        let request = zone.get("acceleratorTypes.get", &path);
        match optional(request.send::<IgnoredAny>().await) {
            Ok(None) => return Err(not_offered(zone, "GPU type", &gpu.kind)),
            // An account may be allowed to attach a GPU whose type it cannot read.
            Err(error) if error.code != "forbidden" => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Image {
    guest_os_features: Vec<Feature>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Feature {
    r#type: Text,
}

async fn shielding(zone: &Zone<'_>, spec: &Spec) -> Result<Shielding, CloudError> {
    let Some(boot) = spec.disks.iter().find(|disk| disk.boot) else {
        return Ok(Shielding::Unset);
    };
    let link = image_path(zone.project, &boot.image);
    let path = match relative(&link) {
        own if own.starts_with("global/") => format!("projects/{}/{own}", zone.project),
        whole => whole.into(),
    };
    let named = |project, name| spec::is_project(project) && spec::is_name(name);
    let action = match path.split('/').collect::<Vec<_>>().as_slice() {
        ["projects", project, "global", "images", name] if named(project, name) => "images.get",
        ["projects", project, "global", "images", "family", name] if named(project, name) => {
            "images.getFromFamily"
        }
        _ => return Ok(Shielding::Unset),
    };
    match zone.get(action, &path).send::<Image>().await {
        Ok(image) => {
            let mut features = image.guest_os_features.iter();
            let uefi = features.any(|feature| feature.r#type == "UEFI_COMPATIBLE");
            Ok(if uefi {
                Shielding::USUAL
            } else {
                Shielding::OFF
            })
        }
        Err(error) if error.class == ErrorClass::NotFound => {
            Err(invalid(format!("image {path:?} does not exist")))
        }
        // An account may be allowed to boot from an image that it cannot read.
        Err(error) if error.code == "forbidden" => Ok(Shielding::Unset),
        Err(error) => Err(error),
    }
}

#[derive(Deserialize)]
struct TagValue {
    name: Text,
    parent: Text,
}

async fn tag_ids(zone: &Zone<'_>, name: &str) -> Result<ResourceTag, CloudError> {
    match zone.tag_value(name).send::<TagValue>().await {
        Ok(found) => Ok(ResourceTag::Ids {
            key: found.parent,
            value: found.name,
        }),
        Err(error) if error.class == ErrorClass::NotFound => {
            Err(invalid(format!("resource tag {name:?} does not exist")))
        }
        // Resource Manager answers alike for a tag that is missing and one that is hidden, and a
        // permission can come back.
        Err(error) if error.code.ends_with("PERMISSION_DENIED") => Err(CloudError {
            message: format!(
                "resource tag {name:?} does not exist, or the credentials may not use it"
            ),
            ..error
        }),
        Err(error) => Err(error),
    }
}
