//! What no real server can be compared with: the faults, the listeners and the paused clock.

use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep};

use super::*;

const MAPS: &str = "/api/v1/configmaps";

fn map(name: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "namespace": "default", "name": name } })
}

fn get(server: &ApiServer, path: &str) -> Response<Body> {
    server.handle("user", Request::get(path).body(Bytes::new()).unwrap())
}

fn list(server: &ApiServer, query: &str) -> Value {
    let body = get(server, &format!("{MAPS}?{query}")).into_body();
    let bytes = axum::body::to_bytes(body, usize::MAX).now_or_never();
    serde_json::from_slice(&bytes.unwrap().unwrap()).unwrap()
}

/// A watch of ten seconds. Yields each event, and how it ended, with the second at which it came.
fn watch(server: &ApiServer, after: &Value) -> tokio::task::JoinHandle<Vec<String>> {
    let version = text(after, "metadata.resourceVersion");
    let path = format!("{MAPS}?watch=true&timeoutSeconds=10&resourceVersion={version}");
    let (lines, start) = (
        get(server, &path).into_body().into_data_stream(),
        Instant::now(),
    );
    let events = lines.map(|line| match line {
        Ok(line) => text(&serde_json::from_slice(&line).unwrap(), "type").to_owned(),
        Err(_) => "reset".to_owned(),
    });
    let events = events.chain(futures::stream::iter(["end".to_owned()]));
    tokio::spawn(
        events
            .map(move |it| format!("{it} {}", start.elapsed().as_secs()))
            .collect(),
    )
}

#[tokio::test(start_paused = true)]
async fn a_delay_holds_events_and_the_end_until_it_is_lifted() {
    let server = ApiServer::new(&[]);
    server.delay_watches("user", Some("configmaps"), Duration::from_secs(30));
    server.delay_watches("user", Some("pods"), Duration::from_secs(99));
    server.delay_watches("another", None, Duration::from_secs(99));
    let late = watch(&server, &list(&server, ""));
    sleep(Duration::from_secs(2)).await;
    server.create(map("a")).unwrap();
    sleep(Duration::from_secs(9)).await;
    server.create(map("after-the-end")).unwrap();
    assert_eq!(late.await.unwrap(), ["ADDED 32", "end 40"]);

    let released = watch(&server, &list(&server, ""));
    server.delete(&map("a"), None).unwrap();
    sleep(Duration::from_secs(3)).await;
    server.delay_watches("user", None, Duration::ZERO);
    assert_eq!(released.await.unwrap(), ["DELETED 3", "end 10"]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_spares_open_watches_and_a_cut_does_not() {
    let server = ApiServer::new(&[]);
    server.record_requests();
    let open = watch(&server, &list(&server, ""));
    server.forbid("user", "watch", "configmaps", true);
    server.cut_watches("another");
    get(&server, &format!("{MAPS}?watch=true"));
    server.create(map("a")).unwrap();
    sleep(Duration::from_secs(1)).await;
    server.cut_watches("user");
    assert_eq!(open.await.unwrap(), ["ADDED 0", "reset 1", "end 1"]);

    server.forbid("user", "watch", "configmaps", false);
    get(&server, &format!("{MAPS}?watch=true"));
    let requests = server.requests("user").into_iter();
    let requests = Vec::from_iter(requests.map(|it| format!("{} {}", it.verb, it.code)));
    assert_eq!(
        requests,
        ["list 200", "watch 200", "watch 403", "watch 200"]
    );
}

#[tokio::test(start_paused = true)]
async fn versions_expire_by_compaction_and_by_age() {
    let server = ApiServer::new(&[]);
    let first = server.create(map("a")).unwrap();
    let second = server.create(map("b")).unwrap();
    let next = format!(
        "continue={}",
        text(&list(&server, "limit=1"), "metadata.continue")
    );
    server.create(map("c")).unwrap();
    server.compact();
    assert_eq!(list(&server, &next)["code"], 410);
    assert_eq!(watch(&server, &second).await.unwrap(), ["ERROR 0", "end 0"]);

    let recent = list(&server, "");
    for round in 0..150 {
        server
            .patch(&first, &json!({ "data": { "round": round.to_string() } }))
            .unwrap();
    }
    sleep(Duration::from_secs(70)).await;
    assert_eq!(watch(&server, &recent).await.unwrap().len(), 151);
    server.delete(&first, None).unwrap();
    assert_eq!(watch(&server, &recent).await.unwrap(), ["ERROR 0", "end 0"]);
}

#[tokio::test(start_paused = true)]
async fn a_restore_takes_objects_and_versions_back() {
    let server = ApiServer::new(&[]);
    let kept = server.create(map("a")).unwrap();
    let backup = server.backup();
    let lost = server.create(map("b")).unwrap();
    server.delete(&kept, None).unwrap();
    let open = watch(&server, &list(&server, ""));
    server.restore(&backup);
    assert_eq!(open.await.unwrap(), ["reset 0", "end 0"]);
    assert_eq!(server.list("v1", "ConfigMap"), [kept]);
    let version = |it: &Value| text(it, "metadata.resourceVersion").to_owned();
    assert_eq!(version(&server.create(map("c")).unwrap()), version(&lost));
}

#[test]
fn listeners_hear_changes_in_order_even_if_one_writes() {
    let server = ApiServer::new(&[]);
    let (heard, writer) = (Arc::new(Mutex::new(Vec::new())), server.clone());
    server.on_change(move |change| {
        if let (None, Some(new)) = (&change.old, &change.new) {
            writer.delete_overtaking(new);
        }
    });
    let log = heard.clone();
    server.on_change(move |it| log.lock().push((it.old.clone(), it.new.clone())));
    let mut held = map("a");
    held["metadata"]["finalizers"] = json!(["a.io/a"]);
    let made = server.create(held).unwrap();
    assert_eq!(server.get(&made), None);
    assert_eq!(
        *heard.lock(),
        [(None, Some(made.clone())), (Some(made), None)]
    );
}

#[tokio::test]
async fn pages_of_loaded_copies_show_the_moment_of_the_first() {
    let server = ApiServer::new(&[]);
    server.state.lock().store.packs = true;
    server.create(map("m0")).unwrap();
    for name in ["m1", "m3", "m4", "m5"] {
        (server.load_copy(&map("m0"), name, |json| json.replace("m0", name))).unwrap();
    }

    let mut page = list(&server, "limit=2");
    server.delete(&map("m3"), None).unwrap();
    server.create(map("m2")).unwrap();
    for data in ["a", "b"] {
        (server.patch(&map("m4"), &json!({ "data": { "key": data } }))).unwrap();
    }
    let (mut seen, mut left) = (Vec::new(), Vec::new());
    loop {
        seen.extend_from_slice(json::items(&page, "items"));
        left.push(at(&page, "metadata.remainingItemCount").as_u64());
        match text(&page, "metadata.continue") {
            "" => break,
            token => page = list(&server, &format!("limit=2&continue={token}")),
        }
    }
    let all = |path| Vec::from_iter(seen.iter().map(|it| text(it, path)));
    assert_eq!(all("metadata.name"), ["m0", "m1", "m3", "m4", "m5"]);
    assert_eq!(all("metadata.resourceVersion"), ["5", "6", "7", "8", "9"]);
    assert_eq!(all("data.key"), [""; 5]);
    assert_eq!(left, [Some(3), Some(1), None]);
}
