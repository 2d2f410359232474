//! Names what held a stage back.

use std::collections::BTreeMap;

use super::Stage;
use super::report::{Bottleneck, StageReport};
use crate::sim::simulator::Timing;

/// A cause must account for this share of a stage's time.
const MOST: f64 = 0.5;
/// Processes that use this share of the cores are short of them.
const BUSY: f64 = 0.7;
const SATURATED: f64 = 0.9;
/// In seconds. CPU time is counted in hundredths, so less than this shows nothing.
const TOO_SHORT: f64 = 0.1;

/// `held` is the seconds for which each of drover's own limits held work back.
pub fn name(
    stage: &StageReport,
    held: &BTreeMap<String, f64>,
    cloud: &str,
    timing: Timing,
    cores: usize,
) -> Bottleneck {
    let found = |name: &str, evidence: String| Bottleneck {
        name: name.into(),
        evidence,
    };
    let percent = |share: f64| format!("{:.0}%", 100.0 * share.min(1.0));
    if stage.stage == Stage::Idle {
        return found("none", "the stage lasts a set time".into());
    }

    if stage.seconds < TOO_SHORT {
        return found("nothing", "it was over at once".into());
    }

    let longest = held.iter().max_by(|one, other| one.1.total_cmp(other.1));
    if let Some((limit, seconds)) = longest.filter(|(_, seconds)| **seconds >= MOST * stage.seconds)
    {
        let name = match limit.as_str() {
            "throttled" => "the cloud's rate limit".into(),
            "kubernetes" => "kubernetes.rate_limit".into(),
            "all" => format!("clouds.{cloud}.rate_limit"),
            "in_flight" => format!("clouds.{cloud}.rate_limit.max_in_flight"),
            action => format!("clouds.{cloud}.rate_limit.actions.{action}"),
        };
        return found(
            &name,
            format!(
                "it held calls back {} of the time",
                percent(seconds / stage.seconds)
            ),
        );
    }
    let refused = stage.throttled_calls as f64 / stage.cloud_calls.max(1) as f64;
    if stage
        .allowance_used
        .is_some_and(|used| used >= BUSY || refused >= 0.05)
    {
        return found(
            "the cloud's rate limit",
            format!("{} of calls were throttled", percent(refused)),
        );
    }

    let share = |cpu: Option<f64>| cpu.unwrap_or(0.0) / (stage.seconds * cores as f64);
    let (servers, controller) = (
        share(stage.control_plane_cpu_seconds),
        share(stage.cpu_seconds),
    );
    let harness = share(stage.harness_cpu_seconds);
    let [by_servers, by_controller, by_harness] = [servers, controller, harness].map(percent);
    let cpu = match stage.control_plane_cpu_seconds {
        Some(_) => format!(
            "of {cores} cores, it and etcd used {by_servers}, the controller {by_controller} and the load test {by_harness}"
        ),
        None => format!("of {cores} cores, it and the load test used {by_harness}"),
    };
    let (ours, all) = (
        servers + controller + harness,
        stage.computer_busy.unwrap_or(0.0),
    );
    if all >= SATURATED && ours < BUSY {
        let evidence = format!(
            "they used {} of the cores, so the times say little",
            percent(all - ours)
        );
        return found("other programs", evidence);
    }
    let busy = ours >= BUSY;
    if (busy && servers >= controller.max(harness)) || stage.stage == Stage::Floor {
        return found("the API server", cpu);
    } else if busy && controller >= harness {
        return found(
            "the controller's CPU",
            format!("it used {} of {cores} cores", percent(controller)),
        );
    } else if busy {
        return found(
            "the load test's CPU",
            format!("it used {} of {cores} cores", percent(harness)),
        );
    }

    if let Some(rollout) = (stage.rollout).filter(|it| it.least_seconds >= MOST * stage.seconds) {
        let share = percent(rollout.least_seconds / stage.seconds);
        return found(
            "boot and stop time",
            format!("waiting for VMs had to take {share} of it"),
        );
    }
    let (wait, name) = match stage.stage {
        Stage::Create | Stage::Join => (timing.boot.max(timing.read_lag), "boot time"),
        Stage::Delete => (timing.stop + timing.delete, "stop time"),
        _ => Default::default(),
    };
    // A controller may be done with a Machine before its VM is, so the wait must fit in.
    let typical = stage.per_machine_seconds.map_or(0.0, |times| times.p50);
    let (wait, slowest) = (
        wait.as_secs_f64(),
        stage.per_machine_seconds.map_or(0.0, |times| times.p99),
    );
    if wait >= MOST * slowest.max(stage.seconds) && wait <= typical {
        found(name, format!("each VM takes {wait:.1} s"))
    } else if servers * cores as f64 >= 1.0 {
        found("the API server", cpu)
    } else {
        found(
            "the controller's own pace",
            "no rate limit was reached and there was CPU to spare".into(),
        )
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::report::Percentiles;
    use super::*;

    #[test]
    fn the_cause_that_took_most_of_the_time_is_named() {
        let timing = Timing {
            boot: Duration::from_secs(10),
            ..Timing::default()
        };
        let limit = |seconds: f64, server_cpu, held: f64| {
            let stage = StageReport {
                stage: Stage::Create,
                seconds,
                per_machine_seconds: Percentiles::of(vec![seconds]),
                control_plane_cpu_seconds: Some(server_cpu),
                ..StageReport::default()
            };
            name(
                &stage,
                &[("RunInstances".into(), held)].into(),
                "alibaba",
                timing,
                2,
            )
            .name
        };
        assert_eq!(limit(12.0, 1.0, 1.0), "boot time");
        assert_eq!(limit(60.0, 100.0, 1.0), "the API server");
        assert_eq!(
            limit(60.0, 1.0, 50.0),
            "clouds.alibaba.rate_limit.actions.RunInstances"
        );
        assert_eq!(limit(60.0, 1.0, 1.0), "the controller's own pace");
        assert_eq!(limit(1.0, 0.1, 0.0), "the controller's own pace");
    }
}
