//! `drover run --shadow`: it changes nothing, and says what it would.

use drover::sim::envtest::ADMIN;
use drover::sim::fleet::{Stage, merge};
use drover::sim::process::{Process, Scratch};
use serde_json::Value;
use toml::{Table, toml};

use crate::support::{PAIRS, REFRESH, Setup, World, drover, eventually, on_each};

fn reports(shadow: &Process) -> Vec<Value> {
    let log = shadow.log();
    log.lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}

async fn until_reported(shadow: &Process, words: &[&str]) {
    let fits = |report: &Value| words.iter().all(|word| report.to_string().contains(word));
    let reported = async || reports(shadow).iter().any(fits).then_some(());
    eventually(&format!("the shadow reports {words:?}"), reported).await;
}

#[tokio::test]
async fn it_is_silent_on_a_settled_fleet_and_reports_the_rest_without_one_change() {
    on_each(PAIRS, async |pair| {
        let world = World::start_with(pair.setup(Table::new()).real()).await;
        let (kept, doomed) = (
            world.add_machine("kept").await,
            world.add_machine("doomed").await,
        );
        for name in [&kept, &doomed] {
            world.reaches(name, Stage::Running).await;
        }
        let writes = world.settle().await.len();
        world.kill_controller();
        let calls = world.cloud().calls().len();

        // The credentials could change everything, so only the gate stands in the way.
        let (scratch, mut config) = (Scratch::new().unwrap(), world.config.clone());
        merge(
            &mut config,
            toml! { metrics.address = "127.0.0.1:0" leader_election.enabled = true },
        );
        let file = scratch.write("drover.toml", config.to_string()).unwrap();
        let shadow = Process::spawn(drover(), &scratch.path("log"), |command| {
            command.env_clear().env("KUBECONFIG", world.kubeconfig());
            command
                .args(["run", "--shadow", "--output", "json", "--config"])
                .arg(file)
        })
        .unwrap();
        let looked = async || (world.cloud().calls().len() > calls + 6).then_some(());
        eventually("the shadow has looked", looked).await;
        tokio::time::sleep(REFRESH * 4).await;
        assert_eq!(reports(&shadow), [] as [Value; 0]);

        let fresh = world.add_machine("fresh").await;
        world.machines().delete(&doomed).await.unwrap();
        world.cloud().edit(&world.vm(&kept).id, |vm| {
            vm.instance_type = "resized".into()
        });
        until_reported(&shadow, &[&fresh, "finalizers"]).await;
        until_reported(&shadow, &[&doomed]).await;
        until_reported(&shadow, &[&kept, "create differently", "resized"]).await;

        assert_eq!(world.writes().len(), writes);
        let is_read = |action: &str| {
            [
                "Describe", "List", "Get", ".list", ".get", ".query", "token",
            ]
            .iter()
            .any(|it| action.contains(it))
        };
        let sent = world.cloud().calls().split_off(calls);
        assert!(sent.iter().all(|call| is_read(&call.action)), "{sent:?}");
    })
    .await;
}

#[tokio::test]
async fn it_needs_only_the_right_to_read() {
    let world = World::start_with(Setup::default().real()).await;
    let name = world.add_running_machine("a").await;
    world.kill_controller();
    let reader = format!("{}-reader", world.namespace);
    let (rbac, meta) = (
        "rbac.authorization.k8s.io",
        serde_json::json!({"name": reader, "namespace": world.namespace}),
    );
    for manifest in [
        serde_json::json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": meta}),
        serde_json::json!({"apiVersion": format!("{rbac}/v1"), "kind": "ClusterRole", "metadata": {"name": reader},
            "rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]}),
        serde_json::json!({"apiVersion": format!("{rbac}/v1"), "kind": "ClusterRoleBinding", "metadata": {"name": reader},
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": reader},
            "subjects": [{"kind": "ServiceAccount", "name": reader, "namespace": world.namespace}]}),
    ] {
        world.create(&manifest).await;
    }
    let path = format!(
        "/api/v1/namespaces/{}/serviceaccounts/{reader}/token",
        world.namespace
    );
    let request = http::Request::post(path)
        .header("content-type", "application/json")
        .body(b"{}".to_vec());
    let admin = world.plane().client(ADMIN).await.unwrap();
    let granted: Value = admin.request(request.unwrap()).await.unwrap();
    let kubeconfig = world.plane().kubeconfig_text(
        granted["status"]["token"].as_str().unwrap(),
        &world.namespace,
    );
    for action in [
        "RunInstances",
        "StopInstances",
        "DeleteInstances",
        "TagResources",
    ] {
        world.cloud().script(
            action,
            usize::MAX,
            drover::sim::simulator::Fault::code(403, "Forbidden.RAM"),
        );
    }
    world
        .cloud()
        .edit(&world.vm(&name).id, |vm| drop(vm.tags.remove("Name")));

    let (scratch, mut config) = (Scratch::new().unwrap(), world.config.clone());
    merge(&mut config, toml! { metrics.address = "127.0.0.1:0" });
    let shadow = Process::spawn(drover(), &scratch.path("log"), |command| {
        command
            .env_clear()
            .args(["run", "--shadow", "-o", "json", "--kubeconfig"]);
        command.arg(scratch.write("kubeconfig", kubeconfig).unwrap());
        command
            .arg("--config")
            .arg(scratch.write("drover.toml", config.to_string()).unwrap())
    })
    .unwrap();
    until_reported(&shadow, &[&name, "TagResources"]).await;
    assert_eq!(world.cloud().count("TagResources"), 0);
    assert!(!shadow.log().contains("forbidden"), "{}", shadow.log());
}
