//! The `rate_limit` tables. An account inherits from its cloud, and an action from its account.

use super::KubernetesLimits;
use super::table::Table;
use super::values::{rate, whole};
use crate::cloud::Provider;
use crate::model::{CloudLimits, Limits, RateLimit};

const MAX_BURST: u32 = 1_000_000;
const MAX_IN_FLIGHT: usize = 10_000;

pub fn kubernetes(table: &mut Table<'_>, into: &mut KubernetesLimits) {
    bucket(table, &mut into.rate);
    table.set(
        "max_in_flight",
        &mut into.max_in_flight,
        whole(1..=MAX_IN_FLIGHT),
    );
}

pub fn cloud(table: &mut Table<'_>, cloud: &dyn Provider, into: &mut CloudLimits) {
    account(table, cloud, &mut into.usual);
    table.section("accounts", |accounts| {
        accounts.each_section(|id, table| {
            let mut limits = into.usual.clone();
            account(table, cloud, &mut limits);
            into.accounts.insert(id.trim().into(), limits);
        });
    });
}

fn account(table: &mut Table<'_>, cloud: &dyn Provider, into: &mut Limits) {
    bucket(table, &mut into.overall);
    table.set(
        "max_in_flight",
        &mut into.max_in_flight,
        whole(1..=MAX_IN_FLIGHT),
    );
    table.section("actions", |actions| {
        for &action in cloud.actions() {
            actions.section(action, |table| {
                bucket(
                    table,
                    into.actions.entry(action.into()).or_insert(into.overall),
                );
            });
        }
    });
}

/// A burst left out beside a rate is two seconds' worth. An inherited one could dwarf a low rate.
fn bucket(table: &mut Table<'_>, into: &mut RateLimit) {
    if let Some(per_second) = table.get("per_second", rate) {
        let burst = ((per_second * 2.0).ceil() as u32).min(MAX_BURST);
        *into = RateLimit { per_second, burst };
    }
    table.set("burst", &mut into.burst, whole(1..=MAX_BURST));
}
