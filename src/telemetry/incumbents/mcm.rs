//! The series of Gardener's provider sidecar.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::{MetricType::Unknown, histogram::Histogram};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::ConstGauge};
use smart_default::SmartDefault;

use super::workqueue::WorkQueues;
use crate::model::{ObjectKey, Text};
use crate::telemetry::page::{Labels, Page, named};

/// The default of Prometheus's Go client.
const BUCKETS: [f64; 11] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
];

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

#[derive(SmartDefault)]
pub struct Mcm {
    per_machine: bool,
    frozen: AtomicBool,
    machines: Mutex<BTreeMap<ObjectKey, MachineSample>>,
    /// The latest of each MachineDeployment, in seconds.
    durations: Mutex<BTreeMap<(Milestone, ObjectKey), u64>>,
    requests: Family<Labels<2>, Counter>,
    failed: Family<Labels<2>, Counter>,
    #[default(Family::new_with_constructor(|| Histogram::new(BUCKETS)))]
    took: Family<Labels<2>, Histogram>,
    #[default(Family::new_with_constructor(|| Histogram::new(BUCKETS)))]
    driver_took: Family<Labels<2>, Histogram>,
    driver_failed: Family<Labels<3>, Counter>,
    pub(super) queues: Arc<WorkQueues>,
}

impl Mcm {
    pub fn new(per_machine: bool) -> Self {
        Self {
            per_machine,
            ..Self::default()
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
            (self.durations.lock()).insert((milestone, deployment), after.as_secs());
        }
    }

    pub fn cloud_call(&self, [provider, service]: [&'static str; 2], is_ok: bool, took: Duration) {
        let labels = [("provider", provider), ("service", service)];
        self.requests.get_or_create(&labels).inc();
        // Also at zero, so that the first failure shows as an increase.
        self.failed.get_or_create(&labels).inc_by((!is_ok).into());
        if is_ok {
            self.took.get_or_create(&labels).observe(took.as_secs_f64());
        }
    }

    /// A request from its asking to its answer: how long it took, or the code of its failure.
    pub fn driver_request(
        &self,
        [provider, operation]: [&'static str; 2],
        outcome: Result<Duration, &'static str>,
    ) {
        let labels @ [provider, operation] = [("provider", provider), ("operation", operation)];
        match outcome {
            Ok(took) => self
                .driver_took
                .get_or_create(&labels)
                .observe(took.as_secs_f64()),
            Err(code) => {
                let labels = [provider, operation, ("error_code", code)];
                self.driver_failed.get_or_create(&labels).inc();
            }
        }
    }

    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        let (machines, mut durations) = (self.machines.lock(), self.durations.lock());
        let count: [(Labels<0>, _); 1] = [([], machines.len())];
        let frozen = ConstGauge::new(i64::from(self.frozen.load(Ordering::Relaxed)));
        page.help("Machines in the namespace that drover manages.")
            .computed("mcm_machine_items_total", Unknown, count)?;
        page.help("1 while an API server is away, so that only deletions go on.")
            .kept("mcm_machine_controller_frozen", &frozen)?;

        let each = || machines.iter().take_while(|_| self.per_machine);
        let info = each().map(|(key, it)| {
            let about = [
                ("spec_provider_id", it.provider_id.as_str()),
                ("spec_class_api_group", &it.class_group),
                ("spec_class_kind", it.class_kind),
                ("spec_class_name", &it.class_name),
                ("node_name", &it.node),
            ];
            ((named(key), ([("createdAt", it.created)], about)), 1)
        });
        let phases = each().map(|(key, it)| (named(key), i64::from(it.phase)));
        let conditions = each().flat_map(|(key, it)| {
            it.conditions.iter().map(|(kind, status)| {
                let labels = (named(key), [("condition", kind.as_str())]);
                (labels, i64::from(*status))
            })
        });
        page.help("Always 1: the labels hold the facts of a Machine.")
            .gauges("mcm_machine_info", info)?;
        page.help("Terminating -4, Failed -3, CrashLoopBackOff -2, Unknown -1, Running 1, else 0.")
            .gauges("mcm_machine_current_status_phase", phases)?;
        page.help("A condition of a Machine's Node: False 0, True 1, Unknown 2.")
            .gauges("mcm_machine_status_condition", conditions)?;

        // A MachineDeployment's series go with its last Machine.
        let live: HashSet<_> = machines.values().map(|it| &it.deployment).collect();
        durations.retain(|(_, deployment), _| live.contains(&deployment.name));
        let until = |wanted| {
            let reached = durations.iter().filter(move |((it, _), _)| *it == wanted);
            reached.map(|((_, key), seconds)| {
                let [(_, name), namespace] = named(key);
                ([("machine_deployment", name), namespace], *seconds)
            })
        };
        let [create, join, delete] =
            [Milestone::Created, Milestone::Joined, Milestone::Deleted].map(until);
        page.help("The latest Machine's age when it got its VM.")
            .gauges("mcm_machine_create_duration_seconds", create)?;
        page.help("The latest Machine's age when it first ran.")
            .gauges("mcm_machine_join_duration_seconds", join)?;
        page.help("How long the latest deletion took.")
            .gauges("mcm_machine_delete_duration_seconds", delete)?;

        page.help("HTTP calls, under the sidecar's names for the cloud and its service.")
            .kept("mcm_cloud_api_requests", &self.requests)?;
        page.help("HTTP calls to the cloud that failed.")
            .kept("mcm_cloud_api_requests_failed", &self.failed)?;
        page.help("Time that a successful call to the cloud took.")
            .kept("mcm_cloud_api_api_request_duration_seconds", &self.took)?;
        page.help("Time that a successful request about a VM took, with its wait in line and its operation.")
            .kept("mcm_cloud_api_driver_request_duration_seconds", &self.driver_took)?;
        page.help("Such requests that failed: ResourceExhausted 8, Internal 13, Unavailable 14.")
            .kept("mcm_cloud_api_driver_requests_failed", &self.driver_failed)?;
        page.help("The same, under the name that Gardener's Prometheus keeps.")
            .kept("mcm_cloud_api_driver_request_failed", &self.driver_failed)?;
        self.queues.write(page)
    }
}
