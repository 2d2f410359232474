//! Logs, metrics and probes, and the HTTP server for them. A new metric goes in `metrics.rs`.

mod access;
mod client_limit;
pub mod debug_endpoint;
mod health;
pub mod incumbents;
pub mod listener;
pub mod logs;
pub mod metrics;
mod page;
pub mod server;
pub mod tls;

pub use health::Stale;
pub use metrics::Metrics;
