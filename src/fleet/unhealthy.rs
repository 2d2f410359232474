//! One health check's memory of its unwell Machines, so that each is announced and treated once.

use std::collections::BTreeMap;

use super::health_check::{Census, CheckSpec, Remedy, Symptom, Verdict, is_exempt};
use super::member::Member;
use crate::model::{Text, Time};
use crate::node::NodeCondition;

#[derive(Debug, Default)]
pub struct UnhealthyTracker {
    /// By UID.
    cases: BTreeMap<Text, Case>,
    /// By UID, those whose Node only the API server has shown, and when it last did.
    joined: BTreeMap<Text, Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Case {
    Detected,
    Skipped,
    Treated,
}

#[derive(Debug, Default)]
pub struct Round<'a> {
    pub census: Census,
    pub healthy: Vec<&'a Member>,
    /// Those that would be remediated, now or later.
    pub suspects: Vec<Suspect<'a>>,
    /// Those with a new symptom.
    pub detected: Vec<(&'a Member, Symptom)>,
    /// Those newly found unhealthy that nothing would replace.
    pub skipped: Vec<&'a Member>,
    pub wake: Option<Time>,
}

#[derive(Debug)]
pub struct Suspect<'a> {
    pub machine: &'a Member,
    /// Only the brake stands in the way.
    pub due: bool,
    pub exempt: bool,
}

impl UnhealthyTracker {
    /// Each target comes with the conditions of its Node, if that exists.
    pub fn round<'a, 'n>(
        &mut self,
        check: &CheckSpec,
        targets: impl IntoIterator<Item = (&'a Member, Option<&'n [NodeCondition]>)>,
        now: Time,
    ) -> Round<'a> {
        let (mut round, mut expected) = (Round::default(), 0);
        let mut earlier = std::mem::take(&mut self.cases);
        let startup = check.startup.unwrap_or_default();
        self.joined.retain(|_, seen| now < *seen + startup);
        for (machine, node) in targets {
            expected += 1;
            let joined = self.joined.get(&machine.meta.uid);
            let verdict = match (check.judge(machine, node, now), joined) {
                (Verdict::Unhealthy(Symptom::NeverJoined), Some(seen)) => {
                    Verdict::Booting(Some(*seen + startup))
                }
                (verdict, _) => verdict,
            };
            round.wake = Time::earliest(round.wake, verdict.changes_at());
            round
                .healthy
                .extend((verdict == Verdict::Healthy).then_some(machine));
            let Some(symptom) = verdict.symptom().filter(|_| !machine.hands_off) else {
                continue;
            };
            let mut case = earlier.remove(&machine.meta.uid).unwrap_or_else(|| {
                round.detected.push((machine, symptom.clone()));
                Case::Detected
            });
            let unhealthy = matches!(verdict, Verdict::Unhealthy(_));
            let suspect = |due| Suspect {
                machine,
                due,
                exempt: is_exempt(machine, node),
            };
            match check.remedy_for(machine) {
                Some(Remedy::HandOver) if machine.in_repair => {
                    // If the repair fails the Machine, it is deleted after all.
                    case = Case::Detected;
                    round.suspects.push(suspect(false));
                }
                Some(_) => round
                    .suspects
                    .push(suspect(unhealthy && case != Case::Treated)),
                None if unhealthy && case < Case::Skipped => {
                    case = Case::Skipped;
                    round.skipped.push(machine);
                }
                None => {}
            }
            self.cases.insert(machine.meta.uid.clone(), case);
        }
        round.census = check.census(expected, round.healthy.len());
        if round.census.headroom.is_none() {
            round.suspects.iter_mut().for_each(|it| it.due = false);
        }
        round
    }

    /// The Machine gets another start-up timeout in which to be linked.
    pub fn joined(&mut self, uid: Text, now: Time) {
        self.joined.insert(uid, now);
    }

    pub fn treated(&mut self, uid: Text) {
        self.cases.insert(uid, Case::Treated);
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
        let round = |ward: &mut UnhealthyTracker, limit| {
            let targets = machines.iter().map(|machine| (machine, None));
            let round = ward.round(&check(MaxUnhealthy::Count(limit)), targets, at(0));
            let suspects = round.suspects.iter().map(|it| (it.machine, it.due));
            (
                Vec::from_iter(suspects),
                round.detected.len(),
                round.skipped.len(),
            )
        };
        let (mut ward, lost) = (UnhealthyTracker::default(), &machines[0]);
        assert_eq!(round(&mut ward, 3), (vec![(lost, false)], 2, 1));
        assert_eq!(round(&mut ward, 4), (vec![(lost, true)], 0, 0));
        ward.treated("lost".into());
        assert_eq!(round(&mut ward, 4), (vec![(lost, false)], 0, 0));
    }
}
