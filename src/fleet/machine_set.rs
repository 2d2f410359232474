//! What a set of Machines wants, who belongs to it, and who goes first.

use std::cmp::Ordering;
use std::time::Duration;

use super::member::Member;
use super::selector::Selector;
use crate::model::{Sabotage, Tags, Text, Time};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SetSpec {
    pub uid: Text,
    pub replicas: usize,
    pub selector: Selector,
    /// The labels of the template.
    pub labels: Tags,
    pub min_ready: Duration,
    pub delete_policy: DeletePolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeletePolicy {
    /// Those without a Node first.
    #[default]
    Random,
    Oldest,
    Newest,
}

impl DeletePolicy {
    /// The lesser goes first.
    pub fn order(self, one: &Member, other: &Member) -> Ordering {
        let by_policy = match self {
            Self::Random => one.node.is_some().cmp(&other.node.is_some()),
            Self::Oldest => one.meta.created.cmp(&other.meta.created),
            Self::Newest => other.meta.created.cmp(&one.meta.created),
        };
        // UIDs are random, and unlike a coin they choose the same again after a restart.
        by_policy.then_with(|| one.meta.uid.cmp(&other.meta.uid))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub replicas: usize,
    pub fully_labeled: usize,
    pub ready: usize,
    pub available: usize,
    /// When the next Ready Machine becomes available.
    pub changes_at: Option<Time>,
}

impl SetSpec {
    /// An orphan counts before it is adopted, and so does a Failed Machine.
    pub fn includes(&self, machine: &Member) -> bool {
        let is_free = machine.controller.iter().all(|owner| *owner == self.uid);
        is_free && machine.meta.deleted.is_none() && self.selector.matches(&machine.labels)
    }

    /// Whether a Node that has been Ready `since` counts.
    pub fn is_available(&self, since: Time, now: Time) -> bool {
        self.min_ready.is_zero() || since + self.min_ready <= now
    }

    pub fn tally(
        &self,
        members: &[&Member],
        ready_since: impl Fn(&Member) -> Option<Time>,
        now: Time,
    ) -> Tally {
        let is_labeled = |it: &Member| self.labels.iter().all(|(k, v)| it.labels.get(k) == Some(v));
        let ready = Vec::from_iter(members.iter().filter_map(|member| ready_since(member)));
        let waiting = ready
            .iter()
            .filter(|since| !self.is_available(**since, now));
        let waiting = waiting.map(|since| *since + self.min_ready);
        Tally {
            replicas: members.len(),
            fully_labeled: members.iter().filter(|it| is_labeled(it)).count(),
            ready: ready.len(),
            available: ready.len() - waiting.clone().count(),
            changes_at: waiting.min(),
        }
    }

    /// The UIDs of the members that must go, in order, given every Machine of the namespace.
    pub fn surplus(&self, machines: &[Member], is_ready: impl Fn(&Member) -> bool) -> Vec<Text> {
        let mut members: Vec<&Member> = machines.iter().filter(|m| self.includes(m)).collect();
        let surplus = members.len().saturating_sub(self.replicas);
        members.retain(|member| !member.hands_off);
        let is_marked =
            |it: &Member| it.marked || (Sabotage::FailedOutranksMark.is_on() && it.errored);
        // What a rollout that was called off has added must not displace a Machine that works.
        let rank = |it: &Member| (is_marked(it), it.errored, it.surge && !is_ready(it));
        members.sort_by(|one, other| {
            (rank(other).cmp(&rank(one))).then_with(|| self.delete_policy.order(one, other))
        });
        members.truncate(surplus);
        members.iter().map(|it| it.meta.uid.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::member::samples::{at, born, deleting};
    use super::*;

    #[test]
    fn marks_and_then_errors_outrank_every_policy_and_strangers_are_never_surplus() {
        let machines = [
            born("old", 1),
            Member {
                node: None,
                ..born("without-node", 2)
            },
            Member {
                marked: true,
                ..born("z-marked", 3)
            },
            born("new", 4),
            Member {
                errored: true,
                ..born("failed", 3)
            },
            Member {
                marked: true,
                hands_off: true,
                ..born("paused", 0)
            },
            deleting(born("going", 0)),
            Member {
                marked: true,
                controller: Some("other".into()),
                ..born("stranger", 0)
            },
        ];
        for (delete_policy, second) in [
            (DeletePolicy::Random, "without-node"),
            (DeletePolicy::Oldest, "old"),
            (DeletePolicy::Newest, "new"),
        ] {
            let set = SetSpec {
                uid: "set".into(),
                replicas: 3,
                delete_policy,
                ..SetSpec::default()
            };
            assert_eq!(
                set.surplus(&machines, |_| true),
                ["z-marked", "failed", second]
            );
        }
    }

    #[test]
    fn a_mark_outranks_a_failed_machine_of_any_age() {
        use DeletePolicy::*;
        for delete_policy in [Random, Oldest, Newest] {
            for (marked_at, failed_at) in [(1, 9), (9, 1)] {
                let marked = Member {
                    marked: true,
                    ..born("marked", marked_at)
                };
                let failed = Member {
                    errored: true,
                    node: None,
                    ..born("failed", failed_at)
                };
                let set = SetSpec {
                    uid: "set".into(),
                    replicas: 2,
                    delete_policy,
                    ..SetSpec::default()
                };
                assert_eq!(
                    set.surplus(&[failed, born("m", 5), marked], |_| true),
                    ["marked"]
                );
            }
        }
    }

    #[test]
    fn a_machine_is_available_once_ready_for_long_enough() {
        let set = SetSpec {
            min_ready: Duration::from_secs(10),
            ..SetSpec::default()
        };
        let machines = [0, 5, 99].map(|second| born("m", second));
        let ready = |member: &Member| Some(member.meta.created).filter(|since| *since < at(99));
        let tally = set.tally(&machines.each_ref(), ready, at(10));
        assert_eq!((tally.replicas, tally.ready, tally.available), (3, 2, 1));
        assert_eq!(tally.changes_at, Some(at(15)));
    }
}
