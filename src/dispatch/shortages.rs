//! The instance types that a scope has lately been refused, so that each Machine need not find out.

use std::time::Duration;

use crate::model::{HashMap, Launch, LaunchSpec, Shared, Text, Time, TypeRefusal};

/// After this long, the type is tried again.
const REMEMBERED_FOR: Duration = Duration::from_mins(3);

/// The creates that a refusal speaks for, among those of its instance type.
#[derive(PartialEq, Eq, Hash)]
enum Extent {
    /// By [`VmSpec::stock`](crate::model::VmSpec::stock).
    Stock(String),
    /// The type does not go with this spec.
    Spec(Shared<LaunchSpec>),
}

#[derive(Default)]
pub struct Shortages(HashMap<(Text, Extent), TypeRefusal>);

impl Shortages {
    /// Returns whether it is news.
    pub fn note(&mut self, spec: &LaunchSpec, refusal: &TypeRefusal, now: Time) -> bool {
        let spec = spec.with_instance_type(&refusal.instance_type);
        self.0.retain(|_, it| now < it.at + REMEMBERED_FOR);
        let extent = match refusal.error.is_shortage() {
            true => Extent::Stock(spec.stock()),
            false => Extent::Spec(spec.into()),
        };
        let key = (refusal.instance_type.clone(), extent);
        let is_news = !self.0.contains_key(&key);
        // The first refusal sets the end, or creates that were under way would put it off.
        self.0.entry(key).or_insert_with(|| refusal.clone());
        is_news
    }

    pub fn of(&self, spec: &Shared<LaunchSpec>, now: Time) -> Option<&TypeRefusal> {
        let extents = [Extent::Stock(spec.stock()), Extent::Spec(spec.clone())];
        let keys = extents.map(|it| (spec.instance_type().clone(), it));
        let mut known = keys.iter().filter_map(|key| self.0.get(key));
        known.find(|it| now < it.at + REMEMBERED_FOR)
    }

    /// Whether its Machine should choose again instead.
    pub fn rule_out(&self, launch: &Launch, now: Time) -> bool {
        launch.may_fall_back && !self.0.is_empty() && self.of(&launch.spec, now).is_some()
    }
}
