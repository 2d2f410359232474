//! This cloud's sample objects, and what its Go controllers leave behind.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde_json::{Value, json};

use super::defaults::*;
use super::describe::LAUNCH_INDEX;
use super::ec2::Ec2;
use super::metadata::NOTICE;
use crate::providers::aws::spec::{CLOUD, UID_TAG};
use crate::sim::simulator::descriptor::*;
use crate::sim::simulator::{Spot, Store, Vm};

pub static DESCRIPTOR: Descriptor = Descriptor {
    cloud: CLOUD,
    start: |settings| Ok(Box::new(Ec2::start(settings)?)),
    in_memory: |settings| Box::new(Ec2::in_memory(settings)),
    environment: &[
        ("AWS_ACCESS_KEY_ID", KEY_ID),
        ("AWS_SECRET_ACCESS_KEY", KEY_SECRET),
    ],
    instance_type: INSTANCE_TYPE,
    other_types: ["m6i.xlarge", "c5.large"],
    arm_type: "m6g.large",
    tells_architecture: true,
    has_idempotent_create: true,
    locations: [REGION, "eu-west-1"],
    spot: Spot {
        notice: NOTICE,
        end: Store::delete,
    },
    quotas: DefaultQuotas::Documented(super::permissions::quotas),
    unnamed_owner,
    openshift: OpenshiftSamples {
        credentials: |simulator| json!({ "credentials": simulator.credentials() }),
        spec: ProviderSpec {
            sample: openshift_spec,
            location_fields: |region| json!({ "placement": { "region": region, "availabilityZone": format!("{region}a") } }),
            image_fields: |image| json!({ "ami": { "id": image } }),
            type_fields: |name| json!({ "instanceType": name }),
            balancer_fields: Some(
                |_| json!({ "loadBalancers": [{ "name": NETWORK_BALANCER, "type": "network" }] }),
            ),
        },
        tag_fields: |team| json!({ "tags": [{ "name": "team", "value": team }] }),
        vm: |name| {
            instance(name)
                .with_tag(&cluster_tag(), "owned")
                .with_tag("team", "platform")
        },
        status: |vm| OpenshiftStatus {
            provider_status: json!({ "instanceId": vm.id, "instanceState": "running" }),
            instance_state: "running",
            created_condition: "MachineCreation",
            dns_names: vec![vm.host_name.clone()],
            hostname: Some(vm.host_name.clone()),
        },
    },
    gardener: GardenerSamples {
        provider: "AWS",
        credentials: |_| json!({ "accessKeyID": KEY_ID, "secretAccessKey": KEY_SECRET }),
        spec: ProviderSpec {
            sample: gardener_spec,
            location_fields: |region| json!({ "region": region }),
            image_fields: |image| json!({ "ami": image }),
            type_fields: |name| json!({ "machineType": name }),
            balancer_fields: None,
        },
        vm: |name| {
            instance(name)
                .with_tag(&cluster_tag(), "1")
                .with_tag("kubernetes.io/role/node", "1")
        },
        provider_id: |vm| format!("aws:///{}/{}", vm.region, vm.id),
    },
};

fn cluster_tag() -> String {
    format!("kubernetes.io/cluster/{CLUSTER}")
}

/// By the format that drover's manual gives for a batch.
fn unnamed_owner(vm: &Vm) -> Option<String> {
    let index: usize = vm.parameter(LAUNCH_INDEX)?.parse().ok()?;
    let packed = vm
        .tags
        .get(UID_TAG)?
        .strip_prefix("batch:")?
        .get(22 * index..)?
        .get(..22)?;
    let uid = uuid::Uuid::from_slice(&BASE64_STANDARD_NO_PAD.decode(packed).ok()?);
    Some(uid.ok()?.to_string())
}

/// Networks go by tag, as OpenShift's installer writes them.
fn openshift_spec() -> Value {
    let named = |name| json!({ "filters": [{ "name": "tag:Name", "values": [name] }] });
    json!({
        "apiVersion": "machine.openshift.io/v1beta1",
        "kind": "AWSMachineProviderConfig",
        "credentialsSecret": { "name": CREDENTIALS },
        "userDataSecret": { "name": USER_DATA },
        "ami": { "id": IMAGE },
        "instanceType": INSTANCE_TYPE,
        "iamInstanceProfile": { "id": ROLE },
        "placement": { "region": REGION, "availabilityZone": ZONE },
        "subnet": named(SUBNET),
        "securityGroups": [named(SECURITY_GROUP)],
        "blockDevices": [{ "ebs": { "volumeSize": 120, "volumeType": "gp3", "encrypted": true } }],
        "tags": [{ "name": "team", "value": "platform" }],
    })
}

fn gardener_spec() -> Value {
    json!({
        "ami": IMAGE,
        "region": REGION,
        "machineType": INSTANCE_TYPE,
        "iam": { "name": ROLE },
        "keyName": CLUSTER,
        "networkInterfaces": [{ "subnetID": SUBNET, "securityGroupIDs": [SECURITY_GROUP] }],
        "blockDevices": [{ "ebs": { "volumeSize": 50, "volumeType": "gp2" } }],
        "tags": { cluster_tag(): "1", "kubernetes.io/role/node": "1" },
    })
}
