//! The rate limits that a run puts on the simulated cloud, and how much of them a stage used.

use std::time::Duration;

use crate::sim::simulator::{Core, Limit};

/// The cloud's `documented` limits, with each of `given` in the place of that of its action. Of
/// several for one action, the last counts. Limits on VMs stay.
pub fn combine(documented: Vec<Limit>, given: impl IntoIterator<Item = Limit>) -> Vec<Limit> {
    given.into_iter().fold(documented, |mut all, limit| {
        all.retain(|it| it.counts_vms || it.action != limit.action);
        all.push(limit);
        all
    })
}

/// Makes `limits` the cloud's only ones. Their changes count from `origin`, on the cloud's clock,
/// and never come without one.
pub fn impose(cloud: &Core, limits: &[Limit], origin: Option<Duration>) {
    let timed = |limit: &Limit| {
        let later = |&(at, rate): &(Duration, f64)| Some((origin? + at, rate));
        Limit {
            changes: limit.changes.iter().filter_map(later).collect(),
            ..limit.clone()
        }
    };
    cloud
        .clone()
        .with_quotas(limits.iter().map(timed).collect());
}

/// `served` calls, as a share of what `limit` allowed between two times on the cloud's clock.
pub fn share_used(limit: &Limit, served: usize, from: Duration, to: Duration) -> f64 {
    let Some(window) = limit.window.filter(|it| !it.is_zero()) else {
        return served as f64 / limit.allowance(from, to);
    };
    // All of the first window is there from the start, like a full bucket. The last counts for
    // the part that has passed, or for as much as was taken early.
    let start = window.mul_f64(from.div_duration_f64(window).floor());
    (served as f64 / limit.allowance(start, to.max(start + window))).min(1.0)
}

/// As a report names it.
pub fn describe(limit: &Limit) -> String {
    let action = limit.action.as_deref().unwrap_or("all actions");
    let unit = if limit.counts_vms { "VMs" } else { "calls" };
    let shape = match limit.window {
        Some(window) => format!("window {}", humantime::format_duration(window)),
        None => format!("burst {}", limit.burst),
    };
    let mut text = format!("{action}: {} {unit} a second, {shape}", limit.per_second);
    if limit.other_client > 0.0 {
        text += &format!(", another client takes {}", limit.other_client);
    }
    for (at, rate) in &limit.changes {
        text += &format!(", {rate} from {}", humantime::format_duration(*at));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn used(limit: &Limit, served: usize, from: u64, to: u64) -> f64 {
        share_used(
            limit,
            served,
            Duration::from_secs(from),
            Duration::from_secs(to),
        )
    }

    #[test]
    fn a_quota_replaces_the_limit_on_its_actions_calls_and_no_other() {
        let of = |action: &str, rate, counts_vms| Limit {
            action: Some(action.into()),
            counts_vms,
            ..Limit::per_second(rate)
        };
        let documented = vec![
            of("Run", 2.0, false),
            of("Run", 3.0, true),
            of("Tag", 4.0, false),
        ];
        let given = [
            of("Run", 8.0, false),
            Limit::per_second(5.0),
            of("Run", 9.0, false),
        ];
        let rates = combine(documented, given)
            .into_iter()
            .map(|it| it.per_second);
        assert_eq!(Vec::from_iter(rates), [3.0, 4.0, 5.0, 9.0]);
    }

    #[test]
    fn the_allowance_of_a_bucket_follows_changes_and_leaves_out_another_clients_share() {
        let mut limit = Limit::per_second(20.0);
        assert_eq!(used(&limit, 110, 5, 15), 0.5);
        limit.changes = vec![(Duration::from_secs(10), 4.0)];
        assert_eq!(used(&limit, 70, 5, 15), 0.5);
        limit.other_client = 0.5;
        assert_eq!(used(&limit, 40, 5, 15), 0.5);
    }

    #[test]
    fn a_short_stage_has_its_whole_window_and_none_uses_more_than_all() {
        let limit = Limit {
            window: Some(Duration::from_mins(1)),
            ..Limit::per_second(20.0)
        };
        assert_eq!(used(&limit, 300, 6, 16), 0.25);
        assert_eq!(used(&limit, 2400, 6, 61), 1.0);
        assert_eq!(used(&limit, 1500, 66, 210), 0.5);
    }
}
