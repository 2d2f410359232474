//! Which cloud a providerSpec is for. A Go controller has one cloud and never reads `kind`, so
//! manifests that work there may lack it or have it wrong.

use serde_json::Value;

use crate::api::decode::{field, text};

/// What a cloud's providerSpecs are known by.
pub struct Signs {
    pub kind: &'static str,
    /// How its other kinds begin, in lower case.
    pub names: &'static [&'static str],
    /// Those that no other cloud's providerSpec has.
    pub fields: &'static [&'static str],
}

impl Signs {
    /// By `kind`, or by the fields where there is none. Zero for no likeness.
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
                None,
            ),
            (
                json!({"vmSize": "s", "zone": "1", "resourceGroup": "g", "image": {}}),
                None,
            ),
            (json!({"template": "t", "network": {}, "disks": []}), None),
            (json!({}), None),
        ] {
            assert_eq!(recognise(&spec).map(|it| it.cloud()), cloud, "{spec}");
        }
    }
}
