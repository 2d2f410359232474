//! How ECS behaves, where clouds differ.

use crate::model::{Cloud, CloudInfo, Semantics};

pub const CLOUD: Cloud = Cloud(&CloudInfo {
    name: "alibaba",
    region_of: |region| region,
    read_type: super::instance_type::read,
    semantics: Semantics::PLAIN,
});
