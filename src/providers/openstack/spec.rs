//! The launch spec of a VM, whichever API described it.

pub use super::semantics::CLOUD;
