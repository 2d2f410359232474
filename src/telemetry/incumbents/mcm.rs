//! The series of Gardener's provider sidecar.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::MetricType::{Gauge, Unknown};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;

use super::{Page, whole};
use crate::model::{ObjectKey, Text};

const NO_LABELS: [(&str, &str); 0] = [];
/// The default of Prometheus's Go client.
const BUCKETS: [f64; 11] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
];

#[derive(Debug)]
pub struct MachineSample {
    pub deployment: Text,
    /// In seconds since the epoch.
    pub created: u64,
    pub provider_id: Text,
    pub class_group: Text,
    pub class_kind: &'static str,
    pub class_name: Text,
    pub node: Text,
    /// In Gardener's codes, as are the conditions' statuses.
    pub phase: i8,
    pub conditions: Box<[(Text, i8)]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    Created,
    Joined,
    Deleted,
}

type Service = [(&'static str, &'static str); 2];
type Histograms = Family<Service, Histogram, fn() -> Histogram>;

#[derive(Debug)]
pub struct Mcm {
    per_machine: bool,
    frozen: AtomicBool,
    machines: Mutex<BTreeMap<ObjectKey, MachineSample>>,
    /// The latest of each MachineDeployment, in seconds.
    durations: Mutex<BTreeMap<(Milestone, ObjectKey), i64>>,
    requests: Family<Service, Counter>,
    failed: Family<Service, Counter>,
    took: Histograms,
}

impl Mcm {
    pub fn new(per_machine: bool) -> Self {
        Self {
            per_machine,
            frozen: AtomicBool::default(),
            machines: Mutex::default(),
            durations: Mutex::default(),
            requests: Family::default(),
            failed: Family::default(),
            took: Histograms::new_with_constructor(|| Histogram::new(BUCKETS)),
        }
    }

    pub fn set_frozen(&self, frozen: bool) {
        self.frozen.store(frozen, Ordering::Relaxed);
    }

    pub fn put(&self, key: &ObjectKey, machine: MachineSample) {
        self.machines.lock().insert(key.clone(), machine);
    }

    pub fn forget(&self, machine: &ObjectKey) {
        self.machines.lock().remove(machine);
    }

    pub fn reached(&self, milestone: Milestone, deployment: ObjectKey, after: Duration) {
        if !deployment.name.is_empty() {
            let seconds = after.as_secs().try_into().unwrap_or(i64::MAX);
            let mut durations = self.durations.lock();
            durations.insert((milestone, deployment), seconds);
        }
    }

    pub fn cloud_call(
        &self,
        [provider, service]: [&'static str; 2],
        succeeded: bool,
        took: Duration,
    ) {
        let service = [("provider", provider), ("service", service)];
        self.requests.get_or_create(&service).inc();
        // Also at zero, so that the first failure shows as an increase.
        let failures = u64::from(!succeeded);
        self.failed.get_or_create(&service).inc_by(failures);
        if succeeded {
            let histogram = self.took.get_or_create(&service);
            histogram.observe(took.as_secs_f64());
        }
    }

    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        let machines = self.machines.lock();
        page.computed(
            ("mcm_machine_items_total", Unknown),
            "Machines in the namespace.",
            [(NO_LABELS, whole(machines.len()))],
        )?;
        let frozen = self.frozen.load(Ordering::Relaxed);
        page.computed(
            ("mcm_machine_controller_frozen", Gauge),
            "Whether an API server is away, so that only deletions go on.",
            [(NO_LABELS, frozen.into())],
        )?;
        if self.per_machine {
            write_machines(&machines, page)?;
        }
        self.write_durations(&machines, page)?;
        page.kept(
            "mcm_cloud_api_requests",
            "HTTP calls to the cloud.",
            &self.requests,
        )?;
        page.kept(
            "mcm_cloud_api_requests_failed",
            "HTTP calls to the cloud that failed.",
            &self.failed,
        )?;
        page.kept(
            "mcm_cloud_api_api_request_duration_seconds",
            "Time that a successful call to the cloud took.",
            &self.took,
        )
    }

    /// A MachineDeployment's series go with its last Machine.
    fn write_durations(
        &self,
        machines: &BTreeMap<ObjectKey, MachineSample>,
        page: &mut Page<'_>,
    ) -> fmt::Result {
        let live = machines.values().map(|machine| &machine.deployment);
        let (live, mut durations) = (live.collect::<HashSet<_>>(), self.durations.lock());
        durations.retain(|(_, deployment), _| live.contains(&deployment.name));
        for (name, wanted) in [
            ("mcm_machine_create_duration_seconds", Milestone::Created),
            ("mcm_machine_join_duration_seconds", Milestone::Joined),
            ("mcm_machine_delete_duration_seconds", Milestone::Deleted),
        ] {
            let series = durations.iter().filter(|((each, _), _)| *each == wanted);
            let series = series.map(|((_, key), seconds)| {
                let labels = [
                    ("machine_deployment", key.name.as_str()),
                    ("namespace", &key.namespace),
                ];
                (labels, *seconds)
            });
            let help = "Time that this took for a MachineDeployment's latest Machine.";
            page.computed((name, Gauge), help, series)?;
        }
        Ok(())
    }
}

fn write_machines(
    machines: &BTreeMap<ObjectKey, MachineSample>,
    page: &mut Page<'_>,
) -> fmt::Result {
    fn named(key: &ObjectKey) -> [(&'static str, &str); 2] {
        [("name", &key.name), ("namespace", &key.namespace)]
    }
    let info = machines.iter().map(|(key, machine)| {
        let about = [
            ("spec_provider_id", machine.provider_id.as_str()),
            ("spec_class_api_group", &machine.class_group),
            ("spec_class_kind", machine.class_kind),
            ("spec_class_name", &machine.class_name),
            ("node_name", &machine.node),
        ];
        ((named(key), ([("createdAt", machine.created)], about)), 1)
    });
    page.computed(("mcm_machine_info", Gauge), "Facts of a Machine.", info)?;
    let phases = machines.iter();
    page.computed(
        ("mcm_machine_current_status_phase", Gauge),
        "Terminating -4, Failed -3, CrashLoopBackOff -2, Unknown -1, Running 1, and otherwise 0.",
        phases.map(|(key, machine)| (named(key), machine.phase.into())),
    )?;
    let conditions = machines.iter().flat_map(|(key, machine)| {
        machine.conditions.iter().map(|(kind, status)| {
            let labels = (named(key), [("condition", kind.as_str())]);
            (labels, i64::from(*status))
        })
    });
    page.computed(
        ("mcm_machine_status_condition", Gauge),
        "A condition of a Machine's Node: False 0, True 1, Unknown 2.",
        conditions,
    )
}
