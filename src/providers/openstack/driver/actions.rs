//! The calls that the driver makes. An action is `<collection>.<verb>`, which gives its request.

use reqwest::Method;

use super::auth::CREATE_TOKEN;
use super::catalog::Service;
use crate::model::Action;

pub const ACTIONS: &[Action] = &[
    CREATE_TOKEN,
    "servers.create",
    "servers.list",
    "servers.get",
    "servers.delete",
    "servers.forceDelete",
    "servers.stop",
    "servers.tag",
    "servers.metadata",
    "flavors.list",
    "zones.list",
    "keypairs.get",
    "serverGroups.list",
    "serverGroups.get",
    "serverGroups.create",
    "images.list",
    "images.get",
    "extensions.list",
    "networks.list",
    "subnets.list",
    "securityGroups.list",
    "ports.create",
    "ports.list",
    "ports.get",
    "ports.update",
    "ports.tag",
    "ports.delete",
    "trunks.create",
    "trunks.list",
    "trunks.tag",
    "trunks.removeSubports",
    "trunks.delete",
    "floatingIps.list",
    "floatingIps.update",
    "volumes.create",
    "volumes.list",
    "volumes.get",
    "volumes.delete",
];

pub fn is_read(action: Action) -> bool {
    action == CREATE_TOKEN || method(action) == Method::GET
}

pub fn method(action: Action) -> Method {
    match action.split_once('.').unwrap_or_default().1 {
        "list" | "get" => Method::GET,
        "delete" => Method::DELETE,
        "update" | "tag" | "removeSubports" => Method::PUT,
        _ => Method::POST,
    }
}

/// The service, the collection's path there, and the key of its items in a list.
pub fn collection(action: Action) -> (Service, &'static str, &'static str) {
    match action.split_once('.').unwrap_or_default().0 {
        it @ ("servers" | "flavors") => (Service::Compute, it, it),
        "zones" => (
            Service::Compute,
            "os-availability-zone",
            "availabilityZoneInfo",
        ),
        "keypairs" => (Service::Compute, "os-keypairs", "keypairs"),
        "serverGroups" => (Service::Compute, "os-server-groups", "server_groups"),
        it @ "images" => (Service::Image, it, it),
        it @ "volumes" => (Service::Volume, it, it),
        "securityGroups" => (Service::Network, "security-groups", "security_groups"),
        "floatingIps" => (Service::Network, "floatingips", "floatingips"),
        it => (Service::Network, it, it),
    }
}

/// Whether a plain list has only IDs and names.
pub fn has_detail(action: Action) -> bool {
    matches!(action, "servers.list" | "flavors.list" | "volumes.list")
}
