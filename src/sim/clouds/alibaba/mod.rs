//! A simulated Alibaba Cloud: ECS, VPC, STS, Resource Manager and instance metadata on one port.
//! It shares no code with the driver, so that each checks the other.

mod catalog;
mod change;
mod context;
mod defaults;
mod describe;
mod descriptor;
mod ecs;
mod identity;
mod metadata;
mod options;
mod parameters;
mod permissions;
mod run;
mod service;
pub(in crate::sim) mod settled;
mod signature;
#[cfg(test)]
mod tests;

pub use self::catalog::{Catalog, Image, ResourceGroup, SecurityGroup, VSwitch};
pub use self::defaults::*;
pub use self::descriptor::DESCRIPTOR;
pub use self::ecs::Ecs;
pub use self::identity::AccessKey;
pub use self::options::Options;
