//! Deletes and finalizers.

use drover::sim::envtest::ADMIN;
use serde_json::json;

use super::server::*;
use crate::support::{eventually, text};

#[tokio::test]
async fn a_delete_obeys_its_preconditions() {
    on_both(async |api| {
        let (path, made) = (
            format!("{WIDGETS}/a"),
            api.create(WIDGETS, widget("a")).await,
        );
        for wrong in [
            json!({ "uid": "another" }),
            json!({ "resourceVersion": "1" }),
        ] {
            let reply = api
                .ask("DELETE", &path, json!({ "preconditions": wrong }))
                .await;
            reply.refusal(409, "Conflict");
        }
        let right = json!({ "preconditions": { "uid": made["metadata"]["uid"] } });
        assert_eq!(
            api.ask("DELETE", &path, right.clone()).await.is(200)["status"],
            "Success"
        );
        api.ask("DELETE", &path, right.clone())
            .await
            .refusal(404, "NotFound");
        api.create(WIDGETS, widget("a")).await;
        api.ask("DELETE", &path, right)
            .await
            .refusal(409, "Conflict");
    })
    .await;
}

#[tokio::test]
async fn an_object_stays_until_its_last_finalizer_goes() {
    on_both(async |api| {
        let path = format!("{WIDGETS}/a");
        let finalizers = |all: &[&str]| metadata(json!({ "finalizers": all }));
        let made = api
            .create(
                WIDGETS,
                with(widget("a"), finalizers(&["a.io/a", "a.io/b"])),
            )
            .await;
        let by_hand = metadata(json!({ "deletionTimestamp": "2030-01-01T00:00:00Z" }));
        api.ask("MERGE", &path, by_hand)
            .await
            .refusal(422, "Invalid");

        let marked = api.delete(&path).await.is(200);
        assert_ne!(text(&marked, "/metadata/deletionTimestamp"), "");
        assert_eq!(marked["metadata"]["generation"], 2);
        assert_eq!(api.delete(&path).await.is(200), marked);
        assert_eq!(
            api.merge(&path, metadata(json!({ "deletionTimestamp": null })))
                .await,
            marked
        );
        let again = api
            .ask("POST", WIDGETS, widget("a"))
            .await
            .refusal(409, "AlreadyExists");
        assert!(again.starts_with("object is being deleted: "), "{again}");
        api.ask("MERGE", &path, finalizers(&["a.io/c"]))
            .await
            .refusal(422, "Invalid");

        api.merge(&path, finalizers(&["a.io/b"])).await;
        api.merge(&path, finalizers(&[])).await;
        api.get(&path).await.is(404);
        let events = api
            .watch(
                WIDGETS,
                &after(&made),
                &["MODIFIED a", "MODIFIED a", "DELETED a"],
            )
            .await;
        assert_eq!(events[2]["metadata"]["finalizers"], json!(["a.io/b"]));
    })
    .await;
}

#[tokio::test]
async fn a_propagation_policy_leaves_the_rest_to_the_garbage_collector() {
    on_both(async |api| {
        for (name, policy, finalizer) in [
            ("a", "Foreground", "foregroundDeletion"),
            ("b", "Orphan", "orphan"),
        ] {
            api.create(WIDGETS, widget(name)).await;
            let (path, options) = (
                format!("{WIDGETS}/{name}"),
                json!({ "propagationPolicy": policy }),
            );
            let marked = api.ask("DELETE", &path, options).await.is(200);
            assert_eq!(marked["metadata"]["finalizers"], json!([finalizer]));
        }
    })
    .await;
}

#[tokio::test]
async fn a_collection_is_deleted_as_far_as_it_is_selected() {
    on_both(async |api| {
        let chosen = metadata(json!({ "labels": { "a": "b" } }));
        let held = with(
            chosen.clone(),
            metadata(json!({ "finalizers": ["a.io/a"] })),
        );
        for (name, more) in [("a", chosen), ("b", held), ("c", json!({}))] {
            api.create(WIDGETS, with(widget(name), more)).await;
        }
        let deleted = api
            .delete(&format!("{WIDGETS}?labelSelector=a"))
            .await
            .is(200);
        assert_eq!(names(&deleted), ["a", "b"]);
        assert_eq!(names(&api.get(WIDGETS).await.is(200)), ["b", "c"]);
    })
    .await;
}

#[tokio::test]
async fn a_namespace_that_is_terminating_takes_nothing_new() {
    on_both(async |api| {
        let deleted = api.delete("/api/v1/namespaces/{ns}").await.is(200);
        assert_eq!(deleted["status"]["phase"], "Terminating");
        let dry = format!("{MAPS}?dryRun=All");
        let is_closed = async || api.probe(ADMIN, "POST", &dry, named("a")).await.code != 201;
        eventually("admission has heard of it", async || {
            is_closed().await.then_some(())
        })
        .await;
        api.ask("POST", MAPS, named("a"))
            .await
            .refusal(403, "Forbidden");
    })
    .await;
}
