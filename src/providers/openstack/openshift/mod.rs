//! OpenStack providerSpecs and providerIDs. OpenShift's webhook neither defaults nor checks these.

mod cluster;
mod config;
mod launch;
mod ports;
#[cfg(test)]
mod tests;
mod user_data;
mod vm_fields;

use itertools::chain;
use serde_json::Value;

use self::config::Config;
use super::spec::{self, CLOUD, CONTROLLER_TAG, MAX_CHARS, Spec};
use crate::api::check::Check;
use crate::api::decode::text;
use crate::api::openshift::provider::{
    CaConfigMap, Dialect, Identity, Launchable, Placement, Provider, ProviderInfo, ProviderSpec,
    ROOT, USER_DATA_SECRET, VmFields, secret_ref,
};
use crate::model::{
    Address, AddressKind, Instance, InstanceId, LaunchSpec, Place, Secret, Sensitive, Shared, Tags,
    Text,
};

const DIALECT: &Dialect = &Dialect {
    status: None,
    id_annotation: Some("openstack-resourceId"),
    status_header: None,
    probes_conditions: false,
    creation_condition: "MachineCreation",
    event_source: "openstack_controller",
    update_reason: "Updated",
    stops_before_delete: false,
    user_data_optional: false,
    restores_all_tags: false,
    extra_tags: &[(CONTROLLER_TAG, "")],
};

#[derive(Debug)]
pub struct Openstack;

impl Provider for Openstack {
    fn info(&self) -> &'static ProviderInfo {
        &ProviderInfo {
            cloud: CLOUD,
            lease: "cluster-api-provider-openstack-leader",
            shape: crate::api::shape::of::<Config>,
            // A spec is held to each of the two limits.
            max_tags: spec::MAX_TAGS + spec::MAX_METADATA,
            tag_fields: &["tags", "serverMetadata"],
            needs_platform: true,
            // Keystone has the endpoints, and the cluster only a CA.
            endpoints: Some(|_| Tags::new()),
            ca_config_map: CaConfigMap::ORIGINAL,
            kind: "OpenstackProviderSpec",
            names: &["openstack"],
            fields: &["cloudsSecret", "cloudName", "flavor", "serverMetadata"],
        }
    }

    fn parse(&self, value: &Value) -> ProviderSpec {
        let mut check = Check::new(ROOT);
        let config: Config = check.decode(ROOT, value);
        let spec = LaunchSpec::new(launch::spec(&config, &mut check));
        ProviderSpec {
            place: self.place(&text(value, "cloudName"), ""),
            credentials_secret: secret_ref(value, "cloudsSecret"),
            user_data_secret: secret_ref(value, USER_DATA_SECRET),
            instance_type: text(value, "flavor"),
            ..ProviderSpec::new(&Self, DIALECT, value, check.verdict(spec.into()))
        }
    }

    fn vm_fields(&self, whole: &Value, _: &Value) -> VmFields {
        let mut check = Check::new(ROOT);
        let config: Config = check.decode(ROOT, whole);
        vm_fields::of(&launch::spec(&config, &mut check), config.cloud_name.trim())
    }

    /// Metadata with no value would be taken for a tag.
    fn tags(&self, spec: &LaunchSpec) -> Tags {
        let is_tag = |key: &Text| spec.get().is_some_and(|it: &Spec| it.tags.contains(key));
        let mut tags = spec.tags();
        tags.retain(|key, value| !value.is_empty() || is_tag(key));
        tags
    }

    fn place(&self, cloud_name: &str, _: &str) -> Option<Place> {
        Some(spec::place(cloud_name, ""))
    }

    fn provider_id(&self, _: &Place, instance: &Instance) -> Text {
        format!("openstack:///{}", instance.id).into()
    }

    fn user_data(
        &self,
        secret: &Secret,
        bytes: &Sensitive,
        machine: &Identity<'_>,
    ) -> Result<Sensitive, String> {
        user_data::render(secret, bytes, machine)
    }

    /// Only the credentials name the region.
    fn parse_provider_id(&self, id: &str) -> Option<(Place, InstanceId)> {
        Some((spec::place("", ""), spec::parse_provider_id(id)?.1))
    }

    fn cluster_tag(&self, namespace: &str, cluster_id: &str) -> (Text, Text) {
        (format!("{namespace}-{cluster_id}").into(), Text::default())
    }

    fn addresses(&self, machine_name: &str, instance: &Instance) -> Vec<Address> {
        let names = [AddressKind::Hostname, AddressKind::InternalDns].map(|kind| Address {
            kind,
            address: machine_name.into(),
        });
        instance.addresses.iter().cloned().chain(names).collect()
    }

    fn name_problems(&self, spec: &LaunchSpec, name: &str) -> Vec<String> {
        let suffixes = spec.get().into_iter().flat_map(|it: &Spec| {
            let volumes = it.all_disks().filter_map(|it| it.0.volume.as_ref());
            let ports = it.ports.iter().map(|it| it.suffix.len());
            chain(ports, volumes.map(|it| it.suffix.len()))
        });
        let most = MAX_CHARS.saturating_sub(suffixes.max().unwrap_or_default());
        let problem =
            || format!("must have at most {most} characters, as ports and volumes add to it");
        Vec::from_iter((name.len() > most).then(problem))
    }

    fn launch_in(&self, spec: &Shared<LaunchSpec>, placement: &Placement<'_>) -> Launchable {
        Ok(match spec.get().filter(|_| !placement.platform.is_null()) {
            Some(own) => LaunchSpec::new(cluster::complete(own, placement.platform)).into(),
            None => spec.clone(),
        })
    }
}
