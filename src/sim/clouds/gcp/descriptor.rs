//! This cloud's sample objects, what its Go controllers leave behind, and how it behaves.

use serde_json::{Value, json};

use super::Gce;
use super::defaults::*;
use crate::providers::gcp::manifest;
use crate::providers::gcp::spec::CLOUD;
use crate::sim::simulator::Vm;
use crate::sim::simulator::descriptor::{
    Behaviour, CLUSTER, CREDENTIALS, Descriptor, GardenerSamples, OpenshiftSamples,
    OpenshiftStatus, ProviderSpec, USER_DATA,
};

pub static DESCRIPTOR: Descriptor = Descriptor {
    cloud: CLOUD,
    start: |settings| Ok(Box::new(Gce::start(settings)?)),
    // The simulated metadata server hands out the credentials.
    environment: &[],
    instance_type: MACHINE_TYPE,
    locations: [ZONE, "us-central1-b"],
    openshift: OpenshiftSamples {
        credentials_key: "service_account.json",
        spec: ProviderSpec {
            sample: openshift_spec,
            instance_type_field: "machineType",
            location_fields: |zone| json!({ "zone": zone }),
        },
        vm: |name| instance(name).with_tag(&format!("kubernetes-io-cluster-{CLUSTER}"), "owned"),
        status: |vm| OpenshiftStatus {
            instance_id: vm.name.clone(),
            instance_state: "RUNNING",
            created_condition: "MachineCreated",
            dns_names: dns_names(vm),
        },
    },
    gardener: GardenerSamples {
        provider: "GCP",
        credentials: |simulator| json!({ "serviceaccount.json": simulator.credentials() }),
        spec: ProviderSpec {
            sample: gardener_spec,
            instance_type_field: "machineType",
            location_fields: |zone| json!({ "zone": zone }),
        },
        vm: |name| Vm {
            parameters: json!({ "tags": { "items": network_tags() } }).into(),
            ..instance(name)
        },
        provider_id: |vm| format!("gce:///{}/{}/{}", vm.account, vm.zone, vm.name),
    },
    behaviour: Behaviour {
        name_is_id: true,
        has_operations: true,
        has_projects: true,
        has_batches: false,
        compares_resent_creates: false,
        lists_deleted: false,
        zone: |zone| zone.into(),
        node_provider_id: |_, instance| manifest::provider_id(instance),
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
        "disks": [{ "boot": true, "autoDelete": true, "image": IMAGE, "sizeGb": 128, "type": "pd-ssd" }],
        "networkInterfaces": [{ "network": NETWORK, "subnetwork": SUBNETWORK }],
        "serviceAccounts": [{
            "email": SERVICE_ACCOUNT,
            "scopes": ["https://www.googleapis.com/auth/cloud-platform"],
        }],
        "labels": { "team": "platform" },
        "tags": [format!("{CLUSTER}-worker")],
    })
}

fn gardener_spec() -> Value {
    json!({
        "region": REGION,
        "zone": ZONE,
        "machineType": MACHINE_TYPE,
        "canIpForward": true,
        "deletionProtection": false,
        "disks": [{
            "boot": true, "autoDelete": true, "image": IMAGE, "sizeGb": 50, "type": "pd-ssd",
            "interface": "", "labels": { "name": CLUSTER },
        }],
        "networkInterfaces": [{ "network": NETWORK, "subnetwork": SUBNETWORK, "disableExternalIP": true }],
        "scheduling": { "automaticRestart": true, "onHostMaintenance": "MIGRATE", "preemptible": false },
        "serviceAccounts": [{
            "email": SERVICE_ACCOUNT,
            "scopes": ["https://www.googleapis.com/auth/compute"],
        }],
        "tags": network_tags(),
    })
}

fn network_tags() -> Value {
    json!([
        format!("kubernetes-io-cluster-{CLUSTER}"),
        "kubernetes-io-role-node"
    ])
}
