//! Checks what a launch spec refers to, and replaces filters by IDs. Where several match, the choice
//! does not depend on the order of the reply, so a resent create stays the same.

use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::{Client, filter};
use super::wire::{Group, Set};
use crate::cloud::errors::invalid;
use crate::model::{Capacity, CloudError, CloudResult, ErrorClass, Text};
use crate::providers::aws::spec::{Reference, Spec};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Image {
    image_id: Text,
    image_state: Text,
    creation_date: Option<Text>,
    root_device_name: Option<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Subnet {
    subnet_id: Text,
    availability_zone: Text,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Zone {
    zone_type: Option<Text>,
}

pub async fn spec(ec2: &Client<'_>, spec: &Spec) -> CloudResult<Spec> {
    let (mut resolved, image) = (spec.clone(), image(ec2, &spec.image).await?);
    resolved.image = Reference::Id(image.image_id);
    for device in &mut resolved.devices {
        device.device_name = device.device_name.take().or(image.root_device_name.clone());
    }
    subnets(ec2, &mut resolved).await?;
    for interface in &mut resolved.interfaces {
        interface.groups = groups(ec2, &interface.groups).await?;
        if interface.associate_public_ip_address.is_some()
            && is_wavelength(ec2, &resolved.zone).await?
        {
            interface.associate_carrier_ip_address = interface.associate_public_ip_address.take();
        }
    }
    Ok(resolved)
}

fn filters(reference: &Reference, id_filter: &str) -> Vec<Value> {
    match reference {
        Reference::Id(id) => vec![filter(id_filter, [id])],
        Reference::Filters(all) => all
            .iter()
            .map(|(name, values)| filter(name, values))
            .collect(),
    }
}

/// With the code that EC2 itself would refuse the create with.
fn missing(ec2: &Client<'_>, code: &str, noun: &str, references: &[Reference]) -> CloudError {
    let describe = |reference: &Reference| match reference {
        Reference::Id(id) => format!("{id:?}"),
        Reference::Filters(all) => {
            let mut each = all
                .iter()
                .map(|(name, values)| format!("{name}={}", values.iter().join(",")));
            format!("with {:.200}", each.join(" and "))
        }
    };
    let (which, region) = (
        references.iter().take(5).map(describe).join(" or "),
        ec2.gateway.region,
    );
    invalid(
        code,
        format!("this account has no {noun} {which} in region {region}; correct the spec"),
    )
}

/// The newest that matches.
async fn image(ec2: &Client<'_>, reference: &Reference) -> CloudResult<Image> {
    let images: Vec<Image> = match reference {
        // Only this shows another account's image once it is deprecated.
        Reference::Id(id) => {
            ec2.page("DescribeImages", json!({"ImageId": [id]}), None)
                .await?
                .0
        }
        Reference::Filters(_) => ec2.all("DescribeImages", &filters(reference, "")).await?,
    };
    let rank = |it: &Image| {
        (
            it.image_state == "available",
            it.creation_date.clone(),
            it.image_id.clone(),
        )
    };
    let lack = || {
        missing(
            ec2,
            "InvalidAMIID.NotFound",
            "image",
            std::slice::from_ref(reference),
        )
    };
    let image = images.into_iter().max_by_key(rank).ok_or_else(lack)?;
    let class = match image.image_state.as_str() {
        "available" => return Ok(image),
        "pending" | "transient" => ErrorClass::Busy,
        _ => ErrorClass::InvalidConfig,
    };
    let message = format!(
        "image {:.64} is {:.64} and not available",
        image.image_id, image.image_state
    );
    Err(CloudError::new(class, "InvalidAMIID.Unavailable", message))
}

/// Also makes the spec's zone that of its first subnet.
pub async fn subnets(ec2: &Client<'_>, spec: &mut Spec) -> CloudResult<()> {
    let mut zones = Vec::new();
    for interface in &mut spec.interfaces {
        let mut reference = interface.subnet.clone();
        if let (Reference::Filters(all), false) = (&mut reference, spec.zone.is_empty()) {
            all.push(("availability-zone".into(), vec![spec.zone.clone()]));
        }
        let found: Vec<Subnet> = ec2
            .all("DescribeSubnets", &filters(&reference, "subnet-id"))
            .await?;
        let lack = || missing(ec2, "InvalidSubnetID.NotFound", "subnet", &[reference]);
        let first = found
            .into_iter()
            .min_by_key(|it| it.subnet_id.clone())
            .ok_or_else(lack)?;
        interface.subnet = Reference::Id(first.subnet_id);
        zones.push(first.availability_zone);
    }
    spec.zone = zones.into_iter().next().unwrap_or_default();
    Ok(())
}

/// Filters may match nothing, as OpenShift's installer lists groups that not every cluster has.
async fn groups(ec2: &Client<'_>, references: &[Reference]) -> CloudResult<Vec<Reference>> {
    let lack = |references| missing(ec2, "InvalidGroup.NotFound", "security group", references);
    let mut ids = Vec::new();
    for reference in references {
        let found: Vec<Group> = ec2
            .all("DescribeSecurityGroups", &filters(reference, "group-id"))
            .await?;
        if found.is_empty() && reference.id().is_some() {
            return Err(lack(std::slice::from_ref(reference)));
        }
        ids.extend(found.into_iter().map(|it| it.group_id).sorted());
    }
    match ids.is_empty() {
        true => Err(lack(references)),
        false => Ok(ids.into_iter().unique().map(Reference::Id).collect()),
    }
}

async fn is_wavelength(ec2: &Client<'_>, zone: &Text) -> CloudResult<bool> {
    let zones: Vec<Zone> = ec2
        .all("DescribeAvailabilityZones", &[filter("zone-name", [zone])])
        .await?;
    Ok(zones
        .iter()
        .any(|it| it.zone_type.as_deref() == Some("wavelength-zone")))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InstanceType {
    v_cpu_info: Cpus,
    memory_info: Memory,
    processor_info: Option<Processor>,
    gpu_info: Option<Gpus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cpus {
    default_v_cpus: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Memory {
    size_in_mi_b: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Processor {
    supported_architectures: Set<Text>,
}

#[derive(Deserialize)]
struct Gpus {
    #[serde(default)]
    gpus: Set<Gpu>,
}

#[derive(Deserialize)]
struct Gpu {
    #[serde(default)]
    count: u32,
}

pub async fn capacity(ec2: &Client<'_>, name: &Text) -> CloudResult<Capacity> {
    let (types, _) = ec2
        .page(
            "DescribeInstanceTypes",
            json!({"InstanceType": [name]}),
            None,
        )
        .await?;
    let lack = || {
        invalid(
            "InvalidInstanceType",
            format!("EC2 has no instance type {name:?}"),
        )
    };
    let found: InstanceType = types.into_iter().next().ok_or_else(lack)?;
    let mut architectures = found
        .processor_info
        .into_iter()
        .flat_map(|it| it.supported_architectures.item);
    let gpus = found.gpu_info.into_iter().flat_map(|it| it.gpus.item);
    Ok(Capacity {
        cpus: found.v_cpu_info.default_v_cpus,
        memory_mib: found.memory_info.size_in_mi_b,
        gpus: gpus.map(|it| it.count).fold(0, u32::saturating_add),
        architecture: architectures.find_map(|it| match it.as_str() {
            "x86_64" => Some("amd64".into()),
            "arm64" => Some("arm64".into()),
            _ => None,
        }),
    })
}
