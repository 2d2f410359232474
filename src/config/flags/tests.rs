//! The command lines that the Go controllers are really started with.

use std::time::Duration;

use super::names::{GARDENER, OPENSHIFT};
use super::*;
use crate::api::Target;
use crate::model::{Controllers, Kubeconfig};

fn read(program: &str, line: &str) -> (Flags, Vec<String>) {
    let mut arguments = line.split_whitespace().map(String::from).collect();
    (
        Flags::extract(program, &mut arguments, &["config"]),
        arguments,
    )
}

#[test]
fn openshifts_arguments_leave_the_other_jobs_to_its_containers() {
    let line = "--logtostderr=true --v=3 --leader-elect=true --leader-elect-lease-duration=120s \
                --namespace=ns --feature-gates=A=true,B=false --max-concurrent-reconciles=10 --novel 1";
    let (flags, rest) = read("drover", line);
    let config = flags.over(None).unwrap();
    assert!(rest.is_empty());
    assert_eq!(
        flags.ignored,
        [
            "feature-gates",
            "logtostderr",
            "max-concurrent-reconciles",
            "novel",
            "v"
        ]
    );
    assert_eq!(
        (config.api, config.namespace.as_deref()),
        (OPENSHIFT, Some("ns"))
    );
    assert_eq!(
        config.policy.controllers,
        Controllers {
            machine: true,
            ..Controllers::NONE
        }
    );
    assert_eq!(
        config.leader_election.renew_deadline(),
        Duration::from_secs(107)
    );
    assert_eq!(config.health_address.unwrap().port(), 9440);
}

const OPERATOR: &str = "--logtostderr=true --v=3 --leader-elect=true --namespace=ns";

#[test]
fn each_of_openshifts_containers_has_its_own_job_and_ports() {
    for (program, job, ports) in [
        (
            "machine-controller-manager",
            0,
            [Some(9440), Some(8081), None],
        ),
        ("nodelink-controller", 1, [None, Some(0), None]),
        (
            "machineset-controller",
            2,
            [Some(9441), Some(8082), Some(8443)],
        ),
        ("machine-healthcheck", 3, [Some(9442), Some(8083), None]),
    ] {
        let it = read(program, OPERATOR).0.over(None).unwrap();
        let on = it.policy.controllers;
        let on = [on.machine, on.node_link, on.machine_set, on.health_check];
        assert_eq!(on, [0, 1, 2, 3].map(|each| each == job), "{program}");
        let served = [it.health_address, it.metrics_address, it.webhook_address];
        assert_eq!(served.map(|it| Some(it?.port())), ports, "{program}");
        // kube-rbac-proxy asks in plain HTTP.
        assert!(it.insecure_metrics || it.metrics_address.unwrap().ip().is_loopback());
    }
}

#[test]
fn openshifts_leases_outlive_a_minute_without_the_api_server() {
    for controller in COMPANIONS.iter().chain(CONTROLLERS.last()) {
        for (flag, lease) in [("", 137), ("--leader-elect-lease-duration=120s", 120)] {
            let mut flags = read(controller.program.unwrap(), flag).0;
            // As in a pod.
            flags
                .defaults
                .retain(|line| !line.starts_with("leader_election.namespace"));
            flags
                .defaults
                .insert(assignment("leader_election.namespace", "ns"));
            let it = flags.over(None).unwrap().leader_election;
            let times = [it.lease_duration, it.renew_deadline(), it.retry_period()];
            assert_eq!(times, [lease, 107, 26].map(Duration::from_secs));
        }
    }
}

#[test]
fn only_the_machine_set_controller_takes_the_webhook_flags() {
    let served = |program, line| {
        let config = read(program, line).0.over(None).unwrap();
        let folder = config.webhook_cert_dir.unwrap_or_default();
        Some(format!("{} {}", config.webhook_address?, folder.display()))
    };
    let moved = "--webhook-port 1 --webhook-cert-dir=/c --webhook-enabled";
    let sets = names::MACHINE_SET_CONTROLLER;
    assert_eq!(
        served(sets, "").unwrap(),
        "0.0.0.0:8443 /etc/machine-api-operator/tls"
    );
    assert_eq!(served(sets, moved).unwrap(), "0.0.0.0:1 /c");
    assert_eq!(
        served(sets, "--webhook-enabled=false --webhook-port=1"),
        None
    );
    assert_eq!(served("manager", moved), None);
    let profile = "--tls-min-version=VersionTLS13 --tls-cipher-suites=A,B";
    let config = read(sets, profile).0.over(None).unwrap();
    assert_eq!(config.webhook_tls_min_version.unwrap(), "VersionTLS13");
    assert_eq!(config.webhook_tls_cipher_suites, ["A", "B"]);
    assert_eq!(served("nodelink-controller", moved), None);
}

#[test]
fn a_programs_name_outranks_a_flag_that_another_api_has_too() {
    let api = |line| read("machine-controller-manager", line).0.replacing;
    assert_eq!(api("--webhook-port=8440"), OPENSHIFT);
    assert_eq!(api("--target-kubeconfig=/t"), GARDENER);
}

#[test]
fn gardeners_arguments_name_two_clusters_or_one() {
    let line = "--control-kubeconfig=inClusterConfig --target-kubeconfig=/t --namespace=ns --port=10259 \
                --machine-drain-timeout=3h0m0s --machine-safety-orphan-vms-period=30m --v=3 --logtostderr";
    let config = read("drover", line).0.over(None).unwrap();
    let gardener = &config.policy.gardener;
    assert_eq!(
        (config.api, &gardener.control),
        (GARDENER, &Kubeconfig::InCluster)
    );
    assert_eq!(
        gardener.target,
        Target::Apart(Kubeconfig::File("/t".into()))
    );
    assert_eq!(gardener.drain_timeout, Duration::from_hours(3));
    assert_eq!(config.metrics_address.unwrap().to_string(), "0.0.0.0:10259");

    let one = read("drover", "-target-kubeconfig /t")
        .0
        .over(None)
        .unwrap()
        .policy
        .gardener;
    assert_eq!(
        (one.control, one.target),
        (Kubeconfig::File("/t".into()), Target::Control)
    );
}

#[test]
fn metrics_are_plain_only_where_the_go_controller_serves_them_so() {
    for (program, line, port, insecure) in [
        ("manager", "--leader-elect", 8443, false),
        (
            "manager",
            "--diagnostics-address=:1 --insecure-diagnostics=false",
            1,
            false,
        ),
        (
            "manager",
            "--diagnostics-address=:1 --insecure-diagnostics=0",
            1,
            false,
        ),
        (
            "manager",
            "--diagnostics-address=:1 --insecure-diagnostics",
            1,
            true,
        ),
        ("drover", "--insecure-diagnostics=t", 8443, true),
        ("machine-controller-manager", "--v=3", 8081, true),
        ("drover", "--port=2", 2, true),
        ("drover", "--metrics-bind-address=:3", 3, true),
    ] {
        let config = read(program, line).0.over(None).unwrap();
        let served = (
            config.metrics_address.unwrap().port(),
            config.insecure_metrics,
        );
        assert_eq!(served, (port, insecure), "{program} {line}");
    }
    assert!(
        !read("drover", "--namespace=a")
            .0
            .over(None)
            .unwrap()
            .insecure_metrics
    );
}

#[test]
fn a_flag_outranks_the_file_which_outranks_the_controllers_defaults() {
    let (flags, rest) = read("machine-controller-manager", "--config f --namespace=flag");
    let file = ConfigFile {
        path: "f".into(),
        text: "namespace = 'file'\ncontrollers.node-link = true".into(),
    };
    let config = flags.over(Some(&file)).unwrap();
    assert_eq!(rest, ["--config", "f"]);
    assert_eq!(config.namespace.as_deref(), Some("flag"));
    assert!(config.policy.controllers.node_link && !config.policy.controllers.machine_set);
}

#[test]
fn a_shadows_low_rate_survives_a_file_that_sets_no_rate() {
    let mut flags = Flags::default();
    flags.go_gently();
    let file = ConfigFile {
        path: "f".into(),
        text: "clouds.alibaba.signature = 'v3'\nclouds.gcp.rate_limit.per_second = 7".into(),
    };
    let config = flags.over(Some(&file)).unwrap();
    let rates = config
        .clouds
        .values()
        .map(|it| it.limits.usual.overall.per_second);
    assert_eq!(Vec::from_iter(rates), [2.0, 2.0, 2.0, 7.0, 2.0]);
}

#[test]
fn a_file_may_give_a_shadow_the_usual_rate() {
    let mut flags = Flags::default();
    flags.go_gently();
    let file = ConfigFile {
        path: "f".into(),
        text: "clouds.gcp.rate_limit.per_second = 20".into(),
    };
    let config = flags.over(Some(&file)).unwrap();
    let limits = config.cloud(crate::providers::gcp::spec::CLOUD).limits;
    assert_eq!(limits.usual.overall.per_second, 20.0);
}

#[test]
fn a_bad_value_names_its_flag_and_a_lone_typo_is_left_to_be_refused() {
    let error = read("drover", "--namespace=a\"b").0.over(None).unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("--namespace: must be one namespace"),
        "{error}"
    );
    assert_eq!(read("drover", "--confg f").1, ["--confg", "f"]);
}

#[test]
fn an_unknown_flag_is_ignored_only_in_a_go_controllers_place_and_if_it_is_harmless() {
    assert_eq!(read("drover", "--namespace x --shadw").1, ["--shadw"]);
    let (flags, rest) = read("manager", "--novel --master m --dry-run");
    assert_eq!(flags.ignored, ["novel"]);
    assert_eq!(rest, ["--master", "m", "--dry-run"]);
}

#[test]
fn a_watch_filter_narrows_the_canary() {
    let file = ConfigFile {
        path: "f".into(),
        text: "act_on = 'canary'".into(),
    };
    let config = read("manager", "--watch-filter a").0.over(Some(&file));
    assert_eq!(
        config.unwrap().act_on.to_string(),
        "cluster.x-k8s.io/watch-filter in (a),canary"
    );
}

#[test]
fn a_rate_that_a_flag_outranks_is_warned_of() {
    let flags = read("drover", "--kube-api-qps=9").0;
    let warnings = |text: &str| {
        let (path, text) = ("f".into(), text.into());
        flags
            .over(Some(&ConfigFile { path, text }))
            .unwrap()
            .warnings
    };
    assert_eq!(warnings("kubernetes.rate_limit.max_in_flight = 7"), []);
    let outranked = warnings("kubernetes.rate_limit.per_second = 7");
    assert!(outranked[0].message.contains("--kube-api-qps"));
}
