//! Finds the limits that are valid and cannot take effect. It judges only what the user wrote.

use crate::cloud::Provider;
use crate::model::{Cloud, Limits, RateLimit, RateOverride};

#[derive(Debug, derive_more::Display)]
pub enum Ineffective {
    #[display(
        "is above the overall rate of {overall}, which applies to this action too, wherever no \
         account or region has a higher one; raise `{table}per_second`, or lower this"
    )]
    RateAboveOverall { overall: f64, table: String },
    #[display(
        "is above the overall burst of {overall}, which applies to this action too, wherever no \
         account or region has a higher one; raise `{table}burst`, or lower this"
    )]
    BurstAboveOverall { overall: u32, table: String },
    #[display(
        "is never reached, as each action has its own limit and those add up to {sum:.0}; \
         raise `{table}actions.<Action>.per_second` instead"
    )]
    AboveAllActions { sum: f64, table: String },
    #[display("matches no account of {_0}; use {_1}")]
    NoAccount(Cloud, &'static str),
    #[display("matches no region of {_0}; use a region's ID, such as `{_1}`")]
    NoRegion(Cloud, &'static str),
    #[display("is a zone, and limits are for a whole region; use `{_0}`")]
    Zone(String),
    #[display("is given twice, and this table replaces the earlier one; keep one")]
    Twice,
}

/// With the key that is at fault. `table` has the overall limit's keys, and ends in a dot.
pub fn action(
    written: RateOverride,
    inherited: Option<RateLimit>,
    overall: RateLimit,
    table: &str,
) -> Option<(&'static str, Ineffective)> {
    let (own, table) = (written.over(inherited.unwrap_or(overall)), table.into());
    if written.per_second > Some(overall.per_second) {
        let overall = overall.per_second;
        return Some((
            "per_second",
            Ineffective::RateAboveOverall { overall, table },
        ));
    }
    // With a lower rate, a larger burst lets the action go at the overall rate for longer.
    let is_capped = written.burst > Some(overall.burst) && own.per_second >= overall.per_second;
    let overall = overall.burst;
    is_capped.then_some(("burst", Ineffective::BurstAboveOverall { overall, table }))
}

/// Only on a cloud whose defaults limit each action.
pub fn overall(
    provider: &dyn Provider,
    written: RateOverride,
    limits: &Limits,
    table: &str,
) -> Option<Ineffective> {
    let sum = limits.actions.values().map(|it| it.per_second).sum();
    let is_unreached = written.per_second? > sum && !provider.limits().actions.is_empty();
    let table = table.into();
    is_unreached.then_some(Ineffective::AboveAllActions { sum, table })
}

pub fn account(provider: &dyn Provider, id: &str) -> Option<Ineffective> {
    let ids = provider.ids();
    (!(ids.is_account)(id)).then(|| Ineffective::NoAccount(provider.cloud(), ids.account))
}

pub fn region(provider: &dyn Provider, name: &str) -> Option<Ineffective> {
    let ids = provider.ids();
    match (ids.region_of)(name) {
        Some(region) if region == name => None,
        Some(region) => Some(Ineffective::Zone(region.into())),
        None => Some(Ineffective::NoRegion(provider.cloud(), ids.region)),
    }
}
