//! Follows the config file while drover runs. Only rate limits and the operator's controls change
//! without a restart.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

use super::{Config, ConfigError, ConfigFile, Flags};
use crate::model::Cloud;

/// Comparing content sees edits, renames and a ConfigMap's symlink swap alike.
const POLL: Duration = Duration::from_secs(1);
/// Half a file can be valid TOML, so new content must read the same twice, this far apart.
const SETTLE: Duration = Duration::from_millis(200);

type Reading = Result<ConfigFile, ConfigError>;

/// Spawns the task that keeps the receiver current. `config` is what `file` and `flags` said at start.
/// `report` is told whether each reload succeeded.
pub fn follow(
    file: Option<ConfigFile>,
    flags: Flags,
    config: Config,
    mut hangups: Signal,
    report: impl Fn(bool) + Send + 'static,
) -> watch::Receiver<Arc<Config>> {
    let (sender, receiver) = watch::channel(Arc::new(config));
    tokio::spawn(async move {
        let Some(file) = file.filter(|file| file.path.is_file()) else {
            while hangups.recv().await.is_some() {
                warn!("nothing to reload: --config names no regular file");
            }
            return;
        };
        let path = file.path.clone();
        let mut last = Ok(file);
        while !sender.is_closed() {
            let asked = tokio::select! {
                Some(()) = hangups.recv() => true,
                () = sleep(POLL) => false,
            };
            let reading = read(&path).await;
            if reading == last && !asked {
                continue;
            }
            sleep(SETTLE).await;
            if read(&path).await == reading {
                report(apply(&reading, &flags, &sender));
                last = reading;
            }
        }
    });
    receiver
}

async fn read(path: &Path) -> Reading {
    let owned = path.to_owned();
    let reading = tokio::task::spawn_blocking(move || ConfigFile::read(&owned)).await;
    reading.unwrap_or_else(|error| Err(ConfigError::of_file(path, error)))
}

fn apply(reading: &Reading, flags: &Flags, sender: &watch::Sender<Arc<Config>>) -> bool {
    let edited = match parse(reading, flags) {
        Ok(edited) => edited,
        Err(error) => {
            let problems = error.problems().join(" | ");
            warn!("config not reloaded, so the old limits stay: {problems}");
            return false;
        }
    };
    let next = with_live_parts_of(&edited, &sender.borrow());
    let waiting = needing_restart(&next, &edited).join(", ");
    let old = sender.borrow().clone();
    let limits_of = |config: &Config, cloud: &Cloud| config.cloud(*cloud).limits;
    let mut clouds = next.clouds.keys();
    if old.kubernetes == next.kubernetes
        && clouds.all(|cloud| limits_of(&old, cloud) == limits_of(&next, cloud))
    {
        info!("config reloaded: the rate limits are the same");
    } else {
        info!("config reloaded: new rate limits apply");
    }
    if *old != next {
        sender.send_replace(Arc::new(next));
    }
    if !waiting.is_empty() {
        warn!("changes to these settings need a restart: {waiting}");
    }
    true
}

fn parse(reading: &Reading, flags: &Flags) -> Result<Config, ConfigError> {
    let file = reading.as_ref().map_err(Clone::clone)?;
    if file.text.trim().is_empty() {
        // Far more likely caught mid-write than a wish for the defaults.
        return Err(ConfigError::of_file(&file.path, "is empty"));
    }
    flags.over(Some(file))
}

fn with_live_parts_of(edited: &Config, running: &Config) -> Config {
    let mut next = running.clone();
    next.kubernetes = edited.kubernetes;
    next.act_on = edited.act_on.clone();
    next.policy.hold = edited.policy.hold;
    next.policy.drain.max_concurrent = edited.policy.drain.max_concurrent;
    for &cloud in running.clouds.keys().chain(edited.clouds.keys()) {
        next.clouds.entry(cloud).or_default().limits = edited.cloud(cloud).limits;
    }
    next
}

fn needing_restart(running: &Config, edited: &Config) -> Vec<String> {
    let (old, new) = (&running.policy, &edited.policy);
    let mut timeouts = new.timeouts.clone();
    timeouts.refresh_period = old.timeouts.refresh_period;
    let sections = [
        ("api", running.api != edited.api),
        ("namespace", running.namespace != edited.namespace),
        ("refresh_period", timeouts != new.timeouts),
        (
            "leader_election",
            running.leader_election != edited.leader_election,
        ),
        ("controllers", old.controllers != new.controllers),
        ("timeouts", old.timeouts != timeouts),
        ("drain", old.drain != new.drain),
        ("brake", old.brake != new.brake),
        ("gardener", old.gardener != new.gardener),
        ("orphans", old.orphans != new.orphans),
        ("log_format", running.log_format != edited.log_format),
        ("health", running.health_address != edited.health_address),
        ("metrics", running.metrics_address != edited.metrics_address),
        (
            "metrics.insecure",
            running.insecure_metrics != edited.insecure_metrics,
        ),
        (
            "metrics.cert_dir",
            running.metrics_cert_dir != edited.metrics_cert_dir,
        ),
        (
            "metrics.per_machine",
            running.aggregate_metrics != edited.aggregate_metrics,
        ),
    ];
    let sections = sections.into_iter().filter(|(_, changed)| *changed);
    let clouds = (running.clouds.iter())
        .filter(|(cloud, config)| config.settings != edited.cloud(**cloud).settings)
        .map(|(cloud, _)| format!("clouds.{cloud}"));
    sections
        .map(|(name, _)| name.into())
        .chain(clouds)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(reading: &Reading) -> Result<Config, ConfigError> {
        super::parse(reading, &Flags::default())
    }

    fn apply(reading: &Reading, sender: &watch::Sender<Arc<Config>>) -> bool {
        super::apply(reading, &Flags::default(), sender)
    }

    fn reading(text: &str) -> Reading {
        Ok(ConfigFile {
            path: "drover.toml".into(),
            text: text.into(),
        })
    }

    #[test]
    fn an_edit_changes_the_limits_and_names_the_rest() {
        let running = parse(&reading("clouds.alibaba.rate_limit.burst = 7")).unwrap();
        let edited = "refresh_period = '5s'\nclouds.alibaba.signature = 'hmac-sha1'\n\
                      kubernetes.rate_limit.burst = 9";
        let edited = parse(&reading(edited)).unwrap();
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
        let running = parse(&reading("kubernetes.rate_limit.burst = 7")).unwrap();
        let (sender, receiver) = watch::channel(Arc::new(running));
        let missing = Err(ConfigError::of_file(Path::new("gone"), "no such file"));
        for bad in [
            reading("kubernetes.rate_limit.burst = 0"),
            reading("\n"),
            missing,
        ] {
            assert!(!apply(&bad, &sender));
            assert!(!receiver.has_changed().unwrap());
        }
        assert!(apply(&reading("kubernetes.rate_limit.burst = 8"), &sender));
        assert_eq!(receiver.borrow().kubernetes.rate.burst, 8);
    }
}
