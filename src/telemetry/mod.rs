//! Logs, metrics and the HTTP endpoint that serves them.

mod access;
pub mod debug_endpoint;
mod health;
pub mod incumbents;
mod listener;
pub mod logs;
pub mod metrics;
pub mod server;
mod tls;
mod watches;

pub use health::Health;
pub use metrics::Metrics;
pub use watches::{Stale, WatchId};
