//! Which VMs and Machines are drover's to touch.

use drover::sim::clouds::alibaba;
use drover::sim::fleet::Stage;
use drover::sim::kubelet;
use drover::sim::simulator::{Vm, VmState};
use serde_json::{Value, json};

use crate::support::{Crds, Setup, World, provider_spec, says, verdict};

const CLUSTER_TAG: &str = "kubernetes.io/cluster/sample";

/// A VM as OpenShift's own controller would have made it for the Machine `name`.
fn inherited(name: &str) -> Vm {
    alibaba::instance(name)
        .with_tag("Name", name)
        .with_tag(CLUSTER_TAG, "owned")
}

fn changes(world: &World) -> usize {
    let actions = [
        "RunInstances",
        "StopInstances",
        "DeleteInstances",
        "TagResources",
    ];
    actions
        .iter()
        .map(|action| world.cloud().count(action))
        .sum()
}

#[tokio::test(start_paused = true)]
async fn a_vm_with_the_machines_tags_is_adopted() {
    let world = World::prepare(Setup::default()).await;
    let vm = world.cloud().plant(inherited(&world.name("a")));
    world.start_controller();
    let name = world.add_running_machine("a").await;
    assert_eq!(
        world.machine(&name).await["spec"]["providerID"],
        vm.provider_id
    );
    assert_eq!(world.cloud().ever_made(), 0);
}

#[tokio::test(start_paused = true)]
async fn lost_look_up_tags_are_put_back_and_others_are_kept() {
    let world = World::start().await;
    let name = world.add_running_machine("a").await;
    let mut expected = world.vm(&name).with_tag("cost-centre", "7");
    expected.tags.insert("team".into(), "changed".into());
    world.cloud().edit(&expected.id, |vm| {
        vm.tags = expected.tags.clone();
        vm.tags.retain(|key, _| {
            !["Name", CLUSTER_TAG, "kubernetes-sigs/cluster-api"].contains(&key.as_str())
        });
    });
    world
        .until_true("the tags are back", || {
            world.vm(&name).tags == expected.tags
        })
        .await;
    world.idle(3).await;
    assert_eq!(
        (
            world.cloud().count("TagResources"),
            world.cloud().ever_made()
        ),
        (1, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn every_vm_of_a_machine_is_deleted_with_it_and_no_other() {
    let world = World::start().await;
    let cloud = world.cloud();
    let name = world.add_running_machine("a").await;
    let original = world.vm(&name);
    // With its kubelet held, no twin takes over the Node.
    world.kubelets.allow_joining(false);
    cloud.plant(inherited(&name));
    cloud.set_state(&cloud.plant(inherited(&name)).id, VmState::Stopped);
    let other_cluster = alibaba::instance(&name)
        .with_tag("Name", &name)
        .with_tag("kubernetes.io/cluster/other", "owned");
    let bystanders = [
        cloud.plant(other_cluster),
        cloud.plant(inherited(&world.name("ab"))),
    ];
    world.idle(3).await;
    assert_eq!(
        cloud.vm_count(),
        5,
        "VMs that drover did not make are kept while the Machine lives"
    );
    assert_eq!(
        world.machine(&name).await["spec"]["providerID"],
        original.provider_id
    );
    world.remove(&name).await;
    assert_eq!(cloud.vms(), bystanders);
}

#[tokio::test(start_paused = true)]
async fn a_second_vm_that_drover_made_is_removed_unless_it_has_a_node() {
    let world = World::start().await;
    let name = world.add_running_machine("a").await;
    let original = world.vm(&name);
    let twin = |host: &str| Vm {
        host_name: world.name(host),
        tags: original.tags.clone(),
        ..alibaba::instance(&name)
    };
    world.kubelets.allow_joining(false);
    world.kill_controller();
    let joined = world.cloud().plant(twin("joined"));
    world.create(&kubelet::node(&joined)).await;
    let idle = world.cloud().plant(twin("idle"));
    world.start_controller();
    world
        .until_true("the idle twin is gone", || {
            world.cloud().vm(&idle.id).is_none()
        })
        .await;
    world.idle(3).await;
    assert_eq!(world.cloud().vms(), [original, joined]);
}

/// What `kubectl get -o yaml`, a new name and `kubectl create` make of `original`.
async fn copy(world: &World, original: &str) -> String {
    let mut manifest = world.machine(original).await;
    let name = world.name("copy");
    manifest["metadata"]["name"] = json!(name);
    manifest["metadata"]["resourceVersion"] = Value::Null;
    world.create(&manifest).await;
    name
}

#[tokio::test(start_paused = true)]
async fn a_copied_manifest_never_retags_or_deletes_the_originals_vm() {
    for made_by_drover in [true, false] {
        let world = World::prepare(Setup::default()).await;
        if !made_by_drover {
            world.cloud().plant(inherited(&world.name("a")));
        }
        world.start_controller();
        let original = world.add_running_machine("a").await;
        world.settle().await;
        let (vm, changed) = (world.vm(&original), changes(&world));
        let node = world.nodes().get(&original).await.unwrap();

        let copy = copy(&world, &original).await;
        world
            .until_machine(&copy, "says whose VM it names", |machine| {
                says(machine, "another Machine")
            })
            .await;
        world.idle(3).await;
        world.remove(&copy).await;
        assert_eq!(world.cloud().vms(), [vm]);
        assert_eq!(changes(&world), changed);
        assert_eq!(world.nodes().get(&original).await.unwrap(), node);
        world.reaches(&original, Stage::Running).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_deleted_while_drover_is_down_leaves_the_originals_vm() {
    let world = World::start().await;
    let original = world.add_running_machine("a").await;
    let vm = world.vm(&original);
    world.kill_controller();
    let copy = copy(&world, &original).await;
    world.machines().delete(&copy).await.unwrap();
    world.start_controller();
    world.gone(&copy).await;
    assert_eq!(world.cloud().vms(), [vm]);
    let node = world.nodes().get(&original).await.unwrap().unwrap();
    assert_eq!(node["spec"]["unschedulable"], Value::Null);
}

#[tokio::test(start_paused = true)]
async fn a_machine_of_another_cloud_is_left_untouched_with_one_log_line() {
    let world = World::start().await;
    let other = json!({ "kind": "VSphereMachineProviderSpec", "numCPUs": 2 });
    let name = world
        .add_edited_machine("vsphere", |machine| *provider_spec(machine) = other)
        .await;
    world.until_logged(&name).await;
    let theirs = json!({ "metadata": { "finalizers": ["machine.machine.openshift.io"] } });
    world.machines().patch(&name, &theirs).await.unwrap();
    world.machines().delete(&name).await.unwrap();
    world.idle(3).await;
    assert_eq!(world.writes(), []);
    assert_eq!(world.cloud().calls().len(), 0);
    assert_eq!(
        world
            .controller()
            .log()
            .lines()
            .filter(|line| line.contains(&name))
            .count(),
        1
    );
}

#[tokio::test(start_paused = true)]
async fn a_machine_under_another_api_is_only_marked_paused() {
    let world = World::start_with(Setup {
        crds: Crds::Own,
        ..Setup::default()
    })
    .await;
    let name = world
        .add_edited_machine("a", |machine| {
            machine["spec"]["authoritativeAPI"] = json!("ClusterAPI")
        })
        .await;
    let paused =
        |machine: &Value| verdict(machine, "Paused") == ("True", "AuthoritativeAPINotMachineAPI");
    world.until_machine(&name, "is paused", paused).await;
    assert_eq!(world.settle().await.len(), 1);
    let machine = world.machine(&name).await;
    assert_eq!(machine["status"]["authoritativeAPI"], "ClusterAPI");
    assert!(
        machine["metadata"]["finalizers"].is_null() && machine["status"]["phase"].is_null(),
        "{machine:#}"
    );
    assert_eq!(world.cloud().calls().len(), 0);

    let machines = world.machines();
    let hand_to = async |api: &str| {
        let patch = json!({ "status": { "authoritativeAPI": api } });
        machines
            .patch_subresource("status", &name, &patch)
            .await
            .unwrap();
    };
    hand_to("MachineAPI").await;
    let machine = world.reaches(&name, Stage::Running).await;
    assert_eq!(
        verdict(&machine, "Paused"),
        ("False", "AuthoritativeAPIMachineAPI")
    );

    hand_to("Migrating").await;
    machines.delete(&name).await.unwrap();
    world.until_machine(&name, "is paused again", paused).await;
    world.idle(3).await;
    assert_eq!(world.vm(&name).state, VmState::Running);
    hand_to("MachineAPI").await;
    world.gone(&name).await;
    assert_eq!(world.cloud().vm_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_machine_in_another_namespace_is_left_to_its_own_controller() {
    let mut world = World::start().await;
    world.scenario.namespace = world.name("theirs");
    world.scenario.install(&world.client).await.unwrap();
    let (theirs, name) = (world.machines(), world.add_machine("b").await);
    world.scenario.namespace = world.namespace.clone();

    world.add_running_machine("a").await;
    let untouched = theirs.get(&name).await.unwrap().unwrap();
    assert_eq!(untouched["metadata"]["finalizers"], Value::Null);
    assert_eq!(world.cloud().ever_made(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_copy_from_a_namespace_that_is_not_watched_leaves_the_originals_vm() {
    let world = World::prepare(Setup::default()).await;
    let name = world.name("a");
    let vm = world.cloud().plant(inherited(&name));
    let node = async || world.own_nodes().await.pop();
    let node = crate::support::eventually("its Node joins", node).await;
    let mark = json!({"machine.openshift.io/machine": format!("elsewhere/{name}")});
    let mark = json!({"metadata": {"annotations": mark}});
    let node = crate::support::name(&node);
    world.nodes().patch(node, &mark).await.unwrap();
    let copied = |it: &mut Value| it["spec"]["providerID"] = json!(vm.provider_id);
    world.add_edited_machine("a", copied).await;
    world.start_controller();
    world.tells(&name, "DisputedInstance").await;
    world.kill_controller();
    world.machines().delete(&name).await.unwrap();
    world.start_controller();
    world.idle(6).await;
    assert_eq!((changes(&world), world.own_nodes().await.len()), (0, 1));
}
