//! All talk with the Kubernetes API server, and the caches of what it holds. It decides nothing.

mod access_review;
mod api;
mod client;
mod connect;
mod drain;
mod error;
mod events;
mod fields;
mod forbidden;
mod gate;
mod host;
mod informer;
pub mod lease;
mod limits;
mod paced_drain;
mod raw;
mod related;
mod retry_after;
mod shadow;
mod store;
mod watch;

pub use kube::core::params::ListParams;

pub use self::api::{CONFIG_MAPS, KubeApi};
pub use self::client::Client;
pub use self::connect::{ConnectError, Connector, Sockets, anonymous_client, client, connect_with};
pub use self::drain::drain_pass;
pub use self::error::{GateClosed, KubeError};
pub use self::events::{EVENTS, Events};
pub use self::fields::{having, named};
pub use self::gate::Gate;
pub use self::host::{Clock, ExitOnPanic, Host, WatchHealth, spawn_critical};
pub use self::informer::{Change, Importance, Informer, Listing};
pub use self::limits::Lane;
pub use self::paced_drain::{detach, paced_pass};
pub use self::raw::{Removal, Update};
pub use self::related::{CONFIRMATION, RelatedObjects, Topic};
pub use self::shadow::{Difference, Reporter, Shadow};
pub use self::store::Store;
