//! A Machine that drover may come to fail or remediate.

use std::time::Duration;

use crate::fleet::brake::Hold;
use crate::model::Time;

/// How near drover is to giving a Machine up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Suspicion {
    #[default]
    None,
    /// It will ask when a timer ends.
    Pending,
    /// It asks the brake for consent.
    Due,
}

/// On what terms a suspect may be given up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    /// How long the fleet must have been calm before a hold ends.
    pub calm: Duration,
    /// Only while no other Machine of its pool is coming or going.
    pub in_turn: bool,
    /// An operator has let it past the brake, or its termination notice does.
    pub released: bool,
    /// It never had a VM, or the cloud is taking its spot VM back. No mistake of drover's is in that.
    pub exempt: bool,
    /// The cloud has not lately said how its VM is.
    pub unseen: bool,
}

/// `None` while it waits for its turn or its back-off, and once it no longer asks.
pub type Answer = Option<Result<(), Hold>>;

#[derive(Default)]
pub struct Suspect {
    pub since: Time,
    pub terms: Terms,
    pub due: bool,
    pub answer: Answer,
    /// The answer that was last passed on.
    pub told: Answer,
}

impl Suspect {
    pub fn is_granted(&self) -> bool {
        self.answer == Some(Ok(()))
    }
}
