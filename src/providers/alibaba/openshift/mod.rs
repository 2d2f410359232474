//! Alibaba providerSpecs (v1, the interim v1beta1, and v1alpha1) and providerIDs.

mod config;
mod dialect;
mod launch;
#[cfg(test)]
mod tests;
mod vm_fields;

use serde_json::Value;

use self::config::Config;
use self::dialect::CLUSTER_TAG_PREFIX;
use super::spec::{self, CLOUD, MAX_TAGS, Spec, place};
use crate::api::check::Check;
use crate::api::decode::text;
use crate::api::openshift::provider::{
    CaConfigMap, Provider, ProviderInfo, ProviderSpec, ROOT, VmFields,
};
use crate::model::{Address, AddressKind, Instance, InstanceId, LaunchSpec, NAME_TAG, Place, Text};

const KIND: &str = "AlibabaCloudMachineProviderConfig";

#[derive(Debug)]
pub struct Alibaba;

impl Provider for Alibaba {
    fn info(&self) -> &'static ProviderInfo {
        &ProviderInfo {
            cloud: CLOUD,
            lease: "cluster-api-provider-alibaba-leader",
            shape: crate::api::shape::of::<Config>,
            max_tags: MAX_TAGS,
            tag_fields: &["tag", "tags"],
            needs_platform: false,
            ca_config_map: CaConfigMap::MANAGED,
            endpoints: None,
            kind: KIND,
            names: &["alibaba", "alicloud", "aliyun"],
            fields: &[
                "regionId",
                "zoneId",
                "imageId",
                "vSwitch",
                "vSwitchId",
                "ramRoleName",
            ],
        }
    }

    fn parse(&self, value: &Value) -> ProviderSpec {
        let mut check = Check::new(ROOT);
        let config: Config = check.decode(ROOT, value);
        let dialect = config.dialect();
        let spec = LaunchSpec::new(launch::spec(config, dialect, &mut check));
        ProviderSpec {
            place: place(&text(value, "regionId")),
            ..ProviderSpec::new(&Self, dialect, value, check.verdict(spec.into()))
        }
    }

    fn vm_fields(&self, whole: &Value, _: &Value) -> VmFields {
        let mut check = Check::new(ROOT);
        let config: Config = check.decode(ROOT, whole);
        let dialect = config.dialect();
        let spec = launch::spec(config, dialect, &mut check);
        vm_fields::of(&spec, &text(whole, "regionId"))
    }

    /// OpenShift's webhook has no rules for this cloud. Its controller reads only some of our fields,
    /// and next to none once there is a VM.
    fn tolerates(&self, _: &Value, path: &str, has_vm: bool) -> bool {
        let needed = [
            "regionid",
            "instancetype",
            "imageid",
            "securitygroup",
            "vswitch",
            "resourcegroup",
        ];
        has_vm || !needed.iter().any(|field| path.starts_with(field))
    }

    fn place(&self, _: &str, region: &str) -> Option<Place> {
        place(region)
    }

    /// Nodes carry this form whichever controller made them.
    fn provider_id(&self, place: &Place, instance: &Instance) -> Text {
        format!("alicloud://{}.{}", place.location, instance.id).into()
    }

    /// Also `alibabacloud:///[<resource group>/]<region>/<zone>/<id>`.
    fn parse_provider_id(&self, id: &str) -> Option<(Place, InstanceId)> {
        let (scheme, rest) = id.split_once("://").unwrap_or(("alicloud", id));
        if !matches!(scheme, "alicloud" | "alibabacloud") {
            return None;
        }
        match *Vec::from_iter(rest.trim_start_matches('/').split('/')) {
            [dotted] => spec::locate(dotted.split_once('.')?),
            [region, _, instance] | [_, region, _, instance] => spec::locate((region, instance)),
            _ => None,
        }
    }

    fn cluster_tag(&self, _: &str, cluster_id: &str) -> (Text, Text) {
        (
            format!("{CLUSTER_TAG_PREFIX}{cluster_id}").into(),
            "owned".into(),
        )
    }

    fn addresses(&self, machine_name: &str, instance: &Instance) -> Vec<Address> {
        let name = Address {
            kind: AddressKind::InternalDns,
            address: machine_name.into(),
        };
        instance.addresses.iter().cloned().chain([name]).collect()
    }

    fn name_problems(&self, launch: &LaunchSpec, name: &str) -> Vec<String> {
        let is_used = launch
            .get()
            .is_some_and(|it: &Spec| it.instance_name.is_empty());
        let problems = [
            spec::instance_name_problem(name).filter(|_| is_used),
            spec::tag_problem(NAME_TAG, name),
        ];
        let advise = |problem| format!("{problem}; use another name");
        problems.into_iter().flatten().map(advise).collect()
    }
}
