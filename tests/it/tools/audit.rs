//! `drover audit`.

use drover::sim::clouds::alibaba::{self, AccessKey};
use drover::sim::fleet::{CLUSTER, CREDENTIALS, Cloud, Stage, gardener};
use drover::sim::objects::create_all;
use drover::sim::simulator::{Fault, Vm};
use serde_json::{Value, json};

use super::{cluster_api, tool, without_changes};
use crate::support::{Setup, Target, World, text};

/// Each as `kind machine vm node`, without other worlds' Nodes.
fn findings(world: &World, report: &Value) -> Vec<String> {
    let all = report["findings"].as_array().unwrap().iter();
    let own = all.filter(|it| {
        it["kind"] != "node-without-machine" || text(it, "/node").starts_with(&world.name(""))
    });
    let words = |it| ["/kind", "/machine", "/vm", "/node"].map(|at| text(it, at));
    own.map(|it| Vec::from_iter(words(it).into_iter().filter(|word| !word.is_empty())).join(" "))
        .collect()
}

#[tokio::test]
async fn each_kind_of_disagreement_is_found_and_nothing_is_changed() {
    let world = World::start_with(Setup::default().real()).await;
    let names = world.add_machines(4).await;
    let machines = world.all_running(4).await;
    let vms: Vec<Vm> = names.iter().map(|name| world.vm(name)).collect();
    world.kill_controller();
    let clean = tool(
        &world,
        &["audit", "-l", "machine.openshift.io/cluster-api-cluster"],
    )
    .await;
    clean.expect(0, &["4 Machines in namespace", "4 VMs", "0 findings"]);

    let mistyped = tool(&world, &["audit", "-n", "mistyped"]).await;
    mistyped.expect(
        1,
        &["not seen: no Machine or template in namespace mistyped"],
    );

    let plant = |name: &str| {
        let vm = alibaba::instance(name).with_tag("Name", name);
        world
            .cloud()
            .plant(vm.with_tag(&format!("kubernetes.io/cluster/{CLUSTER}"), "owned"))
            .id
    };
    world.kubelets.allow_joining(false);
    world.cloud().remove(&vms[0].id);
    let (twin, orphan) = (plant(&names[1]), plant("left-behind"));
    world.cloud().plant(alibaba::instance("a-strangers"));
    world.machines().delete(&names[2]).await.unwrap();
    let copy = world
        .add_edited_machine("copy", |it| it["spec"] = machines[3]["spec"].clone())
        .await;
    let stray = world.name("stray");
    world
        .create(&json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": stray } }))
        .await;

    let ran = without_changes(&world, &["audit", "-o", "json", "--stuck-after", "0s"]).await;
    let (report, space) = (ran.expect(1, &[]).json(), &world.namespace);
    let expected = [
        format!("disputed-vm {space}/{copy} {}", vms[3].id),
        format!("duplicate-vm {space}/{} {twin}", names[1]),
        format!("missing-vm {space}/{0} {1} {0}", names[0], vms[0].id),
        format!("node-without-machine {stray}"),
        format!("orphan-vm {orphan}"),
        format!("stuck-deletion {space}/{0} {1} {0}", names[2], vms[2].id),
    ];
    assert_eq!(findings(&world, &report), expected);
    assert_eq!(report["complete"], true, "{report:#}");
    let table = tool(&world, &["audit"]).await;
    assert!(
        !table
            .expect(1, &["FINDING", "\"left-behind\""])
            .out
            .contains("stuck-deletion")
    );

    // With no Machine left, a set that is scaled to zero still says where to look.
    let release = json!({ "metadata": { "finalizers": null } });
    for name in &names {
        world.machines().patch(name, &release).await.unwrap();
    }
    world.machines().delete_all().await.unwrap();
    world
        .create(&world.scenario.machine_set(&world.name("set"), 0))
        .await;
    let report = tool(&world, &["audit", "-o", "json"]).await.json();
    let orphans = findings(&world, &report)
        .into_iter()
        .filter(|it| it.starts_with("orphan-vm"));
    assert_eq!(orphans.count(), 5);
}

#[tokio::test]
async fn a_fleet_costs_a_call_a_page_and_a_view_in_doubt_is_said_to_be_incomplete() {
    let world = World::prepare(Setup {
        target: Target::None,
        // A sweep that outlasts the period must not be followed by another.
        config: toml::toml! { refresh_period = "1ms" },
        ..Setup::gardener(Cloud::Alibaba).real()
    })
    .await;
    let machines = (0..120).map(|n| {
        let name = world.name(&n.to_string());
        let vm = world.cloud().plant(gardener::vm(&world.scenario, &name));
        let mut machine = world.scenario.machine(&name);
        machine["spec"]["providerID"] = gardener::provider_id(&world.scenario, &vm).into();
        machine
    });
    create_all(&world.client, Vec::from_iter(machines))
        .await
        .unwrap();
    let audit = async || tool(&world, &["audit"]).await;
    audit().await.expect(
        0,
        &["120 Machines", "120 VMs, Nodes not compared: 0 findings"],
    );
    assert_eq!(world.cloud().count("DescribeInstances"), 2);
    assert_eq!(
        world.cloud().calls().len(),
        3,
        "and one to learn the account"
    );
    tool(&world, &["audit", "-A"])
        .await
        .expect(2, &["name it with -n"]);

    let incomplete = "0 findings; the view was incomplete";
    world.cloud().script(
        "DescribeInstances",
        1000,
        Fault::throttle(400, "Throttling"),
    );
    let throttled = tool(&world, &["audit", "--timeout", "1s"]).await;
    throttled.expect(
        1,
        &[incomplete, "and 120 more: cannot list the VMs", "--timeout"],
    );
    world.cloud().clear_faults();

    // Another account sees no VM either, which must not read as a fleet that has gone.
    let stranger = AccessKey::new("stranger", "secret", "9999");
    world.ecs().add_key(stranger.clone());
    world
        .ecs()
        .options(|options| options.catalog.images.clear());
    let keys =
        json!({ "stringData": { "accessKeyID": stranger.id, "accessKeySecret": stranger.secret } });
    world
        .core("Secret")
        .patch(CREDENTIALS, &keys)
        .await
        .unwrap();
    audit()
        .await
        .expect(1, &[incomplete, "account 9999 does not see"]);
    world.core("Secret").delete(CREDENTIALS).await.unwrap();
    audit()
        .await
        .expect(1, &[incomplete, "which does not exist"]);
}

#[tokio::test]
async fn a_cluster_api_vm_is_an_orphan_once_its_gcpmachine_has_gone() {
    let world = World::start_with(cluster_api()).await;
    let name = world.add_machine("a").await;
    world.reaches(&name, Stage::Running).await;
    world.kill_controller();
    without_changes(&world, &["audit"])
        .await
        .expect(0, &["1 Machine", "1 VM"]);
    let release = json!({ "metadata": { "finalizers": null } });
    world.machines().patch(&name, &release).await.unwrap();
    world.machines().delete(&name).await.unwrap();
    let report = tool(&world, &["audit", "-o", "json"]).await.json();
    assert_eq!(findings(&world, &report), [format!("orphan-vm {name}")]);
}
