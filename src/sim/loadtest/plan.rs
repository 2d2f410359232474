//! What a load test is to do.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toml::Table;

use super::bounds::Bounds;
use super::quotas;
use crate::sim::fleet::{Api, Cloud};
use crate::sim::simulator::{Limit, Settings};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// A bare client makes the fewest writes that a create needs
    Floor,
    /// New Machines, until all are Provisioned
    #[default]
    Create,
    /// Follows `Create` when there are Nodes, until all are Running.
    #[value(skip)]
    Join,
    /// A new process, until it has checked every Machine
    Restart,
    /// A settled fleet, for a set time
    Idle,
    /// The set gets another instance type, until every Machine is replaced
    Rollout,
    /// Every Machine is deleted, until all are gone
    Delete,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone)]
pub struct Plan {
    pub api: Api,
    pub cloud: Cloud,
    pub machines: usize,
    /// They run in the order of [`Stage`]. Without `Create`, the fleet exists already.
    pub stages: Vec<Stage>,
    pub settings: Settings,
    /// All of the cloud's rate limits. Their changes count from when the first stage begins.
    pub limits: Vec<Limit>,
    pub controller: ControllerChoice,
    /// Whether VMs have Nodes.
    pub nodes: bool,
    pub pods_per_node: usize,
    /// Whether Machines come and go by scaling one set.
    pub machine_set: bool,
    /// Those of `Rollout`.
    pub bounds: Bounds,
    /// Whether the controller and its API server are disturbed during `Create` and `Delete`.
    pub chaos: bool,
    /// Whether a Machine is created and another deleted during the first sweep of `Restart`.
    pub change_during_sweep: bool,
    /// How many Secrets the namespace has that no Machine names.
    pub secrets: usize,
    pub idle: Duration,
    /// How long a stage may go without finishing a Machine.
    pub stall_timeout: Duration,
    /// How many times it runs.
    pub repeat: usize,
    pub tune: Tune,
}

/// What follows a run on a cloud with quotas.
#[derive(Clone, Copy, PartialEq)]
pub enum Tune {
    No,
    /// The report has the best `[clouds]` section.
    Advise,
    /// It also has a second run with that section.
    Prove,
}

impl Plan {
    /// Those that differ from what the cloud documents.
    pub fn own_limits(&self) -> impl Iterator<Item = &Limit> {
        let documented = self.cloud.descriptor().quotas.limits();
        (self.limits.iter()).filter(move |it| !documented.contains(it))
    }

    /// What a report's other keys do not say of the work that the controller was given.
    pub fn workload(&self) -> Value {
        let Settings {
            timing,
            fault_rates,
            retry_hint,
            ..
        } = &self.settings;
        let rolls = self.stages.contains(&Stage::Rollout);
        json!({
            "nodes": self.nodes,
            "pods_per_node": self.pods_per_node,
            "machine_set": self.machine_set,
            "max_surge": rolls.then(|| self.bounds.max_surge.to_string()),
            "max_unavailable": rolls.then(|| self.bounds.max_unavailable.to_string()),
            "secrets": self.secrets,
            "change_during_sweep": self.change_during_sweep,
            "idle_seconds": self.idle.as_secs_f64(),
            "stop_seconds": timing.stop.as_secs_f64(),
            "delete_seconds": timing.delete.as_secs_f64(),
            "read_lag_seconds": timing.read_lag.as_secs_f64(),
            "retry_hint": retry_hint,
            "throttle_rate": fault_rates.throttle,
            "error_rate": fault_rates.error,
            "lost_reply_rate": fault_rates.lost_reply,
            "hang_rate": fault_rates.hang,
            "limits": BTreeSet::from_iter(self.own_limits().map(quotas::describe)),
        })
    }
}

/// Which controller is measured.
#[derive(Clone)]
pub enum ControllerChoice {
    /// With no `config`, its rate limits are lifted.
    Drover {
        program: PathBuf,
        config: Option<Table>,
    },
    /// A shell command line.
    Other(String),
}

impl fmt::Display for ControllerChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Drover { .. } => "drover",
            Self::Other(command) => command,
        })
    }
}

/// All of one width, so that none is part of another.
pub fn machine_name(number: usize) -> String {
    format!("load-{number:07}")
}
