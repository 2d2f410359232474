//! Field selectors.

use kube::core::params::ListParams;

/// Selects the objects of one name, or all.
pub fn named(name: Option<&str>) -> ListParams {
    name.map_or_else(ListParams::default, |name| having("metadata.name", name))
}

pub fn having(field: &str, value: &str) -> ListParams {
    let value = value.replace('\\', r"\\").replace(',', r"\,");
    ListParams::default().fields(&format!("{field}={}", value.replace('=', r"\=")))
}
