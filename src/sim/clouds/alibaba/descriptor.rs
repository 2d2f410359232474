//! This cloud's sample objects, and what its Go controllers leave behind.

use serde_json::{Value, json};

use super::defaults::*;
use super::{Ecs, metadata};
use crate::providers::alibaba::spec::CLOUD;
use crate::sim::simulator::descriptor::{
    CLUSTER, CREDENTIALS, DefaultQuotas, Descriptor, GardenerSamples, OpenshiftSamples,
    OpenshiftStatus, ProviderSpec, USER_DATA,
};
use crate::sim::simulator::{Spot, Store, Vm};

pub static DESCRIPTOR: Descriptor = Descriptor {
    cloud: CLOUD,
    start: |settings| Ok(Box::new(Ecs::start(settings)?)),
    in_memory: |settings| Box::new(Ecs::in_memory(settings)),
    environment: &[
        ("ALIBABA_CLOUD_ACCESS_KEY_ID", KEY_ID),
        ("ALIBABA_CLOUD_ACCESS_KEY_SECRET", KEY_SECRET),
    ],
    instance_type: INSTANCE_TYPE,
    other_types: ["ecs.g7.large", "ecs.c6.large"],
    arm_type: "ecs.g8y.large",
    tells_architecture: true,
    has_idempotent_create: true,
    locations: [REGION, "cn-beijing"],
    spot: Spot {
        notice: metadata::NOTICE,
        end: Store::delete,
    },
    quotas: DefaultQuotas::Undocumented(
        "Quota Center shows your account's. Give each as --quota RunInstances=CALLS/1m",
    ),
    unnamed_owner: |_| None,
    openshift: OpenshiftSamples {
        credentials: |simulator| json!({ "credentials": simulator.credentials() }),
        spec: ProviderSpec {
            sample: openshift_spec,
            location_fields: |region| json!({ "regionId": region, "zoneId": first_zone(region) }),
            image_fields: |image| json!({ "imageId": image }),
            type_fields: |name| json!({ "instanceType": name }),
            balancer_fields: None,
        },
        tag_fields: |team| json!({ "tag": [{ "Key": "team", "Value": team }] }),
        vm: openshift_vm,
        status: |vm| OpenshiftStatus {
            provider_status: json!({ "instanceId": vm.id, "instanceState": "Running" }),
            instance_state: "Running",
            created_condition: "MachineCreation",
            dns_names: vec![vm.name.clone()],
            hostname: None,
        },
    },
    gardener: GardenerSamples {
        provider: "Alicloud",
        credentials: |_| json!({ "accessKeyID": KEY_ID, "accessKeySecret": KEY_SECRET }),
        spec: ProviderSpec {
            sample: gardener_spec,
            location_fields: |region| json!({ "region": region, "zoneID": first_zone(region) }),
            image_fields: |image| json!({ "imageID": image }),
            type_fields: |name| json!({ "instanceType": name }),
            balancer_fields: None,
        },
        vm: gardener_vm,
        provider_id: |vm| format!("{}.{}", vm.region, vm.id),
    },
};

fn first_zone(region: &str) -> String {
    format!("{region}-a")
}

/// Networks go by tag and the resource group by name, as OpenShift's installer writes them.
fn openshift_spec() -> Value {
    let named = |name| json!({ "type": "Tags", "tags": [{ "Key": "Name", "Value": name }] });
    json!({
        "apiVersion": "machine.openshift.io/v1",
        "kind": "AlibabaCloudMachineProviderConfig",
        "credentialsSecret": { "name": CREDENTIALS },
        "userDataSecret": { "name": USER_DATA },
        "imageId": IMAGE,
        "instanceType": INSTANCE_TYPE,
        "ramRoleName": ROLE,
        "regionId": REGION,
        "zoneId": ZONE,
        "resourceGroup": { "type": "Name", "name": RESOURCE_GROUP_NAME },
        "securityGroups": [named(SECURITY_GROUP)],
        "systemDisk": { "category": "cloud_essd", "size": 120 },
        "tag": [{ "Key": "team", "Value": "platform" }],
        "vSwitch": named(VSWITCH),
        "vpcId": VPC,
    })
}

fn openshift_vm(name: &str) -> Vm {
    instance(name)
        .with_tag("Name", name)
        .with_tag(&format!("kubernetes.io/cluster/{CLUSTER}"), "owned")
        .with_tag(
            "kubernetes-sigs/cluster-api",
            "cluster-api-provider-alibaba",
        )
        .with_tag("sigs.k8s.io/cloud-provider-alibaba/origin", "ocp")
        .with_tag("GISV", "ocp")
        .with_tag("team", "platform")
}

fn gardener_spec() -> Value {
    json!({
        "imageID": IMAGE,
        "instanceType": INSTANCE_TYPE,
        "region": REGION,
        "zoneID": ZONE,
        "securityGroupID": SECURITY_GROUP,
        "vSwitchID": VSWITCH,
        "keyPairName": CLUSTER,
        "systemDisk": { "category": "cloud_essd", "size": 50 },
        "tags": { format!("kubernetes.io/cluster/{CLUSTER}"): "1", "kubernetes.io/role/node": "1" },
    })
}

fn gardener_vm(name: &str) -> Vm {
    let vm = instance(name)
        .with_tag(&format!("kubernetes.io/cluster/{CLUSTER}"), "1")
        .with_tag("kubernetes.io/role/node", "1");
    Vm {
        host_name: default_host_name(&vm.id),
        ..vm
    }
}
