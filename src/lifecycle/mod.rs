//! The state machines that every API shares. Pure: told what happened and the time, they say what
//! to do next and when to wake. An API's flow sequences them.

mod doubt;
mod drain;
mod drains;
mod intent;
mod ownership;
mod vm;

pub use doubt::Doubt;
pub use drain::{Drain, DrainStep};
pub use drains::Drains;
pub use intent::Intent;
pub use ownership::{Neighbour, Neighbours};
pub use vm::{Goal, History, Next, Presence, Recipe, Subject, Vm};
