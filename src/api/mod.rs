//! One folder per API family: objects in, patches out, and no I/O.

mod brake;
mod check;
pub mod cluster_api;
pub mod core;
pub mod decode;
mod errand;
mod flow;
pub mod gardener;
pub mod gce;
pub mod inspect;
mod object;
pub mod openshift;
pub mod orphans;
pub mod permissions;
pub mod review;
pub mod schema;
pub mod shape;
pub mod volumes;

pub use brake::*;
pub use errand::*;
pub use flow::*;
pub use object::*;
