//! Microsoft Azure. Its Gardener classes are validated, and make no VMs.

mod gardener;

pub(super) const ENTRY: super::Entry = super::Entry {
    driver: None,
    openshift: None,
    gardener: Some(&gardener::PROVIDER),
};
