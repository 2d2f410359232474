//! What the vendor's SDKs cannot be made to show: replays, faults and the passing of time.
//! `tests/sdk/alibaba.py` covers the actions.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::SignedDuration;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ring::hmac;
use serde_json::Value;

use super::identity::TIME_FORMAT;
use super::*;
use crate::sim::simulator::{Fault, Gate, Request, Settings, Simulator, VmEvent, VmState};
use crate::system;

const CREATE: [(&str, &str); 6] = [
    ("Action", "RunInstances"),
    ("ClientToken", "token"),
    ("ImageId", IMAGE),
    ("InstanceType", INSTANCE_TYPE),
    ("SecurityGroupId", SECURITY_GROUP),
    ("VSwitchId", VSWITCH),
];
const LIST: [(&str, &str); 1] = [("Action", "DescribeInstances")];

fn signed(parameters: &[(&str, &str)]) -> String {
    let encode = |text: &str| {
        const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
        utf8_percent_encode(text, ESCAPED).to_string()
    };
    let nonce = system::random_id().to_string();
    let now = system::now().strftime(TIME_FORMAT).to_string();
    let mut all = vec![
        ("AccessKeyId", KEY_ID),
        ("Format", "JSON"),
        ("RegionId", REGION),
        ("SignatureMethod", "HMAC-SHA1"),
        ("SignatureNonce", &nonce),
        ("SignatureVersion", "1.0"),
        ("Timestamp", &now),
        ("Version", "2014-05-26"),
    ];
    all.extend(parameters);
    all.sort_unstable();
    let query = Vec::from_iter(
        all.iter()
            .map(|(name, value)| format!("{name}={}", encode(value))),
    )
    .join("&");
    let key = hmac::Key::new(
        hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
        format!("{KEY_SECRET}&").as_bytes(),
    );
    let signature = hmac::sign(&key, format!("GET&%2F&{}", encode(&query)).as_bytes());
    format!(
        "/?{query}&Signature={}",
        encode(&BASE64_STANDARD.encode(signature))
    )
}

async fn send(cloud: &Ecs, uri: &str) -> Option<Value> {
    let request: Request = http::Request::get(uri).body("".into()).unwrap();
    let body = cloud.handler().handle(request).await?.into_body();
    serde_json::from_slice(&axum::body::to_bytes(body, usize::MAX).await.unwrap()).ok()
}

async fn call(cloud: &Ecs, parameters: &[(&str, &str)]) -> Value {
    send(cloud, &signed(parameters)).await.unwrap()
}

#[tokio::test]
async fn a_replayed_or_stale_request_is_refused() {
    let cloud = Ecs::start(Settings::default()).unwrap();
    let uri = signed(&LIST);
    assert_eq!(send(&cloud, &uri).await.unwrap()["TotalCount"], 0);
    assert_eq!(
        send(&cloud, &uri).await.unwrap()["Code"],
        "SignatureNonceUsed"
    );
    cloud.options(|options| options.clock_skew = SignedDuration::from_mins(16));
    assert_eq!(
        call(&cloud, &LIST).await["Code"],
        "InvalidTimeStamp.Expired"
    );
}

#[tokio::test]
async fn a_lost_reply_leaves_a_vm_that_only_a_remembered_token_finds_again() {
    let cloud = Ecs::start(Settings::default()).unwrap();
    cloud.script("RunInstances", 1, Fault::DropReply);
    assert_eq!(send(&cloud, &signed(&CREATE)).await, None);
    let id = cloud.vms()[0].id.clone();
    assert_eq!(
        call(&cloud, &CREATE).await["InstanceIdSets"]["InstanceIdSet"][0],
        id
    );
    cloud.options(|options| options.forget_tokens = true);
    call(&cloud, &CREATE).await;
    assert_eq!((cloud.ever_made(), cloud.count("RunInstances")), (2, 3));
}

#[tokio::test]
async fn a_held_call_takes_effect_only_when_released() {
    let cloud = Ecs::start(Settings::default()).unwrap();
    let gate = Gate::default();
    cloud.script("RunInstances", 1, Fault::HangBeforeEffect(gate.clone()));
    tokio::join!(call(&cloud, &CREATE), async {
        gate.reached(1).await;
        assert_eq!(cloud.vm_count(), 0);
        gate.release();
    });
    assert_eq!(cloud.vm_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_vm_boots_and_shows_in_reads_each_in_its_own_time() {
    let cloud = Ecs::start(Settings::default()).unwrap();
    cloud.configure(|settings| {
        settings.timing.boot = Duration::from_secs(1);
        settings.timing.read_lag = Duration::from_secs(2);
    });
    let mut events = cloud.events();
    call(&cloud, &CREATE).await;
    cloud.mark_unread();
    assert_eq!(cloud.vms()[0].state, VmState::Pending);
    assert!(matches!(events.recv().await, Some(VmEvent::Running(_))));
    assert_eq!(call(&cloud, &LIST).await["TotalCount"], 0);
    assert_eq!(cloud.unread(), 1);
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(call(&cloud, &LIST).await["TotalCount"], 1);
    assert_eq!(cloud.unread(), 0);
}

#[tokio::test]
async fn a_tag_filter_follows_a_retag_however_value_is_spelt() {
    let cloud = Ecs::start(Settings::default()).unwrap();
    let vm = cloud.plant(instance("a").with_tag("Name", "old"));
    cloud.edit(&vm.id, |vm| vm.tags.extend([("Name".into(), "new".into())]));
    for spelling in ["Tag.1.Value", "Tag.1.value"] {
        for (value, count) in [("old", 0), ("new", 1)] {
            let filter = [LIST[0], ("Tag.1.Key", "Name"), (spelling, value)];
            assert_eq!(call(&cloud, &filter).await["TotalCount"], count);
        }
    }
}

#[tokio::test]
async fn a_stock_out_spends_the_token() {
    let cloud = Ecs::in_memory(Settings::default());
    for out in [true, false] {
        cloud.set_stock_out(out);
        assert_eq!(call(&cloud, &CREATE).await["Code"], super::run::NO_STOCK);
    }
    cloud.set_forgets_tokens(true);
    call(&cloud, &CREATE).await;
    assert_eq!(cloud.vm_count(), 1);
}

#[tokio::test]
async fn a_change_is_told_from_a_read() {
    let cloud = Ecs::in_memory(Settings::default());
    let judge = |action| {
        let request = http::Request::get(signed(&[("Action", action)]));
        let request = request.body("".into()).unwrap();
        (cloud.changes_something(&request), cloud.is_create(&request))
    };
    assert_eq!(judge("RunInstances"), (true, true));
    assert_eq!(judge("DeleteInstances"), (true, false));
    assert_eq!(judge("DescribeInstances"), (false, false));
}
