//! Which Machines are unhealthy, and whether so few are that they may be remediated.

use std::fmt;
use std::time::Duration;

use super::member::{Member, VmState};
use super::selector::Selector;
use crate::model::{Text, Time};
use crate::node::NodeCondition;

#[derive(Clone, Debug, PartialEq)]
pub struct CheckSpec {
    pub selector: Selector,
    pub rules: Vec<Rule>,
    /// How long a Machine may be without a Node.
    pub startup: Option<Duration>,
    pub max_unhealthy: MaxUnhealthy,
    pub remedy: Remedy,
}

/// A Node condition, and how long it may last.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub kind: Text,
    pub status: Text,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Remedy {
    Delete,
    /// Annotate the Machine for an outside controller.
    HandOver,
    /// Make a request for an outside controller from this template.
    Request(Template),
}

/// Checked, so that each part is safe in a URL.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    pub api_version: Text,
    /// The kind of the requests. The template's own kind adds `Template`.
    pub request_kind: Text,
    pub name: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxUnhealthy {
    Count(u32),
    Percent(u32),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Healthy,
    /// Being deleted, or well again but still in an outside controller's hands.
    Absent,
    /// No Node yet. Unhealthy at this time, if ever.
    Booting(Option<Time>),
    /// Unhealthy at this time, unless the symptom passes.
    Ailing(Symptom, Time),
    Unhealthy(Symptom),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Symptom {
    Failed,
    NodeGone,
    NeverJoined,
    Condition(Rule),
}

/// The outcome of one check over all its targets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    pub expected: usize,
    pub healthy: usize,
    /// How many more may be other than healthy. `None` once too many are: nothing is remediated.
    pub headroom: Option<usize>,
}

impl CheckSpec {
    /// `node` holds the conditions of the Machine's Node, if that exists.
    pub fn judge(&self, machine: &Member, node: Option<&[NodeCondition]>, now: Time) -> Verdict {
        if machine.meta.deleted.is_some() {
            return Verdict::Absent;
        }
        if machine.failed {
            return Verdict::Unhealthy(Symptom::Failed);
        }
        if machine.node.is_none() {
            return match self.startup.map(|timeout| machine.progressed + timeout) {
                Some(due) if due <= now => Verdict::Unhealthy(Symptom::NeverJoined),
                due => Verdict::Booting(due),
            };
        }
        let Some(conditions) = node else {
            return Verdict::Unhealthy(Symptom::NodeGone);
        };
        let timers = self.rules.iter().filter_map(|rule| {
            let fits = |it: &&NodeCondition| *it.kind == rule.kind && *it.status == rule.status;
            let since = conditions
                .iter()
                .find(fits)?
                .since
                .unwrap_or(machine.progressed);
            Some((rule, since + rule.timeout))
        });
        match timers.min_by_key(|(_, due)| *due) {
            Some((rule, due)) if due <= now => Verdict::Unhealthy(Symptom::Condition(rule.clone())),
            Some((rule, due)) => Verdict::Ailing(Symptom::Condition(rule.clone()), due),
            None if machine.in_repair => Verdict::Absent,
            None => Verdict::Healthy,
        }
    }

    /// `None` if nothing would replace the Machine once it was deleted.
    pub fn remedy_for(&self, machine: &Member) -> Option<&Remedy> {
        match &self.remedy {
            Remedy::Request(_) => Some(&self.remedy),
            Remedy::HandOver if !machine.failed => Some(&self.remedy),
            _ => machine.controller.as_ref().map(|_| &Remedy::Delete),
        }
    }

    /// How long Nodes get to come back once most of a partition has healed.
    pub fn calm(&self) -> Duration {
        self.rules
            .iter()
            .map(|rule| rule.timeout)
            .max()
            .unwrap_or_default()
    }

    /// Whatever is not healthy counts against the limit, booting Machines too.
    pub fn census(&self, expected: usize, healthy: usize) -> Census {
        let limit = match self.max_unhealthy {
            MaxUnhealthy::Count(count) => count as usize,
            MaxUnhealthy::Percent(percent) => expected.saturating_mul(percent as usize) / 100,
        };
        let headroom = limit.checked_sub(expected.saturating_sub(healthy));
        Census {
            expected,
            healthy,
            headroom,
        }
    }
}

/// Whether replacing this suspect cannot be a mistake of drover's: it never had a VM, or the cloud
/// is taking its spot VM back. A spot Node that is only silent may be cut off like any other.
pub fn is_exempt(machine: &Member, node: Option<&[NodeCondition]>) -> bool {
    let is_notice = |it: &NodeCondition| it.kind == "Terminating" && it.status == "True";
    let is_going = node.is_some_and(|node| node.iter().any(is_notice));
    machine.vm == VmState::Never || (machine.spot && (machine.vm == VmState::Down || is_going))
}

impl Verdict {
    pub fn changes_at(&self) -> Option<Time> {
        match self {
            Self::Booting(due) => *due,
            Self::Ailing(_, due) => Some(*due),
            Self::Healthy | Self::Absent | Self::Unhealthy(_) => None,
        }
    }

    /// With one, the Machine is a suspect to the brake. Booting is none: sets grow all the time.
    pub fn symptom(&self) -> Option<&Symptom> {
        match self {
            Self::Ailing(symptom, _) | Self::Unhealthy(symptom) => Some(symptom),
            Self::Healthy | Self::Absent | Self::Booting(_) => None,
        }
    }
}

impl fmt::Display for Symptom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed => f.write_str("it has failed"),
            Self::NodeGone => f.write_str("its Node is gone"),
            Self::NeverJoined => f.write_str("no Node joined within the start-up timeout"),
            Self::Condition(rule) => write!(f, "its Node has {}={}", rule.kind, rule.status),
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::super::member::samples::{at, deleting, member, ready};
    use super::*;

    pub fn check(max_unhealthy: MaxUnhealthy) -> CheckSpec {
        CheckSpec {
            selector: Selector::default(),
            rules: vec![Rule {
                kind: "Ready".into(),
                status: "Unknown".into(),
                timeout: Duration::from_secs(300),
            }],
            startup: Some(Duration::from_secs(600)),
            max_unhealthy,
            remedy: Remedy::Delete,
        }
    }

    #[test]
    fn each_symptom_makes_a_machine_unhealthy_at_its_time() {
        let check = check(MaxUnhealthy::Percent(100));
        let (running, silent) = (member("m"), [ready("Unknown", 100)]);
        let symptom = Symptom::Condition(check.rules[0].clone());
        let judge = |machine: &Member, node, second| check.judge(machine, node, at(second));
        assert_eq!(
            judge(&running, Some(&silent), 399),
            Verdict::Ailing(symptom.clone(), at(400))
        );
        assert_eq!(
            judge(&running, Some(&silent), 400),
            Verdict::Unhealthy(symptom)
        );
        assert_eq!(judge(&running, Some(&[]), 9999), Verdict::Healthy);
        assert_eq!(
            judge(&running, None, 0),
            Verdict::Unhealthy(Symptom::NodeGone)
        );

        let booting = Member {
            node: None,
            progressed: at(50),
            ..member("m")
        };
        assert_eq!(judge(&booting, None, 649), Verdict::Booting(Some(at(650))));
        assert_eq!(
            judge(&booting, None, 650),
            Verdict::Unhealthy(Symptom::NeverJoined)
        );
        let failed = Member {
            failed: true,
            ..member("m")
        };
        assert_eq!(
            judge(&failed, Some(&[]), 0),
            Verdict::Unhealthy(Symptom::Failed)
        );
        assert_eq!(judge(&deleting(failed), None, 0), Verdict::Absent);
    }

    #[test]
    fn only_a_machine_without_a_vm_or_a_spot_vm_on_its_way_out_is_exempt() {
        let notice = NodeCondition {
            kind: "Terminating".into(),
            ..ready("True", 0)
        };
        let (silent, notified) = ([ready("Unknown", 0)], [notice]);
        for (vm, spot, node, exempt) in [
            (VmState::Never, false, None, true),
            (VmState::Up, true, Some(&notified[..]), true),
            (VmState::Up, true, None, false),
            (VmState::Down, true, Some(&silent), true),
            (VmState::Up, true, Some(&silent), false),
            (VmState::Up, false, Some(&notified), false),
            (VmState::Down, false, None, false),
        ] {
            let machine = Member {
                vm,
                spot,
                ..member("m")
            };
            assert_eq!(is_exempt(&machine, node), exempt, "{vm:?} {spot} {node:?}");
        }
    }

    #[test]
    fn a_percentage_rounds_down() {
        let headroom = |limit, healthy| check(limit).census(9, healthy).headroom;
        assert_eq!(headroom(MaxUnhealthy::Percent(40), 6), Some(0));
        assert_eq!(headroom(MaxUnhealthy::Percent(40), 5), None);
        assert_eq!(headroom(MaxUnhealthy::Count(0), 8), None);
        assert_eq!(headroom(MaxUnhealthy::Count(2), 9), Some(2));
    }

    #[test]
    fn a_verdict_stands_until_the_time_that_it_names() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..2000 {
            let mut check = check(MaxUnhealthy::Count(1));
            check.startup.take_if(|_| random.bool());
            let mut machine = Member {
                progressed: at(random.u64(..900)),
                ..member("m")
            };
            machine.node.take_if(|_| random.bool());
            let node = [ready(
                random.choice(["True", "Unknown"]).unwrap(),
                random.u64(..900),
            )];
            let judge = |now| check.judge(&machine, Some(&node), now);
            let now = at(random.u64(..1000));
            let (verdict, later) = (judge(now), now + Duration::from_secs(random.u64(..1000)));
            match verdict.changes_at() {
                Some(due) if due <= later => assert!(matches!(judge(later), Verdict::Unhealthy(_))),
                _ => assert_eq!(judge(later), verdict),
            }
        }
    }
}
