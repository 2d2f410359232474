//! What is looked up once for all the Machines that share a spec. It changes nothing.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::client::Arm;
use super::errors::invalid;
use super::kind::{COMPUTE, NETWORK};
use super::sizes::{self, Sizes};
use super::wire::Link;
use crate::cloud::errors::optional;
use crate::model::{Action, CloudError, CloudResult, Text};
use crate::providers::azure::spec::{Grouping, Image, Network, Plan, Spec, Terms};

#[derive(Deserialize)]
struct Found<T> {
    id: Text,
    #[serde(default)]
    name: Text,
    #[serde(default)]
    properties: T,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Subnet {
    address_prefix: Text,
    address_prefixes: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Balancer {
    backend_address_pools: Vec<Link>,
    inbound_nat_rules: Vec<Link>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Offer {
    plan: Option<Plan>,
}

pub async fn spec(arm: &Arm<'_>, spec: &Spec, sizes: &Sizes) -> CloudResult<Spec> {
    let mut spec = spec.clone();
    if arm.endpoints.is_stack_hub {
        for_stack_hub(&mut spec)?;
    }
    network(arm, &mut spec.network).await?;
    if spec.checks_size {
        size(arm, &mut spec, sizes).await?;
    }
    if let (Terms::Unknown, Image::Urn(urn)) = (&spec.terms, &spec.image) {
        spec.terms = image(arm, urn)
            .await?
            .properties
            .plan
            .map_or(Terms::None, Terms::ToAccept);
    }
    for disk in &mut spec.data_disks {
        if let Some(Image::Urn(urn)) = &disk.image {
            disk.image = Some(Image::Id(image(arm, urn).await?.id));
        }
    }
    Ok(spec)
}

/// It has no identities and no accelerated networking, and the Go controller drops both.
fn for_stack_hub(spec: &mut Spec) -> CloudResult<()> {
    (spec.identity, spec.network.is_accelerated) = (Text::default(), None);
    if spec
        .diagnostics
        .as_ref()
        .is_some_and(|it| it.storage_uri.is_empty())
    {
        return Err(invalid(
            "diagnostics.boot must be CustomerManaged on Azure Stack Hub",
        ));
    } else if spec
        .data_disks
        .iter()
        .any(|it| !it.encryption_set.is_empty())
    {
        return Err(invalid(
            "Azure Stack Hub has no diskEncryptionSet; leave it out of dataDisks",
        ));
    }
    Ok(())
}

async fn size(arm: &Arm<'_>, spec: &mut Spec, sizes: &Sizes) -> CloudResult<()> {
    let size = arm
        .denials
        .if_permitted(sizes::LIST, sizes.get(arm, &spec.size))
        .await?;
    if let Grouping::Own { fault_domains, .. } = &mut spec.grouping {
        match size.as_ref().is_some_and(|it| !it.has_zones) {
            true => *fault_domains = sizes.fault_domains(arm).await?,
            false => spec.grouping = Grouping::None,
        }
    }
    let Some(size) = size else { return Ok(()) };
    if spec.network.is_accelerated == Some(true) && !size.can_accelerate {
        let problem = format!(
            "vmSize {} has no acceleratedNetworking; turn that off, or choose another size",
            size.name
        );
        // Another size may do.
        return Err(CloudError {
            unavailable: true,
            ..invalid(problem)
        });
    }
    spec.size = size.name;
    Ok(())
}

async fn network(arm: &Arm<'_>, network: &mut Network) -> CloudResult<()> {
    // OpenShift's controller looks in the Secret's group, whichever the VM is in.
    let groups = [&*network.group, &arm.credentials.group, arm.group];
    let group = groups
        .into_iter()
        .find(|it| !it.is_empty())
        .unwrap_or_default();
    let Network { vnet, subnet, .. } = &network;
    let networks = "providers/Microsoft.Network/virtualNetworks";
    let path = arm.path(&["resourceGroups", group, networks, vnet, "subnets", subnet])?;
    let missing = format!(
        "subnet {subnet:?} of virtual network {vnet:?} does not exist in resource group {group:?}"
    );
    let subnet: Found<Subnet> = read(arm, "subnets.get", arm.url(&path, NETWORK), missing).await?;
    let Subnet {
        address_prefix,
        address_prefixes,
    } = &subnet.properties;
    network.has_ipv6 &= address_prefixes
        .iter()
        .chain([address_prefix])
        .any(|it| it.contains(':'));
    network.resolved.subnet = subnet.id;

    let balancers = [
        (
            "publicLoadBalancer",
            &network.public_balancer,
            network.nat_rule,
        ),
        ("internalLoadBalancer", &network.internal_balancer, None),
    ];
    network.resolved.pools.clear();
    for (field, name, rule) in balancers
        .into_iter()
        .filter(|(_, name, _)| !name.is_empty())
    {
        let url = arm.url(&arm.id("Microsoft.Network/loadBalancers", name)?, NETWORK);
        let missing = format!(
            "{field} {name:?} does not exist in resource group {:?}",
            arm.group
        );
        let balancer = read::<Found<Balancer>>(arm, "loadBalancers.get", url, missing)
            .await?
            .properties;
        network.resolved.pools.extend(
            balancer
                .backend_address_pools
                .iter()
                .map(|it| Text::from(&it.id)),
        );
        if let Some(position) = rule {
            let rules = &balancer.inbound_nat_rules;
            let problem = || {
                invalid(format!(
                    "natRule must be below {}, the number of {name:?}'s NAT rules",
                    rules.len()
                ))
            };
            network.resolved.nat_rule = Some(Text::from(
                &rules.get(position as usize).ok_or_else(problem)?.id,
            ));
        }
    }
    Ok(())
}

/// Only a create takes the version `latest`.
async fn image(arm: &Arm<'_>, urn: &[Text; 4]) -> CloudResult<Found<Offer>> {
    let [publisher, offer, sku, version] = urn;
    let missing = format!(
        "image {publisher}:{offer}:{sku}:{version} does not exist in {}",
        arm.location
    );
    let url = |last: &[&str]| {
        let (locations, offers) = (
            "providers/Microsoft.Compute/locations",
            "artifacttypes/vmimage/offers",
        );
        let steps = [
            locations,
            arm.location,
            "publishers",
            publisher,
            offers,
            offer,
            "skus",
            sku,
            "versions",
        ];
        Ok::<_, CloudError>(arm.url(&arm.path(&[&steps, last].concat())?, COMPUTE))
    };
    let mut version = version.clone();
    if version.eq_ignore_ascii_case("latest") {
        let all: Vec<Found<Offer>> = read(arm, "images.list", url(&[])?, missing.clone()).await?;
        let numbers =
            |name: &Text| Vec::from_iter(name.split('.').map(|it| it.parse::<u64>().ok()));
        version = all
            .into_iter()
            .map(|it| it.name)
            .max_by_key(numbers)
            .ok_or_else(|| invalid(&missing))?;
    }
    read(arm, "images.get", url(&[&version])?, missing).await
}

async fn read<T: DeserializeOwned>(
    arm: &Arm<'_>,
    action: Action,
    url: url::Url,
    missing: String,
) -> CloudResult<T> {
    optional(arm.request(action, url).read().await)?.ok_or_else(|| invalid(missing))
}
