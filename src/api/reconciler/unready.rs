//! Why a reconciler cannot have an object, or what it would read from one.

use std::fmt::Display;
use std::sync::Arc;

use crate::model::{Blocked, Related, Wait};

pub enum Unready {
    Loading,
    /// The Machine is for another controller.
    Foreign,
    /// It comes in the ordinary course of things. With a reason and a message, as a [`Wait`].
    Awaited(&'static str, &'static str),
    Blocked(Blocked),
}

impl From<Blocked> for Unready {
    fn from(blocked: Blocked) -> Self {
        Self::Blocked(blocked)
    }
}

impl Unready {
    /// Keeps an obstacle inside, for the provisioner to show if it comes to matter.
    pub fn defer<T>(result: Result<T, Self>) -> Result<Result<T, Blocked>, Self> {
        match result {
            Err(Self::Blocked(blocked)) => Ok(Err(blocked)),
            other => other.map(Ok),
        }
    }

    /// For the commands that only look.
    pub fn tell<T>(result: Result<T, Self>) -> Option<Result<T, Wait>> {
        result.map_or_else(|unready| unready.wait().map(Err), |it| Some(Ok(it)))
    }

    /// As it is told to an operator, if there is anything to tell.
    pub fn wait(self) -> Option<Wait> {
        match self {
            Self::Loading | Self::Foreign => None,
            Self::Awaited(reason, message) => Some(Wait::new(reason, message)),
            Self::Blocked(blocked) => Some(Wait::from(&blocked)),
        }
    }
}

impl<T> Related<T> {
    /// For an object that must exist. The message calls it `name`.
    pub fn required(self, name: impl Display, remedy: &str) -> Result<Arc<T>, Unready> {
        let problem = match self {
            Self::Found(found) => return Ok(found),
            Self::Loading => return Err(Unready::Loading),
            Self::Missing => format!("{name} does not exist; {remedy}"),
            Self::Unreadable(reason) => format!("{name} cannot be read: {reason}"),
        };
        Err(Blocked::Missing(problem).into())
    }

    /// For an object that need not.
    pub fn if_any(self, name: impl Display) -> Result<Option<Arc<T>>, Unready> {
        match self {
            Self::Missing => Ok(None),
            other => other.required(name, "").map(Some),
        }
    }
}
