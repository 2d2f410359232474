//! The figures of a stage: how each is named and shown, and when a rise in it is a regression.
//!
//! They are read from a stage's JSON, so that a report of an earlier release simply lacks some.

use std::fmt;

use serde_json::Value;

#[derive(Clone, Copy)]
enum Form {
    /// With so many decimal places.
    Number(usize),
    Percent(usize),
}

pub struct Figure {
    pub name: &'static str,
    /// A JSON pointer.
    pub key: &'static str,
    form: Form,
    /// Set if less is better: the least rise that is more than a matter of clocks and rounding.
    pub least_rise: Option<f64>,
}

const fn number(name: &'static str, key: &'static str, places: usize) -> Figure {
    Figure {
        name,
        key,
        form: Form::Number(places),
        least_rise: None,
    }
}

const fn percent(name: &'static str, key: &'static str, places: usize) -> Figure {
    Figure {
        name,
        key,
        form: Form::Percent(places),
        least_rise: None,
    }
}

pub const TIME: Figure = number("Time (s)", "/seconds", 2).checked(0.1);
pub const P95: Figure = number("Per Machine, p95 (s)", "/per_machine_seconds/p95", 2).checked(0.1);
pub const CLOUD_CALLS: Figure = number("Cloud calls", "/cloud_calls", 0);
pub const THROTTLED: Figure = number("Throttled calls", "/throttled_calls", 0);
pub const THROTTLED_SHARE: Figure =
    percent("Throttled calls, share", "/throttled_share", 1).checked(0.01);
pub const ALLOWANCE: Figure = percent("Cloud's allowance used", "/allowance_used", 0);
pub const PEAK_MEMORY: Figure = number("Peak memory (MiB)", "/peak_memory_mib", 1).checked(1.0);

#[rustfmt::skip]
pub const ALL: &[Figure] = &[
    TIME,
    number("Least time allowed (s)", "/rollout/least_seconds", 2),
    number("Time over the least", "/rollout/ratio", 2),
    number("Rounds", "/rollout/rounds", 0),
    number("Most Machines", "/rollout/most_machines", 0),
    number("Most VMs", "/rollout/most_vms", 0),
    number("Fewest Ready Nodes", "/rollout/fewest_ready_nodes", 0),
    number("Machines done", "/machines_done", 0),
    number("Machines failed", "/machines_failed", 0),
    number("Machines a second", "/machines_per_second", 1),
    percent("Share of the floor's rate", "/share_of_floor", 0),
    number("Per Machine, p50 (s)", "/per_machine_seconds/p50", 2),
    P95,
    number("Per Machine, p99 (s)", "/per_machine_seconds/p99", 2),
    number("Changed during the sweep at (s)", "/during_sweep/asked_seconds", 2),
    number("Create during the sweep (s)", "/during_sweep/create_seconds", 2).checked(0.1),
    number("Delete during the sweep (s)", "/during_sweep/delete_seconds", 2).checked(0.1),
    number("First VM gone (s)", "/vms_gone/first_seconds", 2).checked(0.1),
    percent("First VM gone, share of stage", "/vms_gone/first_share", 0),
    number("Half of VMs gone (s)", "/vms_gone/half_seconds", 2).checked(0.1),
    percent("Half of VMs gone, share of stage", "/vms_gone/half_share", 0),
    number("Cloud calls per Machine", "/cloud_calls_per_machine", 2).checked(0.05),
    CLOUD_CALLS,
    THROTTLED,
    THROTTLED_SHARE,
    ALLOWANCE,
    number("API writes per Machine", "/api_writes_per_machine", 2).checked(0.05),
    number("CPU (s)", "/cpu_seconds", 2).checked(0.05),
    number("CPU per Machine (ms)", "/cpu_ms_per_machine", 2),
    percent("CPU, share of one core", "/cpu_share_of_core", 3).checked(0.0005),
    PEAK_MEMORY,
    number("Memory at the end (MiB)", "/end_memory_mib", 1).checked(1.0),
    number("Of that, its own (MiB)", "/end_private_memory_mib", 1).checked(1.0),
    number("VMs made", "/vms_made", 0),
    number("Duplicate VMs", "/duplicate_vms", 0),
    number("Leaked VMs", "/leaked_vms", 0),
    number("Lost VMs", "/lost_vms", 0),
];

/// The value of a figure; for repeated runs, their median and range.
#[derive(Clone, Copy)]
pub struct Reading {
    pub value: f64,
    pub min: f64,
    pub max: f64,
    form: Form,
}

impl Figure {
    const fn checked(self, least_rise: f64) -> Self {
        Self {
            least_rise: Some(least_rise),
            ..self
        }
    }

    pub fn read(&self, stage: &Value) -> Option<Reading> {
        self.read_at(stage, self.key)
    }

    /// Another value, which is shown like this figure.
    pub fn read_at(&self, stage: &Value, key: &str) -> Option<Reading> {
        let at = |prefix: &str| stage.pointer(&format!("{prefix}{key}"))?.as_f64();
        let value = at("")?;
        Some(Reading {
            value,
            min: at("/spread/min").unwrap_or(value),
            max: at("/spread/max").unwrap_or(value),
            form: self.form,
        })
    }
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |value: f64| match self.form {
            Form::Number(places) => format!("{value:.places$}"),
            Form::Percent(places) => format!("{:.places$}%", value * 100.0),
        };
        match [self.value, self.min, self.max].map(show) {
            [value, min, max] if min == max => f.write_str(&value),
            [value, min, max] => write!(f, "{value} [{min}, {max}]"),
        }
    }
}
