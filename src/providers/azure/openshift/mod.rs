//! Azure providerSpecs and providerIDs.

mod admission;
mod cluster;
mod config;
mod defaults;
mod launch;
mod security;
#[cfg(test)]
mod tests;
mod vm_fields;

use serde_json::Value;

use self::config::Config;
use super::names;
use super::semantics::CLOUD;
use super::spec::{MAX_TAGS, Spec};
use crate::api::check::Check;
use crate::api::decode::{decode, text};
use crate::api::openshift::provider::{
    CREDENTIALS_SECRET, CaConfigMap, Dialect, Fields, Launchable, Placement, Provider,
    ProviderInfo, ProviderSpec, ROOT, StatusKeys, VmFields, secret_ref,
};
use crate::api::validation::Review;
use crate::model::AddressKind::{Hostname, InternalDns};
use crate::model::{Address, Instance, InstanceId, LaunchSpec, Place, Scope, Shared, Text};

const MAX_DISK_NAME: usize = 80;

const DIALECT: &Dialect = &Dialect {
    status: Some(StatusKeys {
        id: "vmId",
        state: "vmState",
    }),
    id_annotation: None,
    status_header: None,
    probes_conditions: false,
    creation_condition: "MachineCreated",
    event_source: "azure-controller",
    update_reason: "Updated",
    stops_before_delete: false,
    user_data_optional: false,
    restores_all_tags: false,
    extra_tags: &[],
};

#[derive(Debug)]
pub struct Azure;

impl Provider for Azure {
    fn info(&self) -> &'static ProviderInfo {
        &ProviderInfo {
            cloud: CLOUD,
            lease: "cluster-api-provider-azure-leader",
            shape: crate::api::shape::of::<Config>,
            max_tags: MAX_TAGS,
            tag_fields: &["tags"],
            needs_platform: true,
            endpoints: Some(cluster::route),
            ca_config_map: CaConfigMap::MANAGED,
            kind: "AzureMachineProviderSpec",
            names: &["azure"],
            fields: &[
                "vmSize",
                "osDisk",
                "vnet",
                "managedIdentity",
                "networkResourceGroup",
            ],
        }
    }

    fn parse(&self, value: &Value) -> ProviderSpec {
        let mut check = Check::new(ROOT);
        let config: Config = check.decode(ROOT, value);
        let spec = LaunchSpec::new(launch::spec(&config, &mut check));
        ProviderSpec {
            place: self.place(&text(value, "resourceGroup"), &text(value, "location")),
            instance_type: text(value, "vmSize"),
            credentials_secret: secret_ref(value, CREDENTIALS_SECRET),
            ..ProviderSpec::new(&Self, DIALECT, value, check.verdict(spec.into()))
        }
    }

    fn vm_fields(&self, whole: &Value, stated: &Value) -> VmFields {
        let spec = launch::spec(&decode(whole, ROOT).0, &mut Check::new(ROOT));
        vm_fields::of(&spec, &decode(stated, ROOT).0)
    }

    fn defaults(&self, value: &Value, cluster_id: &str, _: &Value) -> Fields {
        defaults::defaults(value, cluster_id)
    }

    fn inherited(&self, spec: &ProviderSpec, scope: &Scope) -> Fields {
        let launch = spec.launch.as_ref().ok().and_then(|it| it.get());
        let known = spec.place.as_ref().zip(launch);
        known
            .map(|(place, launch)| cluster::inherited(place, launch, scope))
            .unwrap_or_default()
    }

    fn admission_rules(&self, value: &Value) -> Review {
        admission::rules(value)
    }

    fn tolerates(&self, _: &Value, path: &str, has_vm: bool) -> bool {
        admission::tolerates(path, has_vm)
    }

    fn place(&self, group: &str, location: &str) -> Option<Place> {
        names::place(group, location)
    }

    fn provider_id(&self, place: &Place, instance: &Instance) -> Text {
        format!("azure://{}", self.status_id(place, instance)).into()
    }

    fn status_id(&self, _: &Place, instance: &Instance) -> Text {
        let subscription = instance
            .settings
            .get(names::SUBSCRIPTION)
            .map_or("", Text::as_str);
        names::vm_id(subscription, &instance.project, &instance.id).into()
    }

    fn parse_provider_id(&self, id: &str) -> Option<(Place, InstanceId)> {
        names::parse_provider_id(id)
    }

    fn cluster_tag(&self, _: &str, cluster_id: &str) -> (Text, Text) {
        (
            format!("{}{cluster_id}", names::OPENSHIFT_MARK).into(),
            names::OWNED.into(),
        )
    }

    /// The names come first, as the Go controller has them.
    fn addresses(&self, _: &str, instance: &Instance) -> Vec<Address> {
        let mut addresses = instance.addresses.to_vec();
        addresses.sort_by_key(|it| (it.kind != Hostname, it.kind != InternalDns));
        addresses
    }

    fn name_problems(&self, spec: &LaunchSpec, name: &str) -> Vec<String> {
        let Some(spec) = spec.get::<Spec>() else {
            return Vec::new();
        };
        let (most, whose) = match spec.login.is_windows {
            true => (15, "a Windows VM's name"),
            false => (64, "a VM's name"),
        };
        let too_long = (name.len() > most)
            .then(|| format!("must have at most {most} characters, as it becomes {whose}"));
        let longest = spec
            .data_disks
            .iter()
            .map(|it| &it.suffix)
            .max_by_key(|it| it.len());
        let disk = longest.filter(|it| name.len() + it.len() > MAX_DISK_NAME).map(|suffix| {
            format!("must have at most {MAX_DISK_NAME} characters together with {suffix}, as they name a disk; shorten either")
        });
        too_long.into_iter().chain(disk).collect()
    }

    fn launch_in(&self, spec: &Shared<LaunchSpec>, placement: &Placement<'_>) -> Launchable {
        let Some(own) = spec.get() else {
            return Ok(spec.clone());
        };
        Ok(LaunchSpec::new(cluster::complete(own, placement)?).into())
    }
}
