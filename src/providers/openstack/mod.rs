//! OpenStack. Its Gardener classes are validated, and make no VMs.

mod gardener;

use super::entry::Entry;

pub(super) const ENTRY: Entry = Entry::validated(&gardener::PROVIDER);
