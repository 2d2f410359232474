//! What a load test found, and its form as a table.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Stage;
use super::chaos::ChaosCounts;
use super::figures::{self, Figure};
use super::table::{Cell, Table};

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub controller: String,
    pub api: String,
    pub cloud: String,
    pub api_server: String,
    pub machines: usize,
    pub cores: usize,
    pub latency_seconds: f64,
    pub boot_seconds: f64,
    pub workload: Value,
    /// If more than one, the figures are medians.
    pub runs: usize,
    pub stages: Vec<StageReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chaos: Option<ChaosCounts>,
    /// Why the run counts as failed; empty if it does not.
    pub faults: Vec<String>,
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tuning: Option<Tuning>,
    #[serde(skip)]
    pub samples: Vec<Sample>,
}

/// The limits that suit the cloud's quotas, and how they did.
#[derive(Debug, Serialize)]
pub struct Tuning {
    /// In TOML.
    pub section: String,
    /// The second run, with that section.
    pub run: Option<Box<Report>>,
    pub verdict: Option<Verdict>,
    pub finding: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Better,
    /// Better in time or in refusals, and worse in the other.
    Mixed,
    NoBetter,
}

impl Tuning {
    /// Both runs, side by side.
    pub fn table(&self, first: &Report) -> Option<Table> {
        let second = self.run.as_ref()?;
        let stages = second.stages.iter().filter(|it| it.stage != Stage::Idle);
        let stages = Vec::from_iter(stages.map(|it| it.stage.to_string()));
        Some(Table::side_by_side(
            &[("first run", &json!(first)), ("tuned", &json!(second))],
            stages.iter().map(String::as_str),
            &[
                figures::TIME,
                figures::THROTTLED,
                figures::THROTTLED_SHARE,
                figures::ALLOWANCE,
            ],
            |_, _, _, reading| reading.into(),
        ))
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StageReport {
    pub stage: Stage,
    /// On the clock of the samples.
    #[serde(skip)]
    pub began: f64,
    pub seconds: f64,
    pub machines_done: usize,
    pub machines_failed: usize,
    pub machines_per_second: Option<f64>,
    pub share_of_floor: Option<f64>,
    pub per_machine_seconds: Option<Percentiles>,
    pub cloud_calls: usize,
    pub cloud_calls_per_machine: f64,
    pub cloud_calls_by_action: BTreeMap<String, usize>,
    pub throttled_calls: usize,
    pub throttled_share: Option<f64>,
    /// Calls served, as a share of what the cloud's tightest limit allowed.
    pub allowance_used: Option<f64>,
    pub api_writes: usize,
    pub api_writes_per_machine: f64,
    pub api_writes_by_request: BTreeMap<String, usize>,
    pub cpu_seconds: Option<f64>,
    pub cpu_ms_per_machine: Option<f64>,
    /// Of the idle stage.
    pub cpu_share_of_core: Option<f64>,
    pub peak_memory_mib: Option<f64>,
    /// Resident when the stage ended.
    pub end_memory_mib: Option<f64>,
    pub end_private_memory_mib: Option<f64>,
    pub control_plane_cpu_seconds: Option<f64>,
    pub harness_cpu_seconds: Option<f64>,
    /// The share of all cores that any program at all kept busy.
    pub computer_busy: Option<f64>,
    pub vms_made: usize,
    pub duplicate_vms: usize,
    pub leaked_vms: usize,
    pub lost_vms: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vms_gone: Option<VmsGone>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub during_sweep: Option<DuringSweep>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutReport>,
    pub limit: Bottleneck,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread: Option<Spread>,
}

/// The least and the most of each figure over repeated runs, under the keys of a stage.
#[derive(Debug, Serialize, Deserialize)]
pub struct Spread {
    pub min: Value,
    pub max: Value,
}

/// When the first VM went and when half had, in seconds and as shares of the stage.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct VmsGone {
    pub first_seconds: f64,
    pub first_share: f64,
    pub half_seconds: Option<f64>,
    pub half_share: Option<f64>,
}

impl VmsGone {
    /// `times` are in order, and `left` VMs never went.
    pub fn of(times: &[f64], left: usize, stage_seconds: f64) -> Option<Self> {
        let first = *times.first()?;
        let half = times.get((times.len() + left).div_ceil(2) - 1).copied();
        Some(Self {
            first_seconds: first,
            first_share: first / stage_seconds,
            half_seconds: half,
            half_share: half.map(|half| half / stage_seconds),
        })
    }
}

/// From when a Machine was created and another deleted, until the cloud acted on a call for each.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DuringSweep {
    /// Since the start. A Machine that came or went earlier would have waited until then too.
    pub asked_seconds: Option<f64>,
    pub create_seconds: Option<f64>,
    pub delete_seconds: Option<f64>,
    /// The VMs that the sweep had yet to list at that moment.
    pub vms_unread: usize,
}

/// A rollout beside the least time that the simulated delays allow, and beside its bounds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RolloutReport {
    pub rounds: usize,
    pub least_seconds: f64,
    /// The stage's time over the least.
    pub ratio: Option<f64>,
    /// Of Machines, and of VMs.
    pub most_allowed: usize,
    pub most_machines: usize,
    pub most_vms: usize,
    pub fewest_allowed: usize,
    pub fewest_ready_nodes: usize,
    /// Those that still had the old instance type at the end.
    pub old_vms: usize,
}

impl RolloutReport {
    fn faults(self) -> [(&'static str, usize); 4] {
        let over = |most: usize| most.saturating_sub(self.most_allowed);
        let under = self.fewest_allowed.saturating_sub(self.fewest_ready_nodes);
        [
            ("Machines beyond --max-surge", over(self.most_machines)),
            ("VMs beyond --max-surge", over(self.most_vms)),
            ("Nodes out of service beyond --max-unavailable", under),
            ("VMs left with the old instance type", self.old_vms),
        ]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bottleneck {
    pub name: String,
    pub evidence: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
}

impl Percentiles {
    /// By nearest rank.
    pub fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let at = |percent: usize| {
            values
                .get((values.len() * percent).div_ceil(100).checked_sub(1)?)
                .copied()
        };
        Some(Self {
            p50: at(50)?,
            p95: at(95)?,
            p99: at(99)?,
        })
    }
}

/// One moment of the run, for the charts.
#[derive(Debug)]
pub struct Sample {
    pub at: f64,
    pub phases: BTreeMap<String, usize>,
    /// Since the run began, by action and as `throttled`.
    pub calls: BTreeMap<String, usize>,
    /// Only drover tells.
    pub queue_depth: Option<f64>,
}

impl Report {
    /// Fills in what follows from the stages as a whole.
    pub(super) fn conclude(&mut self) {
        let floor = self
            .stages
            .iter()
            .find(|report| report.stage == Stage::Floor);
        let floor = floor.and_then(|report| report.machines_per_second);
        for report in self
            .stages
            .iter_mut()
            .filter(|report| report.stage == Stage::Create)
        {
            report.share_of_floor = report
                .machines_per_second
                .zip(floor)
                .map(|(rate, floor)| rate / floor);
        }
        let most =
            |count: fn(&StageReport) -> usize| self.stages.iter().map(count).max().unwrap_or(0);
        let faults = [
            ("duplicate VMs", most(|report| report.duplicate_vms)),
            ("leaked VMs", most(|report| report.leaked_vms)),
            ("lost VMs", most(|report| report.lost_vms)),
            (
                "failed Machines",
                self.stages
                    .iter()
                    .map(|report| report.machines_failed)
                    .sum(),
            ),
        ];
        let rollouts = self.stages.iter().filter_map(|report| report.rollout);
        let breaches = rollouts.flat_map(RolloutReport::faults);
        let found = faults
            .into_iter()
            .chain(breaches)
            .filter(|(_, count)| *count > 0);
        self.faults
            .extend(found.map(|(what, count)| format!("{what}: {count}")));
    }

    pub fn heading(&self) -> String {
        let Self {
            controller,
            machines,
            api,
            cloud,
            cores,
            ..
        } = self;
        let (latency, boot) = (self.latency_seconds * 1000.0, self.boot_seconds);
        let in_memory = if self.api_server == "memory" {
            ", API server in memory"
        } else {
            ""
        };
        format!(
            "{controller}: {machines} Machines, {api} on {cloud}, {latency:.0} ms latency, {boot} s boot, {cores} cores{in_memory}"
        )
    }

    /// A row for each figure, and a column for each stage.
    pub fn table(&self) -> Table {
        let stages = Vec::from_iter(self.stages.iter().map(|it| json!(it)));
        let mut table = Table::new(self.stages.iter().map(|it| it.stage.to_string()));
        let mut add = |name: String, figure: &Figure, key: &str| {
            table.add(
                name,
                stages
                    .iter()
                    .map(|it| figure.read_at(it, key).map(Cell::from)),
            );
        };
        let actions = self
            .stages
            .iter()
            .flat_map(|it| it.cloud_calls_by_action.keys());
        let actions = BTreeSet::from_iter(actions);
        for figure in figures::ALL {
            add(figure.name.into(), figure, figure.key);
            for action in actions
                .iter()
                .filter(|_| figure.key == figures::CLOUD_CALLS.key)
            {
                add(
                    format!("  {action}"),
                    figure,
                    &format!("/cloud_calls_by_action/{action}"),
                );
            }
        }
        table
    }

    /// A sentence for each stage that had a limit, or one for the chaos that was the limit; then the notes.
    pub fn findings(&self) -> impl Iterator<Item = String> {
        let limited = self
            .stages
            .iter()
            .filter(|report| report.stage != Stage::Idle && self.chaos.is_none());
        let sentence = |StageReport { stage, limit, .. }: &StageReport| {
            format!(
                "The {stage} stage was limited by {}: {}.",
                limit.name, limit.evidence
            )
        };
        let chaos = self.chaos.map(|counts| counts.to_string());
        limited
            .map(sentence)
            .chain(chaos)
            .chain(self.notes.iter().cloned())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n\n{}\n", self.heading(), self.table())?;
        self.findings()
            .try_for_each(|finding| writeln!(f, "{finding}"))?;
        let Some(tuning) = &self.tuning else {
            return Ok(());
        };
        if let Some(table) = tuning.table(self) {
            writeln!(f, "\n{table}")?;
        }
        // The section comes last, to be copied.
        writeln!(f, "\n{}\n\n{}", tuning.finding, tuning.section.trim_end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_of_the_vms_counts_those_that_never_went() {
        let gone = |left| VmsGone::of(&[1.0, 4.0, 8.0], left, 10.0).unwrap();
        assert_eq!((gone(0).first_share, gone(0).half_share), (0.1, Some(0.4)));
        assert_eq!(
            (gone(3).half_seconds, gone(4).half_seconds),
            (Some(8.0), None)
        );
        assert_eq!(VmsGone::of(&[], 3, 10.0), None);
    }

    #[test]
    fn a_rollout_fails_the_run_only_beyond_its_bounds() {
        let faults = |most, fewest_ready_nodes| {
            let rollout = RolloutReport {
                most_allowed: 11,
                most_machines: most,
                most_vms: most,
                fewest_allowed: 10,
                fewest_ready_nodes,
                ..RolloutReport::default()
            };
            let mut report = Report::default();
            report.stages.push(StageReport {
                rollout: Some(rollout),
                ..StageReport::default()
            });
            report.conclude();
            report.faults
        };
        assert!(faults(11, 10).is_empty());
        assert_eq!(
            faults(12, 8),
            [
                "Machines beyond --max-surge: 1",
                "VMs beyond --max-surge: 1",
                "Nodes out of service beyond --max-unavailable: 2"
            ]
        );
    }

    #[test]
    fn percentiles_go_by_nearest_rank() {
        let hundred = Percentiles::of((1..=100).rev().map(f64::from).collect()).unwrap();
        assert_eq!((hundred.p50, hundred.p95, hundred.p99), (50.0, 95.0, 99.0));
        assert_eq!(Percentiles::of(vec![7.0]).unwrap().p50, 7.0);
        assert_eq!(Percentiles::of(Vec::new()), None);
    }
}
