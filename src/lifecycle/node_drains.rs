//! The drains of one deleted Machine. It has one Node as a rule, but a second VM may have another,
//! and a Node may join or register again at any time before its VM goes.

use std::time::Duration;

use super::Drain;
use crate::model::{Sabotage, Tags, Text, Time};
use crate::node::LinkedNode;

/// How long the cloud may keep a VM before its drained Nodes are looked at again.
const TRUSTED: Duration = Duration::from_mins(1);

#[derive(Debug, Default)]
pub struct Drains {
    pub current: Option<Drain>,
    /// The UIDs of the Nodes whose drain has ended.
    done: Vec<Text>,
    /// What the Machine has stored of its drain may be out of date.
    pub is_doubted: bool,
    /// Since when the cloud has stood in the way.
    kept: Option<Time>,
    /// What the time limit counts from.
    started: Option<Time>,
    /// The stored start no longer counts.
    paused: bool,
    /// Since when a change to the VM has waited for the Nodes to be listed.
    pub(super) listing_since: Option<Time>,
    /// When this process first looked for Nodes to drain.
    seen: Option<Time>,
    /// A hook has kept the VM since the drains ended.
    pub was_hooked: bool,
}

impl Drains {
    /// Keeps the start of a drain that has a time limit across restarts.
    pub const STARTED: &str = "drover.io/drain-started";

    /// A value from before the deletion came with a copied manifest.
    pub fn stored_start(annotations: &Tags, deleted: Option<Time>) -> Option<Time> {
        let stored: jiff::Timestamp = annotations.get(Self::STARTED)?.parse().ok()?;
        Some(stored.into()).filter(|stored| deleted.is_some_and(|deleted| *stored >= deleted))
    }

    /// Only addresses that were seen since this time still belong to the Machine's VMs.
    pub fn seen(&mut self, now: Time) -> Time {
        *self.seen.get_or_insert(now)
    }

    /// Time on hold, in line or behind a hook does not count, or a Node would be forced the moment
    /// that its turn came. The caller removes the stored start.
    pub fn pause(&mut self) {
        (self.started, self.paused, self.current) = (None, true, None);
        self.doubt();
    }

    /// With nothing stored, the limit counts from now: nothing shows that a pod was ever asked.
    pub fn start(&mut self, stored: Option<Time>, deleted: Option<Time>, now: Time) -> Time {
        let stored = deleted
            .filter(|_| Sabotage::DrainClockFromDeletion.is_on())
            .or(stored);
        let stored = stored.filter(|_| !self.paused);
        // The API server's clock may be ahead.
        let start = stored.or(deleted.max(Some(now))).unwrap_or(now);
        *self.started.get_or_insert(start)
    }

    /// The start, if it is not what is stored.
    pub fn start_to_store(&self, stored: Option<Time>) -> Option<String> {
        let started = self.started?;
        (stored.map(Time::unix_seconds) != Some(started.unix_seconds()))
            .then(|| started.to_string())
    }

    pub fn is_done(&self, node: &Text) -> bool {
        self.done.contains(node)
    }

    /// The drain of this Node, in place of any other.
    pub fn of(&mut self, node: &LinkedNode, dry_run: bool) -> &mut Drain {
        let current = &mut self.current;
        current.take_if(|drain| drain.node().uid != node.uid || drain.is_dry_run() != dry_run);
        let drain = current.get_or_insert_with(|| Drain::new(node.reference(), dry_run));
        drain.state.spares_after = self.seen.filter(|_| Sabotage::LatePodsStay.is_on());
        drain
    }

    pub fn finish(&mut self, node: &Text) {
        self.done.push(node.clone());
        self.current = None;
    }

    /// The Machine says that this drain has ended, and not how long ago. So it is repeated if the VM
    /// still runs.
    pub fn inherit(&mut self, node: &Text) {
        self.finish(node);
        self.kept = Some(Time::EPOCH);
    }

    /// Pods may have come to the drained Nodes since.
    pub fn doubt(&mut self) {
        self.done.clear();
        (self.is_doubted, self.kept) = (true, None);
    }

    pub fn note_obstacle(&mut self, now: Time) {
        self.kept.get_or_insert(now);
    }

    /// Doubts the drains if the cloud has kept the VM for long since. Returns whether it has.
    pub fn expire(&mut self, now: Time) -> bool {
        let is_old = !self.done.is_empty() && self.kept.is_some_and(|kept| now - kept > TRUSTED);
        if is_old {
            self.doubt();
        }
        is_old
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Time {
        jiff::Timestamp::from_second(1_000).map(Time::from).unwrap() + Duration::from_secs(seconds)
    }

    #[test]
    fn a_drain_is_doubted_after_a_hold_or_a_long_wait_for_the_cloud() {
        let (mut drains, node) = (Drains::default(), Text::from("uid"));
        drains.finish(&node);
        assert!(!drains.expire(at(900)));
        drains.note_obstacle(at(900));
        assert!(!drains.expire(at(960)) && drains.is_done(&node));
        assert!(drains.expire(at(961)) && !drains.is_done(&node));
        drains.finish(&node);
        assert!(!drains.expire(at(962)));
        drains.pause();
        assert!(!drains.is_done(&node));
    }

    #[test]
    fn a_limit_counts_from_the_stored_start_unless_the_drain_was_paused() {
        assert_eq!(Drains::default().start(None, Some(at(5)), at(90)), at(90));
        assert_eq!(Drains::default().start(None, Some(at(92)), at(90)), at(92));
        let mut drains = Drains::default();
        assert_eq!(drains.start(Some(at(10)), None, at(90)), at(10));
        assert_eq!(drains.start_to_store(Some(at(10))), None);
        drains.pause();
        assert_eq!(drains.start(Some(at(10)), None, at(95)), at(95));
        let text = drains.start_to_store(Some(at(10))).unwrap();
        let stored = Tags::from([(Drains::STARTED.into(), text.into())]);
        assert_eq!(Drains::stored_start(&stored, Some(at(5))), Some(at(95)));
        assert_eq!(Drains::stored_start(&stored, Some(at(99))), None);
    }
}
