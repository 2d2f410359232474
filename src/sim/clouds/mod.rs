//! One simulator for each cloud.

pub mod alibaba;
pub mod gcp;
