//! The providerSpec of provider `GCP`, which is also the spec of a GCPMachineClass.

mod config;
mod launch;

use serde_json::Value;

use self::config::{Config, Disk};
use super::manifest::{self, rules as gce};
use super::spec::{CLOUD, Maintenance, network_tag};
use crate::api::check::Check;
use crate::api::decode::or;
use crate::api::gardener::provider::{Driven, Driver, Marking, NodeName, Provider, Rules, Support};
use crate::model::{LaunchSpec, Shared};

pub const PROVIDER: Provider = Provider {
    names: &["GCP"],
    legacy_class: ("GCPMachineClass", "gcpmachineclasses"),
    required_keys: &[&[
        "serviceAccountJSON",
        "serviceaccount.json",
        "credentialsConfig",
    ]],
    optional_keys: &[&["projectID"]],
    check_credentials: None,
    support: Support::Driven(&DRIVER),
};

const DRIVER: Driver = Driver {
    cloud: CLOUD,
    shape: crate::api::shape::of::<Config>,
    read,
    provider_id: |place, vm| format!("gce:///{}/{}/{}", vm.project, place.location, vm.id).into(),
    parse_provider_id: manifest::parse_provider_id,
    node_name: NodeName::Derived(|machine_name, _| machine_name.into()),
    launch_with: None,
    metric_labels: ["gcp", "compute"],
};

fn read(spec: &Value, rules: Rules, mut check: Check) -> Driven {
    let config: Config = check.decode(rules.root(), spec);
    let place = manifest::place("", config.zone.trim());
    check.require("machineType", &config.machine_type);
    check.require("region", &config.region);
    check.require("zone", &config.zone);
    let problem = "must be a zone such as europe-west1-b";
    check.refuse("zone", place.is_none(), problem);
    check.refuse("disks", config.disks.is_empty(), "must list a disk");
    check.each("disks", &config.disks, |it, disk| {
        check_disk(it, disk, rules)
    });
    check_network(&mut check, &config);
    check_scheduling(&mut check, &config);
    gce::labels(&mut check, "labels", &config.labels);
    gce::metadata(&mut check, "metadata", &config.metadata);
    let problem = "must not be user-data; put that in the Secret's userData";
    check.each("metadata", &config.metadata, |check, entry| {
        check.refuse("key", entry.key == "user-data", problem);
    });
    if rules == Rules::Legacy {
        check_accounts(&mut check, &config);
    }
    gce::names(&mut check, "tags", &config.tags);
    let marked = Marking::DASHED.check(&mut check, config.tags.iter());
    let marks = config.tags.iter();
    let marks = marks.filter(|tag| marked && Marking::DASHED.is_mark(tag));
    let marks = marks.map(|tag| network_tag(tag));
    Driven {
        driver: &DRIVER,
        route: None,
        place,
        marks: Shared::new(marks.collect()),
        launch: check.verdict(LaunchSpec::new(launch::spec(config)).into()),
    }
}

fn check_disk(check: &mut Check, disk: &Disk, rules: Rules) {
    let bare = disk.boot && disk.image.trim().is_empty();
    check.refuse("image", bare, "is required for a boot disk");
    let attachable = matches!(&*disk.interface.to_ascii_uppercase(), "NVME" | "SCSI");
    let problem = "must be NVME or SCSI for a SCRATCH disk";
    check.refuse("interface", disk.is_scratch() && !attachable, problem);
    gce::labels(check, "labels", &disk.labels);
    if let Some(encryption) = &disk.encryption {
        check.require("encryption.kmsKeyName", &encryption.kms_key_name);
    }
    if rules == Rules::Legacy {
        check.refuse("sizeGb", disk.size_gb < 20, "must be at least 20");
        let known = disk.is_scratch() || matches!(&*disk.r#type, "pd-standard" | "pd-ssd");
        let problem = "must be pd-standard, pd-ssd or SCRATCH";
        check.refuse("type", !known, problem);
    }
}

fn check_network(check: &mut Check, config: &Config) {
    let interfaces = &config.network_interfaces;
    let problem = "must list an interface";
    check.refuse("networkInterfaces", interfaces.is_empty(), problem);
    check.each("networkInterfaces", interfaces, |check, interface| {
        let adrift = or(&interface.network, &interface.subnetwork).is_empty();
        check.refuse("", adrift, "must name a network or a subnetwork");
    });
}

fn check_scheduling(check: &mut Check, config: &Config) {
    let path = "scheduling.onHostMaintenance";
    let policy = config.scheduling.on_host_maintenance;
    check.refuse(path, policy.is_none(), "must be MIGRATE or TERMINATE");
    if let Some(gpu) = &config.gpu {
        let migrates = policy == Some(Maintenance::Migrate);
        check.refuse(path, migrates, "must be TERMINATE for a VM with a GPU");
        check.require("gpu.acceleratorType", &gpu.accelerator_type);
        check.refuse("gpu.count", gpu.count == 0, "must be at least 1");
    }
}

fn check_accounts(check: &mut Check, config: &Config) {
    let accounts = &config.service_accounts;
    let problem = "must list a service account";
    check.refuse("serviceAccounts", accounts.is_empty(), problem);
    check.each("serviceAccounts", accounts, |check, account| {
        check.refuse(
            "email",
            !is_email(&account.email),
            "must be an email address",
        );
    });
}

fn is_email(text: &str) -> bool {
    let (user, domain) = text.split_once('@').unwrap_or_default();
    let (hosts, top) = domain.rsplit_once('.').unwrap_or_default();
    let allowed = |b: u8| b.is_ascii_alphanumeric() || b == b'-';
    let is_label = |label: &str| !label.is_empty() && label.bytes().all(allowed);
    !user.is_empty()
        && hosts.split('.').all(is_label)
        && top.len() >= 2
        && top.bytes().all(|b| b.is_ascii_alphabetic())
}
