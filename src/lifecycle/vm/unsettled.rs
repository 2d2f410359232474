//! What is known only of a VM that is coming, going or in trouble. For the others it takes no room.

use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;

use thin_vec::ThinVec;

use super::failure::Failure;
use super::states::{Host, Outstanding, Parts, Round};
use crate::model::{Blocked, InstanceId, Text, Time};

#[derive(Debug, Default)]
pub struct Unsettled(Option<Box<Details>>);

#[derive(Debug, Default)]
pub struct Details {
    /// What holds the last step back, other than a failure.
    pub waiting: Option<Box<Blocked>>,
    /// IDs that a sweep hinted at or left out, to be looked up directly.
    pub leads: ThinVec<InstanceId>,
    /// The first and the latest direct look that missed a VM which the Machine had.
    pub missed: Option<(Time, Time)>,
    pub host: Option<Box<Host>>,
    /// The instance type of the stored attempt, unless that is the spec's own.
    pub fallback: Option<Text>,
    pub round: Option<Box<Round>>,
    pub parts: Option<Box<Parts>>,
    pub outstanding: Outstanding,
    pub removing_since: Option<Time>,
    pub look_failure: Option<Box<Failure>>,
    pub act_failure: Option<Box<Failure>>,
    /// Of creates that were accepted, and ended as a broken VM.
    pub boot_failure: Option<Box<Failure>>,
}

impl Unsettled {
    /// Frees the details if they say nothing.
    pub fn shrink(&mut self) {
        self.0.take_if(|details| {
            matches!(&**details, Details {
                waiting: None,
                leads,
                missed: None,
                host: None,
                fallback: None,
                round: None,
                parts: None,
                outstanding: Outstanding::None,
                removing_since: None,
                look_failure: None,
                act_failure: None,
                boot_failure: None,
            } if leads.is_empty())
        });
    }
}

impl Deref for Unsettled {
    type Target = Details;

    fn deref(&self) -> &Details {
        static NONE: LazyLock<Details> = LazyLock::new(Details::default);
        self.0.as_deref().unwrap_or(&NONE)
    }
}

impl DerefMut for Unsettled {
    fn deref_mut(&mut self) -> &mut Details {
        self.0.get_or_insert_default()
    }
}
