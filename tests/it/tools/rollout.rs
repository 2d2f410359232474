//! `drover rollout`, and drift in `explain` and `audit`.

use drover::sim::fleet::Cloud;
use serde_json::json;

use super::{run, tool};
use crate::machine_set::{add_set, sets};
use crate::rollout::{STRATEGY, annotate, of_type, set_type, types};
use crate::support::{Setup, World, name, provider_spec};

#[tokio::test]
async fn an_edit_is_planned_shown_as_drift_rolled_paused_and_restarted() {
    let world = World::start_with(Setup {
        cloud: Cloud::Aws,
        ..Setup::default().real()
    })
    .await;
    let (set, [own, second, _]) = (&add_set(&world, "set", 2, |_| {}).await, types(&world));
    let machine = world.all_running(2).await.remove(0);
    let rollout = async |words: &[&str]| tool(&world, &[&["rollout"], words].concat()).await;
    let difference = format!("instanceType: {own:?}, where the template has {second:?}");

    let folder = tempfile::tempdir().unwrap();
    let (file, mut edited) = (
        folder.path().join("set.json"),
        world.scenario.machine_set(set, 2),
    );
    provider_spec(&mut edited)["instanceType"] = second.into();
    std::fs::write(&file, edited.to_string()).unwrap();
    let from_file = ["plan", "-f", file.to_str().unwrap()];
    rollout(&from_file)
        .await
        .expect(0, &[&difference, "2 drifted and kept", STRATEGY]);
    let patch =
        json!({"metadata": {"annotations": {STRATEGY: "RollingUpdate"}}, "spec": edited["spec"]});
    let planned = rollout(&["plan", set, "--patch", &patch.to_string()]).await;
    planned.expect(0, &[name(&machine), "2 Machines to replace", "2 rounds"]);
    rollout(&["plan", set]).await.expect(0, &["2 unchanged"]);
    rollout(&["restart", set]).await.expect(1, &[STRATEGY]);
    rollout(&["status", "absent"])
        .await
        .expect(1, &["no MachineSet \"absent\""]);

    set_type(&world, set, second).await;
    let explained = tool(&world, &["explain", name(&machine)]).await;
    explained.expect(0, &["has drifted", &difference]);
    let audit = ["audit", "-l", "machine.openshift.io/cluster-api-cluster"];
    tool(&world, &audit)
        .await
        .expect(0, &[name(&machine), &difference, "0 findings, 2 drifted"]);
    let report = tool(&world, &[&audit[..], &["-o", "json"]].concat())
        .await
        .json();
    assert_eq!(report["drifted"][0]["differences"][0]["template"], second);
    rollout(&["status", set])
        .await
        .expect(1, &["2 Machines drifted", STRATEGY]);

    rollout(&["pause", &format!("machineset/{set}")])
        .await
        .expect(0, &[" paused"]);
    annotate(&world, set, json!({STRATEGY: "RollingUpdate"})).await;
    rollout(&["restart", set]).await.expect(1, &["resume"]);
    rollout(&["status", set, "--timeout", "1s"])
        .await
        .expect(1, &["is paused", "Timed out"]);
    assert_eq!(world.cloud().ever_made(), 2);
    rollout(&["resume", set]).await.expect(0, &["resumed"]);
    rollout(&["status", set])
        .await
        .expect(0, &["of 2 Machines are updated", "successfully rolled out"]);
    assert_eq!(
        (of_type(&world, second), world.made_and_left()),
        (2, (4, 2))
    );

    rollout(&["restart", set]).await.expect(0, &["restarted"]);
    let status = rollout(&["status", set, "-o", "json"]).await.json();
    assert_eq!(
        (&status["state"], &status["updated"]),
        (&json!("Complete"), &json!(2))
    );
    assert_eq!(world.made_and_left(), (6, 2));

    let broken = json!({"spec": {"template": {"spec": {"providerSpec": {"value": {"ami": {"id": "ami-none"}}}}}}});
    sets(&world).patch(set, &broken).await.unwrap();
    rollout(&["status", set])
        .await
        .expect(1, &["has stalled", "ami-none"]);
}

#[tokio::test(start_paused = true)]
async fn validate_refuses_a_bad_annotation_on_a_set_or_a_class() {
    let world = World::prepare(Setup::gardener(Cloud::Gcp)).await;
    let mut class = drover::sim::fleet::gardener::class(&world.scenario, "pool");
    class["metadata"]["annotations"] = json!({crate::fallback::ANNOTATION: "t2a-standard-4"});
    let world = World::prepare(Setup {
        cloud: Cloud::Aws,
        ..Setup::default()
    })
    .await;
    let mut set = world.scenario.machine_set("pool", 1);
    set["metadata"]["annotations"] = json!({STRATEGY: "Recreate", crate::fallback::ANNOTATION: "t2.large",
        "capacity.cluster-autoscaler.kubernetes.io/cpu": "4"});
    let ran = run(&["validate", "-"], format!("{class}\n{set}").as_bytes()).await;
    let phrases = [
        "t2a-standard-4 is arm64",
        "must be RollingUpdate",
        "t2.large is smaller",
        "2 faults",
    ];
    ran.expect(1, &phrases);
}
