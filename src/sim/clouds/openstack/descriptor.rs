//! This cloud's sample objects, and what its Go controllers leave behind.

use std::time::Duration;

use serde_json::{Value, json};

use super::defaults::*;
use super::stack::{Stack, gardener_secret};
use crate::providers::openstack::spec::CLOUD;
use crate::sim::simulator::descriptor::{
    CLUSTER, CREDENTIALS, DefaultQuotas, Descriptor, GardenerSamples, OpenshiftSamples,
    OpenshiftStatus, ProviderSpec, USER_DATA,
};
use crate::sim::simulator::{Spot, Store, Vm};

const POD_CIDR: &str = "100.96.0.0/11";

pub static DESCRIPTOR: Descriptor = Descriptor {
    cloud: CLOUD,
    start: |settings| Ok(Box::new(Stack::start(settings)?)),
    in_memory: |settings| Box::new(Stack::in_memory(settings)),
    environment: &[],
    instance_type: FLAVOR,
    other_types: ["m1.xlarge", "m1.medium"],
    arm_type: "a1.large",
    tells_architecture: false,
    has_idempotent_create: false,
    locations: [REGION, OTHER_REGION],
    // There are no spot VMs. An operator who takes a VM back deletes it unannounced.
    spot: Spot {
        notice: Duration::ZERO,
        end: Store::delete,
    },
    quotas: DefaultQuotas::Undocumented(
        "your cloud's operator knows what its gateway allows. Give each as --quota servers.create=CALLS/1m",
    ),
    unnamed_owner: |_| None,
    openshift: OpenshiftSamples {
        credentials: |simulator| json!({ "clouds.yaml": simulator.credentials() }),
        spec: ProviderSpec {
            sample: openshift_spec,
            location_fields: |region| json!({ "cloudName": if region == REGION { CLOUD_NAME } else { region } }),
            image_fields: |image| json!({ "image": image }),
            type_fields: |name| json!({ "flavor": name }),
            balancer_fields: None,
        },
        tag_fields: |team| json!({ "serverMetadata": { "team": team } }),
        vm: openshift_vm,
        status: |vm| OpenshiftStatus {
            instance_state: "ACTIVE",
            provider_status: Value::Null,
            created_condition: "",
            dns_names: vec![vm.name.clone()],
            hostname: Some(vm.name.clone()),
        },
    },
    gardener: GardenerSamples {
        provider: "OpenStack",
        credentials: |simulator| gardener_secret(simulator, PROJECT_NAME),
        spec: ProviderSpec {
            sample: gardener_spec,
            location_fields: |region| json!({ "spec": { "region": region } }),
            image_fields: |image| json!({ "spec": { "imageName": image } }),
            type_fields: |name| json!({ "spec": { "flavorName": name } }),
            balancer_fields: None,
        },
        vm: gardener_vm,
        provider_id: |vm| format!("openstack:///{}/{}", vm.region, vm.id),
    },
};

fn openshift_spec() -> Value {
    json!({
        "apiVersion": "machine.openshift.io/v1alpha1",
        "kind": "OpenstackProviderSpec",
        "cloudName": CLOUD_NAME,
        "cloudsSecret": { "name": CREDENTIALS },
        "userDataSecret": { "name": USER_DATA },
        "flavor": FLAVOR,
        "image": IMAGE,
        "availabilityZone": ZONE,
        "networks": [{ "uuid": NETWORK_ID, "subnets": [{ "filter": { "name": SUBNET } }] }],
        "securityGroups": [{ "name": SECURITY_GROUP }],
        "serverMetadata": { "team": "platform" },
        "tags": [format!("openshiftClusterID={CLUSTER}")],
    })
}

/// For a Machine in the usual namespace.
fn openshift_vm(name: &str) -> Vm {
    let tags = [
        format!("openshiftClusterID={CLUSTER}"),
        "cluster-api-provider-openstack".into(),
        format!("openshift-machine-api-{CLUSTER}"),
    ];
    let vm = with_port(name, json!({ "name": format!("{name}-0"), "tags": tags }));
    let vm = vm.with_tag("team", "platform");
    tags.iter()
        .fold(vm, |vm, tag| vm.with_tag(&tag_key(tag), ""))
}

fn gardener_keys() -> [String; 2] {
    [
        format!("kubernetes.io-cluster-{CLUSTER}"),
        "kubernetes.io-role-node".into(),
    ]
}

fn gardener_spec() -> Value {
    json!({
        "apiVersion": "openstack.machine.gardener.cloud/v1alpha1",
        "kind": "MachineProviderConfig",
        "spec": {
            "region": REGION,
            "availabilityZone": ZONE,
            "flavorName": FLAVOR,
            "imageName": IMAGE,
            // The legacy CRD requires the key.
            "imageID": "",
            "keyName": KEY_NAME,
            "networkID": NETWORK_ID,
            "subnetID": SUBNET_ID,
            "securityGroups": [SECURITY_GROUP],
            "podNetworkCidr": POD_CIDR,
            "tags": Value::from_iter(gardener_keys().map(|key| (key, "1"))),
        },
    })
}

fn gardener_vm(name: &str) -> Vm {
    let (keys, pairs) = (gardener_keys(), [json!({ "ip_address": POD_CIDR })]);
    let vm = with_port(
        name,
        json!({ "name": name, "tags": keys, "allowed_address_pairs": pairs }),
    );
    keys.iter().fold(vm, |vm, key| vm.with_tag(key, "1"))
}

fn with_port(name: &str, fields: Value) -> Vm {
    let usual = json!({ "network_id": NETWORK_ID, "security_groups": [SECURITY_GROUP_ID] });
    let port = crate::api::schema::with(usual, fields);
    Vm {
        parameters: json!({ PORTS_MADE_FIRST: [port] }).into(),
        ..instance(name)
    }
}
