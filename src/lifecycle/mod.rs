//! The state machines that every API shares. Pure: told what happened and the time, they say what
//! to do next and when to wake. Start at [`Provisioner`].

mod drain;
mod intent;
mod node_drains;
mod ownership;
mod provisioner;
#[cfg(test)]
mod samples;
mod subject;
#[cfg(test)]
mod tests;
mod unknown_outcome;
mod vm;

pub use self::drain::{Drain, DrainStep};
pub use self::intent::Intent;
pub use self::node_drains::Drains;
pub use self::ownership::{Neighbour, Neighbours};
pub use self::provisioner::{CloudOrder, Orders, ProvisionState, Provisioner, Retry};
pub use self::subject::{History, Subject};
pub use self::unknown_outcome::UnknownOutcome;
pub use self::vm::{Goal, LaunchArgs, Next, Plan, Presence, Vm};
