//! One pass of a drain: which pods to evict, which to wait for, and what to tell the Machine.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::object::ROUNDING;
use super::{Node, NodeRef};
use crate::model::{Meta, ObjectKey, Sabotage, Text, Time};

/// The grace period on an unreachable Node, whose kubelet will never confirm that a pod has ended.
const UNREACHABLE_GRACE: Duration = Duration::from_secs(1);
/// How long past its grace period a pod is waited for, if no kubelet is left to report on it.
const SLACK: Duration = Duration::from_secs(10);
/// The same on a Ready Node, whose kubelet has killed the pod and may still be unmounting.
const STUCK: Duration = Duration::from_mins(10);
/// How many passes may find new pods to wait for. Later pods are only evicted.
const WAVES: u32 = 4;
/// How many pods a message names.
const NAMED: usize = 3;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub meta: Meta,
    /// A DaemonSet's or a mirror pod, which would only come back.
    pub bound_to_node: bool,
    /// Its phase is `Succeeded` or `Failed`.
    pub finished: bool,
    /// Its own grace period, if it has been deleted with none and only finalizers keep it.
    pub waived_grace: Option<Duration>,
    /// What it shares with its replacements: a hash of its controller, or else of its labels.
    pub workload: u64,
    pub has_claims: bool,
}

/// What one pass leaves for the next. A restart loses it, and so only asks more of the drain.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DrainState {
    pub node: NodeRef,
    /// Only ask whether the budgets would let each pod go.
    pub dry_run: bool,
    /// The UIDs of the pods whose end is waited for.
    awaited: BTreeSet<Text>,
    waves: u32,
    /// When a pod of each workload was first evicted.
    evicted: BTreeMap<u64, Time>,
    /// An earlier pass has cordoned the Node, or found it so.
    pub has_cordoned: bool,
    /// A pod has returned. It is left only by a later pass, which makes sure of the cordon.
    pub saw_return: bool,
    /// When the wait for a terminating pod next runs out.
    pub due: Option<Time>,
    /// Pods that the latest pass left because they came late, had returned or never ended.
    pub left: Vec<ObjectKey>,
    /// Set only by [`Sabotage::LatePodsStay`].
    pub spares_after: Option<Time>,
}

#[derive(Debug, PartialEq)]
pub struct DrainPlan {
    pub evict: Vec<Pod>,
    pub grace: Option<Duration>,
    /// The pods that must end first.
    awaited: Vec<ObjectKey>,
    /// The report once they have.
    end: DrainReport,
}

/// An eviction that the API server refused.
#[derive(Debug)]
pub struct Refused {
    pub pod: ObjectKey,
    pub reason: String,
    /// A budget refused, and may well allow it later.
    pub is_wait: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DrainReport {
    Empty,
    /// The pods have left a Ready Node, and volumes have not. Pods that stay may be using them.
    Detaching {
        may_stay: bool,
    },
    /// Every pod is on its way out. The text names them.
    Leaving(String),
    Blocked(String),
    /// As `Blocked`, but by a fault and not by an ordinary wait.
    Failed(String),
    /// The Node was left untouched, as it is not its turn.
    NotBegun(String),
}

impl DrainReport {
    pub fn called_off() -> Self {
        Self::NotBegun("the drain was called off".to_owned())
    }

    pub fn node_changed() -> Self {
        Self::NotBegun("the Node has changed".to_owned())
    }
}

impl Pod {
    /// When a terminating pod is given up on.
    fn overdue_at(&self, node: &Node) -> Option<Time> {
        // That is when the grace period ends.
        let deleted = self.meta.deleted?;
        Some(match self.waived_grace {
            _ if node.is_unreachable() => Time::EPOCH,
            _ if Sabotage::FinishedPodsBlock.is_on() && self.finished => return None,
            _ if Sabotage::StuckPodsBlock.is_on() => return None,
            Some(grace) => deleted + grace + SLACK,
            None if node.is_ready() => deleted + STUCK,
            None => deleted + SLACK,
        })
    }
}

impl DrainState {
    pub fn new(node: NodeRef, dry_run: bool) -> Self {
        Self {
            node,
            dry_run,
            ..Self::default()
        }
    }

    /// Forgets what the passes so far have found.
    pub fn begin_again(&mut self) {
        *self = Self {
            spares_after: self.spares_after,
            ..Self::new(self.node.clone(), self.dry_run)
        };
    }

    pub fn note_eviction(&mut self, pod: &Pod, now: Time) {
        self.evicted.entry(pod.workload).or_insert(now);
    }

    /// It replaces a pod that was evicted, in spite of the cordon. Evicting it would bring the next.
    fn has_returned(&self, pod: &Pod) -> bool {
        let evicted = self
            .evicted
            .get(&pod.workload)
            .or(self.spares_after.as_ref());
        !self.awaited.contains(&pod.meta.uid)
            && evicted.is_some_and(|evicted| pod.meta.created + ROUNDING > *evicted)
    }

    pub fn plan(&mut self, mut pods: Vec<Pod>, node: &Node, now: Time) -> DrainPlan {
        pods.retain(|pod| !pod.finished || Sabotage::FinishedPodsBlock.is_on());
        pods.sort_by(|one, other| one.meta.key.cmp(&other.meta.key));
        let (staying, movable): (Vec<_>, Vec<_>) =
            (pods.into_iter()).partition(|pod| pod.bound_to_node || self.has_returned(pod));
        if self.waves < WAVES && !self.dry_run {
            let before = self.awaited.len();
            self.awaited
                .extend(movable.iter().map(|pod| pod.meta.uid.clone()));
            self.waves += u32::from(self.awaited.len() > before);
        }
        let (overdue, awaited): (Vec<_>, Vec<_>) = (movable.iter())
            .filter(|pod| self.awaited.contains(&pod.meta.uid))
            .partition(|pod| pod.overdue_at(node).is_some_and(|at| at <= now));
        self.due = awaited.iter().filter_map(|pod| pod.overdue_at(node)).min();
        let keys = |pods: &[&Pod]| Vec::from_iter(pods.iter().map(|pod| pod.meta.key.clone()));
        let returned = Vec::from_iter(staying.iter().filter(|pod| !pod.bound_to_node));
        let mut awaited = keys(&awaited);
        if !returned.is_empty() && !std::mem::replace(&mut self.saw_return, true) {
            awaited.extend(keys(&returned));
        }
        self.left = keys(&returned);
        self.left
            .extend(keys(&overdue).into_iter().filter(|_| node.is_ready()));
        let evict = Vec::from_iter(movable.into_iter().filter(|pod| pod.meta.deleted.is_none()));
        let end = if self.dry_run {
            self.left = Vec::from_iter(evict.iter().map(|pod| pod.meta.key.clone()));
            // A dry run uses up no allowance, so it can speak for one pod only.
            match evict.len() > 1 {
                true => DrainReport::Blocked(format!("pods have come: {}", name_pods(&self.left))),
                false => DrainReport::Empty,
            }
        } else if node.has_volumes && node.is_ready() && !Sabotage::NoVolumeWait.is_on() {
            DrainReport::Detaching {
                may_stay: staying.iter().any(|pod| pod.has_claims),
            }
        } else {
            DrainReport::Empty
        };
        DrainPlan {
            evict,
            grace: node.is_unreachable().then_some(UNREACHABLE_GRACE),
            awaited,
            end,
        }
    }
}

impl DrainPlan {
    /// Whether this pass may be the last to look for pods.
    pub fn awaits_none(&self) -> bool {
        self.awaited.is_empty()
    }

    pub fn report(&self, refused: &[Refused]) -> DrainReport {
        // Faults come first, as only a few are named.
        let (waits, faults): (Vec<_>, Vec<_>) = refused.iter().partition(|it| it.is_wait);
        let each = (faults.iter().chain(&waits))
            .map(|it| format!("pod {} cannot be evicted: {}", it.pod, it.reason));
        let refusals = first_few(each.collect(), "; ");
        if !faults.is_empty() {
            return DrainReport::Failed(refusals);
        } else if !waits.is_empty() {
            return DrainReport::Blocked(refusals);
        }
        match self.awaited.as_slice() {
            [] => self.end.clone(),
            pods => DrainReport::Leaving(format!(
                "waiting for pods to terminate: {}",
                name_pods(pods)
            )),
        }
    }
}

pub fn name_pods(pods: &[ObjectKey]) -> String {
    first_few(pods.iter().map(ObjectKey::to_string).collect(), ", ")
}

fn first_few(mut items: Vec<String>, separator: &str) -> String {
    if items.len() > NAMED {
        items.truncate(NAMED);
        items.push("and more".to_owned());
    }
    items.join(separator)
}
