//! Sets saved reports side by side, and finds where one is worse than the first.

use std::fmt;

use itertools::Itertools;
use serde::Serialize;

use super::figures::{self, Figure, Reading};
use super::saved::Saved;
use super::table::{Cell, Table, stage_of};
use crate::sim::objects::{part, text};
use crate::telemetry::logs::one_line;

#[derive(Serialize)]
pub struct Comparison {
    /// What each report is of. The first is the baseline.
    pub reports: Vec<String>,
    pub warnings: Vec<String>,
    pub regressions: Vec<String>,
    /// Those of the runs, and any reason why a report cannot be held to the baseline.
    pub faults: Vec<String>,
    #[serde(skip)]
    pub table: Table,
}

impl Comparison {
    /// A figure that is worse than the baseline's by more than the share `allowed` is a regression.
    pub fn new(baseline: &Saved, others: &[Saved], allowed: Option<f64>) -> Self {
        let all = || [baseline].into_iter().chain(others);
        let columns = Vec::from_iter(all().map(|it| (it.name.as_str(), &it.report)));
        let stages = all().flat_map(Saved::stage_names).unique();
        let mut regressions = Vec::new();
        let table = Table::side_by_side(
            &columns,
            stages,
            figures::ALL,
            |stage, figure, column, new| {
                let old = stage_of(&baseline.report, stage).and_then(|it| figure.read(it));
                let Some((old, (name, _))) = old.zip(columns.get(column)).filter(|_| column > 0)
                else {
                    return new.into();
                };
                let text = format!("{new}{}", change(old, new));
                let is_regression =
                    allowed.is_some_and(|allowed| regresses(stage, figure, old, new, allowed));
                if is_regression {
                    regressions.push(format!(
                        "{name}: {stage}: {} rose from {old} to {text}",
                        figure.name
                    ));
                }
                Cell {
                    text,
                    is_regression,
                }
            },
        );
        let mut faults = Vec::new();
        for saved in all() {
            faults.extend(
                saved
                    .faults()
                    .map(|fault| format!("{}: the run failed: {fault}", saved.name)),
            );
        }
        // Otherwise a CI job would pass with nothing checked.
        let shares_a_stage = |it: &Saved| {
            it.stage_names()
                .any(|name| name != FLOOR && baseline.stage_names().contains(&name))
        };
        for other in others
            .iter()
            .filter(|it| allowed.is_some() && !shares_a_stage(it))
        {
            faults.push(format!(
                "{} has none of the controller's stages in {}",
                other.name, baseline.name
            ));
        }
        Self {
            reports: all().map(describe).collect(),
            warnings: others
                .iter()
                .filter_map(|it| differences(baseline, it))
                .collect(),
            regressions,
            faults,
            table,
        }
    }

    /// Why the comparison fails; nothing if it passes.
    pub fn failures(&self) -> impl Iterator<Item = &String> {
        self.faults.iter().chain(&self.regressions)
    }
}

const FLOOR: &str = "floor";

fn regresses(stage: &str, figure: &Figure, old: Reading, new: Reading, allowed: f64) -> bool {
    let counts = match stage {
        // No controller runs.
        FLOOR => false,
        // Its length is set by a flag.
        "idle" => figure.key != figures::TIME.key,
        // A faster create leaves it more to wait for and to do.
        "join" => [figures::P95.key, figures::PEAK_MEMORY.key].contains(&figure.key),
        _ => true,
    };
    let rise = new.value - old.value;
    let is_large = figure
        .least_rise
        .is_some_and(|least| rise > least.max(allowed * old.value));
    counts && is_large && new.min > old.max
}

fn change(old: Reading, new: Reading) -> String {
    match (100.0 * (new.value / old.value - 1.0)).round() {
        percent if percent.is_normal() => format!(" ({percent:+}%)"),
        _ => String::new(),
    }
}

fn describe(Saved { name, report }: &Saved) -> String {
    let [controller, api, cloud] = ["/controller", "/api", "/cloud"].map(|key| text(report, key));
    let runs = match part(report, "/runs").as_u64() {
        Some(runs @ 2..) => format!(", median [least, most] of {runs} runs"),
        _ => String::new(),
    };
    format!(
        "{name}: {controller}, {} Machines, {api} on {cloud}{runs}",
        part(report, "/machines")
    )
}

/// What only one of the two reports says is not known to differ.
fn differences(baseline: &Saved, other: &Saved) -> Option<String> {
    let (old, new) = (baseline.workload(), other.workload());
    let differs = |(key, old)| {
        let new = new.get(&key).filter(|new| **new != old)?;
        Some(format!("{key} is {new}, not {old}"))
    };
    let all = old.into_iter().filter_map(differs).join("; ");
    (!all.is_empty()).then(|| {
        format!(
            "{} has another workload than {}: {all}",
            other.name, baseline.name
        )
    })
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.reports.iter()).try_for_each(|it| writeln!(f, "{}", one_line(it)))?;
        writeln!(f, "\n{}", self.table)?;
        (self.warnings.iter()).try_for_each(|it| writeln!(f, "\nwarning: {}", one_line(it)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn saved(name: &str, stage: Value, more: Value) -> Saved {
        let mut report = json!({ "machines": 10, "stages": [stage], "faults": [] });
        json_patch::merge(&mut report, &more);
        Saved {
            name: name.into(),
            report,
        }
    }

    fn timed(stage: &str, [min, seconds, max]: [f64; 3]) -> Saved {
        let spread = json!({ "min": { "seconds": min }, "max": { "seconds": max } });
        saved(
            "a",
            json!({ "stage": stage, "seconds": seconds, "spread": spread }),
            json!({}),
        )
    }

    #[test]
    fn a_regression_is_beyond_the_share_the_spread_and_the_clock() {
        for (stage, old, new, expected) in [
            ("create", [10.0; 3], [11.5; 3], 1),
            ("create", [10.0; 3], [10.9; 3], 0),
            ("create", [10.0; 3], [5.0; 3], 0),
            ("create", [9.0, 10.0, 12.0], [11.9, 13.0, 14.0], 0),
            ("create", [9.0, 10.0, 12.0], [12.1, 13.0, 14.0], 1),
            ("create", [0.02; 3], [0.06; 3], 0),
            ("create", [0.0; 3], [1.0; 3], 1),
            ("floor", [10.0; 3], [20.0; 3], 0),
            ("join", [10.0; 3], [20.0; 3], 0),
        ] {
            let found = |allowed| {
                Comparison::new(&timed(stage, old), &[timed(stage, new)], allowed).regressions
            };
            assert_eq!(found(Some(0.1)).len(), expected, "{stage} {old:?} {new:?}");
            assert!(found(None).is_empty());
        }
    }

    #[test]
    fn a_faulty_run_fails_and_so_does_a_check_with_nothing_to_check() {
        let (create, delete) = (timed("create", [1.0; 3]), [timed("delete", [1.0; 3])]);
        let faulty = saved(
            "b",
            json!({ "stage": "create", "seconds": 1 }),
            json!({ "faults": ["leaked VMs: 1"] }),
        );
        assert_eq!(
            Comparison::new(&create, &[faulty], None).faults,
            ["b: the run failed: leaked VMs: 1"]
        );
        assert_eq!(
            Comparison::new(&create, &delete, None).failures().count(),
            0
        );
        assert_eq!(
            Comparison::new(&create, &delete, Some(0.1))
                .failures()
                .count(),
            1
        );
    }

    #[test]
    fn what_an_earlier_release_did_not_write_is_neither_a_difference_nor_a_regression() {
        let old = saved("old", json!({ "stage": "idle", "seconds": 1 }), json!({}));
        let new = |machines| {
            let stage = json!({ "stage": "idle", "seconds": 1, "end_memory_mib": 50 });
            let more =
                json!({ "machines": machines, "api_server": "real", "workload": { "secrets": 0 } });
            Comparison::new(&old, &[saved("new", stage, more)], Some(0.0))
        };
        assert!(new(10).warnings.is_empty() && new(10).failures().next().is_none());
        assert_eq!(
            new(20).warnings,
            ["new has another workload than old: machines is 20, not 10"]
        );
    }
}
