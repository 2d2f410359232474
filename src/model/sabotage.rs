//! Faults that a simulation can switch on in the product, one at a time, to show that it notices
//! them. A build without the `sim` feature holds none of them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sabotage {
    // One VM for each Machine, and none without.
    /// A create is sent before the finalizer and the intent are stored
    UnstoredIntent,
    /// Each send of a create has a token of its own
    FreshTokens,
    /// A look by name never finds a VM that drover did not make
    NoLook,
    /// A create with no reply is taken to have made nothing
    SilenceIsRefusal,
    /// A create that is answered with an unknown code is taken to have made nothing
    UnknownCodeIsRefusal,
    /// A refused resend is taken to mean that the first send made nothing either
    RefusalSettlesResend,
    /// The next instance type is tried while the earlier create is in doubt
    FallbackInDoubt,
    /// A client token that the cloud calls mismatched is never given up
    MismatchWaits,
    /// A cloud operation is waited for without end
    NoOperationDeadline,
    /// Throttling is taken for an invalid request, as its HTTP status suggests
    ErrorsByStatus,
    /// Leaked VMs are reported, and never deleted
    NoCollection,

    // Where a VM is, and whose.
    /// A VM that a sweep leaves out is missing, with no direct look-up
    SweepProvesAbsence,
    /// Finding nothing is believed, whichever account the credentials reach
    AnyAccount,
    /// Requests go to where the spec now points, and not to where the VM was made
    SpecOutranks,
    /// Every VM that a Machine sees is its own
    IgnoreTags,
    /// A Machine is ready before its VM has joined its load balancers
    ReadyBeforeJoin,
    /// A VM that has vanished stays in its target pools
    StayInPools,

    // Drains.
    /// A Machine that has not recorded its Node is not drained
    UnlinkedSkipsDrain,
    /// That a VM has no Node is believed from the watch, with no live listing
    NoNodeListing,
    /// A pod that started after its Machine's deletion is not evicted
    LatePodsStay,
    /// After a restart, a drain's time limit counts from the deletion, holds included
    DrainClockFromDeletion,
    /// A drain does not wait for volumes to detach
    NoVolumeWait,
    /// A drain waits without end for a finished pod that a finalizer keeps
    FinishedPodsBlock,
    /// A drain waits without end for a pod that outlasts its grace period
    StuckPodsBlock,

    // Fleets.
    /// The brake consents to everything
    NoBrake,
    /// While the brake holds, it lets no Machine through
    BrakeHoldsAll,
    /// Machines that never had a VM spend the brake's budget, and it then holds all others
    NoExemptions,
    /// A restart loses what the brake has granted
    ForgetGrants,
    /// The annotation that releases the brake is never removed
    ReleaseStays,
    /// A set that shrinks deletes a failed Machine before one that is marked for deletion
    FailedOutranksMark,
    /// A rollout counts a new Machine before its Node is Ready
    UnreadyCounts,
    /// Machines that are being deleted do not count against a rollout's surge
    SurgeOmitsDeleting,

    // Who may act, and on what evidence.
    /// Writes of a Machine are not conditional on its version
    BlindWrites,
    /// Requests that are queued for the cloud are not withdrawn
    NoWithdrawal,
    /// What the watch shows of a Machine passes for a live read
    NoConfirmation,
    /// Machines are given up while a watch is stale
    IgnoreStaleness,
    /// A Machine is not read again when a restore of etcd has taken it back
    IgnoreRestore,
    /// A new leader acts on what its watch shows, whatever the last leader wrote
    StaleTakeover,
    /// Gardener's Machines are acted on, and their finalizers put back, during a migration
    IgnoreDeployment,
    /// The gate stays open after the Lease has run out
    IgnoreLease,
    /// Calls to the cloud do not wait for the configured rate limit
    NoRateLimit,
}

#[cfg(feature = "sim")]
thread_local! {
    /// Each history has a thread to itself while it runs.
    static ON: std::cell::Cell<Option<Sabotage>> = const { std::cell::Cell::new(None) };
}

#[cfg(feature = "sim")]
impl Sabotage {
    /// For this thread, in place of any other.
    pub fn set(sabotage: Option<Self>) {
        ON.set(sabotage);
    }

    pub fn is_on(self) -> bool {
        ON.get() == Some(self)
    }
}

#[cfg(not(feature = "sim"))]
impl Sabotage {
    pub const fn is_on(self) -> bool {
        false
    }
}

#[cfg(all(test, feature = "sim"))]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn only_the_one_that_was_set_is_on_and_only_on_its_thread() {
        let on = || Vec::from_iter(Sabotage::value_variants().iter().filter(|it| it.is_on()));
        Sabotage::set(Some(Sabotage::NoBrake));
        assert_eq!(on(), [&Sabotage::NoBrake]);
        assert!(std::thread::spawn(on).join().unwrap().is_empty());
        Sabotage::set(None);
        assert!(on().is_empty());
    }
}
