//! What a seed decides in advance. Each takes only some of the troubles, because a world in which
//! everything goes wrong at once never gets far enough to meet the rare cases.

use std::time::Duration;

use crate::api::Policy;
use crate::model::{Backoff, Limits, RateLimit};
use crate::sim::fleet::{Api, Cloud, pairs};
use crate::sim::simulator::descriptor::Behaviour;

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// The longest that a message to or from the API server is under way.
pub const API_DELAY: Duration = seconds(5);
/// How long a write or a live read vouches for an object.
pub const CONFIRMATION: Duration = seconds(10);
/// A create may take effect this late, and its VM show as late again. Both fit in the lag window.
pub const CLOUD_DELAY: Duration = seconds(25);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Create,
    Delete,
    /// Another controller adds a finalizer of its own.
    Edit,
    Copy,
    /// The spec comes to name another region or zone.
    Relocate,
    /// The spec becomes invalid, to drover or to the cloud.
    Spoil,
    /// The intent and the providerID are removed, as by `kubectl replace`.
    Strip,
    /// The object is restored from a backup, and so has a new UID.
    Restore,
    Pause,
    /// The Machine is deleted while the cloud is away, and then paused while the watch is stalled.
    PauseUnseen,
    /// A Machine that a Go controller left in the middle of its create.
    Inherit,
    /// A Machine whose name another cluster's VM has.
    Namesake,
    RotateKey,
    /// The key becomes another account's, or this one's again.
    SwapKey,
    RemoveKey,
    LoseVm,
    LoseAllVms,
    StopVm,
    /// The cloud carries out a create twice.
    Twin,
    Partition,
    /// For a while the cloud throttles, refuses the key, has no stock or does not answer.
    CloudOutage,
    ApiOutage,
    StallWatch,
    RewindWatch,
    Crash,
    Panic,
    /// The operator puts creates or deletes on hold.
    Hold,
}

use Trouble::*;

const OPTIONAL: [Trouble; 25] = [
    Edit,
    Copy,
    Relocate,
    Spoil,
    Strip,
    Restore,
    Pause,
    PauseUnseen,
    Inherit,
    Namesake,
    RotateKey,
    SwapKey,
    RemoveKey,
    LoseVm,
    LoseAllVms,
    StopVm,
    Twin,
    Partition,
    CloudOutage,
    ApiOutage,
    StallWatch,
    RewindWatch,
    Crash,
    Panic,
    Hold,
];

/// With no intent, nothing says where a VM was asked for, and no controller could find it after
/// a move. So no seed has both kinds.
const FORGETTING: [Trouble; 3] = [Strip, Restore, Inherit];
const MOVING: [Trouble; 2] = [Relocate, SwapKey];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Sabotage {
    /// Rule 1: the write of the finalizer and the intent is acknowledged, and not stored
    UnstoredIntent,
    /// Rule 1: each send of a create has a token of its own
    FreshTokens,
    /// Rule 2: a Machine's looks by name never find a VM that drover did not make
    NoLook,
    /// Rule 3: a call with no reply is reported as not carried out
    SilenceIsRefusal,
    /// Rule 4: looks by ID are answered from a sweep
    SweepProvesAbsence,
    /// Rule 4: every key passes for one of the VM's account
    AnyAccount,
    /// Rule 5: requests go to where the spec now points
    SpecOutranks,
    /// Rule 6: every VM that a Machine sees seems to carry its UID
    IgnoreTags,
    /// Rule 7: throttling is taken for an invalid request, as its HTTP status suggests
    ErrorsByStatus,
    /// Rule 8: writes are not conditional on a version
    BlindWrites,
    /// Rule 9: queued requests are not withdrawn
    NoWithdrawal,
    /// Rule 9: what the watch shows passes for a live read
    NoConfirmation,
    /// Rule 10: the brake consents to everything
    NoBrake,
}

#[derive(Debug)]
pub struct Plan {
    pub seed: u64,
    pub api: Api,
    pub cloud: Cloud,
    pub sabotage: Option<Sabotage>,
    pub troubles: Vec<Trouble>,
    /// The share of calls, and of requests, that go wrong.
    pub cloud_faults: f64,
    pub api_faults: f64,
    /// The chance of a crash after each step.
    pub crashes: f64,
    /// The chance that a write or a mutation brings trouble on its Machine at once.
    pub ambushes: f64,
    pub read_lag: Duration,
    pub watch_lag: Duration,
    pub tokens_expire: bool,
    pub limits: Limits,
}

impl Plan {
    pub fn behaviour(&self) -> &'static Behaviour {
        &self.cloud.descriptor().behaviour
    }

    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut dice = Dice::new(!seed);
        let pairs = pairs();
        let pair = pairs.get((seed % pairs.len() as u64) as usize).copied();
        let (api, cloud) = pair.unwrap_or((Api::Openshift, Cloud::default()));
        let left_out: &[_] = if dice.chance(0.5) {
            &FORGETTING
        } else {
            &MOVING
        };
        let optional = OPTIONAL.into_iter().filter(|each| !left_out.contains(each));
        let chosen = optional.filter(|_| dice.chance(0.35));
        let troubles = [Create, Delete].into_iter().chain(chosen).collect();
        Self {
            seed,
            api,
            cloud,
            sabotage,
            troubles,
            cloud_faults: dice.one_of([0.0, 0.1, 0.3, 0.5]),
            api_faults: dice.one_of([0.0, 0.05, 0.3]),
            crashes: dice.one_of([0.0, 0.002, 0.01]),
            ambushes: dice.one_of([0.05, 0.2]),
            read_lag: dice.one_of([Duration::ZERO, seconds(3), CLOUD_DELAY, CLOUD_DELAY]),
            watch_lag: dice.one_of([Duration::ZERO, seconds(1), seconds(10)]),
            tokens_expire: dice.chance(0.5),
            limits: Limits {
                overall: RateLimit {
                    per_second: dice.one_of([1.0, 20.0]),
                    burst: dice.one_of([1, 5]),
                },
                max_in_flight: dice.one_of([2, 64]),
                ..Limits::default()
            },
        }
    }
}

/// The defaults with their long waits shortened, as a step costs the same whenever it is taken.
pub fn policy() -> Policy {
    let mut policy = Policy::default();
    let timeouts = &mut policy.timeouts;
    timeouts.refresh_period = seconds(20);
    timeouts.lag_window = seconds(60);
    timeouts.boot = seconds(45);
    timeouts.stop = seconds(40);
    timeouts.cloud_call = seconds(10);
    timeouts.retry = Backoff {
        min: seconds(1),
        max: seconds(20),
    };
    policy.drain.retry = timeouts.retry;
    policy.brake.window = seconds(300);
    policy.gardener.creation_timeout = seconds(180);
    policy.gardener.health_timeout = seconds(60);
    policy
}

/// The only source of chance.
pub struct Dice(fastrand::Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.0.f64() < probability
    }

    pub fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.0.f64())
    }

    pub fn pick<T>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        let mut choices = Vec::from_iter(choices);
        // Drawn as a u32, so that a seed means the same on every word size.
        let count = u32::try_from(choices.len())
            .ok()
            .filter(|count| *count > 0)?;
        Some(choices.swap_remove(self.0.u32(..count) as usize))
    }

    pub fn one_of<T: Default, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.pick(choices).unwrap_or_default()
    }
}
