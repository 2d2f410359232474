//! How Compute Engine behaves, where clouds differ.

use crate::model::{Cloud, CloudInfo, Naming, Resend, Semantics};

pub const CLOUD: Cloud = Cloud(&CloudInfo {
    name: "gcp",
    region_of,
    read_type: super::instance_type::read,
    semantics: Semantics {
        naming: Naming::InstanceName,
        resend: Resend::Name,
        ..Semantics::PLAIN
    },
});

/// `us-central1` for `us-central1-a`.
pub fn region_of(zone: &str) -> &str {
    zone.rsplit_once('-').map_or(zone, |(region, _)| region)
}
