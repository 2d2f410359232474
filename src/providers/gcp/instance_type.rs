//! What the name of a machine type says: `<series>-<class>-<CPUs>`, or `[<series>-]custom-<CPUs>-<MiB>`.

use crate::model::TypeName;

const ARM_SERIES: [&str; 4] = ["t2a", "c4a", "n4a", "a4x"];

pub fn read(name: &str) -> Option<TypeName> {
    let (series, rest) = name.split_once('-')?;
    let is_plain =
        |it: &str| !it.is_empty() && (it.bytes()).all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9'));
    // A shared-core custom type has a word in place of its CPUs.
    let mut numbers = rest.split('-').filter_map(|it| it.parse::<u32>().ok());
    name.split('-').all(is_plain).then(|| TypeName {
        is_arm: ARM_SERIES.contains(&series),
        cpus: numbers.next().filter(|cpus| *cpus < 1024),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_tells_the_architecture_and_the_cpus() {
        for (name, is_arm, cpus) in [
            ("n2-standard-4", false, Some(4)),
            ("c3-standard-8-lssd", false, Some(8)),
            ("n2-custom-6-8192", false, Some(6)),
            ("e2-custom-small-2048", false, None),
            ("a2-highgpu-1g", false, None),
            ("t2a-standard-4", true, Some(4)),
        ] {
            assert_eq!(read(name), Some(TypeName { is_arm, cpus }), "{name}");
        }
        for name in ["n2", "m5.large", "N2-standard-4", "../n2-standard-4"] {
            assert_eq!(read(name), None, "{name}");
        }
    }
}
