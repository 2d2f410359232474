//! This cloud's sample objects, and what its Go controllers leave behind.

use serde_json::{Value, json};

use super::arm::{Arm, secret};
use super::defaults::*;
use super::{identity, machines, quotas};
use crate::api::Api;
use crate::providers::azure::spec::CLOUD;
use crate::sim::simulator::descriptor::*;
use crate::sim::simulator::{Spot, Vm};

pub static DESCRIPTOR: Descriptor = Descriptor {
    cloud: CLOUD,
    start: |settings| Ok(Box::new(Arm::start(settings)?)),
    in_memory: |settings| Box::new(Arm::in_memory(settings)),
    // Only a Secret can name the subscription.
    environment: &[],
    instance_type: SIZE,
    other_types: ["Standard_D4s_v5", "Standard_D2s_v3"],
    arm_type: "Standard_D4ps_v5",
    tells_architecture: true,
    has_idempotent_create: true,
    locations: [LOCATION, OTHER_LOCATION],
    spot: Spot {
        notice: identity::NOTICE,
        end: machines::evict,
    },
    quotas: DefaultQuotas::Documented(quotas::documented),
    unnamed_owner: |_| None,
    openshift: OpenshiftSamples {
        credentials: |_| secret(Api::Openshift, SUBSCRIPTION, CLIENT),
        spec: ProviderSpec {
            sample: openshift_spec,
            location_fields: |location| json!({ "location": location }),
            image_fields: |image| json!({ "image": gallery_image(image) }),
            type_fields: |name| json!({ "vmSize": name }),
            balancer_fields: Some(|_| json!({ "publicLoadBalancer": PUBLIC_BALANCER })),
        },
        tag_fields: |team| json!({ "tags": { "team": team } }),
        vm: |name| {
            instance(name)
                .with_tag(&format!("kubernetes.io_cluster.{CLUSTER}"), "owned")
                .with_tag("team", "platform")
        },
        status: openshift_status,
    },
    gardener: GardenerSamples {
        provider: "Azure",
        credentials: |_| secret(Api::Gardener, SUBSCRIPTION, CLIENT),
        spec: ProviderSpec {
            sample: gardener_spec,
            location_fields: |location| json!({ "location": location }),
            image_fields: |image| json!({ "properties": { "storageProfile": { "imageReference": community_image(image) } } }),
            type_fields: |name| json!({ "properties": { "hardwareProfile": { "vmSize": name } } }),
            balancer_fields: None,
        },
        vm: |name| {
            instance_with(name, &format!("{name}-os-disk"), "Delete")
                .with_tag(&format!("kubernetes.io-cluster-{CLUSTER}"), "1")
                .with_tag("kubernetes.io-role-node", "1")
        },
        provider_id: |vm| format!("azure:///{}/{}", vm.region, vm.name),
    },
};

fn openshift_status(vm: &Vm) -> OpenshiftStatus {
    let id = vm.provider_id.trim_start_matches("azure://");
    OpenshiftStatus {
        instance_state: "Running",
        created_condition: "MachineCreated",
        provider_status: json!({ "vmId": id, "vmState": "Running" }),
        dns_names: vec![vm.host_name.clone(), format!("{}.{DNS_SUFFIX}", vm.name)],
        hostname: Some(vm.host_name.clone()),
    }
}

fn openshift_spec() -> Value {
    json!({
        "apiVersion": "machine.openshift.io/v1beta1",
        "kind": "AzureMachineProviderSpec",
        "credentialsSecret": { "name": CREDENTIALS },
        "userDataSecret": { "name": USER_DATA },
        "location": LOCATION,
        "zone": ZONE,
        "resourceGroup": GROUP,
        "networkResourceGroup": GROUP,
        "vmSize": SIZE,
        "image": gallery_image(IMAGE),
        "osDisk": { "osType": "Linux", "diskSizeGB": 128, "managedDisk": { "storageAccountType": "Premium_LRS" } },
        "vnet": VNET,
        "subnet": SUBNET,
        "publicIP": false,
        "managedIdentity": format!("{CLUSTER}-identity"),
        "tags": { "team": "platform" },
    })
}

fn gallery_image(image: &str) -> Value {
    let gallery =
        format!("/resourceGroups/{GROUP}/providers/Microsoft.Compute/galleries/gallery_{CLUSTER}");
    json!({ "resourceID": format!("{gallery}/images/{image}/versions/latest") })
}

fn gardener_spec() -> Value {
    json!({
        "location": LOCATION,
        "resourceGroup": GROUP,
        "subnetInfo": { "vnetName": VNET, "subnetName": SUBNET },
        "tags": { format!("kubernetes.io-cluster-{CLUSTER}"): "1", "kubernetes.io-role-node": "1" },
        "properties": {
            "zone": 1,
            "hardwareProfile": { "vmSize": SIZE },
            "storageProfile": {
                "imageReference": community_image(IMAGE),
                "osDisk": {
                    "createOption": "FromImage", "caching": "None", "diskSizeGB": 50,
                    "managedDisk": { "storageAccountType": "Standard_LRS" },
                },
            },
            "osProfile": {
                "adminUsername": "core",
                "linuxConfiguration": {
                    "disablePasswordAuthentication": true,
                    "ssh": { "publicKeys": { "path": "/home/core/.ssh/authorized_keys", "keyData": SSH_KEY } },
                },
            },
        },
    })
}

fn community_image(image: &str) -> Value {
    let id = format!("/CommunityGalleries/{CLUSTER}/Images/{image}/Versions/1.0.0");
    json!({ "communityGalleryImageID": id })
}
