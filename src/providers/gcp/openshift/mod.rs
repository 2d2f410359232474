//! GCP providerSpecs and providerIDs.

mod admission;
mod cluster;
mod config;
mod defaults;
mod launch;
#[cfg(test)]
mod tests;
mod vm_fields;

use serde_json::{Value, json};

use self::config::Config;
use super::manifest;
use super::spec::{self, CLOUD, Shielding, Spec};
use crate::api::check::Check;
use crate::api::decode::{decode, text};
use crate::api::openshift::provider::{
    CaConfigMap, Dialect, Fields, Launchable, Placement, Provider, ProviderInfo, ProviderSpec,
    ROOT, StatusKeys, VmFields,
};
use crate::api::validation::Review;
use crate::model::{
    Address, AddressKind, Group, Instance, InstanceId, LaunchSpec, Place, Shared, Tags, Text,
};

const KIND: &str = "GCPMachineProviderSpec";
const DIALECT: &Dialect = &Dialect {
    status: Some(StatusKeys::USUAL),
    id_annotation: None,
    status_header: None,
    probes_conditions: false,
    creation_condition: "MachineCreated",
    event_source: "gcpcontroller",
    update_reason: "Update",
    stops_before_delete: false,
    user_data_optional: false,
    restores_all_tags: false,
    extra_tags: &[],
};

#[derive(Debug)]
pub struct Gcp;

impl Provider for Gcp {
    fn info(&self) -> &'static ProviderInfo {
        &ProviderInfo {
            cloud: CLOUD,
            lease: "cluster-api-provider-gcp-leader",
            shape: crate::api::shape::of::<Config>,
            max_tags: spec::MAX_LABELS,
            tag_fields: &["labels"],
            needs_platform: true,
            ca_config_map: CaConfigMap::MANAGED,
            endpoints: None,
            kind: KIND,
            names: &["gcp", "gce"],
            fields: &[
                "machineType",
                "networkInterfaces",
                "serviceAccounts",
                "gcpMetadata",
                "canIPForward",
            ],
        }
    }

    fn parse(&self, value: &Value) -> ProviderSpec {
        let mut check = Check::new(ROOT);
        let config: Config = check.decode(ROOT, value);
        let target_pools = config.target_pools.clone();
        let spec = LaunchSpec::new(launch::spec(config, &mut check));
        ProviderSpec {
            place: self.place(&text(value, "projectID"), &text(value, "zone")),
            instance_type: text(value, "machineType"),
            target_pools,
            ..ProviderSpec::new(&Self, DIALECT, value, check.verdict(spec.into()))
        }
    }

    fn vm_fields(&self, whole: &Value, stated: &Value) -> VmFields {
        let spec = launch::spec(decode(whole, ROOT).0, &mut Check::new(ROOT));
        vm_fields::of(&spec, &decode(stated, ROOT).0)
    }

    /// Network tags take a call that drover does not make.
    fn tags(&self, spec: &LaunchSpec) -> Tags {
        let own = spec.get().map(|it: &Spec| it.labels.clone());
        own.unwrap_or_default()
    }

    fn defaults(&self, value: &Value, cluster_id: &str, _: &Value) -> Fields {
        defaults::defaults(value, cluster_id)
    }

    fn has_inline_user_data(&self, value: &Value) -> bool {
        let entries = decode::<Config>(value, ROOT).0.gcp_metadata;
        let is_script = |key: &str| key == "user-data" || key.contains("-script");
        entries
            .iter()
            .any(|it| is_script(&it.key) && !it.key.contains("shutdown"))
    }

    fn admission_rules(&self, value: &Value) -> Review {
        admission::rules(value)
    }

    fn tolerates(&self, value: &Value, path: &str, has_vm: bool) -> bool {
        admission::tolerates(value, path, has_vm)
    }

    fn place(&self, project: &str, zone: &str) -> Option<Place> {
        manifest::place(project, zone)
    }

    fn provider_id(&self, _: &Place, instance: &Instance) -> Text {
        manifest::provider_id(instance)
    }

    fn parse_provider_id(&self, id: &str) -> Option<(Place, InstanceId)> {
        manifest::parse_provider_id(id)
    }

    fn cluster_tag(&self, _: &str, cluster_id: &str) -> (Text, Text) {
        cluster::cluster_label(cluster_id)
    }

    /// Only the first interface counts.
    fn addresses(&self, _: &str, instance: &Instance) -> Vec<Address> {
        let own = instance.addresses.iter().enumerate();
        let first = own.take_while(|(index, ip)| {
            *index == 0 || ip.kind != AddressKind::InternalIp || ip.address.contains(':')
        });
        let first = first.map(|(_, ip)| ip.clone());
        first.chain(spec::internal_names(instance)).collect()
    }

    fn name_problems(&self, _: &LaunchSpec, name: &str) -> Vec<String> {
        Vec::from_iter(spec::name_problem(name))
    }

    fn launch_in(&self, spec: &Shared<LaunchSpec>, placement: &Placement<'_>) -> Launchable {
        let Some(own) = spec.get() else {
            return Ok(spec.clone());
        };
        Ok(LaunchSpec::new(cluster::complete(own, placement)?).into())
    }

    fn control_plane_group(&self, cluster_id: &str, place: &Place) -> Option<Group> {
        Some(Group::Instances {
            name: format!("{cluster_id}-master-{}", place.location).into(),
            backend_service: Some(format!("{cluster_id}-api-internal").into()),
        })
    }

    fn shielding_question(&self, spec: &LaunchSpec) -> Option<Shared<LaunchSpec>> {
        let question = Spec {
            disks: shielded(spec, Shielding::ByImage)?.disks.clone(),
            shielding: Shielding::ByImage,
            ..Spec::default()
        };
        Some(LaunchSpec::new(question).into())
    }

    /// An image that is not UEFI compatible cannot be shielded.
    fn shielding_off(&self, spec: &LaunchSpec, resolved: Option<&LaunchSpec>) -> Option<Value> {
        let is_off = resolved.is_none_or(|it| shielded(it, Shielding::OFF).is_some());
        shielded(spec, Shielding::ByImage).filter(|_| is_off)?;
        Some(
            json!({"providerSpec": {"value": {"shieldedInstanceConfig": {
                "secureBoot": "Disabled",
                "virtualizedTrustedPlatformModule": "Disabled",
                "integrityMonitoring": "Disabled",
            }}}}),
        )
    }
}

fn shielded(spec: &LaunchSpec, how: Shielding) -> Option<&Spec> {
    spec.get().filter(|spec: &&Spec| spec.shielding == how)
}
