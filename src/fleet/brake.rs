//! The fleet brake. Many losses at once are more likely drover's mistake than the cloud's, so past
//! a share of a fleet it holds back what drover itself would fail or delete.
//!
//! Suspects count before they ask. A partition therefore stays past the allowance, where counting
//! only grants would let a window's worth of healthy Machines go, window after window.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Blocked, BrakePolicy, Controllers, Holds, Sabotage, Tags, Text, Time};

/// The settings that the brake's answers depend on.
pub struct Settings {
    pub brake: BrakePolicy,
    pub hold: Holds,
    pub jobs: Controllers,
    pub refresh_period: Duration,
}

pub const RELEASE_ANNOTATION: &str = "drover.io/release-brake";

/// Whether an operator lets the Machine with these annotations past the brake.
pub fn is_released(annotations: &Tags) -> bool {
    let value = annotations.get(RELEASE_ANNOTATION);
    value.is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
}

/// Why drover would fail or remediate a Machine, now or when a running timer ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Cause {
    MissingInstance,
    Unhealthy,
}

impl Cause {
    pub const ALL: [Self; 2] = [Self::MissingInstance, Self::Unhealthy];

    /// Whether a process with these jobs hears of such suspects.
    pub fn is_known_to(self, jobs: Controllers) -> bool {
        match self {
            Self::MissingInstance => jobs.machine,
            Self::Unhealthy => jobs.health_check,
        }
    }
}

/// A refusal. It carries no count, so that a condition that shows it is written once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hold {
    Fleet(Text),
    /// By the name of the operator's hold.
    Operator(&'static str),
}

impl Hold {
    pub fn blocked(&self) -> Blocked {
        match self {
            Self::Fleet(fleet) => Blocked::Brake(format!(
                "the fleet brake is holding this Machine, because too many Machines of {fleet} look lost at \
                 once; they go one at a time, each when the last one's replacement is healthy; to let this \
                 one go now, annotate it with {RELEASE_ANNOTATION}=true"
            )),
            Self::Operator(what) => Blocked::Held(what),
        }
    }
}

#[derive(Debug, Default)]
pub struct Brake {
    /// The fleet of each Machine, by UID.
    members: BTreeMap<Text, Text>,
    fleets: BTreeMap<Text, Fleet>,
}

#[derive(Debug, Default)]
struct Fleet {
    size: usize,
    /// What counts against the allowance, by UID.
    losses: BTreeMap<Text, Loss>,
    held: BTreeSet<Text>,
    /// When it was last found past its allowance.
    exceeded: Option<Time>,
    was_exceeded_at_last_tick: bool,
    /// When a Machine that looked lost last came back.
    recovered: Option<Time>,
}

#[derive(Debug, Default)]
struct Loss {
    is_suspect: bool,
    /// Within the window. A grant outlives its Machine, as deleting that is what was granted.
    granted: Option<Time>,
}

impl Brake {
    pub fn register(&mut self, fleet: &Text, uid: &Text) {
        if self.members.get(uid) != Some(fleet) {
            self.forget(uid);
            self.members.insert(uid.clone(), fleet.clone());
            self.fleets.entry(fleet.clone()).or_default().size += 1;
        }
    }

    pub fn forget(&mut self, uid: &Text) {
        self.set_suspect(uid, false);
        if let Some(name) = self.members.remove(uid)
            && let Some(fleet) = self.fleets.get_mut(&name)
        {
            fleet.size -= 1;
            if fleet.is_empty() {
                self.fleets.remove(&name);
            }
        }
    }

    pub fn set_suspect(&mut self, uid: &Text, is_suspect: bool) {
        let Some(fleet) = self.fleet_of(uid) else {
            return;
        };
        let loss = fleet.losses.entry(uid.clone()).or_default();
        loss.is_suspect = is_suspect;
        if !is_suspect && loss.granted.is_none() {
            fleet.losses.remove(uid);
            fleet.held.remove(uid);
        }
    }

    pub fn is_suspect(&self, fleet: &Text, uid: &Text) -> bool {
        let loss = self.fleets.get(fleet).and_then(|it| it.losses.get(uid));
        loss.is_some_and(|loss| loss.is_suspect)
    }

    /// Counts a grant that was made outside the allowance, or before a restart.
    pub fn count_grant(&mut self, fleet: &Text, uid: &Text, at: Time) {
        let fleet = self.fleets.entry(fleet.clone()).or_default();
        fleet.held.remove(uid);
        let loss = fleet.losses.entry(uid.clone()).or_default();
        loss.granted.get_or_insert(at);
    }

    /// Takes back a suspect's grant that was never used.
    pub fn withdraw_grant(&mut self, uid: &Text) {
        if let Some(loss) = self.fleet_of(uid).and_then(|it| it.losses.get_mut(uid)) {
            loss.granted = None;
        }
    }

    /// A fleet's grants within the window, by UID.
    pub fn grants(&self, fleet: &Text) -> BTreeMap<Text, Time> {
        let losses = self.fleets.get(fleet).into_iter().flat_map(|it| &it.losses);
        let grants = losses.filter_map(|(uid, loss)| Some((uid.clone(), loss.granted?)));
        grants.collect()
    }

    pub fn note_recovery(&mut self, uid: &Text, now: Time) {
        if let Some(fleet) = self.fleet_of(uid) {
            fleet.recovered = Some(now);
        }
    }

    /// Whether a Machine of this one's fleet has come back within `calm`, so that more may follow.
    pub fn is_recovering(&mut self, uid: &Text, calm: Duration, now: Time) -> bool {
        let recovered = self.fleet_of(uid).and_then(|fleet| fleet.recovered);
        recovered.is_some_and(|at| now - at < calm)
    }

    /// Takes up a hold from before a restart. How calm the fleet has been since is not known.
    pub fn resume_hold(&mut self, uid: &Text, now: Time) {
        if let Some(fleet) = self.fleet_of(uid) {
            fleet.exceeded = Some(now);
        }
    }

    /// Whether drover may fail or remediate this Machine, as of the last [`tick`](Self::tick). One
    /// that is not registered has to wait.
    ///
    /// A hold lasts until the fleet has been within its allowance for `calm`. Nodes return from a
    /// partition one by one, and the last are not dead.
    pub fn ask(&mut self, uid: &Text, calm: Duration, now: Time, policy: &BrakePolicy) -> bool {
        if policy.max_percent >= 100 || Sabotage::NoBrake.is_on() {
            return true;
        }
        let exceeded = self.is_exceeded(uid, policy);
        let Some(fleet) = self.fleet_of(uid) else {
            return false;
        };
        fleet.exceeded = exceeded.then_some(now).or(fleet.exceeded);
        let is_calm = !exceeded && fleet.exceeded.is_none_or(|at| now - at >= calm);
        if !is_calm && fleet.losses.get(uid).is_none_or(|it| it.granted.is_none()) {
            fleet.held.insert(uid.clone());
            return false;
        }
        fleet.held.remove(uid);
        let loss = fleet.losses.entry(uid.clone()).or_default();
        loss.granted.get_or_insert(now);
        true
    }

    /// Whether losing this Machine would take its fleet past the allowance. It grants nothing.
    pub fn is_exceeded(&mut self, uid: &Text, policy: &BrakePolicy) -> bool {
        self.fleet_of(uid).is_some_and(|fleet| {
            let own = usize::from(!fleet.losses.contains_key(uid));
            fleet.losses.len() + own > fleet.allowance(policy)
        })
    }

    /// Drops old grants, and the fleets that only they kept. Notes which fleets are past their
    /// allowance, as in a partition it may be that nothing asks.
    pub fn tick(&mut self, now: Time, policy: &BrakePolicy) {
        self.fleets.retain(|_, fleet| {
            fleet.losses.retain(|_, loss| {
                loss.granted.take_if(|at| *at + policy.window <= now);
                loss.is_suspect || loss.granted.is_some()
            });
            let is_exceeded = fleet.losses.len() > fleet.allowance(policy);
            // Calm counts from when it is first seen, as the process may have stood still till now.
            if is_exceeded || fleet.was_exceeded_at_last_tick {
                fleet.exceeded = Some(now);
            }
            fleet.was_exceeded_at_last_tick = is_exceeded;
            !fleet.is_empty()
        });
    }

    /// How many Machines were refused and are still waiting.
    pub fn held(&self) -> usize {
        self.fleets.values().map(|fleet| fleet.held.len()).sum()
    }

    fn fleet_of(&mut self, uid: &Text) -> Option<&mut Fleet> {
        self.fleets.get_mut(self.members.get(uid)?)
    }
}

impl Fleet {
    fn is_empty(&self) -> bool {
        self.size == 0 && self.losses.is_empty()
    }

    fn allowance(&self, policy: &BrakePolicy) -> usize {
        (self.size * policy.max_percent as usize / 100).max(policy.min_machines)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uid(n: usize) -> Text {
        n.to_string().into()
    }

    fn fleet_of(size: usize, suspects: usize) -> Brake {
        let mut brake = Brake::default();
        (0..size).for_each(|n| brake.register(&"a".into(), &uid(n)));
        (0..suspects).for_each(|n| brake.set_suspect(&uid(n), true));
        brake
    }

    fn ask(brake: &mut Brake, n: usize, minute: u64) -> bool {
        let now = Time::EPOCH + Duration::from_mins(minute);
        brake.tick(now, &BrakePolicy::default());
        brake.ask(&uid(n), Duration::ZERO, now, &BrakePolicy::default())
    }

    #[test]
    fn a_partition_holds_everything_until_enough_recover() {
        let mut brake = fleet_of(300, 100);
        for minute in [0, 600] {
            assert!((0..100).all(|n| !ask(&mut brake, n, minute)));
        }
        assert_eq!(brake.held(), 100);
        (60..100).for_each(|n| brake.set_suspect(&uid(n), false));
        assert!((0..60).all(|n| ask(&mut brake, n, 601)));
        assert_eq!(brake.held(), 0);
    }

    #[test]
    fn a_grant_counts_for_the_window_even_once_its_machine_is_gone() {
        let mut brake = fleet_of(3, 0);
        brake.count_grant(&"a".into(), &uid(0), Time::EPOCH);
        assert!(ask(&mut brake, 1, 10) && ask(&mut brake, 1, 11));
        brake.forget(&uid(0));
        brake.forget(&uid(1));
        assert!(!ask(&mut brake, 2, 29));
        assert!(ask(&mut brake, 2, 30));
    }

    #[test]
    fn the_last_to_return_from_a_partition_are_given_time() {
        let mut brake = fleet_of(10, 10);
        assert!(!ask(&mut brake, 0, 0));
        assert_the_last_waits_for_calm(brake);
    }

    #[test]
    fn a_partition_in_which_nothing_asks_is_followed_by_calm_too() {
        let mut brake = fleet_of(10, 10);
        brake.tick(Time::EPOCH, &BrakePolicy::default());
        assert_the_last_waits_for_calm(brake);
    }

    #[test]
    fn a_hold_from_before_a_restart_begins_the_calm_again() {
        let mut brake = fleet_of(10, 1);
        brake.resume_hold(&uid(0), Time::EPOCH);
        assert_the_last_waits_for_calm(brake);
    }

    #[test]
    fn time_in_which_the_process_stood_still_is_no_calm() {
        let (mut brake, policy) = (fleet_of(10, 10), BrakePolicy::default());
        brake.tick(Time::EPOCH, &policy);
        (1..10).for_each(|n| brake.set_suspect(&uid(n), false));
        let calm = Duration::from_mins(5);
        let resumed = Time::EPOCH + calm * 2;
        for (now, granted) in [(resumed, false), (resumed + calm, true)] {
            brake.tick(now, &policy);
            assert_eq!(brake.ask(&uid(0), calm, now, &policy), granted);
        }
    }

    #[test]
    fn only_true_releases() {
        for (value, released) in [
            ("true", true),
            ("True", true),
            ("false", false),
            ("", false),
        ] {
            let annotations = Tags::from([(RELEASE_ANNOTATION.into(), value.into())]);
            assert_eq!(is_released(&annotations), released, "{value}");
        }
    }

    fn assert_the_last_waits_for_calm(mut brake: Brake) {
        let calm = Duration::from_mins(5);
        (1..10).for_each(|n| brake.set_suspect(&uid(n), false));
        for (now, granted) in [(calm / 2, false), (calm, true)] {
            let answer = brake.ask(&uid(0), calm, Time::EPOCH + now, &BrakePolicy::default());
            assert_eq!(answer, granted);
        }
    }

    #[test]
    fn fleets_do_not_hold_each_other() {
        let mut brake = fleet_of(10, 10);
        brake.register(&"b".into(), &uid(10));
        assert!(ask(&mut brake, 10, 0) && !ask(&mut brake, 0, 0));
    }

    #[test]
    fn random_use_never_grants_past_the_allowance_and_leaves_nothing_behind() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut brake = fleet_of(20, 0);
            let mut granted = BTreeMap::new();
            for minute in 0..400 {
                let n = random.usize(..20);
                granted.retain(|_, at| *at + 30 > minute);
                match random.u8(..16) {
                    0 => brake.set_suspect(&uid(n), true),
                    1 => brake.forget(&uid(n)),
                    2..5 => brake.register(&"a".into(), &uid(n)),
                    5..10 => brake.set_suspect(&uid(n), false),
                    _ if ask(&mut brake, n, minute) => _ = granted.entry(n).or_insert(minute),
                    _ => {}
                }
                assert!(granted.len() <= 4, "seed {seed}");
            }
            (0..20).for_each(|n| brake.forget(&uid(n)));
            brake.tick(
                Time::EPOCH + Duration::from_hours(24),
                &BrakePolicy::default(),
            );
            assert!(
                brake.fleets.is_empty() && brake.members.is_empty(),
                "seed {seed}"
            );
        }
    }
}
