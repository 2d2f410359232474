//! What the controller that drover replaces leaves behind: its VMs, and its writes to a Machine.
//! This is all that the load test knows of any one API.

use serde_json::{Value, json};

use crate::api::cluster_api::{Infra, Provider};
use crate::model::Time;
use crate::sim::fleet::{Api, Scenario, gardener};
use crate::sim::objects::Objects;
use crate::sim::simulator::Vm;
use crate::sim::simulator::descriptor::ClusterApiSamples;
use crate::sim::{Result, kubelet};

/// A merge patch of a Machine.
pub enum Write {
    Object(Value),
    Status(Value),
}

impl Write {
    pub async fn send(&self, machines: &Objects, name: &str) -> Result<Value> {
        match self {
            Self::Object(patch) => machines.patch(name, patch).await,
            Self::Status(status) => {
                machines
                    .patch_subresource("status", name, &json!({ "status": status }))
                    .await
            }
        }
    }
}

pub trait Incumbent: Sync {
    fn vm(&self, scenario: &Scenario, name: &str) -> Vm;
    /// The fewest writes that take a new Machine to Provisioned.
    fn provision(&self, scenario: &Scenario, vm: &Vm) -> Vec<Write>;
    /// From Provisioned to Running.
    fn link(&self, vm: &Vm, node_uid: &str) -> Write;
    /// What linking adds to the Node, as a merge patch.
    fn mark_node(&self, scenario: &Scenario, vm: &Vm) -> Value;
    /// Whether a create has an Event.
    fn emits_events(&self) -> bool {
        false
    }
}

pub fn of(api: Api) -> &'static dyn Incumbent {
    match api {
        Api::Openshift => &Openshift,
        Api::ClusterApi => &ClusterApi,
        Api::Gardener => &Gardener,
    }
}

pub fn now() -> Time {
    jiff::Timestamp::now().into()
}

fn addresses(vm: &Vm, dns_names: &[String], hostname: Option<&str>) -> Value {
    let ip = json!({ "type": "InternalIP", "address": vm.ip });
    let dns = |name| json!({ "type": "InternalDNS", "address": name });
    std::iter::once(ip)
        .chain(dns_names.iter().map(dns))
        .chain(hostname.map(|name| json!({ "type": "Hostname", "address": name })))
        .collect()
}

struct Openshift;

impl Incumbent for Openshift {
    fn vm(&self, scenario: &Scenario, name: &str) -> Vm {
        (scenario.descriptor.openshift.vm)(name)
    }

    fn provision(&self, scenario: &Scenario, vm: &Vm) -> Vec<Write> {
        let now = now();
        let holds = |kind| json!({ "type": kind, "status": "True", "lastTransitionTime": now });
        let not_created = json!({
            "type": "InstanceExists",
            "status": "False",
            "severity": "Warning",
            "reason": "InstanceNotCreated",
            "message": "Instance has not been created",
            "lastTransitionTime": now,
        });
        let status = (scenario.descriptor.openshift.status)(vm);
        let mut provider_status = status.provider_status;
        if let Some(fields) = provider_status.as_object_mut() {
            let created = json!({
                "type": status.created_condition,
                "status": "True",
                "reason": "MachineCreationSucceeded",
                "message": "Machine successfully created",
                "lastTransitionTime": now,
            });
            fields.insert("metadata".into(), json!({}));
            fields.insert("conditions".into(), json!([created]));
        }
        vec![
            Write::Object(
                json!({ "metadata": { "finalizers": ["machine.machine.openshift.io"] } }),
            ),
            Write::Status(json!({
                "phase": "Provisioning",
                "lastUpdated": now,
                "conditions": [holds("Drainable"), not_created, holds("Terminable")],
            })),
            Write::Object(json!({
                "metadata": {
                    "annotations": { "machine.openshift.io/instance-state": status.instance_state },
                    "labels": {
                        "machine.openshift.io/instance-type": vm.instance_type,
                        "machine.openshift.io/region": vm.region,
                        "machine.openshift.io/zone": vm.zone,
                    },
                },
                "spec": { "providerID": vm.provider_id, "lifecycleHooks": {} },
            })),
            Write::Status(json!({
                "phase": "Provisioned",
                "lastUpdated": now,
                "conditions": (["Drainable", "InstanceExists", "Terminable"].map(holds)),
                "addresses": addresses(vm, &status.dns_names, status.hostname.as_deref()),
                "providerStatus": provider_status,
            })),
        ]
    }

    fn link(&self, vm: &Vm, node_uid: &str) -> Write {
        let node = json!({ "kind": "Node", "name": vm.host_name, "uid": node_uid });
        Write::Status(json!({ "phase": "Running", "nodeRef": node }))
    }

    fn mark_node(&self, scenario: &Scenario, vm: &Vm) -> Value {
        json!({ "metadata": {
            "annotations": { "machine.openshift.io/machine": format!("{}/{}", scenario.namespace, vm.name) },
            "labels": scenario.machine(&vm.name).pointer("/spec/metadata/labels"),
        }})
    }
}

struct ClusterApi;

impl Incumbent for ClusterApi {
    fn emits_events(&self) -> bool {
        true
    }

    fn vm(&self, _: &Scenario, name: &str) -> Vm {
        Infra::vm(name)
    }

    fn provision(&self, _: &Scenario, vm: &Vm) -> Vec<Write> {
        let addresses = addresses(vm, &Infra::dns_names(vm), None);
        vec![
            Write::Object(json!({ "metadata": { "finalizers": [Infra::FINALIZER] } })),
            Write::Object(json!({ "spec": { "providerID": vm.provider_id } })),
            Write::Status(
                json!({ "ready": true, "instanceState": Infra::RUNNING, "addresses": addresses }),
            ),
        ]
    }

    /// Core links Nodes, and to objects of its own.
    fn link(&self, _: &Vm, _: &str) -> Write {
        Write::Status(json!({}))
    }

    fn mark_node(&self, _: &Scenario, _: &Vm) -> Value {
        json!({})
    }
}

struct Gardener;

impl Gardener {
    fn status(phase: &str, state: &str, description: &str) -> Value {
        let now = now();
        json!({
            "currentStatus": { "phase": phase, "lastUpdateTime": now, "timeoutActive": phase == "Pending" },
            "lastOperation": { "type": "Create", "state": state, "description": description, "lastUpdateTime": now },
        })
    }
}

impl Incumbent for Gardener {
    fn vm(&self, scenario: &Scenario, name: &str) -> Vm {
        gardener::vm(scenario, name)
    }

    fn provision(&self, scenario: &Scenario, vm: &Vm) -> Vec<Write> {
        let finalizer = "machine.sapcloud.io/machine-controller-manager";
        let creating = "Creating machine on cloud provider";
        vec![
            Write::Object(json!({ "metadata": { "finalizers": [finalizer] } })),
            Write::Object(json!({
                "metadata": {
                    "annotations": { "machinepriority.machine.sapcloud.io": "3" },
                    "labels": { "node": vm.host_name },
                },
                "spec": { "providerID": gardener::provider_id(scenario, vm) },
            })),
            Write::Status(Self::status("Pending", "Processing", creating)),
        ]
    }

    fn link(&self, vm: &Vm, _: &str) -> Write {
        let mut status = Self::status("Running", "Successful", "The Node has joined");
        let conditions = kubelet::node(vm).pointer("/status/conditions").cloned();
        if let Some(status) = status.as_object_mut() {
            status.insert("conditions".into(), conditions.into());
        }
        Write::Status(status)
    }

    fn mark_node(&self, _: &Scenario, vm: &Vm) -> Value {
        let pool = "worker.gardener.cloud/pool";
        let applied = json!({ "metadata": { "labels": { pool: gardener::CLASS } }, "spec": {} });
        json!({ "metadata": {
            "annotations": { "node.machine.sapcloud.io/last-applied-anno-labels-taints": applied.to_string() },
            "finalizers": ["node.machine.sapcloud.io/machine-controller"],
            "labels": { pool: gardener::CLASS, "node.gardener.cloud/machine-name": vm.name },
        }})
    }
}
