//! All talk with the Kubernetes API server. It runs on the I/O pool and decides nothing.

mod api;
mod client;
mod connect;
mod drain;
mod events;
mod forbidden;
mod gate;
pub mod lease;
mod list;
pub mod paced_drain;
mod raw;
mod recall;
mod remediation;
mod retry_after;
mod review;
mod shadow;
mod vital;
mod watch;

pub use self::api::KubeApi;
pub use self::client::{Client, KubeError, Lane, path};
pub use self::connect::{ConnectError, client, connect_with};
pub use self::drain::drain_pass;
pub use self::events::{EVENTS, Events};
pub use self::gate::{Gate, Shut};
pub use self::raw::{Removal, Update};
pub use self::recall::Recall;
pub use self::remediation::Collection;
pub use self::shadow::{Difference, Reporter, Shadow};
pub use self::vital::{Vital, spawn_vital};
pub use self::watch::Watch;
pub use crate::engine::context::Clock;
pub use crate::engine::informer::{Change, Informer, Listing};
use crate::model::Resource;
pub use kube::core::params::ListParams;

pub const CONFIG_MAPS: Resource = Resource {
    api_version: "v1",
    kind: "ConfigMap",
    plural: "configmaps",
};
