//! What is looked up once for all the Machines that share a spec.

use reqwest::Method;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tracing::warn;

use super::client::Zone;
use super::errors::{invalid, is_denial};
use super::insert::image_path;
use super::wire::{last_segment, relative};
use crate::cloud::errors::optional;
use crate::model::{Action, Capacity, CloudError, CloudResult, ErrorClass, Text};
use crate::providers::gcp::spec::{self, ResourceTag, Shielding, Spec};

pub async fn spec(zone: &Zone<'_>, spec: &Spec) -> CloudResult<Spec> {
    let mut resolved = spec.clone();
    // Quota is left to the insert. A region's figures cannot tell: they count the GPUs of a
    // reservation that the VM would use, and of a VM whose create is being sent again.
    for gpu in &spec.gpus {
        match offered::<IgnoredAny>(zone, "acceleratorTypes.get", "GPU type", &gpu.kind).await {
            // An account may be allowed to attach a GPU whose type it cannot read.
            Err(error) if !is_denial(&error) => return Err(error),
            _ => {}
        }
    }
    if spec.shielding == Shielding::ByImage {
        resolved.shielding = shielding(zone, spec).await?;
    }
    for tag in std::mem::take(&mut resolved.resource_tags) {
        let ids = match tag {
            ResourceTag::Named { parent, key, value } => {
                tag_ids(zone, &format!("{parent}/{key}/{value}")).await
            }
            ids @ ResourceTag::Ids { .. } => Ok(ids),
        };
        // A tag is bound only at creation, so none is given up for a passing failure.
        let is_final = |it: &CloudError| it.class == ErrorClass::InvalidConfig || is_denial(it);
        match ids {
            Err(error) if spec.skips_unresolved_tags && is_final(&error) => {
                warn!(
                    project = zone.project,
                    "VMs are made without a tag: {error}"
                );
            }
            ids => resolved.resource_tags.push(ids?),
        }
    }
    Ok(resolved)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MachineType {
    guest_cpus: u32,
    memory_mb: u64,
    architecture: Option<Text>,
    #[serde(default)]
    accelerators: Vec<Accelerator>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Accelerator {
    guest_accelerator_count: Option<u32>,
}

pub async fn capacity(zone: &Zone<'_>, name: &str) -> CloudResult<Capacity> {
    let found: MachineType = offered(zone, "machineTypes.get", "machine type", name).await?;
    let arm = match found.architecture.as_deref() {
        Some("ARM64") => true,
        Some("X86_64") => false,
        // The field is recent, and not every type has it.
        _ => spec::CLOUD.read_type(name).is_some_and(|it| it.is_arm),
    };
    let gpus = found.accelerators.iter();
    let gpus = gpus.filter_map(|gpu| gpu.guest_accelerator_count);
    Ok(Capacity {
        cpus: found.guest_cpus,
        memory_mib: found.memory_mb,
        gpus: gpus.fold(0, u32::saturating_add),
        architecture: Some(if arm { "arm64" } else { "amd64" }.into()),
    })
}

/// Reads a machine type or a GPU type, which another zone may have if this one has not.
async fn offered<T: DeserializeOwned>(
    zone @ Zone { project, .. }: &Zone<'_>,
    action: Action,
    what: &str,
    name: &str,
) -> CloudResult<T> {
    let found = optional(zone.request(action, last_segment(name))?.send().await)?;
    let place = format!("zone {:?} of project {project:?}", zone.name);
    found.ok_or_else(|| CloudError {
        unavailable: true,
        ..invalid(format!("{what} {name:?} is not offered in {place}"))
    })
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Image {
    guest_os_features: Vec<Feature>,
}

#[derive(Deserialize)]
struct Feature {
    r#type: Option<Text>,
}

async fn shielding(zone: &Zone<'_>, spec: &Spec) -> CloudResult<Shielding> {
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
    let is_uefi = |feature: &Feature| feature.r#type.as_deref() == Some("UEFI_COMPATIBLE");
    match optional(zone.at(action, Method::GET, &path)?.send::<Image>().await) {
        Ok(Some(image)) if image.guest_os_features.iter().any(is_uefi) => Ok(Shielding::USUAL),
        Ok(Some(_)) => Ok(Shielding::OFF),
        Ok(None) => Err(invalid(format!("image {path:?} does not exist"))),
        // An account may be allowed to boot from an image that it cannot read.
        Err(error) if is_denial(&error) => Ok(Shielding::Unset),
        Err(error) => Err(error),
    }
}

#[derive(Deserialize)]
struct TagValue {
    name: Text,
    parent: Text,
}

async fn tag_ids(zone: &Zone<'_>, name: &str) -> CloudResult<ResourceTag> {
    let missing = format!("resource tag {name:?} does not exist");
    match optional(zone.tag_value(name)?.send::<TagValue>().await) {
        Ok(Some(found)) => Ok(ResourceTag::Ids {
            key: found.parent,
            value: found.name,
        }),
        Ok(None) => Err(invalid(missing)),
        // Resource Manager answers alike for a tag that is missing and one that is hidden, and a
        // permission can come back.
        Err(error) if is_denial(&error) => Err(CloudError {
            message: missing + ", or the credentials may not use it",
            ..error
        }),
        Err(error) => Err(error),
    }
}
