//! What drover reads of Resource Manager's replies.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::{Tags, Text};
use crate::providers::azure::names::{self, DISKS_TAG, GARDENER_MARK, OPENSHIFT_MARK, OWNED};

/// A null reads as a field that is left out, and an empty body as null.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    let body = if body.trim_ascii().is_empty() {
        b"null"
    } else {
        body
    };
    let lenient =
        || T::deserialize(without(serde_json::from_slice(body).ok()?, Value::is_null)).ok();
    serde_json::from_slice(body).ok().or_else(lenient)
}

/// Drops the fields that are blank, from the innermost outwards.
pub fn without(value: Value, is_blank: fn(&Value) -> bool) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(|it| without(it, is_blank)).collect(),
        Value::Object(fields) => {
            let fields = fields
                .into_iter()
                .map(|(key, it)| (key, without(it, is_blank)));
            fields.filter(|(_, it)| !is_blank(it)).collect()
        }
        other => other,
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page<T> {
    pub value: Vec<T>,
    pub next_link: Option<String>,
}

/// A resource of any kind. Each has only some of the properties.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    pub name: Text,
    #[serde(default)]
    pub id: String,
    #[serde(default)]
    pub r#type: Text,
    #[serde(default)]
    pub location: Text,
    pub etag: Option<String>,
    #[serde(default)]
    pub tags: Tags,
    #[serde(default)]
    pub zones: Vec<Text>,
    /// The VM that holds a disk.
    #[serde(default)]
    pub managed_by: String,
    #[serde(default)]
    pub properties: Box<Properties>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Properties {
    pub provisioning_state: Text,
    pub time_created: Option<Text>,
    // A VM's.
    pub vm_id: Text,
    pub priority: Text,
    pub hardware_profile: Hardware,
    pub os_profile: System,
    pub network_profile: NetworkProfile,
    pub storage_profile: Storage,
    pub availability_set: Link,
    pub instance_view: Option<InstanceView>,
    // An interface's.
    pub virtual_machine: Link,
    pub ip_configurations: Vec<Configuration>,
    enable_accelerated_networking: bool,
    network_security_group: Link,
    pub dns_settings: Dns,
    // A public address's.
    pub ip_address: Text,
    pub ip_configuration: Link,
    pub nat_gateway: Link,
    // An availability set's.
    pub virtual_machines: Vec<Link>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Link {
    pub id: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hardware {
    pub vm_size: Text,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct System {
    pub computer_name: Text,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkProfile {
    pub network_interfaces: Vec<Link>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Storage {
    pub os_disk: Disk,
    pub data_disks: Vec<Disk>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Disk {
    pub name: Text,
    pub delete_option: Text,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InstanceView {
    pub statuses: Vec<Status>,
    pub platform_fault_domain: Option<u32>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub code: Text,
    pub message: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Configuration {
    pub properties: Addressing,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Addressing {
    #[serde(rename = "privateIPAddress")]
    pub private: Text,
    #[serde(rename = "publicIPAddress")]
    pub public: Link,
    subnet: Link,
    load_balancer_backend_address_pools: Vec<Link>,
    load_balancer_inbound_nat_rules: Vec<Link>,
    application_security_groups: Vec<Link>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Dns {
    pub internal_domain_name_suffix: Text,
    pub domain_name_label: Text,
    pub fqdn: Text,
}

/// Names ignore letter case, so they are compared in this form.
pub fn key(name: &str) -> Text {
    name.to_lowercase().into()
}

impl Link {
    pub fn name(&self) -> &str {
        names::last_segment(&self.id)
    }
}

impl Resource {
    pub fn is(&self, state: &str) -> bool {
        self.properties
            .provisioning_state
            .eq_ignore_ascii_case(state)
    }

    /// With the mark of OpenShift's early releases also as it is spelt today.
    pub fn tags(&self) -> Tags {
        let owned = self.tags.iter().filter(|(_, value)| **value == OWNED);
        let early = owned.filter_map(|(key, _)| key.strip_prefix(GARDENER_MARK));
        let marks =
            early.map(|cluster| (format!("{OPENSHIFT_MARK}{cluster}").into(), OWNED.into()));
        marks.chain(self.tags.clone()).collect()
    }

    /// The resource ID of what holds this part.
    pub fn holder(&self) -> Option<&str> {
        let it = &self.properties;
        let links = [&it.virtual_machine, &it.ip_configuration, &it.nat_gateway];
        let links = links
            .into_iter()
            .chain(&it.virtual_machines)
            .map(|link| &link.id);
        links
            .chain([&self.managed_by])
            .map(String::as_str)
            .find(|id| !id.is_empty())
    }

    /// Whether this interface has the settings and tags that `wanted` asks for.
    pub fn is_set_up_like(&self, wanted: &Self) -> bool {
        let is_accelerated = |it: &Self| it.properties.enable_accelerated_networking;
        let has_tag = |(name, value)| self.tags.get(name) == Some(value);
        self.links() == wanted.links()
            && is_accelerated(self) == is_accelerated(wanted)
            && wanted.tags.iter().all(has_tag)
            && self.tags.get(DISKS_TAG) == wanted.tags.get(DISKS_TAG)
    }

    /// All that an interface is joined to, but for its VM.
    fn links(&self) -> BTreeSet<Text> {
        let configurations = self.properties.ip_configurations.iter();
        let links = configurations.flat_map(|Configuration { properties: it }| {
            itertools::chain!(
                [&it.subnet, &it.public],
                &it.load_balancer_backend_address_pools,
                &it.load_balancer_inbound_nat_rules,
                &it.application_security_groups,
            )
        });
        let links = links.chain([&self.properties.network_security_group]);
        links.map(|it| key(&it.id)).collect()
    }

    pub fn disks(&self) -> impl Iterator<Item = &Disk> {
        let storage = &self.properties.storage_profile;
        storage.data_disks.iter().chain([&storage.os_disk])
    }

    /// Whether this VM has a part of that name.
    pub fn uses(&self, part: &str) -> bool {
        let interfaces = self
            .properties
            .network_profile
            .network_interfaces
            .iter()
            .map(Link::name);
        (interfaces.chain(self.disks().map(|it| it.name.as_str())))
            .any(|it| it.eq_ignore_ascii_case(part))
    }
}
