//! One health check's memory of its unhealthy Machines, so that each is announced and remediated once.

use std::collections::BTreeMap;

use super::brake_decisions::{Suspicion, Terms};
use super::health_check::{CheckSpec, Counts, Health, Reason, Remediation, has_notice, is_exempt};
use super::member::Member;
use crate::model::{Text, Time};
use crate::node::NodeCondition;

#[derive(Debug, Default)]
pub struct UnhealthyTracker {
    /// By UID.
    progress: BTreeMap<Text, Progress>,
    /// By UID, those whose Node only the API server has shown, and when it last did. Each gets
    /// another start-up timeout in which to be linked.
    pub joined: BTreeMap<Text, Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Progress {
    Detected,
    Skipped,
    Remediated,
}

#[derive(Debug, Default)]
pub struct Findings<'a> {
    pub counts: Counts,
    pub healthy: Vec<&'a Member>,
    /// Those that would be remediated, now or later.
    pub suspects: Vec<Suspect<'a>>,
    /// Those that have newly stopped being healthy.
    pub detected: Vec<(&'a Member, Reason)>,
    /// Those newly found unhealthy that nothing would replace.
    pub skipped: Vec<&'a Member>,
    pub changes_at: Option<Time>,
}

#[derive(Debug)]
pub struct Suspect<'a> {
    pub machine: &'a Member,
    /// Only the brake stands in the way.
    pub due: bool,
    pub exempt: bool,
    /// It has a termination notice, which no back-off may outlast.
    pub urgent: bool,
}

impl Suspect<'_> {
    /// Checks may overlap, so the brake hears their joint opinion. This adds one check's.
    pub fn add_to(&self, (suspicion, terms): &mut (Suspicion, Terms), check: &CheckSpec) {
        // One that is released asks at once, and the answer tells its reconciler to keep the release.
        *suspicion = match self.due || self.machine.released || *suspicion == Suspicion::Due {
            true => Suspicion::Due,
            false => Suspicion::Pending,
        };
        terms.calm = terms.calm.max(check.calm());
        terms.released = self.machine.released || self.urgent;
        terms.exempt = self.exempt;
        terms.unseen = self.machine.unseen;
    }
}

impl UnhealthyTracker {
    /// Each target comes with the conditions of its Node, if that exists.
    pub fn assess<'a, 'n>(
        &mut self,
        check: &CheckSpec,
        targets: impl IntoIterator<Item = (&'a Member, Option<&'n [NodeCondition]>)>,
        now: Time,
    ) -> Findings<'a> {
        let (mut found, mut expected) = (Findings::default(), 0);
        let mut earlier = std::mem::take(&mut self.progress);
        let startup = check.startup.unwrap_or_default();
        self.joined.retain(|_, seen| now < *seen + startup);
        for (machine, node) in targets {
            expected += 1;
            let uid = &machine.meta.uid;
            let health = match (check.assess(machine, node, now), self.joined.get(uid)) {
                (Health::Unhealthy(Reason::NeverJoined), Some(seen)) => {
                    Health::Booting(Some(*seen + startup))
                }
                (health, _) => health,
            };
            found.changes_at = Time::earliest(found.changes_at, health.changes_at());
            if health == Health::Healthy {
                found.healthy.push(machine);
            }
            // One that is booting is no suspect, as sets grow all the time.
            let (reason, is_unhealthy) = match health {
                Health::Degraded(reason, _) if !machine.hands_off => (reason, false),
                Health::Unhealthy(reason) if !machine.hands_off => (reason, true),
                _ => continue,
            };
            let mut progress = earlier.remove(uid).unwrap_or_else(|| {
                found.detected.push((machine, reason));
                Progress::Detected
            });
            let due = match check.remediation_of(machine) {
                Some(Remediation::Annotate) if machine.in_repair => {
                    // If the repair fails the Machine, it is deleted after all.
                    progress = Progress::Detected;
                    Some(false)
                }
                Some(_) => Some(is_unhealthy && progress != Progress::Remediated),
                None if is_unhealthy && progress == Progress::Detected => {
                    progress = Progress::Skipped;
                    found.skipped.push(machine);
                    None
                }
                None => None,
            };
            found.suspects.extend(due.map(|due| Suspect {
                machine,
                due,
                exempt: is_exempt(machine, node),
                urgent: has_notice(machine, node),
            }));
            self.progress.insert(uid.clone(), progress);
        }
        found.counts = check.counts(expected, found.healthy.len());
        if found.counts.headroom.is_none() {
            found.suspects.iter_mut().for_each(|it| it.due = false);
        }
        found
    }

    pub fn remediated(&mut self, uid: Text) {
        self.progress.insert(uid, Progress::Remediated);
    }
}

#[cfg(test)]
mod tests {
    use super::super::health_check::MaxUnhealthy;
    use super::super::health_check::tests::check;
    use super::super::member::samples::{at, member};
    use super::*;

    #[test]
    fn only_replaceable_machines_within_the_limit_are_due_and_only_once() {
        let machines = [
            member("lost"),
            Member {
                controller: None,
                ..member("alone")
            },
            Member {
                hands_off: true,
                ..member("paused")
            },
            Member {
                node: None,
                ..member("booting")
            },
        ];
        let findings = |tracker: &mut UnhealthyTracker, limit| {
            let targets = machines.iter().map(|machine| (machine, None));
            let findings = tracker.assess(&check(MaxUnhealthy::Count(limit)), targets, at(0));
            let suspects = findings.suspects.iter().map(|it| (it.machine, it.due));
            (
                Vec::from_iter(suspects),
                findings.detected.len(),
                findings.skipped.len(),
            )
        };
        let (mut tracker, lost) = (UnhealthyTracker::default(), &machines[0]);
        assert_eq!(findings(&mut tracker, 3), (vec![(lost, false)], 2, 1));
        assert_eq!(findings(&mut tracker, 4), (vec![(lost, true)], 0, 0));
        tracker.remediated("lost".into());
        assert_eq!(findings(&mut tracker, 4), (vec![(lost, false)], 0, 0));
    }

    #[test]
    fn a_spot_machine_with_a_notice_waits_for_no_back_off() {
        let notice = [NodeCondition {
            kind: "Terminating".into(),
            status: "True".into(),
            since: None,
        }];
        let mut check = check(MaxUnhealthy::Percent(100));
        (check.rules[0].kind, check.rules[0].status) = ("Terminating".into(), "True".into());
        for spot in [true, false] {
            let (machine, mut said) = (
                Member {
                    spot,
                    ..member("m")
                },
                <(Suspicion, Terms)>::default(),
            );
            let targets = [(&machine, Some(&notice[..]))];
            let found = UnhealthyTracker::default().assess(&check, targets, at(999));
            found.suspects[0].add_to(&mut said, &check);
            assert_eq!(
                (said.0, said.1.released, said.1.exempt),
                (Suspicion::Due, spot, spot)
            );
        }
    }
}
