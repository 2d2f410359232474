//! The stand-ins that the other tests rest on: the local control plane and the kubelets.

use std::time::Duration;

use drover::sim::clouds::alibaba;
use drover::sim::envtest::ADMIN;
use drover::sim::fleet::{Api, crds};
use drover::sim::kubelet;
use drover::sim::objects::install_crds;
use futures::{StreamExt, TryStreamExt};
use kube::api::WatchEvent;
use serde_json::{Value, json};

use crate::support::{
    Objects, Setup, World, eventually, name, own_plane, upstream_file, verdict, yaml,
};

#[tokio::test]
async fn objects_and_the_record_of_writes_survive_a_restart() {
    let plane = own_plane().await;
    install_crds(&plane.client(ADMIN).await.unwrap(), &crds(Api::Openshift))
        .await
        .unwrap();
    let set = json!({
        "apiVersion": "machine.openshift.io/v1beta1",
        "kind": "MachineSet",
        "metadata": { "name": "set", "namespace": "default" },
        "spec": {},
    });
    let sets = Objects::like(&plane.client("w0").await.unwrap(), &set);
    sets.create(&set).await.unwrap();
    sets.patch_subresource("scale", "set", &json!({ "spec": { "replicas": 4 } }))
        .await
        .unwrap();
    sets.list().await.unwrap();
    plane.restart_api_server().await.unwrap();
    assert_eq!(
        sets.get("set").await.unwrap().unwrap()["spec"]["replicas"],
        4
    );
    let writes = plane.writes("w0").unwrap();
    let writes: Vec<_> = writes
        .iter()
        .map(|write| (&*write.verb, &*write.subresource, &*write.name))
        .collect();
    assert_eq!(writes, [("create", "", "set"), ("patch", "scale", "set")]);
}

#[tokio::test(start_paused = true)]
async fn only_a_working_kubelet_finishes_its_terminating_pods() {
    let world = World::prepare(Setup {
        pods_per_node: 1,
        ..Setup::default()
    })
    .await;
    let (working, dead) = (world.name("working"), world.name("dead"));
    for name in [&working, &dead] {
        let vm = world.cloud().plant(alibaba::instance(name));
        let node = eventually("the Node joins", async || {
            world.nodes().get(name).await.unwrap()
        })
        .await;
        assert_eq!(node["spec"], kubelet::node(&vm)["spec"]);
        assert_eq!(verdict(&node, "Ready").0, "True");
    }
    world.kubelets.fail(&dead).await.unwrap();
    let pods = world.core("Pod");
    pods.delete_all().await.unwrap();
    let left = eventually("a pod goes", async || {
        Some(pods.list().await.unwrap()).filter(|left| left.len() < 2)
    })
    .await;
    assert_eq!(
        left.iter().map(name).collect::<Vec<_>>(),
        [format!("{dead}-0")]
    );
    world.kubelets.recover(&dead).await.unwrap();
    assert!(pods.list().await.unwrap().is_empty());
}

#[tokio::test]
async fn the_proxy_relays_watches_and_drops_what_it_is_told_to() {
    let world = World::prepare(Setup {
        watch_delay: Some(Duration::from_millis(200)),
        ..Setup::default().real()
    })
    .await;
    let kubeconfig = kube::config::Kubeconfig::read_from(world.kubeconfig()).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default())
        .await
        .unwrap();
    config.proxy_url = None;
    let machines = world
        .scenario
        .objects(&config.try_into().unwrap(), "Machine");
    let mut events = machines
        .api()
        .watch(&Default::default(), "0")
        .await
        .unwrap()
        .boxed();
    let manifest = world.scenario.machine(&world.name("a"));
    machines.create(&manifest).await.unwrap();
    let event = events.try_next().await;
    assert!(matches!(event, Ok(Some(WatchEvent::Added(_)))), "{event:?}");

    world
        .relay()
        .drop_requests(|request| request.method() == "DELETE");
    assert!(machines.delete(name(&manifest)).await.is_err());
    assert_eq!(machines.list().await.unwrap().len(), 1);
}

/// Every field of a schema with its type, such as `.spec.replicas: "integer"`.
fn fields(path: &str, schema: &Value) -> Vec<String> {
    let mut found = vec![format!("{path}: {}", schema["type"])];
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        found.extend(fields(&format!("{path}.{key}"), property));
    }
    if let Some(items) = schema.get("items") {
        found.extend(fields(&format!("{path}[]"), items));
    }
    found
}

#[test]
#[ignore = "needs DROVER_UPSTREAM"]
fn drovers_crds_keep_every_field_that_upstreams_keep() {
    let schema = |crd: &Value| {
        let root = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
        ["spec", "status"]
            .map(|part| fields(part, &root[part]))
            .concat()
    };
    for ours in crds(Api::Openshift) {
        let kept = schema(&ours);
        assert!(kept.contains(&r#"status.conditions[].type: "string""#.into()));
        let plural = ours["spec"]["names"]["plural"].as_str().unwrap();
        let theirs = upstream_file(&format!("crds/openshift/{plural}.yaml"));
        let mut lost = schema(&yaml(&theirs));
        lost.retain(|field| !kept.contains(field));
        assert!(lost.is_empty(), "{plural} would lose {lost:?}");
    }
}
