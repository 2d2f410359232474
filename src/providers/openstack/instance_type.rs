//! Operators name their flavors as they like, so a name tells nothing.

use crate::model::TypeName;

/// All read alike, so none is refused as a fallback for another.
pub fn read(name: &str) -> Option<TypeName> {
    let is_name = !name.is_empty() && !name.contains(char::is_control);
    is_name.then_some(TypeName {
        is_arm: false,
        cpus: None,
    })
}
