//! The admission webhooks as a real API server calls them, and the controller where none ran.

use std::net::SocketAddr;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use drover::sim::fleet::{CLUSTER, Cloud, Stage, USER_DATA, merge};
use drover::sim::port::Port;
use serde_json::{Value, json};
use toml::toml;

use crate::support::*;

const CLUSTER_LABEL: &str = "machine.openshift.io/cluster-api-cluster";
const CREDENTIALS: &str = "gcp-cloud-credentials";

/// A cluster of its own with what OpenShift's installer leaves, but for the user data.
async fn openshift(plane: Plane) -> World {
    let world = World::prepare(Setup {
        cloud: Cloud::Gcp,
        plane,
        more_crds: vec![open_crd("config.openshift.io", "Infrastructure", "Cluster")],
        ..Setup::default()
    })
    .await;
    let status = json!({"infrastructureName": CLUSTER, "platformStatus": {"type": "GCP"}});
    let infrastructure = json!({"apiVersion": "config.openshift.io/v1", "kind": "Infrastructure",
        "metadata": {"name": "cluster"}, "status": status});
    world.create(&infrastructure).await;
    let mut credentials = world.scenario.prerequisites().remove(0);
    credentials["metadata"]["name"] = CREDENTIALS.into();
    world.create(&credentials).await;
    world.core("Secret").delete(USER_DATA).await.unwrap();
    world.gce().options(|options| {
        options
            .networks
            .extend(["network", "worker-subnet"].map(|it| format!("{CLUSTER}-{it}")));
    });
    world
}

async fn add_user_data(world: &World) {
    let secret = (world.scenario).secret("worker-user-data", "userData", "join");
    world.create(&secret).await;
}

fn leave_to_defaults(manifest: &mut Value) {
    manifest["metadata"]["labels"] = json!({});
    let spec = provider_spec(manifest).as_object_mut().unwrap();
    for key in [
        "userDataSecret",
        "credentialsSecret",
        "tags",
        "machineType",
        "networkInterfaces",
    ] {
        spec.remove(key);
    }
}

/// Puts a new certificate in the folder, and returns it.
fn renew(folder: &Path) -> String {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    std::fs::write(folder.join("tls.key"), made.signing_key.serialize_pem()).unwrap();
    std::fs::write(folder.join("tls.crt"), made.cert.pem()).unwrap();
    made.cert.pem()
}

/// As the operator does, but by URL, and so that a call which fails is seen.
async fn register(world: &World, address: SocketAddr, certificate: &str) {
    for (kind, verb, operations) in [
        ("MutatingWebhookConfiguration", "mutate", &["CREATE"][..]),
        (
            "ValidatingWebhookConfiguration",
            "validate",
            &["CREATE", "UPDATE"],
        ),
    ] {
        let webhooks = ["machine", "machineset"].map(|object| {
            let rule = json!({"apiGroups": ["machine.openshift.io"], "apiVersions": ["v1beta1"],
                "operations": operations, "resources": [format!("{object}s")]});
            let url = format!("https://{address}/{verb}-machine-openshift-io-v1beta1-{object}");
            json!({
                "name": format!("{verb}.{object}.drover.io"), "rules": [rule],
                "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Fail",
                "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(certificate)},
            })
        });
        let manifest = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind,
            "metadata": {"name": "machine-api"}, "webhooks": webhooks});
        let all = Objects::like(&world.client, &manifest);
        all.ensure(&manifest).await.unwrap();
        all.patch("machine-api", &manifest).await.unwrap();
    }
}

/// The API server's answer to a create of a Machine that it does not store, and its warnings.
async fn dry_run(world: &World, machine: &Value) -> (Value, String) {
    let path = format!(
        "/apis/machine.openshift.io/v1beta1/namespaces/{}/machines?dryRun=All",
        world.namespace
    );
    let request = http::Request::post(path).header("content-type", "application/json");
    let request = request
        .body(machine.to_string().into_bytes().into())
        .unwrap();
    let (head, body) = world.client.send(request).await.unwrap().into_parts();
    let answer = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap();
    (
        answer,
        format!("{:?}", Vec::from_iter(head.headers.get_all("warning"))),
    )
}

/// Waits for the defaults of one webhook and a warning of the other.
async fn until_served(world: &World, bare: &Value) -> (Value, String) {
    let is_served = async || {
        let (mut stored, warnings) = dry_run(world, bare).await;
        let is_defaulted = provider_spec(&mut stored)["credentialsSecret"]["name"] == CREDENTIALS;
        (is_defaulted && warnings.contains("worker-user-data does not exist"))
            .then_some((stored, warnings))
    };
    world.until("both webhooks answer", is_served).await
}

#[tokio::test]
async fn the_api_server_is_answered_on_hold_and_through_a_change_of_certificate() {
    let (mut world, folder) = (openshift(Plane::Own).await, tempfile::tempdir().unwrap());
    let (port, first) = (Port::reserve().unwrap(), renew(folder.path()));
    let (address, cert_dir) = (port.address().to_string(), folder.path().to_str().unwrap());
    merge(
        &mut world.config,
        toml! {
            hold = ["all"]
            [webhooks]
            address = address
            cert_dir = cert_dir
            tls_min_version = "VersionTLS13"
        },
    );
    let invalid = |machine: &mut Value| provider_spec(machine)["zone"] = "europe-west1-b".into();
    let broken = world.add_edited_machine("broken", invalid).await;
    world.start_controller();
    register(&world, port.address(), &first).await;

    let mut bare = world.scenario.machine(&world.name("bare"));
    leave_to_defaults(&mut bare);
    let (stored, warnings) = until_served(&world, &bare).await;
    assert_eq!(stored["metadata"]["labels"][CLUSTER_LABEL], CLUSTER);
    assert!(!warnings.contains(CREDENTIALS), "{warnings}");
    let mut refused = bare.clone();
    invalid(&mut refused);
    let (answer, _) = dry_run(&world, &refused).await;
    assert!(
        text(&answer, "/message").contains("value.zone: \"europe-west1-b\" is not in"),
        "{answer}"
    );
    let label = json!({"metadata": {"labels": {"a": "b"}}});
    world.machines().patch(&broken, &label).await.unwrap();
    world.machines().delete(&broken).await.unwrap();

    let only = reqwest::Certificate::from_pem(first.as_bytes()).unwrap();
    let direct = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([only])
        .build()
        .unwrap();
    let url = format!(
        "https://{}/validate-machine-openshift-io-v1beta1-machine",
        port.address()
    );
    for (body, status) in [("{}".to_owned(), 400), (" ".repeat((7 << 20) + 1), 413)] {
        assert_eq!(
            direct.post(&url).body(body).send().await.unwrap().status(),
            status
        );
    }

    // Once the API server trusts only the second, it is refused until the files change.
    let staging = tempfile::tempdir().unwrap();
    register(&world, port.address(), &renew(staging.path())).await;
    let is_distrusted = async || {
        text(&dry_run(&world, &bare).await.0, "/message")
            .contains("x509")
            .then_some(())
    };
    world
        .until("the first certificate is distrusted", is_distrusted)
        .await;
    for file in ["tls.key", "tls.crt"] {
        std::fs::copy(staging.path().join(file), folder.path().join(file)).unwrap();
    }
    until_served(&world, &bare).await;
    assert!(world.writes().is_empty() && world.machines().list().await.unwrap().is_empty());

    // drover's own writes pass through its webhooks.
    world.config.remove("hold");
    world.start_controller();
    until_served(&world, &bare).await;
    add_user_data(&world).await;
    let mut set = world.scenario.machine_set(&world.name("set"), 1);
    leave_to_defaults(&mut set);
    let mut set = world.create(&set).await;
    assert_eq!(
        provider_spec(&mut set)["tags"],
        json!([format!("{CLUSTER}-worker")])
    );
    world.all_running(1).await;
    let sets = Objects::like(&world.client, &set);
    let narrowed = json!({"spec": {"selector": {"matchLabels": {CLUSTER_LABEL: null}}}});
    let error = sets.patch(name(&set), &narrowed).await.unwrap_err();
    assert!(
        format!("{error:?}").contains("spec.selector: cannot be changed"),
        "{error:?}"
    );
    sets.patch(name(&set), &json!({"spec": {"replicas": 0}}))
        .await
        .unwrap();
    world.all_running(0).await;
    assert_eq!(
        (world.cloud().vm_count(), world.cloud().ever_made()),
        (0, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn with_no_webhook_a_new_machine_gets_the_defaults_and_an_old_one_is_left_as_it_is() {
    let world = openshift(Plane::InMemory).await;
    world.start_controller();
    let script = json!([{"key": "user-data", "value": "join"}]);
    let inline = |machine: &mut Value| {
        provider_spec(machine)["userDataSecret"] = Value::Null;
        provider_spec(machine)["gcpMetadata"] = script;
    };
    let old = world.add_edited_machine("old", inline).await;
    world.reaches(&old, Stage::Running).await;
    let silent = json!({"spec": {"providerSpec": {"value": {"tags": null, "gcpMetadata": null}}}});
    let before = world.machines().patch(&old, &silent).await.unwrap();

    let new = world.add_edited_machine("new", leave_to_defaults).await;
    let waits = async || {
        says(
            &world.machine(&new).await,
            "worker-user-data does not exist",
        )
        .then_some(())
    };
    world.until("it waits for its user data", waits).await;
    assert_eq!(world.cloud().ever_made(), 1);
    add_user_data(&world).await;
    let mut running = world.reaches(&new, Stage::Running).await;
    assert_eq!(running["metadata"]["labels"][CLUSTER_LABEL], CLUSTER);
    assert_eq!(
        provider_spec(&mut running)["credentialsSecret"]["name"],
        CREDENTIALS
    );
    let sent = world.vm(&new).parameters;
    assert_eq!(
        sent["metadata"]["items"],
        json!([{"key": "user-data", "value": "join"}])
    );
    assert_eq!(sent["tags"]["items"], json!([format!("{CLUSTER}-worker")]));
    world.remove(&new).await;
    assert_eq!(world.machine(&old).await["spec"], before["spec"]);
    assert_eq!(world.cloud().vm_count(), 1);

    // Restored with no status and no providerID, it is told only how its VM was reached.
    world.kill_controller();
    let free = json!({"metadata": {"finalizers": null}});
    world.machines().patch(&old, &free).await.unwrap();
    world.machines().delete(&old).await.unwrap();
    let mut bare = world.scenario.machine(&old);
    leave_to_defaults(&mut bare);
    world.create(&bare).await;
    world.start_controller();
    let is_adopted = |it: &Value| it["spec"]["providerID"] == before["spec"]["providerID"];
    let mut adopted = world.until_machine(&old, "has its VM", is_adopted).await;
    provider_spec(&mut bare)["credentialsSecret"] = json!({"name": CREDENTIALS});
    assert_eq!(provider_spec(&mut adopted), provider_spec(&mut bare));
    assert_eq!(world.cloud().ever_made(), 2);
}
