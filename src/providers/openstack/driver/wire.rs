//! Servers, ports and volumes, as much of them as drover reads.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::auth::Session;
use super::errors::{is_shortage, tidy};
use super::paging::Item;
use crate::cloud::wire::time;
use crate::model::{Address, AddressKind, Instance, Power, Shared, Tags, Text, Time};
use crate::providers::openstack::spec::{CONTROLLER_TAG, UID_TAG};

/// OpenShift's installer marks the servers that it makes with this, and not with the cluster's tag.
const INSTALLER_KEY: &str = "openshiftClusterID";
const INSTALLER_NAMESPACE: &str = "openshift-machine-api";

/// For a field that may be null, or missing.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    field: D,
) -> Result<T, D::Error> {
    Option::deserialize(field).map(Option::unwrap_or_default)
}

#[derive(Deserialize)]
pub struct Server {
    pub id: Text,
    #[serde(default, deserialize_with = "or_default")]
    pub name: Text,
    pub status: Text,
    #[serde(rename = "OS-EXT-STS:task_state")]
    task: Option<Text>,
    #[serde(rename = "OS-EXT-AZ:availability_zone")]
    zone: Option<Text>,
    #[serde(rename = "OS-SRV-USG:launched_at")]
    launched: Option<Text>,
    created: Option<Text>,
    pub updated: Option<Text>,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Vec<Text>,
    #[serde(default, deserialize_with = "or_default")]
    metadata: Tags,
    #[serde(default, deserialize_with = "or_default")]
    addresses: BTreeMap<Text, Vec<ServerAddress>>,
    flavor: Option<Flavor>,
    /// Empty text if it boots from a volume.
    #[serde(default)]
    image: Value,
    key_name: Option<Text>,
    fault: Option<Fault>,
    #[serde(default, deserialize_with = "or_default")]
    pub locked: bool,
}

#[derive(Deserialize)]
struct ServerAddress {
    addr: Text,
    #[serde(rename = "OS-EXT-IPS:type")]
    kind: Option<Text>,
}

#[derive(Deserialize)]
struct Flavor {
    original_name: Option<Text>,
}

#[derive(Deserialize)]
struct Fault {
    message: Option<String>,
}

impl Server {
    pub fn uid(&self) -> Option<&str> {
        self.tags.iter().find_map(|it| it.strip_prefix(UID_TAG))
    }

    pub fn is_deleted(&self) -> bool {
        self.status == "DELETED"
    }

    /// It still holds its ports and volumes, and can be restored.
    pub fn is_soft_deleted(&self) -> bool {
        self.status == "SOFT_DELETED"
    }

    pub fn power(&self) -> Power {
        match (self.status.as_str(), self.task.as_deref()) {
            // One that has run may have data, and a reboot may bring it back.
            ("ERROR", _) if self.launched.is_some() => Power::Other,
            ("ERROR", _) => Power::Failed,
            (_, Some("deleting" | "soft-deleting" | "powering-off")) => Power::Stopping,
            ("BUILD", _) => Power::Starting,
            ("ACTIVE" | "MIGRATING" | "PASSWORD" | "VERIFY_RESIZE", _) => Power::Running,
            ("SHUTOFF" | "PAUSED" | "SUSPENDED" | "SHELVED" | "SHELVED_OFFLOADED", _) => {
                Power::Stopped
            }
            ("SOFT_DELETED", _) => Power::Stopped,
            _ => Power::Other,
        }
    }

    pub fn instance(&self, session: &Session) -> Instance {
        let power = self.power();
        let fault = self.fault.as_ref().and_then(|it| it.message.as_deref());
        let fault = fault.filter(|_| power == Power::Failed);
        let flavor = self.flavor.as_ref().and_then(|it| it.original_name.clone());
        let image = self.image.get("id").and_then(Value::as_str);
        let settings = [("image", image), ("key name", self.key_name.as_deref())];
        let settings = settings.map(|(key, it)| (key.into(), it.unwrap_or_default().into()));
        let created = utc(&self.created);
        Instance {
            id: self.id.clone(),
            name: self.name.clone(),
            uid_tag: self.uid().map(Text::from),
            tags: Shared::new(self.all_tags()),
            power,
            state: match fault {
                Some(fault) => format!("{}: {}", self.status, tidy(fault, &[])).into(),
                None => self.status.clone(),
            },
            project: session.project.clone(),
            region: session.catalog.region.clone(),
            zone: self.zone.clone().unwrap_or_default(),
            instance_type: flavor.unwrap_or_default(),
            addresses: self.addresses().collect(),
            created,
            started: utc(&self.launched).max(created),
            sold_out: fault.is_some_and(is_shortage),
            deletion_protected: self.locked,
            settings: Shared::new(settings.into()),
            ..Instance::default()
        }
    }

    /// Its tags, which have no values, and its metadata.
    pub fn all_tags(&self) -> Tags {
        let mut all = bare(&self.tags);
        all.extend(self.metadata.clone());
        // The installer's Machines have no providerID, so each would get a second server.
        if !all.contains_key(CONTROLLER_TAG) {
            let tagged =
                (self.tags.iter()).find_map(|it| it.strip_prefix(INSTALLER_KEY)?.strip_prefix('='));
            let cluster = tagged.or(self.metadata.get(INSTALLER_KEY).map(Text::as_str));
            let mark = cluster.map(|id| format!("{INSTALLER_NAMESPACE}-{id}"));
            all.extend(mark.map(|it| (it.into(), Text::default())));
        }
        all
    }

    /// Networks in the order of their names, and in each IPv4 first.
    fn addresses(&self) -> impl Iterator<Item = Address> {
        let networks = self.addresses.values();
        let all = networks.flat_map(|it| it.iter().sorted_by_key(|it| it.addr.contains(':')));
        all.map(|it| Address {
            kind: match it.kind.as_deref() {
                Some("floating") => AddressKind::ExternalIp,
                _ => AddressKind::InternalIp,
            },
            address: it.addr.clone(),
        })
    }
}

/// Tags as keys with no value, but for the Machine's UID.
pub fn bare(tags: &[Text]) -> Tags {
    let others = tags.iter().filter(|it| !it.starts_with(UID_TAG));
    others.map(|it| (it.clone(), Text::default())).collect()
}

/// Some of OpenStack's times do not say that they are in UTC.
pub fn utc(text: &Option<Text>) -> Time {
    let zoned = text.as_ref().map(|it| format!("{it}Z").into());
    time(text.clone()).max(time(zoned))
}

#[derive(Deserialize)]
pub struct Port {
    pub id: Text,
    #[serde(default, deserialize_with = "or_default")]
    pub name: Text,
    #[serde(default, deserialize_with = "or_default")]
    pub description: String,
    #[serde(default)]
    pub network_id: Text,
    #[serde(default, deserialize_with = "or_default")]
    pub device_id: Text,
    #[serde(default, deserialize_with = "or_default")]
    pub device_owner: Text,
    #[serde(default, deserialize_with = "or_default")]
    pub status: Text,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Vec<Text>,
    #[serde(default, deserialize_with = "or_default")]
    pub allowed_address_pairs: Vec<Value>,
    pub port_security_enabled: Option<bool>,
    pub revision_number: Option<u64>,
    pub trunk_details: Option<Value>,
    pub created_at: Option<Text>,
}

#[derive(Deserialize)]
pub struct Trunk {
    pub id: Text,
    pub port_id: Text,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Vec<Text>,
    #[serde(default, deserialize_with = "or_default")]
    pub sub_ports: Vec<Subport>,
}

#[derive(Deserialize)]
pub struct Subport {
    pub port_id: Text,
}

#[derive(Deserialize)]
pub struct Volume {
    pub id: Text,
    #[serde(default, deserialize_with = "or_default")]
    pub name: Text,
    #[serde(default, deserialize_with = "or_default")]
    pub description: String,
    pub status: Text,
    #[serde(default)]
    pub size: u32,
    #[serde(default, deserialize_with = "or_default")]
    pub metadata: Tags,
    #[serde(default, deserialize_with = "or_default")]
    pub attachments: Vec<Attachment>,
    snapshot_id: Option<Text>,
    source_volid: Option<Text>,
    pub created_at: Option<Text>,
}

impl Volume {
    /// Whether its data came from a backup, a snapshot or another volume.
    pub fn is_copy(&self) -> bool {
        let mut sources = self.snapshot_id.iter().chain(&self.source_volid);
        self.metadata.contains_key("src_backup_id") || sources.any(|it| !it.is_empty())
    }

    /// Cinder can neither attach nor delete it yet.
    pub fn is_coming(&self) -> bool {
        matches!(self.status.as_str(), "creating" | "downloading")
    }
}

#[derive(Deserialize)]
pub struct Attachment {
    pub server_id: Option<Text>,
}

/// Anything else that a list holds: an image, a flavor, a network, a subnet, a floating IP.
#[derive(Deserialize)]
pub struct Named {
    pub id: Text,
    #[serde(default, deserialize_with = "or_default")]
    pub name: Text,
    pub network_id: Option<Text>,
    pub port_id: Option<Text>,
    pub port_security_enabled: Option<bool>,
    pub vcpus: Option<u32>,
    pub ram: Option<u64>,
}

macro_rules! items {
    ($($kind:ty),*) => {$(
        impl Item for $kind {
            fn id(&self) -> &Text {
                &self.id
            }
        }
    )*};
}

items!(Server, Port, Trunk, Volume, Named);
