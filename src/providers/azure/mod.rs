//! Microsoft Azure. Its Gardener classes are validated, and make no VMs.

mod gardener;
mod semantics;
pub mod spec;

use super::entry::Entry;

pub(super) const ENTRY: Entry = Entry::validated(&gardener::PROVIDER);
