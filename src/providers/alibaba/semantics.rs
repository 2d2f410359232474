//! How ECS behaves, where clouds differ.

use crate::model::{Cloud, CloudInfo, Naming, Resend, Semantics};

pub const CLOUD: Cloud = Cloud(&CloudInfo {
    name: "alibaba",
    region_of: |region| region,
    semantics: Semantics {
        naming: Naming::NameTag,
        resend: Resend::Token,
        lists_deleted: false,
        leaves_parts: false,
    },
});
