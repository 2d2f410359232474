//! Checks an Azure class, and turns it into a launch spec.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::config::{self, Config, Properties, Storage};
use crate::api::check::Check;
use crate::api::decode::or;
use crate::api::gardener::provider::Rules;
use crate::model::Text;
use crate::providers::azure::names::{GARDENER_DATA_DISK, GARDENER_OS_DISK};
use crate::providers::azure::rules;
use crate::providers::azure::spec::{
    DataDisk, Diagnostics, Grouping, Image, Login, Network, OsDisk, Security, Spec, Terms, Uefi,
};

const MAX_DATA_DISKS: usize = 64;

/// Without its tags.
pub fn spec(check: &mut Check, config: &Config, class: Rules) -> Spec {
    let subnet = &config.subnet_info;
    check.require("subnetInfo.vnetName", &subnet.vnet_name);
    check.require("subnetInfo.subnetName", &subnet.subnet_name);
    let network = Network {
        group: rules::name(
            check,
            "subnetInfo.vnetResourceGroup",
            &subnet.vnet_resource_group,
        ),
        vnet: rules::name(check, "subnetInfo.vnetName", &subnet.vnet_name),
        subnet: rules::name(check, "subnetInfo.subnetName", &subnet.subnet_name),
        is_accelerated: config.properties.network_profile.accelerated_networking,
        forwards: true,
        ..Network::default()
    };
    let vm = check.within("properties", |it| vm(it, &config.properties, class));
    Spec { network, ..vm }
}

fn vm(check: &mut Check, vm: &Properties, class: Rules) -> Spec {
    let (linux, security) = (&vm.os_profile.linux_configuration, &vm.security_profile);
    let size = check.require("hardwareProfile.vmSize", &vm.hardware_profile.vm_size);
    let user = check.require("osProfile.adminUsername", &vm.os_profile.admin_username);
    let disks = check.within("storageProfile", |it| {
        storage(it, &vm.storage_profile, class)
    });
    let (key, kinds) = (
        &linux.ssh.public_keys,
        ["TrustedLaunch", "ConfidentialVM", "Standard"],
    );
    let reservation = "capacityReservation.capacityReservationGroupID";
    Spec {
        size,
        zone: vm
            .zone
            .map(|it| rules::zone(check, &it.to_string()))
            .unwrap_or_default(),
        grouping: grouping(check, vm, class),
        login: Login {
            is_windows: false,
            is_key_only: linux.disable_password_authentication,
            key_path: or(&key.path, &format!("/home/{user}/.ssh/authorized_keys")),
            key: key.key_data.trim().into(),
            user,
        },
        identity: rules::id(check, "identityID", &vm.identity_id),
        security: Security {
            encryption_at_host: None,
            security_type: rules::one_of(
                check,
                "securityProfile.securityType",
                &security.security_type,
                &kinds,
            ),
            uefi_settings: Uefi {
                secure_boot_enabled: security.uefi_settings.secure_boot_enabled,
                v_tpm_enabled: security.uefi_settings.vtpm_enabled,
            },
        },
        diagnostics: vm.diagnostics_profile.as_ref().map(|it| Diagnostics {
            enabled: it.enabled,
            storage_uri: it.storage_uri.trim().into(),
        }),
        reservation_group: rules::reservation_group(
            check,
            reservation,
            &vm.capacity_reservation.group_id,
        ),
        ..disks
    }
}

fn grouping(check: &mut Check, vm: &Properties, class: Rules) -> Grouping {
    let older = vm.machine_set.as_ref().map(|set| {
        let kind = set.kind.trim().to_ascii_lowercase();
        let is_known = matches!(&*kind, "vmo" | "availabilityset");
        check.refuse(
            "machineSet.kind",
            !is_known,
            "must be vmo or availabilityset",
        );
        let id = rules::id(check, "machineSet.id", &set.id);
        match &*kind {
            "vmo" => Grouping::ScaleSet(id),
            _ => Grouping::AvailabilitySet(id),
        }
    });
    let mut stated = Vec::from_iter(itertools::chain!(
        vm.availability_set
            .as_ref()
            .map(|it| Grouping::AvailabilitySet(rules::id(check, "availabilitySet.id", &it.id))),
        vm.virtual_machine_scale_set
            .as_ref()
            .map(|it| Grouping::ScaleSet(rules::id(check, "virtualMachineScaleSet.id", &it.id))),
        older,
    ));
    let mut choices = "zone, machineSet and availabilitySet";
    if class == Rules::Current {
        // There `machineSet` only stands in for the newer field of its kind.
        stated.retain(|it| matches!(it, Grouping::AvailabilitySet(id) | Grouping::ScaleSet(id) if !id.is_empty()));
        stated = stated
            .into_iter()
            .unique_by(std::mem::discriminant)
            .collect();
        choices = "zone, availabilitySet.id and virtualMachineScaleSet.id";
    }
    let count = stated.len() + usize::from(vm.zone.is_some());
    check.refuse(
        "",
        count != 1,
        format!("must have exactly one of {choices}"),
    );
    stated.pop().unwrap_or_default()
}

/// Only the image and the disks.
fn storage(check: &mut Check, storage: &Storage, class: Rules) -> Spec {
    let image = check.within("imageReference", |it| image(it, &storage.image_reference));
    let is_sold =
        matches!(image, Image::Urn(_)) && !storage.image_reference.skip_marketplace_agreement;
    let os_disk = check.within("osDisk", |check| {
        let disk = &storage.os_disk;
        let managed = &disk.managed_disk;
        check.refuse("diskSizeGB", disk.disk_size_gb <= 0, "must be above 0");
        OsDisk {
            suffix: GARDENER_OS_DISK,
            create_option: check.require("createOption", &disk.create_option),
            size_gb: disk.disk_size_gb,
            caching: rules::caching(check, "caching", &disk.caching),
            storage_type: managed.storage_account_type.trim().into(),
            security_encryption: rules::security_encryption(
                check,
                &managed.security_profile.security_encryption_type,
            ),
            ..OsDisk::default()
        }
    });
    let problem = format!("must have at most {MAX_DATA_DISKS} disks");
    check.refuse(
        "dataDisks",
        storage.data_disks.len() > MAX_DATA_DISKS,
        problem,
    );
    let (disks, mut luns) = (
        storage.data_disks.iter().take(MAX_DATA_DISKS),
        BTreeSet::new(),
    );
    let data_disks = check.each("dataDisks", disks, |check, disk| {
        // Only a legacy class tells a missing LUN from the first.
        let lun = disk.lun.or((class == Rules::Current).then_some(0));
        let lun = rules::lun(check, lun, &mut luns);
        data_disk(check, disk, lun)
    });
    Spec {
        image,
        terms: if is_sold { Terms::Unknown } else { Terms::None },
        os_disk,
        data_disks,
        disk_controller: rules::one_of(
            check,
            "diskControllerType",
            &storage.disk_controller_type,
            &["SCSI", "NVMe"],
        ),
        ..Spec::default()
    }
}

fn data_disk(check: &mut Check, disk: &config::DataDisk, lun: i64) -> DataDisk {
    check.refuse("diskSizeGB", disk.disk_size_gb <= 0, "must be above 0");
    let name = rules::name(check, "name", &disk.name);
    let hyphen = if name.is_empty() { "" } else { "-" };
    DataDisk {
        suffix: format!("{hyphen}{name}-{lun}{GARDENER_DATA_DISK}").into(),
        lun,
        size_gb: disk.disk_size_gb,
        storage_type: check.require("storageAccountType", &disk.storage_account_type),
        caching: or(&rules::caching(check, "caching", &disk.caching), "None"),
        image: (disk.image_ref.as_ref())
            .map(|it| check.within("imageRef", |check| image(check, it))),
        ..DataDisk::default()
    }
}

fn image(check: &mut Check, image: &config::Image) -> Image {
    let forms = [&image.id, &image.urn, &image.community_id, &image.shared_id].map(|it| it.trim());
    let count = forms.iter().filter(|it| !it.is_empty()).count();
    let problem =
        "must have exactly one of id, urn, communityGalleryImageID and sharedGalleryImageID";
    check.refuse("", count != 1, problem);
    match forms {
        [id, "", "", ""] => Image::Id(id.into()),
        [_, "", id, ""] => Image::Community(id.into()),
        [_, "", _, id] => Image::Shared(id.into()),
        [_, urn, ..] => {
            let parts = urn
                .split(':')
                .map(|it| Text::from(it.trim()))
                .collect_array();
            let parts = parts.filter(|it| it.iter().all(|part| !part.is_empty()));
            check.refuse(
                "urn",
                parts.is_none(),
                "must have the form publisher:offer:sku:version",
            );
            Image::Urn(parts.unwrap_or_default())
        }
    }
}
