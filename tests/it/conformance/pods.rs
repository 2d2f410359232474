//! Graceful deletion, and evictions under disruption budgets.

use drover::sim::envtest::ADMIN;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::server::*;
use crate::support::{text, verdict};

const BUDGETS: &str = "/apis/policy/v1/namespaces/{ns}/poddisruptionbudgets";

fn pod(name: &str, node: &str) -> Value {
    json!({
        "metadata": { "name": name, "labels": { "app": "a" } },
        "spec": { "nodeName": node, "containers": [{ "name": "main", "image": "a" }] },
    })
}

async fn run(api: &Server, name: &str, phase: &str, ready: &str) -> Value {
    api.create(PODS, pod(name, "{ns}")).await;
    let status = json!({ "phase": phase, "conditions": [{ "type": "Ready", "status": ready }] });
    api.merge(
        &format!("{PODS}/{name}/status"),
        json!({ "status": status }),
    )
    .await
}

async fn budget(api: &Server, name: &str, selector: Value) {
    let spec = json!({ "minAvailable": 2, "selector": selector });
    api.create(BUDGETS, with(named(name), json!({ "spec": spec })))
        .await;
}

/// As kube-controller-manager would.
async fn count(api: &Server, healthy: i32) {
    let status = json!({
        "observedGeneration": 1, "desiredHealthy": 2, "currentHealthy": healthy, "disruptionsAllowed": 0.max(healthy - 2),
    });
    api.merge(&format!("{BUDGETS}/b/status"), json!({ "status": status }))
        .await;
}

async fn evict(api: &Server, name: &str, options: Value) -> Reply {
    let eviction =
        json!({ "apiVersion": "policy/v1", "kind": "Eviction", "deleteOptions": options });
    api.ask(
        "POST",
        &format!("{PODS}/{name}/eviction"),
        with(named(name), eviction),
    )
    .await
}

#[track_caller]
fn cause(reply: Reply) -> String {
    let status = reply.is(429);
    assert_eq!(
        text(&status, "/details/causes/0/reason"),
        "DisruptionBudget"
    );
    text(&status, "/details/causes/0/message").to_owned()
}

#[tokio::test]
async fn a_pod_on_a_node_goes_when_its_grace_period_is_cut_to_nothing() {
    on_both(async |api| {
        let (path, running) = (format!("{PODS}/a"), run(api, "a", "Running", "True").await);
        let grace = async |seconds: i32| {
            api.ask("DELETE", &path, json!({ "gracePeriodSeconds": seconds }))
                .await
                .is(200)
        };
        let ends = |pod: &Value| {
            text(pod, "/metadata/deletionTimestamp")
                .parse::<Timestamp>()
                .unwrap()
                .as_second()
        };
        let marked = grace(900).await;
        assert_eq!(marked["metadata"]["deletionGracePeriodSeconds"], 900);
        assert_eq!(grace(1000).await, marked);
        assert_eq!(api.delete(&path).await.is(200), marked);
        assert_eq!(ends(&marked) - ends(&grace(600).await), 300);
        api.merge(&path, metadata(json!({ "labels": { "still": "there" } })))
            .await;
        grace(0).await;
        api.get(&path).await.is(404);
        let expected = [
            "MODIFIED a",
            "MODIFIED a",
            "MODIFIED a",
            "MODIFIED a",
            "DELETED a",
        ];
        api.watch(PODS, &after(&running), &expected).await;
    })
    .await;
}

#[tokio::test]
async fn a_pod_that_has_no_node_or_has_finished_goes_at_once() {
    on_both(async |api| {
        run(api, "finished", "Succeeded", "False").await;
        for name in ["unbound", "bound"] {
            api.create(PODS, pod(name, "")).await;
        }
        let (path, binding) = (
            format!("{PODS}/bound/binding"),
            with(named("bound"), json!({ "target": { "name": "{ns}" } })),
        );
        api.create(&path, binding.clone()).await;
        api.ask("POST", &path, binding)
            .await
            .refusal(409, "Conflict");
        let on_node = api
            .get("/api/v1/pods?fieldSelector=spec.nodeName%3D{ns}")
            .await
            .is(200);
        assert_eq!(names(&on_node), ["bound", "finished"]);
        for name in ["finished", "unbound", "bound"] {
            api.delete(&format!("{PODS}/{name}")).await.is(200);
        }
        let left = api.get(PODS).await.is(200);
        assert_eq!(names(&left), ["bound"]);
        assert_eq!(
            left["items"][0]["metadata"]["deletionGracePeriodSeconds"],
            30
        );
    })
    .await;
}

#[tokio::test]
async fn an_eviction_spends_the_budget_or_is_refused() {
    on_both(async |api| {
        let allowed = async || api.get(&format!("{BUDGETS}/b")).await.is(200)["status"].take();
        run(api, "a", "Running", "True").await;
        let before = run(api, "b", "Running", "True").await;
        budget(api, "b", json!({ "matchLabels": { "app": "a" } })).await;
        let unseen = evict(api, "a", Value::Null).await;
        assert_eq!(unseen.body["details"]["retryAfterSeconds"], 10);
        assert_eq!(
            cause(unseen),
            "The disruption budget b is still being processed by the server."
        );

        count(api, 3).await;
        evict(api, "a", json!({ "dryRun": ["All"] })).await.is(201);
        assert_eq!(allowed().await["disruptionsAllowed"], 1);
        evict(api, "a", json!({ "gracePeriodSeconds": 600 }))
            .await
            .is(201);
        let spent = allowed().await;
        assert_eq!(spent["disruptionsAllowed"], 0);
        assert!(spent["disruptedPods"]["a"].is_string());
        let events = api
            .watch(PODS, &after(&before), &["MODIFIED a", "MODIFIED a"])
            .await;
        assert_eq!(
            verdict(&events[0], "DisruptionTarget"),
            ("True", "EvictionByEvictionAPI")
        );
        assert_eq!(events[1]["metadata"]["deletionGracePeriodSeconds"], 600);

        count(api, 2).await;
        for options in [Value::Null, json!({ "dryRun": ["All"] })] {
            let message = "The disruption budget b needs 2 healthy pods and has 2 currently";
            assert_eq!(cause(evict(api, "b", options).await), message);
        }
        // It is going already.
        evict(api, "a", json!({ "gracePeriodSeconds": 1 }))
            .await
            .is(201);
        api.get(PODS).await.is(200);
        evict(api, "none", Value::Null)
            .await
            .refusal(404, "NotFound");
    })
    .await;
}

#[tokio::test]
async fn a_budget_spares_only_the_running_pods_that_it_needs() {
    on_both(async |api| {
        for (name, phase) in [
            ("pending", "Pending"),
            ("failed", "Failed"),
            ("a", "Running"),
            ("b", "Running"),
        ] {
            run(api, name, phase, "False").await;
        }
        budget(api, "b", json!({})).await;
        budget(api, "of-none", Value::Null).await;
        budget(
            api,
            "of-others",
            json!({ "matchExpressions": [{ "key": "app", "operator": "DoesNotExist" }] }),
        )
        .await;
        count(api, 1).await;
        evict(api, "pending", Value::Null).await.is(201);
        evict(api, "failed", Value::Null).await.is(201);
        evict(api, "a", Value::Null).await.is(429);
        count(api, 2).await;
        evict(api, "a", Value::Null).await.is(201);
        count(api, 1).await;
        api.merge(
            &format!("{BUDGETS}/b"),
            json!({ "spec": { "unhealthyPodEvictionPolicy": "AlwaysAllow" } }),
        )
        .await;
        evict(api, "b", Value::Null).await.is(201);
        assert_eq!(names(&api.get(PODS).await.is(200)), ["a", "b", "pending"]);
    })
    .await;
}

#[tokio::test]
async fn an_eviction_fails_for_another_uid_or_under_two_budgets() {
    on_both(async |api| {
        let running = run(api, "a", "Running", "True").await;
        budget(api, "b", json!({})).await;
        count(api, 4).await;
        let other = json!({ "preconditions": { "uid": "another" } });
        evict(api, "a", other).await.refusal(409, "Conflict");
        let spent = api.get(&format!("{BUDGETS}/b")).await.is(200);
        assert_eq!(spent["status"]["disruptionsAllowed"], 1);
        budget(api, "second", json!({})).await;
        let message = evict(api, "a", Value::Null).await.refusal(500, "");
        assert!(
            message.contains("more than one PodDisruptionBudget"),
            "{message}"
        );
        assert_eq!(
            api.probe(ADMIN, "GET", &format!("{PODS}/a"), Value::Null)
                .await
                .is(200),
            running
        );
    })
    .await;
}
