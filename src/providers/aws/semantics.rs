//! How EC2 behaves, where clouds differ.

use crate::model::{Cloud, CloudInfo, Resend, Semantics};

pub const CLOUD: Cloud = Cloud(&CloudInfo {
    name: "aws",
    region_of: |region| region,
    read_type: super::instance_type::read,
    semantics: Semantics {
        resend: Resend::TokenInZone,
        batches_creates: true,
        fails_late: true,
        initializes: true,
        pools_list_addresses: true,
        ..Semantics::PLAIN
    },
});
