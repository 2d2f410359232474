//! Thin shells that carry out what the pure folders decide. The only folder that names actix.
//!
//! Every actor runs on the main thread, so what they share needs no lock. HTTP, TLS and JSON run on
//! the I/O pool, and come back as messages.
//!
//! ```text
//! watch ─▶ Supervisor ─▶ MachineActor ─▶ CloudActor  (one per credential and region)
//!                        (one each)   ─▶ NodeSync
//!                                     ─▶ Fleet       (the brake)
//! watch ─▶ ReconcileLoop (one each for sets, their capacity, and health checks)
//! ```

pub mod active_config;
pub mod cloud;
pub mod context;
pub mod debug_endpoint;
pub mod fleet;
pub mod informer;
mod kube_request;
mod listings;
mod live;
pub mod machine;
pub mod node_sync;
mod related;
pub mod reports;
pub mod shared;
pub mod supervisor;
mod takeover;

pub use self::active_config::ActiveConfig;
pub use self::cloud::router::{Clouds, Receipt};
pub use self::context::Context;
pub use self::fleet::Verdict;
pub use self::machine::CONFIRMATION;
pub use self::shared::{Engine, View};
