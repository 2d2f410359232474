//! The Go controllers that drover can stand in for: their defaults, and every flag that it knows.

use crate::api::Api;
use crate::api::cluster_api::{Infra, Provider};

pub struct Controller {
    pub api: Api,
    /// The name of its program, if that gives it away.
    pub program: Option<&'static str>,
    /// In TOML.
    pub defaults: &'static [&'static str],
    /// Flags that mean something to it alone, and their keys.
    pub keys: &'static [(&'static str, &'static str)],
}

/// What scrapes these controllers, or `--metrics-bind-address`, sends no token.
pub const PLAIN_METRICS: &str = "metrics.insecure = true";

/// OpenShift's is last, as the others take klog's flags too, which otherwise point to it.
pub const CONTROLLERS: [Controller; 3] = [
    Controller {
        api: Api::Gardener,
        program: None,
        defaults: &[
            "api = 'gardener'",
            "metrics.address = ':10259'",
            PLAIN_METRICS,
            // The sidecar deletes every VM with a class's tags and no Machine.
            "gardener.orphans.delete = true",
            "orphans.min_age = '0s'",
        ],
        keys: &[],
    },
    Controller {
        api: Api::ClusterApi,
        program: Some("manager"),
        defaults: &[
            "api = 'cluster-api'",
            "health.address = ':9440'",
            "metrics.address = ':8443'",
        ],
        keys: &[],
    },
    Controller {
        api: Api::Openshift,
        program: Some("machine-controller-manager"),
        defaults: &[
            "api = 'openshift'",
            "health.address = ':9440'",
            "metrics.address = ':8081'",
            PLAIN_METRICS,
            // The operator runs the other three jobs in containers beside this one.
            "controllers = { node-link = false, machine-set = false, health-check = false }",
            OPENSHIFT_LEASES,
        ],
        keys: &[],
    },
];

/// They outlive a minute without the API server.
const OPENSHIFT_LEASES: &str = "leader_election.lease_duration = '137s'
leader_election.renew_deadline = '107s'
leader_election.retry_period = '26s'";

pub const MACHINE_SET_CONTROLLER: &str = "machineset-controller";

/// The containers beside OpenShift's provider. Only their names tell them apart, and all four share
/// one network.
pub const COMPANIONS: [Controller; 3] = [
    Controller {
        api: Api::Openshift,
        program: Some(MACHINE_SET_CONTROLLER),
        defaults: &[
            "api = 'openshift'",
            "health.address = ':9441'",
            "metrics.address = ':8082'",
            PLAIN_METRICS,
            "webhooks = { address = ':8443', cert_dir = '/etc/machine-api-operator/tls' }",
            "controllers = { machine = false, node-link = false, health-check = false }",
            OPENSHIFT_LEASES,
        ],
        keys: &[
            ("webhook-port", "webhooks.address"),
            ("webhook-cert-dir", "webhooks.cert_dir"),
            ("tls-min-version", "webhooks.tls_min_version"),
            ("tls-cipher-suites", "webhooks.tls_cipher_suites"),
        ],
    },
    Controller {
        api: Api::Openshift,
        program: Some("nodelink-controller"),
        defaults: &[
            "api = 'openshift'",
            // It is given no port, and the usual one is the provider's.
            "metrics.address = '127.0.0.1:0'",
            "controllers = { machine = false, machine-set = false, health-check = false }",
            OPENSHIFT_LEASES,
        ],
        keys: &[],
    },
    Controller {
        api: Api::Openshift,
        program: Some("machine-healthcheck"),
        defaults: &[
            "api = 'openshift'",
            "health.address = ':9442'",
            "metrics.address = ':8083'",
            PLAIN_METRICS,
            "controllers = { machine = false, node-link = false, machine-set = false }",
            OPENSHIFT_LEASES,
        ],
        keys: &[],
    },
];

/// Flags that are a key under another name, and the API that each gives away. A rate comes before
/// its burst, which it resets.
#[rustfmt::skip]
pub const KEYS: &[(&str, &str, Option<Api>)] = &[
    ("namespace", "namespace", None),
    ("leader-elect", "leader_election.enabled", None),
    ("leader-elect-lease-duration", "leader_election.lease_duration", None),
    ("leader-elect-renew-deadline", "leader_election.renew_deadline", None),
    ("leader-elect-retry-period", "leader_election.retry_period", None),
    ("leader-elect-resource-namespace", "leader_election.namespace", None),
    ("leader-election-namespace", "leader_election.namespace", CLUSTER_API),
    ("health-addr", "health.address", None),
    ("metrics-bind-address", "metrics.address", None),
    ("diagnostics-address", "metrics.address", CLUSTER_API),
    ("insecure-diagnostics", "metrics.insecure", CLUSTER_API),
    ("kube-api-qps", "kubernetes.rate_limit.per_second", None),
    ("kube-api-burst", "kubernetes.rate_limit.burst", None),
    ("machine-creation-timeout", "gardener.creation_timeout", GARDENER),
    ("machine-health-timeout", "gardener.health_timeout", GARDENER),
    ("machine-drain-timeout", "gardener.drain_timeout", GARDENER),
    ("machine-preserve-timeout", "gardener.preserve_timeout", GARDENER),
    ("machine-inplace-update-timeout", "gardener.in_place_update_timeout", GARDENER),
    ("machine-max-evict-retries", "gardener.max_evict_retries", GARDENER),
    ("machine-pv-detach-timeout", "gardener.pv_detach_timeout", GARDENER),
    ("machine-pv-reattach-timeout", "gardener.pv_reattach_timeout", GARDENER),
    ("machine-safety-apiserver-statuscheck-period", "gardener.api_check_period", GARDENER),
    ("machine-safety-apiserver-statuscheck-timeout", "gardener.api_check_timeout", GARDENER),
    ("machine-safety-orphan-vms-period", "orphans.period", GARDENER),
    ("node-conditions", "gardener.node_conditions", GARDENER),
    ("bootstrap-token-auth-extra-groups", "gardener.bootstrap_token_groups", GARDENER),
    ("control-kubeconfig", "gardener.control_kubeconfig", GARDENER),
    ("target-kubeconfig", "gardener.target_kubeconfig", GARDENER),
    ("address and --port", "metrics.address", GARDENER),
    ("watch-filter", "act_on", CLUSTER_API),
];

/// The two that are joined into one above, and those that mean nothing here.
pub const OTHERS: &[(&str, Option<Api>)] = &[
    ("port", GARDENER),
    ("address", GARDENER),
    ("concurrent-syncs", GARDENER),
    ("min-resync-period", GARDENER),
    ("resource-exhausted-retry", GARDENER),
    (Infra::CONCURRENCY_FLAG, CLUSTER_API),
    ("reconcile-timeout", CLUSTER_API),
    ("webhook-port", CLUSTER_API),
    ("logtostderr", OPENSHIFT),
    ("max-concurrent-reconciles", OPENSHIFT),
    ("enable-pprof", OPENSHIFT),
    ("pprof-bind-address", OPENSHIFT),
    ("feature-gates", None),
    ("sync-period", None),
    ("leader-elect-resource-lock", None),
    ("alsologtostderr", None),
    ("stderrthreshold", None),
    ("vmodule", None),
    ("v", None),
];

/// To ignore one would be to change a cluster that was not meant to be changed.
pub const NEVER_IGNORED: [&str; 3] = ["context", "master", "dry-run"];

/// They take a value only after `=`.
pub const SWITCHES: [&str; 6] = [
    "leader-elect",
    "enable-pprof",
    "webhook-enabled",
    "logtostderr",
    "alsologtostderr",
    "insecure-diagnostics",
];

pub const OPENSHIFT: Option<Api> = Some(Api::Openshift);
pub const GARDENER: Option<Api> = Some(Api::Gardener);
pub const CLUSTER_API: Option<Api> = Some(Api::ClusterApi);

/// `None` if no Go controller has this flag.
pub fn api_of(flag: &str) -> Option<Option<Api>> {
    let keyed = KEYS.iter().map(|(name, _, api)| (*name, *api));
    let mut all = keyed.chain(OTHERS.iter().copied());
    all.find_map(|(name, api)| (name == flag).then_some(api))
}
