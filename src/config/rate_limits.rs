//! The keys of the `rate_limit` tables.

use super::ineffective::{self, Ineffective};
use super::settings::KubernetesLimits;
use super::table::Table;
use super::values::{rate, whole};
use crate::cloud::Provider;
use crate::model::{AppliesTo, CloudLimits, Limits, Override, RateLimit, RateOverride};

pub fn kubernetes(table: &mut Table<'_>, it: &mut KubernetesLimits) {
    it.rate = bucket(table).over(it.rate);
    it.max_in_flight = max_in_flight(table).unwrap_or(it.max_in_flight);
}

/// A table is read after those that it inherits from, as it is checked against them.
pub fn cloud(table: &mut Table<'_>, provider: &dyn Provider, it: &mut CloudLimits) {
    it.usual = limits(table, provider, &it.usual).over(it.usual.clone());
    regions(table, provider, &AppliesTo::ALL, it);
    table.section("accounts", |accounts| {
        accounts.each_section(|id, table| {
            let id = id.trim();
            table.warn(ineffective::account(provider, id));
            let account = AppliesTo {
                account: Some(id.into()),
                region: None,
            };
            add_override(table, provider, account.clone(), it);
            regions(table, provider, &account, it);
        });
    });
}

fn regions(table: &mut Table<'_>, provider: &dyn Provider, of: &AppliesTo, it: &mut CloudLimits) {
    table.section("regions", |regions| {
        regions.each_section(|name, table| {
            let name = AppliesTo::spell_region(name);
            table.warn(ineffective::region(provider, &name));
            let place = AppliesTo {
                account: of.account.clone(),
                region: Some(name.into()),
            };
            add_override(table, provider, place, it);
        });
    });
}

fn add_override(
    table: &mut Table<'_>,
    provider: &dyn Provider,
    place: AppliesTo,
    it: &mut CloudLimits,
) {
    table.warn(it.overrides.remove(&place).map(|_| Ineffective::Twice));
    let own = limits(table, provider, &it.within(&place));
    it.overrides.insert(place, own);
}

fn limits(table: &mut Table<'_>, provider: &dyn Provider, inherited: &Limits) -> Override {
    let mut it = Override {
        overall: bucket(table),
        max_in_flight: max_in_flight(table),
        ..Override::default()
    };
    let (overall, name) = (it.overall.over(inherited.overall), table.prefix.clone());
    table.section("actions", |actions| {
        actions.dotted_sections(provider.actions(), |action, table| {
            let (own, before) = (bucket(table), inherited.actions.get(action).copied());
            if let Some((key, why)) = ineffective::action(own, before, overall, &name) {
                table.warn_of(key, why);
            }
            it.actions.insert(action, own);
            if inherited.instances.contains_key(action) {
                table.section("instances", |table| {
                    it.instances.insert(action, bucket(table));
                });
            }
        });
    });
    let limits = it.over(inherited.clone());
    if let Some(why) = ineffective::overall(provider, it.overall, &limits, &name) {
        table.warn_of("per_second", why);
    }
    it
}

fn bucket(table: &mut Table<'_>) -> RateOverride {
    RateOverride {
        per_second: table.get("per_second", rate),
        burst: table.get("burst", whole(1..=RateLimit::MAX_BURST)),
    }
}

fn max_in_flight(table: &mut Table<'_>) -> Option<usize> {
    table.get("max_in_flight", whole(1..=10_000))
}
