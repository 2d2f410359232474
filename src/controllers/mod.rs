//! The loops around the engine. Each API's folder has one `start`.

pub mod cluster_api;
mod first_sweep;
pub mod gardener;
mod instance_types;
pub mod openshift;
mod orphans;
pub mod shadow;
pub mod termination_handler;
