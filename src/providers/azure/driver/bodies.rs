//! The requests that make a VM and its parts.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::client::Arm;
use super::kind::Kind;
use super::os_profile;
use super::wire::without;
use crate::api::schema::with;
use crate::model::{CloudResult, Launch, Tags, Text};
use crate::providers::azure::names::{self, OWN_SET_TAG, UID_TAG};
use crate::providers::azure::spec::{DataDisk, Grouping, Image, Spec, Terms};

/// What takes the place of a new data disk, by its name, as an earlier VM has left one so named.
pub type Substitutes = BTreeMap<Text, Substitute>;

pub enum Substitute {
    /// That disk.
    Existing,
    Renamed(Text),
}

/// One create.
pub struct Order<'a> {
    pub arm: &'a Arm<'a>,
    pub launch: &'a Launch,
    pub spec: &'a Spec,
}

impl Order<'_> {
    pub fn machine(&self) -> &Text {
        &self.launch.owner.name
    }

    pub fn disk_name(&self, suffix: &str) -> Text {
        format!("{}{suffix}", self.machine()).into()
    }

    pub fn address(&self, name: &str) -> Value {
        let sku = self.unless_stack_hub(json!({"name": "Standard"}));
        self.resource(json!({"sku": sku, "properties": {
            "publicIPAddressVersion": "IPv4",
            "publicIPAllocationMethod": "Static",
            "dnsSettings": {"domainNameLabel": name.to_lowercase()},
        }}))
    }

    pub fn interface(&self, name: &str, address: Option<&Text>) -> CloudResult<Value> {
        let (network, links) = (&self.spec.network, &self.spec.network.resolved);
        let groups = network.application_groups.iter();
        let groups = groups.map(|it| self.link("Microsoft.Network/applicationSecurityGroups", it));
        let groups = groups.collect::<CloudResult<Value>>()?;
        let configuration = |name: &str, is_ipv6: bool, more: Value| {
            let pools = links
                .pools
                .iter()
                .filter(|id| id.ends_with("-v6") == is_ipv6);
            let common = json!({
                "subnet": {"id": links.subnet},
                "privateIPAllocationMethod": "Dynamic",
                "loadBalancerBackendAddressPools": Value::from_iter(pools.map(|id| json!({ "id": id }))),
                "applicationSecurityGroups": groups,
            });
            json!({"name": name, "properties": with(common, more)})
        };
        let address = address
            .map(|it| self.arm.id(Kind::Address.calls().path, it))
            .transpose()?;
        let address = address.map(
            |id| json!({"id": id, "properties": {"deleteOption": self.unless_stack_hub("Delete")}}),
        );
        let rules = Value::from_iter(links.nat_rule.iter().map(|id| json!({ "id": id })));
        let name = network.configuration.unwrap_or(name);
        let first = json!({"primary": true, "publicIPAddress": address, "loadBalancerInboundNatRules": rules});
        let second = json!({"primary": false, "privateIPAddressVersion": "IPv6"});
        let second = network
            .has_ipv6
            .then(|| configuration(&format!("{name}-v6"), true, second));
        Ok(self.resource(json!({"properties": {
            "enableAcceleratedNetworking": network.is_accelerated,
            "enableIPForwarding": network.forwards,
            "networkSecurityGroup": self.link("Microsoft.Network/networkSecurityGroups", &network.security_group)?,
            "ipConfigurations": Value::from_iter([configuration(name, false, first)].into_iter().chain(second)),
        }})))
    }

    /// A resolved image is no URN.
    pub fn disk(&self, disk: &DataDisk, image: &Image) -> Value {
        let source = match image {
            Image::Id(_) | Image::Urn(_) => "imageReference",
            Image::Community(_) | Image::Shared(_) => "galleryImageReference",
        };
        self.resource(
            json!({"zones": self.zones(), "sku": {"name": disk.storage_type}, "properties": {
                "osType": "Linux",
                "diskSizeGB": disk.size_gb,
                "creationData": {"createOption": "FromImage", source: self.image(image)},
            }}),
        )
    }

    /// It is the MachineSet's, and so has no Machine's UID.
    pub fn availability_set(&self, fault_domains: u32) -> Value {
        let mut tags = self.spec.tags.clone();
        tags.extend(Tags::clone(&self.launch.owner.marks));
        tags.insert(OWN_SET_TAG.into(), names::OWNED.into());
        json!({"location": self.arm.location, "tags": tags, "sku": {"name": "Aligned"}, "properties": {
            "platformFaultDomainCount": fault_domains,
            "platformUpdateDomainCount": if fault_domains == 1 { 1 } else { 5 },
        }})
    }

    pub fn vm(&self, substitutes: &Substitutes) -> CloudResult<Value> {
        let (spec, disk) = (self.spec, &self.spec.os_disk);
        let delete = self.unless_stack_hub("Delete");
        let data_disks = spec
            .data_disks
            .iter()
            .map(|it| self.data_disk(it, substitutes));
        let (set, scale_set) = match &spec.grouping {
            Grouping::None => ("", ""),
            Grouping::AvailabilitySet(name) | Grouping::Own { name, .. } => (name.as_str(), ""),
            Grouping::ScaleSet(id) => ("", id.as_str()),
        };
        let plan = match &spec.terms {
            Terms::ToAccept(plan) | Terms::Accepted(plan) => Some(plan),
            Terms::None | Terms::Unknown => None,
        };
        let spot = spec.spot.as_ref();
        let mut body = self.resource(json!({"zones": self.zones(), "plan": plan, "properties": {
            "hardwareProfile": {"vmSize": spec.size},
            "storageProfile": {
                "imageReference": self.image(&spec.image),
                "diskControllerType": spec.disk_controller,
                "osDisk": {
                    "name": self.disk_name(disk.suffix),
                    "osType": disk.os_type,
                    "createOption": disk.create_option,
                    "diskSizeGB": disk.size_gb,
                    "caching": disk.caching,
                    "deleteOption": delete,
                    "diffDiskSettings": {"option": disk.is_ephemeral.then_some("Local")},
                    "managedDisk": {
                        "storageAccountType": disk.storage_type,
                        "diskEncryptionSet": {"id": disk.encryption_set},
                        "securityProfile": {
                            "securityEncryptionType": disk.security_encryption,
                            "diskEncryptionSet": {"id": disk.security_encryption_set},
                        },
                    },
                },
                "dataDisks": data_disks.collect::<CloudResult<Value>>()?,
            },
            "osProfile": os_profile::of(self.launch, &spec.login, self.arm.endpoints.is_stack_hub),
            "networkProfile": {"networkInterfaces": [{
                "id": self.arm.id(Kind::Interface.calls().path, &names::interface(self.machine()))?,
                "properties": {"primary": true, "deleteOption": delete},
            }]},
            "availabilitySet": self.link(Kind::Set.calls().path, set)?,
            "virtualMachineScaleSet": {"id": scale_set},
            "securityProfile": spec.security,
            "diagnosticsProfile": {"bootDiagnostics": spec.diagnostics},
            "additionalCapabilities": {"ultraSSDEnabled": spec.ultra_ssd},
            "capacityReservation": {"capacityReservationGroup": {"id": spec.reservation_group}},
            "priority": spot.map(|_| "Spot"),
            "evictionPolicy": spot.map(|_| "Delete"),
            "billingProfile": {"maxPrice": spot.and_then(|it| it.max_price.as_ref()?.parse::<f64>().ok())},
        }}));
        // Its value is an empty object, which has a meaning here.
        let identity = self.link(
            "Microsoft.ManagedIdentity/userAssignedIdentities",
            &spec.identity,
        )?;
        if let Some((id, fields)) = identity
            .get("id")
            .and_then(Value::as_str)
            .zip(body.as_object_mut())
        {
            fields.insert(
                "identity".into(),
                json!({"type": "UserAssigned", "userAssignedIdentities": {id: {}}}),
            );
        }
        Ok(body)
    }

    fn data_disk(&self, disk: &DataDisk, substitutes: &Substitutes) -> CloudResult<Value> {
        let name = self.disk_name(&disk.suffix);
        let (name, exists) = match substitutes.get(&name) {
            Some(Substitute::Existing) => (name, true),
            Some(Substitute::Renamed(other)) => (other.clone(), false),
            None => (name, disk.image.is_some()),
        };
        let id = exists
            .then(|| self.arm.id(Kind::Disk.calls().path, &name))
            .transpose()?;
        Ok(json!({
            "name": name,
            "lun": disk.lun,
            "createOption": if exists { "Attach" } else { "Empty" },
            "diskSizeGB": (!exists).then_some(disk.size_gb),
            "caching": disk.caching,
            "deleteOption": self.unless_stack_hub(if disk.is_kept { "Detach" } else { "Delete" }),
            "managedDisk": {"id": id, "storageAccountType": disk.storage_type, "diskEncryptionSet": {"id": disk.encryption_set}},
        }))
    }

    fn image(&self, image: &Image) -> Value {
        match image {
            Image::Id(id) if id.to_lowercase().starts_with("/resourcegroups/") => {
                json!({"id": format!("/subscriptions/{}{id}", self.arm.credentials.subscription)})
            }
            Image::Id(id) => json!({ "id": id }),
            Image::Community(id) => json!({ "communityGalleryImageId": id }),
            Image::Shared(id) => json!({ "sharedGalleryImageId": id }),
            Image::Urn([publisher, offer, sku, version]) => {
                json!({"publisher": publisher, "offer": offer, "sku": sku, "version": version})
            }
        }
    }

    /// To a resource ID, or to a name in the group. Null if it is empty.
    fn link(&self, kind: &str, name: &str) -> CloudResult<Value> {
        Ok(match name {
            "" => Value::Null,
            id if id.starts_with('/') => json!({ "id": id }),
            name => json!({"id": self.arm.id(kind, name)?}),
        })
    }

    fn zones(&self) -> Option<[&Text; 1]> {
        (!self.spec.zone.is_empty()).then_some([&self.spec.zone])
    }

    fn unless_stack_hub<T>(&self, value: T) -> Option<T> {
        (!self.arm.endpoints.is_stack_hub).then_some(value)
    }

    /// Leaves out what is empty, and adds the location and the tags.
    fn resource(&self, body: Value) -> Value {
        let is_blank =
            |it: &Value| it.is_null() || it == "" || *it == json!([]) || *it == json!({});
        let (mut tags, owner) = (self.spec.tags.clone(), &self.launch.owner);
        tags.extend(
            Tags::clone(&owner.marks)
                .into_iter()
                .chain(self.spec.disks_tag()),
        );
        tags.insert(UID_TAG.into(), owner.uid.clone());
        with(
            without(body, is_blank),
            json!({"location": self.arm.location, "tags": tags}),
        )
    }
}
