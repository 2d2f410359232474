//! Turns a GCP providerSpec into a launch spec, or into everything that is wrong with it.

use super::config::{self, Config, RestartPolicy, Shielded};
use crate::api::check::Check;
use crate::api::openshift::provider::ROOT;
use crate::model::{Fault, Text};
use crate::providers::gcp::manifest::resource_tag;
use crate::providers::gcp::spec::{
    self, Disk, DiskKey, Encryption, Gpu, Interface, Maintenance, ProvisioningModel, Scheduling,
    ServiceAccount, Shielding, Spec,
};

pub fn spec(config: &Config, faults: Vec<Fault>) -> Result<Spec, Vec<Fault>> {
    let spec = convert(config);
    let mut check = Check::new(ROOT, faults);
    check.place(config);
    check.naming(config);
    check.disks(config);
    check.scheduling(&spec);
    check.gpus(&spec);
    if check.faults.is_empty() {
        Ok(spec)
    } else {
        Err(check.faults)
    }
}

fn convert(config: &Config) -> Spec {
    let interface = |nic: &config::Interface| Interface {
        project: trimmed(&nic.project_id),
        network: trimmed(&nic.network),
        subnetwork: trimmed(&nic.subnetwork),
        public_ip: nic.public_ip,
        ..Interface::default()
    };
    let account = |account: &config::ServiceAccount| ServiceAccount {
        email: trimmed(&account.email),
        scopes: account.scopes.iter().map(trimmed).collect(),
    };
    let gpu = |gpu: &config::Gpu| Gpu {
        kind: trimmed(&gpu.r#type),
        count: gpu.count,
    };
    Spec {
        machine_type: trimmed(&config.machine_type),
        disks: config.disks.iter().map(disk).collect(),
        interfaces: config.network_interfaces.iter().map(interface).collect(),
        service_accounts: config.service_accounts.iter().map(account).collect(),
        labels: config.labels.clone(),
        network_tags: config.tags.clone(),
        metadata: config
            .gcp_metadata
            .iter()
            .map(config::Entry::metadata)
            .collect(),
        resource_tags: config
            .resource_manager_tags
            .iter()
            .map(resource_tag)
            .collect(),
        can_ip_forward: config.can_ip_forward,
        deletion_protection: config.deletion_protection,
        scheduling: scheduling(config),
        gpus: config.gpus.iter().map(gpu).collect(),
        shielding: match &config.shielded_instance_config {
            unset if *unset == Shielded::default() => Shielding::ByImage,
            shielded => shielded.shielding(),
        },
        confidential: config
            .confidential_compute
            .and_then(config::Confidential::technology),
        ..Spec::default()
    }
}

fn trimmed(text: &Text) -> Text {
    text.trim().into()
}

fn disk(disk: &config::Disk) -> Disk {
    let encryption = disk.encryption_key.kms_key.as_ref().map(|key| {
        let config::KmsKey {
            name,
            key_ring,
            location,
            project_id,
        } = key;
        let path = format!("locations/{location}/keyRings/{key_ring}/cryptoKeys/{name}");
        let path = match project_id.as_str() {
            "" => path,
            project => format!("projects/{project}/{path}"),
        };
        Encryption {
            key: DiskKey::Kms(path.into()),
            service_account: disk.encryption_key.kms_key_service_account.clone(),
        }
    });
    Disk {
        boot: disk.boot,
        auto_delete: disk.auto_delete,
        size_gb: disk.size_gb,
        disk_type: trimmed(&disk.r#type),
        image: trimmed(&disk.image),
        labels: disk.labels.clone(),
        encryption,
        ..Disk::default()
    }
}

fn scheduling(config: &Config) -> Scheduling {
    let maintenance = config.on_host_maintenance.map(Maintenance::from);
    let spot = config.provisioning_model == Some(config::ProvisioningModel::Spot);
    // Compute Engine's own default is to migrate, which it then refuses for these.
    let pinned = !config.gpus.is_empty()
        || config
            .confidential_compute
            .is_some_and(|kind| kind != config::Confidential::Disabled);
    Scheduling {
        preemptible: config.preemptible,
        model: spot.then_some(ProvisioningModel::Spot),
        automatic_restart: config
            .restart_policy
            .map(|policy| policy == RestartPolicy::Always),
        on_host_maintenance: maintenance.or(pinned.then_some(Maintenance::Terminate)),
    }
}

/// What only a providerSpec can get wrong.
impl Check {
    fn place(&mut self, config: &Config) {
        let [project, region, zone] = [&config.project_id, &config.region, &config.zone]
            .map(|text| text.trim().to_ascii_lowercase());
        self.require("zone", &zone);
        self.note("zone", spec::name_problem(&zone));
        let elsewhere = !region.is_empty() && spec::region_of(&zone) != region;
        self.refuse(
            "zone",
            elsewhere,
            &format!("{zone:?} is not in region {region:?}"),
        );
        let malformed = !project.is_empty() && !spec::is_project(&project);
        self.refuse(
            "projectID",
            malformed,
            &format!("{project:?} is not a project ID"),
        );
        self.require("machineType", &config.machine_type);
        let unconnected = config.network_interfaces.is_empty();
        self.refuse("networkInterfaces", unconnected, "needs at least one entry");
        let secrets = [
            ("userDataSecret.name", &config.user_data_secret),
            ("credentialsSecret.name", &config.credentials_secret),
        ];
        for (path, reference) in secrets {
            self.refuse(
                path,
                reference.as_ref().is_some_and(|r| r.name.is_empty()),
                "is required",
            );
        }
    }

    fn naming(&mut self, config: &Config) {
        self.labels("labels", &config.labels);
        self.names("tags", &config.tags);
        self.names("targetPools", &config.target_pools);
        self.refuse("tags", config.tags.len() > 64, "takes at most 64 entries");
        self.metadata("gcpMetadata", &config.gcp_metadata);
        for (index, account) in config.service_accounts.iter().enumerate() {
            self.require(&format!("serviceAccounts[{index}].email"), &account.email);
        }
        self.resource_tags(&config.resource_manager_tags);
    }

    fn disks(&mut self, config: &Config) {
        let boot_disks = config.disks.iter().filter(|disk| disk.boot).count();
        self.refuse(
            "disks",
            boot_disks != 1,
            "needs exactly one entry with boot: true",
        );
        for (index, disk) in config.disks.iter().enumerate() {
            let path = |field: &str| format!("disks[{index}].{field}");
            let imageless = disk.boot && disk.image.trim().is_empty();
            self.refuse(&path("image"), imageless, "is required for the boot disk");
            self.labels(&path("labels"), &disk.labels);
            if let Some(key) = &disk.encryption_key.kms_key {
                for (field, value) in [
                    ("name", &key.name),
                    ("keyRing", &key.key_ring),
                    ("location", &key.location),
                ] {
                    self.require(&path(&format!("encryptionKey.kmsKey.{field}")), value);
                }
            }
        }
    }

    fn gpus(&mut self, spec: &Spec) {
        self.refuse("gpus", spec.gpus.len() > 1, "takes at most one entry");
        let Some(gpu) = spec.gpus.first() else { return };
        let problem =
            "can be attached only to n1- machine types; a2- and a3- types bring their own";
        self.refuse("gpus", !spec.machine_type.starts_with("n1-"), problem);
        self.note("gpus[0].type", spec::name_problem(&gpu.kind));
        self.refuse("gpus[0].count", gpu.count == 0, "must be at least 1");
    }
}
