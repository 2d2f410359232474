//! AWS providerSpecs and providerIDs.

mod admission;
mod cluster;
mod config;
mod launch;
#[cfg(test)]
mod tests;
mod vm_fields;

use itertools::Itertools;
use serde_json::Value;

use self::config::{BalancerType, Config};
use super::spec::{self, CLOUD};
use crate::api::check::Check;
use crate::api::openshift::provider::{
    CaConfigMap, Dialect, Fields, Launchable, Placement, Provider, ProviderInfo, ProviderSpec,
    ROOT, StatusKeys, VmFields,
};
use crate::api::validation::Review;
use crate::model::{Address, AddressKind, Instance, InstanceId, LaunchSpec, Place, Shared, Text};

const DIALECT: &Dialect = &Dialect {
    status: Some(StatusKeys::USUAL),
    id_annotation: None,
    status_header: None,
    probes_conditions: false,
    creation_condition: "MachineCreation",
    event_source: "awscontroller",
    update_reason: "Update",
    stops_before_delete: false,
    user_data_optional: false,
    restores_all_tags: true,
    extra_tags: &[],
};

#[derive(Debug)]
pub struct Aws;

impl Provider for Aws {
    fn info(&self) -> &'static ProviderInfo {
        &ProviderInfo {
            cloud: CLOUD,
            lease: "cluster-api-provider-aws-leader",
            shape: crate::api::shape::of::<Config>,
            max_tags: spec::MAX_TAGS,
            tag_fields: &["tags"],
            needs_platform: true,
            ca_config_map: CaConfigMap::MANAGED,
            endpoints: Some(cluster::endpoints),
            kind: "AWSMachineProviderConfig",
            names: &["aws"],
            fields: &[
                "ami",
                "iamInstanceProfile",
                "blockDevices",
                "deviceIndex",
                "spotMarketOptions",
            ],
        }
    }

    fn parse(&self, value: &Value) -> ProviderSpec {
        let mut check = Check::new(ROOT);
        let config: Config = check.decode(ROOT, value);
        let spec = LaunchSpec::new(launch::spec(&config, &mut check));
        let balancers = |kind| {
            let all = config
                .load_balancers
                .iter()
                .filter(|it| it.kind == Some(kind));
            let names = all.map(|it| it.name.trim()).filter(|it| !it.is_empty());
            names.unique().map(Text::new).collect()
        };
        ProviderSpec {
            place: spec::place(&config.placement.region),
            target_pools: balancers(BalancerType::Network),
            instance_groups: balancers(BalancerType::Classic),
            ..ProviderSpec::new(&Self, DIALECT, value, check.verdict(spec.into()))
        }
    }

    fn vm_fields(&self, whole: &Value, _: &Value) -> VmFields {
        let mut check = Check::new(ROOT);
        let config: Config = check.decode(ROOT, whole);
        vm_fields::of(&config, &launch::spec(&config, &mut check))
    }

    fn defaults(&self, value: &Value, _: &str, platform: &Value) -> Fields {
        admission::defaults(value, platform)
    }

    fn admission_rules(&self, value: &Value) -> Review {
        admission::rules(value)
    }

    fn tolerates(&self, _: &Value, path: &str, has_vm: bool) -> bool {
        admission::tolerates(path, has_vm)
    }

    fn place(&self, _: &str, region: &str) -> Option<Place> {
        spec::place(region)
    }

    fn provider_id(&self, _: &Place, instance: &Instance) -> Text {
        format!("aws:///{}/{}", instance.zone, instance.id).into()
    }

    fn parse_provider_id(&self, id: &str) -> Option<(Place, InstanceId)> {
        spec::parse_provider_id(id)
    }

    fn cluster_tag(&self, _: &str, cluster_id: &str) -> (Text, Text) {
        (
            format!("{}{cluster_id}", cluster::CLUSTER_TAG_PREFIX).into(),
            "owned".into(),
        )
    }

    /// The private DNS name is the host name too.
    fn addresses(&self, _: &str, instance: &Instance) -> Vec<Address> {
        let mut all = instance.addresses.to_vec();
        let mut names = instance.addresses.iter().enumerate();
        if let Some((at, name)) = names.find(|(_, it)| it.kind == AddressKind::InternalDns) {
            let kind = AddressKind::Hostname;
            all.insert(
                at + 1,
                Address {
                    kind,
                    ..name.clone()
                },
            );
        }
        all
    }

    /// Any name of an object fits in a tag.
    fn name_problems(&self, _: &LaunchSpec, _: &str) -> Vec<String> {
        Vec::new()
    }

    fn launch_in(&self, spec: &Shared<LaunchSpec>, placement: &Placement<'_>) -> Launchable {
        match spec.get().filter(|_| !placement.platform.is_null()) {
            Some(own) => Ok(LaunchSpec::new(cluster::complete(own, placement.platform)?).into()),
            None => Ok(spec.clone()),
        }
    }
}
