//! What a load test is to do.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use toml::Table;

use crate::sim::fleet::{Api, Cloud};
use crate::sim::simulator::Settings;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, clap::ValueEnum)]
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
    /// Every Machine is deleted, until all are gone
    Delete,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

pub struct Plan {
    pub api: Api,
    pub cloud: Cloud,
    pub machines: usize,
    /// They run in the order of [`Stage`]. Without `Create`, the fleet exists already.
    pub stages: Vec<Stage>,
    pub settings: Settings,
    pub controller: ControllerChoice,
    /// Whether VMs have Nodes.
    pub nodes: bool,
    pub pods_per_node: usize,
    /// Whether Machines come and go by scaling one set.
    pub machine_set: bool,
    /// Whether the controller and its API server are disturbed during `Create` and `Delete`.
    pub chaos: bool,
    /// Whether a Machine is created and another deleted during the first sweep of `Restart`.
    pub change_during_sweep: bool,
    /// How many Secrets the namespace has that no Machine names.
    pub secrets: usize,
    pub idle: Duration,
    /// How long a stage may go without finishing a Machine.
    pub stall_timeout: Duration,
}

/// Which controller is measured.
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
