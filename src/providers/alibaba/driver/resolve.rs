//! Checks what a launch spec refers to, and replaces names and tags by IDs. Where several match,
//! the choice does not depend on the order of the reply, so a resent create stays the same.

use itertools::Itertools;
use serde::Deserialize;
use serde_json::json;

use super::client::Client;
use super::errors::lacks;
use super::product::Product;
use crate::cloud::errors::invalid;
use crate::cloud::form::{Parameters, tag_list};
use crate::model::{Action, CloudError, CloudResult, ErrorClass, Text};
use crate::providers::alibaba::spec::{HostName, Network, Reference, Spec};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Image {
    image_id: Text,
    status: Text,
    #[serde(rename = "OSType")]
    os_type: Option<Text>,
}

/// A resource group, a security group or a vSwitch.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Resource {
    #[serde(alias = "SecurityGroupId", alias = "VSwitchId")]
    id: Text,
    #[serde(alias = "SecurityGroupName", alias = "VSwitchName")]
    name: Option<Text>,
    display_name: Option<Text>,
    zone_id: Option<Text>,
    resource_group_id: Option<Text>,
}

/// The action that lists a kind of resource, and its name in parameters and in messages.
type Kind = (Action, &'static str, &'static str);

const IMAGE: Kind = ("DescribeImages", "Image", "image");
const RESOURCE_GROUP: Kind = ("ListResourceGroups", "ResourceGroup", "resource group");
const SECURITY_GROUP: Kind = ("DescribeSecurityGroups", "SecurityGroup", "security group");
const V_SWITCH: Kind = ("DescribeVSwitches", "VSwitch", "vSwitch");

pub async fn spec(ecs: &Client<'_>, spec: &Spec) -> CloudResult<Spec> {
    let mut resolved = spec.clone();
    let os = image(ecs, &spec.image_id).await?.os_type;
    let is_windows = os.is_some_and(|os| os.eq_ignore_ascii_case("windows"));
    if is_windows && spec.host_name == HostName::OfMachine {
        resolved.host_name = HostName::OfWindowsMachine;
    }
    let mut group = Text::default();
    if let Some(reference) = &mut resolved.resource_group {
        group = resource_group(ecs, reference, &spec.network).await?;
        *reference = Reference::Id(group.clone());
    }
    let (network, mut ids) = (&mut resolved.network, Vec::new());
    for reference in &network.security_groups {
        let found = matching(ecs, SECURITY_GROUP, reference, &network.vpc_id, &group).await?;
        ids.extend(found.into_iter().map(|it| it.id).sorted());
    }
    network.security_groups = ids.into_iter().unique().map(Reference::Id).collect();
    if let Some(reference) = &network.v_switch {
        let found = matching(ecs, V_SWITCH, reference, &network.vpc_id, "").await?;
        let rank = |it: &Resource| (it.zone_id.as_ref() != Some(&network.zone_id), it.id.clone());
        if let Some(best) = found.into_iter().min_by_key(rank) {
            network.v_switch = Some(Reference::Id(best.id));
            if best.zone_id.is_some_and(|zone| zone != network.zone_id) {
                network.zone_id = Text::default();
            }
        }
    }
    Ok(resolved)
}

async fn image(ecs: &Client<'_>, id: &Text) -> CloudResult<Image> {
    let mut images = Vec::<Image>::new();
    // ECS lists unready, community and Marketplace images only when asked for that kind.
    for kind in [
        json!({}),
        json!({"Status": "Creating,Waiting,UnAvailable,CreateFailed,Deprecated"}),
        json!({"ImageOwnerAlias": "others", "IsPublic": true}),
        json!({"ImageOwnerAlias": "marketplace"}),
    ] {
        if images.is_empty() {
            let filter = Parameters::from(kind).with(json!({"ImageId": id, "ShowExpired": true}));
            images = ecs.all(IMAGE.0, filter).await?;
        }
    }
    let Some(image) = images.into_iter().find(|image| image.image_id == *id) else {
        return missing(ecs, IMAGE, &Reference::Id(id.clone()), "").await;
    };
    let class = match image.status.as_str() {
        "Available" => return Ok(image),
        "Creating" | "Waiting" => ErrorClass::Busy,
        _ => ErrorClass::InvalidConfig,
    };
    let message = format!("image {id:?} is {:?} and not Available", image.status);
    Err(CloudError::new(class, "IncorrectImageStatus", message))
}

/// One given by ID is left for ECS to check.
async fn resource_group(
    ecs: &Client<'_>,
    reference: &Reference,
    network: &Network,
) -> CloudResult<Text> {
    let name = match reference {
        Reference::Id(id) => return Ok(id.clone()),
        Reference::Name(name) => name,
        Reference::Tags(_) => return missing(ecs, RESOURCE_GROUP, reference, "").await,
    };
    let listing = ecs.all::<Resource>(RESOURCE_GROUP.0, json!({}));
    let listed = ecs.if_permitted(RESOURCE_GROUP.0, listing).await?;
    // Every account has a default group, so an empty list is a refusal too.
    let Some(mut groups) = listed.filter(|groups| !groups.is_empty()) else {
        let inferred = installers_group(ecs, name, network).await;
        return inferred.inspect_err(|_| ecs.denials.forget());
    };
    let name = Some(name.clone());
    groups.retain(|it| it.name == name || it.display_name == name);
    match groups.iter().min_by_key(|it| (it.name != name, &it.id)) {
        Some(best) => Ok(best.id.clone()),
        None => missing(ecs, RESOURCE_GROUP, reference, "").await,
    }
}

/// OpenShift's installer makes the group `<cluster ID>-rg`, and in it the security groups that
/// have the cluster's tag. No other name is guessed at, or a VM could land where it was not sent.
async fn installers_group(ecs: &Client<'_>, name: &str, network: &Network) -> CloudResult<Text> {
    let tag =
        (name.strip_suffix("-rg")).map(|id| Text::from(format!("kubernetes.io/cluster/{id}")));
    let is_clusters = |reference: &&Reference| match (reference, &tag) {
        (Reference::Tags(tags), Some(tag)) => tags.contains_key(tag),
        _ => false,
    };
    let mut groups = Vec::new();
    for reference in network.security_groups.iter().filter(is_clusters) {
        let found = matching(ecs, SECURITY_GROUP, reference, &network.vpc_id, "").await?;
        groups.extend(found.into_iter().map(|it| it.resource_group_id));
    }
    let only = groups.into_iter().all_equal_value().ok().flatten();
    only.filter(|id| !id.is_empty()).ok_or_else(|| {
        let problem = format!("resourceGroup {name:?} is not given by ID");
        lacks("ram:ListResourceGroups", &problem)
    })
}

/// At least one. A name or tags are sought only in the VPC and the resource group, unless empty.
async fn matching(
    ecs: &Client<'_>,
    kind @ (action, stem, _): Kind,
    reference: &Reference,
    vpc: &str,
    group: &str,
) -> CloudResult<Vec<Resource>> {
    let mut filter = Parameters::from(match reference {
        Reference::Id(id) => json!({format!("{stem}Id"): id}),
        Reference::Name(name) => json!({format!("{stem}Name"): name}),
        Reference::Tags(tags) => json!({"Tag": tag_list(tags)}),
    });
    let mut within = String::new();
    for (parameter, noun, id) in [
        ("VpcId", "VPC", vpc),
        ("ResourceGroupId", "resource group", group),
    ] {
        if !id.is_empty() && !matches!(reference, Reference::Id(_)) {
            filter = filter.with(json!({parameter: id}));
            within += &format!(" in {noun} {id:?}");
        }
    }
    let mut found: Vec<Resource> = ecs.all(action, filter).await?;
    // The cloud's name filters also match longer names.
    found.retain(|it| match reference {
        Reference::Id(id) => it.id == *id,
        Reference::Name(name) => it.name.as_ref() == Some(name),
        Reference::Tags(_) => true,
    });
    match found.is_empty() {
        true => missing(ecs, kind, reference, &within).await,
        false => Ok(found),
    }
}

/// A caller without permission also finds nothing, and that must not fail a Machine.
async fn missing<T>(
    ecs: &Client<'_>,
    kind @ (action, stem, noun): Kind,
    reference: &Reference,
    within: &str,
) -> CloudResult<T> {
    if Product::of(action) == Product::Ecs {
        ecs.check_permission(action).await?;
    }
    ecs.check_permission("DescribeInstances").await?;
    let which = match reference {
        Reference::Id(id) => format!("{id:?}"),
        Reference::Name(name) => format!("named {name:?}"),
        Reference::Tags(tags) => format!("tagged {tags:?}"),
    };
    let region = ecs.gateway.region;
    // As in the codes with which ECS itself would refuse the create.
    let id = if kind == RESOURCE_GROUP { "" } else { "Id" };
    let message = format!("this account has no {noun} {which}{within} in region {region}");
    Err(invalid(&format!("Invalid{stem}{id}.NotFound"), message))
}
