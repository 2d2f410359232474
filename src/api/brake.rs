//! What a Machine tells the brake, and what it has heard from it.

use crate::fleet::brake::{Cause, Hold};
use crate::fleet::brake_decisions::BrakeDecisions;
pub use crate::fleet::brake_decisions::{Suspicion, Terms};
pub use crate::fleet::pool::{Stage, Standing};
use crate::model::{Blocked, Object, Text, Time};

pub trait FleetMember {
    /// How the brake counts it, if it is ours.
    fn standing(&self) -> Option<Standing> {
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

/// A Machine has come, changed or, with no standing, gone.
#[derive(Default)]
pub struct Membership {
    uid: Text,
    standing: Option<Standing>,
    created: Time,
    lost_at: Option<Time>,
    /// An earlier process left it held by the brake.
    was_held: bool,
}

impl Membership {
    /// `None` if nothing has changed that the brake counts by.
    pub fn news<M: Object + FleetMember>(old: Option<&M>, new: &M) -> Option<Self> {
        let (standing, lost_at) = (standing_of(new), new.lost_at());
        old.is_none_or(|old| standing_of(old) != standing || old.lost_at() != lost_at)
            .then(|| Self {
                uid: new.meta().uid.clone(),
                standing,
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
        let Some(standing) = self.standing else {
            return consents.forget(&self.uid);
        };
        consents.register(&self.uid, standing, self.created, self.lost_at);
        if self.was_held {
            consents.resume_hold(&self.uid, now);
        }
    }
}

fn standing_of<M: Object + FleetMember>(machine: &M) -> Option<Standing> {
    let mut standing = machine.standing()?;
    if machine.meta().deleted.is_some() {
        standing.stage = Stage::Deleting;
    }
    Some(standing)
}
