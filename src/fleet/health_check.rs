//! Which Machines are unhealthy, and whether so few are that they may be remediated.

use std::time::Duration;

use serde::Deserialize;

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
    pub remediation: Remediation,
}

/// A Node condition, and how long it may last.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub kind: Text,
    pub status: Text,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Remediation {
    Delete,
    /// Annotate the Machine for an outside controller.
    Annotate,
    /// Make a request for an outside controller from this template.
    Request(Template),
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Template {
    pub api_version: Text,
    pub kind: Text,
    pub name: Text,
}

impl Template {
    /// Empty unless the template's own kind is that with `Template` added.
    pub fn request_kind(&self) -> &str {
        self.kind.strip_suffix("Template").unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxUnhealthy {
    Count(u32),
    Percent(u32),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Healthy,
    /// Being deleted, or well again but still in an outside controller's hands.
    Neither,
    /// No Node yet. Unhealthy at this time, if ever.
    Booting(Option<Time>),
    /// Unhealthy at this time, unless the reason passes.
    Degraded(Reason, Time),
    Unhealthy(Reason),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Reason {
    #[error("it has failed")]
    Failed,
    #[error("its Node is gone")]
    NodeGone,
    #[error("no Node joined within the start-up timeout")]
    NeverJoined,
    #[error("its Node has {}={}", .0.kind, .0.status)]
    Condition(Rule),
}

/// The outcome of one check over all its targets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub expected: usize,
    pub healthy: usize,
    /// How many more may be other than healthy. `None` once too many are: nothing is remediated.
    pub headroom: Option<usize>,
}

impl CheckSpec {
    /// `node` holds the conditions of the Machine's Node, if that exists.
    pub fn assess(&self, machine: &Member, node: Option<&[NodeCondition]>, now: Time) -> Health {
        if machine.meta.deleted.is_some() {
            return Health::Neither;
        }
        if let Some(due) = machine.retry_at().filter(|due| now < *due) {
            return Health::Booting(Some(due));
        }
        if machine.failed {
            return Health::Unhealthy(Reason::Failed);
        }
        if machine.node.is_none() {
            // Its Node may be well, as none is linked until the cloud has shown the VM.
            if machine.unseen && machine.vm != VmState::Never {
                return Health::Booting(None);
            }
            return match self.startup.map(|timeout| machine.progressed + timeout) {
                Some(due) if due <= now => Health::Unhealthy(Reason::NeverJoined),
                due => Health::Booting(due),
            };
        }
        let Some(conditions) = node else {
            return Health::Unhealthy(Reason::NodeGone);
        };
        let timers = self.rules.iter().filter_map(|rule| {
            let fits = |it: &&NodeCondition| *it.kind == rule.kind && *it.status == rule.status;
            let since = conditions.iter().find(fits)?.since;
            Some((rule, since.unwrap_or(machine.progressed) + rule.timeout))
        });
        match timers.min_by_key(|(_, due)| *due) {
            Some((rule, due)) if due <= now => Health::Unhealthy(Reason::Condition(rule.clone())),
            Some((rule, due)) => Health::Degraded(Reason::Condition(rule.clone()), due),
            None if machine.in_repair => Health::Neither,
            None => Health::Healthy,
        }
    }

    /// `None` if nothing would replace the Machine once it was deleted.
    pub fn remediation_of(&self, machine: &Member) -> Option<&Remediation> {
        match &self.remediation {
            Remediation::Request(_) => Some(&self.remediation),
            Remediation::Annotate if !machine.failed => Some(&self.remediation),
            _ => machine.controller.as_ref().map(|_| &Remediation::Delete),
        }
    }

    /// How long Nodes get to come back once most of a partition has healed.
    pub fn calm(&self) -> Duration {
        let timeouts = self.rules.iter().map(|rule| rule.timeout);
        timeouts.max().unwrap_or_default()
    }

    /// Whatever is not healthy counts against the limit, booting Machines too.
    pub fn counts(&self, expected: usize, healthy: usize) -> Counts {
        let limit = match self.max_unhealthy {
            MaxUnhealthy::Count(count) => count as usize,
            MaxUnhealthy::Percent(percent) => expected.saturating_mul(percent as usize) / 100,
        };
        Counts {
            expected,
            healthy,
            headroom: limit.checked_sub(expected.saturating_sub(healthy)),
        }
    }
}

/// Whether replacing this suspect cannot be a mistake of drover's: it never had a VM, or the cloud
/// is taking its spot VM back. A spot Node that is only silent may be cut off like any other.
pub fn is_exempt(machine: &Member, node: Option<&[NodeCondition]>) -> bool {
    machine.vm == VmState::Never
        || (machine.spot && machine.vm == VmState::Down)
        || has_notice(machine, node)
}

/// Whether its spot VM is about to be taken back, so that only a drain that begins now can end.
pub fn has_notice(machine: &Member, node: Option<&[NodeCondition]>) -> bool {
    let mut conditions = node.into_iter().flatten();
    machine.spot && conditions.any(NodeCondition::is_termination_notice)
}

impl Health {
    pub fn changes_at(&self) -> Option<Time> {
        match self {
            Self::Booting(due) => *due,
            Self::Degraded(_, due) => Some(*due),
            Self::Healthy | Self::Neither | Self::Unhealthy(_) => None,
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
            remediation: Remediation::Delete,
        }
    }

    #[test]
    fn a_machine_that_is_sold_out_is_left_for_an_autoscaler_to_see() {
        let (check, mut failed) = (check(MaxUnhealthy::Percent(100)), member("m"));
        (failed.failed, failed.sold_out, failed.progressed) = (true, true, at(0));
        let assess = |second| check.assess(&failed, None, at(second));
        assert_eq!(assess(299), Health::Booting(Some(at(300))));
        assert_eq!(assess(300), Health::Unhealthy(Reason::Failed));
    }

    #[test]
    fn each_reason_makes_a_machine_unhealthy_at_its_time() {
        let check = check(MaxUnhealthy::Percent(100));
        let (running, silent) = (member("m"), [ready("Unknown", 100)]);
        let reason = Reason::Condition(check.rules[0].clone());
        let assess = |machine: &Member, node, second| check.assess(machine, node, at(second));
        assert_eq!(
            assess(&running, Some(&silent), 399),
            Health::Degraded(reason.clone(), at(400))
        );
        assert_eq!(
            assess(&running, Some(&silent), 400),
            Health::Unhealthy(reason)
        );
        assert_eq!(assess(&running, Some(&[]), 9999), Health::Healthy);
        assert_eq!(
            assess(&running, None, 0),
            Health::Unhealthy(Reason::NodeGone)
        );

        let booting = Member {
            node: None,
            progressed: at(50),
            ..member("m")
        };
        assert_eq!(assess(&booting, None, 649), Health::Booting(Some(at(650))));
        assert_eq!(
            assess(&booting, None, 650),
            Health::Unhealthy(Reason::NeverJoined)
        );
        let unseen = Member {
            unseen: true,
            ..booting
        };
        assert_eq!(assess(&unseen, None, 9999), Health::Booting(None));
        let failed = Member {
            failed: true,
            ..member("m")
        };
        assert_eq!(
            assess(&failed, Some(&[]), 0),
            Health::Unhealthy(Reason::Failed)
        );
        assert_eq!(assess(&deleting(failed), None, 0), Health::Neither);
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
        let headroom = |limit, healthy| check(limit).counts(9, healthy).headroom;
        assert_eq!(headroom(MaxUnhealthy::Percent(40), 6), Some(0));
        assert_eq!(headroom(MaxUnhealthy::Percent(40), 5), None);
        assert_eq!(headroom(MaxUnhealthy::Count(0), 8), None);
        assert_eq!(headroom(MaxUnhealthy::Count(2), 9), Some(2));
    }

    #[test]
    fn an_assessment_stands_until_the_time_that_it_names() {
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
            let assess = |now| check.assess(&machine, Some(&node), now);
            let now = at(random.u64(..1000));
            let (health, later) = (assess(now), now + Duration::from_secs(random.u64(..1000)));
            match health.changes_at() {
                Some(due) if due <= later => assert!(matches!(assess(later), Health::Unhealthy(_))),
                _ => assert_eq!(assess(later), health),
            }
        }
    }
}
