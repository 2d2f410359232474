//! The one kube_request that a Machine may have open, and the pause after one that failed.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::{At, Patch};
use crate::api::{KubeRequest, World};
use crate::model::Time;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Token,
    Write,
    Drain,
}

#[derive(Default)]
pub struct KubeRequests {
    open: Option<Purpose>,
    /// A hash of the last write.
    written: Option<u64>,
    failure: Option<Box<Failure>>,
}

struct Failure {
    reason: String,
    count: u32,
    retry_at: Time,
}

impl KubeRequests {
    pub fn is_idle(&self) -> bool {
        self.open.is_none()
    }

    /// Whether the next may go now. If not, the reconciler is woken when it may.
    pub fn is_ready(&self, draft: &mut Patch<'_>) -> bool {
        let pause = self.failure.as_ref().map(|failure| failure.retry_at);
        self.is_idle() && pause.is_none_or(|until| draft.has_passed(until))
    }

    pub fn send(&mut self, purpose: Purpose, kube_request: KubeRequest, draft: &mut Patch<'_>) {
        self.open = Some(purpose);
        draft.step.kube_request = Some(kube_request);
    }

    /// A write is sent once for each version of its object. The watch brings the next version,
    /// after a success as after a conflict.
    pub fn write(&mut self, kube_request: KubeRequest, draft: &mut Patch<'_>) {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(format!("{kube_request:?}"));
        if self.is_ready(draft) && self.written.replace(hash) != Some(hash) {
            self.send(Purpose::Write, kube_request, draft);
        }
    }

    pub fn close(&mut self) -> Option<Purpose> {
        self.open.take()
    }

    pub fn record<W: World>(&mut self, outcome: Result<(), String>, at: &At<'_, W>) {
        let count = self.failures().saturating_add(1);
        self.failure = outcome.err().map(|reason| {
            self.written = None;
            let retry_at = at.now + at.policy.timeouts.retry.spread(count, &at.machine.meta.uid);
            Box::new(Failure {
                reason,
                count,
                retry_at,
            })
        });
    }

    /// Nothing is left to do, so the last write may be needed afresh and no failure stands.
    pub fn rest(&mut self) {
        (self.written, self.failure) = (None, None);
    }

    pub fn failures(&self) -> u32 {
        self.failure.as_ref().map_or(0, |failure| failure.count)
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.as_ref().map(|failure| failure.reason.as_str())
    }
}
