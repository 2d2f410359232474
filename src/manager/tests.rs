//! The actors, against a stand-in for the API server.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::setup::context;
use crate::api::{Input, Lister, Observed, Reconciler, Step};
use crate::config::Config;
use crate::engine::{Clouds, Engine};
use crate::k8s::{GateClosed, Informer, Lane, Update};
use crate::model::{Backoff, Object, ObjectKey, Place, Text, Time};
use crate::node::{Node, Pod};

const BACKOFF: Duration = Duration::from_millis(40);

thread_local! {
    /// The name, version and time of each step.
    static STEPS: RefCell<Vec<(Text, u64, Time)>> = RefCell::default();
}

fn steps_of(name: &str) -> Vec<(u64, Time)> {
    STEPS.with_borrow(|steps| {
        steps
            .iter()
            .filter(|step| step.0 == name)
            .map(|step| (step.1, step.2))
            .collect()
    })
}

#[derive(Default)]
struct Fragile;

impl Reconciler for Fragile {
    type Machine = Pod;

    fn step<W: Lister>(&mut self, _: Input, at: &Observed<'_, Pod, W>) -> Step {
        let meta = &at.machine.meta;
        STEPS.with_borrow_mut(|steps| steps.push((meta.key.name.clone(), meta.version, at.now)));
        assert!(
            meta.key.name != "fragile" || steps_of("fragile").len() > 2,
            "a planned panic"
        );
        Step::default()
    }

    fn stored_id(_: &Pod) -> Option<(Place, Text)> {
        None
    }
}

impl crate::api::FleetMember for Pod {}

fn object(name: &str, version: u64) -> String {
    json!({"metadata": {"name": name, "namespace": "n", "uid": name, "resourceVersion": version.to_string()}}).to_string()
}

fn edges() -> super::Edges {
    super::Edges::real(tokio::runtime::Handle::current()).unwrap()
}

#[test]
fn an_actor_that_panics_is_respawned_with_back_off_and_harms_no_other() {
    actix::System::new().block_on(async {
        let mut config = Config::default();
        config.policy.timeouts.retry = Backoff {
            min: BACKOFF,
            max: BACKOFF * 10,
        };
        let live = axum::Router::new().fallback(async || object("fragile", 7));
        let context = context(
            kube::Client::new(live, "n"),
            None,
            &config,
            Arc::default(),
            &edges(),
        );
        let clouds = Clouds::new(
            context.clone(),
            Arc::new(config),
            Box::new(|_| panic!("no cloud is needed")),
        );
        let engine =
            Engine::<Fragile>::start(context.clone(), clouds, Informer::new(), Informer::new());
        let put = |name, version| {
            engine.machines.apply(Update::Put(Arc::new(
                Pod::parse(&object(name, version)).unwrap(),
            )))
        };
        put("fragile", 1);
        put("sturdy", 5);
        engine.machines.apply(Update::Listed);
        let respawned = async {
            while steps_of("fragile").len() < 3 {
                tokio::time::sleep(BACKOFF / 4).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(30), respawned)
            .await
            .unwrap();
        put("sturdy", 6);
        tokio::time::sleep(BACKOFF).await;

        let fragile = steps_of("fragile");
        let versions = |steps: &[(u64, Time)]| steps.iter().map(|step| step.0).collect::<Vec<_>>();
        assert_eq!(
            versions(&fragile),
            [1, 7, 7],
            "a respawned actor reads the object live"
        );
        assert!(
            fragile[1].1 - fragile[0].1 >= BACKOFF && fragile[2].1 - fragile[1].1 >= BACKOFF * 2
        );
        assert_eq!(versions(&steps_of("sturdy")), [5, 6]);
        assert_eq!(
            (
                context.metrics.restarts.get(),
                context.metrics.machines.get()
            ),
            (2, 2)
        );
    });
}

#[test]
fn a_read_only_session_reads_and_asks_about_access_but_sends_no_change() {
    let io = tokio::runtime::Runtime::new().unwrap();
    let sent = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let log = sent.clone();
    let server = axum::Router::new().fallback(async move |method: http::Method| {
        log.lock().push(method);
        object("pod", 1)
    });
    let client = io.block_on(async { kube::Client::new(server, "n") });
    let work = async |session: super::ReadOnlySession| {
        let (cluster, lane) = (session.cluster(false), Lane::State);
        let key = ObjectKey::new("n", "pod");
        let pod: Pod = cluster.get(lane, &key).await.unwrap();
        cluster.allows(json!({})).await.unwrap();
        let patched = cluster.patch::<Pod>(lane, &key, false, &json!({})).await;
        assert!(patched.is_err());
        assert!(
            cluster
                .delete(lane, Pod::RESOURCE, &pod.meta)
                .await
                .is_err()
        );
    };
    super::ReadOnlySession::run(Config::default(), client, None, io.handle().clone(), work)
        .unwrap();
    assert_eq!(*sent.lock(), [http::Method::GET, http::Method::POST]);
}

#[test]
fn a_node_is_changed_only_through_node_sync() {
    actix::System::new().block_on(async {
        let sent = Arc::new(parking_lot::Mutex::new(Vec::new()));
        let log = sent.clone();
        let server = axum::Router::new().fallback(async move |method: http::Method| {
            log.lock().push(method);
            object("node", 2)
        });
        let config = Config::default();
        let context = context(
            kube::Client::new(server, "n"),
            None,
            &config,
            Arc::default(),
            &edges(),
        );
        let clouds = Clouds::new(
            context.clone(),
            Arc::new(config),
            Box::new(|_| panic!("no cloud is needed")),
        );
        let engine = Engine::<Fragile>::start(context, clouds, Informer::new(), Informer::new());
        let (cluster, lane) = (&engine.context.cluster, Lane::State);
        let key = ObjectKey::new("", "node");

        let mut node: Node = cluster.get(lane, &key).await.unwrap();
        node.meta.key = key.clone();
        let refused = Err(GateClosed::NotNodeSync.into());
        let patched = cluster.patch::<Node>(lane, &key, true, &json!({})).await;
        assert_eq!(patched.map(drop), refused);
        assert_eq!(
            cluster.delete(lane, Node::RESOURCE, &node.meta).await,
            refused
        );
        let patched = engine.patch_node::<Node>(cluster, lane, &key, json!({}));
        assert_eq!(patched.await.unwrap().meta.version, 2);
        engine.delete_node(cluster, lane, &node.meta).await.unwrap();
        assert_eq!(*sent.lock(), ["GET", "PATCH", "DELETE"]);
    });
}
