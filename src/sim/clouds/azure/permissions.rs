//! Role-based access: what each call needs, and what each API's installation is given.

use serde_json::Value;

use super::request::{ApiCall, items, part};
use super::view::{DATA_DISKS, INTERFACES};
use crate::api::Api;
use crate::sim::simulator::{Permissions, Refusal};

/// Neither role names these, and both Go controllers follow their operations with them.
const OPERATIONS: &str =
    "Microsoft.Compute/locations/operations/read Microsoft.Network/locations/operations/read";

/// The machine API's CredentialsRequest, less what no simulated call needs. It can delete a disk,
/// but not read one.
pub fn openshift() -> Permissions {
    Permissions::only(
        "Microsoft.Compute/availabilitySets/* Microsoft.Compute/diskEncryptionSets/read
        Microsoft.Compute/disks/delete Microsoft.Compute/skus/read
        Microsoft.Compute/virtualMachines/read Microsoft.Compute/virtualMachines/write
        Microsoft.Compute/virtualMachines/delete
        Microsoft.Compute/capacityReservationGroups/deploy/action
        Microsoft.ManagedIdentity/userAssignedIdentities/assign/action
        Microsoft.Network/applicationSecurityGroups/read Microsoft.Network/loadBalancers/read
        Microsoft.Network/loadBalancers/backendAddressPools/join/action
        Microsoft.Network/loadBalancers/inboundNatRules/join/action
        Microsoft.Network/networkInterfaces/* Microsoft.Network/networkSecurityGroups/*
        Microsoft.Network/publicIPAddresses/*
        Microsoft.Network/virtualNetworks/subnets/join/action
        Microsoft.Network/virtualNetworks/subnets/read
        Microsoft.Resources/subscriptions/resourceGroups/read",
    )
    .with(OPERATIONS)
}

/// The role that Gardener's extension documents, likewise. It cannot list sizes.
pub fn gardener() -> Permissions {
    Permissions::only(
        "Microsoft.Compute/availabilitySets/* Microsoft.Compute/disks/*
        Microsoft.Compute/virtualMachines/read Microsoft.Compute/virtualMachines/write
        Microsoft.Compute/virtualMachines/delete Microsoft.Compute/virtualMachineScaleSets/write
        Microsoft.ManagedIdentity/userAssignedIdentities/assign/action
        Microsoft.MarketplaceOrdering/offertypes/publishers/offers/plans/agreements/*
        Microsoft.Network/loadBalancers/read
        Microsoft.Network/loadBalancers/backendAddressPools/join/action
        Microsoft.Network/networkInterfaces/* Microsoft.Network/networkSecurityGroups/*
        Microsoft.Network/publicIPAddresses/* Microsoft.Network/virtualNetworks/subnets/*
        Microsoft.Resources/subscriptions/resourceGroups/read",
    )
    .without("Microsoft.Network/networkInterfaces/loadBalancers/read")
    .with(OPERATIONS)
}

pub fn given_by(api: Api) -> Permissions {
    match api {
        Api::Openshift => openshift(),
        Api::Gardener => gardener(),
        Api::ClusterApi => Permissions::default(),
    }
}

pub(super) fn check(call: &ApiCall) -> Result<(), Refusal> {
    let lacks = |permission: &str| !call.permissions.allow(permission);
    if let Some(own) = own(call).filter(|it| lacks(it)) {
        return Err(denied("AuthorizationFailed", &own, call));
    }
    match linked(call.body()).find(|it| lacks(it)) {
        Some(linked) => Err(denied("LinkedAuthorizationFailed", linked, call)),
        None => Ok(()),
    }
}

pub(super) fn denied(code: &str, permission: &str, call: &ApiCall) -> Refusal {
    let scope = call.parameter("path");
    let message = format!(
        "The client does not have authorization to perform action '{permission}' over scope '{scope}' or the scope is invalid."
    );
    Refusal::new(403, code, message)
}

fn own(call: &ApiCall) -> Option<String> {
    let (collection, verb) = call.action.split_once('.')?;
    let right = match verb {
        "get" | "list" | "listAll" => "read",
        "put" | "patch" => "write",
        "deallocate" => "deallocate/action",
        other => other,
    };
    let kind = match (collection, verb) {
        ("skus", _) => "Microsoft.Compute/skus",
        ("loadBalancers", "list") => "Microsoft.Network/networkInterfaces/loadBalancers",
        // The marketplace is public, and other lists leave out what may not be read.
        ("images" | "resources", _) | (_, "list" | "listAll") => return None,
        ("operations", _) => "Microsoft.Compute/locations/operations",
        ("networkOperations", _) => "Microsoft.Network/locations/operations",
        ("resourceGroups", _) => "Microsoft.Resources/subscriptions/resourceGroups",
        ("subnets", _) => "Microsoft.Network/virtualNetworks/subnets",
        ("agreements", _) => {
            "Microsoft.MarketplaceOrdering/offertypes/publishers/offers/plans/agreements"
        }
        ("loadBalancers" | "networkSecurityGroups" | "applicationSecurityGroups", _) => {
            &format!("Microsoft.Network/{collection}")
        }
        _ => &call.id.kind.full_name(),
    };
    Some(format!("{kind}/{right}"))
}

const CONFIGURATIONS: &str = "/properties/ipConfigurations";

/// A list in a body (or the body itself), a field of its members, and what setting that needs.
#[rustfmt::skip]
const LINKS: &[(&str, &str, &str)] = &[
    (INTERFACES, "/id", "Microsoft.Network/networkInterfaces/join/action"),
    (DATA_DISKS, "/managedDisk/id", "Microsoft.Compute/disks/write"),
    (DATA_DISKS, "/managedDisk/diskEncryptionSet", "Microsoft.Compute/diskEncryptionSets/read"),
    ("", "/properties/storageProfile/osDisk/managedDisk/diskEncryptionSet", "Microsoft.Compute/diskEncryptionSets/read"),
    ("", "/identity/userAssignedIdentities", "Microsoft.ManagedIdentity/userAssignedIdentities/assign/action"),
    ("", "/properties/availabilitySet", "Microsoft.Compute/availabilitySets/write"),
    ("", "/properties/virtualMachineScaleSet", "Microsoft.Compute/virtualMachineScaleSets/write"),
    ("", "/properties/capacityReservation", "Microsoft.Compute/capacityReservationGroups/deploy/action"),
    ("", "/properties/networkSecurityGroup", "Microsoft.Network/networkSecurityGroups/join/action"),
    (CONFIGURATIONS, "/properties/subnet", "Microsoft.Network/virtualNetworks/subnets/join/action"),
    (CONFIGURATIONS, "/properties/publicIPAddress", "Microsoft.Network/publicIPAddresses/join/action"),
    (CONFIGURATIONS, "/properties/loadBalancerBackendAddressPools/0", "Microsoft.Network/loadBalancers/backendAddressPools/join/action"),
    (CONFIGURATIONS, "/properties/loadBalancerInboundNatRules/0", "Microsoft.Network/loadBalancers/inboundNatRules/join/action"),
];

fn linked(body: &Value) -> impl Iterator<Item = &'static str> {
    let is_set = |(list, field, _): &&(&str, &str, &str)| match *list {
        "" => !part(body, field).is_null(),
        _ => items(body, list)
            .iter()
            .any(|it| !part(it, field).is_null()),
    };
    LINKS.iter().filter(is_set).map(|row| row.2)
}
