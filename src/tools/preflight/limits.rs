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
    let in_region = |it: &&&InUse| {
        place
            .region
            .iter()
            .all(|region| *region == AppliesTo::spell_region(&it.region))
    };
    let accounts = Vec::from_iter(found.iter().filter(in_region).map(|it| &it.account));
    if (accounts.iter()).any(|it| place.account.is_none() || place.account == **it) {
        return (Verdict::Ok, "applies to credentials in use".into());
    }
    if accounts.contains(&&None) {
        let detail = "is not checked, as it may be for a credential that does not work";
        return (Verdict::Warning, detail.into());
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_not_called_wrong_while_a_credential_has_no_known_account() {
        let place = AppliesTo {
            account: Some("1".into()),
            region: None,
        };
        let detail = |account: Option<&str>| {
            let found = InUse {
                cloud: crate::providers::aws::spec::CLOUD,
                account: account.map(Text::from),
                region: "us-east-1".into(),
            };
            judge(&place, &[&found]).1
        };
        assert!(detail(Some("1")).starts_with("applies"));
        assert!(detail(Some("2")).starts_with("matches no credentials"));
        assert!(detail(None).starts_with("is not checked"));
    }
}
