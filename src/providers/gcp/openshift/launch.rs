//! Turns a GCP providerSpec into a launch spec, and notes everything that is wrong with it.

use super::config::{self, Config, RestartPolicy};
use crate::api::check::Check;
use crate::providers::gcp::manifest::{self, Shielded, rules};
use crate::providers::gcp::spec::{
    self, Disk, DiskKey, Encryption, Interface, Maintenance, ProvisioningModel, Scheduling,
    Shielding, Spec,
};

pub fn spec(config: Config, check: &mut Check) -> Spec {
    check_place(check, &config);
    check_names(check, &config);
    let boot_disks = config.disks.iter().filter(|disk| disk.boot).count();
    let problem = "needs exactly one entry with boot: true";
    check.refuse("disks", boot_disks != 1, problem);
    let interfaces = config.network_interfaces.into_iter().map(|nic| Interface {
        project: nic.project_id,
        network: nic.network,
        subnetwork: nic.subnetwork,
        public_ip: nic.public_ip,
        ..Interface::default()
    });
    let confidential = config.confidential_compute.and_then(|it| it.technology());
    // Compute Engine's own default is to migrate, which it then refuses for these.
    let pinned = !config.gpus.is_empty() || confidential.is_some();
    let maintenance = pinned.then_some(Maintenance::Terminate);
    let spec = Spec {
        machine_type: config.machine_type,
        disks: check.each("disks", config.disks, disk),
        interfaces: interfaces.collect(),
        service_accounts: config.service_accounts,
        labels: config.labels,
        network_tags: config.tags,
        metadata: manifest::metadata(&config.gcp_metadata),
        resource_tags: manifest::resource_tags(&config.resource_manager_tags),
        can_ip_forward: config.can_ip_forward,
        deletion_protection: config.deletion_protection,
        scheduling: Scheduling {
            preemptible: config.preemptible,
            // The releases that admit both do not know the model.
            model: (config.provisioning_model)
                .filter(|it| *it == ProvisioningModel::Spot && !config.preemptible),
            automatic_restart: config.restart_policy.map(|it| it == RestartPolicy::Always),
            on_host_maintenance: config.on_host_maintenance.or(maintenance),
        },
        gpus: config.gpus,
        shielding: match config.shielded_instance_config {
            unset if unset == Shielded::default() => Shielding::ByImage,
            shielded => shielded.shielding(),
        },
        confidential,
        ..Spec::default()
    }
    .trimmed();
    rules::scheduling(check, &spec);
    check_gpus(check, &spec);
    spec
}

fn disk(check: &mut Check, disk: config::Disk) -> Disk {
    let imageless = disk.boot && disk.image.trim().is_empty();
    check.refuse("image", imageless, "is required for the boot disk");
    rules::labels(check, "labels", &disk.labels);
    let encryption = disk.encryption_key.kms_key.map(|key| {
        let name = check.require("encryptionKey.kmsKey.name", &key.name);
        let ring = check.require("encryptionKey.kmsKey.keyRing", &key.key_ring);
        let location = check.require("encryptionKey.kmsKey.location", &key.location);
        let path = format!("locations/{location}/keyRings/{ring}/cryptoKeys/{name}");
        let path = match key.project_id.as_str() {
            "" => path,
            project => format!("projects/{project}/{path}"),
        };
        Encryption {
            key: DiskKey::Kms(path.into()),
            service_account: disk.encryption_key.kms_key_service_account,
        }
    });
    Disk {
        boot: disk.boot,
        auto_delete: disk.auto_delete,
        size_gb: disk.size_gb,
        disk_type: disk.r#type,
        image: disk.image,
        labels: disk.labels,
        encryption,
        ..Disk::default()
    }
}

fn check_place(check: &mut Check, config: &Config) {
    let [project, region, zone] = [&config.project_id, &config.region, &config.zone]
        .map(|text| text.trim().to_ascii_lowercase());
    check.require("zone", &zone);
    check.note("zone", spec::name_problem(&zone));
    let elsewhere = !region.is_empty() && spec::region_of(&zone) != region;
    let problem = format!("{zone:?} is not in region {region:?}");
    check.refuse("zone", elsewhere, problem);
    let malformed = !project.is_empty() && !spec::is_project(&project);
    let problem = format!("{project:?} is not a project ID");
    check.refuse("projectID", malformed, problem);
    check.require("machineType", &config.machine_type);
    let unconnected = config.network_interfaces.is_empty();
    check.refuse("networkInterfaces", unconnected, "needs at least one entry");
}

fn check_names(check: &mut Check, config: &Config) {
    let is_nameless =
        |secret: &Option<config::Reference>| secret.iter().any(|it| it.name.is_empty());
    check.refuse(
        "userDataSecret.name",
        is_nameless(&config.user_data_secret),
        "is required",
    );
    check.refuse(
        "credentialsSecret.name",
        is_nameless(&config.credentials_secret),
        "is required",
    );
    rules::labels(check, "labels", &config.labels);
    rules::names(check, "tags", &config.tags);
    rules::names(check, "targetPools", &config.target_pools);
    check.refuse("tags", config.tags.len() > 64, "takes at most 64 entries");
    rules::metadata(check, "gcpMetadata", &config.gcp_metadata);
    let accounts = &config.service_accounts;
    check.each("serviceAccounts", accounts, |check, it| {
        check.require("email", &it.email)
    });
    rules::resource_tags(check, &config.resource_manager_tags);
}

fn check_gpus(check: &mut Check, spec: &Spec) {
    check.refuse("gpus", spec.gpus.len() > 1, "takes at most one entry");
    let Some(gpu) = spec.gpus.first() else { return };
    let problem = "can be attached only to n1- machine types; a2- and a3- types bring their own";
    let takes_gpus = ["n1-", "a3-ultragpu-"].map(|it| spec.machine_type.starts_with(it));
    check.refuse("gpus", !takes_gpus.contains(&true), problem);
    check.note("gpus[0].type", spec::name_problem(&gpu.kind));
    check.refuse("gpus[0].count", gpu.count == 0, "must be at least 1");
}
