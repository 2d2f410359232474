//! One pass of a drain: which pods to evict, which to wait for, and what to tell the Machine.

use std::time::Duration;

use crate::model::{Meta, ObjectKey, Time};

/// The grace period on an unreachable Node, whose kubelet will never confirm that a pod has ended.
const UNREACHABLE_GRACE: Duration = Duration::from_secs(1);
/// How many pods a message names.
const NAMED: usize = 3;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub meta: Meta,
    /// A DaemonSet's or a mirror pod, which would only come back.
    pub bound_to_node: bool,
    pub tolerates_cordon: bool,
}

#[derive(Debug, PartialEq)]
pub struct DrainPlan {
    pub evict: Vec<Pod>,
    pub grace: Option<Duration>,
    /// Already terminating.
    leaving: Vec<ObjectKey>,
}

/// An eviction that the API server refused.
#[derive(Debug)]
pub struct Refused {
    pub pod: ObjectKey,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DrainReport {
    Empty,
    /// Every pod is on its way out. The text names them.
    Leaving(String),
    Blocked(String),
    /// The Node was left untouched, as it is not its turn.
    NotBegun(String),
}

impl DrainReport {
    pub fn called_off() -> Self {
        Self::NotBegun("the drain was called off".to_owned())
    }
}

impl DrainPlan {
    /// `deleted` is when the Machine was.
    pub fn new(mut pods: Vec<Pod>, unreachable: bool, deleted: Time) -> Self {
        // Evicting a pod that came in spite of the cordon would only bring the next.
        let came_back = |pod: &Pod| pod.tolerates_cordon && pod.meta.created > deleted;
        pods.retain(|pod| !pod.bound_to_node && !came_back(pod));
        pods.sort_by(|one, other| one.meta.key.cmp(&other.meta.key));
        let (terminating, evict): (Vec<_>, Vec<_>) =
            pods.into_iter().partition(|pod| pod.meta.deleted.is_some());
        let awaited = terminating.into_iter().filter(|_| !unreachable);
        Self {
            evict,
            grace: unreachable.then_some(UNREACHABLE_GRACE),
            leaving: awaited.map(|pod| pod.meta.key).collect(),
        }
    }

    /// Only a pass that finds nothing to do ends the drain, so a pod that arrived late is seen.
    pub fn report(&self, refused: &[Refused]) -> DrainReport {
        if !refused.is_empty() {
            let each = refused
                .iter()
                .map(|Refused { pod, reason }| format!("pod {pod} cannot be evicted: {reason}"));
            return DrainReport::Blocked(first_few(each.collect(), "; "));
        }
        let pods = self
            .leaving
            .iter()
            .chain(self.evict.iter().map(|pod| &pod.meta.key));
        match first_few(pods.map(ObjectKey::to_string).collect(), ", ").as_str() {
            "" => DrainReport::Empty,
            names => DrainReport::Leaving(format!("waiting for pods to terminate: {names}")),
        }
    }
}

fn first_few(mut items: Vec<String>, separator: &str) -> String {
    if items.len() > NAMED {
        items.truncate(NAMED);
        items.push("and more".to_owned());
    }
    items.join(separator)
}
