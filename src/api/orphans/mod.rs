//! VMs that no Machine uses: where to look for them, whose they are, and which may go.

mod claims;
mod node;
mod site;
#[cfg(test)]
mod tests;
mod tracker;

pub use self::claims::{Claim, ClaimStatus, Claims, Suspect, suspects};
pub use self::node::CORDONED_LABEL;
pub use self::site::*;
pub use self::tracker::{Kept, OrphanTracker, Verdict};
