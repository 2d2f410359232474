//! The fields that OpenShift and Cluster API spell alike.

use serde::Deserialize;

use crate::model::{Sensitive, Text};
use crate::providers::gcp::spec;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ServiceAccount {
    pub email: Text,
    pub scopes: Vec<Text>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Hash)]
#[serde(default)]
pub struct ResourceTag {
    #[serde(rename = "parentID")]
    pub parent_id: Text,
    pub key: Text,
    pub value: Text,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Hash)]
#[serde(default)]
pub struct Entry {
    pub key: Text,
    pub value: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Gpu {
    pub r#type: Text,
    pub count: u32,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Shielded {
    pub secure_boot: Option<Switch>,
    pub virtualized_trusted_platform_module: Option<Switch>,
    pub integrity_monitoring: Option<Switch>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
pub enum Switch {
    Enabled,
    Disabled,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
pub enum ProvisioningModel {
    Standard,
    Spot,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
pub enum Maintenance {
    Terminate,
    Migrate,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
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

pub fn resource_tag(tag: &ResourceTag) -> spec::ResourceTag {
    spec::ResourceTag::Named {
        parent: tag.parent_id.clone(),
        key: tag.key.clone(),
        value: tag.value.clone(),
    }
}

impl Entry {
    pub fn metadata(&self) -> (Text, Sensitive) {
        (self.key.clone(), Sensitive::new(self.value.as_str()))
    }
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

impl From<Maintenance> for spec::Maintenance {
    fn from(policy: Maintenance) -> Self {
        match policy {
            Maintenance::Migrate => Self::Migrate,
            Maintenance::Terminate => Self::Terminate,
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
