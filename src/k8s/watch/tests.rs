//! A watch against an API server on loopback that goes wrong as it is told.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::json;

use super::*;
use crate::k8s::{Gate, Lane};
use crate::model::{HashMap, RateLimit};
use crate::node::Node;

const PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    AllRefused,
    WatchRefused,
    WatchHangs,
    WatchIsCut,
    VersionTooLarge,
    /// A Node is added, and watches say nothing of it.
    EventLost,
    Restored,
    /// The next watch ends early, after one event.
    Burst,
    /// What follows that.
    Ahead,
    Overloaded,
    Budget,
}

#[derive(Default)]
struct Server {
    fault: Fault,
    requests: Vec<(Instant, HashMap<String, String>)>,
}

type Shared = Arc<Mutex<Server>>;

async fn answer(
    State(server): State<Shared>,
    Query(query): Query<HashMap<String, String>>,
) -> Response {
    let is_watch = query.contains_key("watch");
    server.lock().requests.push((Instant::now(), query));
    let fault = server.lock().fault;
    let node =
        |name: &str| json!({"metadata": {"name": name, "uid": name, "resourceVersion": "5"}});
    let list =
        |version: &str, items| json!({"metadata": {"resourceVersion": version}, "items": items});
    let busy = |wait, body: String| {
        (StatusCode::TOO_MANY_REQUESTS, [("retry-after", wait)], body).into_response()
    };
    let text = match (fault, is_watch) {
        (Fault::AllRefused, _) | (Fault::WatchRefused, true) => {
            return StatusCode::FORBIDDEN.into_response();
        }
        (Fault::Overloaded, _) => return busy("2", "Too many requests".into()),
        (Fault::Budget, _) => {
            let causes = json!([{"reason": "DisruptionBudget", "message": "budget"}]);
            return busy("60", json!({"details": {"causes": causes}}).to_string());
        }
        (Fault::Burst, true) => {
            server.lock().fault = Fault::Ahead;
            let object = json!({"metadata": {"name": "a", "uid": "a", "resourceVersion": "11"}});
            json!({"type": "MODIFIED", "object": object}).to_string()
        }
        (Fault::Ahead, false) => list("11", vec![node("a")]).to_string(),
        (Fault::WatchIsCut, true) => String::new(),
        (Fault::VersionTooLarge, true) => {
            json!({"type": "ERROR", "object": {"code": 504, "message": "Too large"}}).to_string()
        }
        (_, true) => {
            let end = futures::stream::once(async move {
                sleep(PERIOD * if fault == Fault::WatchHangs { 1000 } else { 1 }).await;
                io::Result::Ok("")
            });
            return Body::from_stream(end).into_response();
        }
        (Fault::EventLost, _) => list("20", vec![node("a"), node("b")]).to_string(),
        (Fault::Restored, _) => list("7", vec![node("a")]).to_string(),
        _ => list("10", vec![node("a")]).to_string(),
    };
    text.into_response()
}

struct Rig {
    server: Shared,
    cluster: Client,
    wanted: watch::Sender<Time>,
    updates: mpsc::Receiver<Update<Node>>,
}

impl Rig {
    /// Returns once the watch is current.
    async fn start() -> Self {
        let mut rig = Self::launch(None, Fault::None).await;
        rig.until(|update| matches!(update, Update::Current)).await;
        rig
    }

    async fn launch(only: Option<Named>, fault: Fault) -> Self {
        crate::cloud::http::install_crypto();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = Shared::default();
        server.lock().fault = fault;
        let routes = Router::new().fallback(answer).with_state(server.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        let mut config = kube::Config::new(url.parse().unwrap());
        config.default_retry = false;
        let rate = RateLimit {
            per_second: 100.0,
            burst: 100,
        };
        let (client, observer) = (config.try_into().unwrap(), Box::new(|_: &str, _, _| ()));
        let (gate, io) = (Gate::default(), crate::system::Pool::current());
        let cluster = Client::new(client, (rate, 8), PERIOD * 30, gate, io, observer);
        let (wanted, (sender, updates)) = (watch::Sender::default(), mpsc::channel(64));
        let watch = Watch {
            only,
            resource: <crate::node::Node as Object>::RESOURCE,
            cluster: cluster.apart(),
            namespace: Text::default(),
            period: PERIOD,
            clock: Box::new(now),
            wanted: wanted.subscribe(),
            updates: sender,
        };
        tokio::spawn(watch.run());
        Self {
            server,
            cluster,
            wanted,
            updates,
        }
    }

    /// Returns the updates that came before.
    async fn until(&mut self, is_it: impl Fn(&Update<Node>) -> bool) -> Vec<Update<Node>> {
        let (mut before, deadline) = (Vec::new(), Instant::now() + Duration::from_secs(60));
        loop {
            let update = timeout_at(deadline, self.updates.recv()).await;
            match update.expect("it never came").unwrap() {
                update if is_it(&update) => return before,
                update => before.push(update),
            }
        }
    }

    /// No update comes until so many more watches have been opened.
    async fn stays_quiet(&mut self, periods: usize) {
        let watches = || {
            let server = self.server.lock();
            let queries = server.requests.iter().map(|(_, query)| query);
            queries.filter(|it| it.contains_key("watch")).count()
        };
        let (end, deadline) = (
            watches() + periods,
            Instant::now() + Duration::from_secs(60),
        );
        while watches() <= end {
            assert!(Instant::now() < deadline, "the watches have stopped");
            sleep(PERIOD / 10).await;
        }
        assert!(self.updates.is_empty());
    }

    /// Those that are whole.
    fn listings(&self) -> Vec<Instant> {
        let server = self.server.lock();
        let all = server.requests.iter().filter(|(_, query)| {
            query.get("limit").is_some_and(|limit| limit != "1")
                && !query.contains_key("resourceVersion")
        });
        all.map(|(at, _)| *at).collect()
    }
}

fn now() -> Time {
    jiff::Timestamp::now().into()
}

#[tokio::test]
async fn each_way_of_missing_changes_is_reported_and_mended_by_a_listing() {
    use Fault::*;
    let faults = [
        AllRefused,
        WatchRefused,
        WatchHangs,
        WatchIsCut,
        VersionTooLarge,
        EventLost,
        Restored,
    ];
    futures::future::join_all(faults.map(async |fault| {
        let mut rig = Rig::start().await;
        rig.server.lock().fault = fault;
        rig.until(|update| matches!(update, Update::Stale)).await;
        rig.server.lock().fault = None;
        let before = rig.until(|update| matches!(update, Update::Current)).await;
        assert!(matches!(before.last(), Some(Update::Listed)), "{fault:?}");
    }))
    .await;
}

#[tokio::test]
async fn a_quiet_watch_is_never_stale_and_lists_nothing_again() {
    let mut rig = Rig::start().await;
    rig.stays_quiet(2 * PERIODS_PER_SAMPLE as usize).await;
    assert_eq!(rig.listings().len(), 1);
}

#[tokio::test]
async fn a_watch_that_is_ended_in_a_burst_goes_on_where_it_was() {
    let mut rig = Rig::start().await;
    rig.server.lock().fault = Fault::Burst;
    rig.until(|update| matches!(update, Update::Put(_))).await;
    rig.stays_quiet(0).await;
    assert_eq!(
        rig.server.lock().requests.last().unwrap().1["resourceVersion"],
        "11"
    );
}

#[tokio::test]
async fn a_watch_that_stays_late_stays_stale() {
    let mut rig = Rig::start().await;
    rig.server.lock().fault = Fault::WatchHangs;
    rig.until(|update| matches!(update, Update::Stale)).await;
    let between = rig.until(|update| matches!(update, Update::Stale)).await;
    assert!(matches!(between.last(), Some(Update::Listed)));
}

#[tokio::test]
async fn one_spaced_listing_serves_all_who_ask_even_if_watches_are_refused() {
    for fault in [Fault::None, Fault::WatchRefused] {
        let mut rig = Rig::start().await;
        rig.server.lock().fault = fault;
        for _ in 0..2 {
            let asked = Vec::from_iter((0..100).map(|_| now()));
            asked
                .iter()
                .for_each(|since| _ = rig.wanted.send_replace(*since));
            rig.until(|update| matches!(update, Update::Listing(began) if *began >= asked[99]))
                .await;
            rig.until(|update| matches!(update, Update::Listed)).await;
        }
        let listings = rig.listings();
        assert_eq!(listings.len(), 3, "{fault:?}");
        assert!(
            listings
                .windows(2)
                .all(|pair| pair[1] - pair[0] >= MIN_PAUSE)
        );
    }
}

#[tokio::test]
async fn retry_after_holds_back_listings_and_work_unless_a_budget_sent_it() {
    let mut rig = Rig::start().await;
    rig.server.lock().fault = Fault::Overloaded;
    for _ in 0..2 {
        rig.until(|update| matches!(update, Update::ListingFailed(_)))
            .await;
    }
    let listings = rig.listings();
    assert!(listings[2] - listings[1] >= Duration::from_secs(2));

    let (pods, body) = (
        rig.cluster.api_named(Lane::State, "v1", "pods", "n"),
        json!({}),
    );
    let send = async || pods.evict("p", &body).await;
    let began = Instant::now();
    send().await.unwrap_err();
    rig.server.lock().fault = Fault::Budget;
    assert_eq!(send().await, Err(KubeError::Refused("budget".into())));
    assert!(began.elapsed() >= Duration::from_secs(2));
    let next = tokio::time::timeout(Duration::from_secs(50), send()).await;
    assert!(next.is_ok());
}

#[tokio::test]
async fn a_failed_read_of_an_unwatched_object_does_not_wait_behind_routine_polls() {
    let budget = Arc::new(Budget::default());
    std::iter::from_fn(|| budget.try_watch()).for_each(|place| place.forget());
    for budget in vec![budget.clone(); 3000] {
        tokio::spawn(async move { budget.await_poll(Duration::ZERO).await });
    }
    let name = "a".into();
    let mut rig = Rig::launch(Some(Named { name, budget }), Fault::AllRefused).await;
    rig.until(|it| matches!(it, Update::ListingFailed(_))).await;
    rig.server.lock().fault = Fault::None;
    rig.until(|it| matches!(it, Update::Current)).await;
    let requests = &rig.server.lock().requests;
    assert!(requests.iter().all(|it| !it.1.contains_key("watch")));
}
