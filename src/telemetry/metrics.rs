//! drover's metrics. No label holds a Machine's name or an error's text, so the number of series
//! follows the accounts in use and not the fleet or its history.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use tokio::time::Instant;

use super::Health;
use super::incumbents::Incumbents;
use crate::model::{Account, Action, Cloud, Holds, Text};

type Labels<const N: usize> = [(&'static str, &'static str); N];
type ScopeLabels = [(&'static str, String); 3];
type AccountLabels = [(&'static str, String); 4];
type Seconds = Counter<f64, AtomicU64>;
type Rate = Gauge<f64, AtomicU64>;
type Histograms = Family<Labels<2>, Histogram, fn() -> Histogram>;

/// The state of one scope's queues and limiter.
pub struct ScopeSample {
    pub cloud: Cloud,
    pub account: Account,
    pub depths: Vec<(Action, usize)>,
    /// Configured and current.
    pub rates: Vec<(Action, f64, f64)>,
    pub oldest_queued: Duration,
    pub sweep_age: Option<Duration>,
}

pub struct Metrics {
    pub machines: Gauge,
    pub unchecked: Gauge,
    pub restarts: Counter,
    pub brake_held: Gauge,
    pub orphans: Gauge,
    pub events_dropped: Counter,
    pub shadow_differences: Gauge,
    pub config_loaded: Gauge,
    pub health: Health,
    pub access: super::access::Access,
    pub desk: super::debug_endpoint::Desk,
    pub incumbents: Incumbents,
    leader: Family<Labels<1>, Gauge>,
    foreign_holder: Family<Labels<1>, Gauge>,
    hold: Family<Labels<1>, Gauge>,
    oldest_queued: Family<ScopeLabels, Rate>,
    sweep_age: Family<ScopeLabels, Rate>,
    oldest_unknown: Rate,
    /// By Machine UID, since when the outcome of a change has been unknown.
    unknown: Mutex<HashMap<Text, Instant>>,
    blocked: Family<Labels<1>, Gauge>,
    calls: Family<Labels<3>, Counter>,
    limited: Family<Labels<2>, Seconds>,
    waits: Histograms,
    batches: Histograms,
    depth: Family<AccountLabels, Gauge>,
    configured: Family<AccountLabels, Rate>,
    current: Family<AccountLabels, Rate>,
    requests: Family<[(&'static str, String); 2], Counter>,
    requests_limited: Seconds,
    scopes: Mutex<HashMap<u64, ScopeSample>>,
    registry: Registry,
}

impl Default for Metrics {
    fn default() -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        fn new<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            add(registry, name, help, M::default())
        }
        let (mut registry, incumbents) = (Registry::default(), Incumbents::default());
        registry.register_collector(Box::new(incumbents.clone()));
        let r = registry.sub_registry_with_prefix("drover");
        let waits =
            Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 4.0, 9)));
        let batches = Histograms::new_with_constructor(|| {
            Histogram::new([1.0, 2.0, 5.0, 10.0, 25.0, 50.0, 100.0, 500.0])
        });
        let config_loaded: Gauge = new(
            r,
            "config_last_reload_successful",
            "Whether the config file was valid when it was last read",
        );
        config_loaded.set(1);
        let health = Health::default();
        let stale = health.watches.gauges.clone();
        r.register(
            "watches_stale",
            "Watches that may be missing changes",
            stale,
        );
        Self {
            machines: new(r, "machines", "Machines that have an actor"),
            unchecked: new(
                r,
                "machines_unchecked",
                "Machines not yet checked against their cloud",
            ),
            blocked: new(
                r,
                "machines_blocked",
                "Machines that wait for something, by reason",
            ),
            restarts: new(
                r,
                "actor_restarts",
                "Machine actors respawned after a panic",
            ),
            brake_held: new(
                r,
                "brake_held_machines",
                "Machines that the fleet brake is holding",
            ),
            orphans: new(
                r,
                "orphan_vms",
                "VMs with a cluster's tags that no Machine uses",
            ),
            events_dropped: new(
                r,
                "events_dropped",
                "Events dropped because their queue was full",
            ),
            shadow_differences: new(
                r,
                "shadow_differences",
                "What shadow mode has reported and would still do differently",
            ),
            config_loaded,
            health,
            access: Default::default(),
            desk: Default::default(),
            incumbents,
            leader: new(r, "leader", "Whether this process holds the Lease"),
            foreign_holder: new(
                r,
                "lease_foreign_holder",
                "Whether something other than a drover holds the Lease",
            ),
            hold: new(r, "hold", "Whether an operator has put this on hold"),
            oldest_queued: new(
                r,
                "cloud_oldest_queued_seconds",
                "Age of the oldest request that waits for a call",
            ),
            sweep_age: new(
                r,
                "cloud_sweep_age_seconds",
                "Time since the last complete listing of VMs",
            ),
            oldest_unknown: new(
                r,
                "oldest_unknown_outcome_seconds",
                "Age of the oldest change whose outcome is still unknown",
            ),
            unknown: Mutex::default(),
            calls: new(r, "cloud_calls", "HTTP calls to the cloud"),
            limited: new(
                r,
                "cloud_limited_seconds",
                "Time that a limit held calls back",
            ),
            waits: add(
                r,
                "cloud_queue_wait_seconds",
                "Time from a batch's oldest request to its call",
                waits,
            ),
            batches: add(
                r,
                "cloud_batch_size",
                "Requests served by one call",
                batches,
            ),
            depth: new(r, "cloud_queue_depth", "Requests waiting for a call"),
            configured: new(
                r,
                "cloud_rate_configured",
                "Calls a second that the config allows",
            ),
            current: new(
                r,
                "cloud_rate_current",
                "Calls a second allowed now, after throttling",
            ),
            requests: new(
                r,
                "kubernetes_requests",
                "Requests to the API server, watches aside",
            ),
            requests_limited: new(
                r,
                "kubernetes_limited_seconds",
                "Time that the rate limit held requests back",
            ),
            scopes: Mutex::default(),
            registry,
        }
    }
}

impl Metrics {
    pub fn blocked_changed(&self, from: Option<&'static str>, to: Option<&'static str>) {
        for (reason, change) in [(from, -1), (to, 1)] {
            if let Some(reason) = reason {
                self.blocked
                    .get_or_create(&[("reason", reason)])
                    .inc_by(change);
            }
        }
    }

    pub fn lease(&self, name: &'static str, ours: bool, foreign: bool) {
        let labels = [("lease", name)];
        self.leader.get_or_create(&labels).set(ours.into());
        self.foreign_holder
            .get_or_create(&labels)
            .set(foreign.into());
    }

    pub fn holds(&self, holds: Holds) {
        for (what, on) in holds.each() {
            self.hold.get_or_create(&[("what", what)]).set(on.into());
        }
    }

    pub fn outcome_unknown(&self, uid: &Text, is_unknown: bool) {
        let mut unknown = self.unknown.lock();
        if is_unknown {
            unknown.entry(uid.clone()).or_insert_with(Instant::now);
        } else {
            unknown.remove(uid);
        }
    }

    pub fn cloud_call(&self, cloud: Cloud, action: Action, outcome: &'static str) {
        self.calls
            .get_or_create(&[
                ("cloud", cloud.name()),
                ("action", action),
                ("outcome", outcome),
            ])
            .inc();
    }

    pub fn cloud_batch(&self, cloud: Cloud, action: Action, size: usize, waited: Duration) {
        let labels = [("cloud", cloud.name()), ("action", action)];
        self.batches.get_or_create(&labels).observe(size as f64);
        self.waits
            .get_or_create(&labels)
            .observe(waited.as_secs_f64());
    }

    pub fn cloud_limited(&self, cloud: Cloud, limit: &'static str, held: Duration) {
        self.limited
            .get_or_create(&[("cloud", cloud.name()), ("limit", limit)])
            .inc_by(held.as_secs_f64());
    }

    pub fn kubernetes_request(&self, method: &str, outcome: &str, held: Duration) {
        self.requests
            .get_or_create(&[
                ("method", method.to_owned()),
                ("outcome", outcome.to_owned()),
            ])
            .inc();
        self.requests_limited.inc_by(held.as_secs_f64());
    }

    /// Replaces what one scope last said. With `None` its series go.
    pub fn sample_scope(&self, scope: u64, sample: Option<ScopeSample>) {
        let mut scopes = self.scopes.lock();
        match sample {
            Some(sample) => scopes.insert(scope, sample),
            None => scopes.remove(&scope),
        };
    }

    pub fn render(&self) -> String {
        let scopes = self.scopes.lock();
        self.depth.clear();
        self.configured.clear();
        self.current.clear();
        self.oldest_queued.clear();
        self.sweep_age.clear();
        let oldest = self.unknown.lock().values().min().map(Instant::elapsed);
        self.oldest_unknown
            .set(oldest.unwrap_or_default().as_secs_f64());
        for ScopeSample {
            cloud,
            account,
            depths,
            rates,
            oldest_queued,
            sweep_age,
        } in scopes.values()
        {
            let plain = |value: &str| {
                value.replace(|each: char| each.is_control() || "\"\\".contains(each), "_")
            };
            let scope = [
                ("cloud", cloud.name().to_owned()),
                ("account", plain(&account.id)),
                ("region", plain(&account.region)),
            ];
            let labels = |action: &str| {
                let [cloud, account, region] = scope.clone();
                [cloud, account, region, ("action", action.to_owned())]
            };
            // Scopes of one account share their series, which shows the worst of them.
            for (family, age) in [
                (&self.oldest_queued, Some(*oldest_queued)),
                (&self.sweep_age, *sweep_age),
            ] {
                if let Some(age) = age {
                    let gauge = family.get_or_create(&scope);
                    gauge.set(gauge.get().max(age.as_secs_f64()));
                }
            }
            for (action, depth) in depths {
                self.depth
                    .get_or_create(&labels(action))
                    .inc_by(i64::try_from(*depth).unwrap_or(i64::MAX));
            }
            for (action, configured, current) in rates {
                self.configured
                    .get_or_create(&labels(action))
                    .set(*configured);
                self.current.get_or_create(&labels(action)).set(*current);
            }
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::prometheus_text::encode(&mut text, &self.registry);
        text
    }
}
