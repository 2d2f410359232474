//! Checks an `AzureMachineProviderSpec`, and turns it into a launch spec.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::config::{self, Config, Switch};
use super::security::security;
use crate::api::check::Check;
use crate::api::decode::or;
use crate::model::Text;
use crate::providers::azure::names::{self, OPENSHIFT_OS_DISK};
use crate::providers::azure::rules;
use crate::providers::azure::spec::{
    DataDisk, Diagnostics, Grouping, Image, Login, Network, OsDisk, Plan, Spec, Spot, Terms,
};

/// The spec's and the Infrastructure's together.
pub const MAX_USER_TAGS: usize = 45;
const USER: &str = "capi";
const ULTRA: &str = "UltraSSD_LRS";

pub fn spec(config: &Config, check: &mut Check) -> Spec {
    rules::place(check, &config.resource_group, &config.location);
    rules::tags(check, &config.tags, MAX_USER_TAGS);
    let (image, terms) = check.within("image", |it| image(it, &config.image));
    let os_disk = check.within("osDisk", |it| os_disk(it, &config.os_disk));
    let (mut luns, mut suffixes) = (BTreeSet::new(), BTreeSet::new());
    let data_disks = check.each("dataDisks", &config.data_disks, |check, disk| {
        let is_new = suffixes.insert(disk.name_suffix.to_lowercase());
        check.refuse("nameSuffix", !is_new, "repeats an earlier disk's");
        rules::lun(check, Some(disk.lun), &mut luns);
        data_disk(check, disk)
    });
    let has_ultra = data_disks.iter().any(|it| it.storage_type == ULTRA);
    let is_off = config.ultra_ssd_capability == Some(Switch::Disabled);
    let problem = format!("must not be Disabled with an {ULTRA} disk; enable it, or leave it out");
    check.refuse("ultraSSDCapability", has_ultra && is_off, problem);
    let zone = rules::zone(check, &config.zone);
    let set = rules::name(check, "availabilitySet", &config.availability_set);
    let problem = "excludes availabilitySet; leave one of them out";
    check.refuse("zone", !zone.is_empty() && !set.is_empty(), problem);
    let mut tags = config.tags.clone();
    tags.retain(|key, _| is_settable(key));
    Spec {
        size: check.require("vmSize", &config.vm_size),
        zone,
        grouping: match set {
            name if name.is_empty() => Grouping::None,
            name => Grouping::AvailabilitySet(name),
        },
        image,
        terms,
        ultra_ssd: (config.ultra_ssd_capability.map(|it| it == Switch::Enabled))
            .or(has_ultra.then_some(true)),
        network: network(check, config),
        login: Login {
            user: USER.into(),
            is_windows: os_disk.os_type == "Windows",
            is_key_only: false,
            key_path: format!("/home/{USER}/.ssh/authorized_keys").into(),
            key: public_key(check, &config.ssh_public_key),
        },
        identity: rules::name_or_id(check, "managedIdentity", &config.managed_identity),
        spot: config.spot_vm_options.as_ref().map(|it| spot(check, it)),
        security: security(check, config, &os_disk),
        diagnostics: (config.diagnostics.boot.as_ref())
            .map(|boot| check.within("diagnostics.boot", |it| diagnostics(it, boot))),
        reservation_group: rules::reservation_group(
            check,
            "capacityReservationGroupID",
            &config.capacity_reservation_group_id,
        ),
        os_disk,
        data_disks,
        disk_controller: Text::default(),
        tags,
        checks_size: true,
    }
}

/// Whether a user may set this tag.
pub fn is_settable(key: &str) -> bool {
    !names::is_own_tag(key) && !key.to_lowercase().starts_with(names::OPENSHIFT_MARK)
}

fn image(check: &mut Check, image: &config::Image) -> (Image, Terms) {
    if !image.resource_id.trim().is_empty() {
        let problem = "must begin with /resourceGroups/";
        check.refuse(
            "resourceID",
            !image.resource_id.trim().starts_with('/'),
            problem,
        );
        return (Image::Id(image.resource_id.trim().into()), Terms::None);
    }
    if *image == config::Image::default() {
        check.note(
            "",
            Some("needs a resourceID, or a publisher, offer, sku and version"),
        );
        return Default::default();
    }
    let plan = Plan {
        publisher: check.require("publisher", &image.publisher),
        product: check.require("offer", &image.offer),
        name: check.require("sku", &image.sku),
    };
    let version = check.require("version", &image.version);
    let urn = [
        plan.publisher.clone(),
        plan.product.clone(),
        plan.name.clone(),
        version,
    ];
    let kinds = ["ID", "MarketplaceNoPlan", "MarketplaceWithPlan"];
    match &*rules::one_of(check, "type", &image.r#type, &kinds) {
        "MarketplaceWithPlan" => (Image::Urn(urn), Terms::Accepted(plan)),
        _ => (Image::Urn(urn), Terms::None),
    }
}

fn os_disk(check: &mut Check, disk: &config::OsDisk) -> OsDisk {
    let fits = (1..32_768).contains(&disk.disk_size_gb);
    check.refuse("diskSizeGB", !fits, "must be from 1 to 32767");
    let (managed, storage) = (
        &disk.managed_disk,
        &disk.disk_settings.ephemeral_storage_location,
    );
    let is_ephemeral = rules::one_of(
        check,
        "diskSettings.ephemeralStorageLocation",
        storage,
        &["Local"],
    ) == "Local";
    let caching = rules::caching(check, "cachingType", &disk.caching_type);
    let problem = "must be ReadOnly for an ephemeral disk";
    check.refuse(
        "cachingType",
        is_ephemeral && caching != "ReadOnly",
        problem,
    );
    OsDisk {
        suffix: OPENSHIFT_OS_DISK,
        os_type: rules::one_of(check, "osType", &disk.os_type, &["Linux", "Windows"]),
        create_option: "FromImage".into(),
        size_gb: disk.disk_size_gb,
        caching,
        is_ephemeral,
        storage_type: managed.storage_account_type.trim().into(),
        encryption_set: managed.disk_encryption_set.id.trim().into(),
        security_encryption: rules::security_encryption(
            check,
            &managed.security_profile.security_encryption_type,
        ),
        security_encryption_set: managed
            .security_profile
            .disk_encryption_set
            .id
            .trim()
            .into(),
    }
}

fn data_disk(check: &mut Check, disk: &config::DataDisk) -> DataDisk {
    let name = disk.name_suffix.as_str();
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let is_sound = name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name.chars().all(|c| is_plain(c) || "_.-".contains(c));
    let problem = "must be letters and digits, with any of _ . - between them";
    check.refuse("nameSuffix", !is_sound, problem);
    let suffix = format!("_{name}");
    let is_taken = suffix.eq_ignore_ascii_case(OPENSHIFT_OS_DISK);
    check.refuse(
        "nameSuffix",
        is_taken,
        "is that of the OS disk; choose another",
    );
    check.refuse("diskSizeGB", disk.disk_size_gb < 4, "must be at least 4");
    let policy = rules::one_of(
        check,
        "deletionPolicy",
        &disk.deletion_policy,
        &["Delete", "Detach"],
    );
    check.refuse(
        "deletionPolicy",
        policy.is_empty(),
        "must be Delete or Detach",
    );
    let storage_type = Text::from(disk.managed_disk.storage_account_type.trim());
    let caching = or(
        &rules::caching(check, "cachingType", &disk.caching_type),
        "None",
    );
    let problem = format!("must be None for {ULTRA}");
    check.refuse(
        "cachingType",
        storage_type == ULTRA && caching != "None",
        problem,
    );
    DataDisk {
        suffix: suffix.into(),
        lun: disk.lun,
        size_gb: disk.disk_size_gb,
        caching,
        storage_type,
        encryption_set: disk.managed_disk.disk_encryption_set.id.trim().into(),
        is_kept: policy != "Delete",
        image: None,
    }
}

fn network(check: &mut Check, config: &Config) -> Network {
    check.require("vnet", &config.vnet);
    check.require("subnet", &config.subnet);
    let public_balancer = rules::name(check, "publicLoadBalancer", &config.public_load_balancer);
    Network {
        group: rules::name(
            check,
            "networkResourceGroup",
            &config.network_resource_group,
        ),
        vnet: rules::name(check, "vnet", &config.vnet),
        subnet: rules::name(check, "subnet", &config.subnet),
        configuration: Some("pipConfig"),
        is_accelerated: config.accelerated_networking.then_some(true),
        has_public_address: config.public_ip,
        has_ipv6: true,
        security_group: rules::name(check, "securityGroup", &config.security_group),
        application_groups: check.each(
            "applicationSecurityGroups",
            &config.application_security_groups,
            |check, name| {
                check.require("", name);
                rules::name(check, "", name)
            },
        ),
        internal_balancer: rules::name(
            check,
            "internalLoadBalancer",
            &config.internal_load_balancer,
        ),
        nat_rule: config.nat_rule.filter(|_| !public_balancer.is_empty()),
        public_balancer,
        ..Network::default()
    }
}

fn public_key(check: &mut Check, encoded: &str) -> Text {
    let bytes = BASE64_STANDARD.decode(String::from_iter(encoded.split_whitespace()));
    let key = bytes.ok().and_then(|it| String::from_utf8(it).ok());
    let problem = "must be in base64; use the output of `base64 -w0 < id_rsa.pub`";
    check.refuse("sshPublicKey", key.is_none(), problem);
    key.unwrap_or_default().trim().into()
}

/// The Go controller respells a price as Kubernetes does a quantity, so `0.0123` becomes `12300u`.
fn spot(check: &mut Check, spot: &config::Spot) -> Spot {
    let price = |text: &Text| {
        let decimal = text
            .trim()
            .replace('m', "e-3")
            .replace('u', "e-6")
            .replace('n', "e-9");
        let price = decimal.parse::<f64>().ok();
        let price = price.filter(|it| it.is_finite() && (*it > 0.0 || *it == -1.0));
        let problem =
            "must be a price in US dollars such as \"0.05\", or -1 for the on-demand price";
        check.refuse("spotVMOptions.maxPrice", price.is_none(), problem);
        price.map(|it| it.to_string().into())
    };
    Spot {
        max_price: spot.max_price.as_ref().and_then(price),
    }
}

fn diagnostics(check: &mut Check, boot: &config::BootDiagnostics) -> Diagnostics {
    let kinds = ["AzureManaged", "CustomerManaged"];
    let kind = rules::one_of(
        check,
        "storageAccountType",
        &boot.storage_account_type,
        &kinds,
    );
    check.require("storageAccountType", &kind);
    let uri = boot.customer_managed.as_ref().map_or("", |it| &it.uri);
    Diagnostics {
        enabled: true,
        storage_uri: match &*kind {
            "CustomerManaged" => check.require("customerManaged.storageAccountURI", uri),
            _ => Text::default(),
        },
    }
}
