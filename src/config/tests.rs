//! The config file as a user writes it.

use std::time::Duration;

use super::*;
use crate::model::{Account, RateLimit};

mod rate_limits;

const SAMPLE: &str = include_str!("../../config/drover.toml");

fn load(bytes: impl AsRef<[u8]>) -> Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("drover.toml");
    std::fs::write(&path, bytes).unwrap();
    let loaded = ConfigFile::read(&path).and_then(|file| file.parse());
    loaded.map_err(|error| {
        error
            .to_string()
            .replace(&format!("{}/", folder.path().display()), "")
    })
}

fn account(id: &str, region: &str) -> Account {
    let (id, region) = (id.into(), region.into());
    Account { id, region }
}

#[test]
fn the_sample_and_an_empty_file_are_the_defaults() {
    assert_eq!(load(SAMPLE), Ok(Config::default()));
    assert_eq!(load(""), Ok(Config::default()));
}

#[test]
fn the_examples_in_the_sample_are_valid() {
    let config = load(SAMPLE.replace("\n#:", "\n")).unwrap();
    assert_eq!(config.api, Some(Api::Openshift));
    assert_eq!(
        config
            .cloud(crate::providers::alibaba::spec::CLOUD)
            .limits
            .overrides
            .len(),
        3
    );
    assert_eq!(config.warnings, []);
}

#[test]
fn every_problem_is_listed_with_its_line() {
    let text = "api = 'gardner'\nrefresh_period = 60\n[timeout]\n[brake]\nmax_percent = 101\n\
                [clouds.alibaba.rate_limit.actions.RunInstance]\nper_second = 1\n";
    let expected = [
        "drover.toml:1: api: unknown value; did you mean `gardener`?",
        r#"drover.toml:2: refresh_period: must be a duration with its unit, such as "500ms", "90s" or "1h30m""#,
        "drover.toml:3: timeout: unknown key; did you mean `timeouts`?",
        "drover.toml:5: brake.max_percent: must be a whole number from 0 to 100",
        "drover.toml:6: clouds.alibaba.rate_limit.actions.RunInstance: unknown key; did you mean `RunInstances`?",
    ];
    assert_eq!(load(text), Err(expected.join("\n")));
}

#[test]
fn syntax_errors_are_listed_one_to_a_line() {
    let error = load("api = openshift\n\nnamespace = 'a\n").unwrap_err();
    let places: Vec<_> = error
        .lines()
        .filter_map(|line| line.split(' ').next())
        .collect();
    assert_eq!(places, ["drover.toml:1:", "drover.toml:3:"]);
}

#[test]
fn bad_values_are_refused_with_the_remedy() {
    for (text, remedy) in [
        ("kubernetes.rate_limit.per_second = 0", "from 0.001"),
        ("kubernetes.rate_limit.per_second = nan", "from 0.001"),
        ("kubernetes.rate_limit.burst = 1.5", "whole number"),
        ("kubernetes.rate_limit.max_in_flight = -1", "whole number"),
        ("kubernetes.rate_limit = 5", "write [kubernetes.rate_limit]"),
        ("timeouts.poll = '0s'", "at least"),
        ("timeouts.lag_window = '5M'", "small `m`"),
        (
            "timeouts = { retry_min = '2s', retry_max = '1s' }",
            "at least retry_min",
        ),
        ("drain.deadline = '0s'", r#"or "none""#),
        (
            "controllers = { node-link = true, node_link = false }",
            "given twice",
        ),
        ("namespace = 'a/../b'", "one namespace"),
        ("metrics.address = 8081", "address and a port"),
        ("clouds.alibab = {}", "did you mean `alibaba`"),
        ("clouds.alibaba.signature = 'md5'", "v3, hmac-sha1"),
        (
            "clouds.alibaba.endpoint = 'http://127.0.0.1.example'",
            "only to loopback",
        ),
        (
            "clouds.alibaba.endpoint = 'https://me:hunter2@ecs.example'",
            "no user name",
        ),
        ("clouds.alibaba.secret = 'hunter2'", "unknown key"),
    ] {
        let error = load(text).unwrap_err();
        assert!(
            error.contains(remedy) && !error.contains("hunter2"),
            "{text}: {error}"
        );
    }
}

#[test]
fn accounts_inherit_what_they_leave_out_and_bursts_follow_rates() {
    let text = "[clouds.alibaba.rate_limit]\nper_second = 100\nmax_in_flight = 8\n\
                actions.RunInstances = { per_second = 5, burst = 6 }\n\
                [clouds.alibaba.rate_limit.accounts.123]\nper_second = 0.2\n\
                actions.DescribeInstances.burst = 3\n";
    let limits = load(text)
        .unwrap()
        .cloud(crate::providers::alibaba::spec::CLOUD)
        .limits;
    let rate = |per_second, burst| RateLimit { per_second, burst };
    let other = limits.of(&account("other", "r"));
    assert_eq!((other.overall, other.actions.len()), (rate(100.0, 200), 1));
    let account = limits.of(&account("123", "r"));
    assert_eq!((account.overall, account.max_in_flight), (rate(0.2, 1), 8));
    assert_eq!(account.actions["RunInstances"], rate(5.0, 6));
    assert_eq!(account.actions["DescribeInstances"], rate(0.2, 3));
}

#[test]
fn a_retry_bound_left_out_gives_way() {
    let policy = load("timeouts.retry_max = '100ms'\ndrain.retry_min = '5m'")
        .unwrap()
        .policy;
    assert_eq!(policy.timeouts.retry.min, Duration::from_millis(100));
    assert_eq!(policy.drain.retry.max, Duration::from_mins(5));
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let clean = "api = 'openshift'\n[controllers]\nnode-link = false\n[brake]\nmax_percent = 5\n";
    let wide = format!("\u{feff}{clean}");
    for variant in [
        wide.replace('\n', "\r\n").into_bytes(),
        wide.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [b"# caf\xE9\n", clean.as_bytes()].concat(),
        clean
            .replace("node-link", "node_link")
            .replace('5', "'5'")
            .into_bytes(),
        clean
            .to_uppercase()
            .replace("FALSE", "'False'")
            .into_bytes(),
    ] {
        assert_eq!(load(variant).unwrap(), load(clean).unwrap());
    }
}

#[test]
fn a_file_that_is_no_config_is_refused_briefly() {
    assert!(load("#".repeat(2 << 20)).unwrap_err().contains("1 MiB"));
    assert!(load([1, 0, 2]).unwrap_err().contains("not text"));
    assert!(
        load(format!("a = {}", "[".repeat(100_000)))
            .unwrap_err()
            .contains("not valid TOML")
    );
    let many: String = (0..5000).map(|n| format!("key{n} = 1\n")).collect();
    assert_eq!(load(many).unwrap_err().lines().count(), 101);
}

#[test]
fn gardeners_keywords_and_comma_lists_read_as_in_its_flags() {
    use crate::api::Target;
    use crate::model::Kubeconfig;
    let text = "[gardener]\ncontrol_kubeconfig = 'inClusterConfig'\ntarget_kubeconfig = 'None'\nnode_conditions = 'A, B,'";
    let gardener = load(text).unwrap().policy.gardener;
    assert_eq!(
        (gardener.control, gardener.target),
        (Kubeconfig::InCluster, Target::None)
    );
    assert_eq!(gardener.node_conditions, ["A", "B"]);
}
