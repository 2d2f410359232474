//! The providerSpec of provider `OpenStack`, whose `spec` is also that of an OpenStackMachineClass.

mod config;
mod launch;
#[cfg(test)]
mod tests;

use serde::de::IgnoredAny;
use serde_json::Value;

use self::config::Config;
use super::driver::class_secret_problem;
use super::rules::{self as nova, is_range};
use super::spec::{self, CLOUD};
use crate::api::check::Check;
use crate::api::decode::{field, or};
use crate::api::gardener::provider::{Driven, Driver, Marking, NodeName, Provider, Rules, Support};
use crate::api::shape;
use crate::model::{LaunchSpec, Shared};

pub const PROVIDER: Provider = Provider {
    names: &["OpenStack"],
    legacy_class: ("OpenStackMachineClass", "openstackmachineclasses"),
    // Gardener's controller sends only the names, so they win over the IDs.
    required_keys: &[
        &["authURL"],
        &["applicationCredentialSecret", "password"],
        &["domainName", "domainID"],
        &["tenantName", "tenantID"],
    ],
    optional_keys: &[
        &["username"],
        &["applicationCredentialID", "applicationCredentialName"],
        &["userDomainName", "userDomainID"],
        &["caCert"],
        &["clientCert"],
        &["clientKey"],
        &["insecure"],
    ],
    check_credentials: Some(|secret| Vec::from_iter(class_secret_problem(secret))),
    support: Support::Driven(&DRIVER),
};

const DRIVER: Driver = Driver {
    cloud: CLOUD,
    shape: || {
        let fields = shape::of::<Config>();
        shape::graft(shape::also(fields.clone(), &["spec"]), "spec", fields)
    },
    read,
    provider_id: |place, vm| format!("openstack:///{}/{}", place.location, vm.id).into(),
    parse_provider_id: |text| {
        let (region, id) = spec::parse_provider_id(text)?;
        Some((spec::place("", region), id))
    },
    node_name: NodeName::Derived(|machine_name, _| machine_name.into()),
    launch_with: None,
    metric_labels: ["openstack", "nova"],
};

fn read(value: &Value, rules: Rules, mut check: Check) -> Driven {
    let config: Config = match rules {
        Rules::Legacy => check.decode(rules.root(), value),
        Rules::Current => {
            // The limits on a spec's size hold for the whole of it.
            check.decode::<Option<IgnoredAny>>(rules.root(), value);
            let spec = field(value, "spec");
            let config = check.decode("providerSpec.spec", spec.unwrap_or(&Value::Null));
            let problem = "is required; put the server's fields under it";
            check.refuse("", spec.is_none(), problem);
            config
        }
    };
    let bare = or(&config.image_id, &config.image_name).is_empty();
    check.refuse("imageName", bare, "is required without an imageID");
    let region = check.require("region", &config.region);
    let place = spec::is_region(&region).then(|| spec::place("", &region));
    let problem = "must be the name of a region, such as RegionOne";
    check.refuse("region", place.is_none(), problem);
    check.require("flavorName", &config.flavor_name);
    check.require("availabilityZone", &config.availability_zone);
    check.require("keyName", &config.key_name);
    check_networks(&mut check, &config);
    check_pod_cidrs(&mut check, &config, rules);
    let marked = Marking::DOTTED.check(&mut check, config.tags.keys());
    nova::metadata(&mut check, "tags", &config.tags);
    let mut marks = config.tags.clone();
    marks.retain(|key, _| marked && Marking::DOTTED.is_mark(key));
    Driven {
        driver: &DRIVER,
        place,
        route: None,
        marks: Shared::new(marks),
        launch: check.verdict(LaunchSpec::new(launch::spec(config)).into()),
    }
}

fn check_networks(check: &mut Check, config: &Config) {
    let unclear = config.network_id.trim().is_empty() == config.networks.is_empty();
    let problem = "give exactly one of networks and networkID";
    check.refuse("networks", unclear, problem);
    check.each("networks", &config.networks, |check, it| {
        let unclear = it.id.trim().is_empty() == it.name.trim().is_empty();
        check.refuse("", unclear, "must have exactly one of id and name");
    });
}

fn check_pod_cidrs(check: &mut Check, config: &Config, rules: Rules) {
    let (one, more) = (config.pod_network_cidr.trim(), &config.pod_network_cidrs);
    if more.is_empty() {
        check.require("podNetworkCidr", one);
    }
    let problem = "must be a range such as 100.96.0.0/11";
    let is_malformed = rules == Rules::Current && !one.is_empty() && !is_range(one);
    check.refuse("podNetworkCidr", is_malformed, problem);
    check.each("podNetworkCIDRs", more, |check, it| {
        check.refuse("", !is_range(it), problem)
    });
}
