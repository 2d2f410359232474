//! Chooses the `[clouds]` section that suits a cloud's quotas, and judges a second run with it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use toml::{Table, toml};

use super::Stage;
use super::figures::{self, Figure};
use super::report::{Report, StageReport, Verdict};
use crate::config::same_word;
use crate::model::{Limits, RateLimit};
use crate::sim::fleet::merge;
use crate::sim::simulator::Limit;

/// Calls that leave evenly do not arrive evenly, so drover keeps this far below a rate and a burst.
const RATE_MARGIN: f64 = 0.98;
const BURST_MARGIN: f64 = 0.8;
/// The overall rate on a cloud that has no such limit, unless its actions allow more.
const NO_LIMIT: f64 = 1000.0;
const RATES: (f64, f64) = (0.001, 1e6);
const MOST_IN_FLIGHT: usize = 1024;
/// Two runs whose times differ by less than this share are as fast.
const SAME_TIME: f64 = 0.05;
/// Likewise for the shares of calls that were refused.
const SAME_REFUSALS: f64 = 0.01;

/// What a run shows of the cloud and the workload.
pub struct Observed<'a> {
    pub limits: &'a [Limit],
    /// The actions that were called.
    pub called: BTreeSet<&'a str>,
    pub latency: Duration,
}

/// The value of `clouds.<cloud>.rate_limit`, over drover's `defaults` for that cloud. It names
/// only the actions that the run called, and whose default will not do.
pub fn best_limits(run: &Observed, defaults: &Limits) -> Table {
    let (mut overall, mut actions) = (None, BTreeMap::new());
    for limit in run.limits.iter().filter(|it| !it.counts_vms) {
        let Some(action) = limit.action.as_deref() else {
            overall = Some(below(limit));
            continue;
        };
        let default = defaults.actions.get(action).copied();
        let best = default
            .filter(|it| mirrors(it, limit))
            .unwrap_or_else(|| below(limit));
        let was_called = run.called.iter().any(|it| limit.counts(it));
        actions.extend(was_called.then_some((action, best)));
    }
    let mut overall = overall.unwrap_or_else(|| {
        let all = RateLimit::new(
            actions
                .values()
                .map(|it| it.per_second)
                .sum::<f64>()
                .ceil()
                .clamp(NO_LIMIT, RATES.1),
        );
        let burst = actions
            .values()
            .map(|it| it.burst)
            .fold(all.burst, u32::max);
        RateLimit { burst, ..all }
    });
    if !defaults.actions.is_empty() {
        // Every action has a limit then, and `config check` warns of a rate above their sum.
        let others = defaults
            .actions
            .iter()
            .filter(|(action, _)| !actions.contains_key(action.as_str()));
        let all = others.map(|(_, it)| it).chain(actions.values());
        let sum: f64 = all.map(|it| it.per_second).sum();
        let highest = actions
            .values()
            .map(|it| it.per_second)
            .fold(RATES.0, f64::max);
        overall.per_second = overall.per_second.min(sum.floor().max(highest));
    }
    let within = |(action, own): (&str, RateLimit)| {
        let limit = RateLimit {
            per_second: own.per_second.min(overall.per_second),
            burst: own.burst.min(overall.burst),
        };
        let is_default = defaults.actions.get(action) == Some(&limit);
        (!is_default).then(|| (action.to_owned(), keys(limit).into()))
    };
    let actions = Table::from_iter(actions.into_iter().filter_map(within));
    // Twice what the rate keeps in flight, as some replies are slow.
    let in_flight = (2.0 * overall.per_second * run.latency.as_secs_f64()).ceil() as usize;
    let in_flight = in_flight.max(defaults.max_in_flight).min(MOST_IN_FLIGHT) as i64;
    let mut table = keys(overall);
    table.insert("max_in_flight".into(), in_flight.into());
    if !actions.is_empty() {
        table.insert("actions".into(), actions.into());
    }
    table
}

/// Whether one of drover's defaults was made for this very limit.
fn mirrors(default: &RateLimit, limit: &Limit) -> bool {
    let is_plain = limit.window.is_none() && limit.other_client == 0.0 && limit.changes.is_empty();
    is_plain && (default.per_second, default.burst.into()) == (limit.per_second, limit.burst)
}

/// The largest token bucket that stays within `limit`. For a limit that changes it is made for the
/// highest rate: drover slows down by itself when it is throttled, and never goes faster than its
/// config.
fn below(limit: &Limit) -> RateLimit {
    let highest = limit
        .changes
        .iter()
        .map(|(_, rate)| *rate)
        .fold(limit.per_second, f64::max);
    let rate = highest * (1.0 - limit.other_client);
    let burst = match limit.window.map(|window| rate * window.as_secs_f64()) {
        // A burst comes on top of the rate, so it can be no more than the margin.
        Some(window) => window * (1.0 - RATE_MARGIN),
        None => (limit.burst - highest * limit.other_client) * BURST_MARGIN,
    };
    RateLimit {
        per_second: ((rate * RATE_MARGIN * 1000.0).round() / 1000.0).clamp(RATES.0, RATES.1),
        burst: (burst as u32).clamp(1, RateLimit::MAX_BURST),
    }
}

fn keys(RateLimit { per_second, burst }: RateLimit) -> Table {
    toml! { per_second = per_second burst = burst }
}

/// Puts `limits` in the place of all that `config` says of the cloud's rate limit.
pub fn apply(config: &mut Table, cloud: &str, limits: Table) {
    let clouds = config.get_mut("clouds");
    if let Some(keys) = clouds.and_then(|it| it.get_mut(cloud)?.as_table_mut()) {
        keys.retain(|key, _| !same_word(key, "rate_limit"));
    }
    let clouds = Table::from_iter([(cloud.into(), toml! { rate_limit = limits }.into())]);
    merge(config, toml! { clouds = clouds });
}

/// A run's stages that a rate limit can hold up, taken together.
struct Totals {
    seconds: f64,
    /// How far repeated runs were apart.
    seconds_spread: f64,
    refused: f64,
    refused_share: f64,
}

impl Totals {
    fn of(report: &Report) -> Self {
        let counts = |it: &&StageReport| !matches!(it.stage, Stage::Floor | Stage::Idle);
        let stages = Vec::from_iter(
            report
                .stages
                .iter()
                .filter(counts)
                .map(|it| serde_json::json!(it)),
        );
        let all = |figure: &Figure| Vec::from_iter(stages.iter().filter_map(|it| figure.read(it)));
        let sum = |figure| all(figure).iter().fold(0.0, |sum, it| sum + it.value);
        Self {
            seconds: sum(&figures::TIME),
            seconds_spread: all(&figures::TIME).iter().map(|it| it.max - it.min).sum(),
            refused: sum(&figures::THROTTLED),
            refused_share: sum(&figures::THROTTLED) / sum(&figures::CLOUD_CALLS).max(1.0),
        }
    }
}

/// Whether the second run did better, and a sentence that says so.
pub fn judge(first: &Report, second: &Report) -> (Verdict, String) {
    let (first, second) = (Totals::of(first), Totals::of(second));
    let noise = (SAME_TIME * first.seconds)
        .max(first.seconds_spread)
        .max(second.seconds_spread);
    let noise = noise.max(figures::TIME.least_rise.unwrap_or_default());
    let time = (first.seconds - second.seconds) / noise;
    let refusals = (first.refused_share - second.refused_share) / SAME_REFUSALS;
    let (verdict, words) = match [time, refusals].map(|gain| (gain as i8).signum()) {
        [1, 1] => (Verdict::Better, "were faster and had fewer calls refused"),
        [1, 0] => (Verdict::Better, "were faster"),
        [0, 1] => (
            Verdict::Better,
            "were about as fast and had fewer calls refused",
        ),
        [1, _] => (Verdict::Mixed, "were faster but had more calls refused"),
        [_, 1] => (Verdict::Mixed, "had fewer calls refused but were slower"),
        [0, 0] => (Verdict::NoBetter, "did no better"),
        _ => (Verdict::NoBetter, "did worse"),
    };
    let sentence = format!(
        "The limits below {words}: {:.1} s and {} refused calls, against {:.1} s and {} in the first run.",
        second.seconds, second.refused, first.seconds, first.refused
    );
    (verdict, sentence)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quota(action: &str, per_second: f64) -> Limit {
        Limit {
            action: Some(action.into()),
            ..Limit::per_second(per_second)
        }
    }

    fn best(limits: &[Limit], defaults: &Limits) -> Table {
        let (called, latency) = (["Run", "List"].into(), Duration::from_millis(50));
        best_limits(
            &Observed {
                limits,
                called,
                latency,
            },
            defaults,
        )
    }

    #[test]
    fn no_action_is_above_the_overall_limit_and_one_that_was_not_called_is_left_out() {
        let limits = [
            Limit::per_second(20.0),
            quota("Run", 5.0),
            quota("List", 50.0),
            quota("Tag", 1.0),
        ];
        let expected = toml! {
            per_second = 19.6
            burst = 16
            max_in_flight = 64
            actions = { Run = { per_second = 4.9, burst = 4 }, List = { per_second = 19.6, burst = 16 } }
        };
        assert_eq!(best(&limits, &Limits::default()), expected);
    }

    #[test]
    fn the_overall_limit_holds_nothing_back_on_a_cloud_that_has_none() {
        let limits = best(&[quota("Run", 5000.0)], &Limits::default());
        assert_eq!(limits["per_second"], limits["actions"]["Run"]["per_second"]);
        assert_eq!(limits["max_in_flight"].as_integer(), Some(490));
    }

    #[test]
    fn a_default_that_was_made_for_the_quota_stays() {
        let default = RateLimit {
            per_second: 2.0,
            burst: 2,
        };
        let defaults = Limits {
            actions: [("Run".into(), default)].into(),
            ..Limits::default()
        };
        let actions = |given| best(&[quota("Run", given)], &defaults).remove("actions");
        assert_eq!(actions(2.0), None);
        assert_eq!(
            actions(10.0).unwrap()["Run"]["per_second"].as_float(),
            Some(9.8)
        );
    }

    #[test]
    fn the_overall_rate_is_no_more_than_the_actions_can_reach() {
        let actions =
            [("Run", 2.0), ("Tag", 30.0)].map(|(name, rate)| (name.into(), RateLimit::new(rate)));
        let defaults = Limits {
            actions: actions.into(),
            ..Limits::default()
        };
        let limits = best(&[quota("Run", 10.0)], &defaults);
        assert_eq!(limits["per_second"].as_float(), Some(39.0));
    }

    #[test]
    fn each_shape_of_limit_has_its_own_bucket() {
        let plain = || Limit::per_second(20.0);
        let window = Limit {
            window: Some(Duration::from_mins(1)),
            ..plain()
        };
        let shared = Limit {
            other_client: 0.5,
            ..plain()
        };
        let changes = [10.0, 40.0]
            .map(|rate| (Duration::from_secs(rate as u64), rate))
            .into();
        let changing = Limit { changes, ..plain() };
        for (limit, per_second, burst) in [
            (&window, 19.6, 24),
            (&shared, 9.8, 8),
            (&changing, 39.2, 16),
            (
                &Limit {
                    other_client: 0.9,
                    ..Limit::per_second(0.001)
                },
                0.001,
                1,
            ),
        ] {
            assert_eq!(below(limit), RateLimit { per_second, burst });
        }
    }

    #[test]
    fn the_second_run_keeps_the_users_config_but_none_of_their_limits_for_the_cloud() {
        let mut config = toml! {
            [clouds.one]
            signature = "v3"
            rateLimit = { actions = { Run = { per_second = 1 } } }
        };
        apply(&mut config, "one", toml! { per_second = 9 });
        assert_eq!(
            config,
            toml! { [clouds.one] signature = "v3" rate_limit = { per_second = 9 } }
        );
    }

    #[test]
    fn a_second_run_is_better_only_if_it_gains_and_loses_nothing() {
        let run = |seconds, throttled_calls| Report {
            stages: vec![StageReport {
                seconds,
                throttled_calls,
                cloud_calls: 1000,
                ..StageReport::default()
            }],
            ..Report::default()
        };
        for (seconds, refused, verdict) in [
            (80.0, 50, Verdict::Better),
            (102.0, 0, Verdict::Better),
            (120.0, 0, Verdict::Mixed),
            (98.0, 45, Verdict::NoBetter),
            (120.0, 50, Verdict::NoBetter),
        ] {
            assert_eq!(
                judge(&run(100.0, 50), &run(seconds, refused)).0,
                verdict,
                "{seconds} s"
            );
        }
    }
}
