//! drover turns Kubernetes Machine objects into cloud VMs, links them to Nodes, and drains and
//! removes them. The product is the `drover` command; `docs/architecture.md` maps the folders.

mod api;
mod cli;
mod cloud;
mod config;
mod controllers;
mod dispatch;
mod engine;
mod fleet;
mod k8s;
mod lifecycle;
mod manager;
mod model;
mod node;
mod providers;
mod system;
mod telemetry;
mod tools;

/// Simulated clouds and a local control plane, for this crate's own tests. Not a stable interface.
#[cfg(feature = "sim")]
#[doc(hidden)]
pub mod sim;

pub use cli::main;
