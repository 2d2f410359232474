//! Follows the config while drover runs. Only rate limits and the operator's controls change without
//! a restart.

use std::sync::Arc;

use futures::{Stream, StreamExt};
use tokio::sync::watch;
use tracing::{info, warn};

use super::file::ConfigError;
use super::settings::Config;
use crate::model::{Cloud, Registered};

/// What the config's source says after a change.
pub type Edit = Result<Config, ConfigError>;

/// Keeps `config` current. `report` is told whether each reload succeeded.
pub async fn follow(
    config: watch::Sender<Arc<Config>>,
    edits: impl Stream<Item = Edit>,
    report: impl Fn(bool),
) {
    log_warnings(&config.borrow());
    let reloads = edits.for_each(move |edit| {
        report(apply(edit, &config));
        std::future::ready(())
    });
    reloads.await;
}

fn apply(edit: Edit, sender: &watch::Sender<Arc<Config>>) -> bool {
    let edited = match edit {
        Ok(edited) => edited,
        Err(error) => {
            let problems = error.to_string().replace('\n', " | ");
            warn!("config not reloaded, so the old limits stay: {problems}");
            return false;
        }
    };
    let old = sender.borrow().clone();
    let next = with_live_parts_of(&edited, &old);
    let waiting = needing_restart(&next, &edited).join(", ");
    let is_same = |cloud| old.cloud(cloud).limits == next.cloud(cloud).limits;
    match old.kubernetes == next.kubernetes && Cloud::all().all(is_same) {
        true => info!("config reloaded: the rate limits are the same"),
        false => info!("config reloaded: new rate limits apply"),
    }
    log_warnings(&next);
    if *old != next {
        sender.send_replace(Arc::new(next));
    }
    if !waiting.is_empty() {
        warn!("changes to these settings need a restart: {waiting}");
    }
    true
}

fn log_warnings(config: &Config) {
    for warning in &config.warnings {
        let line = warning.line.map(|line| format!(", line {line}"));
        warn!("config{}: {warning}", line.unwrap_or_default());
    }
}

pub fn with_live_parts_of(edited: &Config, running: &Config) -> Config {
    let mut next = running.clone();
    next.kubernetes = edited.kubernetes;
    next.warnings = edited.warnings.clone();
    next.act_on = edited.act_on.clone();
    next.policy.hold = edited.policy.hold;
    next.policy.drain.max_concurrent = edited.policy.drain.max_concurrent;
    for &cloud in running.clouds.keys().chain(edited.clouds.keys()) {
        next.clouds.entry(cloud).or_default().limits = edited.cloud(cloud).limits;
    }
    next
}

/// The keys and tables in which two configs with the same live parts differ.
pub fn needing_restart(a: &Config, b: &Config) -> Vec<String> {
    let (old, new) = (&a.policy, &b.policy);
    let mut timeouts = new.timeouts.clone();
    timeouts.refresh_period = old.timeouts.refresh_period;
    let per_machine = a.aggregate_metrics != b.aggregate_metrics;
    let gardener_orphans = old.gardener_orphans != new.gardener_orphans;
    let webhooks = |it: &Config| {
        let it = it.clone();
        let tls = (it.webhook_tls_min_version, it.webhook_tls_cipher_suites);
        (it.webhook_address, it.webhook_cert_dir, tls)
    };
    let sections = [
        ("api", a.api != b.api),
        ("namespace", a.namespace != b.namespace),
        ("refresh_period", timeouts != new.timeouts),
        ("leader_election", a.leader_election != b.leader_election),
        ("controllers", old.controllers != new.controllers),
        ("timeouts", old.timeouts != timeouts),
        ("drain", old.drain != new.drain),
        ("brake", old.brake != new.brake),
        ("gardener", old.gardener != new.gardener),
        ("orphans", old.orphans != new.orphans || gardener_orphans),
        ("log_format", a.log_format != b.log_format),
        ("health", a.health_address != b.health_address),
        ("metrics", a.metrics_address != b.metrics_address),
        ("metrics.insecure", a.insecure_metrics != b.insecure_metrics),
        ("metrics.cert_dir", a.metrics_cert_dir != b.metrics_cert_dir),
        ("metrics.per_machine", per_machine),
        ("webhooks", webhooks(a) != webhooks(b)),
    ];
    let sections = sections.iter().filter(|(_, differs)| *differs);
    let clouds = Cloud::all().filter(|it| a.cloud(*it).settings != b.cloud(*it).settings);
    let clouds = clouds.map(|cloud| format!("clouds.{cloud}"));
    Vec::from_iter(sections.map(|(name, _)| name.to_string()).chain(clouds))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ConfigFile;

    fn parse(text: &str) -> Edit {
        let (path, text) = ("drover.toml".into(), text.into());
        ConfigFile { path, text }.edited()?.parse()
    }

    #[test]
    fn an_edit_changes_the_limits_and_names_the_rest() {
        let running = parse("clouds.alibaba.rate_limit.burst = 7").unwrap();
        let edited = "refresh_period = '5s'\nclouds.alibaba.signature = 'hmac-sha1'\n\
                      kubernetes.rate_limit.burst = 9";
        let edited = parse(edited).unwrap();
        let next = with_live_parts_of(&edited, &running);
        assert_eq!(next.kubernetes.rate.burst, 9);
        assert_eq!(
            next.cloud(crate::providers::alibaba::spec::CLOUD),
            Default::default()
        );
        assert_eq!(next.policy, running.policy);
        assert_eq!(
            needing_restart(&next, &edited),
            ["refresh_period", "clouds.alibaba"]
        );
    }

    #[test]
    fn a_bad_empty_or_missing_file_keeps_the_old_limits() {
        let running = parse("kubernetes.rate_limit.burst = 7").unwrap();
        let (sender, receiver) = watch::channel(Arc::new(running));
        let missing = Err(ConfigError::of_file("gone", "no such file"));
        for bad in [
            parse("kubernetes.rate_limit.burst = 0"),
            parse("\n"),
            missing,
        ] {
            assert!(!apply(bad, &sender));
            assert!(!receiver.has_changed().unwrap());
        }
        assert!(apply(parse("kubernetes.rate_limit.burst = 8"), &sender));
        assert_eq!(receiver.borrow().kubernetes.rate.burst, 8);
    }
}
