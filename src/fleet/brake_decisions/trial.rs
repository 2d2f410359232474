//! The one Machine that is replaced while the brake holds, to tell a real loss from a partition.
//!
//! If its replacement is healthy, the next may go. In a partition it never joins or goes silent
//! like the rest, and the false alarm has cost one Machine.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::fleet::brake::Cause;
use crate::fleet::pool::{Peer, Pools, Stage, Watermark};
use crate::model::{Text, Time};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub machine: Text,
    pub cause: Cause,
    zone: Text,
    at: Time,
    before: Watermark,
    /// The replacements of the pool's earlier trials. They must stay healthy too.
    earlier: BTreeSet<Text>,
    /// The pools that were in trouble at the same time, and so perhaps for the same reason.
    alongside: BTreeSet<Text>,
    /// The pool's first Machine to be tried had never joined, which is its own pool's trouble.
    #[serde(default)]
    unjoined: bool,
    /// What the pool has shown, and since when. A restart or a stale watch begins that again.
    #[serde(skip)]
    pub seen: Option<(Outcome, Time)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Nothing has come in its place, and it has not been repaired.
    Unreplaced,
    /// Its replacement has no VM yet.
    Underway,
    /// Its replacement cannot get a VM, which says nothing of a partition.
    Refused,
    /// A replacement has a VM and no healthy Node, as in a partition.
    Silent,
    Healthy,
}

/// How long things take.
#[derive(Clone, Copy)]
pub struct Timing {
    pub now: Time,
    /// How long an outcome must last to be believed.
    pub probation: Duration,
    /// After this long, a trial that has come to nothing is made again.
    pub window: Duration,
}

impl Trial {
    pub fn begin(
        machine: &Peer<'_>,
        cause: Cause,
        pools: &Pools<'_>,
        last: Option<&Self>,
        now: Time,
    ) -> Self {
        let pool = pools.get(&machine.status.pool);
        let is_proven =
            |it: &&Peer<'_>| it.is_healthy() && last.is_some_and(|last| last.is_replacement(it));
        let earlier = pool.iter().filter(is_proven).map(|peer| peer.uid.clone());
        Self {
            machine: machine.uid.clone(),
            cause,
            zone: machine.status.zone.clone(),
            at: now,
            before: Watermark::of(pool),
            earlier: earlier.collect(),
            alongside: pools.troubled.clone(),
            unjoined: machine.status.stage == Stage::Booting
                && last.is_none_or(|last| last.unjoined),
            seen: Some((Outcome::Unreplaced, now)),
        }
    }

    pub fn observe(&mut self, pool: &[Peer<'_>], now: Time) {
        let outcome = self.outcome(pool);
        self.seen.take_if(|(seen, _)| *seen != outcome);
        self.seen.get_or_insert((outcome, now));
    }

    pub fn has_succeeded(&self, timing: Timing) -> bool {
        self.has_lasted(Outcome::Healthy, timing)
    }

    pub fn is_overdue(&self, timing: Timing) -> bool {
        self.at + timing.window <= timing.now
    }

    /// Whether this Machine of the same pool may go next.
    pub fn admits(&self, machine: &Peer<'_>, timing: Timing) -> bool {
        *machine.uid == self.machine
            || self.has_succeeded(timing)
            || (self.has_lasted(Outcome::Unreplaced, timing) && self.is_overdue(timing))
    }

    /// Trying a replacement again costs none of the Machines that ran before.
    pub fn retries(&self, machine: &Peer<'_>, timing: Timing) -> bool {
        self.is_replacement(machine) && self.is_overdue(timing)
    }

    /// Whether another pool may begin a trial of its own.
    pub fn admits_pool(&self, name: &Text, pools: &Pools<'_>, timing: Timing) -> bool {
        let (overdue, reachable) = (self.is_overdue(timing), pools.reachable.contains(name));
        let unrelated =
            self.unjoined || (!pools.reachable.is_empty() && !self.alongside.contains(name));
        match self.seen.map(|(outcome, _)| outcome) {
            None => false,
            Some(Outcome::Healthy) => unrelated || self.has_succeeded(timing),
            Some(Outcome::Silent) => unrelated || (reachable && overdue),
            Some(Outcome::Refused) => reachable || overdue,
            Some(Outcome::Underway | Outcome::Unreplaced) => unrelated || overdue,
        }
    }

    fn has_lasted(&self, outcome: Outcome, timing: Timing) -> bool {
        self.seen
            .is_some_and(|(seen, since)| seen == outcome && since + timing.probation < timing.now)
    }

    /// One that runs in another zone says nothing of this one.
    fn is_replacement(&self, peer: &Peer<'_>) -> bool {
        let zone = &peer.status.zone;
        let is_near = *zone == self.zone || zone.is_empty() || self.zone.is_empty();
        (is_near && self.before.is_new(peer)) || self.earlier.contains(peer.uid)
    }

    fn outcome(&self, pool: &[Peer<'_>]) -> Outcome {
        let is_staying = |peer: &&Peer<'_>| peer.status.stage != Stage::Deleting;
        let staying = pool.iter().filter(is_staying);
        let replacements = || staying.clone().filter(|peer| self.is_replacement(peer));
        let latest =
            |stage| replacements().any(|it| it.status.stage == stage && self.before.is_new(it));
        let own = staying.clone().find(|peer| *peer.uid == self.machine);
        // A Machine whose VM is missing is no suspect once it has failed, which a watch shows late.
        let is_kept = |own: &Peer<'_>| {
            (own.is_healthy() && self.cause == Cause::Unhealthy)
                || own.status.stage == Stage::Preserved
        };
        if replacements().any(|peer| peer.suspect || peer.status.stage == Stage::Lost) {
            Outcome::Silent
        } else if latest(Stage::Running) || own.is_some_and(is_kept) {
            Outcome::Healthy
        } else if latest(Stage::Booting) {
            Outcome::Silent
        } else if latest(Stage::Refused) {
            Outcome::Refused
        } else if latest(Stage::Creating) {
            Outcome::Underway
        } else {
            Outcome::Unreplaced
        }
    }
}
