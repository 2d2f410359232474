//! The keys of `[gardener]`.

use toml::de::DeValue;

use super::table::{Table, same_word};
use super::values::{duration, duration_or_zero, switch, text, whole, words};
use crate::api::{Policy, Target};
use crate::model::Kubeconfig;

pub fn read(table: &mut Table<'_>, policy: &mut Policy) {
    let into = &mut policy.gardener;
    table.set("control_kubeconfig", &mut into.control, kubeconfig);
    table.set("target_kubeconfig", &mut into.target, target);
    table.set("creation_timeout", &mut into.creation_timeout, duration);
    table.set("health_timeout", &mut into.health_timeout, duration);
    table.set("drain_timeout", &mut into.drain_timeout, duration);
    table.set("preserve_timeout", &mut into.preserve_timeout, duration);
    table.set("node_conditions", &mut into.node_conditions, words);
    table.set(
        "max_evict_retries",
        &mut into.max_evict_retries,
        whole(0..=1_000_000_u32),
    );
    table.set("evict_retry_period", &mut into.evict_retry_period, duration);
    table.set("pv_detach_timeout", &mut into.pv_detach_timeout, duration);
    table.set(
        "pv_reattach_timeout",
        &mut into.pv_reattach_timeout,
        duration,
    );
    table.set("api_check_period", &mut into.api_check_period, duration);
    table.set("api_check_timeout", &mut into.api_check_timeout, duration);
    table.set(
        "bootstrap_token_groups",
        &mut into.bootstrap_token_groups,
        words,
    );
    table.section("orphans", |table| {
        table.set("delete", &mut policy.orphans.gardener_delete, switch);
        table.set("period", &mut policy.orphans.period, duration);
        table.set("min_age", &mut policy.orphans.min_age, duration_or_zero);
    });
}

fn kubeconfig(value: &DeValue<'_>) -> Result<Kubeconfig, String> {
    Ok(match text(value)? {
        "" => Kubeconfig::Inferred,
        word if same_word(word, "inClusterConfig") => Kubeconfig::InCluster,
        path => Kubeconfig::File(path.into()),
    })
}

fn target(value: &DeValue<'_>) -> Result<Target, String> {
    Ok(match text(value)? {
        "" => Target::Control,
        word if same_word(word, "none") => Target::None,
        _ => Target::Apart(kubeconfig(value)?),
    })
}
