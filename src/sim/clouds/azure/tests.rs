//! What the vendor's SDK cannot be made to show: faults, roles and the passing of time.
//! `tests/sdk/` covers the methods.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::request::{items, text};
use super::*;
use crate::api::Api;
use crate::sim::simulator::{Request, Settings, Simulator, Timing, VmState};

const MINUTE: Duration = Duration::from_mins(1);
const VMS: &str = "Microsoft.Compute/virtualMachines";
const VM: &str = "Microsoft.Compute/virtualMachines/a";
const INTERFACE: &str = "Microsoft.Network/networkInterfaces/a-nic";

struct Reply {
    status: u16,
    headers: http::HeaderMap,
    body: Value,
}

impl Reply {
    fn code(&self) -> &str {
        text(&self.body, "/error/code")
    }

    fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }
}

fn timed(timing: Timing) -> Arm {
    Arm::in_memory(Settings {
        timing,
        ..Settings::default()
    })
}

fn slow() -> Arm {
    timed(Timing {
        boot: MINUTE,
        delete: MINUTE,
        ..Timing::default()
    })
}

fn request(method: &str, url: &str, body: &Value) -> Request {
    let path = url.trim_start_matches("https://cloud.invalid");
    let request = http::Request::builder().method(method).uri(path);
    let request = request
        .header("host", "cloud.invalid")
        .header("metadata", "true");
    let request = request.header("content-type", "application/json");
    request.body(body.to_string().into()).unwrap()
}

async fn send(cloud: &Arm, request: Request) -> Reply {
    let (head, body) = cloud.handler().handle(request).await.unwrap().into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
    Reply {
        status: head.status.into(),
        headers: head.headers,
        body: serde_json::from_slice(&body).unwrap_or_default(),
    }
}

async fn signed(cloud: &Arm, method: &str, url: &str, body: &Value) -> Request {
    let token =
        "/metadata/identity/oauth2/token?api-version=2018-02-01&resource=https://cloud.invalid";
    let grant = send(cloud, request("GET", token, &Value::Null)).await;
    let bearer = format!("Bearer {}", text(&grant.body, "/access_token"));
    let mut request = request(method, url, body);
    request
        .headers_mut()
        .insert("authorization", bearer.parse().unwrap());
    request
}

async fn open(cloud: &Arm, url: &str) -> Reply {
    send(cloud, signed(cloud, "GET", url, &Value::Null).await).await
}

fn url(resource: &str) -> String {
    format!("{}?api-version=2024-03-01", resource_id(resource))
}

async fn call(cloud: &Arm, method: &str, resource: &str, body: Value) -> Reply {
    send(cloud, signed(cloud, method, &url(resource), &body).await).await
}

async fn query(cloud: &Arm, query: &str, token: &Value) -> Value {
    let url = "/providers/Microsoft.ResourceGraph/resources?api-version=2022-10-01";
    let body = json!({ "query": query, "options": { "$skipToken": token } });
    send(cloud, signed(cloud, "POST", url, &body).await)
        .await
        .body
}

async fn make_interface(cloud: &Arm) -> Reply {
    let body = json!({ "location": LOCATION, "properties": defaults::interface_properties(None) });
    call(cloud, "PUT", INTERFACE, request::tidy(body)).await
}

fn vm_body() -> Value {
    let image =
        json!({ "communityGalleryImageId": format!("/CommunityGalleries/g/Images/{IMAGE}") });
    let rest = json!({ "location": LOCATION, "zones": [ZONE], "properties": {
        "hardwareProfile": { "vmSize": SIZE },
        "storageProfile": { "imageReference": image },
        "osProfile": { "adminPassword": "Simulated-1" },
    } });
    request::merged(&instance("a").parameters, &rest)
}

fn parts(cloud: &Arm) -> Vec<String> {
    let parts = cloud.parts().into_iter();
    parts
        .map(|it| format!("{}: {}", it.machine, it.what))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_vm_must_wait_for_its_interface_and_each_operation_takes_its_time() {
    let cloud = slow();
    let interface = make_interface(&cloud).await;
    assert_eq!(
        interface.body["properties"]["provisioningState"],
        "Updating"
    );
    let early = call(&cloud, "PUT", VM, vm_body()).await;
    assert_eq!(
        (early.status, early.code()),
        (429, "RetryableErrorDueToAnotherOperation")
    );
    assert_eq!(cloud.counts()["virtualMachines.put"].throttled, 0);

    sleep(MINUTE / 20).await;
    let accepted = call(&cloud, "PUT", VM, vm_body()).await;
    assert_eq!(
        (accepted.status, accepted.header("retry-after")),
        (201, "10")
    );
    let operation = accepted.header("azure-asyncoperation");
    assert!(operation.starts_with("https://cloud.invalid/subscriptions/"));
    assert_eq!(open(&cloud, operation).await.body["status"], "InProgress");
    sleep(MINUTE).await;
    assert_eq!(open(&cloud, operation).await.body["status"], "Succeeded");
}

#[tokio::test(start_paused = true)]
async fn a_stock_out_leaves_a_failed_vm_and_reserves_its_interface_for_three_minutes() {
    let cloud = timed(Timing::default());
    cloud.set_stock_out(true);
    make_interface(&cloud).await;
    let accepted = call(&cloud, "PUT", VM, vm_body()).await;
    let operation = open(&cloud, accepted.header("azure-asyncoperation")).await;
    assert_eq!(operation.code(), "ZonalAllocationFailed");
    assert_eq!(
        (cloud.vms()[0].state, cloud.ever_made()),
        (VmState::Failed, 0)
    );

    let delete = |resource| call(&cloud, "DELETE", resource, Value::Null);
    assert_eq!(delete(INTERFACE).await.code(), "NicInUse");
    delete(VM).await;
    sleep(3 * MINUTE - Duration::from_secs(1)).await;
    assert_eq!(delete(INTERFACE).await.code(), "NicReservedForAnotherVm");
    sleep(Duration::from_secs(1)).await;
    assert_eq!(delete(INTERFACE).await.status, 202);
    assert_eq!(parts(&cloud), ["a: disks/a_OSDisk"]);
}

#[tokio::test(start_paused = true)]
async fn a_delete_cancels_the_create_that_it_overtakes() {
    let cloud = slow();
    cloud.plant_resource(Kind::Interface, "a-nic", Some("a"), &json!({}));
    let accepted = call(&cloud, "PUT", VM, vm_body()).await;
    let deletion = call(&cloud, "DELETE", VM, Value::Null).await;
    let create = open(&cloud, accepted.header("azure-asyncoperation")).await;
    assert_eq!(create.body["status"], "Canceled");
    assert_eq!(open(&cloud, deletion.header("location")).await.status, 202);
    sleep(MINUTE).await;
    assert_eq!(open(&cloud, deletion.header("location")).await.status, 200);
}

#[tokio::test]
async fn if_none_match_can_be_made_to_count_for_nothing() {
    let cloud = timed(Timing::default());
    make_interface(&cloud).await;
    let mut statuses = Vec::new();
    for forgets in [false, false, true] {
        cloud.set_forgets_tokens(forgets);
        let mut request = signed(&cloud, "PUT", &url(VM), &vm_body()).await;
        request
            .headers_mut()
            .insert("if-none-match", "*".parse().unwrap());
        assert!(cloud.is_create(&request) && cloud.changes_something(&request));
        statuses.push(send(&cloud, request).await.status);
    }
    assert_eq!((statuses, cloud.ever_made()), (vec![201, 412, 200], 1));
}

#[tokio::test]
async fn only_the_vms_of_gardeners_controller_take_their_parts_with_them() {
    let cloud = timed(Timing::default());
    let openshift = cloud.plant((DESCRIPTOR.openshift.vm)("a").with_public_ip());
    let gardener = cloud.plant((DESCRIPTOR.gardener.vm)("b"));
    assert_eq!(cloud.parts().len(), 5);
    let disk = cloud.resource(Kind::Disk, "b-os-disk").unwrap();
    assert_eq!(disk["tags"], json!(gardener.tags));
    assert!(cloud.remove(&openshift.id) && cloud.remove(&gardener.id));
    let left = [
        "a: disks/a_OSDisk",
        "a: networkInterfaces/a-nic",
        "a: publicIPAddresses/sample-a",
    ];
    assert_eq!(parts(&cloud), left);
}

#[tokio::test]
async fn openshifts_role_deletes_disks_that_it_cannot_see() {
    let cloud = timed(Timing::default());
    cloud.plant_resource(Kind::Disk, "d", None, &json!({}));
    cloud.permit(cloud.permissions_of(Api::Openshift));
    let disks = |method, rest| {
        async move |cloud| {
            call(
                cloud,
                method,
                &format!("Microsoft.Compute/disks{rest}"),
                Value::Null,
            )
            .await
        }
    };
    assert_eq!(
        disks("GET", "/d")(&cloud).await.code(),
        "AuthorizationFailed"
    );
    assert_eq!(disks("GET", "")(&cloud).await.body, json!({ "value": [] }));
    assert_eq!(query(&cloud, "Resources", &Value::Null).await["count"], 0);
    assert_eq!(disks("DELETE", "/d")(&cloud).await.status, 202);
    assert_eq!(cloud.names(Kind::Disk), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn resource_graph_is_behind_on_what_comes_and_on_what_goes() {
    let cloud = timed(Timing {
        read_lag: MINUTE,
        ..Timing::default()
    });
    let names =
        async || query(&cloud, "Resources | project name", &Value::Null).await["data"].take();
    cloud.plant_resource(Kind::Disk, "d", None, &json!({}));
    make_interface(&cloud).await;
    call(&cloud, "DELETE", "Microsoft.Compute/disks/d", Value::Null).await;
    assert_eq!(names().await, json!([{ "name": "d" }]));
    sleep(MINUTE).await;
    assert_eq!(names().await, json!([{ "name": "a-nic" }]));
}

#[tokio::test]
async fn a_fleet_is_listed_in_pages_of_50_and_queried_in_pages_of_1000() {
    let cloud = timed(Timing::default());
    (0..1001).for_each(|number| drop(cloud.plant(instance(&format!("vm-{number}")))));
    cloud.mark_unread();
    let mut next = url(VMS);
    while !next.is_empty() {
        next = text(&open(&cloud, &next).await.body, "/nextLink").into();
    }
    assert_eq!(
        (cloud.count("virtualMachines.list"), cloud.unread()),
        (21, 0)
    );

    let vms = format!("Resources | where type =~ '{VMS}' | project id");
    let first = query(&cloud, &vms, &Value::Null).await;
    let second = query(&cloud, &vms, &first["$skipToken"]).await;
    assert_eq!(
        [&first, &second].map(|it| items(it, "/data").len()),
        [1000, 1]
    );
    assert_eq!(
        (&second["totalRecords"], second.get("$skipToken")),
        (&json!(1001), None)
    );
}

#[tokio::test(start_paused = true)]
async fn reads_of_every_kind_share_a_bucket_and_each_vm_has_one_of_its_own() {
    let cloud = timed(Timing::default());
    cloud.plant(instance("a"));
    let read = |resource| call(&cloud, "GET", resource, Value::Null);
    let policies = "Microsoft.Compute/LowCostGetResource;35,Microsoft.Compute/LowCostGetSubscriptionMaximum;23999";
    assert_eq!(
        read(VM).await.header("x-ms-ratelimit-remaining-resource"),
        policies
    );
    for _ in 1..36 {
        assert_eq!(read(VM).await.status, 200);
    }
    let refused = read(VM).await;
    assert_eq!((refused.status, refused.header("retry-after")), (429, "5"));
    for left in (0..250 - 37).rev() {
        let reply = read(INTERFACE).await;
        assert_eq!(
            reply.header("x-ms-ratelimit-remaining-subscription-reads"),
            left.to_string()
        );
    }
    let refused = read(VMS).await;
    assert_eq!((refused.status, refused.header("retry-after")), (429, "1"));
}

#[tokio::test]
async fn only_the_vm_that_is_to_be_evicted_hears_of_it() {
    let cloud = timed(Timing::default());
    let ids = ["a", "b"].map(|name| cloud.plant(instance(name)).id);
    cloud.interrupt(&ids[0]);
    let mut events = Vec::new();
    for id in ids {
        let server = cloud.metadata_server(&id).unwrap();
        let url = format!(
            "{}/metadata/scheduledevents?api-version=2020-07-01",
            server.endpoint()
        );
        crate::cloud::http::install_crypto();
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let reply = client
            .get(url)
            .header("metadata", "true")
            .send()
            .await
            .unwrap();
        events.push(reply.json::<Value>().await.unwrap()["Events"][0]["EventType"].clone());
    }
    assert_eq!(events, [json!("Preempt"), Value::Null]);
}
