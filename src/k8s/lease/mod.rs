//! Leader election, on the Leases that the Go controllers use and in the format of client-go.

mod candidate;
mod elector;
mod lock;
mod record;

pub use self::candidate::{CloudsInUse, Leadership};
pub use self::elector::{Candidacy, Elector};
pub use self::lock::JobLease;
pub use self::record::{PREFIX, SUCCESSOR};
