//! Stand-ins for the controllers around drover, so that manifests can be applied, scaled and
//! deleted as in a real cluster. Each looks at its caches and says what to write.

mod budgets;
mod cache;
mod cluster_api;
mod gardener;
mod openshift;
mod pods;
mod sets;

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{FutureExt, StreamExt, stream};
use kube::Client;
use kube::runtime::watcher;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use self::cache::{Kind, Watches, Write};
use self::pods::Workloads;
pub use self::sets::MAX_MACHINES;
use self::sets::{BATCH, Sets};
use crate::api::schema::{free_form, with};
use crate::sim::crds::custom_resource;
use crate::sim::fleet::{Api, Scenario};
use crate::sim::objects::text;
use crate::sim::progress::say;

const PERIOD: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(1);
/// Passes in a row. A write that merely lost a race is not worth a warning.
const FAILURES_TO_WARN: u64 = 3;
const IN_FLIGHT: usize = 16;
const CONTROLLER_MANAGER: &str = "kube-controller-manager";

/// The kinds that only a stand-in reads, or nothing does.
pub fn crds(api: Api) -> Vec<Value> {
    let kinds: &[Kind] = match api {
        Api::Openshift => &[],
        Api::Gardener => &gardener::KINDS,
        Api::ClusterApi => &cluster_api::KINDS,
    };
    let scale =
        json!({ "specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas" });
    let columns = [
        ("Desired", ".spec.replicas"),
        ("Current", ".status.replicas"),
        ("Ready", ".status.readyReplicas"),
    ];
    let columns =
        columns.map(|(name, at)| json!({ "name": name, "type": "integer", "jsonPath": at }));
    let of_sets = json!({
        "subresources": { "status": {}, "scale": scale },
        "additionalPrinterColumns": columns,
    });
    let define = |(api_version, kind): &Kind| {
        let (group, name) = api_version.split_once('/').unwrap_or_default();
        let mut version = json!({ "schema": { "openAPIV3Schema": free_form() } });
        if !kind.ends_with("Template") {
            version = with(version, of_sets.clone());
        }
        custom_resource(group, name, kind, version)
    };
    kinds.iter().map(define).collect()
}

/// They stop when the result is dropped.
pub fn start(scenario: Arc<Scenario>, client: Client) -> JoinSet<()> {
    let mut watches = Watches {
        client,
        changes: Arc::default(),
        tasks: JoinSet::new(),
    };
    let workloads = Workloads::watch(&mut watches);
    let (lease, machines): (_, StandIn) = match scenario.api {
        Api::Openshift => (CONTROLLER_MANAGER, Box::new(openshift::start(&mut watches))),
        Api::Gardener => (gardener::LEASE, Box::new(gardener::start(&mut watches))),
        Api::ClusterApi => {
            let core = cluster_api::start(&mut watches, scenario, workloads.clone());
            (cluster_api::LEASE, Box::new(core))
        }
    };
    let mut deployments = Sets::watch(&mut watches, &[pods::DEPLOYMENT]);
    let (budgets, kubelets) = (watches.whole(budgets::BUDGET), workloads.clone());
    let controller_manager = move || {
        let mut writes = deployments.keep(&workloads);
        writes.extend(budgets::count(
            &budgets,
            &workloads.pods.read(),
            &deployments,
        ));
        writes
    };
    let all: [(_, StandIn); 3] = [
        (Some(lease), machines),
        (Some(CONTROLLER_MANAGER), Box::new(controller_manager)),
        (None, Box::new(move || kubelets.run())),
    ];
    let runs = all.map(|(lease, stand_in)| run(&mut watches, lease, stand_in));
    // In one task, so that no two of them lock caches at once.
    watches.tasks.spawn(join_all(runs).map(drop));
    watches.tasks
}

type StandIn = Box<dyn FnMut() -> Vec<Write> + Send>;

/// Ends for good once the real controller has taken its `lease`: a stand-in that came back while
/// that restarts would not understand what it has made.
fn run(
    watches: &mut Watches,
    lease: Option<&'static str>,
    mut stand_in: StandIn,
) -> impl Future<Output = ()> + Send + use<> {
    let leases = lease.map(|name| {
        let only = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let is_held = |lease: &Value| !text(lease, "/spec/holderIdentity").is_empty();
        watches.start(("coordination.k8s.io/v1", "Lease"), only, is_held)
    });
    let changes = watches.changes.clone();
    async move {
        let (mut handled, mut failures) = (None, 0);
        loop {
            let count = changes.count();
            if count.is_none() || count == handled {
                sleep(PERIOD).await;
                continue;
            }
            let taken = leases.as_ref().and_then(|leases| {
                leases
                    .read()
                    .values()
                    .find(|it| it.data)
                    .map(|it| it.key.clone())
            });
            if let Some(lease) = taken {
                return say(format!(
                    "Lease {lease} is held, so its stand-in has stopped."
                ));
            }
            let (began, writes) = (Instant::now(), stand_in());
            // On a large fleet, looking is to take a small share of the time.
            let rest = match writes.len() < BATCH {
                true => PERIOD.max(began.elapsed() * 10),
                false => Duration::ZERO,
            };
            let outcomes: Vec<_> = stream::iter(writes)
                .buffer_unordered(IN_FLIGHT)
                .collect()
                .await;
            let error = outcomes.into_iter().find_map(Result::err).map(|it| it.0);
            failures = if error.is_some() { failures + 1 } else { 0 };
            if let (Some(error), FAILURES_TO_WARN) = (&error, failures) {
                tracing::warn!("{error}");
            }
            handled = count.filter(|_| error.is_none());
            sleep(if error.is_some() { RETRY } else { rest }).await;
        }
    }
}
