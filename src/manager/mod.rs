//! Start-up, leadership, reload and shutdown.

mod api_discovery;
mod edges;
mod error;
mod leadership;
pub mod leases;
mod read_only;
mod settings_secret;
mod setup;
mod start;
#[cfg(test)]
mod tests;

pub use self::api_discovery::{Choice, choose, contradiction};
pub use self::edges::Edges;
pub use self::error::StartError;
pub use self::read_only::ReadOnlySession;
pub use self::settings_secret::SettingsSecret;
#[cfg(feature = "sim")]
pub use self::setup::context;
pub use self::start::Manager;
