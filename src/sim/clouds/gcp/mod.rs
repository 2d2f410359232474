//! A simulated Google Cloud: Compute Engine, its token services, resource tags and instance
//! metadata on one port. It shares no code with the driver, so that each checks the other.
//!
//! Actions have the names of Google's API reference, such as `instances.insert`. A call's
//! parameters are its query, with `path` and `body`; a VM's are the body that made it.

mod catalog;
mod cluster_api;
mod defaults;
mod descriptor;
mod fields;
mod gce;
mod groups;
mod identity;
mod insert;
mod instances;
mod metadata;
mod operation_log;
mod operations;
mod options;
pub mod permissions;
mod request;
mod route;
mod service;
mod state;
#[cfg(test)]
mod tests;

pub use self::defaults::*;
pub use self::descriptor::DESCRIPTOR;
pub use self::gce::Gce;
pub use self::options::Options;
