//! A resource other than a VM, and how replies show it.

use std::net::{Ipv4Addr, Ipv6Addr};

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;
use uuid::Uuid;

use super::defaults::DNS_SUFFIX;
use super::id::{Id, Kind};
use super::request::{items, merged, part, text, tidy};
use crate::sim::simulator::Vm;

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Provisioning {
    Updating,
    Succeeded,
    Failed,
    Deleting,
}

#[derive(Clone, Debug)]
pub struct Resource {
    pub id: Id,
    pub location: String,
    /// As it was last sent.
    pub body: Value,
    pub state: Provisioning,
    /// The VM that holds an interface or a disk, or the interface that holds an address.
    pub holder: Option<Id>,
    /// The Machine that it must go with.
    pub machine: Option<String>,
    pub ip: Ipv4Addr,
    pub serial: u64,
    pub created: Timestamp,
    /// When a call made it. Lists show a planted one at once.
    pub born: Option<Instant>,
    /// It cannot be deleted before then.
    pub reserved_until: Option<Instant>,
}

impl Resource {
    pub fn new(id: Id, location: &str, body: Value) -> Self {
        // Numbers and addresses come from the VMs' sequence, so that none is given twice.
        let unique = Vm::new("", "", "").with_public_ip();
        let public = unique.public_ip.filter(|_| id.kind == Kind::Address);
        Self {
            id,
            location: location.into(),
            body,
            state: Provisioning::Succeeded,
            holder: None,
            machine: None,
            ip: public.unwrap_or(unique.ip),
            serial: unique.serial,
            created: unique.created,
            born: None,
            reserved_until: None,
        }
    }

    pub fn configurations(&self) -> &[Value] {
        items(&self.body, "/properties/ipConfigurations")
    }

    /// An interface's public addresses, each with whether it goes with the VM.
    pub fn addresses(&self) -> Vec<(Id, bool)> {
        let address = |configuration| {
            let address = part(configuration, "/properties/publicIPAddress");
            let goes = text(address, "/properties/deleteOption") == "Delete";
            Some((Id::parse(text(address, "/id"))?, goes))
        };
        self.configurations().iter().filter_map(address).collect()
    }

    pub fn is_balanced(&self) -> bool {
        let pools = |it| items(it, "/properties/loadBalancerBackendAddressPools");
        self.configurations().iter().any(|it| !pools(it).is_empty())
    }

    pub fn show(&self) -> Value {
        let common = json!({
            "id": self.id.to_string(),
            "name": self.id.name,
            "type": self.id.kind.full_name(),
            "location": self.location,
        });
        let own = match self.id.kind {
            Kind::Interface => self.as_interface(),
            Kind::Address => self.as_address(),
            Kind::Disk => self.as_disk(),
            Kind::Vm | Kind::AvailabilitySet => json!({}),
        };
        tidy(merged(&merged(&self.body, &common), &own))
    }

    fn guid(&self) -> String {
        Uuid::from_u128(self.serial.into()).to_string()
    }

    fn as_interface(&self) -> Value {
        let configuration = |(position, sent): (usize, &Value)| {
            let ip = match text(sent, "/properties/privateIPAddressVersion") {
                "IPv6" => Ipv6Addr::from(0xfd00 << 112 | u128::from(self.ip.to_bits())).to_string(),
                _ => self.ip.to_string(),
            };
            let defaults = json!({ "properties": {
                "privateIPAddressVersion": "IPv4",
                "privateIPAllocationMethod": "Dynamic",
                "primary": position == 0,
            } });
            // Of a public address it has only the ID.
            let address = sent.pointer("/properties/publicIPAddress");
            let address = address.map(|_| json!({ "properties": null }));
            let given = json!({
                "id": format!("{}/ipConfigurations/{}", self.id, text(sent, "/name")),
                "properties": {
                    "provisioningState": self.state.to_string(),
                    "privateIPAddress": ip,
                    "publicIPAddress": address,
                },
            });
            merged(&merged(&defaults, sent), &given)
        };
        let all = self.configurations().iter().enumerate().map(configuration);
        json!({ "properties": {
            "provisioningState": self.state.to_string(),
            "resourceGuid": self.guid(),
            "ipConfigurations": Value::from_iter(all),
            "dnsSettings": { "internalDomainNameSuffix": DNS_SUFFIX },
            "virtualMachine": self.holder.as_ref().map(|vm| json!({ "id": vm.to_string() })),
        } })
    }

    fn as_address(&self) -> Value {
        let label = text(&self.body, "/properties/dnsSettings/domainNameLabel");
        let name = format!("{label}.{}.cloudapp.azure.com", self.location);
        let user = |it| json!({ "id": format!("{it}/ipConfigurations/pipConfig") });
        json!({ "properties": {
            "provisioningState": self.state.to_string(),
            "resourceGuid": self.guid(),
            "ipAddress": (self.state == Provisioning::Succeeded).then_some(self.ip),
            "dnsSettings": (!label.is_empty()).then(|| json!({ "fqdn": name })),
            "ipConfiguration": self.holder.as_ref().map(user),
        } })
    }

    fn as_disk(&self) -> Value {
        json!({
            "id": self.id.clone().with_upper_case_group().to_string(),
            "managedBy": self.holder.as_ref().map(Id::to_string),
            "properties": {
                "provisioningState": self.state.to_string(),
                "uniqueId": self.guid(),
                "timeCreated": self.created,
                "diskState": if self.holder.is_some() { "Attached" } else { "Unattached" },
            },
        })
    }
}
