//! Follows the config file while drover runs. Only rate limits and the operator's controls change
//! without a restart.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

use super::file::{ConfigError, ConfigFile};
use super::flags::Flags;
use super::settings::Config;
use crate::model::{Cloud, Registered};

/// Comparing content sees edits, renames and a ConfigMap's symlink swap alike.
const POLL: Duration = Duration::from_secs(1);
/// Half a file can be valid TOML, so new content must read the same twice, this far apart.
const SETTLE: Duration = Duration::from_millis(200);

type Content = Result<ConfigFile, ConfigError>;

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
            let content = read(&path).await;
            if asked || content != last {
                sleep(SETTLE).await;
                if read(&path).await == content {
                    report(apply(&content, &flags, &sender));
                    last = content;
                }
            }
        }
    });
    receiver
}

async fn read(path: &Path) -> Content {
    let owned = path.to_owned();
    let content = tokio::task::spawn_blocking(move || ConfigFile::read(&owned)).await;
    content.unwrap_or_else(|error| Err(ConfigError::of_file(path, error)))
}

fn apply(content: &Content, flags: &Flags, sender: &watch::Sender<Arc<Config>>) -> bool {
    let edited = match parse(content, flags) {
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
    if *old != next {
        sender.send_replace(Arc::new(next));
    }
    if !waiting.is_empty() {
        warn!("changes to these settings need a restart: {waiting}");
    }
    true
}

fn parse(content: &Content, flags: &Flags) -> Result<Config, ConfigError> {
    let file = content.as_ref().map_err(Clone::clone)?;
    if file.text.trim().is_empty() {
        // Far more likely caught mid-write than a wish for the defaults.
        return Err(ConfigError::of_file(&file.path, "is empty"));
    }
    flags.over(Some(file))
}

pub fn with_live_parts_of(edited: &Config, running: &Config) -> Config {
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

/// The keys and tables in which two configs with the same live parts differ.
pub fn needing_restart(a: &Config, b: &Config) -> Vec<String> {
    let (old, new) = (&a.policy, &b.policy);
    let mut timeouts = new.timeouts.clone();
    timeouts.refresh_period = old.timeouts.refresh_period;
    let per_machine = a.aggregate_metrics != b.aggregate_metrics;
    let gardener_orphans = old.gardener_orphans != new.gardener_orphans;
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
    ];
    let sections = sections.iter().filter(|(_, differs)| *differs);
    let clouds = Cloud::all().filter(|it| a.cloud(*it).settings != b.cloud(*it).settings);
    let clouds = clouds.map(|cloud| format!("clouds.{cloud}"));
    Vec::from_iter(sections.map(|(name, _)| name.to_string()).chain(clouds))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(content: &Content) -> Result<Config, ConfigError> {
        super::parse(content, &Flags::default())
    }

    fn apply(content: &Content, sender: &watch::Sender<Arc<Config>>) -> bool {
        super::apply(content, &Flags::default(), sender)
    }

    fn content(text: &str) -> Content {
        Ok(ConfigFile {
            path: "drover.toml".into(),
            text: text.into(),
        })
    }

    #[test]
    fn an_edit_changes_the_limits_and_names_the_rest() {
        let running = parse(&content("clouds.alibaba.rate_limit.burst = 7")).unwrap();
        let edited = "refresh_period = '5s'\nclouds.alibaba.signature = 'hmac-sha1'\n\
                      kubernetes.rate_limit.burst = 9";
        let edited = parse(&content(edited)).unwrap();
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
        let running = parse(&content("kubernetes.rate_limit.burst = 7")).unwrap();
        let (sender, receiver) = watch::channel(Arc::new(running));
        let missing = Err(ConfigError::of_file(Path::new("gone"), "no such file"));
        for bad in [
            content("kubernetes.rate_limit.burst = 0"),
            content("\n"),
            missing,
        ] {
            assert!(!apply(&bad, &sender));
            assert!(!receiver.has_changed().unwrap());
        }
        assert!(apply(&content("kubernetes.rate_limit.burst = 8"), &sender));
        assert_eq!(receiver.borrow().kubernetes.rate.burst, 8);
    }
}
