//! What the name of an ECS instance type says: `ecs.<family>.<size>`.

use crate::model::TypeName;

pub fn read(name: &str) -> Option<TypeName> {
    // After the generation, `y` stands for Yitian and `r` for Ampere.
    TypeName::of_family_and_size(name.strip_prefix("ecs.")?, |_, options| {
        matches!(options, "y" | "r")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_tells_the_architecture_and_the_cpus() {
        for (name, is_arm, cpus) in [
            ("ecs.g6.large", false, Some(2)),
            ("ecs.r6.2xlarge", false, Some(8)),
            ("ecs.gn6i-c4g1.xlarge", false, Some(4)),
            ("ecs.g8y.xlarge", true, Some(4)),
            ("ecs.c6r.large", true, Some(2)),
        ] {
            assert_eq!(read(name), Some(TypeName { is_arm, cpus }), "{name}");
        }
        for name in ["g6.large", "ecs.g6", "ecs.g6.large;ecs.g7.large"] {
            assert_eq!(read(name), None, "{name}");
        }
    }
}
