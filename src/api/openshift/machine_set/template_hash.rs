//! What a set stores on a Machine about the template that it made it from.

use crate::api::openshift::machine::Machine;
use crate::api::openshift::provider::VmFields;

pub const HASH_ANNOTATION: &str = "drover.io/template-hash";
/// A release that hashes the same template differently takes another, and ignores the older hashes.
const HASH_VERSION: &str = "v1:";

/// The value of [`HASH_ANNOTATION`].
pub fn stamp(fields: &VmFields) -> String {
    format!("{HASH_VERSION}{}:{}", fields.hash, fields.instance_type)
}

/// The hash and the instance type of the template that it was made from.
pub fn stamp_of(machine: &Machine) -> Option<(&str, &str)> {
    let stored = machine.annotations.get(HASH_ANNOTATION)?;
    stored.strip_prefix(HASH_VERSION)?.split_once(':')
}
