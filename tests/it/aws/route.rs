//! A cluster's own endpoints and CA bundle.

use drover::sim::fleet::Proxy;
use drover::sim::fleet::Stage;
use serde_json::json;
use toml::Table;

use super::*;
use crate::support::{Objects, Plane};

#[tokio::test]
async fn the_clusters_endpoints_are_used_once_its_ca_bundle_is_there() {
    // Only the proxy can answer for a name that is reserved never to resolve.
    let endpoints =
        ["ec2", "sts"].map(|name| json!({"name": name, "url": format!("https://{name}.invalid")}));
    let setup = Setup {
        plane: Plane::Own,
        ..ON_OPENSHIFT.setup(Table::new())
    };
    let mut world = in_cluster(setup, json!({"serviceEndpoints": endpoints})).await;
    let proxy = Proxy::start(world.scenario.simulator.handler()).unwrap();
    let settings = world.config["clouds"]["aws"].as_table_mut().unwrap();
    settings.retain(|key, _| !["endpoint", "token_endpoint"].contains(&key));
    world.set_variable("HTTPS_PROXY", proxy.server.endpoint());
    world.set_variable("NO_PROXY", "127.0.0.1");
    world.start_controller();
    let name = world.add_machine("a").await;
    world
        .tells(&name, "sts.invalid: invalid peer certificate")
        .await;

    let namespace = "openshift-config-managed";
    world
        .create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}))
        .await;
    let bundle = |pem: &str| {
        json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"name": "kube-cloud-config", "namespace": namespace},
            "data": {"ca-bundle.pem": pem},
        })
    };
    world.create(&bundle("no certificate")).await;
    world
        .tells(
            &name,
            "ca-bundle.pem in ConfigMap kube-cloud-config holds no certificate",
        )
        .await;
    let sound = bundle(&proxy.authority);
    Objects::like(&world.client, &sound)
        .patch("kube-cloud-config", &sound)
        .await
        .unwrap();
    world.reaches(&name, Stage::Running).await;
    world.remove(&name).await;
    assert_eq!(world.made_and_left(), (1, 0));
}
