//! The loops around the engine.

pub mod gardener;
pub mod openshift;
pub mod orphans;
pub mod shadow;
