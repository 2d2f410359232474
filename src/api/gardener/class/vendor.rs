//! The clouds that Gardener's classes describe, and the Secret keys that each needs.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Alicloud,
    Aws,
    Azure,
    Gcp,
    OpenStack,
    Packet,
}

/// The names that one setting goes by. The first that is present wins.
pub type Aliases = &'static [&'static str];

impl Vendor {
    /// From a MachineClass's `provider`.
    pub fn named(provider: &str) -> Option<Self> {
        Some(match provider.trim().to_ascii_lowercase().as_str() {
            "alicloud" => Self::Alicloud,
            "aws" => Self::Aws,
            "azure" => Self::Azure,
            "gcp" => Self::Gcp,
            "openstack" => Self::OpenStack,
            "packet" | "equinixmetal" => Self::Packet,
            _ => return None,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Alicloud => "Alicloud",
            Self::Aws => "AWS",
            Self::Azure => "Azure",
            Self::Gcp => "GCP",
            Self::OpenStack => "OpenStack",
            Self::Packet => "Packet",
        }
    }

    pub fn required_keys(self) -> &'static [Aliases] {
        match self {
            Self::Alicloud => &[
                &["alicloudAccessKeyID", "accessKeyID"],
                &["alicloudAccessKeySecret", "accessKeySecret"],
            ],
            Self::Aws => &[
                &["providerAccessKeyId", "accessKeyID"],
                &["providerSecretAccessKey", "secretAccessKey"],
            ],
            Self::Azure => &[
                &["azureClientId", "clientID"],
                &["azureClientSecret", "clientSecret"],
                &["azureSubscriptionId", "subscriptionID"],
                &["azureTenantId", "tenantID"],
            ],
            Self::Gcp => &[&[
                "serviceAccountJSON",
                "serviceaccount.json",
                "credentialsConfig",
            ]],
            Self::OpenStack => &[
                &["authURL"],
                &["username"],
                &["password"],
                &["domainName", "domainID"],
                &["tenantName", "tenantID"],
            ],
            Self::Packet => &[&["apiToken"]],
        }
    }

    pub fn optional_keys(self) -> &'static [Aliases] {
        match self {
            Self::Gcp => &[&["projectID"]],
            _ => &[],
        }
    }
}
