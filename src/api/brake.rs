//! What a Machine tells the brake.

use std::time::Duration;

use crate::fleet::turns::Standing;
use crate::model::{Text, Time};

pub trait FleetMember {
    /// The group of Machines that the brake counts this one in, if it is ours.
    fn fleet(&self) -> Option<Text>;

    /// When drover failed or remediated it, if it did.
    fn lost_at(&self) -> Option<Time>;

    /// Its place among the Machines that are replaced one at a time.
    fn standing(&self) -> Option<Standing> {
        None
    }

    /// Whether the Machine has stored that the brake holds it.
    fn shows_hold(&self) -> bool {
        false
    }
}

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

/// On what terms a Machine that is due may be given up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    /// How long the fleet must have been calm before a hold ends.
    pub calm: Duration,
    /// Only while no other Machine of its group is coming or going.
    pub in_turn: bool,
    /// An operator has let it past the brake.
    pub released: bool,
}
