//! The fields that OpenShift and Cluster API spell alike.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::{Sensitive, Text};
use crate::providers::gcp::spec;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ResourceTag {
    #[serde(rename = "parentID")]
    pub parent_id: Text,
    pub key: Text,
    pub value: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Entry {
    pub key: Text,
    pub value: Text,
}

#[derive(Default, Deserialize, PartialEq, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Shielded {
    pub secure_boot: Option<Switch>,
    pub virtualized_trusted_platform_module: Option<Switch>,
    pub integrity_monitoring: Option<Switch>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, JsonSchema)]
pub enum Switch {
    Enabled,
    Disabled,
}

#[derive(Clone, Copy, Deserialize, PartialEq, JsonSchema)]
pub enum Confidential {
    Disabled,
    Enabled,
    #[serde(rename = "AMDEncryptedVirtualization")]
    Sev,
    #[serde(rename = "AMDEncryptedVirtualizationNestedPaging")]
    SevSnp,
    #[serde(rename = "IntelTrustedDomainExtensions")]
    Tdx,
}

pub fn metadata(entries: &[Entry]) -> BTreeMap<Text, Sensitive> {
    let entry = |it: &Entry| (it.key.clone(), Sensitive::new(it.value.as_str()));
    entries.iter().map(entry).collect()
}

pub fn resource_tags(tags: &[ResourceTag]) -> Vec<spec::ResourceTag> {
    let named = |tag: &ResourceTag| spec::ResourceTag::Named {
        parent: tag.parent_id.clone(),
        key: tag.key.clone(),
        value: tag.value.clone(),
    };
    tags.iter().map(named).collect()
}

/// A VM takes one value for each key, and its own outranks its cluster's.
pub fn add_resource_tags(vm: &mut spec::Spec, of_cluster: &[ResourceTag]) {
    let all = resource_tags(of_cluster)
        .into_iter()
        .chain(vm.resource_tags.drain(..));
    let by_key = all.map(|tag| match &tag {
        spec::ResourceTag::Named { parent, key, .. } => (format!("{parent}/{key}"), tag),
        spec::ResourceTag::Ids { key, .. } => (key.to_string(), tag),
    });
    vm.resource_tags = BTreeMap::from_iter(by_key).into_values().collect();
}

impl Shielded {
    pub fn shielding(&self) -> spec::Shielding {
        spec::Shielding::Set {
            secure_boot: self.secure_boot == Some(Switch::Enabled),
            vtpm: self.virtualized_trusted_platform_module != Some(Switch::Disabled),
            integrity_monitoring: self.integrity_monitoring != Some(Switch::Disabled),
        }
    }
}

impl Confidential {
    pub fn technology(self) -> Option<spec::Confidential> {
        match self {
            Self::Disabled => None,
            Self::Enabled => Some(spec::Confidential::Any),
            Self::Sev => Some(spec::Confidential::Sev),
            Self::SevSnp => Some(spec::Confidential::SevSnp),
            Self::Tdx => Some(spec::Confidential::Tdx),
        }
    }
}
