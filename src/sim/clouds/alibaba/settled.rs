//! A settled Machine, its Node and its VM, for the benchmarks.

use serde_json::json;

use crate::api::openshift::machine::Machine;
use crate::model::{Address, AddressKind, Instance, Object, Power, Shared};
use crate::node::Node;

const TIME: &str = "2026-01-02T03:04:05Z";

fn name(n: usize) -> String {
    format!("bench-x7k2p-worker-cn-hangzhou-h-{n:06}")
}

pub fn id(n: usize) -> String {
    format!("i-bp1{n:017}")
}

fn ip(n: usize) -> String {
    format!("10.{}.{}.{}", n >> 16, (n >> 8) & 255, n & 255)
}

/// A Running Machine as the API server sends it, less `managedFields`.
pub fn machine_json(n: usize) -> String {
    let condition =
        |kind: &str| json!({"type": kind, "status": "True", "lastTransitionTime": TIME});
    let created = json!({"type": "MachineCreation", "status": "True", "reason": "MachineCreationSucceeded", "lastTransitionTime": TIME});
    json!({
        "metadata": {
            "name": name(n), "namespace": "openshift-machine-api", "uid": format!("{n:036}"),
            "resourceVersion": "1", "creationTimestamp": TIME,
            "finalizers": ["machine.machine.openshift.io"],
            "annotations": {"machine.openshift.io/instance-state": "Running"},
            "labels": {
                "machine.openshift.io/cluster-api-cluster": "bench",
                "machine.openshift.io/region": "cn-hangzhou",
                "machine.openshift.io/zone": "cn-hangzhou-h",
                "machine.openshift.io/instance-type": "ecs.g6.large",
            },
        },
        "spec": {
            "providerID": format!("alicloud://cn-hangzhou.{}", id(n)),
            "providerSpec": {"value": {
                "kind": "AlibabaCloudMachineProviderConfig", "regionId": "cn-hangzhou",
                "instanceType": "ecs.g6.large", "imageId": "m-bench",
                "resourceGroup": {"type": "Name", "name": "bench-rg"},
                "securityGroups": [{"type": "Tags", "tags": [{"Key": "Name", "Value": "bench-sg"}]}],
                "vSwitch": {"type": "Tags", "tags": [{"Key": "Name", "Value": "bench-vswitch"}]},
                "systemDisk": {"category": "cloud_essd", "size": 120},
            }},
        },
        "status": {
            "phase": "Running", "lastUpdated": TIME,
            "nodeRef": {"kind": "Node", "name": name(n), "uid": format!("n{n:035}")},
            "addresses": [{"type": "InternalIP", "address": ip(n)}, {"type": "InternalDNS", "address": name(n)}],
            "conditions": [condition("Drainable"), condition("InstanceExists"), condition("Terminable")],
            "providerStatus": {"instanceId": id(n), "instanceState": "Running", "conditions": [created]},
        },
    })
    .to_string()
}

pub fn settled_machine(n: usize) -> serde_json::Result<Machine> {
    Machine::parse(&machine_json(n))
}

pub fn settled_node(n: usize) -> serde_json::Result<Node> {
    let node = json!({
        "metadata": {
            "name": name(n), "uid": format!("n{n:035}"), "resourceVersion": "1", "creationTimestamp": TIME,
            "labels": {"kubernetes.io/hostname": name(n), "kubernetes.io/os": "linux"},
            "annotations": {"machine.openshift.io/machine": format!("openshift-machine-api/{}", name(n))},
        },
        "spec": {"providerID": format!("alicloud://cn-hangzhou.{}", id(n))},
        "status": {
            "addresses": [{"type": "InternalIP", "address": ip(n)}],
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": TIME}],
        },
    });
    Node::parse(&node.to_string())
}

pub fn settled_instance(n: usize) -> Instance {
    let tags = [
        ("kubernetes.io/cluster/bench", "owned"),
        (
            "kubernetes-sigs/cluster-api",
            "cluster-api-provider-alibaba",
        ),
    ];
    Instance {
        id: id(n).into(),
        name: name(n).into(),
        name_tag: Some(name(n).into()),
        tags: Shared::new(tags.map(|(key, value)| (key.into(), value.into())).into()),
        power: Power::Running,
        state: "Running".into(),
        zone: "cn-hangzhou-h".into(),
        instance_type: "ecs.g6.large".into(),
        addresses: [Address {
            kind: AddressKind::InternalIp,
            address: ip(n).into(),
        }]
        .into(),
        ..Instance::default()
    }
}
