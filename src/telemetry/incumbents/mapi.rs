//! The series of OpenShift's machine and health-check controllers.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::MetricType::{Counter, Gauge, Unknown};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;

use super::{Page, whole};
use crate::model::{ErrorClass, ObjectKey};

/// Any other comes from outside, and would be an unbounded label. Upstream leaves `Deleting` out.
const PHASES: [&str; 4] = ["Provisioning", "Provisioned", "Running", "Failed"];
const PHASE_BUCKETS: [u16; 13] = [5, 10, 20, 30, 60, 90, 120, 180, 240, 300, 360, 480, 600];

/// What a Machine was about when a request of its failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Create,
    Update,
    Delete,
}

#[derive(Debug)]
pub struct CheckSample {
    pub key: ObjectKey,
    pub covered: usize,
    pub remediated: usize,
    pub short_circuit: bool,
}

type Failures = BTreeMap<(Operation, &'static str), i64>;
type Phases = Family<[(&'static str, &'static str); 1], Histogram, fn() -> Histogram>;

#[derive(Debug)]
pub struct Mapi {
    per_machine: bool,
    /// Without `per_machine`, each namespace has one key, with an empty name.
    failures: Mutex<BTreeMap<ObjectKey, Failures>>,
    phases: Phases,
    checks: Mutex<Vec<CheckSample>>,
}

impl Mapi {
    pub fn new(per_machine: bool) -> Self {
        Self {
            per_machine,
            failures: Mutex::default(),
            phases: Phases::new_with_constructor(|| Histogram::new(PHASE_BUCKETS.map(f64::from))),
            checks: Mutex::default(),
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
            let histogram = self.phases.get_or_create(&[("phase", phase)]);
            histogram.observe(age.as_secs_f64());
        }
    }

    /// Replaces every health check's series.
    pub fn set_checks(&self, checks: Vec<CheckSample>) {
        *self.checks.lock() = checks;
    }

    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        self.write_failures(page)?;
        page.kept(
            "mapi_machine_phase_transition_seconds",
            "Time from a Machine's creation until it entered a phase.",
            &self.phases,
        )?;
        let checks = self.checks.lock();
        let each = |value: fn(&CheckSample) -> usize| {
            checks.iter().map(move |check| {
                let ObjectKey { name, namespace } = &check.key;
                let labels = [("name", name.as_str()), ("namespace", namespace)];
                (labels, whole(value(check)))
            })
        };
        page.computed(
            ("mapi_machinehealthcheck_nodes_covered", Gauge),
            "Machines that a health check selects.",
            each(|check| check.covered),
        )?;
        page.computed(
            ("mapi_machinehealthcheck_remediation_success", Counter),
            "Machines that a health check has remediated.",
            each(|check| check.remediated),
        )?;
        page.computed(
            ("mapi_machinehealthcheck_short_circuit", Gauge),
            "Whether maxUnhealthy keeps a health check from remediating.",
            each(|check| check.short_circuit.into()),
        )
    }

    fn write_failures(&self, page: &mut Page<'_>) -> fmt::Result {
        let failures = self.failures.lock();
        for (name, wanted) in [
            ("mapi_instance_create_failed", Operation::Create),
            ("mapi_instance_update_failed", Operation::Update),
            ("mapi_instance_delete_failed", Operation::Delete),
        ] {
            let series = failures.iter().flat_map(|(key, counts)| {
                let counts = counts.iter().filter(|((about, _), _)| *about == wanted);
                counts.map(|((_, reason), count)| {
                    let labels = [
                        ("name", key.name.as_str()),
                        ("namespace", &key.namespace),
                        ("reason", reason),
                    ];
                    (labels, *count)
                })
            });
            page.computed((name, Unknown), "Failed requests to the cloud.", series)?;
        }
        Ok(())
    }
}
