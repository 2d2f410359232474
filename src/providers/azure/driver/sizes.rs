//! The sizes that a location offers. Azure lists them only all at once.

use std::time::Duration;

use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::client::Arm;
use super::errors::invalid;
use super::wire::key;
use crate::model::{Capacity, CloudError, CloudResult, HashMap, Text};
use crate::providers::azure::names;

pub const LIST: &str = "skus.list";
const KEPT: Duration = Duration::from_hours(1);
/// A size that is missing has the list read again, but no more often.
const KEPT_FOR_A_MISS: Duration = Duration::from_mins(1);
const ALIGNED: &str = "availabilitySets/Aligned";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Sku {
    resource_type: Text,
    name: Text,
    locations: Vec<Text>,
    location_info: Vec<Zones>,
    capabilities: Vec<Capability>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Zones {
    zones: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Capability {
    name: Text,
    value: Text,
}

#[derive(Clone)]
pub struct Size {
    /// As Azure spells it.
    pub name: Text,
    pub has_zones: bool,
    pub can_accelerate: bool,
    pub capacity: Option<Capacity>,
    fault_domains: Option<u32>,
}

/// By `<resource type>/<name>`, in lower case.
type Offered = HashMap<Text, Size>;

#[derive(Default)]
pub struct Sizes(Mutex<Option<(Instant, Offered)>>);

impl Sizes {
    /// Another location may have a size that this one has not.
    pub async fn get(&self, arm: &Arm<'_>, name: &str) -> CloudResult<Size> {
        let size = self.find(arm, &format!("virtualMachines/{name}")).await?;
        size.ok_or_else(|| CloudError {
            unavailable: true,
            ..invalid(format!(
                "vmSize {name:?} is not offered in {0}; see `az vm list-skus -l {0}`",
                arm.location
            ))
        })
    }

    /// The most that an availability set may have here.
    pub async fn fault_domains(&self, arm: &Arm<'_>) -> CloudResult<u32> {
        Ok(self
            .find(arm, ALIGNED)
            .await?
            .and_then(|it| it.fault_domains)
            .unwrap_or(2))
    }

    async fn find(&self, arm: &Arm<'_>, name: &str) -> CloudResult<Option<Size>> {
        let (name, mut held) = (key(name), self.0.lock().await);
        let serves = |(at, all): &(Instant, Offered)| {
            at.elapsed()
                < if all.contains_key(&name) {
                    KEPT
                } else {
                    KEPT_FOR_A_MISS
                }
        };
        if !held.as_ref().is_some_and(serves) {
            let path = arm.path(&["providers/Microsoft.Compute/skus"])?;
            let mut url = arm.url(&path, ["2021-07-01", "2017-09-01"]);
            url.query_pairs_mut()
                .append_pair("$filter", &format!("location eq '{}'", arm.location));
            let is_here = |sku: &Sku| {
                sku.locations
                    .iter()
                    .any(|it| names::location(it) == arm.location)
            };
            let mut all = HashMap::default();
            arm.each(LIST, url, |sku| {
                all.extend(is_here(&sku).then(|| size(&sku)))
            })
            .await?;
            *held = Some((Instant::now(), all));
        }
        Ok(held.as_ref().and_then(|(_, all)| all.get(&name)).cloned())
    }
}

fn size(sku: &Sku) -> (Text, Size) {
    let word = |name: &str| {
        Some(
            sku.capabilities
                .iter()
                .find(|it| it.name.eq_ignore_ascii_case(name))?
                .value
                .to_lowercase(),
        )
    };
    let count = |name| word(name)?.parse::<u32>().ok();
    let capacity = || {
        let gibibytes = word("MemoryGB")?.parse::<f64>().ok()?;
        let is_arm = word("CpuArchitectureType").is_some_and(|it| it == "arm64");
        Some(Capacity {
            // A constrained size has fewer than its parent, whose number it also states.
            cpus: count("vCPUsAvailable").or(count("vCPUs"))?,
            memory_mib: (gibibytes * 1024.0).round() as u64,
            gpus: count("GPUs").unwrap_or(0),
            architecture: Some(if is_arm { "arm64" } else { "amd64" }.into()),
        })
    };
    let size = Size {
        name: sku.name.clone(),
        has_zones: sku.location_info.iter().any(|it| !it.zones.is_empty()),
        can_accelerate: word("AcceleratedNetworkingEnabled").is_some_and(|it| it == "true"),
        capacity: capacity(),
        fault_domains: count("MaximumPlatformFaultDomainCount"),
    };
    (key(&format!("{}/{}", sku.resource_type, sku.name)), size)
}
