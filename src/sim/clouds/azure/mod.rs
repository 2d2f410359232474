//! A simulated Azure: Entra ID's token service, instance metadata, Resource Manager and Resource
//! Graph on one port. It shares no code with the driver, so that each checks the other.
//!
//! Actions are a resource type and a verb, such as `virtualMachines.put`. A call's parameters are
//! its query, with `method`, `path` and `body`; a VM's are the body that made it. A VM's ID is its
//! resource ID in lower case.

mod arm;
mod catalog;
mod checks;
mod create;
mod defaults;
mod descriptor;
mod graph;
mod id;
mod identity;
mod index;
mod inventory;
mod kql;
mod machines;
mod network;
mod operations;
mod options;
mod paging;
pub mod permissions;
mod quotas;
mod request;
mod resource;
mod resources;
mod route;
mod service;
mod state;
#[cfg(test)]
mod tests;
mod view;

pub use self::arm::Arm;
pub use self::defaults::*;
pub use self::descriptor::DESCRIPTOR;
pub use self::id::Kind;
pub use self::options::Options;
