//! Stand-ins for the world outside: clouds, kubelets and a control plane, all on loopback.

pub mod apiserver;
pub mod bench;
pub mod clouds;
mod crds;
pub mod deterministic;
pub mod envtest;
mod error;
pub mod fleet;
#[cfg(test)]
mod fuzz;
pub mod kubelet;
pub mod loadtest;
pub mod objects;
pub mod port;
pub mod process;
pub(crate) mod progress;
pub mod replica;
pub(crate) mod sandbox;
pub mod simulator;

pub use crate::api::permissions;
pub use crate::system::{now, simulate as simulate_time};
pub use error::{Context, Error, Result};
