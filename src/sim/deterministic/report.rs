//! What a simulation found.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    NoWrongDelete,
    NoLeak,
    NoDuplicate,
    Drains,
    NoWrongFailure,
    Ready,
    NoLostEdit,
    HandsOff,
    Brake,
    MaxSurge,
    MaxUnavailable,
    Drift,
    InstanceType,
    OneLeader,
    Limits,
    Converges,
    NoCrash,
}

impl Promise {
    pub(super) fn broken(self, detail: String) -> Breach {
        Breach {
            promise: self,
            detail,
        }
    }

    pub(super) fn is_broken_if(self, is_broken: bool, detail: impl FnOnce() -> String) -> Verdict {
        match is_broken {
            true => Err(self.broken(detail())),
            false => Ok(()),
        }
    }
}

pub type Verdict = Result<(), Breach>;

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("{promise:?}: {detail}")]
pub struct Breach {
    pub promise: Promise,
    pub detail: String,
}

/// What happened, in one history or summed over many.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub seeds: u64,
    /// The changes and requests that were judged.
    pub steps: u64,
    pub machines: u64,
    pub vms: u64,
    pub crashes: u64,
    pub faults: u64,
    pub simulated: Duration,
}

impl Counts {
    pub fn add(&mut self, more: Self) {
        self.seeds += more.seeds;
        self.steps += more.steps;
        self.machines += more.machines;
        self.vms += more.vms;
        self.crashes += more.crashes;
        self.faults += more.faults;
        self.simulated += more.simulated;
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    pub counts: Counts,
    /// A history ends at its first.
    pub breach: Option<Breach>,
}
