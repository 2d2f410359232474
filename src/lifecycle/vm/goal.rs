//! What a [`Vm`](super::Vm) is asked for, and what it answers.

use std::sync::Arc;

use crate::model::{Blocked, Instance, LaunchSpec, Request, Sensitive, Shared, Tags, Text, Time};

pub enum Goal {
    /// Ask nothing more, and withdraw what is queued.
    Hold,
    Run(Plan),
    /// The Machine was given up. If its VM has vanished, no load balancer is to list it.
    Deregister,
    Remove(Removal),
}

impl Goal {
    /// What [`find`](Self::find) waits for if there is no VM. It is never shown.
    pub const NO_LAUNCH_ARGS: Blocked = Blocked::Missing(String::new());

    /// Look for the VM, and make none.
    pub fn find() -> Self {
        Self::Run(Plan::new(Err(Self::NO_LAUNCH_ARGS), false))
    }
}

pub struct Plan {
    pub launch_args: Result<LaunchArgs, Blocked>,
    /// Whether all that the API wants stored before a create, the intent aside, is stored.
    pub may_create: bool,
    /// The tags that the VM lacks.
    pub repair: Tags,
}

impl Plan {
    pub fn new(launch_args: Result<LaunchArgs, Blocked>, may_create: bool) -> Self {
        Self {
            launch_args,
            may_create,
            repair: Tags::new(),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Removal {
    pub stop_first: bool,
    /// Whether the API has just agreed to the next change.
    pub cleared: bool,
}

pub struct LaunchArgs {
    pub spec: Shared<LaunchSpec>,
    pub user_data: Option<Sensitive>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    Ask(Request),
    /// Withdraw the open request. Its answer still comes.
    Revoke,
    /// Store an intent with this attempt, along with the finalizer.
    Store(u32),
    /// Read the object live; a VM is about to be stopped or deleted on its word.
    Confirm,
    Sleep(Time),
    /// Until an answer comes or the object changes.
    Idle,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Presence {
    #[default]
    Unknown,
    /// There is no VM, and there never was.
    Absent,
    /// Created, but not yet seen running.
    Coming,
    Present(Arc<Instance>),
    /// The Machine had a VM. One miss is a suspicion; a second, a refresh later, is proof.
    Missing {
        proven: bool,
    },
    /// No VM can be made from this spec, and none is on its way.
    Invalid(Text),
    /// No VM is left and none can still appear.
    Gone,
}
