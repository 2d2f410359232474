//! Turns a decoded providerSpec into a launch spec, within ECS's limits. Where a spec mixes
//! generations, lists are joined and the newer of two fields wins.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::config::{self, Config, Encryption, Preservation, ReferenceType, Tenancy};
use super::dialect::{self, CLUSTER_TAG_PREFIX};
use crate::api::check::Check;
use crate::api::openshift::provider::Dialect;
use crate::model::{NAME_TAG, Sensitive, Tags, Text};
use crate::providers::alibaba::spec::{
    self, Billing, Disk, HostName, MAX_DATA_DISKS, MAX_TAGS, MAX_USER_DATA_BYTES, Network,
    Reference, Spec, UID_TAG,
};

/// What is left after the cluster, name and UID tags.
const ROOM_FOR_TAGS: usize = MAX_TAGS - 3;
/// The bandwidth that v1alpha1's `publicIp` stands for, in Mbit/s.
const PUBLIC_IP_BANDWIDTH: u32 = 100;

pub fn spec(config: Config, dialect: &Dialect, check: &mut Check) -> Spec {
    let problem = "must be a region ID such as cn-hangzhou";
    check.refuse(
        "regionId",
        spec::place(&config.region_id).is_none(),
        problem,
    );
    let group = check.within("resourceGroup", |it| {
        reference(it, config.resource_group.as_ref()?)
    });
    let by_tags = matches!(group, Some(Reference::Tags(_)));
    check.refuse(
        "resourceGroup",
        by_tags,
        "must be given by id or name, not by tags",
    );
    let instance_type = check.require("instanceType", &config.instance_type);
    let image_id = check.require("imageId", &config.image_id);
    let given = |name: &Text| Some(Text::new(name.trim())).filter(|it| !it.is_empty());
    let (name, host) = (given(&config.instance_name), given(&config.host_name));
    check.note(
        "instanceName",
        name.as_deref().and_then(spec::instance_name_problem),
    );
    check.note(
        "hostName",
        host.as_deref().and_then(spec::host_name_problem),
    );
    Spec {
        instance_type,
        image_id,
        resource_group: group.or(Reference::by_id(&config.resource_group_id)),
        instance_name: name.unwrap_or_default(),
        host_name: host.map_or(HostName::OfMachine, HostName::Fixed),
        tags: instance_tags(&config, dialect, check),
        network: network(&config, dialect, check),
        system_disk: system_disk(&config),
        data_disks: data_disks(&config, check),
        data_disks_named_after_machine: false,
        description: config.description,
        io_optimized: config.io_optimized,
        ram_role_name: config.ram_role_name,
        key_pair_name: config.key_pair_name,
        password: (!config.password.is_empty()).then(|| Sensitive::new(&config.password)),
        user_data: user_data(&config.user_data, check),
        security_enhancement_strategy: config.security_enhancement_strategy,
        deletion_protection: config.deletion_protection,
        tenancy: match config.tenancy {
            Some(Tenancy::Host) => "host".into(),
            None if !config.dedicated_host_id.is_empty() => Text::default(),
            Some(Tenancy::Default) | None => "default".into(),
        },
        dedicated_host_id: config.dedicated_host_id,
        affinity: config.affinity,
        billing: Billing {
            instance_charge_type: config.instance_charge_type,
            internet_charge_type: config.internet_charge_type,
            spot_strategy: config.spot_strategy,
            period: config.period,
            period_unit: config.period_unit,
            auto_renew: config.auto_renew,
            auto_renew_period: config.auto_renew_period,
        },
    }
}

/// `None` if the reference is wholly empty, as Go writes an unset one.
fn reference(check: &mut Check, given: &config::Reference) -> Option<Reference> {
    let filled = [
        (!given.id.is_empty()).then_some(ReferenceType::Id),
        (!given.name.is_empty()).then_some(ReferenceType::Name),
        (!given.tags.is_empty()).then_some(ReferenceType::Tags),
    ];
    let kind = given.r#type.or(filled.into_iter().flatten().next())?;
    Some(match kind {
        ReferenceType::Id => Reference::Id(check.require("id", &given.id)),
        ReferenceType::Name => Reference::Name(check.require("name", &given.name)),
        ReferenceType::Tags => {
            let keyless = given.tags.iter().any(|tag| tag.key.is_empty());
            let problem = format!("must list 1 to {MAX_TAGS} tags, each with a key");
            check.refuse(
                "tags",
                keyless || !(1..=MAX_TAGS).contains(&given.tags.len()),
                problem,
            );
            Reference::Tags(first_of_each_key(given.tags.iter()))
        }
    })
}

fn network(config: &Config, dialect: &Dialect, check: &mut Check) -> Network {
    let listed = check.each("securityGroups", &config.security_groups, |check, group| {
        let found = reference(check, group);
        check.refuse("", found.is_none(), "must have an id, a name or tags");
        found
    });
    let flat = Reference::by_id(&config.security_group_id);
    let v_switch = check.within("vSwitch", |it| reference(it, config.v_switch.as_ref()?));
    let v_switch = v_switch.or(Reference::by_id(&config.v_switch_id));
    let (groups_path, switch_path) = match dialect {
        dialect::V1 => ("securityGroups", "vSwitch"),
        _ => ("securityGroupId", "vSwitchId"),
    };
    check.refuse(
        groups_path,
        flat.is_none() && listed.is_empty(),
        "is required",
    );
    // v1alpha1 also served the classic network, which has no vSwitches.
    let is_adrift = v_switch.is_none() && dialect != dialect::V1ALPHA1;
    check.refuse(switch_path, is_adrift, "is required");
    let nested = config.bandwidth.unwrap_or_default();
    let inbound = either(
        nested.internet_max_bandwidth_in,
        &config.internet_max_bandwidth_in,
    );
    let outbound = either(
        nested.internet_max_bandwidth_out,
        &config.internet_max_bandwidth_out,
    );
    let implied = PUBLIC_IP_BANDWIDTH * u32::from(config.public_ip == Some(true));
    Network {
        vpc_id: config.vpc_id.trim().into(),
        zone_id: config.zone_id.trim().into(),
        v_switch,
        security_groups: flat
            .into_iter()
            .chain(listed.into_iter().flatten())
            .collect(),
        private_ip_address: Text::default(),
        bandwidth_in: u32::try_from(inbound.max(0)).unwrap_or(u32::MAX),
        bandwidth_out: either(outbound, &implied),
    }
}

fn instance_tags(config: &Config, dialect: &Dialect, check: &mut Check) -> Tags {
    let is_users = |tag: &&config::Tag| {
        tag.key != NAME_TAG && tag.key != UID_TAG && !tag.key.starts_with(CLUSTER_TAG_PREFIX)
    };
    for (list, tags) in [("tag", &config.tag), ("tags", &config.tags)] {
        check.each(list, tags, |check, tag| {
            let problem = spec::tag_problem(&tag.key, &tag.value);
            check.note("", problem.filter(|_| is_users(&tag)));
        });
    }
    let mut tags = first_of_each_key(config.tag.iter().chain(&config.tags).filter(is_users));
    let (path, count) = (
        if config.tag.is_empty() { "tags" } else { "tag" },
        tags.len(),
    );
    let problem = format!(
        "has {count} tags; keep at most {ROOM_FOR_TAGS}, as ECS allows {MAX_TAGS} and drover adds 3"
    );
    check.refuse(path, count > ROOM_FOR_TAGS, problem);
    // The extras give way, so that the UID tag does not break a spec that Go found room for.
    for &(key, value) in dialect.extra_tags {
        if tags.len() < ROOM_FOR_TAGS {
            tags.entry(key.into()).or_insert(value.into());
        }
    }
    tags
}

fn data_disks(config: &Config, check: &mut Check) -> Vec<Disk> {
    let disks = Vec::from_iter(config.data_disk.iter().chain(&config.data_disks).map(disk));
    let path = match config.data_disk.is_empty() {
        true => "dataDisks",
        false => "dataDisk",
    };
    let problem = format!("must list at most {MAX_DATA_DISKS} disks");
    check.refuse(path, disks.len() > MAX_DATA_DISKS, problem);
    disks
}

/// The field is meant to be base64, but people paste scripts.
fn user_data(text: &str, check: &mut Check) -> Option<Sensitive> {
    let decoded = BASE64_STANDARD.decode(text.trim());
    let bytes = decoded.unwrap_or_else(|_| text.into());
    let problem = format!("must be at most {MAX_USER_DATA_BYTES} bytes");
    check.refuse("userData", bytes.len() > MAX_USER_DATA_BYTES, problem);
    (!bytes.is_empty()).then(|| Sensitive::new(bytes))
}

fn system_disk(config: &Config) -> Disk {
    let nested = config.system_disk.as_ref().map(disk).unwrap_or_default();
    Disk {
        name: either(nested.name, &config.system_disk_disk_name),
        description: either(nested.description, &config.system_disk_description),
        category: either(nested.category, &config.system_disk_category),
        performance_level: either(
            nested.performance_level,
            &config.system_disk_performance_level,
        ),
        size_gib: either(nested.size_gib, &config.system_disk_size),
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
        name: either(given.name.clone(), &given.disk_name),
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

fn first_of_each_key<'a>(tags: impl DoubleEndedIterator<Item = &'a config::Tag>) -> Tags {
    let mut unique = Tags::new();
    unique.extend(tags.rev().map(|tag| (tag.key.clone(), tag.value.clone())));
    unique
}

/// `preferred`, unless it is the zero value.
fn either<T: Clone + Default + PartialEq>(preferred: T, other: &T) -> T {
    let set = Some(preferred).filter(|it| *it != T::default());
    set.unwrap_or_else(|| other.clone())
}
