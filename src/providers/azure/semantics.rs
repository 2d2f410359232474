//! How Azure behaves, where clouds differ.

use crate::model::{Cloud, CloudInfo, Naming, Resend, Semantics};

pub const CLOUD: Cloud = Cloud(&CloudInfo {
    name: "azure",
    region_of: |location| location,
    read_type: super::instance_type::read,
    semantics: Semantics {
        naming: Naming::InstanceName,
        resend: Resend::Name,
        fails_late: true,
        leaves_parts: true,
        pins_at_takeover: true,
        ..Semantics::PLAIN
    },
});
