//! This cloud's sample objects, and what its Go controllers leave behind.

use std::time::Duration;

use serde_json::{Value, json};

use super::Gce;
use super::defaults::*;
use crate::providers::gcp::spec::CLOUD;
use crate::sim::simulator::descriptor::{
    CLUSTER, CREDENTIALS, DefaultQuotas, Descriptor, GardenerSamples, OpenshiftSamples,
    OpenshiftStatus, ProviderSpec, USER_DATA,
};
use crate::sim::simulator::{Simulator, Spot, Store, Vm};

pub static DESCRIPTOR: Descriptor = Descriptor {
    cloud: CLOUD,
    start: |settings| Ok(Box::new(Gce::start(settings)?)),
    in_memory: |settings| Box::new(Gce::in_memory(settings)),
    // The simulated metadata server hands out the credentials.
    environment: &[],
    instance_type: MACHINE_TYPE,
    other_types: ["n2d-standard-4", "e2-standard-2"],
    arm_type: "t2a-standard-4",
    tells_architecture: true,
    has_idempotent_create: true,
    locations: [ZONE, "us-central1-b"],
    spot: Spot {
        notice: Duration::from_secs(30),
        end: Store::stop,
    },
    quotas: DefaultQuotas::Undocumented(
        "the console's page of quotas shows your project's. Give each as --quota instances.insert=CALLS/1m",
    ),
    unnamed_owner: |_| None,
    openshift: OpenshiftSamples {
        credentials: |simulator| json!({ "service_account.json": simulator.credentials() }),
        spec: ProviderSpec {
            sample: openshift_spec,
            location_fields: |zone| json!({ "zone": zone }),
            image_fields: |image| json!({ "disks": openshift_disks(image) }),
            type_fields: |name| json!({ "machineType": name }),
            balancer_fields: Some(target_pool_fields),
        },
        tag_fields: |team| json!({ "labels": { "team": team } }),
        vm: |name| instance(name).with_tag(&format!("kubernetes-io-cluster-{CLUSTER}"), "owned"),
        status: |vm| OpenshiftStatus {
            provider_status: json!({ "instanceId": vm.name, "instanceState": "RUNNING" }),
            instance_state: "RUNNING",
            created_condition: "MachineCreated",
            dns_names: dns_names(vm),
            hostname: None,
        },
    },
    gardener: GardenerSamples {
        provider: "GCP",
        credentials: |simulator| json!({ "serviceaccount.json": simulator.credentials() }),
        spec: ProviderSpec {
            sample: gardener_spec,
            location_fields: |zone| json!({ "zone": zone }),
            image_fields: |image| json!({ "disks": gardener_disks(image) }),
            type_fields: |name| json!({ "machineType": name }),
            balancer_fields: None,
        },
        vm: |name| Vm {
            parameters: json!({ "tags": { "items": network_tags() } }).into(),
            ..instance(name)
        },
        provider_id: |vm| format!("gce:///{}/{}/{}", vm.account, vm.zone, vm.name),
    },
};

pub fn dns_names(vm: &Vm) -> Vec<String> {
    let (name, zone, project) = (&vm.name, &vm.zone, &vm.account);
    vec![
        format!("{name}.{zone}.c.{project}.internal"),
        format!("{name}.c.{project}.internal"),
        name.clone(),
    ]
}

fn openshift_spec() -> Value {
    json!({
        "apiVersion": "machine.openshift.io/v1beta1",
        "kind": "GCPMachineProviderSpec",
        "credentialsSecret": { "name": CREDENTIALS },
        "userDataSecret": { "name": USER_DATA },
        "projectID": PROJECT,
        "region": REGION,
        "zone": ZONE,
        "machineType": MACHINE_TYPE,
        "disks": openshift_disks(IMAGE),
        "networkInterfaces": [{ "network": NETWORK, "subnetwork": SUBNETWORK }],
        "serviceAccounts": [{
            "email": SERVICE_ACCOUNT,
            "scopes": ["https://www.googleapis.com/auth/cloud-platform"],
        }],
        "labels": { "team": "platform" },
        "tags": [format!("{CLUSTER}-worker")],
    })
}

fn openshift_disks(image: &str) -> Value {
    json!([{ "boot": true, "autoDelete": true, "image": image, "sizeGb": 128, "type": "pd-ssd" }])
}

fn target_pool_fields(simulator: &dyn Simulator) -> Value {
    let pool = format!("{CLUSTER}-api");
    if let Some(gce) = simulator.downcast::<Gce>() {
        gce.add_target_pool(&pool);
    }
    json!({ "targetPools": [pool] })
}

fn gardener_spec() -> Value {
    json!({
        "region": REGION,
        "zone": ZONE,
        "machineType": MACHINE_TYPE,
        "canIpForward": true,
        "deletionProtection": false,
        "disks": gardener_disks(IMAGE),
        "networkInterfaces": [{ "network": NETWORK, "subnetwork": SUBNETWORK, "disableExternalIP": true }],
        "scheduling": { "automaticRestart": true, "onHostMaintenance": "MIGRATE", "preemptible": false },
        "serviceAccounts": [{
            "email": SERVICE_ACCOUNT,
            "scopes": ["https://www.googleapis.com/auth/compute"],
        }],
        "tags": network_tags(),
    })
}

fn gardener_disks(image: &str) -> Value {
    json!([{
        "boot": true, "autoDelete": true, "image": image, "sizeGb": 50, "type": "pd-ssd",
        "interface": "", "labels": { "name": CLUSTER },
    }])
}

fn network_tags() -> Value {
    json!([
        format!("kubernetes-io-cluster-{CLUSTER}"),
        "kubernetes-io-role-node"
    ])
}
