//! What is known of an instance type.

use super::Text;

/// The size of an instance type, for an autoscaler that scales from zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub cpus: u32,
    pub memory_mib: u64,
    pub gpus: u32,
    /// As in the label `kubernetes.io/arch`, where the cloud says.
    pub architecture: Option<Text>,
}

/// What the name of an instance type gives away, for where the cloud cannot be asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TypeName {
    pub is_arm: bool,
    pub cpus: Option<u32>,
}

impl TypeName {
    /// As in the label `kubernetes.io/arch`.
    pub fn architecture(self) -> &'static str {
        if self.is_arm { "arm64" } else { "amd64" }
    }

    /// Reads `<family>.<size>`. `is_arm` is given the family, and its letters after the generation.
    pub fn of_family_and_size(name: &str, is_arm: fn(&str, &str) -> bool) -> Option<Self> {
        let (family, size) = name.split_once('.')?;
        let is_plain = |it: &str| {
            !it.is_empty() && (it.bytes()).all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        };
        let options = family.trim_start_matches(|it: char| it.is_ascii_lowercase());
        let options = options.trim_start_matches(|it: char| it.is_ascii_digit());
        (is_plain(family) && is_plain(size)).then(|| Self {
            is_arm: is_arm(family, options),
            cpus: Self::cpus_of_size(size),
        })
    }

    /// The CPUs of a size such as `large` or `4xlarge`.
    fn cpus_of_size(size: &str) -> Option<u32> {
        match size.strip_suffix("xlarge") {
            None => (size == "large").then_some(2),
            Some("") => Some(4),
            Some(times) => times.parse::<u32>().ok()?.checked_mul(4),
        }
    }
}
