//! Every key of the config file: its name, its field, and the values that it takes.

use std::path::PathBuf;
use std::time::Duration;

use toml::de::DeValue;

use super::rate_limits;
use super::settings::{CloudConfig, Config, LogFormat};
use super::table::Table;
use super::values::Invalid::{MustBe, UnknownValue};
use super::values::*;
use crate::api::{Api, Policy, Target};
use crate::cloud::Provider;
use crate::fleet::selector::Selector;
use crate::model::{Backoff, Election, Holds, Kubeconfig, Registered, Text};

const MILLION: u32 = 1_000_000;

pub fn read(root: &mut Table<'_>, config: &mut Config) {
    let policy = &mut config.policy;
    let apis = [Api::Openshift, Api::Gardener, Api::ClusterApi];
    let api = one_of(&["openshift", "gardener", "cluster-api"], &apis);
    root.set("api", &mut config.api, api);
    root.set("namespace", &mut config.namespace, namespace);
    let timeouts = &mut policy.timeouts;
    root.set("refresh_period", &mut timeouts.refresh_period, duration);
    let leases = &mut config.leader_election;
    root.section("leader_election", |table| election(table, leases));
    root.set("hold", &mut policy.hold, holds);
    root.set("act_on", &mut config.act_on, selector);
    let format = one_of(&["text", "json"], &[LogFormat::Text, LogFormat::Json]);
    root.set("log_format", &mut config.log_format, format);
    root.section("health", |table| {
        table.set("address", &mut config.health_address, address);
    });
    root.section("controllers", |table| {
        let on = &mut policy.controllers;
        table.set("machine", &mut on.machine, switch);
        table.set("node-link", &mut on.node_link, switch);
        table.set("machine-set", &mut on.machine_set, switch);
        table.set("health-check", &mut on.health_check, switch);
    });
    root.section("timeouts", |table| {
        let it = &mut policy.timeouts;
        table.set("lag_window", &mut it.lag_window, duration);
        table.set("boot", &mut it.boot, duration_or_zero);
        table.set("stop", &mut it.stop, duration_or_zero);
        table.set("poll", &mut it.poll, duration);
        table.set("batch_window", &mut it.batch_window, duration_or_zero);
        table.set("lookup_cache", &mut it.lookup_cache, duration);
        table.set("cloud_call", &mut it.cloud_call, duration);
        table.set("kubernetes_call", &mut it.kubernetes_call, duration);
        table.set("shutdown", &mut it.shutdown, duration_or_zero);
        retry(table, &mut it.retry);
    });
    root.section("drain", |table| {
        let (it, cap) = (&mut policy.drain, whole::<usize>(1..=MILLION));
        table.set("deadline", &mut it.deadline, or_none(duration));
        let wait = or_none(duration_or_zero);
        table.set("volume_wait", &mut it.volume_wait, wait);
        table.set("max_concurrent", &mut it.max_concurrent, or_none(cap));
        retry(table, &mut it.retry);
    });
    root.section("brake", |table| {
        let (it, count) = (&mut policy.brake, whole::<usize>(0..=MILLION));
        table.set("max_percent", &mut it.max_percent, whole::<u32>(0..=100));
        table.set("min_machines", &mut it.min_machines, count);
        table.set("window", &mut it.window, duration);
    });
    root.section("gardener", |table| gardener(table, policy));
    // After `[gardener.orphans]`, so that it outranks that older spelling.
    root.section("orphans", |table| {
        table.set("delete", &mut policy.orphans.delete, switch);
        orphan_times(table, policy);
    });
    root.section("metrics", |table| {
        table.set("address", &mut config.metrics_address, address);
        table.set("insecure", &mut config.insecure_metrics, switch);
        table.set("cert_dir", &mut config.metrics_cert_dir, folder);
        table.set("per_machine", &mut config.aggregate_metrics, |value| {
            switch(value).map(|on| !on)
        });
    });
    root.section("webhooks", |table| {
        table.set("address", &mut config.webhook_address, address);
        table.set("cert_dir", &mut config.webhook_cert_dir, folder);
        let versions = [
            "VersionTLS10",
            "VersionTLS11",
            "VersionTLS12",
            "VersionTLS13",
        ];
        let oldest = &mut config.webhook_tls_min_version;
        table.set("tls_min_version", oldest, |value| {
            one_of(&versions, &versions)(value).map(Text::new)
        });
        let suites = &mut config.webhook_tls_cipher_suites;
        table.set("tls_cipher_suites", suites, words);
    });
    root.section("kubernetes", |table| {
        let it = &mut config.kubernetes;
        table.section("rate_limit", |table| rate_limits::kubernetes(table, it));
    });
    root.section("clouds", |clouds| {
        for provider in <&dyn Provider>::all() {
            let it = config
                .clouds
                .entry(provider.cloud())
                .or_insert_with_key(|it| CloudConfig::default_of(*it));
            clouds.section(provider.cloud().name(), |table| cloud(table, provider, it));
        }
    });
    config
        .clouds
        .retain(|cloud, it| *it != CloudConfig::default_of(*cloud));
}

fn election(table: &mut Table<'_>, it: &mut Election) {
    fn below(limit: Duration, wanted: &'static str) -> impl Parser<Duration> {
        move |value: &DeValue<'_>| {
            let time = duration(value)?;
            (time < limit).then_some(time).ok_or(MustBe(wanted))
        }
    }
    table.set("enabled", &mut it.enabled, switch);
    table.set("namespace", &mut it.namespace, namespace);
    table.set("lease_duration", &mut it.lease_duration, duration);
    let shorter = below(it.lease_duration, "shorter than lease_duration");
    table.set("renew_deadline", &mut it.renew_deadline, shorter);
    let shorter = below(it.renew_deadline(), "shorter than renew_deadline");
    table.set("retry_period", &mut it.retry_period, shorter);
}

/// A bound that is left out gives way to the one that is given.
fn retry(table: &mut Table<'_>, it: &mut Backoff) {
    let min = table.get("retry_min", duration);
    let max = table.get("retry_max", |value| match duration(value)? {
        max if min > Some(max) => Err(MustBe("at least retry_min")),
        max => Ok(max),
    });
    it.max = max.unwrap_or(it.max.max(min.unwrap_or_default()));
    it.min = min.unwrap_or(it.min.min(it.max));
}

fn gardener(table: &mut Table<'_>, policy: &mut Policy) {
    let (it, count) = (&mut policy.gardener, whole::<u32>(0..=MILLION));
    table.set("control_kubeconfig", &mut it.control, kubeconfig);
    table.set("target_kubeconfig", &mut it.target, target);
    table.set("creation_timeout", &mut it.creation_timeout, duration);
    table.set("health_timeout", &mut it.health_timeout, duration);
    table.set("drain_timeout", &mut it.drain_timeout, duration);
    let update = &mut it.in_place_update_timeout;
    table.set("in_place_update_timeout", update, duration);
    table.set("preserve_timeout", &mut it.preserve_timeout, duration);
    table.set("node_conditions", &mut it.node_conditions, words);
    table.set("max_evict_retries", &mut it.max_evict_retries, count);
    table.set("evict_retry_period", &mut it.evict_retry_period, duration);
    table.set("pv_detach_timeout", &mut it.pv_detach_timeout, duration);
    table.set("pv_reattach_timeout", &mut it.pv_reattach_timeout, duration);
    table.set("api_check_period", &mut it.api_check_period, duration);
    table.set("api_check_timeout", &mut it.api_check_timeout, duration);
    let groups = &mut it.bootstrap_token_groups;
    table.set("bootstrap_token_groups", groups, words);
    table.section("orphans", |table| {
        table.set("delete", &mut policy.gardener_orphans, switch);
        orphan_times(table, policy);
    });
}

fn orphan_times(table: &mut Table<'_>, policy: &mut Policy) {
    table.set("period", &mut policy.orphans.period, duration);
    table.set("min_age", &mut policy.orphans.min_age, duration_or_zero);
}

fn cloud(table: &mut Table<'_>, provider: &dyn Provider, into: &mut CloudConfig) {
    let (it, limits) = (&mut into.settings, &mut into.limits);
    table.set("endpoint", &mut it.endpoint, endpoint);
    table.set("token_endpoint", &mut it.token_endpoint, endpoint);
    table.set("metadata_endpoint", &mut it.metadata_endpoint, endpoint);
    for option in provider.options() {
        let chosen = table.get(option.key, one_of(option.values, option.values));
        let chosen = chosen.filter(|value| option.values.first() != Some(value));
        it.options.extend(chosen.map(|value| (option.key, value)));
    }
    table.section("rate_limit", |table| {
        rate_limits::cloud(table, provider, limits)
    });
}

fn selector(value: &DeValue<'_>) -> Parsed<Selector> {
    let wanted = r#"a label selector, such as "canary=true" or "zone in (a,b)""#;
    text(value)?.parse().or(Err(MustBe(wanted)))
}

fn holds(value: &DeValue<'_>) -> Parsed<Holds> {
    let wanted = r#"a list, such as ["creates", "deletes", "remediation"]"#;
    let mut holds = Holds::default();
    let names = holds.each().map(|(name, _)| name);
    for word in words(value).or(Err(MustBe(wanted)))? {
        // The singular is taken too: a stop button must not fail on a letter.
        let is = |name: &str| same_word(&word, name) || same_word(&format!("{word}s"), name);
        match names.into_iter().find(|name| is(name)) {
            Some("all") => holds.all = true,
            Some("creates") => holds.creates = true,
            Some("deletes") => holds.deletes = true,
            Some("remediation") => holds.remediation = true,
            _ => return Err(UnknownValue(advise(&word, &names))),
        }
    }
    Ok(holds)
}

fn folder(value: &DeValue<'_>) -> Parsed<Option<PathBuf>> {
    text(value).map(|path| (!path.is_empty()).then(|| path.into()))
}

fn kubeconfig(value: &DeValue<'_>) -> Parsed<Kubeconfig> {
    Ok(match text(value)? {
        "" => Kubeconfig::Inferred,
        word if same_word(word, "inClusterConfig") => Kubeconfig::InCluster,
        path => Kubeconfig::File(path.into()),
    })
}

fn target(value: &DeValue<'_>) -> Parsed<Target> {
    Ok(match text(value)? {
        "" => Target::Control,
        word if same_word(word, "none") => Target::None,
        _ => Target::Apart(kubeconfig(value)?),
    })
}
