//! What only a new VM can take. A value that is Azure's own default reads as none.

use serde_json::{Value, json};

use super::config::{self, Config};
use crate::api::openshift::provider::VmFields;
use crate::providers::azure::names;
use crate::providers::azure::spec::{DataDisk, Image, Spec, Terms};

/// `spec` has the defaults, and `stated` has not. Azure's names ignore letter case.
pub fn of(spec: &Spec, stated: &Config) -> VmFields {
    let lower = |text: &str| text.trim().to_lowercase();
    let (network, disk, security) = (&spec.network, &spec.os_disk, &spec.security);
    let image = match &spec.image {
        Image::Urn(parts) => parts.each_ref().map(|it| it.as_str()).join(":"),
        Image::Id(id) | Image::Community(id) | Image::Shared(id) => id.to_string(),
    };
    let others = json!({
        "location": names::location(&stated.location),
        "resourceGroup": lower(&stated.resource_group),
        "networkResourceGroup": lower(&network.group),
        "zone": spec.zone,
        "availabilitySet": lower(&stated.availability_set),
        "image": lower(&image),
        "image.type": (spec.terms != Terms::None).then_some("MarketplaceWithPlan"),
        "osDisk": {
            "osType": spec.login.is_windows.then_some("Windows"),
            "diskSizeGB": disk.size_gb,
            "cachingType": disk.caching,
            "diskSettings.ephemeralStorageLocation": disk.is_ephemeral.then_some("Local"),
            "managedDisk": {
                "storageAccountType": disk.storage_type,
                "diskEncryptionSet": lower(&disk.encryption_set),
                "securityProfile.securityEncryptionType": disk.security_encryption,
                "securityProfile.diskEncryptionSet": lower(&disk.security_encryption_set),
            },
        },
        "dataDisks": Value::from_iter(spec.data_disks.iter().map(data_disk)),
        "ultraSSDCapability": spec.ultra_ssd,
        "vnet": lower(&network.vnet),
        "subnet": lower(&network.subnet),
        "securityGroup": lower(&network.security_group),
        "applicationSecurityGroups": Value::from_iter(network.application_groups.iter().map(|it| lower(it))),
        "acceleratedNetworking": network.is_accelerated,
        "publicLoadBalancer": lower(&network.public_balancer),
        "internalLoadBalancer": lower(&network.internal_balancer),
        "natRule": network.nat_rule.map(|it| it.to_string()),
        "publicIP": network.has_public_address,
        "managedIdentity": lower(&spec.identity),
        "sshPublicKey": spec.login.key,
        "spotVMOptions": spec.spot.is_some(),
        "spotVMOptions.maxPrice": spec.spot.as_ref().and_then(|it| it.max_price.as_ref()).filter(|it| **it != "-1"),
        "securityProfile": {
            "encryptionAtHost": security.encryption_at_host,
            "settings.securityType": security.security_type,
            "settings.secureBoot": security.uefi_settings.secure_boot_enabled,
            "settings.virtualizedTrustedPlatformModule": security.uefi_settings.v_tpm_enabled,
        },
        "diagnostics.boot": spec.diagnostics.is_some(),
        "diagnostics.boot.customerManaged": spec.diagnostics.as_ref().map(|it| &it.storage_uri),
        "capacityReservationGroupID": lower(&spec.reservation_group),
    });
    // OpenShift's default size has a capital V, and Azure's own spelling has not.
    let mut fields = VmFields::new("vmSize", &spec.size.replace("_V", "_v"), &others);
    // Controllers write these into a Machine, and not into its set.
    let inherited = [
        ("location", &stated.location),
        ("resourceGroup", &stated.resource_group),
        ("networkResourceGroup", &stated.network_resource_group),
    ];
    for (path, _) in inherited
        .iter()
        .filter(|(_, value)| value.trim().is_empty())
    {
        fields.leave_open(*path);
    }
    // Each release of OpenShift's webhook has a default image of its own.
    if stated.image == config::Image::default() {
        fields.leave_open("image");
    }
    fields.by_webhook = Some("image".into());
    fields
}

fn data_disk(disk: &DataDisk) -> Value {
    json!({
        "nameSuffix": disk.suffix.trim_start_matches('_'),
        "diskSizeGB": disk.size_gb,
        "lun": disk.lun,
        "cachingType": Some(&disk.caching).filter(|it| **it != "None"),
        "deletionPolicy": if disk.is_kept { "Detach" } else { "Delete" },
        "managedDisk.storageAccountType": disk.storage_type,
        "managedDisk.diskEncryptionSet": disk.encryption_set.to_lowercase(),
    })
}
