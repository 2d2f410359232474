//! Every key of the config file, and where its value goes.

use std::time::Duration;

use toml::de::DeValue;

use super::table::{Table, advise, same_word};
use super::values::{
    address, cap, duration, duration_or_none, duration_or_zero, duration_zero_or_none, endpoint,
    namespace, one_of, switch, text, whole, words,
};
use super::{Api, CloudConfig, Config, LogFormat, gardener, limits, orphans};
use crate::cloud::Provider;
use crate::fleet::selector::Selector;
use crate::model::Registered;
use crate::model::{Backoff, BrakePolicy, Controllers, DrainPolicy, Election, Holds, Timeouts};

pub fn read(root: &mut Table<'_>, config: &mut Config) {
    let policy = &mut config.policy;
    root.set("api", &mut config.api, api);
    root.set("namespace", &mut config.namespace, namespace);
    root.set(
        "refresh_period",
        &mut policy.timeouts.refresh_period,
        duration,
    );
    root.section("leader_election", |table| {
        election(table, &mut config.leader_election)
    });
    root.set("hold", &mut policy.hold, holds);
    root.set("act_on", &mut config.act_on, |value| {
        let selector = text(value)?.parse::<Selector>();
        selector.map_err(|_| {
            r#"must be a label selector, such as "canary=true" or "zone in (a,b)""#.into()
        })
    });
    root.set("log_format", &mut config.log_format, |value| {
        one_of(
            value,
            &[("text", LogFormat::Text), ("json", LogFormat::Json)],
        )
    });
    root.section("health", |table| {
        table.set("address", &mut config.health_address, address);
    });
    root.section("controllers", |table| {
        controllers(table, &mut policy.controllers)
    });
    root.section("timeouts", |table| timeouts(table, &mut policy.timeouts));
    root.section("drain", |table| drain(table, &mut policy.drain));
    root.section("brake", |table| brake(table, &mut policy.brake));
    root.section("gardener", |table| gardener::read(table, policy));
    root.section("orphans", |table| orphans::read(table, &mut policy.orphans));
    root.section("metrics", |table| {
        table.set("address", &mut config.metrics_address, address);
        table.set("insecure", &mut config.insecure_metrics, switch);
        table.set("cert_dir", &mut config.metrics_cert_dir, |value| {
            text(value).map(|path| (!path.is_empty()).then(|| path.into()))
        });
        table.set("per_machine", &mut config.aggregate_metrics, |value| {
            switch(value).map(|on| !on)
        });
    });
    root.section("kubernetes", |table| {
        table.section("rate_limit", |table| {
            limits::kubernetes(table, &mut config.kubernetes)
        });
    });
    root.section("clouds", |clouds| {
        for provider in <&dyn Provider>::all() {
            let which = provider.cloud();
            let mut found = config.cloud(which);
            clouds.section(which.name(), |table| cloud(table, provider, &mut found));
            if found != CloudConfig::default() {
                config.clouds.insert(which, found);
            }
        }
    });
}

fn api(value: &DeValue<'_>) -> Result<Api, String> {
    one_of(
        value,
        &[
            ("openshift", Api::Openshift),
            ("gardener", Api::Gardener),
            ("cluster-api", Api::ClusterApi),
        ],
    )
}

fn election(table: &mut Table<'_>, into: &mut Election) {
    let within = |limit: Duration, name: &'static str| {
        move |value: &DeValue<'_>| match duration(value)? {
            time if time >= limit => Err(format!("must be shorter than {name}")),
            time => Ok(time),
        }
    };
    table.set("enabled", &mut into.enabled, switch);
    table.set("namespace", &mut into.namespace, namespace);
    table.set("lease_duration", &mut into.lease_duration, duration);
    let shorter = within(into.lease_duration, "lease_duration");
    table.set("renew_deadline", &mut into.renew_deadline, shorter);
    let shorter = within(into.renew_deadline(), "renew_deadline");
    table.set("retry_period", &mut into.retry_period, shorter);
}

fn holds(value: &DeValue<'_>) -> Result<Holds, String> {
    let names = Holds::default().each().map(|(name, _)| name);
    let wanted = r#"must be a list, such as ["creates", "deletes", "remediation"]"#;
    let given = words(value).map_err(|_| wanted)?;
    // The singular is taken too: a stop button must not fail on a letter.
    let means = |word: &str, name: &str| {
        same_word(word, name) || same_word(word, name.trim_end_matches('s'))
    };
    if let Some(stray) = given
        .iter()
        .find(|word| !names.iter().any(|name| means(word, name)))
    {
        return Err(format!("unknown value; {}", advise(stray, &names)));
    }
    let [creates, deletes, remediation] =
        names.map(|name| given.iter().any(|word| means(word, name)));
    Ok(Holds {
        creates,
        deletes,
        remediation,
    })
}

fn controllers(table: &mut Table<'_>, on: &mut Controllers) {
    table.set("machine", &mut on.machine, switch);
    table.set("node-link", &mut on.node_link, switch);
    table.set("machine-set", &mut on.machine_set, switch);
    table.set("health-check", &mut on.health_check, switch);
}

fn timeouts(table: &mut Table<'_>, into: &mut Timeouts) {
    table.set("lag_window", &mut into.lag_window, duration);
    table.set("boot", &mut into.boot, duration_or_zero);
    table.set("stop", &mut into.stop, duration_or_zero);
    table.set("poll", &mut into.poll, duration);
    table.set("batch_window", &mut into.batch_window, duration_or_zero);
    table.set("lookup_cache", &mut into.lookup_cache, duration);
    table.set("cloud_call", &mut into.cloud_call, duration);
    table.set("kubernetes_call", &mut into.kubernetes_call, duration);
    table.set("shutdown", &mut into.shutdown, duration_or_zero);
    retry(table, &mut into.retry);
}

fn drain(table: &mut Table<'_>, into: &mut DrainPolicy) {
    table.set("deadline", &mut into.deadline, duration_or_none);
    table.set("volume_wait", &mut into.volume_wait, duration_zero_or_none);
    table.set("max_concurrent", &mut into.max_concurrent, cap);
    retry(table, &mut into.retry);
}

/// A bound that is left out gives way to the one that is given.
fn retry(table: &mut Table<'_>, into: &mut Backoff) {
    let min = table.get("retry_min", duration);
    let max = table.get("retry_max", |value| match duration(value)? {
        max if min.is_some_and(|min| min > max) => Err("must be at least retry_min".into()),
        max => Ok(max),
    });
    into.max = max.unwrap_or(into.max.max(min.unwrap_or_default()));
    into.min = min.unwrap_or(into.min.min(into.max));
}

fn brake(table: &mut Table<'_>, into: &mut BrakePolicy) {
    table.set("max_percent", &mut into.max_percent, whole(0..=100_u32));
    table.set(
        "min_machines",
        &mut into.min_machines,
        whole(0..=1_000_000_usize),
    );
    table.set("window", &mut into.window, duration);
}

fn cloud(table: &mut Table<'_>, which: &dyn Provider, into: &mut CloudConfig) {
    let settings = &mut into.settings;
    table.set("endpoint", &mut settings.endpoint, endpoint);
    table.set("token_endpoint", &mut settings.token_endpoint, endpoint);
    table.set(
        "metadata_endpoint",
        &mut settings.metadata_endpoint,
        endpoint,
    );
    for option in which.options() {
        let choices = Vec::from_iter(option.values.iter().map(|value| (*value, *value)));
        let chosen = table.get(option.key, |value| one_of(value, &choices));
        let chosen = chosen.filter(|value| option.values.first() != Some(value));
        settings
            .options
            .extend(chosen.map(|value| (option.key, value)));
    }
    table.section("rate_limit", |table| {
        limits::cloud(table, which, &mut into.limits)
    });
}
