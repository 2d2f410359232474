//! What instances are made from: images, networks, resource groups and instance types.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::parameters::{Answer, Parameters, has_tags, invalid};
use super::{IMAGE, INSTANCE_TYPE, RESOURCE_GROUP, RESOURCE_GROUP_NAME, SECURITY_GROUP, VPC};

#[derive(Clone, Debug)]
pub struct Catalog {
    pub images: Vec<Image>,
    pub security_groups: Vec<SecurityGroup>,
    pub vswitches: Vec<VSwitch>,
    pub resource_groups: Vec<ResourceGroup>,
}

#[derive(Clone, Debug)]
pub struct Image {
    pub id: String,
    /// Otherwise it is still being created.
    pub available: bool,
    pub windows: bool,
    /// The parameter and value that a listing needs to show a community or Marketplace image.
    pub listed_by: Option<(&'static str, &'static str)>,
}

#[derive(Clone, Debug)]
pub struct SecurityGroup {
    pub id: String,
    pub vpc: String,
    pub resource_group: String,
    pub tags: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct VSwitch {
    pub id: String,
    pub vpc: String,
    /// A whole zone ID, or a letter to put after the caller's region.
    pub zone: String,
    pub tags: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct ResourceGroup {
    pub id: String,
    pub name: String,
}

impl Image {
    pub fn new(id: &str) -> Self {
        Self {
            id: id.into(),
            available: true,
            windows: false,
            listed_by: None,
        }
    }
}

impl SecurityGroup {
    /// In the first VPC and resource group, and tagged `Name` with its ID.
    pub fn new(id: &str) -> Self {
        Self {
            id: id.into(),
            vpc: VPC.into(),
            resource_group: RESOURCE_GROUP.into(),
            tags: [("Name".into(), id.into())].into(),
        }
    }
}

impl VSwitch {
    /// In the first VPC, and tagged `Name` with its ID.
    pub fn new(id: &str, zone: &str) -> Self {
        Self {
            id: id.into(),
            vpc: VPC.into(),
            zone: zone.into(),
            tags: [("Name".into(), id.into())].into(),
        }
    }

    pub(super) fn zone_in(&self, region: &str) -> String {
        match (
            self.zone.len(),
            region.ends_with(|c: char| c.is_ascii_digit()),
        ) {
            (1, true) => format!("{region}{}", self.zone),
            (1, false) => format!("{region}-{}", self.zone),
            _ => self.zone.clone(),
        }
    }
}

impl ResourceGroup {
    pub fn new(id: &str, name: &str) -> Self {
        Self {
            id: id.into(),
            name: name.into(),
        }
    }
}

impl Default for Catalog {
    fn default() -> Self {
        let vswitch = |zone| VSwitch::new(&format!("vsw-sim-{zone}"), zone);
        Self {
            images: vec![Image::new(IMAGE)],
            security_groups: vec![SecurityGroup::new(SECURITY_GROUP)],
            vswitches: ["a", "b", "c"].map(vswitch).into(),
            resource_groups: vec![ResourceGroup::new(RESOURCE_GROUP, RESOURCE_GROUP_NAME)],
        }
    }
}

impl Catalog {
    pub(super) fn describe_images(&self, parameters: &Parameters) -> Answer {
        let status = |image: &Image| {
            if image.available {
                "Available"
            } else {
                "Creating"
            }
        };
        let statuses = parameters.get("Status").unwrap_or("Available");
        let images = self.images.iter()
            .filter(|image| parameters.allows("ImageId", &image.id) && statuses.contains(status(image)))
            .filter(|image| image.listed_by.is_none_or(|(name, value)| parameters.get(name) == Some(value)))
            .map(|image| json!({"ImageId": image.id, "Status": status(image), "OSType": if image.windows { "windows" } else { "linux" }, "Size": 20}));
        page(parameters, "Image", "Images", 100, images.collect())
    }

    pub(super) fn describe_security_groups(&self, parameters: &Parameters) -> Answer {
        let ids = parameters.json_list("SecurityGroupIds", 100)?;
        let wanted = |group: &&SecurityGroup| {
            parameters.allows("SecurityGroupId", &group.id)
                && ids.as_ref().is_none_or(|ids| ids.contains(&group.id))
                && parameters.allows("VpcId", &group.vpc)
                && parameters.allows("ResourceGroupId", &group.resource_group)
                && has_tags(&group.tags, &parameters.tag_filters())
        };
        let groups = self.security_groups.iter().filter(wanted).map(|group| {
            json!({
                "SecurityGroupId": group.id,
                "VpcId": group.vpc,
                "ResourceGroupId": group.resource_group,
                "Tags": tags(&group.tags, "TagKey", "TagValue"),
            })
        });
        page(
            parameters,
            "SecurityGroup",
            "SecurityGroups",
            50,
            groups.collect(),
        )
    }

    pub(super) fn describe_vswitches(&self, region: &str, parameters: &Parameters) -> Answer {
        let wanted = |vswitch: &&VSwitch| {
            parameters.allows("VSwitchId", &vswitch.id)
                && parameters.allows("VpcId", &vswitch.vpc)
                && parameters.allows("ZoneId", &vswitch.zone_in(region))
                && has_tags(&vswitch.tags, &parameters.tag_filters())
        };
        let vswitches = self.vswitches.iter().filter(wanted).map(|vswitch| {
            json!({
                "VSwitchId": vswitch.id,
                "VpcId": vswitch.vpc,
                "ZoneId": vswitch.zone_in(region),
                "Status": "Available",
                "Tags": tags(&vswitch.tags, "Key", "Value"),
            })
        });
        page(parameters, "VSwitch", "VSwitches", 50, vswitches.collect())
    }

    /// The name filters match any part of a name.
    pub(super) fn list_resource_groups(&self, account: &str, parameters: &Parameters) -> Answer {
        let part = parameters
            .get("Name")
            .or(parameters.get("DisplayName"))
            .unwrap_or_default();
        let wanted = |group: &&ResourceGroup| {
            group.name.contains(part) && parameters.allows("ResourceGroupId", &group.id)
        };
        let groups = self.resource_groups.iter().filter(wanted).map(|ResourceGroup { id, name }| {
            json!({"Id": id, "Name": name, "DisplayName": name, "Status": "OK", "AccountId": account})
        });
        page(
            parameters,
            "ResourceGroup",
            "ResourceGroups",
            100,
            groups.collect(),
        )
    }
}

/// Any `ecs.<family>.<size>` exists whose family starts with `c`, `g` or `r`. As on ECS, those have
/// 2, 4 and 8 GiB for each vCPU, `gn` has a GPU, and a final `y` means Arm.
pub struct InstanceType<'a> {
    family: &'a str,
    cpus: u32,
    gib_per_cpu: u32,
}

impl<'a> InstanceType<'a> {
    pub fn parse(id: &'a str) -> Option<Self> {
        let (family, size) = id.strip_prefix("ecs.")?.split_once('.')?;
        let gib_per_cpu = match family.chars().next()? {
            'c' => 2,
            'g' => 4,
            'r' => 8,
            _ => return None,
        };
        let cpus = match size {
            "large" => 2,
            "xlarge" => 4,
            _ => 4 * u32::from(size.strip_suffix("xlarge")?.parse::<u8>().ok()?),
        };
        Some(Self {
            family,
            cpus,
            gib_per_cpu,
        })
    }

    /// vCPUs, GiB of memory and GPUs.
    pub fn size(&self) -> (u32, u32, u32) {
        let gpus = self.family.starts_with("gn").into();
        (self.cpus, self.cpus * self.gib_per_cpu, gpus)
    }
}

pub fn describe_instance_types(parameters: &Parameters) -> Value {
    let mut ids = parameters.list("InstanceTypes");
    if ids.is_empty() {
        ids.push(INSTANCE_TYPE);
    }
    let describe = |id| {
        let known = InstanceType::parse(id)?;
        let (family, (cpus, gib, gpus)) = (known.family, known.size());
        Some(json!({
            "InstanceTypeId": id,
            "InstanceTypeFamily": format!("ecs.{family}"),
            "CpuCoreCount": cpus,
            "MemorySize": f64::from(gib),
            "GPUAmount": gpus,
            "CpuArchitecture": if family.ends_with('y') { "ARM" } else { "X86" },
        }))
    };
    let types: Vec<_> = ids.into_iter().filter_map(describe).collect();
    json!({"InstanceTypes": {"InstanceType": types}, "NextToken": ""})
}

fn tags(tags: &BTreeMap<String, String>, key: &str, value: &str) -> Value {
    json!({"Tag": Vec::from_iter(tags.iter().map(|tag| json!({key: tag.0, value: tag.1})))})
}

/// One page, by number or by token. It holds ten unless more are asked for.
fn page(
    parameters: &Parameters,
    one: &str,
    many: &str,
    largest: usize,
    items: Vec<Value>,
) -> Answer {
    let size = parameters
        .number("MaxResults", 1..=100)?
        .or(parameters.number("PageSize", 1..=largest)?)
        .unwrap_or(10);
    let number = parameters.number("PageNumber", 1..=1_000_000)?.unwrap_or(1);
    let start: usize = match parameters.get("NextToken") {
        Some(token) => token
            .parse()
            .map_err(|_| invalid("NextToken", "is not one that was given out"))?,
        None => (number - 1) * size,
    };
    let (total, end) = (items.len(), start.saturating_add(size));
    Ok(json!({
        many: {one: Vec::from_iter(items.into_iter().skip(start).take(size))},
        "NextToken": if end < total { end.to_string() } else { String::new() },
        "TotalCount": total,
        "PageNumber": number,
        "PageSize": size,
    }))
}
