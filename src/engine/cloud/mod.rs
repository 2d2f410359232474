//! The cloud actors: one for each credential and region.

mod actor;
pub mod job;
pub mod relay;
pub mod router;
