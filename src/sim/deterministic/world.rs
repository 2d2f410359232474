//! Everything that one history is played on.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::event::Event;
use super::history::{History, seconds};
use super::network::{LONGEST_HANG, Network};
use super::objects::{GUARDED, holder, kind, name, word};
use super::replicas::{self, Replicas};
use super::stand_ins::{Kubelets, Owners, Pass};
use super::timeline::Timeline;
use crate::api::gardener::deployment::Deployment;
use crate::sim::Result;
use crate::sim::apiserver::{ApiServer, Change, Kinds};
use crate::sim::fleet::{Api, CLUSTER, Scenario};
use crate::sim::simulator::{Settings, Timing, Vm, VmChange};

const NAMESPACE: &str = "openshift-machine-api";
/// How long the stand-ins take to notice a change.
const REACTION: Duration = Duration::from_secs(1);

#[derive(derive_more::Deref)]
pub struct World {
    #[deref]
    pub network: Arc<Network>,
    pub replicas: Replicas,
    pub kubelets: RefCell<Kubelets>,
    pub owners: RefCell<Owners>,
    /// Has the stand-ins look again.
    pub changed: Notify,
}

impl World {
    /// `log` is the filter for drover's log, if there is a trace.
    pub fn new(
        history: &History,
        kinds: Arc<Kinds>,
        timeline: Timeline,
        log: Option<String>,
    ) -> Result<Self> {
        let ((api, cloud), time) = (history.api_and_cloud()?, seconds(history.vm_time));
        let settings = Settings {
            latency: Duration::from_millis(history.cloud_latency.into()),
            timing: Timing {
                boot: time,
                stop: time,
                delete: time,
                read_lag: Duration::ZERO,
            },
            longest_hang: LONGEST_HANG,
            counts_only: true,
            ..Settings::default()
        };
        let network = Arc::new(Network {
            server: ApiServer::with_kinds(kinds),
            scenario: Scenario::in_memory(api, cloud, NAMESPACE, settings)?,
            home: (cloud.descriptor().openshift.vm)("").account,
            calm: history.calm(),
            timeline,
            api_latency: Duration::from_millis(history.api_latency.into()),
            state: Default::default(),
        });
        listen(&network);
        for manifest in fixtures(&network.scenario) {
            let status = manifest
                .get("status")
                .map(|status| json!({ "status": status }));
            let object = network.server.create(manifest)?;
            status
                .map(|it| network.server.patch_status(&object, &it))
                .transpose()?;
        }
        let config = replicas::config(history, &network);
        Ok(Self {
            replicas: Replicas::new(network.clone(), config, log),
            network,
            kubelets: RefCell::default(),
            owners: RefCell::default(),
            changed: Notify::new(),
        })
    }

    /// Lets the stand-ins know.
    pub fn observe(&self, event: &Event, now: Duration) {
        match event {
            Event::Vm(change) => self.kubelets.borrow_mut().observe(change, now),
            Event::Object(_) | Event::Restored(_) | Event::Step(..) => {}
            Event::Sent(..) | Event::Exit(..) => return,
        }
        self.changed.notify_one();
    }

    pub async fn run_stand_ins(&self) {
        loop {
            let next = self.look();
            tokio::select! {
                () = self.changed.notified() => sleep(REACTION).await,
                () = self.timeline.until(next.unwrap_or_default()), if next.is_some() => {}
            }
        }
    }

    fn look(&self) -> Option<Duration> {
        let mut pass = Pass {
            now: self.timeline.now(),
            next: None,
        };
        let mut kubelets = self.kubelets.borrow_mut();
        kubelets.look(&self.server, &mut pass);
        self.owners.borrow_mut().look(self, &kubelets, &mut pass);
        pass.next
    }
}

/// Of Machines, by UID.
type Names = parking_lot::Mutex<std::collections::BTreeMap<String, String>>;

fn listen(network: &Network) {
    let (timeline, names) = (network.timeline.clone(), Arc::<Names>::default());
    let (noted, machine_kind) = (names.clone(), network.scenario.machine_type().1);
    network.server.on_change(move |change| {
        if let (None, Some(new)) = (&change.old, &change.new)
            && kind(new) == machine_kind
        {
            noted
                .lock()
                .insert(word(new, &["metadata", "uid"]).into(), name(new).into());
        }
        let is_renewal = matches!(change, Change { old: Some(old), new: Some(new), .. }
            if kind(new) == "Lease" && holder(old) == holder(new));
        if !is_renewal {
            timeline.tell(Event::Object(change.clone()));
        }
    });
    let (cloud, timeline) = (network.scenario.cloud(), network.timeline.clone());
    let owner = network.scenario.descriptor.unnamed_owner;
    cloud.on_change(move |change| {
        // Events name a VM after the Machine that it is for, also before the cloud does.
        let named = |vm: &Arc<Vm>| match owner(vm).and_then(|uid| names.lock().get(&uid).cloned()) {
            Some(name) => Arc::new(Vm {
                name,
                ..Vm::clone(vm)
            }),
            None => vm.clone(),
        };
        let (old, new) = (
            change.old.as_ref().map(named),
            change.new.as_ref().map(named),
        );
        timeline.tell(Event::Vm(VmChange {
            old,
            new,
            ..*change
        }));
    });
    let timeline = network.timeline.clone();
    cloud.on_answer(move |action, outcome| {
        timeline.note(|| Some(format!("cloud: {action} {outcome:?}")))
    });
}

pub fn deployment() -> Value {
    let metadata = json!({ "name": Deployment::NAME, "namespace": NAMESPACE });
    json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": { "replicas": 1 } })
}

fn fixtures(scenario: &Scenario) -> Vec<Value> {
    let mut all = vec![
        json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": NAMESPACE } }),
        json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": { "name": GUARDED, "namespace": "default" },
            "spec": { "minAvailable": 1, "selector": { "matchLabels": { "app": GUARDED } } },
            "status": { "observedGeneration": 1, "disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 2 },
        }),
    ];
    all.extend(scenario.prerequisites());
    all.extend(match scenario.api {
        Api::Openshift => None,
        Api::Gardener => Some(deployment()),
        Api::ClusterApi => {
            Some(scenario.secret(&format!("{CLUSTER}-kubeconfig"), "value", "kind: Config"))
        }
    });
    all
}
