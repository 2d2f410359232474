//! Nodes and their pods, as kubelets, the scheduler and the node controllers keep them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::pass::Pass;
use crate::sim::apiserver::ApiServer;
use crate::sim::deterministic::history::{Harm, Pods};
use crate::sim::deterministic::objects::*;
use crate::sim::kubelet;
use crate::sim::simulator::{Vm, VmChange, VmState};

const JOIN: Duration = Duration::from_secs(20);
/// How long the node controller waits for a silent kubelet.
const GRACE: Duration = Duration::from_secs(40);
/// How long the Node of a deleted VM stays, if drover does not delete it.
const COLLECTION: Duration = Duration::from_mins(5);
const DETACH: Duration = Duration::from_secs(30);
const FLAP_SECONDS: u64 = 50;

#[derive(Default)]
pub struct Kubelets {
    /// By the VM's serial.
    all: BTreeMap<u64, Kubelet>,
    pub join_late: bool,
    /// The kinds that are to run.
    pub pods: BTreeSet<Pods>,
}

struct Kubelet {
    vm: Arc<Vm>,
    is_gone: bool,
    /// When its VM last started or stopped running.
    since: Duration,
    /// A kubelet does not make its Node again.
    has_registered: bool,
    has_node: bool,
    harm: Option<(Harm, Duration)>,
    /// The kinds of pod that it has been given. An evicted one goes elsewhere.
    given: BTreeSet<Pods>,
    attached_until: Duration,
}

impl Kubelets {
    pub fn observe(&mut self, VmChange { old, new, .. }: &VmChange, now: Duration) {
        let Some(vm) = new.as_ref().or(old.as_ref()) else {
            return;
        };
        if old.is_none() {
            let kubelet = Kubelet {
                vm: vm.clone(),
                is_gone: false,
                since: now,
                has_registered: false,
                has_node: false,
                harm: None,
                given: BTreeSet::new(),
                attached_until: Duration::ZERO,
            };
            // Where a name is an ID, a new VM takes over the Node of one that has gone.
            self.all.retain(|_, it| it.vm.id != vm.id);
            self.all.insert(vm.serial, kubelet);
        }
        if let Some(kubelet) = self.all.get_mut(&vm.serial) {
            let did_run = kubelet.runs();
            (kubelet.vm, kubelet.is_gone) = (vm.clone(), new.is_none());
            if did_run != kubelet.runs() {
                kubelet.since = now;
            }
        }
    }

    /// Damage for good outlasts any other.
    pub fn harm(&mut self, vm: &Vm, harm: Option<Harm>, now: Duration) {
        if let Some(kubelet) = self.all.get_mut(&vm.serial)
            && !matches!(kubelet.harm, Some((Harm::KillKubelet | Harm::BreakNode, _)))
        {
            kubelet.harm = harm.map(|it| (it, now));
        }
    }

    /// As whoever restores etcd must.
    pub fn restart(&mut self) {
        self.all
            .values_mut()
            .for_each(|it| it.has_registered = false);
    }

    /// Since when this Machine's VM has existed and been of no use.
    pub fn useless_since(&self, machine: &Value) -> Option<Duration> {
        let mut all = self.all.values().filter(|it| !it.is_gone);
        let kubelet = all.find(|it| records(machine, &it.vm))?;
        let is_idle = kubelet.vm.state == VmState::Stopped || !kubelet.has_node;
        is_idle
            .then_some(kubelet.since)
            .or(kubelet.harm.map(|(_, since)| since))
    }

    pub fn look(&mut self, server: &ApiServer, pass: &mut Pass) {
        let (nodes, pods) = (server.list("v1", "Node"), server.list("v1", "Pod"));
        for kubelet in self.all.values_mut() {
            let vm = kubelet.vm.clone();
            let host = &vm.host_name;
            let node = nodes.iter().find(|it| name(it) == host);
            kubelet.has_node = node.is_some_and(|it| provider_id(it) == vm.provider_id);
            // Two VMs of one Machine may have one host name, and the first to register keeps the Node.
            if node.is_some() && !kubelet.has_node {
                continue;
            }
            let pods = Vec::from_iter(pods.iter().filter(|it| node_of(it) == host));
            let readiness = kubelet.readiness(pass);
            let is_ready = readiness == Some("True");
            if kubelet.is_gone && (node.is_none() || pass.has_come(kubelet.since + COLLECTION)) {
                for object in node.into_iter().chain(pods).filter(|it| !is_deleting(it)) {
                    let _ = server.delete(object, Some(0));
                }
            } else if let Some(node) = node {
                kubelet.has_registered = true;
                kubelet.report(server, node, readiness, &pods, pass);
                kubelet.given.retain(|kind| self.pods.contains(kind));
                for kind in self.pods.iter().filter(|_| is_ready) {
                    if (*kind == Pods::Tolerating || !is_cordoned(node))
                        && kubelet.given.insert(*kind)
                    {
                        start_pod(server, host, *kind, pass.now);
                    }
                }
                let is_due = |pod: &Value| {
                    self.pods
                        .iter()
                        .any(|kind| label(pod, "kind") == format!("{kind:?}"))
                };
                for pod in pods.into_iter().filter(|it| finalizers(it).count() == 0) {
                    if if is_deleting(pod) {
                        is_ready
                    } else {
                        !is_due(pod)
                    } {
                        let _ = server.delete(pod, Some(0));
                    }
                }
            } else if is_ready
                && !kubelet.has_registered
                && !self.join_late
                && pass.has_come(kubelet.since + JOIN)
            {
                kubelet.has_registered = server.create(kubelet::node(&kubelet.vm)).is_ok();
            }
        }
    }
}

impl Kubelet {
    fn runs(&self) -> bool {
        !self.is_gone && self.vm.state == VmState::Running && !self.vm.is_offline
    }

    /// `None` while its silence has not been noticed.
    fn readiness(&self, pass: &mut Pass) -> Option<&'static str> {
        Some(match self.harm {
            _ if !self.runs() => return pass.has_come(self.since + GRACE).then_some("Unknown"),
            Some((Harm::Partition | Harm::KillKubelet, _)) => "Unknown",
            Some((Harm::Flap, since)) => {
                let turns = (pass.now - since).as_secs() / FLAP_SECONDS;
                pass.has_come(since + Duration::from_secs((turns + 1) * FLAP_SECONDS));
                if turns.is_multiple_of(2) {
                    "False"
                } else {
                    "True"
                }
            }
            Some(_) => "False",
            None => "True",
        })
    }

    fn report(
        &mut self,
        server: &ApiServer,
        node: &Value,
        ready: Option<&str>,
        pods: &[&Arc<Value>],
        pass: &mut Pass,
    ) {
        if let Some(status) = ready.filter(|it| *it != readiness(node)) {
            // The list is replaced whole, and others keep conditions in it too.
            let all = field(node, &["status", "conditions"])
                .as_array()
                .into_iter()
                .flatten();
            let others = all.filter(|it| word(it, &["type"]) != "Ready").cloned();
            let conditions = Vec::from_iter(others.chain([kubelet::ready(status)]));
            let _ = server.patch_status(node, &json!({ "status": { "conditions": conditions } }));
        }
        let has_claim = pods
            .iter()
            .any(|it| label(it, "kind") == format!("{:?}", Pods::WithVolumes));
        self.attached_until = match has_claim {
            true => Duration::MAX,
            false => self.attached_until.min(pass.now + DETACH),
        };
        let is_attached = has_claim || !pass.has_come(self.attached_until);
        if is_attached != has_volumes(node) {
            let volume = format!("kubernetes.io/csi/disk^{}", name(node));
            let attached = is_attached.then(|| json!([{ "name": volume, "devicePath": "" }]));
            let in_use = is_attached.then_some([volume]);
            let status = json!({ "volumesAttached": attached, "volumesInUse": in_use });
            let _ = server.patch_status(node, &json!({ "status": status }));
        }
    }
}

fn start_pod(server: &ApiServer, node: &str, kind: Pods, now: Duration) {
    let name = format!("{kind:?}-{}-{node}", now.as_secs()).to_lowercase();
    let mut pod = kubelet::pod("default", &name, node);
    let app = matches!(kind, Pods::Guarded | Pods::Tolerating).then_some(GUARDED);
    let is_finished = kind == Pods::Finished;
    let particulars = json!({
        "metadata": {
            "labels": { "app": app, "kind": format!("{kind:?}") },
            "finalizers": is_finished.then_some([OTHERS_FINALIZER]),
        },
        "spec": { "tolerations": (kind == Pods::Tolerating).then(|| json!([{ "operator": "Exists" }])) },
    });
    json_patch::merge(&mut pod, &particulars);
    let status = match is_finished {
        true => json!({ "status": { "phase": "Succeeded" } }),
        false => kubelet::running(),
    };
    let _ = server
        .create(pod)
        .and_then(|pod| server.patch_status(&pod, &status));
}
