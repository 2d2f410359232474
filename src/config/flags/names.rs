//! Every flag of the Go controllers that drover knows.

use crate::api::Api;
use crate::api::cluster_api::{Infra, Provider};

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
    ("leader-election-namespace", "leader_election.namespace", CAPG),
    ("health-addr", "health.address", None),
    ("metrics-bind-address", "metrics.address", None),
    ("diagnostics-address", "metrics.address", CAPG),
    ("insecure-diagnostics", "metrics.insecure", CAPG),
    ("kube-api-qps", "kubernetes.rate_limit.per_second", None),
    ("kube-api-burst", "kubernetes.rate_limit.burst", None),
    ("machine-creation-timeout", "gardener.creation_timeout", GARDENER),
    ("machine-health-timeout", "gardener.health_timeout", GARDENER),
    ("machine-drain-timeout", "gardener.drain_timeout", GARDENER),
    ("machine-preserve-timeout", "gardener.preserve_timeout", GARDENER),
    ("machine-max-evict-retries", "gardener.max_evict_retries", GARDENER),
    ("machine-pv-detach-timeout", "gardener.pv_detach_timeout", GARDENER),
    ("machine-pv-reattach-timeout", "gardener.pv_reattach_timeout", GARDENER),
    ("machine-safety-apiserver-statuscheck-period", "gardener.api_check_period", GARDENER),
    ("machine-safety-apiserver-statuscheck-timeout", "gardener.api_check_timeout", GARDENER),
    ("machine-safety-orphan-vms-period", "orphans.period", GARDENER),
    ("node-conditions", "gardener.node_conditions", GARDENER),
    ("bootstrap-token-auth-extra-groups", "gardener.bootstrap_token_groups", GARDENER),
];

/// Those that `combine` reads, and those that mean nothing here.
const OTHERS: &[(&str, Option<Api>)] = &[
    ("control-kubeconfig", GARDENER),
    ("target-kubeconfig", GARDENER),
    ("port", GARDENER),
    ("address", GARDENER),
    ("concurrent-syncs", GARDENER),
    ("min-resync-period", GARDENER),
    ("machine-inplace-update-timeout", GARDENER),
    ("resource-exhausted-retry", GARDENER),
    ("watch-filter", CAPG),
    (Infra::CONCURRENCY_FLAG, CAPG),
    ("reconcile-timeout", CAPG),
    ("webhook-port", CAPG),
    ("logtostderr", OPENSHIFT),
    ("max-concurrent-reconciles", OPENSHIFT),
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
pub const SWITCHES: [&str; 4] = [
    "leader-elect",
    "logtostderr",
    "alsologtostderr",
    "insecure-diagnostics",
];

pub const OPENSHIFT: Option<Api> = Some(Api::Openshift);
pub const GARDENER: Option<Api> = Some(Api::Gardener);
pub const CAPG: Option<Api> = Some(Api::ClusterApi);

/// `None` if no Go controller has this flag.
pub fn api_of(flag: &str) -> Option<Option<Api>> {
    let keyed = KEYS.iter().map(|(name, _, api)| (*name, *api));
    keyed
        .chain(OTHERS.iter().copied())
        .find(|(name, _)| *name == flag)
        .map(|(_, api)| api)
}
