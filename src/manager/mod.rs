//! Start-up, leadership, reload and shutdown.

mod choice;
mod leadership;
pub mod leases;
mod read_only;
pub mod start;
#[cfg(test)]
mod tests;

pub use self::choice::{Choice, choose, contradiction};
pub use self::read_only::ReadOnlySession;
pub use self::start::{StartError, run};
