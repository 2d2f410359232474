//! Where OpenShift's webhook is stricter than Compute Engine, and where it is more lenient.
//!
//! It refuses every update of a Machine that breaks one of its rules, its own controller's too. So
//! drover's webhook keeps such Machines out, or they could not be handed back.

use serde_json::Value;

use super::config::Config;
use crate::api::check::Check;
use crate::api::openshift::provider::{CREDENTIALS_SECRET, ROOT, USER_DATA_SECRET};
use crate::api::validation::Review;
use crate::providers::gcp::manifest::Confidential;
use crate::providers::gcp::spec::{Maintenance, ProvisioningModel};

const DISK_TYPES: [&str; 4] = ["pd-standard", "pd-balanced", "pd-ssd", "hyperdisk-balanced"];

pub fn rules(value: &Value) -> Review {
    let mut check = Check::new(ROOT);
    let config: Config = check.decode(ROOT, value);
    // What could not be decoded reads as empty, and has been named already.
    if !check.faults.is_empty() {
        return Review::default();
    }
    check.require("region", &config.region);
    check.refuse(
        USER_DATA_SECRET,
        config.user_data_secret.is_none(),
        "is required",
    );
    check.refuse(
        CREDENTIALS_SECRET,
        config.credentials_secret.is_none(),
        "is required",
    );
    check.each(
        "networkInterfaces",
        &config.network_interfaces,
        |check, nic| {
            check.require("network", &nic.network);
            check.require("subnetwork", &nic.subnetwork);
        },
    );
    check.each("disks", &config.disks, |check, disk| {
        let fits = matches!(disk.size_gb, 0 | 16..=65_536);
        check.refuse("sizeGb", !fits, "must be from 16 to 65536");
        let is_known = disk.r#type.is_empty() || DISK_TYPES.contains(&disk.r#type.as_str());
        check.refuse(
            "type",
            !is_known,
            format!("must be one of {}", DISK_TYPES.join(", ")),
        );
    });
    let accounts = &config.service_accounts;
    check.refuse(
        "serviceAccounts",
        accounts.len() > 1,
        "takes at most one entry",
    );
    check.each("serviceAccounts", accounts, |check, account| {
        check.refuse(
            "scopes",
            account.scopes.is_empty(),
            "needs at least one entry",
        );
    });
    hardware(&mut check, &config);

    let mut review = Review::faulty(check.faults);
    if accounts.is_empty() {
        let problem = "has no entry, so the Node may be unable to join; name the workers' account";
        review.warn(format!("{ROOT}.serviceAccounts"), problem);
    }
    // Older releases do not know the field, and run the Machine.
    if config.provisioning_model == Some(ProvisioningModel::Standard) {
        let problem = "is refused by newer releases of OpenShift unless it is Spot; leave it out";
        review.warn(format!("{ROOT}.provisioningModel"), problem);
    }
    review
}

fn hardware(check: &mut Check, config: &Config) {
    let series = config.machine_type.split('-').next().unwrap_or_default();
    let maintenance = config.on_host_maintenance;
    let migrates = series == "a2" && maintenance == Some(Maintenance::Migrate);
    check.refuse(
        "onHostMaintenance",
        migrates,
        "must be Terminate for an a2- type",
    );
    let is_built_in = config
        .gpus
        .iter()
        .any(|gpu| gpu.kind == "nvidia-tesla-a100");
    let problem = "comes only with a2- machine types; choose one, and leave gpus out";
    check.refuse("gpus[0].type", is_built_in, problem);
    let able: &[&str] = match config.confidential_compute {
        None | Some(Confidential::Disabled) => return,
        Some(Confidential::Enabled | Confidential::Sev) => &["n2d", "c2d", "c3d"],
        Some(Confidential::SevSnp) => &["n2d"],
        Some(Confidential::Tdx) => &["c3"],
    };
    let problem = format!(
        "must be of the series {} for this confidentialCompute",
        able.join(" or ")
    );
    check.refuse("machineType", !able.contains(&series), problem);
    let stops = maintenance == Some(Maintenance::Terminate);
    check.refuse(
        "onHostMaintenance",
        !stops,
        "must be Terminate for a confidential VM",
    );
}

/// Older controllers ignore resource tags and count no labels, and pools are joined after the
/// create. What goes only into a create cannot harm a VM that exists.
pub fn tolerates(path: &str, has_vm: bool) -> bool {
    let is_under = |fields: &[&str]| fields.iter().any(|field| path.starts_with(field));
    is_under(&["targetpools", "resourcemanagertags", "gcpmetadata"])
        || path.ends_with("labels")
        || (has_vm && is_under(&["tags", "labels", "projectid", "restartpolicy", "disks["]))
}
