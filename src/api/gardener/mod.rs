//! Gardener's machine API, `machine.sapcloud.io`.

pub mod class;
pub mod crd;
pub mod custody;
pub mod deployment;
mod flow;
pub mod machine;
mod merge;
pub mod node;
pub mod orphans;
mod quantity;
pub mod review;
mod token;

pub use flow::GardenerFlow;
