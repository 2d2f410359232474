//! OpenShift Machines become Alibaba instances and Nodes, and go away again.

use std::collections::BTreeSet;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use drover::sim::clouds::alibaba;
use drover::sim::fleet::Stage;
use drover::sim::simulator::{Outcome, VmState};
use serde_json::{Value, json};
use tokio::time::Instant;
use toml::toml;

use crate::support::{Setup, World, condition, phase, provider_spec, says, text, verdict};

const INSTANCE_STATE: &str = "machine.openshift.io/instance-state";

#[tokio::test(start_paused = true)]
async fn two_hundred_machines_come_settle_and_go_with_one_vm_each() {
    let world = World::start_with(Setup {
        config: toml! { refresh_period = "2s" },
        ..Setup::default()
    })
    .await;
    let cloud = world.cloud();
    world.add_machines(200).await;
    let machines = world.all_running(200).await;
    let claimed: BTreeSet<_> = machines
        .iter()
        .map(|machine| text(machine, "/spec/providerID").to_owned())
        .collect();
    assert_eq!(
        claimed,
        cloud.vms().into_iter().map(|vm| vm.provider_id).collect()
    );
    assert_eq!((cloud.ever_made(), cloud.count("RunInstances")), (200, 200));
    for look_up in [
        "DescribeImages",
        "DescribeSecurityGroups",
        "DescribeVSwitches",
        "ListResourceGroups",
    ] {
        assert_eq!(cloud.count(look_up), 1, "{look_up} is remembered");
    }

    let writes = world.settle().await.len();
    let (began, calls) = (Instant::now(), cloud.calls().len());
    for _ in 0..3 {
        every_vm_is_read(&world).await;
    }
    let reads = cloud.calls().split_off(calls);
    // The window may begin and end part-way through a refresh.
    let refreshes = usize::try_from(began.elapsed().as_secs() / 2).unwrap() + 2;
    assert!(
        reads.iter().all(|call| call.action == "DescribeInstances"),
        "{reads:?}"
    );
    assert!(
        reads.len() <= 2 * refreshes,
        "{} calls in {refreshes} refreshes",
        reads.len()
    );
    assert_eq!(
        world.writes()[writes..],
        [],
        "a settled fleet is not written to"
    );

    world.start_controller();
    every_vm_is_read(&world).await;
    assert_eq!(
        world.settle().await[writes..],
        [],
        "nor is it after a restart"
    );

    world.machines().delete_all().await.unwrap();
    world.all_running(0).await;
    assert_eq!((cloud.ever_made(), cloud.vm_count()), (200, 0));
    assert_eq!(world.own_nodes().await, [] as [Value; 0]);
}

async fn every_vm_is_read(world: &World) {
    world.cloud().mark_unread();
    world
        .until_true("every VM is read", || world.cloud().unread() == 0)
        .await;
}

#[tokio::test]
async fn a_running_machine_and_its_node_have_the_shape_that_openshift_expects() {
    let world = World::start_with(Setup::default().real()).await;
    world.kubelets.allow_joining(false);
    let taint = json!({ "key": "dedicated", "value": "batch", "effect": "NoSchedule" });
    let name = world
        .add_edited_machine("a", |machine| {
            machine["spec"]["taints"] = json!([taint]);
            machine["spec"]["metadata"]["annotations"] = json!({ "example.com/rack": "7" });
            provider_spec(machine)["bandwidth"] = json!({ "internetMaxBandwidthOut": 5 });
        })
        .await;
    let provisioned = world.reaches(&name, Stage::Provisioned).await;
    assert_eq!(provisioned["status"]["nodeRef"], Value::Null);
    world.kubelets.allow_joining(true);
    let machine = world.reaches(&name, Stage::Running).await;
    let (vm, metadata, status) = (world.vm(&name), &machine["metadata"], &machine["status"]);

    assert_eq!(
        metadata["finalizers"],
        json!(["machine.machine.openshift.io"])
    );
    assert_eq!(
        metadata["labels"]["machine.openshift.io/region"],
        alibaba::REGION
    );
    assert_eq!(
        metadata["labels"]["machine.openshift.io/zone"],
        alibaba::ZONE
    );
    assert_eq!(
        metadata["labels"]["machine.openshift.io/instance-type"],
        alibaba::INSTANCE_TYPE
    );
    assert_eq!(metadata["annotations"][INSTANCE_STATE], "Running");
    assert_eq!(
        machine["spec"]["providerID"],
        format!("alicloud://{}.{}", alibaba::REGION, vm.id)
    );
    let addresses = json!([
        { "type": "InternalIP", "address": vm.ip },
        { "type": "ExternalIP", "address": vm.public_ip },
        { "type": "InternalDNS", "address": name },
    ]);
    assert_eq!(status["addresses"], addresses);
    let kinds: Vec<_> = status["conditions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|found| text(found, "/type"))
        .collect();
    assert!(kinds.is_sorted(), "{kinds:?}");
    for kind in ["Drainable", "InstanceExists", "Terminable"] {
        assert_eq!(verdict(&machine, kind).0, "True", "{kind}");
    }
    assert!(
        status["lastUpdated"].is_string() && status["errorMessage"].is_null(),
        "{status:#}"
    );
    assert_eq!(status["providerStatus"]["instanceId"], vm.id);
    assert_eq!(status["providerStatus"]["instanceState"], "Running");
    let provider = json!({ "status": status["providerStatus"] });
    assert_eq!(
        verdict(&provider, "MachineCreation"),
        ("True", "MachineCreationSucceeded")
    );

    let annotated = |node: &Value| {
        node["metadata"]["annotations"]["machine.openshift.io/machine"]
            == format!("{}/{name}", world.namespace)
    };
    let node = world
        .until("the Node names its Machine", async || {
            world.nodes().get(&name).await.unwrap().filter(annotated)
        })
        .await;
    assert_eq!(
        status["nodeRef"],
        json!({ "kind": "Node", "name": name, "uid": node["metadata"]["uid"] })
    );
    assert_eq!(
        node["metadata"]["labels"]["node-role.kubernetes.io/worker"],
        ""
    );
    assert_eq!(node["metadata"]["labels"]["kubernetes.io/os"], "linux");
    assert_eq!(node["metadata"]["annotations"]["example.com/rack"], "7");
    assert_eq!(node["spec"]["taints"], json!([taint]));
}

#[tokio::test(start_paused = true)]
async fn the_provider_spec_and_its_secrets_reach_the_vm_under_either_signature() {
    for signature in ["v3", "hmac-sha1"] {
        let config = toml! { [clouds.alibaba] signature = signature };
        let world = World::start_with(Setup {
            config,
            ..Setup::default()
        })
        .await;
        let name = world.add_running_machine("a").await;
        let vm = world.vm(&name);
        let user_data = BASE64_STANDARD.encode(r#"{"ignition":{"version":"3.2.0"}}"#);
        for (parameter, value) in [
            ("HostName", name.as_str()),
            ("ImageId", alibaba::IMAGE),
            ("InstanceType", alibaba::INSTANCE_TYPE),
            ("RamRoleName", alibaba::ROLE),
            ("ResourceGroupId", alibaba::RESOURCE_GROUP),
            ("SystemDisk.Category", "cloud_essd"),
            ("SystemDisk.Size", "120"),
            ("UserData", &user_data),
            ("VSwitchId", alibaba::VSWITCH),
        ] {
            assert_eq!(vm.parameter(parameter), Some(value), "{parameter}");
        }
        assert!(vm.parameters.to_string().contains(alibaba::SECURITY_GROUP));
        for (key, value) in [
            ("Name", name.as_str()),
            ("kubernetes.io/cluster/sample", "owned"),
            (
                "kubernetes-sigs/cluster-api",
                "cluster-api-provider-alibaba",
            ),
            ("sigs.k8s.io/cloud-provider-alibaba/origin", "ocp"),
            ("GISV", "ocp"),
            ("team", "platform"),
        ] {
            assert_eq!(vm.tags.get(key).map(String::as_str), Some(value), "{key}");
        }
        let machine = world.machine(&name).await;
        assert!(
            vm.tags
                .values()
                .any(|value| value == text(&machine, "/metadata/uid"))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_costs_four_writes_to_create_and_three_to_delete() {
    let world = World::start().await;
    world.kubelets.allow_joining(false);
    let name = world.add_machine("a").await;
    world.reaches(&name, Stage::Provisioned).await;
    let mut writes = world.settle().await;
    let of_place = writes.extract_if(.., |it| it.name == "drover-places");
    assert_eq!(of_place.count(), 1, "the first Machine stores its place");
    assert_eq!(writes.len(), 4, "{writes:#?}");

    let before = world.settle().await.len();
    world.remove(&name).await;
    world.event(&name, "DrainSkipped").await;
    let writes = world.settle().await.split_off(before);
    assert_eq!(writes.len(), 3, "{writes:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_vm_is_stopped_before_it_is_deleted_and_its_node_goes_last() {
    let world = World::start().await;
    let cloud = world.cloud();
    cloud.configure(|settings| settings.timing.stop = Duration::from_hours(1));
    let name = world.add_running_machine("a").await;
    world.machines().delete(&name).await.unwrap();
    let stopping =
        |machine: &Value| machine["metadata"]["annotations"][INSTANCE_STATE] == "Stopping";
    let machine = world
        .until_machine(&name, "shows its VM stopping", stopping)
        .await;
    assert_eq!(phase(&machine), "Deleting");

    world.add_running_machine("not-held-up").await;
    assert_eq!(
        (cloud.count("StopInstances"), cloud.count("DeleteInstances")),
        (1, 0)
    );
    assert!(world.nodes().get(&name).await.unwrap().is_some());

    let vm = world.vm(&name);
    cloud.set_state(&vm.id, VmState::Stopped);
    world.gone(&name).await;
    assert_eq!(cloud.vm(&vm.id), None);
    assert_eq!(world.nodes().get(&name).await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn machines_deleted_together_share_their_calls() {
    let config = toml! { [timeouts] batch_window = "1s" };
    let world = World::start_with(Setup {
        config,
        ..Setup::default()
    })
    .await;
    world.add_machines(20).await;
    world.all_running(20).await;
    world.kill_controller();
    world.machines().delete_all().await.unwrap();
    world.start_controller();
    world.all_running(0).await;
    let cloud = world.cloud();
    assert_eq!(cloud.vm_count(), 0);
    assert!(
        cloud.count("StopInstances") + cloud.count("DeleteInstances") <= 10,
        "{:?}",
        cloud.counts()
    );
}

#[tokio::test(start_paused = true)]
async fn a_protected_vm_holds_only_its_own_machine_and_says_so() {
    let world = World::start().await;
    let names = world.add_machines(3).await;
    world.all_running(3).await;
    let protected = world.vm(&names[0]);
    world.cloud().edit(&protected.id, |vm| vm.protected = true);
    world.machines().delete_all().await.unwrap();
    world.gone(&names[1]).await;
    world.gone(&names[2]).await;
    world
        .until_machine(&names[0], "names the protection", |machine| {
            says(machine, "deletion protection")
        })
        .await;
    world.cloud().edit(&protected.id, |vm| vm.protected = false);
    world.gone(&names[0]).await;
    assert_eq!(world.cloud().vm_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_vm_stopped_from_outside_is_shown_and_not_replaced() {
    let world = World::start().await;
    let name = world.add_running_machine("a").await;
    world
        .cloud()
        .set_state(&world.vm(&name).id, VmState::Stopped);
    let stopped =
        |machine: &Value| machine["status"]["providerStatus"]["instanceState"] == "Stopped";
    let machine = world
        .until_machine(&name, "shows its VM stopped", stopped)
        .await;
    assert_eq!(
        machine["metadata"]["annotations"][INSTANCE_STATE],
        "Stopped"
    );
    assert_eq!(
        (phase(&machine), verdict(&machine, "InstanceExists").0),
        ("Running", "True")
    );
    world.remove(&name).await;
    assert_eq!(
        (world.cloud().ever_made(), world.cloud().vm_count()),
        (1, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_vm_removed_from_outside_fails_its_machine_for_good() {
    let world = World::start().await;
    let name = world.add_running_machine("a").await;
    world.cloud().remove(&world.vm(&name).id);
    world.reaches(&name, Stage::Failed).await;
    world.settle().await;
    let machine = world.machine(&name).await;
    assert_eq!(
        verdict(&machine, "InstanceExists"),
        ("False", "InstanceMissing")
    );
    assert_eq!(
        condition(&machine, "InstanceExists").unwrap()["severity"],
        "Warning"
    );
    assert!(
        machine["status"]["errorMessage"].is_string() && machine["status"]["errorReason"].is_null()
    );
    assert_eq!(
        machine["metadata"]["annotations"][INSTANCE_STATE],
        "Unknown"
    );
    assert_eq!(
        machine["status"]["providerStatus"]["instanceState"],
        "Unknown"
    );
    world.remove(&name).await;
    assert_eq!(world.cloud().ever_made(), 1);
    assert_eq!(world.nodes().get(&name).await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn a_sold_out_type_is_reported_and_tried_again_with_a_new_token() {
    let world = World::start().await;
    world
        .ecs()
        .options(|options| options.sold_out = vec![alibaba::INSTANCE_TYPE.into()]);
    let name = world.add_machine("a").await;
    let machine = world
        .until_machine(&name, "names the cause", |machine| says(machine, "NoStock"))
        .await;
    assert_eq!(phase(&machine), "Provisioning");
    assert_eq!(world.event(&name, "FailedCreate").await["type"], "Warning");
    world.ecs().options(|options| options.sold_out.clear());
    world.reaches(&name, Stage::Running).await;
    let creates = world.cloud().calls_of("RunInstances");
    assert_eq!(
        creates
            .iter()
            .filter(|call| call.outcome == Outcome::Answered)
            .count(),
        1
    );
    assert_ne!(
        creates[0].parameter("ClientToken"),
        creates.last().unwrap().parameter("ClientToken")
    );
}
