//! The images, networks and instance types that every account has.

use super::defaults::{IMAGE, SECURITY_GROUP, SUBNET, VPC, domain};
use super::filters::Filters;
use super::request::{Answer, Context, refuse};
use super::xml::{items, node, text};
use crate::sim::simulator::Refusal;

pub const ROOT_DEVICE: &str = "/dev/xvda";
/// With their states and when they were made.
const IMAGES: [(&str, &str, &str); 3] = [
    ("ami-sim-old", "available", "2024-01-01T00:00:00.000Z"),
    (IMAGE, "available", "2025-01-01T00:00:00.000Z"),
    ("ami-sim-pending", "pending", "2026-01-01T00:00:00.000Z"),
];
/// With what their zones add to the region.
const SUBNETS: [(&str, &str); 3] = [
    ("subnet-sim-b", "b"),
    (SUBNET, "a"),
    ("subnet-sim-w", WAVELENGTH),
];
const WAVELENGTH: &str = "-wl1-bos-wlz-1";
const GROUPS: [&str; 2] = [SECURITY_GROUP, "sg-sim-lb"];
/// With vCPUs, MiB, GPUs and the architecture.
const TYPES: [(&str, u32, u32, u32, &str); 7] = [
    ("c5.large", 2, 4096, 0, "x86_64"),
    ("m5.large", 2, 8192, 0, "x86_64"),
    ("m5.xlarge", 4, 16384, 0, "x86_64"),
    ("m6i.xlarge", 4, 16384, 0, "x86_64"),
    ("t2.large", 2, 8192, 0, "x86_64"),
    ("m6g.large", 2, 8192, 0, "arm64"),
    ("g4dn.12xlarge", 48, 196_608, 4, "x86_64"),
];

impl Context<'_> {
    pub fn check_image(&self, id: &str) -> Result<(), Refusal> {
        match self.images().find(|it| it.0 == id) {
            Some((_, "available", _)) => Ok(()),
            Some(_) => refuse(
                "InvalidAMIID.Unavailable",
                format!("AMI '{id}' is pending, and cannot be run"),
            ),
            None => refuse(
                "InvalidAMIID.NotFound",
                format!("The image id '[{id}]' does not exist"),
            ),
        }
    }

    pub fn check_type(&self, name: &str) -> Result<(), Refusal> {
        match TYPES.iter().any(|it| it.0 == name) {
            true => Ok(()),
            false => refuse(
                "InvalidParameterValue",
                format!("Invalid value '{name}' for InstanceType."),
            ),
        }
    }

    pub fn check_group(&self, id: &str) -> Result<(), Refusal> {
        match self.groups().any(|it| it == id) {
            true => Ok(()),
            false => refuse(
                "InvalidGroup.NotFound",
                format!("The security group '{id}' does not exist"),
            ),
        }
    }

    pub fn zone_of(&self, subnet: &str) -> Result<String, Refusal> {
        match self.subnets().find(|it| it.0 == subnet) {
            Some((_, zone)) => Ok(zone),
            None => refuse(
                "InvalidSubnetID.NotFound",
                format!("The subnet ID '{subnet}' does not exist"),
            ),
        }
    }

    fn aliases(&self, start: &'static str) -> impl Iterator<Item = &str> {
        let all = self.options.aliases.iter().map(String::as_str);
        all.filter(move |it| it.starts_with(start))
    }

    fn images(&self) -> impl Iterator<Item = (&str, &str, &str)> {
        let more = self
            .aliases("ami-")
            .map(|id| (id, "available", "2020-01-01T00:00:00.000Z"));
        more.chain(IMAGES)
    }

    fn subnets(&self) -> impl Iterator<Item = (&str, String)> {
        let all = self.aliases("subnet-").map(|id| (id, "a")).chain(SUBNETS);
        all.map(|(id, zone)| (id, [self.region, zone].concat()))
    }

    fn groups(&self) -> impl Iterator<Item = &str> {
        self.aliases("sg-").chain(GROUPS)
    }

    /// The values of a resource's tag `Name`.
    fn names(&self, id: &str) -> Vec<String> {
        let more = self
            .options
            .aliases
            .iter()
            .filter(|_| [SUBNET, SECURITY_GROUP].contains(&id));
        more.cloned().chain([id.into()]).collect()
    }

    pub fn describe_images(&self) -> Answer {
        let (filters, ids) = (
            Filters::of(self.form, &["name", "image-id"])?,
            self.form.list("ImageId", ""),
        );
        if let Some(id) = ids.iter().find(|id| self.images().all(|it| it.0 != **id)) {
            return refuse(
                "InvalidAMIID.NotFound",
                format!("The image id '[{id}]' does not exist"),
            );
        }
        let found = self.images().filter(|(id, ..)| {
            (ids.is_empty() || ids.contains(id)) && filters.pass(|_| vec![(*id).into()])
        });
        let show = |(id, state, made)| {
            [
                text("imageId", id),
                text("imageState", state),
                text("creationDate", made),
                text("rootDeviceName", ROOT_DEVICE),
            ]
            .concat()
        };
        Ok(items("imagesSet", found.map(show)))
    }

    pub fn describe_subnets(&self) -> Answer {
        let filters = Filters::of(
            self.form,
            &[
                "subnet-id",
                "vpc-id",
                "availability-zone",
                "availabilityZone",
            ],
        )?;
        let found = self.subnets().filter(|(id, zone)| {
            filters.pass(|name| match name {
                "availability-zone" | "availabilityZone" => vec![zone.clone()],
                other => self.common(id, other),
            })
        });
        let show = |(id, zone)| {
            [
                text("subnetId", id),
                text("vpcId", VPC),
                text("availabilityZone", zone),
            ]
            .concat()
        };
        Ok(items("subnetSet", found.map(show)))
    }

    pub fn describe_security_groups(&self) -> Answer {
        let filters = Filters::of(self.form, &["group-id", "group-name", "vpc-id"])?;
        let found = self
            .groups()
            .filter(|id| filters.pass(|name| self.common(id, name)));
        Ok(items(
            "securityGroupInfo",
            found.map(|id| text("groupId", id) + &text("vpcId", VPC)),
        ))
    }

    fn common(&self, id: &str, filter: &str) -> Vec<String> {
        match filter {
            "vpc-id" => vec![VPC.into()],
            "tag:Name" => self.names(id),
            tag if tag.starts_with("tag:") => Vec::new(),
            _ => vec![id.into()],
        }
    }

    pub fn describe_zones(&self) -> Answer {
        let filters = Filters::of(self.form, &["zone-name"])?;
        let zones = SUBNETS.iter().map(|(_, zone)| [self.region, zone].concat());
        let show = |zone: String| {
            let kind = if is_wavelength(&zone) {
                "wavelength-zone"
            } else {
                "availability-zone"
            };
            text("zoneName", zone) + &text("zoneType", kind)
        };
        Ok(items(
            "availabilityZoneInfo",
            zones
                .filter(|it| filters.pass(|_| vec![it.clone()]))
                .map(show),
        ))
    }

    pub fn describe_vpcs(&self) -> Answer {
        let is_asked = Filters::of(self.form, &["vpc-id"])?.pass(|_| vec![VPC.into()]);
        Ok(items(
            "vpcSet",
            is_asked.then(|| text("vpcId", VPC) + &text("dhcpOptionsId", "dopt-sim")),
        ))
    }

    pub fn describe_dhcp_options(&self) -> Answer {
        let is_asked =
            Filters::of(self.form, &["dhcp-options-id"])?.pass(|_| vec!["dopt-sim".into()]);
        let setting = |(key, value): (&str, String)| {
            text("key", key) + &items("valueSet", [text("value", value)])
        };
        let name = self
            .options
            .domain_name
            .clone()
            .unwrap_or_else(|| domain(self.region));
        let settings = [
            ("domain-name-servers", "AmazonProvidedDNS".into()),
            ("domain-name", name),
        ];
        let options = text("dhcpOptionsId", "dopt-sim")
            + &items("dhcpConfigurationSet", settings.map(setting));
        Ok(items("dhcpOptionsSet", is_asked.then_some(options)))
    }

    pub fn describe_instance_types(&self) -> Answer {
        let show = |name: &&str| {
            let Some((_, cpus, memory, gpus, architecture)) = TYPES.iter().find(|it| it.0 == *name)
            else {
                return refuse(
                    "InvalidInstanceType",
                    format!("The following supplied instance types do not exist: [{name}]"),
                );
            };
            let gpus = (*gpus > 0).then(|| node("gpuInfo", items("gpus", [text("count", gpus)])));
            Ok([
                text("instanceType", name),
                node("vCpuInfo", text("defaultVCpus", cpus)),
                node("memoryInfo", text("sizeInMiB", memory)),
                node(
                    "processorInfo",
                    items("supportedArchitectures", [(*architecture).into()]),
                ),
                gpus.unwrap_or_default(),
            ]
            .concat())
        };
        let found: Result<Vec<_>, _> = self
            .form
            .list("InstanceType", "")
            .iter()
            .map(show)
            .collect();
        Ok(items("instanceTypeSet", found?))
    }
}

pub fn is_wavelength(zone: &str) -> bool {
    zone.ends_with(WAVELENGTH)
}
