//! Logs, metrics and the HTTP endpoint that serves them.

pub mod desk;
mod health;
pub mod incumbents;
pub mod logs;
pub mod metrics;
pub mod server;
mod watches;

pub use health::Health;
pub use metrics::Metrics;
pub use watches::{Stale, WatchId};
