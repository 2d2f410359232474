//! All talk with the Kubernetes API server. It runs on the I/O pool and decides nothing.

mod client;
mod connect;
mod drain;
mod events;
mod forbidden;
mod gate;
pub mod lease;
mod list;
pub mod paced_drain;
mod recall;
mod remediation;
mod retry_after;
mod review;
mod shadow;
mod watch;

pub use self::client::{Client, KubeError, Lane, path};
pub use self::connect::{ConnectError, client, connect_with};
pub use self::drain::drain_pass;
pub use self::events::{EVENTS, Events};
pub use self::gate::{Gate, Shut};
pub use self::recall::Recall;
pub use self::remediation::Collection;
pub use self::shadow::{Difference, Reporter, Shadow};
pub use self::watch::{Removal, Update, Watch};
