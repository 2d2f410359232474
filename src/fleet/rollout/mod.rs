//! Replaces a set's outdated Machines within its bounds. Each plan follows from the Machines as they
//! are, so a restart, an undo and a second edit need no memory of what came before.
//!
//! With R replicas, a surge of S and U that may be unavailable:
//! - A Machine is added while fewer than R + S exist. One that is being deleted counts, so a stuck
//!   drain holds the rollout up and does not let it cordon the whole pool.
//! - An available Machine is deleted only if R - U others are available.
//!
//! An autoscaler takes a new Machine that does not come up for a failed scale-up. It marks it and
//! lowers the replicas, which costs a working Machine. So its sets risk one such Machine at a time.

mod progress;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::time::Duration;

pub use self::progress::{Progress, State};
use super::machine_set::{DeletePolicy, SetSpec};
use super::member::{Member, VmState};
use crate::model::{HashMap, HashSet, Sabotage, Text, Time};

/// A Machine with no Node is withdrawn after this long, as an autoscaler's default is 15 minutes.
const BEFORE_AUTOSCALER: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Strategy {
    pub max_surge: Amount,
    pub max_unavailable: Amount,
    /// How long a new Node, or a deletion, may take before the rollout counts as stalled.
    pub deadline: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    Count(u32),
    Percent(u32),
}

impl Strategy {
    /// The surge and how many may be unavailable, rounded as a Deployment's are.
    pub fn bounds(&self, replicas: usize) -> (usize, usize) {
        let of = |amount, round_up| match amount {
            Amount::Count(count) => count as usize,
            Amount::Percent(share) => {
                (replicas.saturating_mul(share as usize)).saturating_add(round_up) / 100
            }
        };
        match (of(self.max_surge, 99), of(self.max_unavailable, 0)) {
            (0, 0) => (0, 1),
            bounds => bounds,
        }
    }
}

/// Why a rollout stands still on purpose. Its set still follows its replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    Paused,
    /// By the name of the operator's hold.
    Held(&'static str),
}

/// What a rollout knows of one Machine, besides what its set does.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Standing {
    /// It has drifted, and may be replaced.
    pub outdated: bool,
    pub available: bool,
    /// Linked or not.
    pub has_node: bool,
    /// When it was made, or its Node's readiness last changed.
    pub since: Time,
}

/// A set that asks for rolling updates, at one moment.
#[derive(Debug)]
pub struct Rollout {
    pub strategy: Strategy,
    pub halt: Option<Halt>,
    pub is_autoscaled: bool,
    /// By UID, also of those that are being deleted.
    pub standings: HashMap<Text, Standing>,
    /// Those that are being deleted.
    pub leaving: Vec<Member>,
    /// The UIDs of those that lack something which the template can give them in place.
    pub to_update: HashSet<Text>,
    pub now: Time,
}

/// What the watch has not shown yet.
#[derive(Clone, Copy, Default)]
pub struct Unseen<'a> {
    pub created: usize,
    pub deleted: usize,
    /// The UIDs of Machines that are marked for deletion.
    pub marked: &'a [Text],
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan<'m> {
    pub create: usize,
    /// In order.
    pub delete: Vec<&'m Member>,
    /// An autoscaler has given up on a new Machine. Each further try would cost a working one.
    pub must_pause: bool,
}

struct Replica<'m> {
    member: &'m Member,
    outdated: bool,
    available: bool,
    marked: bool,
    stuck: bool,
    idle: bool,
    /// An autoscaler is about to give up on it.
    at_risk: bool,
}

/// The Machines that stay, as a plan takes some away.
#[derive(Default)]
struct Counts {
    size: usize,
    available: usize,
    outdated: usize,
    /// Of the template, and not available yet or any more.
    awaited: usize,
    at_risk: usize,
}

impl Counts {
    fn add(&mut self, replica: &Replica<'_>, sign: isize) {
        let is_awaited = !replica.available && !replica.outdated;
        for (count, applies) in [
            (&mut self.size, true),
            (&mut self.available, replica.available),
            (&mut self.outdated, replica.outdated),
            (&mut self.awaited, is_awaited),
            (&mut self.at_risk, replica.at_risk),
        ] {
            *count = count.saturating_add_signed(sign * isize::from(applies));
        }
    }

    fn current(&self) -> usize {
        self.size - self.outdated
    }
}

impl Rollout {
    /// Otherwise the set is scaled as any other.
    pub fn is_underway(&self) -> bool {
        self.standings.values().any(|it| it.outdated)
    }

    fn standing(&self, member: &Member) -> Standing {
        let known = self.standings.get(&member.meta.uid);
        known.copied().unwrap_or_default()
    }

    /// Whether it is of the template, and there is no use in waiting for it.
    fn is_stuck(&self, member: &Member) -> bool {
        let standing = self.standing(member);
        let is_overdue = standing.since + self.strategy.deadline <= self.now;
        !standing.outdated
            && !standing.available
            && (member.failed || member.trouble.is_some() || is_overdue)
    }

    /// Whether the set loses nothing that works with it. That no Node is in sight is not enough, as
    /// one is found by its VM, which the cloud may be slow to show.
    fn is_idle(&self, member: &Member) -> bool {
        let is_refused = member.trouble.is_some() && member.vm == VmState::Never;
        member.failed || (!self.standing(member).has_node && (member.surge || is_refused))
    }

    /// From when an autoscaler is about to give up on it.
    fn at_risk_from(&self, member: &Member) -> Option<Time> {
        let standing = self.standing(member);
        let patience = if member.failed {
            Duration::ZERO
        } else {
            BEFORE_AUTOSCALER
        };
        let applies = self.is_autoscaled && !standing.outdated && !standing.has_node;
        applies.then(|| standing.since + patience)
    }

    pub fn plan<'m>(&self, spec: &SetSpec, staying: &[&'m Member], unseen: Unseen<'_>) -> Plan<'m> {
        let (surge, unavailable) = self.strategy.bounds(spec.replicas);
        let (replicas, is_halted) = (spec.replicas, self.halt.is_some());
        let fewest = replicas.saturating_sub(unavailable);
        let marked = HashSet::from_iter(unseen.marked);
        let replica = |member: &&'m Member| Replica {
            member,
            outdated: self.standing(member).outdated,
            available: self.standing(member).available
                || (Sabotage::UnreadyCounts.is_on() && !self.standing(member).outdated),
            marked: member.marked || marked.contains(&member.meta.uid),
            stuck: self.is_stuck(member),
            idle: self.is_idle(member),
            at_risk: self.at_risk_from(member).is_some_and(|it| it <= self.now),
        };
        let mut all = Vec::from_iter(staying.iter().map(replica));
        let mut counts = Counts {
            size: unseen.created,
            awaited: unseen.created,
            ..Counts::default()
        };
        all.iter().for_each(|it| counts.add(it, 1));

        let leaving = self.leaving.len() + unseen.deleted;
        let existing = counts.size + leaving * usize::from(!Sabotage::SurgeOmitsDeleting.is_on());
        let lacking = replicas.saturating_sub(if is_halted {
            counts.size
        } else {
            counts.current()
        });
        let mut room = replicas.saturating_add(surge).saturating_sub(existing);
        let is_proven = all.iter().any(|it| it.available && !it.outdated);
        if self.is_autoscaled && (!is_proven || counts.at_risk > 0) {
            let canary = usize::from(counts.awaited == 0);
            room = room.min(canary.max(replicas.saturating_sub(counts.size)));
        }
        let mut plan = Plan {
            // What others delete is replaced at once, as in any set.
            create: lacking.min(room).max(fewest.saturating_sub(counts.size)),
            must_pause: self.is_autoscaled
                && self.halt != Some(Halt::Paused)
                && (all.iter()).any(|it| {
                    it.marked && (it.stuck || !(it.outdated || self.standing(it.member).has_node))
                }),
            delete: Vec::new(),
        };

        all.retain(|it| !it.member.hands_off && it.member.controller.is_some());
        sort(&mut all, spec.delete_policy);
        let floor = if is_halted { replicas } else { fewest };
        let may_go = |it: &Replica<'_>, counts: &Counts| match it {
            _ if it.marked && it.stuck => true,
            // One stays, to show why the rollout has stalled.
            _ if it.at_risk && counts.at_risk > 1 && counts.size > replicas => true,
            _ if !it.marked && (is_halted || !it.outdated) => false,
            _ if it.available => counts.available > floor,
            _ if it.marked || it.idle => counts.size > floor,
            // It may only be cut off, so it too waits for a replacement that works.
            _ => counts.size - counts.awaited > floor,
        };
        // What is left over when the replicas were lowered. That waits for the watch to show every
        // new Machine, or working ones would go in their place.
        let is_excess = |it: &Replica<'_>, counts: &Counts| {
            let surge = surge
                .min(counts.outdated)
                .min(counts.current())
                .min(replicas);
            unseen.created == 0
                && (counts.size > replicas + surge || (!it.outdated && counts.current() > replicas))
        };
        for test in [
            &may_go as &dyn Fn(&Replica<'_>, &Counts) -> bool,
            &is_excess,
        ] {
            all.retain(|it| {
                let goes = test(it, &counts);
                if goes {
                    counts.add(it, -1);
                    plan.delete.push(it.member);
                }
                !goes
            });
        }
        plan
    }
}

/// Who goes first.
fn sort(all: &mut [Replica<'_>], policy: DeletePolicy) {
    let rank = |it: &Replica<'_>| {
        let trouble = (it.member.errored, !it.available, it.idle);
        Reverse((it.marked, trouble, it.outdated))
    };
    all.sort_by(|one, other| {
        (rank(one).cmp(&rank(other))).then_with(|| policy.order(one.member, other.member))
    });
}
