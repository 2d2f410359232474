//! Leader election, on the Leases that the Go controllers use and in the format of client-go.

mod elector;
mod record;
mod seats;
mod slot;

pub use elector::{Elector, Leadership};
pub use record::{PREFIX, SUCCESSOR};
pub use seats::{namespace, seats};
