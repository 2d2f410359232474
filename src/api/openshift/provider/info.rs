//! What a cloud states about itself, and how its providerSpecs are recognised.

use serde_json::Value;

use crate::api::decode::{field, text};
use crate::model::{Cloud, Tags};

pub struct ProviderInfo {
    pub cloud: Cloud,
    /// The Lease of the Go controller.
    pub lease: &'static str,
    /// The fields that are read from a providerSpec.
    pub shape: fn() -> Value,
    pub max_tags: usize,
    /// The fields that hold a VM's tags.
    pub tag_fields: &'static [&'static str],
    /// Whether a launch depends on the Infrastructure object.
    pub needs_platform: bool,
    /// Reads how the cluster reaches its cloud from its `platformStatus`, where the Go controller does.
    pub endpoints: Option<fn(&Value) -> Tags>,
    /// Read only by a cloud that has `endpoints`.
    pub ca_config_map: CaConfigMap,
    pub kind: &'static str,
    /// How its other kinds begin, in lower case.
    pub names: &'static [&'static str],
    /// Those that no other cloud's providerSpec has.
    pub fields: &'static [&'static str],
}

/// A ConfigMap in which OpenShift keeps the cloud's CA bundle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CaConfigMap {
    pub namespace: &'static str,
    pub name: &'static str,
}

impl CaConfigMap {
    pub const MANAGED: Self = Self {
        namespace: "openshift-config-managed",
        name: "kube-cloud-config",
    };
    /// The one that administrators edit.
    pub const ORIGINAL: Self = Self {
        namespace: "openshift-config",
        name: "cloud-provider-config",
    };
}

impl ProviderInfo {
    /// By `kind`, or by the fields where there is none; zero for no likeness. A Go controller has
    /// one cloud and never reads `kind`, so manifests that work there may lack it or have it wrong.
    pub fn likeness(&self, value: &Value) -> usize {
        match text(value, "kind").to_lowercase().as_str() {
            "" => (self.fields.iter().filter_map(|name| field(value, name))).count(),
            kind => usize::from(
                self.names.iter().any(|name| kind.starts_with(name))
                    || (kind.len().abs_diff(self.kind.len()) <= 1
                        && strsim::osa_distance(kind, &self.kind.to_lowercase()) <= 1),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::api::openshift::provider::recognise;

    #[test]
    fn a_spec_is_ours_by_its_kind_or_else_by_its_fields() {
        let (ecs, gce) = (
            Some(crate::providers::alibaba::spec::CLOUD),
            Some(crate::providers::gcp::spec::CLOUD),
        );
        for (spec, cloud) in [
            (json!({"kind": "AlicloudMachineProviderConfig"}), ecs),
            (json!({"Kind": " gcpmachineproviderconfig"}), gce),
            (json!({"kind": "GPCMachineProviderSpec"}), gce),
            (json!({"RegionID": "r", "instanceType": "t"}), ecs),
            (json!({"kind": "", "machineType": "t", "zone": "z"}), gce),
            (
                json!({"kind": null, "imageId": "m", "vSwitch": {}, "machineType": "t"}),
                ecs,
            ),
            (
                json!({"kind": "OCIMachineProviderSpec", "imageId": "m"}),
                None,
            ),
            (
                json!({"ami": {}, "instanceType": "t", "securityGroups": [], "tags": []}),
                Some(crate::providers::aws::spec::CLOUD),
            ),
            (
                json!({"vmSize": "s", "zone": "1", "resourceGroup": "g", "image": {}}),
                Some(crate::providers::azure::spec::CLOUD),
            ),
            (json!({"template": "t", "network": {}, "disks": []}), None),
            (json!({}), None),
        ] {
            assert_eq!(recognise(&spec).map(|it| it.info().cloud), cloud, "{spec}");
        }
    }
}
