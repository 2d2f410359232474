//! Watches.

use std::time::Duration;

use drover::sim::envtest::ADMIN;
use serde_json::json;

use super::server::*;
use crate::support::{eventually, text};

#[tokio::test]
async fn a_watch_shows_what_came_after_its_version_or_else_what_is_there() {
    on_both(async |api| {
        api.create(MAPS, named("a")).await;
        let list = api.get(MAPS).await.is(200);
        let (query, path) = (after(&list), format!("{MAPS}/b"));
        let expected = ["ADDED b", "MODIFIED b", "DELETED b", "ADDED c"];
        let writes = async {
            api.create(MAPS, named("b")).await;
            api.merge(&path, json!({ "data": {} })).await;
            api.merge(&path, json!({ "data": { "a": "b" } })).await;
            api.create(LEASES, named("another-kind")).await;
            api.delete(&path).await.is(200);
            api.create(MAPS, named("c")).await;
        };
        let lasting = format!("{query}&timeoutSeconds=60");
        let (live, ()) = tokio::join!(api.probe_watch(MAPS, &lasting, 4), writes);
        let replayed = api.watch(MAPS, &query, &expected).await;
        assert_eq!(
            Vec::from_iter(live.iter().map(|it| it["object"].clone())),
            replayed
        );
        let numbers = replayed
            .iter()
            .map(|it| version(it).parse::<u64>().unwrap());
        assert!(numbers.is_sorted_by(|one, next| one < next));

        api.watch(MAPS, &after(&replayed[1]), &expected[2..]).await;
        api.watch(MAPS, "fieldSelector=metadata.name%3Dc", &["ADDED c"])
            .await;
        api.watch(
            MAPS,
            "resourceVersion=0&fieldSelector=metadata.name%3Da",
            &["ADDED a"],
        )
        .await;
    })
    .await;
}

#[tokio::test]
async fn an_object_comes_and_goes_as_it_enters_and_leaves_a_selector() {
    on_both(async |api| {
        let made = api.create(WIDGETS, widget("a")).await;
        for labels in [
            json!({ "j": "1" }),
            json!({ "k": "1" }),
            json!({ "j": "2" }),
            json!({ "k": "2" }),
        ] {
            api.merge(
                &format!("{WIDGETS}/a"),
                metadata(json!({ "labels": labels })),
            )
            .await;
        }
        let query = format!("{}&labelSelector=k%3D1", after(&made));
        let events = api
            .watch(WIDGETS, &query, &["ADDED a", "MODIFIED a", "DELETED a"])
            .await;
        assert_eq!(events[2]["metadata"]["labels"]["k"], "1");
    })
    .await;
}

#[tokio::test]
async fn a_watch_ends_at_its_timeout_with_a_bookmark_if_asked() {
    on_both(async |api| {
        let start = api.create(WIDGETS, widget("a")).await;
        let unselected = api.create(WIDGETS, widget("b")).await;
        let quiet = format!("{}&labelSelector=k", after(&start));
        let plain = format!("{quiet}&timeoutSeconds=1");
        assert!(api.probe_watch(WIDGETS, &plain, 1).await.is_empty());

        // The real server sends it two seconds before the end, if it is not too busy, and if an
        // object has changed since the watch began.
        let marked = format!("{quiet}&timeoutSeconds=3&allowWatchBookmarks=true");
        let event = eventually("a bookmark comes", async || {
            let change = async {
                tokio::time::sleep(Duration::from_millis(300)).await;
                let more = with(widget(""), metadata(json!({ "generateName": "c-" })));
                api.open(ADMIN, "POST", WIDGETS, more).await
            };
            let (mut events, _) = tokio::join!(api.probe_watch(WIDGETS, &marked, 1), change);
            events.pop()
        })
        .await;
        assert_eq!(
            (text(&event, "/type"), text(&event, "/object/kind")),
            ("BOOKMARK", "Widget")
        );
        let number = |it| version(it).parse::<u64>().unwrap();
        assert!(number(&event["object"]) >= number(&unselected));
    })
    .await;
}

#[tokio::test]
async fn a_version_that_is_too_old_expires_and_one_to_come_is_waited_for() {
    on_both(async |api| {
        api.create(WIDGETS, widget("a")).await;
        let status = &api.watch(WIDGETS, "resourceVersion=1", &["ERROR "]).await[0];
        assert_eq!(
            (&status["code"], text(status, "/reason")),
            (&json!(410), "Expired")
        );
        assert_eq!(
            api.probe_watch(WIDGETS, "resourceVersion=1", 2).await.len(),
            1
        );
        // As after a restore of etcd.
        let ahead = "resourceVersion=999999999&timeoutSeconds=1";
        assert!(api.probe_watch(WIDGETS, ahead, 1).await.is_empty());
    })
    .await;
}
