//! Checks what a launch spec refers to, and replaces names and tags by IDs. Where several match,
//! the choice does not depend on the order of the reply, so a resent create stays the same.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::action::{
    DESCRIBE_IMAGES, DESCRIBE_INSTANCES, DESCRIBE_SECURITY_GROUPS, DESCRIBE_V_SWITCHES,
    LIST_RESOURCE_GROUPS, Product,
};
use super::ecs::Caller;
use super::errors::invalid;
use super::parameters::Parameters;
use super::wire::Page;
use crate::cloud::http::unreadable;
use crate::model::{Action, CloudError, ErrorClass, Text};
use crate::providers::alibaba::spec::{HostName, Network, Reference, Spec};

/// The largest page that all of these calls allow.
const PAGE_SIZE: usize = 50;
const MAX_PAGES: usize = 20;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Image {
    image_id: Text,
    status: Text,
    #[serde(rename = "OSType")]
    os_type: Option<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ResourceGroup {
    id: Text,
    name: Option<Text>,
    display_name: Option<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SecurityGroup {
    security_group_id: Text,
    security_group_name: Option<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct VSwitch {
    v_switch_id: Text,
    v_switch_name: Option<Text>,
    zone_id: Option<Text>,
}

impl Caller<'_> {
    pub async fn resolve(&self, spec: &Spec) -> Result<Spec, CloudError> {
        let os = self.image(&spec.image_id).await?.os_type;
        let is_windows = os.is_some_and(|os| os.eq_ignore_ascii_case("windows"));
        let host_name = match &spec.host_name {
            HostName::OfMachine if is_windows => HostName::OfWindowsMachine,
            other => other.clone(),
        };
        let resource_group = match &spec.resource_group {
            Some(reference) => Some(self.resource_group(reference).await?),
            None => None,
        };
        let mut network = Network {
            security_groups: Vec::new(),
            ..spec.network.clone()
        };
        for reference in &spec.network.security_groups {
            for id in self
                .security_groups(reference, &network.vpc_id, resource_group.as_ref())
                .await?
            {
                let group = Reference::Id(id);
                if !network.security_groups.contains(&group) {
                    network.security_groups.push(group);
                }
            }
        }
        if let Some(reference) = &spec.network.v_switch {
            let v_switch = self.v_switch(reference, &network).await?;
            network.v_switch = Some(Reference::Id(v_switch.v_switch_id));
            if v_switch.zone_id.is_some_and(|zone| zone != network.zone_id) {
                network.zone_id = Text::default();
            }
        }
        Ok(Spec {
            resource_group: resource_group.map(Reference::Id),
            network,
            host_name,
            ..spec.clone()
        })
    }

    async fn image(&self, id: &Text) -> Result<Image, CloudError> {
        let filter = self
            .in_region()
            .with("ImageId", id)
            .with("ShowExpired", true);
        // ECS lists unready, community and Marketplace images only when asked for that kind.
        let unready = "Creating,Waiting,UnAvailable,CreateFailed,Deprecated";
        let from = |source| filter.clone().with("ImageOwnerAlias", source);
        let mut images = Vec::<Image>::new();
        for filter in [
            filter.clone(),
            filter.clone().with("Status", unready),
            from("others").with("IsPublic", true),
            from("marketplace"),
        ] {
            if images.is_empty() {
                images = self.look_up(DESCRIBE_IMAGES, filter).await?;
            }
        }
        let Some(image) = images.into_iter().find(|image| image.image_id == *id) else {
            let what = describe("image", &Reference::Id(id.clone()));
            return Err(self
                .missing(DESCRIBE_IMAGES, "InvalidImageId.NotFound", what)
                .await);
        };
        let class = match image.status.as_str() {
            "Available" => return Ok(image),
            "Creating" | "Waiting" => ErrorClass::Busy,
            _ => ErrorClass::InvalidConfig,
        };
        let message = format!("image {id:?} is {:?} and not Available", image.status);
        Err(CloudError::new(class, "IncorrectImageStatus", message))
    }

    /// One given by ID is left for ECS to check, as listing them takes a further permission.
    async fn resource_group(&self, reference: &Reference) -> Result<Text, CloudError> {
        let found = match reference {
            Reference::Id(id) => Some(id.clone()),
            Reference::Name(name) => {
                let groups: Vec<ResourceGroup> = self
                    .look_up(LIST_RESOURCE_GROUPS, Parameters::default())
                    .await?;
                let is_it = |candidate: &Option<Text>| candidate.as_ref() == Some(name);
                let named = groups
                    .into_iter()
                    .filter(|group| is_it(&group.name) || is_it(&group.display_name));
                let best = named.min_by_key(|group| (!is_it(&group.name), group.id.clone()));
                best.map(|group| group.id)
            }
            Reference::Tags(_) => None,
        };
        match found {
            Some(id) => Ok(id),
            None => {
                let what = describe("resource group", reference);
                Err(self
                    .missing(LIST_RESOURCE_GROUPS, "InvalidResourceGroup.NotFound", what)
                    .await)
            }
        }
    }

    async fn security_groups(
        &self,
        reference: &Reference,
        vpc: &Text,
        resource_group: Option<&Text>,
    ) -> Result<Vec<Text>, CloudError> {
        let mut filter = self.filter("SecurityGroup", reference, vpc);
        let mut what = describe("security group", reference) + &within(reference, "VPC", vpc);
        if let (Reference::Name(_) | Reference::Tags(_), Some(group)) = (reference, resource_group)
        {
            filter = filter.with("ResourceGroupId", group);
            what += &within(reference, "resource group", group);
        }
        let groups: Vec<SecurityGroup> = self.look_up(DESCRIBE_SECURITY_GROUPS, filter).await?;
        let groups = groups.into_iter().filter(|group| {
            fits(
                reference,
                &group.security_group_id,
                group.security_group_name.as_ref(),
            )
        });
        let mut ids: Vec<Text> = groups.map(|group| group.security_group_id).collect();
        if ids.is_empty() {
            return Err(self
                .missing(
                    DESCRIBE_SECURITY_GROUPS,
                    "InvalidSecurityGroupId.NotFound",
                    what,
                )
                .await);
        }
        ids.sort();
        Ok(ids)
    }

    async fn v_switch(
        &self,
        reference: &Reference,
        network: &Network,
    ) -> Result<VSwitch, CloudError> {
        let filter = self.filter("VSwitch", reference, &network.vpc_id);
        let found: Vec<VSwitch> = self.look_up(DESCRIBE_V_SWITCHES, filter).await?;
        let best = found
            .into_iter()
            .filter(|one| fits(reference, &one.v_switch_id, one.v_switch_name.as_ref()))
            .min_by_key(|one| {
                (
                    one.zone_id.as_ref() != Some(&network.zone_id),
                    one.v_switch_id.clone(),
                )
            });
        match best {
            Some(v_switch) => Ok(v_switch),
            None => {
                let what =
                    describe("vSwitch", reference) + &within(reference, "VPC", &network.vpc_id);
                Err(self
                    .missing(DESCRIBE_V_SWITCHES, "InvalidVSwitchId.NotFound", what)
                    .await)
            }
        }
    }

    fn filter(&self, kind: &str, reference: &Reference, vpc: &Text) -> Parameters {
        let filter = self.in_region();
        match reference {
            Reference::Id(id) => filter.with(format!("{kind}Id"), id),
            Reference::Name(name) => filter
                .with(format!("{kind}Name"), name)
                .with_any("VpcId", vpc),
            Reference::Tags(tags) => filter.with_tags(tags).with_any("VpcId", vpc),
        }
    }

    async fn look_up<T: DeserializeOwned>(
        &self,
        action: Action,
        filter: Parameters,
    ) -> Result<Vec<T>, CloudError> {
        // That action is losing its page numbers, and the others have no tokens.
        let by_token = action == DESCRIBE_SECURITY_GROUPS;
        let (mut all, mut token) = (Vec::new(), None);
        for number in 1..=MAX_PAGES {
            let parameters = match by_token {
                true => filter
                    .clone()
                    .with("MaxResults", PAGE_SIZE)
                    .with_some("NextToken", token),
                false => filter
                    .clone()
                    .with("PageSize", PAGE_SIZE)
                    .with("PageNumber", number),
            };
            let page: Page<T> = self.send(action, &parameters).await?;
            token = page.next_token.filter(|next| !next.is_empty());
            let is_last = if by_token {
                token.is_none()
            } else {
                page.list.items.len() < PAGE_SIZE
            };
            all.extend(page.list.items);
            if is_last {
                return Ok(all);
            }
        }
        Err(unreadable(format!(
            "to {action} goes on for over {MAX_PAGES} pages"
        )))
    }

    /// A caller without permission also finds nothing, and that must not fail a Machine.
    async fn missing(&self, action: Action, code: &str, what: String) -> CloudError {
        let checks = async {
            if Product::of(action) == Product::Ecs {
                self.check_permission(action).await?;
            }
            self.check_permission(DESCRIBE_INSTANCES).await
        };
        let message = format!("this account has no {what} in region {}", self.region());
        checks.await.err().unwrap_or_else(|| invalid(code, message))
    }
}

/// The cloud's name filters also match longer names.
fn fits(reference: &Reference, id: &Text, name: Option<&Text>) -> bool {
    match reference {
        Reference::Id(wanted) => id == wanted,
        Reference::Name(wanted) => name == Some(wanted),
        Reference::Tags(_) => true,
    }
}

fn describe(kind: &str, reference: &Reference) -> String {
    match reference {
        Reference::Id(id) => format!("{kind} {id:?}"),
        Reference::Name(name) => format!("{kind} named {name:?}"),
        Reference::Tags(tags) => format!("{kind} tagged {tags:?}"),
    }
}

fn within(reference: &Reference, kind: &str, id: &str) -> String {
    match reference {
        Reference::Name(_) | Reference::Tags(_) if !id.is_empty() => format!(" in {kind} {id:?}"),
        _ => String::new(),
    }
}
