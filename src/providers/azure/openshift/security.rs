//! Trusted launch and confidential VMs, whose settings must agree with each other and the OS disk.

use super::config::{self, Config, Firmware, Switch};
use crate::api::check::Check;
use crate::providers::azure::rules;
use crate::providers::azure::spec::{OsDisk, Security, Uefi};

pub fn security(check: &mut Check, config: &Config, disk: &OsDisk) -> Security {
    const TYPE: &str = "securityProfile.settings.securityType";
    let unset = config::Security::default();
    let profile = config.security_profile.as_ref().unwrap_or(&unset);
    let settings = &profile.settings;
    let read = |firmware: &Option<Firmware>| {
        let uefi = &firmware.as_ref()?.uefi_settings;
        Some(
            [uefi.secure_boot, uefi.virtualized_trusted_platform_module]
                .map(|it| it == Switch::Enabled),
        )
    };
    let (trusted, confidential) = (
        read(&settings.trusted_launch),
        read(&settings.confidential_vm),
    );
    let is_trusted = trusted.is_some_and(|it| it.contains(&true));
    let kind = rules::one_of(
        check,
        TYPE,
        &settings.security_type,
        &["TrustedLaunch", "ConfidentialVM"],
    );
    let is_sealed = !disk.security_encryption.is_empty();
    let problem = "must be ConfidentialVM, as the OS disk has a securityEncryptionType";
    check.refuse(TYPE, is_sealed && kind != "ConfidentialVM", problem);
    let uefi = match &*kind {
        "ConfidentialVM" => {
            let path = "osDisk.managedDisk.securityProfile.securityEncryptionType";
            check.refuse(path, !is_sealed, "is required for a confidential VM");
            let [secure_boot, vtpm] = confidential.unwrap_or_default();
            let path =
                |name| format!("securityProfile.settings.confidentialVM.uefiSettings.{name}");
            check.refuse(
                &path("virtualizedTrustedPlatformModule"),
                !vtpm,
                "must be Enabled for a confidential VM",
            );
            if disk.security_encryption == "DiskWithVMGuestState" {
                check.refuse(
                    &path("secureBoot"),
                    !secure_boot,
                    "must be Enabled with DiskWithVMGuestState",
                );
                let is_on = profile.encryption_at_host == Some(true);
                check.refuse(
                    "securityProfile.encryptionAtHost",
                    is_on,
                    "must be off with DiskWithVMGuestState",
                );
            }
            confidential
        }
        "TrustedLaunch" => {
            let path = "securityProfile.settings.trustedLaunch";
            check.refuse(
                path,
                trusted.is_none(),
                "is required for the securityType TrustedLaunch",
            );
            // With both settings off, the Go controller makes an ordinary VM.
            trusted.filter(|_| is_trusted)
        }
        _ => {
            check.refuse(
                TYPE,
                is_trusted,
                "must be TrustedLaunch, as trustedLaunch turns a setting on",
            );
            None
        }
    };
    Security {
        encryption_at_host: profile.encryption_at_host,
        security_type: uefi.map(|_| kind).unwrap_or_default(),
        uefi_settings: Uefi {
            secure_boot_enabled: uefi.map(|[secure_boot, _]| secure_boot),
            v_tpm_enabled: uefi.map(|[_, vtpm]| vtpm),
        },
    }
}
