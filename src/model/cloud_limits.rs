//! The rate limits of one cloud, and which of them apply to an account in a region.

use std::collections::BTreeMap;

use super::{Account, Action, Limits, RateLimit, Text};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CloudLimits {
    pub usual: Limits,
    pub overrides: BTreeMap<AppliesTo, Override>,
}

/// What is unset stands for all.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct AppliesTo {
    pub account: Option<Text>,
    pub region: Option<Text>,
}

/// The keys of one table of limits. What it leaves out is inherited.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Override {
    pub overall: RateOverride,
    pub actions: BTreeMap<Action, RateOverride>,
    pub instances: BTreeMap<Action, RateOverride>,
    pub max_in_flight: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RateOverride {
    pub per_second: Option<f64>,
    pub burst: Option<u32>,
}

/// One of the limits that can hold a call back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LimitKind {
    Overall,
    Calls(Action),
    Instances(Action),
    InFlight,
    /// The cloud's own.
    Throttled,
}

impl CloudLimits {
    pub fn of(&self, account: &Account) -> Limits {
        self.within(&account.into())
    }

    pub fn within(&self, place: &AppliesTo) -> Limits {
        let over = |limits, (_, it): (_, &Override)| it.over(limits);
        self.overrides_of(place).fold(self.usual.clone(), over)
    }

    /// The key that sets this limit for the account, from `rate_limit` down. The cloud's own has none.
    pub fn key(&self, account: &Account, kind: LimitKind) -> Option<String> {
        let key = match kind {
            LimitKind::Overall => "per_second".into(),
            LimitKind::Calls(action) => format!("actions.{action}.per_second"),
            LimitKind::Instances(action) => format!("actions.{action}.instances.per_second"),
            LimitKind::InFlight => "max_in_flight".into(),
            LimitKind::Throttled => return None,
        };
        let mut overrides = self.overrides_of(&account.into());
        let strongest = overrides.rfind(|(_, it)| it.sets(kind));
        let table = strongest
            .map_or(&AppliesTo::ALL, |(place, _)| place)
            .table();
        Some(format!("{table}.{key}"))
    }

    /// From the weakest to the strongest: the region's, the account's, and the account's in the region.
    fn overrides_of<'a>(
        &'a self,
        AppliesTo { account, region }: &AppliesTo,
    ) -> impl DoubleEndedIterator<Item = (&'a AppliesTo, &'a Override)> + use<'a> {
        let place = |account: &Option<Text>, region: &Option<Text>| AppliesTo {
            account: account.clone(),
            region: region.clone(),
        };
        let mut places = vec![
            place(&None, region),
            place(account, &None),
            place(account, region),
        ];
        places.dedup();
        (places.into_iter()).filter_map(|place| self.overrides.get_key_value(&place))
    }
}

impl AppliesTo {
    pub const ALL: Self = Self {
        account: None,
        region: None,
    };

    /// The one spelling by which a region's table is found, whoever typed or named it.
    pub fn spell_region(name: &str) -> String {
        name.trim().to_ascii_lowercase().replace('_', "-")
    }

    /// The name of its table in the config, from `rate_limit` down.
    pub fn table(&self) -> String {
        let is_bare = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
        let step = |kind, name: &Option<Text>| match name {
            None => String::new(),
            Some(name) if name.chars().all(is_bare) => format!(".{kind}.{name}"),
            Some(name) => format!(".{kind}.'{name}'"),
        };
        let (account, region) = (
            step("accounts", &self.account),
            step("regions", &self.region),
        );
        format!("rate_limit{account}{region}")
    }
}

impl From<&Account> for AppliesTo {
    fn from(Account { id, region }: &Account) -> Self {
        Self {
            account: Some(id.clone()),
            region: Some(Self::spell_region(region).into()),
        }
    }
}

impl Override {
    pub fn over(&self, mut limits: Limits) -> Limits {
        limits.overall = self.overall.over(limits.overall);
        limits.max_in_flight = self.max_in_flight.unwrap_or(limits.max_in_flight);
        for (inherited, own) in [
            (&mut limits.actions, &self.actions),
            (&mut limits.instances, &self.instances),
        ] {
            for (&action, rate) in own {
                let limit = inherited.entry(action.into()).or_insert(limits.overall);
                *limit = rate.over(*limit);
            }
        }
        limits
    }

    fn sets(&self, kind: LimitKind) -> bool {
        let rate = match kind {
            LimitKind::Overall => Some(&self.overall),
            LimitKind::Calls(action) => self.actions.get(action),
            LimitKind::Instances(action) => self.instances.get(action),
            LimitKind::InFlight => return self.max_in_flight.is_some(),
            LimitKind::Throttled => None,
        };
        rate.is_some_and(|it| it.per_second.is_some())
    }
}

impl RateOverride {
    /// A rate resets the burst, as an inherited one could dwarf a low rate.
    pub fn over(self, inherited: RateLimit) -> RateLimit {
        let limit = self.per_second.map_or(inherited, RateLimit::new);
        let burst = self.burst.unwrap_or(limit.burst);
        RateLimit { burst, ..limit }
    }
}
