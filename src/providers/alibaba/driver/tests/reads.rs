use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::{Client, KEY, Signature, launch, owner, simulator, spec};
use crate::model::{
    Call, Capacity, Change, ErrorClass, InstanceId, Owner, Power, Reply, Shared, Tags,
};
use crate::sim::clouds::alibaba::{self, AccessKey, Ecs};
use crate::sim::simulator::{Fault, Refusal, VmState};

fn plant(sim: &Ecs, count: usize) -> Vec<InstanceId> {
    (0..count)
        .map(|n| sim.plant(alibaba::instance(&format!("vm-{n}"))).id.into())
        .collect()
}

/// A client of a server that answers the nth request with the raw bytes `reply(n)`.
async fn client_of(reply: impl Fn(usize) -> String + Send + 'static) -> Client {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        for n in 0.. {
            let (mut stream, _) = listener.accept().await.unwrap();
            let mut request = Vec::new();
            while !request.ends_with(b"\r\n\r\n")
                && stream.read_buf(&mut request).await.unwrap() > 0
            {}
            let _ = stream.write_all(reply(n).as_bytes()).await;
        }
    });
    Client::connect(&endpoint, Signature::V3, KEY, &[]).unwrap()
}

fn ok(body: &str) -> String {
    format!(
        "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}

#[tokio::test]
async fn a_sweep_or_a_find_costs_one_call_per_hundred() {
    let sim = simulator();
    let (client, ids) = (Client::with(&sim, KEY), plant(&sim, 250));
    let (mut seen, mut cursor) = (Vec::new(), None);
    while let Reply::Instances { found, next_page } = client.call(Call::List(cursor)).await.unwrap()
    {
        seen.extend(found.into_iter().map(|instance| instance.id));
        cursor = next_page;
        if cursor.is_none() {
            break;
        }
    }
    assert_eq!((&seen, sim.calls().len()), (&ids, 3));
    let found = client.instances(Call::Find(ids[..100].to_vec())).await;
    assert_eq!(
        (found.len(), found[0].power, sim.calls().len()),
        (100, Power::Running, 4)
    );
}

#[tokio::test]
async fn an_empty_list_is_believed_only_with_permission() {
    let sim = simulator();
    let client = Client::with(&sim, KEY);
    let reads = [
        Call::List(None),
        Call::Find(vec!["i-gone".into()]),
        Call::Search(vec![owner()]),
    ];
    for call in reads.clone() {
        assert_eq!(client.instances(call).await, []);
    }
    assert_eq!(
        *client.reports.lock(),
        [""; 6],
        "a dry run that passes is no error"
    );
    sim.add_key(AccessKey {
        permitted: false,
        ..AccessKey::new(alibaba::KEY_ID, alibaba::KEY_SECRET, alibaba::ACCOUNT)
    });
    for call in reads {
        assert_eq!(client.call(call).await.unwrap_err().class, ErrorClass::Auth);
    }
}

#[tokio::test]
async fn a_search_keeps_to_the_cluster_or_else_to_the_uid() {
    let sim = simulator();
    let client = Client::with(&sim, KEY);
    let named = || alibaba::instance("other").with_tag("Name", "worker-0");
    let ours = sim.plant(named().with_tag("kubernetes.io/cluster/c", "owned"));
    let by_uid = sim.plant(named().with_tag("drover.io/machine-uid", "uid-0"));
    let unmarked = Owner {
        marks: Shared::default(),
        ..owner()
    };
    for (owner, vm) in [(owner(), ours), (unmarked, by_uid)] {
        let found = client.instances(Call::Search(vec![owner])).await;
        assert_eq!((found.len(), found[0].id.as_str()), (1, vm.id.as_str()));
    }
}

#[tokio::test]
async fn a_damaged_reply_is_never_an_empty_list_or_a_success() {
    let launch = launch(spec(serde_json::json!({})), b"");
    for reply in [
        ok("<html>Sign in</html>"),
        ok(""),
        ok("{}"),
        ok(r#"{"Instances":{}}"#),
        ok(
            r#"{"Instances":{"Instance":[{"Status":"Running"}]},"InstanceIdSets":{"InstanceIdSet":[]}}"#,
        ),
        ok(r#"{"RequestId":"r","Instances":{"Instance":["#),
        ok(r#"{"RequestId":"r","Instances":{"Instance":[]}}  "#)
            .trim_end()
            .to_owned(),
        ok(r#"{"RequestId":"r","Instances":{"Instance":[]}}"#).replace("200 OK", "404 Not Found"),
    ] {
        let sent = reply.clone();
        let client = client_of(move |_| sent.clone()).await;
        for call in [
            Call::List(None),
            Call::Create(launch.clone(), launch.spec.clone()),
            Call::Change(Change::Delete, vec!["i-1".into()]),
        ] {
            assert_eq!(
                client.call(call).await.unwrap_err().class,
                ErrorClass::OutcomeUnknown,
                "{reply}"
            );
        }
    }
}

#[tokio::test]
async fn a_reply_past_the_size_limit_is_refused() {
    let client = client_of(|_| ok(&" ".repeat((8 << 20) + 1))).await;
    assert!(
        client
            .call(Call::List(None))
            .await
            .unwrap_err()
            .message
            .contains("over 8 MiB")
    );
}

#[tokio::test]
async fn pages_without_end_are_an_error() {
    let page = |token: usize| {
        ok(&format!(
            r#"{{"Instances":{{"Instance":[]}},"NextToken":"{token}"}}"#
        ))
    };
    for (client, calls) in [
        (client_of(move |_| page(0)).await, 2),
        (client_of(page).await, 20),
    ] {
        let error = client.call(Call::Search(vec![owner()])).await.unwrap_err();
        assert_eq!(
            (error.class, client.waits.lock().len()),
            (ErrorClass::OutcomeUnknown, calls)
        );
    }
}

#[tokio::test]
async fn a_call_that_never_left_is_only_busy() {
    // Bound and never listening, so the port is ours and refuses connections.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let endpoint = format!("http://{}", socket.local_addr().unwrap());
    let client = Client::connect(&endpoint, Signature::HmacSha1, KEY, &[]).unwrap();
    let error = client.call(Call::List(None)).await.unwrap_err();
    assert_eq!(error.class, ErrorClass::Busy);
    assert!(
        error.message.contains("127.0.0.1") && !error.message.contains(alibaba::KEY_ID),
        "{error}"
    );
}

#[tokio::test]
async fn a_throttle_carries_its_hint() {
    let sim = simulator();
    let retry_after = Some(Duration::from_millis(1500));
    sim.script(
        "*",
        1,
        Fault::Refuse(Refusal {
            retry_after,
            ..Refusal::throttling(403, "Throttling")
        }),
    );
    let error = Client::with(&sim, KEY)
        .call(Call::List(None))
        .await
        .unwrap_err();
    assert_eq!(error.class, ErrorClass::Throttled(retry_after));
}

#[tokio::test]
async fn a_stop_answers_for_each_vm_and_a_delete_needs_none() {
    let sim = simulator();
    let (client, ids) = (Client::with(&sim, KEY), plant(&sim, 3));
    sim.set_state(&ids[1], VmState::Stopped);
    let batch = vec![ids[0].clone(), ids[1].clone(), "i-gone".into()];
    let Ok(Reply::Changed { refused }) = client.call(Call::Change(Change::Stop, batch)).await
    else {
        panic!("the batch failed");
    };
    let refused: Vec<_> = refused
        .iter()
        .map(|(id, error)| (id.as_str(), error.class))
        .collect();
    assert_eq!(
        refused,
        [
            (ids[1].as_str(), ErrorClass::Busy),
            ("i-gone", ErrorClass::NotFound)
        ]
    );

    let tags = Tags::from([("team".into(), "a b".into())]);
    client
        .call(Call::Change(Change::Tag(tags), ids.clone()))
        .await
        .unwrap();
    assert_eq!(sim.vm(&ids[2]).unwrap().tags["team"], "a b");
    client
        .call(Call::Change(Change::Delete, ids))
        .await
        .unwrap();
    assert_eq!(sim.vm_count(), 0);
}

#[tokio::test]
async fn an_instance_type_is_measured_for_the_autoscaler() {
    let sim = simulator();
    let client = Client::with(&sim, KEY);
    let capacity = Capacity {
        cpus: 4,
        memory_mib: 16384,
        gpus: 1,
        architecture: Some("arm64".into()),
    };
    assert_eq!(
        client.call(Call::Measure("ecs.gn8y.xlarge".into())).await,
        Ok(Reply::Capacity(capacity))
    );
    let unknown = client
        .call(Call::Measure("ecs.none".into()))
        .await
        .unwrap_err();
    assert_eq!(unknown.class, ErrorClass::InvalidConfig);
}

#[tokio::test]
async fn the_recycling_lock_is_a_notice_of_termination() {
    let sim = simulator();
    sim.interrupt(&plant(&sim, 2)[1]);
    let listed = Client::with(&sim, KEY).instances(Call::List(None)).await;
    let notices = Vec::from_iter(listed.iter().map(|vm| vm.termination_notice));
    assert_eq!(notices, [false, true]);

    let locks = serde_json::json!({"LockReason": [{"LockReason": "financial"}, {}]});
    let vm = serde_json::json!({"InstanceId": "i-1", "OperationLocks": locks});
    let body = serde_json::json!({"Instances": {"Instance": [vm]}}).to_string();
    let client = client_of(move |_| ok(&body)).await;
    assert!(!client.instances(Call::List(None)).await[0].termination_notice);
}
