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

    /// The CPUs of a size such as `large` or `4xlarge`.
    pub fn cpus_of_size(size: &str) -> Option<u32> {
        match size.strip_suffix("xlarge") {
            None => (size == "large").then_some(2),
            Some("") => Some(4),
            Some(times) => times.parse::<u32>().ok()?.checked_mul(4),
        }
    }
}
