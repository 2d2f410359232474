//! What is known of the creates that were sent for a Machine, and of the account they went to.

use crate::model::{HostOrder, InstanceId, Text, Time, TypeRefusal};

/// A create that may still produce a VM that has not been seen, and until when.
#[derive(Debug, Default)]
pub enum Outstanding {
    #[default]
    None,
    /// It cannot be sent again.
    Inherited(Time),
    Sent(Time),
    /// The cloud has named its VM.
    Accepted(InstanceId, Time),
}

impl Outstanding {
    pub fn until(&self) -> Option<Time> {
        match self {
            Self::None => None,
            Self::Inherited(until) | Self::Sent(until) | Self::Accepted(_, until) => Some(*until),
        }
    }

    pub fn id(&self) -> Option<&InstanceId> {
        match self {
            Self::Accepted(id, _) => Some(id),
            _ => None,
        }
    }
}

/// The client token of the current attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Token {
    /// No send of it has made a VM.
    #[default]
    Clear,
    /// One may have.
    InDoubt,
    /// As `InDoubt`, and the cloud has said that its name or token is already used.
    Collided,
    /// It has failed for good, or is for another account, so the next create is a new attempt.
    Spent,
}

impl Token {
    /// That of the next attempt.
    pub fn next(self) -> Self {
        match self {
            Self::Clear | Self::Spent => Self::Clear,
            Self::InDoubt | Self::Collided => Self::InDoubt,
        }
    }
}

/// The account that the credentials now reach.
#[derive(Debug, Default)]
pub enum CurrentAccount {
    #[default]
    Unknown,
    Known(Text),
    /// The last look found nothing there, and it may be the wrong one.
    Doubted(Text),
}

impl CurrentAccount {
    pub fn account(&self) -> Option<&Text> {
        match self {
            Self::Unknown => None,
            Self::Known(account) | Self::Doubted(account) => Some(account),
        }
    }
}

/// What this process has learnt of the Machine's own dedicated host.
#[derive(Debug)]
pub enum Host {
    /// What the spec asks for now.
    Wanted(HostOrder),
    /// The order has made no host, so it need not stay stored, and another may take its place.
    Refused,
    Allocated(Text),
}

/// One pass through the instance types.
#[derive(Debug, Default)]
pub struct Round {
    pub refusals: Vec<TypeRefusal>,
    /// For the next create, and good for that one only.
    pub chosen: Option<Text>,
}

/// What is known of the parts that outlive a VM.
#[derive(Debug, Default)]
pub struct Parts {
    /// As the last search showed them.
    pub left: Vec<InstanceId>,
    /// The last one whose delete failed. It may be waiting for another to go.
    pub refused: Option<InstanceId>,
    /// Until when a request that got no answer may still make one.
    pub coming_until: Option<Time>,
}
