//! What the name of an EC2 instance type says: `<series><generation><options>.<size>`.

use crate::model::TypeName;

pub fn read(name: &str) -> Option<TypeName> {
    TypeName::of_family_and_size(name, |family, options| {
        let is_apple = family.starts_with("mac") && family != "mac1";
        options.starts_with('g') || options.contains("-gb") || family == "a1" || is_apple
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_tells_the_architecture_and_the_cpus() {
        for (name, is_arm, cpus) in [
            ("m5.large", false, Some(2)),
            ("g4dn.12xlarge", false, Some(48)),
            ("m7i-flex.xlarge", false, Some(4)),
            ("u-6tb1.metal", false, None),
            ("g5g.2xlarge", true, Some(8)),
            ("im4gn.large", true, Some(2)),
            ("t4g.micro", true, None),
            ("a1.xlarge", true, Some(4)),
        ] {
            assert_eq!(read(name), Some(TypeName { is_arm, cpus }), "{name}");
        }
        for name in ["m5", "M5.large", "m5.large m5.xlarge", "ecs.g6.large", "."] {
            assert_eq!(read(name), None, "{name}");
        }
    }
}
