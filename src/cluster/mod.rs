//! All talk with the Kubernetes API server. It runs on the I/O pool and decides nothing.

mod client;
mod connect;
mod drain;
mod errand;
mod events;
mod forbidden;
mod gate;
pub mod lease;
mod list;
mod paced_drain;
mod recall;
mod remediation;
mod retry_after;
mod review;
mod shadow;
mod watch;

pub use client::{Cluster, ClusterError, Lane, path};
pub use connect::{ConnectError, client, connect_with};
pub use drain::drain_pass;
pub use errand::run_errand;
pub use events::{EVENTS, Events};
pub use gate::{Gate, Shut};
pub use recall::Recall;
pub use remediation::Collection;
pub use shadow::{Difference, Reporter, Shadow};
pub use watch::{Removal, Update, Watch};
