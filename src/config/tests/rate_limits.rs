//! Which table of limits applies, and the warnings about those that cannot.

use super::{account, load};
use crate::model::{CloudLimits, LimitKind};
use crate::providers::gcp::spec::CLOUD;

fn limits(keys: &str) -> CloudLimits {
    let config = load(format!("[clouds.gcp.rate_limit]\n{keys}")).unwrap();
    config.cloud(CLOUD).limits
}

/// Each with its line, and without the start of its key.
fn warnings(cloud: &str, keys: &str) -> Vec<String> {
    let table = format!("clouds.{cloud}.rate_limit");
    let warnings = load(format!("[{table}]\n{keys}")).unwrap().warnings;
    let lines = warnings
        .iter()
        .map(|it| format!("{} {it}", it.line.unwrap()));
    Vec::from_iter(lines.map(|it| it.replacen(&format!("{table}."), "", 1)))
}

const LAYERS: &str = "per_second = 10
    accounts.big = { per_second = 30, regions.us-west1.per_second = 40 }
    accounts.'a.com:big'.max_in_flight = 2
    regions.US_West1 = { per_second = 20, max_in_flight = 7 }
    regions.us-east1 = { per_second = 25, actions.instances.insert.per_second = 3 }";

#[test]
fn an_account_outranks_a_region_key_by_key_and_both_together_outrank_it() {
    let limits = limits(LAYERS);
    for (id, region, expected) in [
        ("other", "asia-east1", (10.0, 64, None)),
        ("other", "us-west1", (20.0, 7, None)),
        ("big", "asia-east1", (30.0, 64, None)),
        ("big", "us-east1", (30.0, 64, Some(3.0))),
        ("big", "us-west1", (40.0, 7, None)),
    ] {
        let it = limits.of(&account(id, region));
        let insert = it.actions.get("instances.insert").map(|it| it.per_second);
        let found = (it.overall.per_second, it.max_in_flight, insert);
        assert_eq!(found, expected, "{id} in {region}");
    }
}

#[test]
fn a_limit_is_named_by_the_key_that_sets_it() {
    use LimitKind::{Calls, InFlight, Overall};
    let (limits, insert) = (limits(LAYERS), Calls("instances.insert"));
    for (id, region, kind, expected) in [
        ("other", "asia-east1", Overall, "per_second"),
        ("big", "us-east1", Overall, "accounts.big.per_second"),
        (
            "big",
            "us-west1",
            Overall,
            "accounts.big.regions.us-west1.per_second",
        ),
        (
            "big",
            "us-west1",
            InFlight,
            "regions.us-west1.max_in_flight",
        ),
        (
            "big",
            "us-east1",
            insert,
            "regions.us-east1.actions.instances.insert.per_second",
        ),
        (
            "a.com:big",
            "us-west1",
            InFlight,
            "accounts.'a.com:big'.max_in_flight",
        ),
    ] {
        let key = limits.key(&account(id, region), kind);
        assert_eq!(key, Some(format!("rate_limit.{expected}")));
    }
}

#[test]
fn every_action_reads_the_same_with_and_without_quotes() {
    for action in CLOUD.provider().unwrap().actions() {
        let bare = limits(&format!("actions.{action}.per_second = 3"));
        assert_eq!(bare.usual.actions[*action].per_second, 3.0);
        assert_eq!(bare, limits(&format!("actions.'{action}'.per_second = 3")));
    }
    let mixed = "actions = { instances.get.burst = 1, 'instances.list'.burst = 1 }";
    assert_eq!(limits(mixed).usual.actions.len(), 2);
}

#[test]
fn both_spellings_of_an_action_or_a_wrong_one_are_refused() {
    let refusal = |keys| load(format!("[clouds.gcp.rate_limit.actions]\n{keys}")).unwrap_err();
    assert_eq!(
        refusal("'instances.insert'.burst = 1\ninstances.insert.per_second = 1"),
        "drover.toml:3: clouds.gcp.rate_limit.actions.instances.insert: is given twice, as \
         `instances.insert` and as `\"instances.insert\"`; put its keys in one of them"
    );
    assert!(refusal("instances.insrt.burst = 1").ends_with("did you mean `insert`?"));
}

#[test]
fn an_action_above_the_overall_limit_is_warned_of_in_each_kind_of_table() {
    let keys = "actions.RunInstances.per_second = 21
        regions.cn-beijing = { per_second = 50, actions.StopInstances.per_second = 51 }
        accounts.1.actions.StopInstances.per_second = 30
        accounts.1.regions.cn-beijing.actions.TagResources.per_second = 50
        accounts.1.regions.cn-beijing.actions.DeleteInstances.burst = 101
        actions.TagResources = { per_second = 1, burst = 500 }";
    let found = warnings("alibaba", keys);
    let expected = [
        "2 actions.RunInstances.per_second: is above the overall rate of 20, which applies to this \
         action too, wherever no account or region has a higher one; raise `clouds.alibaba.rate_limit.per_second`, or lower this",
        "3 regions.cn-beijing.actions.StopInstances.per_second: is above the overall rate of 50",
        "4 accounts.1.actions.StopInstances.per_second: is above the overall rate of 20",
        "6 accounts.1.regions.cn-beijing.actions.DeleteInstances.burst: is above the overall burst of 100",
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (found, expected) in found.iter().zip(expected) {
        assert!(found.starts_with(expected), "{found}");
    }
}

#[test]
fn what_is_built_in_or_inherited_gives_no_warning() {
    let keys = "per_second = 1
        actions.TerminateInstances.instances.per_second = 50
        accounts.123456789012.per_second = 0.5";
    assert_eq!(warnings("aws", keys), [""; 0]);
    let keys = "actions.RunInstances.per_second = 10\nregions.cn-beijing.per_second = 5";
    assert_eq!(warnings("alibaba", keys), [""; 0]);
}

#[test]
fn an_overall_rate_that_the_actions_cannot_reach_is_warned_of() {
    assert!(warnings("aws", "per_second = 1000")[0].starts_with("2 per_second: is never reached"));
    let raised = "per_second = 1000\nactions.CreateTags.per_second = 900";
    assert_eq!(warnings("aws", raised), [""; 0]);
    assert_eq!(warnings("gcp", "per_second = 1000"), [""; 0]);
}

#[test]
fn a_key_that_can_be_no_account_or_region_of_its_cloud_is_warned_of() {
    for (cloud, key, expected) in [
        ("alibaba", "accounts.1234567890123456", ""),
        ("alibaba", "accounts.production", "the digits"),
        ("alibaba", "regions.cn-shanghai-finance-1", ""),
        ("alibaba", "regions.cn-hangzhou", ""),
        ("alibaba", "regions.cn-hangzhou-a", "use `cn-hangzhou`"),
        ("alibaba", "regions.ap-southeast-1a", "use `ap-southeast-1`"),
        ("alibaba", "regions.hangzhou", "no region"),
        ("aws", "accounts.012345678901", ""),
        ("aws", "accounts.0123-4567-8901", "12 digits"),
        ("aws", "accounts.12345678901", "12 digits"),
        ("aws", "regions.us-gov-west-1", ""),
        ("aws", "regions.us-east-1a", "use `us-east-1`"),
        ("aws", "regions.us-central1", "no region"),
        ("gcp", "accounts.my-project-1", ""),
        ("gcp", "accounts.'example.com:my-shop'", ""),
        ("gcp", "accounts.123456789012", "not its number"),
        ("gcp", "accounts.'My Project'", "project's ID"),
        ("gcp", "regions.europe-west10", ""),
        ("gcp", "regions.us-central1-a", "use `us-central1`"),
        ("gcp", "regions.us-east-1", "no region"),
        ("gcp", "regions.''", "no region"),
        ("gcp", "regions.US-east1 = {}\nregions.us-east1", "twice"),
    ] {
        let found = warnings(cloud, &format!("{key} = {{}}")).concat();
        let is_right = found.contains(expected) && found.is_empty() == expected.is_empty();
        assert!(is_right, "{cloud} {key}: {found}");
    }
}
