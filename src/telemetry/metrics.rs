//! drover's own metrics. Each is declared by one statement in `encode`, which reads a field.
//!
//! No label holds a Machine's name or an error's text, so the number of series follows the
//! accounts and sets in use, and not the fleet or its history.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, prometheus_text};
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, family::Family};
use prometheus_client::registry::Registry;
use smart_default::SmartDefault;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::access::Access;
use super::client_limit::ClientLimit;
use super::debug_endpoint::{DebugEndpoint, Question};
use super::health::Health;
use super::incumbents::Incumbents;
use super::page::{Labels, Page};
use crate::model::{Account, Action, Cloud, Held, Holds, ObjectKey, Text};

type Seconds = Counter<f64, AtomicU64>;
const NO_LIMIT: &str = "none";
const BATCH_BUCKETS: [f64; 8] = [1.0, 2.0, 5.0, 10.0, 25.0, 50.0, 100.0, 500.0];

#[derive(SmartDefault)]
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
    pub access: Arc<Access>,
    pub(super) debug_endpoint: Arc<DebugEndpoint>,
    pub incumbents: Incumbents,
    leader: Family<Labels<1>, Gauge>,
    foreign_holder: Family<Labels<1>, Gauge>,
    hold: Family<Labels<1>, Gauge>,
    /// By Machine UID, since when the outcome of a change has been unknown.
    unknown: Mutex<HashMap<Text, Instant>>,
    blocked: Family<Labels<1>, Gauge>,
    calls: Family<Labels<3>, Counter>,
    limited: Family<Labels<2>, Seconds>,
    #[default(Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 4.0, 9))))]
    waits: Family<Labels<2>, Histogram>,
    #[default(Family::new_with_constructor(|| Histogram::new(BATCH_BUCKETS)))]
    batches: Family<Labels<2>, Histogram>,
    requests: Family<[(&'static str, String); 2], Counter>,
    requests_limited: Seconds,
    client_limit: Mutex<ClientLimit>,
    scopes: Mutex<BTreeMap<u64, ScopeSample>>,
    sets: Mutex<Vec<SetSample>>,
}

impl Collector for Metrics {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let page = &mut Page { encoder, help: "" };
        page.help("1 on the replica that holds the Lease.")
            .kept("drover_leader", &self.leader)?;
        page.help("1 while something other than a drover holds the Lease.")
            .kept("drover_lease_foreign_holder", &self.foreign_holder)?;
        page.help("Watches that may be missing changes.")
            .kept("drover_watches_stale", &self.health.watches.gauges)?;
        page.help("0 while the config file cannot be reloaded.")
            .kept("drover_config_last_reload_successful", &self.config_loaded)?;
        page.help("1 for each hold that is on.")
            .kept("drover_hold", &self.hold)?;
        page.help("Machines that are watched. A standby counts them too.")
            .kept("drover_machines", &self.machines)?;
        page.help("Machines not yet checked against their cloud; on a standby, all.")
            .kept("drover_machines_unchecked", &self.unchecked)?;
        page.help("Machines that wait for something.")
            .kept("drover_machines_blocked", &self.blocked)?;
        page.help("Machines that the fleet brake is holding.")
            .kept("drover_brake_held_machines", &self.brake_held)?;
        page.help("VMs with a cluster's tags and no Machine, and second VMs of a Machine.")
            .kept("drover_orphan_vms", &self.orphans)?;
        let sets = self.sets.lock();
        let of_sets =
            |value: fn(&SetSample) -> usize| sets.iter().map(move |it| (it.labels(), value(it)));
        page.help(
            "Machines that differ from their MachineSet's template in a way that needs a new VM.",
        )
        .gauges(
            "drover_machineset_drifted_machines",
            of_sets(|it| it.drifted),
        )?;
        page.help("1 while a MachineSet's rolling update is stalled.")
            .gauges(
                "drover_machineset_rollout_stalled",
                of_sets(|it| it.is_stalled.into()),
            )?;
        drop(sets);
        page.help("What shadow mode has reported and would still do differently.")
            .kept("drover_shadow_differences", &self.shadow_differences)?;
        page.help("Events dropped because their queue was full.")
            .kept("drover_events_dropped", &self.events_dropped)?;
        page.help("Machine actors started again after a panic.")
            .kept("drover_actor_restarts", &self.restarts)?;
        page.help("Requests to the API server, but for watches, their listings and token reviews.")
            .kept("drover_kubernetes_requests", &self.requests)?;
        page.help("Time that drover's own limit held requests to the API server back.")
            .kept("drover_kubernetes_limited_seconds", &self.requests_limited)?;
        let binding = self.client_limit.lock().binding().unwrap_or(NO_LIMIT);
        page.help(
            "1 for the config key that is holding requests to the API server back, or `none`.",
        )
        .gauges(
            "drover_kubernetes_binding_limit",
            [([("limit", binding)], 1_i64)],
        )?;
        let oldest = self.unknown.lock().values().min().map(Instant::elapsed);
        let oldest = ConstGauge::new(oldest.unwrap_or_default().as_secs_f64());
        page.help("Age of the oldest change whose outcome is still unknown.")
            .kept("drover_oldest_unknown_outcome_seconds", &oldest)?;
        page.help("HTTP calls. The outcome is `ok` or an error class, such as `throttled`.")
            .kept("drover_cloud_calls", &self.calls)?;
        page.help("Time that `all`, an action, `in_flight` or `throttled` held calls back.")
            .kept("drover_cloud_limited_seconds", &self.limited)?;
        page.help("How long a call's oldest request waited.")
            .kept("drover_cloud_queue_wait_seconds", &self.waits)?;
        page.help("Requests served by one call.")
            .kept("drover_cloud_batch_size", &self.batches)?;

        // Scopes of one account share their series, which shows their sum or the worst of them.
        let scopes = self.scopes.lock();
        let worst = |age: fn(&ScopeSample) -> Option<Duration>| {
            let of = |scope: &ScopeSample| Some((scope.labels(), age(scope)?.as_secs_f64()));
            let ages = scopes.values().filter_map(of).into_grouping_map();
            ages.max_by(|_, one, other| one.total_cmp(other))
        };
        let (queued, swept) = (worst(|it| Some(it.oldest_queued)), worst(|it| it.sweep_age));
        let mut depths = HashMap::<_, usize>::new();
        let (mut configured, mut current) = (HashMap::new(), HashMap::new());
        let (mut binding, mut remaining) = (HashMap::new(), HashMap::new());
        for scope in scopes.values() {
            binding.insert(scope.labels(), scope.binding.as_deref().unwrap_or(NO_LIMIT));
            remaining.extend(scope.seconds_to_empty.map(|it| (scope.labels(), it)));
            let labels = |action| (scope.labels(), [("action", action)]);
            for &(action, depth) in &scope.depths {
                *depths.entry(labels(action)).or_default() += depth;
            }
            configured.extend(scope.rates.iter().map(|it| (labels(it.0), it.1)));
            current.extend(scope.rates.iter().map(|it| (labels(it.0), it.2)));
        }
        page.help("Requests that wait for a call. The action is create or delete where those take several calls.")
            .gauges("drover_cloud_queue_depth", depths)?;
        page.help("Age of the oldest request that waits for a call.")
            .gauges("drover_cloud_oldest_queued_seconds", queued)?;
        page.help("Estimated time until the requests that wait now have been sent.")
            .gauges("drover_cloud_queue_remaining_seconds", remaining)?;
        let binding = binding.into_iter();
        let binding = binding.map(|(labels, limit)| ((labels, [("limit", plain(limit))]), 1_i64));
        page.help("1 for the config key that is holding calls back, or `throttled` or `none`.")
            .gauges("drover_cloud_binding_limit", binding)?;
        page.help("Time since the last complete listing of VMs.")
            .gauges("drover_cloud_sweep_age_seconds", swept)?;
        page.help("Calls a second that the config allows. The action `all` is the overall limit.")
            .gauges("drover_cloud_rate_configured", configured)?;
        page.help("Calls a second allowed now: fewer than configured while the cloud throttles.")
            .gauges("drover_cloud_rate_current", current)?;
        drop(scopes);
        self.incumbents.write(page)
    }
}

impl Metrics {
    pub fn open_debug_endpoint(&self) -> mpsc::Receiver<Question> {
        self.debug_endpoint.open()
    }

    pub fn blocked_changed(&self, from: Option<&'static str>, to: Option<&'static str>) {
        let gauge = |reason| self.blocked.get_or_create(&[("reason", reason)]);
        from.inspect(|reason| _ = gauge(*reason).dec());
        to.inspect(|reason| _ = gauge(*reason).inc());
    }

    pub fn lease(&self, name: &'static str, ours: bool, foreign: bool) {
        for (family, on) in [(&self.leader, ours), (&self.foreign_holder, foreign)] {
            family.get_or_create(&[("lease", name)]).set(on.into());
        }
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
        let cloud = cloud.name();
        let labels = [("cloud", cloud), ("action", action), ("outcome", outcome)];
        self.calls.get_or_create(&labels).inc();
    }

    pub fn cloud_batch(&self, cloud: Cloud, action: Action, size: usize, waited: Duration) {
        let labels = [("cloud", cloud.name()), ("action", action)];
        self.batches.get_or_create(&labels).observe(size as f64);
        (self.waits.get_or_create(&labels)).observe(waited.as_secs_f64());
    }

    pub fn cloud_limited(&self, cloud: Cloud, limit: &'static str, held: Duration) {
        let labels = [("cloud", cloud.name()), ("limit", limit)];
        (self.limited.get_or_create(&labels)).inc_by(held.as_secs_f64());
    }

    pub fn kubernetes_request(&self, method: &str, outcome: &str, held: Held) {
        let labels = [("method", method.into()), ("outcome", outcome.into())];
        self.requests.get_or_create(&labels).inc();
        self.requests_limited.inc_by(held.by_rate.as_secs_f64());
        self.client_limit.lock().note(held);
    }

    /// Replaces what one scope last said. With `None` its series go.
    pub fn sample_scope(&self, scope: u64, sample: Option<ScopeSample>) {
        match sample {
            Some(sample) => self.scopes.lock().insert(scope, sample),
            None => self.scopes.lock().remove(&scope),
        };
    }

    /// Replaces what was last said of all sets.
    pub fn sample_sets(&self, samples: Vec<SetSample>) {
        *self.sets.lock() = samples;
    }

    pub fn render(self: &Arc<Self>) -> String {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self.clone()));
        // Writing to a string cannot fail.
        let _ = prometheus_text::encode(&mut text, &registry);
        text
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Metrics")
    }
}

pub struct SetSample {
    pub key: ObjectKey,
    pub drifted: usize,
    pub is_stalled: bool,
}

impl SetSample {
    fn labels(&self) -> [(&'static str, String); 2] {
        [
            ("namespace", plain(&self.key.namespace)),
            ("name", plain(&self.key.name)),
        ]
    }
}

/// The state of one scope's queues and limiter.
pub struct ScopeSample {
    pub cloud: Cloud,
    pub account: Account,
    pub depths: Vec<(Action, usize)>,
    /// Configured and current.
    pub rates: Vec<(Action, f64, f64)>,
    /// This and the next are of the whole account in its region.
    pub binding: Option<String>,
    pub seconds_to_empty: Option<f64>,
    pub oldest_queued: Duration,
    pub sweep_age: Option<Duration>,
}

impl ScopeSample {
    fn labels(&self) -> [(&'static str, String); 3] {
        [
            ("cloud", self.cloud.name().into()),
            ("account", plain(&self.account.id)),
            ("region", plain(&self.account.region)),
        ]
    }
}

/// Safe as the value of a label.
fn plain(text: &str) -> String {
    text.replace(|it: char| it.is_control() || "\"\\".contains(it), "_")
}
