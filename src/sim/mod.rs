//! Stand-ins for the world outside: clouds, kubelets and a control plane, all on loopback.

pub mod bench;
pub mod cloud;
pub mod control_plane;
pub mod ecs;
mod error;
pub mod fleet;
#[cfg(test)]
mod fuzz;
pub mod gce;
pub mod kubelet;
pub mod loadtest;
pub mod objects;
pub mod port;
pub mod process;
pub(crate) mod sandbox;
pub(crate) mod simtest;

pub use crate::api::permissions;
pub use error::{Context, Error, Result};
