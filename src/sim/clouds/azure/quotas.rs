//! The documented rate limits, and the headers that say what is left of them. Compute's are for
//! each location; here all locations share them, as most requests do not name theirs.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::request::ApiCall;
use crate::sim::simulator::{Limit, Refusal};

const QUERY: &str = "resources.query";
const QUERY_WINDOW: Duration = Duration::from_secs(5);

const NETWORK_READS: &str = "networkInterfaces.get networkInterfaces.list publicIPAddresses.get
    publicIPAddresses.list subnets.get loadBalancers.get loadBalancers.list networkSecurityGroups.get
    applicationSecurityGroups.get networkOperations.get";
const OTHER_READS: &str = "virtualMachines.get virtualMachines.list virtualMachines.listAll
    disks.get disks.list availabilitySets.get availabilitySets.list resourceGroups.get skus.list
    images.get images.list agreements.get operations.get";
const NETWORK_WRITES: &str =
    "networkInterfaces.put networkInterfaces.patch publicIPAddresses.put publicIPAddresses.patch";
const VM_UPDATES: &str = "virtualMachines.patch virtualMachines.deallocate";
const OTHER_WRITES: &str = "virtualMachines.put disks.put disks.patch availabilitySets.put
    availabilitySets.patch agreements.put";
const NETWORK_DELETES: &str = "networkInterfaces.delete publicIPAddresses.delete";
const OTHER_DELETES: &str = "virtualMachines.delete disks.delete availabilitySets.delete";

/// A name, the actions if it is a group's, a size, and the refill of a minute.
#[rustfmt::skip]
const BUCKETS: [(&str, &[&str], f64, f64); 11] = [
    ("reads", &[NETWORK_READS, OTHER_READS], 250.0, 1500.0),
    ("writes", &[NETWORK_WRITES, VM_UPDATES, OTHER_WRITES], 200.0, 600.0),
    ("deletes", &[NETWORK_DELETES, OTHER_DELETES], 200.0, 600.0),
    ("virtualMachines.put", &[], 1500.0, 500.0),
    ("virtualMachines.patch", &[VM_UPDATES], 1500.0, 500.0),
    ("virtualMachines.delete", &[], 1500.0, 500.0),
    ("virtualMachines.get", &[], 24_000.0, 8000.0),
    ("virtualMachineLists", &["virtualMachines.list virtualMachines.listAll"], 900.0, 300.0),
    ("operations.get", &[], 15_000.0, 5000.0),
    ("networkWrites", &[NETWORK_WRITES, NETWORK_DELETES], 1000.0, 200.0),
    ("networkReads", &[NETWORK_READS], 10_000.0, 2000.0),
];

pub fn documented() -> Vec<Limit> {
    let bucket = |(name, members, burst, per_minute): (&str, &[&str], f64, f64)| Limit {
        action: Some(name.into()),
        members: members
            .iter()
            .flat_map(|it| it.split_whitespace())
            .map(String::from)
            .collect(),
        burst,
        ..Limit::per_second(per_minute / 60.0)
    };
    let queries = Limit {
        action: Some(QUERY.into()),
        window: Some(QUERY_WINDOW),
        ..Limit::per_second(3.0)
    };
    BUCKETS.map(bucket).into_iter().chain([queries]).collect()
}

/// Compute's name for the policy of an action, and the size of its bucket for each resource.
fn policy(action: &str) -> Option<(&'static str, Option<u32>)> {
    Some(match action {
        "virtualMachines.put" => ("PutVM", Some(12)),
        "virtualMachines.patch" | "virtualMachines.deallocate" => ("UpdateVM", Some(12)),
        "virtualMachines.delete" => ("DeleteVM", Some(12)),
        "virtualMachines.get" => ("LowCostGet", Some(36)),
        "virtualMachines.list" | "virtualMachines.listAll" => ("HighCostGet", None),
        "operations.get" => ("GetOperation", Some(45)),
        _ => return None,
    })
}

/// Compute's limits for each VM and each operation. All refill in three minutes, so a bucket is
/// just the time when it will be full.
#[derive(Default)]
pub struct ResourceBuckets {
    full_at: BTreeMap<(&'static str, String), Instant>,
    after_pruning: usize,
}

impl ResourceBuckets {
    const REFILL: Duration = Duration::from_mins(3);

    /// Returns the calls that are left, if the action has such a limit.
    pub fn spend(&mut self, call: &ApiCall) -> Result<Option<u32>, Refusal> {
        let Some((name, Some(size))) = policy(&call.action) else {
            return Ok(None);
        };
        let (now, price) = (Instant::now(), Self::REFILL / size);
        if self.full_at.len() > 2 * self.after_pruning {
            self.full_at.retain(|_, at| *at > now);
            self.after_pruning = self.full_at.len();
        }
        let resource = call.path.get(..8).unwrap_or_default().join("/");
        let at = self
            .full_at
            .entry((name, resource.to_lowercase()))
            .or_insert(now);
        let debt = at.saturating_duration_since(now) + price;
        let Some(left) = Self::REFILL.checked_sub(debt) else {
            return Err(Refusal {
                retry_after: Some(debt - Self::REFILL),
                ..Refusal::throttling(429, "OperationNotAllowed")
            });
        };
        *at = now + debt;
        Ok(Some(left.div_duration_f64(price) as u32))
    }
}

/// `left` is by the name of each limit that covers the action, and `age` is the cloud's.
pub fn headers(
    action: &str,
    left: &[(String, u32)],
    of_resource: Option<u32>,
    age: Duration,
) -> Vec<(&'static str, String)> {
    let mut headers = Vec::new();
    for (limit, calls) in left {
        let calls = calls.to_string();
        match (limit.as_str(), policy(action)) {
            ("reads", _) => headers.push(("x-ms-ratelimit-remaining-subscription-reads", calls)),
            ("writes", _) => headers.push(("x-ms-ratelimit-remaining-subscription-writes", calls)),
            ("deletes", _) => {
                headers.push(("x-ms-ratelimit-remaining-subscription-deletes", calls))
            }
            (QUERY, _) => {
                let wait = QUERY_WINDOW.as_secs() - age.as_secs() % QUERY_WINDOW.as_secs();
                headers.push(("x-ms-user-quota-remaining", calls));
                headers.push(("x-ms-user-quota-resets-after", format!("00:00:{wait:02}")));
            }
            (_, Some((name, _))) => {
                let own = of_resource.map(|it| format!("Microsoft.Compute/{name}Resource;{it},"));
                let own = own.unwrap_or_default();
                let all = format!("{own}Microsoft.Compute/{name}SubscriptionMaximum;{calls}");
                headers.push(("x-ms-ratelimit-remaining-resource", all));
            }
            (_, None) => {}
        }
    }
    headers
}
