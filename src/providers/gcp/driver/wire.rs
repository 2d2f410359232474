//! What Compute Engine's replies hold, as far as drover reads them.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::cloud::wire::time;
use crate::model::AddressKind::{ExternalIp, InternalIp};
use crate::model::{self, Address, Power, Tags, Text};
use crate::providers::gcp::spec;

/// Without this every listed VM would carry its user data.
pub const INSTANCE_FIELDS: &str = "name,status,machineType,labels,labelFingerprint,tags/items,\
    creationTimestamp,lastStartTimestamp,deletionProtection,canIpForward,serviceAccounts/email,\
    scheduling(preemptible,provisioningModel),\
    shieldedInstanceConfig(enableSecureBoot,enableVtpm),\
    networkInterfaces(network,subnetwork,networkIP,ipv6Address,accessConfigs/natIP,\
    ipv6AccessConfigs/externalIpv6)";

/// An empty page has no field at all, so only fields that no page has give away some other JSON.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[expect(dead_code, reason = "the last four come if the field mask is ignored")]
pub struct Page<T> {
    #[serde(default = "Vec::new")]
    pub items: Vec<T>,
    pub next_page_token: Option<String>,
    kind: Option<IgnoredAny>,
    id: Option<IgnoredAny>,
    self_link: Option<IgnoredAny>,
    warning: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    name: Text,
    #[serde(default)]
    status: Text,
    #[serde(default)]
    machine_type: String,
    #[serde(default)]
    pub labels: Tags,
    #[serde(default)]
    pub label_fingerprint: Text,
    #[serde(default)]
    tags: NetworkTags,
    creation_timestamp: Option<Text>,
    last_start_timestamp: Option<Text>,
    #[serde(default)]
    deletion_protection: bool,
    #[serde(default)]
    can_ip_forward: bool,
    #[serde(default)]
    service_accounts: Vec<ServiceAccount>,
    #[serde(default)]
    scheduling: Scheduling,
    #[serde(default)]
    shielded_instance_config: Shielding,
    #[serde(default)]
    pub network_interfaces: Vec<Interface>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceAccount {
    email: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NetworkTags {
    items: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Scheduling {
    preemptible: bool,
    provisioning_model: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Shielding {
    enable_secure_boot: bool,
    enable_vtpm: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Interface {
    pub network: String,
    subnetwork: Option<String>,
    #[serde(rename = "networkIP")]
    network_ip: Text,
    ipv6_address: Text,
    access_configs: Vec<AccessConfig>,
    ipv6_access_configs: Vec<AccessConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AccessConfig {
    #[serde(rename = "natIP")]
    nat_ip: Text,
    #[serde(rename = "externalIpv6")]
    external_ipv6: Text,
}

impl Instance {
    fn settings(&self) -> Tags {
        let nic = self.network_interfaces.first();
        let account = self.service_accounts.first();
        let subnetwork = nic.and_then(|nic| nic.subnetwork.as_deref());
        let forwards = self.can_ip_forward.to_string();
        let all = [
            ("network", nic.map(|nic| last_segment(&nic.network))),
            ("subnetwork", subnetwork.map(last_segment)),
            ("canIpForward", Some(&forwards)),
            ("serviceAccount", Some(account.map_or("", |it| &it.email))),
        ];
        let known = |(name, value): (&str, Option<&str>)| Some((name.into(), value?.into()));
        all.into_iter().filter_map(known).collect()
    }

    pub fn into_model(mut self, project: &str, zone: &str) -> model::Instance {
        let uid_tag = model::take_uid(&mut self.labels, spec::UID_LABEL);
        let network_tags = self.tags.items.iter().map(|tag| spec::network_tag(tag));
        self.labels.extend(network_tags);
        let (interfaces, scheduling) = (self.network_interfaces.iter(), &self.scheduling);
        let shielding = &self.shielded_instance_config;
        model::Instance {
            unnamed_disks: Box::default(),
            settings: self.settings().into(),
            id: self.name.clone(),
            name: self.name,
            name_tag: None,
            uid_tag,
            tags: self.labels.into(),
            power: power(&self.status),
            state: self.status,
            project: project.into(),
            region: Text::default(),
            zone: zone.into(),
            instance_type: last_segment(&self.machine_type).into(),
            addresses: interfaces.flat_map(Interface::addresses).collect(),
            created: time(self.creation_timestamp),
            started: time(self.last_start_timestamp),
            interruptible: scheduling.preemptible || scheduling.provisioning_model == "SPOT",
            sold_out: false,
            // Only the VM's own metadata server tells.
            termination_notice: false,
            deletion_protected: self.deletion_protection,
            shielded: shielding.enable_secure_boot || shielding.enable_vtpm,
        }
    }
}

impl Interface {
    fn addresses(&self) -> impl Iterator<Item = Address> {
        let internal = [&self.network_ip, &self.ipv6_address].map(|ip| (InternalIp, ip.clone()));
        let access = self.access_configs.iter().chain(&self.ipv6_access_configs);
        let external = access.flat_map(|config| [&config.nat_ip, &config.external_ipv6]);
        itertools::chain(internal, external.map(|ip| (ExternalIp, ip.clone())))
            // A stopped VM keeps its access config and loses the address.
            .filter(|(_, ip)| !ip.is_empty())
            .map(|(kind, address)| Address { kind, address })
    }
}

fn power(status: &str) -> Power {
    match status {
        "PENDING" | "PROVISIONING" | "STAGING" => Power::Starting,
        "RUNNING" => Power::Running,
        "PENDING_STOP" | "STOPPING" | "SUSPENDING" | "DEPROVISIONING" => Power::Stopping,
        // A terminated VM still exists, and its disks are billed.
        "STOPPED" | "TERMINATED" | "SUSPENDED" => Power::Stopped,
        _ => Power::Other,
    }
}

pub fn last_segment(link: &str) -> &str {
    link.rsplit('/').next().unwrap_or(link)
}

/// A link from `projects/` on. Links name another host than the one that is called.
pub fn relative(link: &str) -> &str {
    let start = link.find("projects/").unwrap_or(0);
    link.get(start..).unwrap_or(link)
}
