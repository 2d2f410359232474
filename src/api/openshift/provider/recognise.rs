//! Which cloud a providerSpec is for. A Go controller has one cloud and never reads `kind`, so
//! manifests that work there may lack it or have it wrong.

use serde_json::Value;

use super::{alibaba, gcp};
use crate::api::decode::{field, text};
use crate::model::Cloud;

struct Signs {
    cloud: Cloud,
    kind: &'static str,
    /// How its other kinds begin, in lower case.
    names: &'static [&'static str],
    /// Those that the providerSpecs of AWS, Azure, OpenStack, vSphere and IBM Cloud lack.
    fields: &'static [&'static str],
}

const SIGNS: [Signs; 2] = [
    Signs {
        cloud: Cloud::Alibaba,
        kind: alibaba::KIND,
        names: &["alibaba", "alicloud", "aliyun"],
        fields: &[
            "regionId",
            "zoneId",
            "imageId",
            "vSwitch",
            "vSwitchId",
            "ramRoleName",
        ],
    },
    Signs {
        cloud: Cloud::Gcp,
        kind: gcp::KIND,
        names: &["gcp", "gce"],
        fields: &[
            "machineType",
            "networkInterfaces",
            "serviceAccounts",
            "gcpMetadata",
            "canIPForward",
        ],
    },
];

/// By `kind`, or by the fields where there is none. `None` for a cloud that drover does not drive.
pub fn cloud_of(value: &Value) -> Option<Cloud> {
    let kind = text(value, "kind").to_lowercase();
    let likeness = |signs: &Signs| match kind.as_str() {
        "" => (signs.fields.iter().filter_map(|name| field(value, name))).count(),
        kind => usize::from(
            signs.names.iter().any(|name| kind.starts_with(name))
                || (kind.len().abs_diff(signs.kind.len()) <= 1
                    && strsim::osa_distance(kind, &signs.kind.to_lowercase()) <= 1),
        ),
    };
    let scored = SIGNS.iter().map(|signs| (likeness(signs), signs.cloud));
    let (score, cloud) = scored.max_by_key(|(score, _)| *score)?;
    (score > 0).then_some(cloud)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_spec_is_ours_by_its_kind_or_else_by_its_fields() {
        let (ecs, gce) = (Some(Cloud::Alibaba), Some(Cloud::Gcp));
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
            assert_eq!(cloud_of(&spec), cloud, "{spec}");
        }
    }
}
