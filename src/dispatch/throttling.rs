//! Which actions share one of the cloud's limits, and so a [`Pace`].
//!
//! A refusal does not say which limit it comes from. Each action starts alone, those that meet a
//! limit together are joined, and one that then gets all the refusals is set apart again.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::pace::Pace;
use crate::model::{Action, Time};

const LONGEST_HINT: Duration = Duration::from_mins(10);
/// An action's share of its group's calls is taken from the last so many.
const SAMPLE: usize = 32;
/// A run of refusals sets an action apart once it is this unlikely under a shared limit.
const UNLIKELY: f64 = 0.02;
/// A rare action's refusals count as if it had this share, since its call is soon sent again.
const LEAST_SHARE: f64 = 0.28;
const APART_FOR: Duration = Duration::from_mins(2);
/// For so long after actions are joined, a lone refusal may come from a limit of one of them.
const NEWLY_JOINED: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct Throttling {
    groups: Vec<Group>,
    last_calls: VecDeque<Action>,
    /// The end of the cloud's retry hint.
    hints: BTreeMap<Action, Time>,
}

#[derive(Default)]
struct Group {
    actions: Vec<Action>,
    pace: Pace,
    run: Option<Run>,
    joined: Time,
    apart_until: Time,
}

/// The latest refusals of a group, which were all of one action.
struct Run {
    action: Action,
    chance: f64,
    /// Whether another action was called after the last of them. If not, the next tells nothing.
    others_called: bool,
}

impl Throttling {
    /// The time before which `action` must not be called.
    pub fn next_call(&self, action: Action) -> Option<Time> {
        let group = self.groups.iter().find(|it| it.actions.contains(&action));
        let paced = group.and_then(|it| it.pace.next_call());
        paced.max(self.hints.get(action).copied())
    }

    pub fn take(&mut self, action: Action, now: Time) {
        let mut group = self.remove(action);
        group.pace.take(now);
        if let Some(run) = &mut group.run {
            run.others_called |= run.action != action;
        }
        self.groups.push(group);
        self.last_calls.truncate(SAMPLE - 1);
        self.last_calls.push_front(action);
    }

    pub fn refused(&mut self, action: Action, sent: Time, hint: Option<Duration>, now: Time) {
        if let Some(hint) = hint {
            let end = self.hints.entry(action).or_default();
            *end = (now + hint.min(LONGEST_HINT)).max(*end);
        }
        let mut group = self.remove(action);
        let share = self.calls_of(&[action]) / self.calls_of(&group.actions);
        if group.is_own_limit(action, share) {
            let apart = group.set_apart(action, share, now);
            self.groups.push(std::mem::replace(&mut group, apart));
        }
        let was_paused = group.pace.is_paused(now);
        let in_doubt = group.actions.len() > 1 && now - group.joined < NEWLY_JOINED;
        group.pace.refused(sent, now, in_doubt);
        if !was_paused && group.pace.is_paused(now) && group.may_join(now) {
            for other in self.groups.extract_if(.., |it| it.may_join(now)) {
                group.actions.extend(other.actions);
                group.pace.absorb(other.pace);
                group.joined = now;
            }
        }
        self.groups.push(group);
    }

    /// Each action that was used, with its pace in calls a second if it has one.
    pub fn rates(&self, now: Time) -> BTreeMap<Action, Option<f64>> {
        let groups = self.groups.iter().map(|it| (it, it.pace.rate(now)));
        let each = groups.flat_map(|(group, rate)| group.actions.iter().map(move |it| (*it, rate)));
        each.collect()
    }

    /// The lowest pace that several actions share.
    pub fn shared_rate(&self, now: Time) -> Option<f64> {
        let shared = self.groups.iter().filter(|it| it.actions.len() > 1);
        shared.filter_map(|it| it.pace.rate(now)).reduce(f64::min)
    }

    /// Never zero.
    fn calls_of(&self, actions: &[Action]) -> f64 {
        let calls = self.last_calls.iter().filter(|it| actions.contains(it));
        1.0 + calls.count() as f64
    }

    fn remove(&mut self, action: Action) -> Group {
        let mut groups = self.groups.iter();
        match groups.rposition(|it| it.actions.contains(&action)) {
            Some(position) => self.groups.remove(position),
            None => Group {
                actions: vec![action],
                ..Group::default()
            },
        }
    }
}

impl Group {
    fn may_join(&self, now: Time) -> bool {
        now >= self.apart_until && self.pace.is_at_limit(now)
    }

    /// Counts a refusal of `action`, which makes `share` of the calls.
    fn is_own_limit(&mut self, action: Action, share: f64) -> bool {
        let chance = match self.run.take().filter(|it| it.action == action) {
            Some(run) if run.others_called => run.chance * share.max(LEAST_SHARE),
            Some(run) => run.chance,
            None => 1.0,
        };
        self.run = (chance >= UNLIKELY).then_some(Run {
            action,
            chance,
            others_called: false,
        });
        self.run.is_none()
    }

    fn set_apart(&mut self, action: Action, share: f64, now: Time) -> Self {
        let apart = Self {
            actions: vec![action],
            pace: self.pace.part(share, now),
            apart_until: now + APART_FOR,
            ..Self::default()
        };
        self.actions.retain(|it| *it != action);
        // The others were not refused, so they need not slow down.
        self.pace = self.pace.part(1.0, now);
        apart
    }
}
