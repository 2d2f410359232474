//! A stand-in for CAPG's pod: its sidecar if it has one, and a controller with CAPG's rules.
//!
//! It takes up every object that it can list, five times a second, which covers whatever events
//! would wake CAPG. It heeds no mark of drover's, and changes VMs without a call to the cloud.

use std::sync::Arc;
use std::time::{Duration, Instant};

use drover::sim::clouds::gcp;
use drover::sim::envtest::ADMIN;
use drover::sim::fleet::CLUSTER;
use drover::sim::process::{Process, Scratch};
use drover::sim::simulator::Core;
use kube::Client;
use kube::config::Kubeconfig;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::FINALIZER;
use crate::support::{Objects, World, drover, eventually, name, text, yaml};

pub const NAMESPACE: &str = "capg-system";
pub const LEASE: &str = "controller-leader-election-capg";
pub const LEASE_SECONDS: u64 = 4;
pub const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io/v1beta1";
const TOKEN_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";
const PAUSED: &str = "/metadata/annotations/cluster.x-k8s.io~1paused";

/// How often any of the pods has reconciled each kind.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub clusters: usize,
    pub machines: usize,
}

pub struct Pod {
    pub template: Value,
    /// As the controller has it.
    pub client: Client,
    controller: Option<JoinHandle<()>>,
    _sidecar: Option<Process>,
    _scratch: Scratch,
}

impl Pod {
    /// Does what a kubelet would with `template`. `token` is that of the pod's account.
    pub async fn prepare(world: &World, template: &Value, token: &str) -> Self {
        let scratch = Scratch::new().unwrap();
        let mut kubeconfig = world.plane().kubeconfig_text(token, NAMESPACE);
        let mut sidecar = None;
        if let Some(shipped) = mounted_kubeconfig(template) {
            let arguments = &template["spec"]["initContainers"][0]["args"];
            let mut arguments: Vec<String> = serde_json::from_value(arguments.clone()).unwrap();
            let usual = std::mem::replace(arguments.last_mut().unwrap(), "127.0.0.1:0".into());
            // The filter is given an admin's rights, and must lend them to nobody.
            let admin = world.plane().kubeconfig(ADMIN, NAMESPACE).unwrap();
            let process = Process::spawn(drover(), &scratch.path("log"), |command| {
                command.args(arguments).env_clear().env("KUBECONFIG", admin)
            });
            let process = sidecar.insert(process.unwrap());
            let address = eventually("the filter serves", async || {
                process.check_running().unwrap();
                let log = process.log();
                Some(
                    log.split_once(" on https://")?
                        .1
                        .split_once(',')?
                        .0
                        .to_owned(),
                )
            })
            .await;
            assert!(shipped.contains(&usual) && shipped.contains(TOKEN_FILE));
            let token = scratch.write("token", token).unwrap();
            kubeconfig =
                (shipped.replace(&usual, &address)).replace(TOKEN_FILE, token.to_str().unwrap());
        }
        let kubeconfig = Kubeconfig::from_yaml(&kubeconfig).unwrap();
        let options = Default::default();
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await;
        let mut config = config.unwrap();
        config.proxy_url = None;
        Self {
            template: template.clone(),
            client: config.try_into().unwrap(),
            controller: None,
            _sidecar: sidecar,
            _scratch: scratch,
        }
    }

    pub fn run(&mut self, world: &World, work: &Arc<Mutex<Work>>) {
        let mut controller = Controller {
            client: self.client.clone(),
            cloud: world.cloud().clone(),
            work: work.clone(),
            identity: format!("capg_{}", uuid::Uuid::new_v4()),
            seen: (Value::Null, Instant::now()),
        };
        self.controller = Some(tokio::spawn(async move {
            loop {
                if controller.leads().await.is_some() {
                    controller.reconcile().await;
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }));
    }
}

impl Drop for Pod {
    /// Like CAPG, it leaves its Lease to run out.
    fn drop(&mut self) {
        self.controller.iter().for_each(JoinHandle::abort);
    }
}

/// Follows `KUBECONFIG` to its mount, its volume and its annotation.
fn mounted_kubeconfig(template: &Value) -> Option<String> {
    let find = |list: &Value, key: &str, value: &str| {
        list.as_array()?.iter().find(|it| it[key] == value).cloned()
    };
    let (pod, manager) = (&template["spec"], &template["spec"]["containers"][0]);
    let variable = find(&manager["env"], "name", "KUBECONFIG")?;
    let (folder, file) = text(&variable, "/value").rsplit_once('/').unwrap();
    let mount = find(&manager["volumeMounts"], "mountPath", folder).unwrap();
    let volume = find(&pod["volumes"], "name", text(&mount, "/name")).unwrap();
    let item = find(&volume["downwardAPI"]["items"], "path", file).unwrap();
    let key = text(&item, "/fieldRef/fieldPath").split('\'').nth(1);
    let annotation = &template["metadata"]["annotations"][key.unwrap()];
    Some(annotation.as_str().unwrap().into())
}

pub fn patch() -> Value {
    yaml(include_str!(
        "../../../config/overlays/cluster-api/capg/add-filter.yaml"
    ))
}

fn leases(client: &Client) -> Objects {
    Objects::new(client, "coordination.k8s.io/v1", "Lease", Some(NAMESPACE))
}

struct Controller {
    client: Client,
    cloud: Core,
    work: Arc<Mutex<Work>>,
    identity: String,
    /// The Lease's record, and since when it has read so.
    seen: (Value, Instant),
}

impl Controller {
    /// As in client-go, a read and a create use the configured name, and an update the object's.
    async fn leads(&mut self) -> Option<()> {
        let leases = leases(&self.client);
        let spec = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": LEASE_SECONDS,
            "renewTime": format!("{:.6}", jiff::Timestamp::now()),
        });
        let Some(mut lease) = leases.get(LEASE).await.ok()? else {
            let metadata = json!({"name": LEASE});
            let new = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
            return leases.create(&new).await.ok().map(drop);
        };
        if lease["spec"] != self.seen.0 {
            self.seen = (lease["spec"].clone(), Instant::now());
        }
        let seconds = lease["spec"]["leaseDurationSeconds"].as_u64()?;
        let is_free = self.seen.1.elapsed().as_secs() >= seconds;
        (is_free || lease["spec"]["holderIdentity"] == self.identity).then_some(())?;
        lease["spec"] = spec;
        let (object, options) = (
            serde_json::from_value(lease.clone()).ok()?,
            Default::default(),
        );
        let replaced = leases.api().replace(name(&lease), &options, &object).await;
        replaced.ok().map(drop)
    }

    async fn reconcile(&self) -> Option<()> {
        let all = |kind| Objects::new(&self.client, INFRASTRUCTURE, kind, None);
        self.work.lock().clusters += all("GCPCluster").list().await.map_or(0, |it| it.len());
        for machine in all("GCPMachine").list().await.ok()? {
            self.reconcile_machine(&machine).await;
        }
        Some(())
    }

    async fn reconcile_machine(&self, machine: &Value) -> Option<()> {
        let (name, namespace) = (name(machine), Some(text(machine, "/metadata/namespace")));
        let core = |kind| Objects::new(&self.client, "cluster.x-k8s.io/v1beta2", kind, namespace);
        let owner = text(machine, "/metadata/ownerReferences/0/name");
        core("Machine").get(owner).await.ok()??;
        let cluster = core("Cluster").get(CLUSTER).await.ok()??;
        if cluster["spec"]["paused"] == true || machine.pointer(PAUSED).is_some() {
            return None;
        }
        self.work.lock().machines += 1;
        let machines = Objects::new(&self.client, INFRASTRUCTURE, "GCPMachine", namespace);
        let finalizers = |list: &[&str]| json!({"metadata": {"finalizers": list}});
        let found = self.cloud.vms().into_iter().find(|vm| vm.name == name);
        // The VM goes before anything is written, and whoever's finalizer the object has.
        if machine["metadata"]["deletionTimestamp"].is_string() {
            found.inspect(|vm| _ = self.cloud.remove(&vm.id));
            return machines.patch(name, &finalizers(&[])).await.ok().map(drop);
        }
        if machine["metadata"]["finalizers"].is_null() {
            machines.patch(name, &finalizers(&[FINALIZER])).await.ok()?;
        }
        let new = || gcp::instance(name).with_tag(&format!("capg-cluster-{CLUSTER}"), "owned");
        let vm = found.unwrap_or_else(|| self.cloud.plant(new()));
        if machine["status"]["ready"] != true {
            let spec = json!({"spec": {"providerID": vm.provider_id}});
            machines.patch(name, &spec).await.ok()?;
            let status = json!({"status": {"ready": true, "instanceState": "RUNNING"}});
            let stored = machines.patch_subresource("status", name, &status).await;
            stored.ok()?;
        }
        Some(())
    }
}
