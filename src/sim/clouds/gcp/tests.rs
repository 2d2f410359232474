//! What the vendor's SDK cannot be made to show: faults and the passing of time.
//! `tests/sdk/` covers the methods.

use std::time::Duration;

use serde_json::{Value, json};

use super::request::{link, text, unlink};
use super::*;
use crate::sim::simulator::{Request, Settings, Simulator, VmState};

fn request(method: &str, path: &str, body: &Value) -> Request {
    let request = http::Request::builder().method(method).uri(path);
    let request = request.header("metadata-flavor", "Google");
    request.body(body.to_string().into()).unwrap()
}

async fn send(cloud: &Gce, request: Request) -> Value {
    let body = cloud.handler().handle(request).await.unwrap().into_body();
    serde_json::from_slice(&axum::body::to_bytes(body, usize::MAX).await.unwrap()).unwrap()
}

async fn call(cloud: &Gce, method: &str, path: &str, body: Value) -> Value {
    let token = "/computeMetadata/v1/instance/service-accounts/default/token";
    let grant = send(cloud, request("GET", token, &Value::Null)).await;
    let bearer = format!("Bearer {}", text(&grant, "/access_token"));
    let mut request = request(method, &format!("/compute/v1/{path}"), &body);
    let headers = request.headers_mut();
    headers.insert("authorization", bearer.parse().unwrap());
    send(cloud, request).await
}

#[tokio::test(start_paused = true)]
async fn a_stock_out_shows_only_in_the_operation_and_for_an_hour() {
    let cloud = Gce::in_memory(Settings::default());
    cloud.set_stock_out(true);
    let image = format!("global/images/{IMAGE}");
    let vm = json!({
        "name": "a",
        "machineType": format!("zones/{ZONE}/machineTypes/{MACHINE_TYPE}"),
        "disks": [{"boot": true, "initializeParams": {"sourceImage": image}}],
        "networkInterfaces": [{}],
    });
    let accepted = call(&cloud, "POST", id(ZONE, "").trim_end_matches('/'), vm).await;
    let path = unlink(text(&accepted, "/selfLink"));
    let operation = || call(&cloud, "GET", path, Value::Null);
    let code = operation().await["error"]["errors"][0]["code"].clone();
    assert_eq!(code, "ZONE_RESOURCE_POOL_EXHAUSTED");
    assert_eq!(cloud.ever_made(), 0);
    tokio::time::sleep(Duration::from_hours(1)).await;
    assert_eq!(operation().await["error"]["code"], 404);
}

#[tokio::test]
async fn a_deleted_vm_leaves_its_group_and_stays_in_its_pool() {
    let cloud = Gce::in_memory(Settings::default());
    cloud.add_target_pool("pool");
    cloud.add_instance_group(ZONE, "group");
    let pool = format!("regions/{REGION}/targetPools/pool/addInstance");
    let group = format!("zones/{ZONE}/instanceGroups/group/addInstances");
    let ids = ["a", "b"].map(|name| cloud.plant(instance(name)).id);
    for (id, add) in ids.iter().zip([pool, group]) {
        let body = json!({"instances": [{"instance": link(id)}]});
        call(&cloud, "POST", &format!("projects/{PROJECT}/{add}"), body).await;
    }
    assert_eq!(cloud.balancer_members(), ids);
    assert!(ids.iter().all(|id| cloud.remove(id)));
    assert_eq!(cloud.balancer_members(), ids[..1]);
}

#[tokio::test]
async fn a_change_is_told_from_a_read() {
    let cloud = Gce::in_memory(Settings::default());
    let judge = |method, path: &str| {
        let request = request(method, path, &Value::Null);
        (cloud.changes_something(&request), cloud.is_create(&request))
    };
    let zonal = |method, rest| judge(method, &format!("/compute/v1/projects/p/zones/z/{rest}"));
    assert_eq!(zonal("POST", "instances"), (true, true));
    assert_eq!(zonal("DELETE", "instances/a"), (true, false));
    assert_eq!(zonal("GET", "instances"), (false, false));
    assert_eq!(zonal("POST", "operations/a/wait"), (false, false));
    assert_eq!(judge("POST", "/token"), (false, false));
}

#[tokio::test]
async fn a_listing_follows_each_change_and_each_mask() {
    let cloud = Gce::in_memory(Settings::default());
    let id = cloud.plant(instance("a")).id;
    let list = async |mask| {
        let path = format!("projects/{PROJECT}/zones/{ZONE}/instances?fields=items({mask})");
        call(&cloud, "GET", &path, Value::Null).await["items"].take()
    };
    assert_eq!(list("status").await, json!([{"status": "RUNNING"}]));
    cloud.set_state(&id, VmState::Stopped);
    assert_eq!(list("status").await, json!([{"status": "TERMINATED"}]));
    assert_eq!(list("labels").await, json!([{}]));
    cloud.edit(&id, |vm| vm.tags.extend([("k".into(), "v".into())]));
    assert_eq!(list("labels").await, json!([{"labels": {"k": "v"}}]));
}
