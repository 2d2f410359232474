//! The providerSpec of provider `AWS`, which is also the spec of an AWSMachineClass.

mod config;
mod rules;

use serde_json::Value;

use self::config::Config;
use super::spec::{self, CLOUD, Device, Interface, Market, Placement, Reference, Spec, Volume};
use crate::api::check::Check;
use crate::api::decode::{field, from_json};
use crate::api::gardener::provider::{
    Driven, Driver, Launchable, Marking, NodeName, Provider, Rules, Support,
};
use crate::model::{LaunchSpec, Shared, Tags, Text};

pub const PROVIDER: Provider = Provider {
    names: &["AWS"],
    legacy_class: ("AWSMachineClass", "awsmachineclasses"),
    required_keys: &[
        &[
            "providerAccessKeyId",
            "accessKeyID",
            "workloadIdentityTokenFile",
        ],
        &["providerSecretAccessKey", "secretAccessKey", "roleARN"],
    ],
    // These win over a key.
    optional_keys: &[&["workloadIdentityTokenFile"], &["roleARN"]],
    check_credentials: None,
    support: Support::Driven(&DRIVER),
};

const DRIVER: Driver = Driver {
    cloud: CLOUD,
    shape: crate::api::shape::of::<Config>,
    read,
    provider_id: |place, vm| format!("aws:///{}/{}", place.location, vm.id).into(),
    parse_provider_id: spec::parse_provider_id,
    node_name: NodeName::InternalDns,
    launch_with: Some(with_placement),
    metric_labels: ["aws", "ec2"],
};

const PLACEMENT_ANNOTATION: &str = "machine.sapcloud.io/awsPlacement";

fn read(value: &Value, rules: Rules, mut check: Check) -> Driven {
    let config: Config = check.decode(rules.root(), value);
    rules::check(&mut check, &config, rules);
    let marked = Marking::SLASHED.check(&mut check, config.tags.keys());
    let tags = config
        .tags
        .clone()
        .into_iter()
        .filter(|(key, _)| !spec::is_own_tag(key));
    let (marks, tags) = tags.partition(|(key, _)| marked && Marking::SLASHED.is_mark(key));
    let is_spot = field(value, "spotPrice").is_some();
    Driven {
        driver: &DRIVER,
        route: None,
        place: spec::place(&config.region),
        marks: Shared::new(marks),
        launch: check.verdict(LaunchSpec::new(launch(config, tags, is_spot)).into()),
    }
}

fn launch(config: Config, tags: Tags, is_spot: bool) -> Spec {
    let spot = || Market::Spot {
        max_price: config.spot_price.as_deref().map(|it| it.trim().into()),
    };
    let market = match config.instance_market_options.and_then(|it| it.market_type) {
        Some(kind) if kind == "spot" => Some(Market::Spot { max_price: None }),
        Some(kind) if kind == "on-demand" => None,
        Some(kind) => Some(Market::Other(kind)),
        None => is_spot.then(spot),
    };
    let is_lone = config.block_devices.len() == 1;
    let device = |config::Device { device_name, ebs }| Device {
        device_name: Some(device_name).filter(|it| !is_lone && it != rules::ROOT_DEVICE),
        ebs: Volume {
            iops: ebs.iops.filter(|it| *it > 0),
            // EC2 refuses a key for a volume that is not encrypted.
            kms_key_id: ebs.kms_key_id.filter(|_| ebs.encrypted == Some(true)),
            delete_on_termination: ebs.delete_on_termination.or(Some(true)),
            ..ebs
        },
    };
    Spec {
        image: by_id(&config.ami),
        instance_type: config.machine_type.trim().into(),
        key_name: config.key_name,
        profile: config.iam,
        interfaces: (0..)
            .zip(config.network_interfaces)
            .map(interface)
            .collect(),
        devices: config.block_devices.into_iter().map(device).collect(),
        tags,
        tags_interfaces: true,
        market,
        reservation: config.capacity_reservation,
        placement: config.placement,
        metadata: config.instance_metadata_options,
        cpu: config.cpu_options,
        ebs_optimized: config.ebs_optimized,
        monitoring: config.monitoring,
        forwards: config.src_and_dst_checks_enabled == Some(false),
        ..Spec::default()
    }
}

fn by_id(id: &Text) -> Reference {
    Reference::Id(id.trim().into())
}

fn interface((position, it): (u32, config::Interface)) -> Interface {
    Interface {
        subnet: by_id(&it.subnet_id),
        groups: it.security_group_ids.iter().map(by_id).collect(),
        ipv6_prefixes: it.ipv6_prefix_count,
        device_index: it.device_index.unwrap_or(position),
        network_card_index: it.network_card_index,
        interface_type: it.interface_type,
        description: it.description,
        associate_public_ip_address: it.associate_public_ip_address,
        associate_carrier_ip_address: None,
        delete_on_termination: it.delete_on_termination.unwrap_or(true),
        ipv6_address_count: it.ipv6_address_count,
        primary_ipv6: it
            .ipv6_address_count
            .map(|_| it.primary_ipv6.unwrap_or(true)),
    }
}

/// A class with no placement takes that of the Machine's annotation.
fn with_placement(launch: &Shared<LaunchSpec>, annotations: &Tags) -> Launchable {
    let json = annotations
        .get(PLACEMENT_ANNOTATION)
        .filter(|it| !it.trim().is_empty());
    let spec = launch
        .get::<Spec>()
        .filter(|it| it.placement == Placement::default());
    let Some((json, spec)) = json.zip(spec) else {
        return Ok(launch.clone());
    };
    let path =
        format!("the Machine's spec.nodeTemplate.metadata.annotations[{PLACEMENT_ANNOTATION:?}]");
    let (mut check, value) = (Check::new(&path), from_json::<Value>(json));
    check.refuse(
        "",
        value.is_err(),
        r#"must be JSON such as {"tenancy": "dedicated"}"#,
    );
    let placement = check.decode(&path, &value.unwrap_or_default());
    rules::check_placement(&mut check, &placement);
    check.verdict(
        LaunchSpec::new(Spec {
            placement,
            ..spec.clone()
        })
        .into(),
    )
}
