//! What a simulation found.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    NoWrongDelete,
    NoLeak,
    NoDuplicate,
    NoWrongFailure,
    NoLostEdit,
    HandsOff,
    Brake,
    Limits,
    Converges,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Breach {
    pub seed: u64,
    pub promise: Promise,
    pub detail: String,
}

/// What happened, summed over seeds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub seeds: u64,
    pub steps: u64,
    pub machines: u64,
    pub vms: u64,
    pub crashes: u64,
    pub faults: u64,
}

#[derive(Debug, Default, PartialEq)]
pub struct Report {
    pub counts: Counts,
    /// At most one for a seed, which ends there.
    pub breaches: Vec<Breach>,
}

impl Report {
    pub(super) fn add(&mut self, other: Self) {
        let (sum, more) = (&mut self.counts, other.counts);
        sum.seeds += more.seeds;
        sum.steps += more.steps;
        sum.machines += more.machines;
        sum.vms += more.vms;
        sum.crashes += more.crashes;
        sum.faults += more.faults;
        self.breaches.extend(other.breaches);
    }
}

/// Takes each line of a seed's story.
pub type Tracer = Box<dyn FnMut(String)>;
