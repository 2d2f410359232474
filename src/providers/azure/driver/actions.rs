//! The calls that the driver makes, and the buckets that Azure counts them in.

use http::HeaderMap;

use crate::model::{Action, Limits, RateLimit};

pub const TOKEN: Action = "token";
pub const METADATA: Action = "metadata";
pub const STATUSES: Action = "virtualMachines.listAll";
pub const QUERY: Action = "resources.query";

/// Resource Manager's buckets, Network's, and the one that Compute has for both lists of VMs.
const READS: Action = "reads";
const WRITES: Action = "writes";
const DELETES: Action = "deletes";
const NETWORK_READS: Action = "networkReads";
const NETWORK_WRITES: Action = "networkWrites";
const VM_LISTS: Action = "virtualMachineLists";

/// `<resource type>.<verb>`, two token services, and the shared buckets.
pub const ACTIONS: &[Action] = &[
    "virtualMachines.get",
    "virtualMachines.list",
    STATUSES,
    "virtualMachines.put",
    "virtualMachines.patch",
    "virtualMachines.deallocate",
    "virtualMachines.delete",
    "networkInterfaces.get",
    "networkInterfaces.list",
    "networkInterfaces.put",
    "networkInterfaces.delete",
    "publicIPAddresses.get",
    "publicIPAddresses.list",
    "publicIPAddresses.put",
    "publicIPAddresses.delete",
    "disks.get",
    "disks.list",
    "disks.put",
    "disks.delete",
    "availabilitySets.get",
    "availabilitySets.list",
    "availabilitySets.put",
    "availabilitySets.delete",
    "subnets.get",
    "loadBalancers.get",
    "skus.list",
    "images.get",
    "images.list",
    "agreements.get",
    "agreements.put",
    "operations.get",
    "networkOperations.get",
    QUERY,
    TOKEN,
    METADATA,
    READS,
    WRITES,
    DELETES,
    NETWORK_READS,
    NETWORK_WRITES,
    VM_LISTS,
];

/// Burst, and calls a minute.
const DOCUMENTED: [(Action, u32, u32); 13] = [
    (READS, 250, 1500),
    (WRITES, 200, 600),
    (DELETES, 200, 600),
    (NETWORK_READS, 10_000, 2000),
    (NETWORK_WRITES, 1000, 200),
    (VM_LISTS, 900, 300),
    ("virtualMachines.put", 1500, 500),
    ("virtualMachines.patch", 1500, 500),
    ("virtualMachines.deallocate", 1500, 500),
    ("virtualMachines.delete", 1500, 500),
    ("virtualMachines.get", 24_000, 8000),
    ("operations.get", 15_000, 5000),
    (QUERY, 15, 180),
];

pub fn is_read(action: Action) -> bool {
    match action.split_once('.') {
        Some((_, verb)) => matches!(verb, "get" | "list" | "listAll" | "query"),
        None => matches!(action, TOKEN | METADATA),
    }
}

/// The bucket of Resource Manager that a call passes first.
fn managers_bucket(action: Action) -> Action {
    match action {
        _ if is_read(action) => READS,
        _ if action.ends_with(".delete") => DELETES,
        _ => WRITES,
    }
}

/// That of the service behind it.
fn services_bucket(action: Action) -> Action {
    let network = ["network", "publicIPAddresses", "subnets", "loadBalancers"];
    match network.iter().any(|it| action.starts_with(it)) {
        true if is_read(action) => NETWORK_READS,
        true => NETWORK_WRITES,
        false if action.starts_with("virtualMachines.list") => VM_LISTS,
        false => action,
    }
}

pub fn limits() -> Limits {
    let bucket = |burst, per_minute: u32| RateLimit {
        per_second: f64::from(per_minute) / 60.0,
        burst,
    };
    let groups = |action: Action| {
        let buckets = [managers_bucket(action), services_bucket(action)];
        (
            action.into(),
            buckets.into_iter().filter(|it| *it != action).collect(),
        )
    };
    Limits {
        // Above the sum of Resource Manager's buckets, so that only Azure's own limits bind.
        overall: bucket(1000, 6000),
        actions: (DOCUMENTED.map(|(name, burst, rate)| (name.into(), bucket(burst, rate)))).into(),
        groups: (ACTIONS
            .iter()
            .copied()
            .filter(|it| it.contains('.'))
            .map(groups))
        .collect(),
        ..Limits::default()
    }
}

/// How many more calls a reply says that each of the action's buckets will take.
pub fn remaining(action: Action, headers: &HeaderMap) -> impl Iterator<Item = (Action, u32)> {
    let values = |name: &str| {
        headers
            .get_all(name)
            .into_iter()
            .filter_map(|it| it.to_str().ok())
    };
    let count = |text: &str| text.trim().parse::<u32>().ok();
    let manager = managers_bucket(action);
    let of_manager = values(&format!("x-ms-ratelimit-remaining-subscription-{manager}"))
        .filter_map(count)
        .min();
    let policies = values("x-ms-ratelimit-remaining-resource").flat_map(|it| it.split(','));
    let policies = policies.filter_map(|it| it.split_once(';'));
    // Such a policy counts the calls about one VM alone.
    let shared = policies.filter(|(name, _)| !name.ends_with("Resource"));
    let counts = shared
        .map(|(_, left)| left)
        .chain(values("x-ms-user-quota-remaining"));
    let of_service = counts.filter_map(count).min();
    let both = [(manager, of_manager), (services_bucket(action), of_service)];
    both.into_iter()
        .filter_map(|(bucket, left)| Some((bucket, left?)))
}
