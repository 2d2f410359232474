//! What a Machine tells the brake, and what it has heard from it.

use crate::fleet::brake::{Cause, Hold};
use crate::fleet::brake_decisions::BrakeDecisions;
pub use crate::fleet::brake_decisions::{Suspicion, Terms};
pub use crate::fleet::pool::{PoolStatus, Stage};
use crate::model::{Blocked, Object, Text, Time};

pub trait FleetMember {
    /// How the brake counts it, if it is ours.
    fn pool_status(&self) -> Option<PoolStatus> {
        None
    }

    /// When drover failed it at a cost to the budget, if it did.
    fn lost_at(&self) -> Option<Time> {
        None
    }

    /// Whether the Machine has stored that the brake holds it.
    fn shows_hold(&self) -> bool {
        false
    }
}

/// The brake's latest answer for each cause: when it consented, or why it does not.
#[derive(Default)]
pub struct Verdicts {
    missing: Option<Box<Result<Time, Hold>>>,
    unhealthy: Option<Box<Result<Time, Hold>>>,
}

impl Verdicts {
    pub fn hear(&mut self, cause: Cause, answer: Option<Result<(), Hold>>, now: Time) {
        let verdict = answer.map(|answer| Box::new(answer.map(|()| now)));
        match cause {
            Cause::MissingInstance => self.missing = verdict,
            Cause::Unhealthy => self.unhealthy = verdict,
        }
    }

    pub fn on(&self, cause: Cause) -> Option<&Result<Time, Hold>> {
        match cause {
            Cause::MissingInstance => self.missing.as_deref(),
            Cause::Unhealthy => self.unhealthy.as_deref(),
        }
    }

    /// Why the Machine is held, for whichever cause.
    pub fn blocked(&self) -> Option<Blocked> {
        let mut all = self.missing.iter().chain(&self.unhealthy);
        all.find_map(|verdict| Result::as_ref(verdict).err().map(Hold::blocked))
    }
}

/// A Machine has come, changed or, with no status, gone.
#[derive(Default)]
pub struct Membership {
    uid: Text,
    status: Option<PoolStatus>,
    created: Time,
    lost_at: Option<Time>,
    /// An earlier process left it held by the brake.
    was_held: bool,
}

impl Membership {
    /// `None` if nothing has changed that the brake counts by.
    pub fn news<M: Object + FleetMember>(old: Option<&M>, new: &M) -> Option<Self> {
        let (status, lost_at) = (status_of(new), new.lost_at());
        old.is_none_or(|old| status_of(old) != status || old.lost_at() != lost_at)
            .then(|| Self {
                uid: new.meta().uid.clone(),
                status,
                created: new.meta().created,
                lost_at,
                was_held: old.is_none() && new.shows_hold(),
            })
    }

    pub fn gone(uid: &Text) -> Self {
        Self {
            uid: uid.clone(),
            ..Self::default()
        }
    }

    pub fn tell(self, consents: &mut BrakeDecisions, now: Time) {
        let Some(status) = self.status else {
            return consents.forget(&self.uid);
        };
        consents.register(&self.uid, status, self.created, self.lost_at);
        if self.was_held {
            consents.resume_hold(&self.uid, now);
        }
    }
}

fn status_of<M: Object + FleetMember>(machine: &M) -> Option<PoolStatus> {
    let mut status = machine.pool_status()?;
    if machine.meta().deleted.is_some() {
        status.stage = Stage::Deleting;
    }
    Some(status)
}
