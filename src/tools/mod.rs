//! The commands for operators. None changes anything, but for `rollout`'s annotations on a set. They
//! judge with the controller's own parsers and state machines, and reach a cloud through its dispatcher and rate limits.

pub mod audit;
mod cache;
mod error;
pub mod explain;
mod install;
mod leases;
pub mod preflight;
mod report;
pub mod rollout;
mod session;
mod settings;
mod snapshot;
pub mod validate;
mod vm;

pub use self::error::ToolError;
pub use self::install::Install;
pub use self::report::Report;
#[cfg(feature = "sim")]
pub use self::report::shell_word;
pub use self::session::{ClusterFlags, Namespaces, Session};
