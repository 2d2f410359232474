//! How OpenStack behaves, where clouds differ.

use crate::model::{Cloud, CloudInfo, Naming, Resend, Semantics};

pub const CLOUD: Cloud = Cloud(&CloudInfo {
    name: "openstack",
    region_of: |region| region,
    read_type: super::instance_type::read,
    semantics: Semantics {
        naming: Naming::InstanceName,
        resend: Resend::Nothing,
        initializes: true,
        fails_late: true,
        leaves_parts: true,
        counts_gpus: false,
        ..Semantics::PLAIN
    },
});
