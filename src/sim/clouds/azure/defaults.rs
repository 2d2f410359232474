//! What every simulator starts with. Each subscription and location has the same catalog.

use serde_json::{Value, json};

use super::id::{Id, Kind};
use crate::sim::simulator::{Vm, descriptor};

pub const TENANT: &str = "7e4a4700-0000-4000-8000-000000000001";
pub const SUBSCRIPTION: &str = "5ab5c819-0000-4000-8000-000000000001";
/// A service principal with a role in [`SUBSCRIPTION`]. It is every VM's managed identity too.
pub const CLIENT: &str = "c11e4700-0000-4000-8000-000000000001";
pub const OTHER_SUBSCRIPTION: &str = "5ab5c819-0000-4000-8000-000000000002";
pub const OTHER_CLIENT: &str = "c11e4700-0000-4000-8000-000000000002";
/// Of both principals.
pub const CLIENT_SECRET: &str = "simulated~client+secret";
/// The one federated token that the token service accepts.
pub const ASSERTION: &str = "simulated-federated-token";

pub const GROUP: &str = descriptor::PROJECT;
pub const NETWORK_GROUP: &str = "sim-network";
pub const LOCATION: &str = "westeurope";
pub const OTHER_LOCATION: &str = "northeurope";
pub const LOCATION_WITHOUT_ZONES: &str = "westcentralus";
/// Zones 2 and 3 exist too.
pub const ZONE: &str = "1";
pub const SIZE: &str = "Standard_D4s_v3";
/// The name of a gallery's image, or a marketplace offer that has no plan.
pub const IMAGE: &str = "rhcos";
pub const ARM_IMAGE: &str = "rhcos-arm64";
/// A marketplace offer that needs a plan, and its terms accepted.
pub const OFFER_WITH_PLAN: &str = "gardenlinux";
pub const VNET: &str = "sample-vnet";
pub const SUBNET: &str = "sample-worker-subnet";
pub const DUAL_STACK_SUBNET: &str = "sample-dual-stack-subnet";
pub const SECURITY_GROUP: &str = "sample-nsg";
pub const APPLICATION_GROUP: &str = "sample-asg";
/// Like every load balancer, it has two NAT rules and a backend pool of its own name.
pub const PUBLIC_BALANCER: &str = "sample";
pub const INTERNAL_BALANCER: &str = "sample-internal";
/// It has a second pool, whose name ends in `-v6`.
pub const DUAL_STACK_BALANCER: &str = "sample-dual-stack";
pub const DNS_SUFFIX: &str = "simulated.ax.internal.cloudapp.net";
/// Nobody has its private half.
pub const SSH_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIHNpbXVsYXRlZHNpbXVsYXRlZHNpbXVsYXRlZHNpbXVs";

/// What the store calls a VM of the first subscription and group.
pub fn id(name: &str) -> String {
    Id::new(SUBSCRIPTION, GROUP, Kind::Vm, name).key()
}

/// The ID of a resource of the first subscription and group, such as `Microsoft.Compute/disks/a`.
pub fn resource_id(rest: &str) -> String {
    format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}/providers/{rest}")
}

/// A VM to tag and then plant, which makes its interface and its disk. As with OpenShift's
/// controller, neither is deleted with it.
pub fn instance(name: &str) -> Vm {
    instance_with(name, &format!("{name}_OSDisk"), "Detach")
}

pub fn instance_with(name: &str, disk: &str, delete_option: &str) -> Vm {
    let interface = resource_id(&format!("Microsoft.Network/networkInterfaces/{name}-nic"));
    let properties = json!({
        "storageProfile": { "osDisk": {
            "name": disk, "osType": "Linux", "createOption": "FromImage", "diskSizeGB": 128,
            "deleteOption": delete_option,
        } },
        "osProfile": { "computerName": name, "adminUsername": "core" },
        "networkProfile": { "networkInterfaces": [
            { "id": interface, "properties": { "primary": true, "deleteOption": delete_option } },
        ] },
    });
    Vm {
        zone: ZONE.into(),
        instance_type: SIZE.into(),
        parameters: json!({ "properties": properties }).into(),
        ..vm_at(&Id::new(SUBSCRIPTION, GROUP, Kind::Vm, name), LOCATION)
    }
}

pub(super) fn vm_at(id: &Id, location: &str) -> Vm {
    let subscription = id.subscription.to_lowercase();
    let lower = Id::new(&subscription, &id.group.to_lowercase(), Kind::Vm, &id.name);
    Vm {
        id: id.key(),
        provider_id: format!("azure://{lower}"),
        ..Vm::new(&subscription, location, &id.name)
    }
}

/// The `properties` of an interface in the first subnet.
pub(super) fn interface_properties(address: Option<&Id>) -> Value {
    let subnet = format!("Microsoft.Network/virtualNetworks/{VNET}/subnets/{SUBNET}");
    json!({ "ipConfigurations": [{ "name": "pipConfig", "properties": {
        "subnet": { "id": resource_id(&subnet) },
        "publicIPAddress": address.map(|id| json!({ "id": id.to_string() })),
    } }] })
}
