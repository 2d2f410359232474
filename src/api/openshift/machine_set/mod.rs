//! A MachineSet: how it is read, how its Machines compare with it, and what is written for it.

mod drift;
#[cfg(test)]
mod drift_tests;
mod in_place;
mod object;
mod status;
mod strategy;
mod survey;
mod template_hash;
#[cfg(test)]
mod tests;

pub use self::drift::RESTART_ANNOTATION;
pub(super) use self::object::read_as_go;
pub use self::object::{MachineSet, SOURCE};
pub use self::status::{Observation, Pruned};
pub use self::strategy::{PAUSE_ANNOTATION, STRATEGY_ANNOTATION};
pub use self::survey::{Replica, Survey};
