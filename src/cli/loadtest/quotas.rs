//! The flags for the simulated cloud's rate limits.

use std::time::Duration;

use super::values::{change, part, quota, rate, window};
use crate::cli::failure::Failure;
use crate::config::same_word;
use crate::sim::fleet::Cloud;
use crate::sim::loadtest::{Tune, combine_limits};
use crate::sim::simulator::Limit;
use crate::sim::simulator::descriptor::DefaultQuotas;

#[derive(clap::Args)]
#[command(next_help_heading = "The cloud's quotas")]
pub struct QuotaFlags {
    /// Calls a second, over all actions, above which the cloud throttles. It allows a second's burst
    #[arg(long, value_name = "RATE", value_parser = rate)]
    cloud_limit: Option<f64>,
    /// One action's calls a second, as ACTION=5 or ACTION=5,burst=20, or its calls in a fixed window, as ACTION=300/1m. May be repeated
    #[arg(long, value_name = "QUOTA", value_parser = quota)]
    quota: Vec<Limit>,
    /// Take the quotas that the cloud documents as its defaults, if it documents any
    #[arg(long)]
    quota_preset: bool,
    /// Count calls in fixed windows of this length, and not by token buckets
    #[arg(long, value_name = "TIME", value_parser = window)]
    limit_window: Option<Duration>,
    /// The share of each limit that another client of the account takes
    #[arg(long, value_name = "SHARE", value_parser = part)]
    limit_shared: Option<f64>,
    /// Change each limit to a share of its first rate, this long after the first stage began, as 30s=50%. May be repeated
    #[arg(long, value_name = "TIME=SHARE", value_parser = change)]
    limit_change: Vec<(Duration, f64)>,
    /// Print the best [clouds] section without a second run that tries it
    #[arg(long)]
    no_tuned_run: bool,
}

impl QuotaFlags {
    fn sets_a_limit(&self) -> bool {
        self.cloud_limit.is_some() || !self.quota.is_empty() || self.quota_preset
    }

    pub fn tune(&self) -> Tune {
        match (self.sets_a_limit(), self.no_tuned_run) {
            (false, _) => Tune::No,
            (true, true) => Tune::Advise,
            (true, false) => Tune::Prove,
        }
    }

    /// All that the cloud is to enforce.
    pub fn limits(&self, cloud: Cloud) -> Result<Vec<Limit>, Failure> {
        let defaults = &cloud.descriptor().quotas;
        if let (true, DefaultQuotas::Undocumented(remedy)) = (self.quota_preset, defaults) {
            return Err(Failure::usage(format!(
                "--quota-preset: the current documents of {cloud} give no default quotas; {remedy}"
            )));
        }
        let has_shape = self.limit_window.is_some()
            || self.limit_shared.is_some()
            || !self.limit_change.is_empty();
        if has_shape && !self.sets_a_limit() {
            return Err(Failure::usage(
                "--limit-window, --limit-shared and --limit-change need --cloud-limit, --quota or --quota-preset",
            ));
        }
        let mut given = Vec::from_iter(self.cloud_limit.map(Limit::per_second));
        if self.quota_preset {
            given.extend(defaults.limits().into_iter().filter(|it| !it.counts_vms));
        }
        for quota in &self.quota {
            given.push(of_action(cloud, quota)?);
        }
        let given = combine_limits(Vec::new(), given)
            .into_iter()
            .map(|it| self.shaped(it));
        Ok(combine_limits(
            defaults.limits(),
            given.collect::<Result<Vec<_>, _>>()?,
        ))
    }

    fn shaped(&self, mut limit: Limit) -> Result<Limit, Failure> {
        limit.window = limit.window.or(self.limit_window);
        limit.other_client = self.limit_shared.unwrap_or(0.0);
        let changes = self.limit_change.iter();
        limit.changes = changes
            .map(|(at, share)| (*at, share * limit.per_second))
            .collect();
        limit.changes.sort_by_key(|(at, _)| *at);
        match limit.window {
            Some(window) if limit.allowance(Duration::ZERO, window) < 1.0 => {
                let action = limit.action.as_deref().unwrap_or("--cloud-limit");
                Err(Failure::usage(format!(
                    "a window of {action} has no room for one call; raise the limit or --limit-window, or lower --limit-shared"
                )))
            }
            _ => Ok(limit),
        }
    }
}

/// The quota, with its action spelt as the cloud does.
fn of_action(cloud: Cloud, quota: &Limit) -> Result<Limit, Failure> {
    let typed = quota.action.as_deref().unwrap_or_default();
    let Some(action) = cloud.actions().iter().find(|it| same_word(it, typed)) else {
        let all = cloud.actions().join(", ");
        return Err(Failure::usage(format!(
            "--quota: drover calls no action {typed:?} on {cloud}; use one of: {all}"
        )));
    };
    let mut documented = cloud.descriptor().quotas.limits().into_iter();
    let group = documented.find(|it| it.action.as_deref() == Some(action));
    Ok(Limit {
        action: Some(action.to_string()),
        members: group.map(|it| it.members).unwrap_or_default(),
        ..quota.clone()
    })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        flags: QuotaFlags,
    }

    fn limits(cloud: Cloud, flags: &str) -> Result<Vec<Limit>, String> {
        let line = Line::try_parse_from(format!("drover {flags}").split(' '));
        let flags = line.map_err(|it| it.to_string())?.flags;
        flags.limits(cloud).map_err(|it| it.message)
    }

    #[test]
    fn a_quota_takes_the_place_of_its_actions_default_on_every_cloud() {
        for cloud in Cloud::ALL {
            let (action, defaults) = (cloud.actions()[0], cloud.descriptor().quotas.limits());
            let flags = format!("--quota {}=7,burst=9", action.to_lowercase());
            let (given, others): (Vec<_>, Vec<_>) = (limits(cloud, &flags).unwrap().into_iter())
                .partition(|it| it.action.as_deref() == Some(action) && !it.counts_vms);
            assert_eq!(
                Vec::from_iter(given.iter().map(|it| (it.per_second, it.burst))),
                [(7.0, 9.0)]
            );
            assert_eq!(others.len(), defaults.len().saturating_sub(1));
            match limits(cloud, "--quota-preset") {
                Ok(preset) => assert!(preset.len() == defaults.len() && !preset.is_empty()),
                Err(message) => assert!(defaults.is_empty() && message.contains("--quota ")),
            }
        }
    }

    #[test]
    fn shapes_apply_to_every_limit_that_was_given() {
        let (cloud, seconds) = (Cloud::default(), Duration::from_secs);
        let flags = format!(
            "--cloud-limit 20 --quota {}=600/1m --limit-window 5s --limit-shared 25% --limit-change 1m=200% --limit-change 30s=0.5",
            cloud.actions()[0]
        );
        let shape = |it: Limit| (it.window, it.other_client, it.changes);
        let expected = |window, rate: f64| {
            (
                Some(seconds(window)),
                0.25,
                vec![(seconds(30), rate / 2.0), (seconds(60), rate * 2.0)],
            )
        };
        let shapes = Vec::from_iter(limits(cloud, &flags).unwrap().into_iter().map(shape));
        assert_eq!(shapes, [expected(5, 20.0), expected(60, 10.0)]);
    }

    #[test]
    fn a_bad_quota_is_refused_with_what_to_give() {
        let cloud = Cloud::default();
        for (flags, remedy) in [
            ("--quota Nothing=5", cloud.actions()[1]),
            ("--quota 5", "ACTION=RATE"),
            ("--quota A=0", "calls a second"),
            ("--quota A=5,10", "burst="),
            ("--quota A=5,burst=0.5", "whole number"),
            ("--quota A=5/0s", "1ms"),
            ("--limit-window 1m", "--cloud-limit"),
            ("--cloud-limit 0.5 --limit-window 1s", "no room"),
            ("--cloud-limit 5 --limit-shared 100%", "below 1"),
            ("--cloud-limit 5 --limit-change 10s=5", "30s=50%"),
        ] {
            let message = limits(cloud, flags).unwrap_err();
            assert!(message.contains(remedy), "{flags}: {message}");
        }
    }
}
