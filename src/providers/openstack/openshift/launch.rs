//! Turns an OpenStack providerSpec into a launch spec, and notes everything that is wrong with it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use itertools::chain;

use super::config::{Config, StorageType};
use super::ports::ports;
use crate::api::check::Check;
use crate::api::decode::or;
use crate::model::Text;
use crate::providers::openstack::rules;
use crate::providers::openstack::spec::{
    self, CONTROLLER_TAG, Disk, Image, MAX_TAGS, Spec, Volume,
};

pub fn spec(config: &Config, check: &mut Check) -> Spec {
    check_secrets(config, check);
    rules::tags(check, "tags", &config.tags);
    rules::metadata(check, "serverMetadata", &config.server_metadata);
    let tags = BTreeSet::from_iter(chain(config.tags.clone(), [CONTROLLER_TAG.into()]));
    // The cluster's and the Machine's are still to come.
    let problem = format!("takes at most {} entries, as drover adds 3", MAX_TAGS - 3);
    check.refuse("tags", tags.len() + 2 > MAX_TAGS, problem);
    let floating_ip = config.floating_ip.trim();
    let is_malformed = !floating_ip.is_empty() && floating_ip.parse::<IpAddr>().is_err();
    check.refuse("floatingIP", is_malformed, "must be an IP address");
    Spec {
        flavor: check.require("flavor", &config.flavor),
        image: image(config, check),
        zone: config.availability_zone.trim().into(),
        key_name: config.key_name.trim().into(),
        tags,
        metadata: config.server_metadata.clone(),
        config_drive: config.config_drive,
        ports: ports(config, check),
        root: root(config),
        disks: disks(config, check),
        server_group_id: config.server_group_id.trim().into(),
        server_group_name: config.server_group_name.trim().into(),
        floating_ip: floating_ip.into(),
        ..Spec::default()
    }
}

fn check_secrets(config: &Config, check: &mut Check) {
    if let Some(secret) = &config.clouds_secret {
        check.require("cloudsSecret.name", &secret.name);
        check.require("cloudName", &config.cloud_name);
    }
    if let Some(secret) = &config.user_data_secret {
        check.require("userDataSecret.name", &secret.name);
    }
}

/// Installers have written names into `sourceUUID`, so either field may hold either.
fn image(config: &Config, check: &mut Check) -> Image {
    let source = config.root_volume.as_ref().map(|it| &*it.source_uuid);
    let name = check.require("image", &or(&config.image, source.unwrap_or_default()));
    let id = Some(name.clone()).filter(|it| spec::is_uuid(it));
    let id = id.unwrap_or_default();
    Image { name, id }
}

fn root(config: &Config) -> Option<Disk> {
    let it = config.root_volume.as_ref().filter(|it| it.disk_size > 0)?;
    Some(Disk {
        tag: Text::default(),
        size_gib: it.disk_size,
        volume: Some(volume(
            config,
            "root",
            &it.volume_type,
            &it.availability_zone,
        )),
    })
}

fn disks(config: &Config, check: &mut Check) -> Vec<Disk> {
    let (devices, mut names) = (&config.additional_block_devices, BTreeSet::new());
    check.each("additionalBlockDevices", devices, |check, it| {
        let name = check.require("name", &it.name);
        check.note("name", rules::tag_problem(&name));
        check.refuse("name", name == "root", "is the root volume's; use another");
        let is_repeat = !names.insert(name.clone());
        check.refuse("name", is_repeat, "repeats an earlier device's name");
        check.refuse("sizeGiB", it.size_gib == 0, "must be at least 1");
        let (kind, stated) = (it.storage.r#type, &it.storage.volume);
        check.refuse("storage.type", kind.is_none(), "must be Local or Volume");
        Disk {
            volume: (kind == Some(StorageType::Volume))
                .then(|| volume(config, &name, &stated.r#type, &stated.availability_zone)),
            tag: name,
            size_gib: it.size_gib,
        }
    })
}

fn volume(config: &Config, name: &str, kind: &str, zone: &str) -> Volume {
    Volume {
        suffix: format!("-{name}").into(),
        kind: kind.trim().into(),
        zone: or(zone, spec::zone_of(&config.availability_zone)),
    }
}
