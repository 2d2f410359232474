//! Names each missing permission once. Some requests, such as Events, would otherwise fail unseen.

use parking_lot::Mutex;
use tracing::warn;

use crate::model::HashSet;

/// Each namespace can add its own, and by this many the point is made.
const MAX_REPORTED: usize = 256;

#[derive(Default)]
pub struct Forbidden {
    reported: Mutex<HashSet<String>>,
}

impl Forbidden {
    /// Takes the message of any refusal.
    pub fn note(&self, refusal: &str) {
        let Some(missing) = missing_permission(refusal) else {
            return;
        };
        let mut reported = self.reported.lock();
        if reported.len() < MAX_REPORTED && reported.insert(missing.to_owned()) {
            warn!("a permission is missing: {missing}; grant it, as the roles in config/rbac do");
        }
    }
}

/// The user, verb, resource and namespace, without the object's name.
fn missing_permission(refusal: &str) -> Option<&str> {
    let (_, cause) = refusal.split_once(" is forbidden: ")?;
    (cause.starts_with("User ") && cause.contains(" cannot ")).then_some(cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_authorizers_refusals_count_and_each_once() {
        let forbidden = Forbidden::default();
        let cause =
            r#"User "u" cannot patch resource "nodes" in API group "" at the cluster scope"#;
        for name in ["a", "b"] {
            forbidden.note(&format!(r#"nodes "{name}" is forbidden: {cause}"#));
        }
        forbidden.note(r#"events "e" is forbidden: namespace n is being terminated"#);
        assert_eq!(
            *forbidden.reported.lock(),
            HashSet::from_iter([cause.to_owned()])
        );
    }
}
