//! The series of OpenShift's machine and health-check controllers.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::MetricType::{Counter, Unknown};
use prometheus_client::metrics::{family::Family, histogram::Histogram};
use smart_default::SmartDefault;

use crate::model::{ErrorClass, ObjectKey};
use crate::telemetry::page::{Labels, Page, named};

/// Any other comes from outside, and would be an unbounded label. Upstream leaves `Deleting` out.
const PHASES: [&str; 4] = ["Provisioning", "Provisioned", "Running", "Failed"];
const BUCKETS: [u16; 13] = [5, 10, 20, 30, 60, 90, 120, 180, 240, 300, 360, 480, 600];

/// What a Machine was about when a request of its failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Create,
    Update,
    Delete,
}

pub struct CheckSample {
    pub key: ObjectKey,
    pub covered: usize,
    pub remediated: usize,
    pub short_circuit: bool,
}

type Failures = BTreeMap<(Operation, &'static str), i64>;

#[derive(SmartDefault)]
pub struct Mapi {
    per_machine: bool,
    /// Without `per_machine`, each namespace has one key, with an empty name.
    failures: Mutex<BTreeMap<ObjectKey, Failures>>,
    #[default(Family::new_with_constructor(|| Histogram::new(BUCKETS.map(f64::from))))]
    phases: Family<Labels<1>, Histogram>,
    checks: Mutex<Vec<CheckSample>>,
}

impl Mapi {
    pub fn new(per_machine: bool) -> Self {
        Self {
            per_machine,
            ..Self::default()
        }
    }

    pub fn failed(&self, machine: &ObjectKey, operation: Operation, class: ErrorClass) {
        let key = match self.per_machine {
            true => machine.clone(),
            false => ObjectKey::new(machine.namespace.clone(), ""),
        };
        let mut failures = self.failures.lock();
        let counts = failures.entry(key).or_default();
        *counts.entry((operation, class.name())).or_default() += 1;
    }

    pub fn forget(&self, machine: &ObjectKey) {
        self.failures.lock().remove(machine);
    }

    pub fn entered(&self, phase: &str, age: Duration) {
        if let Some(phase) = PHASES.into_iter().find(|known| *known == phase) {
            (self.phases.get_or_create(&[("phase", phase)])).observe(age.as_secs_f64());
        }
    }

    /// Replaces every health check's series.
    pub fn set_checks(&self, checks: Vec<CheckSample>) {
        *self.checks.lock() = checks;
    }

    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        let (failures, checks) = (self.failures.lock(), self.checks.lock());
        let failed = |wanted| {
            failures.iter().flat_map(move |(key, counts)| {
                let counts = counts.iter().filter(move |((it, _), _)| *it == wanted);
                counts.map(|((_, reason), count)| ((named(key), [("reason", *reason)]), *count))
            })
        };
        let [create, update, delete] =
            [Operation::Create, Operation::Update, Operation::Delete].map(failed);
        page.help("Failed cloud requests of a Machine with no VM yet, by error class.")
            .computed("mapi_instance_create_failed", Unknown, create)?;
        page.help("Failed cloud requests of a Machine that has its VM.")
            .computed("mapi_instance_update_failed", Unknown, update)?;
        page.help("Failed cloud requests of a Machine that is being deleted.")
            .computed("mapi_instance_delete_failed", Unknown, delete)?;
        page.help("A Machine's age on entering a phase, but for `Deleting`.")
            .kept("mapi_machine_phase_transition_seconds", &self.phases)?;

        let covered = checks.iter().map(|it| (named(&it.key), it.covered));
        let done = checks.iter().map(|it| (named(&it.key), it.remediated));
        let stopped = (checks.iter()).map(|it| (named(&it.key), i64::from(it.short_circuit)));
        page.help("Machines that a health check selects. A paused or invalid check has no series.")
            .gauges("mapi_machinehealthcheck_nodes_covered", covered)?;
        page.help("Machines that a health check has remediated.")
            .computed("mapi_machinehealthcheck_remediation_success", Counter, done)?;
        page.help("1 while `maxUnhealthy` keeps a health check from remediating.")
            .gauges("mapi_machinehealthcheck_short_circuit", stopped)
    }
}
