//! Turns a decoded providerSpec into a launch spec, within ECS's limits. Where a spec mixes
//! generations, lists are joined and the newer of two fields wins.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::config::{self, Config, Encryption, Preservation, ReferenceType, Tenancy};
use super::dialect::{self, CLUSTER_TAG_PREFIX};
use crate::api::openshift::provider::{Dialect, ROOT, fault};
use crate::model::{Fault, NAME_TAG, Sensitive, Tags, Text};
use crate::providers::alibaba::spec::{
    self, Billing, Disk, HostName, MAX_DATA_DISKS, MAX_TAGS, MAX_USER_DATA_BYTES, Network,
    Reference, Spec, UID_TAG,
};

/// What is left after the cluster, name and UID tags.
const ROOM_FOR_TAGS: usize = MAX_TAGS - 3;
/// The bandwidth that v1alpha1's `publicIp` stands for, in Mbit/s.
const PUBLIC_IP_BANDWIDTH: u32 = 100;

/// `faults` are those that decoding found.
pub fn spec(config: &Config, dialect: &Dialect, faults: Vec<Fault>) -> Result<Spec, Vec<Fault>> {
    let mut check = Checker {
        undecoded: faults.len(),
        faults,
    };
    if super::place(&config.region_id).is_none() {
        check.note("regionId", "must be a region ID such as cn-hangzhou");
    }
    let resource_group = check.reference("resourceGroup", config.resource_group.as_ref());
    if matches!(resource_group, Some(Reference::Tags(_))) {
        check.note("resourceGroup", "must be given by id or name, not by tags");
    }
    let spec = Spec {
        instance_type: check.required("instanceType", &config.instance_type),
        image_id: check.required("imageId", &config.image_id),
        resource_group: resource_group.or(by_id(&config.resource_group_id)),
        instance_name: check
            .name(
                "instanceName",
                &config.instance_name,
                spec::instance_name_problem,
            )
            .unwrap_or_default(),
        host_name: check
            .name("hostName", &config.host_name, spec::host_name_problem)
            .map_or(HostName::OfMachine, HostName::Fixed),
        description: config.description.clone(),
        tags: check.instance_tags(config, dialect),
        network: check.network(config, dialect),
        system_disk: system_disk(config),
        data_disks: check.data_disks(config),
        data_disks_named_after_machine: false,
        io_optimized: config.io_optimized.clone(),
        ram_role_name: config.ram_role_name.clone(),
        key_pair_name: config.key_pair_name.clone(),
        password: (!config.password.is_empty()).then(|| Sensitive::new(&config.password)),
        user_data: check.user_data(&config.user_data),
        security_enhancement_strategy: config.security_enhancement_strategy.clone(),
        deletion_protection: config.deletion_protection,
        tenancy: match config.tenancy {
            Some(Tenancy::Host) => "host".into(),
            None if !config.dedicated_host_id.is_empty() => Text::default(),
            Some(Tenancy::Default) | None => "default".into(),
        },
        dedicated_host_id: config.dedicated_host_id.clone(),
        affinity: config.affinity.clone(),
        billing: Billing {
            instance_charge_type: config.instance_charge_type.clone(),
            internet_charge_type: config.internet_charge_type.clone(),
            spot_strategy: config.spot_strategy.clone(),
            period: config.period,
            period_unit: config.period_unit.clone(),
            auto_renew: config.auto_renew,
            auto_renew_period: config.auto_renew_period,
        },
    };
    if check.faults.is_empty() {
        Ok(spec)
    } else {
        Err(check.faults)
    }
}

struct Checker {
    faults: Vec<Fault>,
    /// How many of the faults came from decoding.
    undecoded: usize,
}

impl Checker {
    /// A field that could not be decoded reads as empty, which is no second fault.
    fn note(&mut self, path: &str, problem: impl Into<String>) {
        let full = format!("{ROOT}.{path}");
        let mut earlier = self.faults.iter().take(self.undecoded);
        if !earlier.any(|known| known.field.eq_ignore_ascii_case(&full)) {
            self.faults.push(fault(path, problem));
        }
    }

    fn required(&mut self, path: &str, text: &str) -> Text {
        if text.trim().is_empty() {
            self.note(path, "is required");
        }
        text.trim().into()
    }

    fn name(
        &mut self,
        path: &str,
        name: &str,
        rule: fn(&str) -> Option<&'static str>,
    ) -> Option<Text> {
        let name = Some(name.trim()).filter(|name| !name.is_empty())?;
        if let Some(problem) = rule(name) {
            self.note(path, problem);
        }
        Some(name.into())
    }

    /// `None` if the reference is missing or wholly empty, as Go writes an unset one.
    fn reference(&mut self, path: &str, given: Option<&config::Reference>) -> Option<Reference> {
        let given = given?;
        let filled = [
            (!given.id.is_empty()).then_some(ReferenceType::Id),
            (!given.name.is_empty()).then_some(ReferenceType::Name),
            (!given.tags.is_empty()).then_some(ReferenceType::Tags),
        ];
        Some(
            match given.r#type.or(filled.into_iter().flatten().next())? {
                ReferenceType::Id => Reference::Id(self.required(&format!("{path}.id"), &given.id)),
                ReferenceType::Name => {
                    Reference::Name(self.required(&format!("{path}.name"), &given.name))
                }
                ReferenceType::Tags => {
                    let keyless = given.tags.iter().any(|tag| tag.key.is_empty());
                    if keyless || !(1..=MAX_TAGS).contains(&given.tags.len()) {
                        let problem = format!("must list 1 to {MAX_TAGS} tags, each with a key");
                        self.note(&format!("{path}.tags"), problem);
                    }
                    Reference::Tags(first_of_each_key(given.tags.iter()))
                }
            },
        )
    }

    fn network(&mut self, config: &Config, dialect: &Dialect) -> Network {
        let mut security_groups = Vec::from_iter(by_id(&config.security_group_id));
        for (index, group) in config.security_groups.iter().enumerate() {
            let path = format!("securityGroups[{index}]");
            match self.reference(&path, Some(group)) {
                Some(reference) => security_groups.push(reference),
                None => self.note(&path, "must have an id, a name or tags"),
            }
        }
        let v_switch = self.reference("vSwitch", config.v_switch.as_ref());
        let v_switch = v_switch.or(by_id(&config.v_switch_id));
        let (groups_path, switch_path) = match dialect {
            dialect::V1 => ("securityGroups", "vSwitch"),
            _ => ("securityGroupId", "vSwitchId"),
        };
        if security_groups.is_empty() && config.security_groups.is_empty() {
            self.note(groups_path, "is required");
        }
        // v1alpha1 also served the classic network, which has no vSwitches.
        if v_switch.is_none() && dialect != dialect::V1ALPHA1 {
            self.note(switch_path, "is required");
        }
        let unset = config::Bandwidth::default();
        let nested = config.bandwidth.as_ref().unwrap_or(&unset);
        let inbound = either(
            &nested.internet_max_bandwidth_in,
            &config.internet_max_bandwidth_in,
        );
        let outbound = either(
            &nested.internet_max_bandwidth_out,
            &config.internet_max_bandwidth_out,
        );
        let implied = if config.public_ip == Some(true) {
            PUBLIC_IP_BANDWIDTH
        } else {
            0
        };
        Network {
            vpc_id: config.vpc_id.trim().into(),
            zone_id: config.zone_id.trim().into(),
            v_switch,
            security_groups,
            private_ip_address: Text::default(),
            bandwidth_in: u32::try_from(inbound.max(0)).unwrap_or(u32::MAX),
            bandwidth_out: either(&outbound, &implied),
        }
    }

    fn instance_tags(&mut self, config: &Config, dialect: &Dialect) -> Tags {
        let is_users = |tag: &&config::Tag| {
            tag.key != NAME_TAG && tag.key != UID_TAG && !tag.key.starts_with(CLUSTER_TAG_PREFIX)
        };
        for (list, tags) in [("tag", &config.tag), ("tags", &config.tags)] {
            for (index, tag) in tags.iter().enumerate().filter(|(_, tag)| is_users(tag)) {
                if let Some(problem) = spec::tag_problem(&tag.key, &tag.value) {
                    self.note(&format!("{list}[{index}]"), problem);
                }
            }
        }
        let mut tags = first_of_each_key(config.tag.iter().chain(&config.tags).filter(is_users));
        if tags.len() > ROOM_FOR_TAGS {
            let problem = format!(
                "has {} tags; keep at most {ROOM_FOR_TAGS}, as ECS allows {MAX_TAGS} and drover adds 3",
                tags.len()
            );
            self.note(if config.tag.is_empty() { "tags" } else { "tag" }, problem);
        }
        // The extras give way, so that the UID tag does not break a spec that Go found room for.
        for &(key, value) in dialect.extra_tags {
            if tags.len() < ROOM_FOR_TAGS {
                tags.entry(key.into()).or_insert(value.into());
            }
        }
        tags
    }

    fn data_disks(&mut self, config: &Config) -> Vec<Disk> {
        let disks: Vec<Disk> = config
            .data_disk
            .iter()
            .chain(&config.data_disks)
            .map(disk)
            .collect();
        if disks.len() > MAX_DATA_DISKS {
            let path = if config.data_disk.is_empty() {
                "dataDisks"
            } else {
                "dataDisk"
            };
            self.note(path, format!("must list at most {MAX_DATA_DISKS} disks"));
        }
        disks
    }

    /// The field is meant to be base64, but people paste scripts.
    fn user_data(&mut self, text: &str) -> Option<Sensitive> {
        let bytes = BASE64_STANDARD
            .decode(text.trim())
            .unwrap_or_else(|_| text.into());
        if bytes.len() > MAX_USER_DATA_BYTES {
            self.note(
                "userData",
                format!("must be at most {MAX_USER_DATA_BYTES} bytes"),
            );
        }
        (!bytes.is_empty()).then(|| Sensitive::new(bytes))
    }
}

fn system_disk(config: &Config) -> Disk {
    let nested = config.system_disk.as_ref().map(disk).unwrap_or_default();
    Disk {
        name: either(&nested.name, &config.system_disk_disk_name),
        description: either(&nested.description, &config.system_disk_description),
        category: either(&nested.category, &config.system_disk_category),
        performance_level: either(
            &nested.performance_level,
            &config.system_disk_performance_level,
        ),
        size_gib: either(&nested.size_gib, &config.system_disk_size),
        encrypted: nested.encrypted,
        kms_key_id: nested.kms_key_id,
        ..Disk::default()
    }
}

fn disk(given: &config::Disk) -> Disk {
    let deleted = given
        .disk_preservation
        .map(|p| p == Preservation::DeleteWithInstance);
    Disk {
        name: either(&given.name, &given.disk_name),
        description: given.description.clone(),
        category: given.category.clone(),
        performance_level: given.performance_level.clone(),
        size_gib: given.size,
        snapshot_id: given.snapshot_id.clone(),
        device: given.device.clone(),
        encrypted: given.encrypted || given.disk_encryption == Some(Encryption::Encrypted),
        kms_key_id: given.kms_key_id.clone(),
        delete_with_instance: deleted.or(given.delete_with_instance),
    }
}

fn by_id(id: &str) -> Option<Reference> {
    (!id.trim().is_empty()).then(|| Reference::Id(id.trim().into()))
}

fn first_of_each_key<'a>(tags: impl DoubleEndedIterator<Item = &'a config::Tag>) -> Tags {
    let mut unique = Tags::new();
    unique.extend(tags.rev().map(|tag| (tag.key.clone(), tag.value.clone())));
    unique
}

/// `preferred`, unless it is the zero value.
fn either<T: Clone + Default + PartialEq>(preferred: &T, other: &T) -> T {
    if *preferred == T::default() {
        other
    } else {
        preferred
    }
    .clone()
}
