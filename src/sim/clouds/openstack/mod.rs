//! A simulated OpenStack: Keystone, Nova, Neutron, Cinder and Glance on one port. It shares no code
//! with the driver, so that each checks the other.
//!
//! Actions are `<collection>.<verb>`, such as `servers.create`. A call's parameters are its query,
//! with `path`, `interface`, `microversion` and `body`; a VM's are the body that made it. A VM's
//! tags are the server's metadata, and its bare tags under [`tag_key`].

mod builds;
mod catalog;
mod changes;
mod create;
mod defaults;
mod descriptor;
mod devices;
mod floating_ips;
mod groups;
mod keystone;
mod lookups;
mod neutron;
mod options;
mod ports;
mod request;
mod route;
mod schema;
mod servers;
mod service;
mod show;
mod stack;
mod state;
mod table;
mod trunks;
mod volumes;

pub use self::catalog::{Catalog, Flavor};
pub use self::defaults::*;
pub use self::descriptor::DESCRIPTOR;
pub use self::options::{Options, Quotas};
pub use self::stack::Stack;
pub use self::table::Kind;
