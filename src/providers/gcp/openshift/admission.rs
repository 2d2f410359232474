//! Where OpenShift's webhook is stricter than Compute Engine, and where it is more lenient.
//!
//! It refuses every update of a Machine that breaks one of its rules, its own controller's too. So
//! drover's webhook keeps such Machines out, or they could not be handed back.

use serde_json::Value;

use super::config::Config;
use crate::api::check::Check;
use crate::api::decode::text;
use crate::api::openshift::provider::{CREDENTIALS_SECRET, ROOT, USER_DATA_SECRET};
use crate::api::validation::Review;
use crate::providers::gcp::manifest::Confidential;
use crate::providers::gcp::spec::Maintenance;

const DISK_TYPES: [&str; 4] = ["pd-standard", "pd-balanced", "pd-ssd", "hyperdisk-balanced"];

pub fn rules(value: &Value) -> Review {
    let mut check = Check::new(ROOT);
    let config: Config = check.decode(ROOT, value);
    // Older releases do not know the field, whatever its value.
    let model = format!("{ROOT}.provisioningModel");
    check
        .faults
        .retain(|it| !it.field.eq_ignore_ascii_case(&model));
    // What could not be decoded reads as empty.
    if !check.faults.is_empty() {
        return Review::faulty(check.faults);
    }
    check.require("region", &config.region);
    check.refuse("disks", config.disks.is_empty(), "needs at least one entry");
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
    let stated = text(value, "provisioningModel");
    if stated == "Standard" || (stated == "Spot" && config.preemptible) {
        let problem = "has no effect, and newer releases of OpenShift take only Spot, without preemptible; leave it out";
        review.warn(model, problem);
    }
    review
}

fn hardware(check: &mut Check, config: &Config) {
    let series = config.machine_type.split('-').next().unwrap_or_default();
    let maintenance = config.on_host_maintenance;
    let gpus = config.gpus.len() + usize::from(series == "a2");
    check.refuse(
        "gpus",
        gpus > 1,
        "takes at most one entry, and none on an a2- type",
    );
    let migrates = gpus > 0 && maintenance == Some(Maintenance::Migrate);
    check.refuse(
        "onHostMaintenance",
        migrates,
        "must be Terminate for a VM with GPUs",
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

pub fn tolerates(value: &Value, path: &str, has_vm: bool) -> bool {
    let is_under = |fields: &[&str]| fields.iter().any(|field| path.starts_with(field));
    // Nothing can harm a VM that exists, so only what OpenShift's webhook checks is refused.
    if has_vm {
        let secrets = ["userdatasecret", "credentialssecret"];
        let lists = ["networkinterfaces", "serviceaccounts", "gpus[0].type"];
        return !is_under(&["zone", "machinetype", "shielded"])
            && !is_under(&secrets)
            && !is_under(&lists);
    }
    // Older controllers ignore resource tags and the provisioning model, and count no labels.
    // Pools are joined after the create.
    let is_preemptible = text(value, "preemptible").eq_ignore_ascii_case("true");
    is_under(&[
        "targetpools",
        "resourcemanagertags",
        "gcpmetadata",
        "provisioningmodel",
    ]) || path.ends_with("labels")
        || (!is_preemptible && is_under(&["restartpolicy", "onhostmaintenance"]))
}
