//! Discovery, selectors and paging.

use drover::sim::envtest::ADMIN;
use serde_json::{Value, json};
use url::form_urlencoded::byte_serialize;

use super::server::*;
use crate::support::text;

fn query(path: &str, key: &str, value: &str) -> String {
    format!(
        "{path}?{key}={}",
        String::from_iter(byte_serialize(value.as_bytes()))
    )
}

#[tokio::test]
async fn each_served_version_shows_the_same_objects() {
    on_both(async |api| {
        let discover = async |version| {
            let path = format!("/apis/conformance.drover.io/{version}");
            api.probe(ADMIN, "GET", &path, Value::Null).await
        };
        let served = discover("v1").await.is(200);
        let show = |it: &Value| {
            format!(
                "{} {} {}",
                text(it, "/name"),
                text(it, "/kind"),
                it["namespaced"]
            )
        };
        assert_eq!(
            Vec::from_iter(served["resources"].as_array().unwrap().iter().map(show)),
            [
                "widgets Widget true",
                "widgets/status Widget true",
                "widgets/scale Scale true"
            ]
        );
        discover("v3").await.is(404);

        let made = api.create(WIDGETS, widget("a")).await;
        let newer = WIDGETS.replace("v1", "v2");
        let path = format!("{newer}/a");
        let same = with(
            made.clone(),
            json!({ "apiVersion": "conformance.drover.io/v2" }),
        );
        assert_eq!(api.get(&path).await.is(200), same);
        assert_eq!(api.get(&newer).await.is(200)["items"], json!([same]));
        // This version has no status subresource.
        api.probe(ADMIN, "GET", &format!("{path}/status"), Value::Null)
            .await
            .is(404);
        let patched = api
            .merge(&path, json!({ "status": { "phase": "Up" } }))
            .await;
        assert_eq!(patched["metadata"]["generation"], 2);
        api.watch(WIDGETS, &after(&made), &["MODIFIED a"]).await;
    })
    .await;
}

#[tokio::test]
async fn labels_select() {
    on_both(async |api| {
        for (name, labels) in [
            ("c", json!({})),
            ("b", json!({ "k": "2" })),
            ("a", json!({ "k": "1", "x.io/y": "z" })),
        ] {
            api.create(MAPS, metadata(json!({ "name": name, "labels": labels })))
                .await;
        }
        for (selector, selected) in [
            ("", "abc"),
            ("k=1", "a"),
            ("k==2", "b"),
            ("k!=1", "bc"),
            ("k", "ab"),
            ("!k", "c"),
            ("k in (1,2),x.io/y=z", "a"),
            ("k notin (2, 3)", "ac"),
            ("k=3", ""),
        ] {
            let list = api
                .get(&query(MAPS, "labelSelector", selector))
                .await
                .is(200);
            assert_eq!(names(&list).concat(), selected, "{selector}");
        }
        api.get(&query(MAPS, "labelSelector", "k in 1"))
            .await
            .refusal(400, "BadRequest");
        let partial = api.ask("METADATA", MAPS, Value::Null).await.is(200);
        assert_eq!(text(&partial, "/items/2/kind"), "PartialObjectMetadata");
    })
    .await;
}

#[tokio::test]
async fn some_fields_select() {
    on_both(async |api| {
        let events = "/api/v1/namespaces/{ns}/events";
        for (name, kind, reason) in [("a", "Warning", "x,y=z"), ("b", "Normal", "x")] {
            let about = json!({ "kind": "Widget", "namespace": "{ns}", "name": name });
            let event = json!({ "involvedObject": about, "type": kind, "reason": reason });
            api.create(events, with(named(name), event)).await;
        }
        for (selector, selected) in [
            ("metadata.name=b", "b"),
            ("metadata.name!=b", "a"),
            ("type==Warning,involvedObject.kind=Widget", "a"),
            (r"reason=x\,y\=z", "a"),
            ("involvedObject.uid=", "ab"),
        ] {
            let list = api
                .get(&query(events, "fieldSelector", selector))
                .await
                .is(200);
            assert_eq!(names(&list).concat(), selected, "{selector}");
        }
        let other = api
            .get(&query(WIDGETS, "fieldSelector", "spec.size=s"))
            .await;
        other.refusal(400, "BadRequest");
    })
    .await;
}

#[tokio::test]
async fn all_pages_show_the_moment_of_the_first() {
    on_both(async |api| {
        for name in ["a", "b", "c", "e"] {
            api.create(WIDGETS, widget(name)).await;
        }
        let first = api.get(&format!("{WIDGETS}?limit=1")).await.is(200);
        assert_eq!(first["metadata"]["remainingItemCount"], 3);
        api.delete(&format!("{WIDGETS}/b")).await.is(200);
        api.merge(&format!("{WIDGETS}/c"), json!({ "spec": { "size": "m" } }))
            .await;
        api.create(WIDGETS, widget("d")).await;

        let next = |page: &Value| {
            query(WIDGETS, "continue", text(page, "/metadata/continue")) + "&limit=2"
        };
        let second = api.get(&next(&first)).await.is(200);
        assert_eq!(
            (names(&second), version(&second)),
            (vec!["b", "c"], version(&first))
        );
        assert_eq!(text(&second, "/items/1/spec/size"), "s");
        let last = api.get(&next(&second)).await.is(200);
        assert_eq!(
            (names(&last), text(&last, "/metadata/continue")),
            (vec!["e"], "")
        );

        let selected = api
            .get(&format!("{WIDGETS}?limit=1&labelSelector=!k"))
            .await
            .is(200);
        assert_ne!(text(&selected, "/metadata/continue"), "");
        assert_eq!(selected["metadata"]["remainingItemCount"], Value::Null);
        api.get(&format!("{WIDGETS}?continue=nonsense"))
            .await
            .refusal(400, "BadRequest");

        // Once a watch has seen the last change, so has the cache, which does not page.
        api.watch(
            WIDGETS,
            &after(&first),
            &["DELETED b", "MODIFIED c", "ADDED d"],
        )
        .await;
        let cached = api
            .get(&format!("{WIDGETS}?limit=1&resourceVersion=0"))
            .await
            .is(200);
        assert_eq!(names(&cached), ["a", "c", "d", "e"]);
    })
    .await;
}

#[tokio::test]
async fn a_list_at_a_version_to_come_times_out() {
    on_both(async |api| {
        let reply = api
            .get(&format!("{WIDGETS}?resourceVersion=999999999"))
            .await;
        assert!(
            reply
                .refusal(504, "Timeout")
                .contains("Too large resource version")
        );
    })
    .await;
}
