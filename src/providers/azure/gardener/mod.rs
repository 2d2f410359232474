//! The providerSpec of provider `Azure`, which is also the spec of an AzureMachineClass.

mod config;
mod launch;
#[cfg(test)]
#[cfg(feature = "sim")]
mod tests;

use serde_json::Value;

use self::config::Config;
use super::semantics::CLOUD;
use super::spec::{MAX_TAGS, Spec};
use super::{names, rules};
use crate::api::check::Check;
use crate::api::decode::or;
use crate::api::gardener::provider::{Driven, Driver, Marking, NodeName, Provider, Rules, Support};
use crate::cloud::fields::Fields;
use crate::model::{LaunchSpec, Route, Secret, Shared};

const TOKEN_FILE: &str = "workloadIdentityTokenFile";

pub const PROVIDER: Provider = Provider {
    names: &["Azure"],
    legacy_class: ("AzureMachineClass", "azuremachineclasses"),
    required_keys: &[
        &["clientID", "azureClientId"],
        &["clientSecret", "azureClientSecret", TOKEN_FILE],
        &["subscriptionID", "azureSubscriptionId"],
        &["tenantID", "azureTenantId"],
    ],
    optional_keys: &[&[TOKEN_FILE]],
    check_credentials: Some(check_credentials),
    support: Support::Driven(&DRIVER),
};

const DRIVER: Driver = Driver {
    cloud: CLOUD,
    shape: crate::api::shape::of::<Config>,
    read,
    provider_id: |place, vm| {
        let location = or(&place.location, &vm.region);
        format!("azure:///{location}/{}", vm.id).into()
    },
    parse_provider_id: names::parse_provider_id,
    node_name: NodeName::Derived(|machine_name, _| machine_name.into()),
    launch_with: None,
    metric_labels: ["azure", "virtual_machine"],
};

fn check_credentials(secret: &Secret) -> Vec<String> {
    let fields = Fields::of_secret(secret);
    let both = fields
        .get("clientSecret or azureClientSecret")
        .and(fields.get(TOKEN_FILE));
    Vec::from_iter(both.map(|_| format!("has both clientSecret and {TOKEN_FILE}; keep one")))
}

fn read(value: &Value, class: Rules, mut check: Check) -> Driven {
    let config: Config = check.decode(class.root(), value);
    let location = check.require("location", &config.location);
    let group = check.require("resourceGroup", &config.resource_group);
    rules::place(&mut check, &group, &location);
    let spec = launch::spec(&mut check, &config, class);
    let clouds = ["AzurePublic", "AzureChina", "AzureGovernment"];
    let stated = config.cloud_configuration.name.trim();
    let is_usual = matches!(
        &*rules::one_of(&mut check, "cloudConfiguration.name", stated, &clouds),
        "AzurePublic"
    );
    // A name that is not known stays, so that no call goes to the public cloud in its place.
    let route = (!is_usual && !stated.is_empty()).then(|| Route {
        endpoints: [(names::CLOUD_NAME.into(), stated.into())].into(),
        ..Route::default()
    });

    let marked = Marking::DOTTED.check(&mut check, config.tags.keys());
    rules::tags(
        &mut check,
        &config.tags,
        MAX_TAGS - 1 - spec.disks_tag().iter().count(),
    );
    let tags = config
        .tags
        .into_iter()
        .filter(|(key, _)| !names::is_own_tag(key));
    let (marks, tags) = tags.partition(|(key, _)| marked && Marking::DOTTED.is_mark(key));
    Driven {
        driver: &DRIVER,
        place: names::place(&group, &location)
            .filter(|_| !group.is_empty() && !location.is_empty()),
        route: route.map(Shared::new),
        marks: Shared::new(marks),
        launch: check.verdict(LaunchSpec::new(Spec { tags, ..spec }).into()),
    }
}
