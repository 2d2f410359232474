//! Whether each account and region that has limits of its own is one that the Machines use.

use itertools::Itertools;

use super::check::{Check, Verdict};
use crate::config::Config;
use crate::model::{AppliesTo, Cloud, Text};

/// One credential in one region.
pub struct InUse {
    pub cloud: Cloud,
    /// Unknown if the credential does not work.
    pub account: Option<Text>,
    pub region: Text,
}

pub fn check(config: &Config, found: &[InUse]) -> Vec<Check> {
    let mut checks = Vec::new();
    for (cloud, settings) in &config.clouds {
        let found = Vec::from_iter(found.iter().filter(|it| it.cloud == *cloud));
        for place in settings.limits.overrides.keys() {
            let (verdict, detail) = judge(place, &found);
            checks.push(verdict.on("limit", format!("clouds.{cloud}.{}", place.table()), detail));
        }
    }
    checks
}

fn judge(place: &AppliesTo, found: &[&InUse]) -> (Verdict, String) {
    let applies = |it: &&InUse| {
        (place.account.is_none() || place.account == it.account)
            && place.region.iter().all(|region| *region == it.region)
    };
    if found.iter().any(applies) {
        return (Verdict::Ok, "applies to credentials in use".into());
    }
    let each = found.iter().map(|it| {
        let account = it.account.as_deref().unwrap_or("an unknown account");
        format!("{account} in {}", it.region)
    });
    let detail = match each.unique().join(", ").as_str() {
        "" => {
            "matches no credentials, as none were found for this cloud; remove it if unused".into()
        }
        all => format!("matches no credentials, which are for {all}; correct the key or remove it"),
    };
    (Verdict::Warning, detail)
}
