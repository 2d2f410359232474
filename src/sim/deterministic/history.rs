//! A history: what is done to one fleet and when, in a form that a person can read and edit.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toml::ser::ValueSerializer;

use crate::model::Sabotage;
use crate::sim::fleet::{self, Api, Cloud};
use crate::sim::simulator::Descriptor;
use crate::sim::{Error, Result};

/// No step begins or lasts beyond this.
pub const LONGEST_TROUBLE: Duration = Duration::from_mins(25);
/// A step waits no longer than this for drover's requests.
pub const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct History {
    /// Such as `openshift/<cloud>`.
    pub pair: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sabotage: Option<Sabotage>,
    /// Decides what the steps leave open: which calls a fault meets, names, and the order of tasks.
    pub chance: u32,
    /// It lasts at least this long, and longer if the fleet has not settled.
    pub minutes: u8,
    /// The minutes with no change after which a fleet is stuck, if not the longest that drover waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patience: Option<u8>,
    /// The most that a request takes, in milliseconds.
    pub api_latency: u16,
    pub cloud_latency: u16,
    /// The seconds that a VM takes to start, stop or go.
    pub vm_time: u16,
    /// Whether drover's rate limits are so low that they bind.
    pub low_rates: bool,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// Seconds from the start.
    pub at: u16,
    /// Then it waits until drover's requests have this often left or been answered.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub after: u16,
    #[serde(rename = "do")]
    pub action: Action,
    /// The seconds until it is undone, if it can be.
    #[serde(rename = "for", default, skip_serializing_if = "is_zero")]
    pub lasts: u16,
}

fn is_zero(number: &u16) -> bool {
    *number == 0
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Action {
    /// Makes a Machine of no pool.
    Create(Special),
    Scale {
        pool: u8,
        replicas: u8,
    },
    /// A pool's template names a missing image.
    BreakTemplate {
        pool: u8,
    },
    /// A set asks for rolling updates, from now on.
    Roll {
        pool: u8,
        surge: Bound,
        unavailable: Bound,
    },
    EditPool {
        pool: u8,
        how: PoolEdit,
    },
    /// A set, or Gardener's one class, lists these fallback types from now on.
    Fallbacks {
        pool: u8,
        types: Types,
    },
    /// Of the Machines that exist, newest first and counting round. So too in `Harm`.
    Edit {
        machine: u8,
        how: Edit,
    },
    Hold(Hold),
    /// Gardener stops its machine controller.
    Hibernate,
    Credentials(Credentials),
    /// Every Node that takes pods runs one of this kind.
    Pods(Pods),
    Harm {
        machine: u8,
        count: u8,
        how: Harm,
    },
    NodesJoinLate,
    CloudFaults {
        kind: Fault,
        percent: u8,
    },
    CloudDown,
    StockOut,
    SoldOut(Types),
    /// The cloud's reads miss a new VM for so long.
    ReadLag {
        seconds: u16,
    },
    /// Listings miss every VM, while a look by ID finds it.
    EmptyListings,
    /// Operations that begin meanwhile never end.
    StuckOperations,
    ApiFaults {
        kind: Fault,
        percent: u8,
    },
    /// From the API server.
    CutOff(Who),
    LateWatch {
        who: Who,
        of: Kind,
        seconds: u16,
    },
    RefuseWatch {
        of: Kind,
        and_list: bool,
    },
    /// Ends every watch, and expires its resourceVersion.
    Compact,
    /// Backs etcd up, and restores it when the step ends.
    Restore,
    Crash(Who),
    /// As SIGSTOP does.
    Freeze(Who),
    /// SIGTERM, and a start with a clock that is this many seconds ahead.
    Restart {
        who: Who,
        skew: i16,
    },
}

/// Declares an enum of plain values, with a list of them that cannot fall behind.
macro_rules! choices {
    ($(#[$doc:meta])* $name:ident { $(#[$about_first:meta])* $first:ident, $($(#[$about:meta])* $value:ident),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name { $(#[$about_first])* #[default] $first, $($(#[$about])* $value),+ }

        impl Choice for $name {
            const ALL: &[Self] = &[Self::$first, $(Self::$value),+];
        }
    };
}

pub trait Choice: Copy + Default + 'static {
    const ALL: &[Self];
}

choices! {
    Special {
        Plain,
        /// It joins a load balancer.
        Balanced,
        /// Its image does not exist.
        Invalid,
        /// A Go controller has made its VM, and not recorded that.
        HalfMade,
        /// A delete overtakes its finalizer.
        Overtaken,
    }
}

choices! {
    Edit {
        Delete,
        /// Without its finalizers.
        ForceDelete,
        /// Under another name, with the same providerID.
        Copy,
        AddFinalizer,
        PreDrainHook,
        PreTerminateHook,
        Pause,
        /// Its spec names another zone or region.
        Relocate,
        /// Its user data changes, and with that every create that is sent again.
        UserData,
        /// To go first when its set shrinks.
        Mark,
        ReleaseBrake,
        /// Gardener's drain is forced after five minutes.
        LimitDrain,
    }
}

choices! {
    /// The value of `max-surge` or `max-unavailable`.
    Bound { Unstated, Zero, One, Two, Third, Whole, Garbled }
}

choices! {
    /// Only `Pause` and `Promote` are undone. Only the types apply to Gardener's class.
    PoolEdit {
        LargerType,
        SmallerType,
        SampleType,
        /// As `drover rollout restart` does.
        Restart,
        /// Of a tag, a Node label and a taint, which need no new VM.
        Retag,
        /// Of its rollout.
        Pause,
        /// It asks for rolling updates no more.
        StopRolling,
        /// It gets the autoscaler's least and greatest size.
        Autoscale,
        /// As the autoscaler does: it marks that Machine, and lowers the replicas by one.
        DropNewest,
        DropOldest,
        /// Its oldest Machine is labelled as one of the control plane.
        Promote,
    }
}

choices! {
    /// Instance types, by how they compare with the samples' own.
    Types {
        Sample,
        Larger,
        Smaller,
        SampleAndLarger,
        LargerAndSmaller,
        All,
        /// The larger and one of another architecture, which spoils a list.
        WithArm,
        None,
    }
}

impl Types {
    pub fn on(self, cloud: &Descriptor) -> Vec<&'static str> {
        let (sample, [larger, smaller]) = (cloud.instance_type, cloud.other_types);
        match self {
            Self::Sample => vec![sample],
            Self::Larger => vec![larger],
            Self::Smaller => vec![smaller],
            Self::SampleAndLarger => vec![sample, larger],
            Self::LargerAndSmaller => vec![larger, smaller],
            Self::All => vec![sample, larger, smaller],
            Self::WithArm => vec![cloud.arm_type, larger],
            Self::None => Vec::new(),
        }
    }
}

choices! { Hold { Creates, Deletes, Remediation, All } }

choices! { Credentials { Broken, OfAnotherAccount } }

choices! {
    Pods {
        Plain,
        /// Their budget allows no eviction.
        Guarded,
        /// The same, and they start on cordoned Nodes too.
        Tolerating,
        /// Their volumes take half a minute to detach.
        WithVolumes,
        /// They have succeeded, and a finalizer keeps them for ever.
        Finished,
    }
}

choices! {
    Harm {
        /// The Node is `Ready=Unknown`.
        Partition,
        /// The Node is `Ready=False`, and its pods do not end.
        NotReady,
        /// The same, by turns.
        Flap,
        /// As `Partition`, for good.
        KillKubelet,
        /// As `NotReady`, for good.
        BreakNode,
        StopVm,
        RemoveVm,
        /// With the notice that a spot VM gets.
        TakeBackVm,
    }
}

choices! { Fault { Throttle, Error, LostReply, Hang, Repeat, UnknownCode } }

choices! { Who { Leader, Standby, Both } }

choices! { Kind { Machines, Nodes, Secrets } }

pub fn seconds(count: u16) -> Duration {
    Duration::from_secs(count.into())
}

pub fn pair_name((api, cloud): (Api, Cloud)) -> String {
    format!("{}/{cloud}", fleet::name(api))
}

impl History {
    pub fn parse(text: &str) -> Result<Self> {
        let history: Self = toml::from_str(text).map_err(|error| Error(error.to_string()))?;
        history.api_and_cloud()?;
        let is_late = |step: &&Step| seconds(step.at) >= LONGEST_TROUBLE;
        match history.steps.iter().find(is_late) {
            Some(step) => Err(Error(format!(
                "the step {step} is too late; at must be less than {}",
                LONGEST_TROUBLE.as_secs()
            ))),
            None => Ok(history),
        }
    }

    /// When its last step has ended.
    pub fn calm(&self) -> Duration {
        let end = |step: &Step| seconds(step.at) + PATIENCE + seconds(step.lasts);
        let last = self.steps.iter().map(end).max();
        last.unwrap_or_default().min(LONGEST_TROUBLE)
    }

    pub fn api_and_cloud(&self) -> Result<(Api, Cloud)> {
        let pairs = fleet::pairs();
        let found = pairs.iter().find(|pair| pair_name(**pair) == self.pair);
        found.copied().ok_or_else(|| {
            let known = Vec::from_iter(pairs.iter().copied().map(pair_name)).join(", ");
            Error(format!("pair is {:?}; make it one of {known}", self.pair))
        })
    }
}

/// TOML, with a line for each step.
impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = Vec::new();
        let head = toml::to_string(&Self {
            steps,
            ..self.clone()
        })
        .or(Err(fmt::Error))?;
        writeln!(f, "{}", head.trim_end().trim_end_matches(']'))?;
        self.steps
            .iter()
            .try_for_each(|step| writeln!(f, "  {step},"))?;
        writeln!(f, "]")
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = String::new();
        self.serialize(ValueSerializer::new(&mut line))
            .or(Err(fmt::Error))?;
        f.write_str(&line)
    }
}
