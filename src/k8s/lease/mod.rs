//! Leader election, on the Leases that the Go controllers use and in the format of client-go.

mod elector;
mod lock;
mod record;

pub use self::elector::{Elector, Leadership, LeaseGroup};
pub use self::record::{PREFIX, SUCCESSOR};
