//! A bad providerSpec fails its own Machine, says what is wrong, and never blocks a deletion.

use drover::sim::fleet::Stage;
use serde_json::{Value, json};
use toml::toml;

use crate::support::{Setup, World, phase, provider_spec, text};

/// Each case is a field, its bad value, and what the Machine's message must name.
async fn each_fails_alone_and_can_be_deleted(cases: &[(&str, Value, &str)]) {
    // A deletion that waited out the lag window would never end.
    let config = toml! { [timeouts] lag_window = "1h" };
    let world = World::start_with(Setup {
        config,
        ..Setup::default()
    })
    .await;
    let mut names = Vec::new();
    for (n, (field, value, _)) in cases.iter().enumerate() {
        let spoil = |machine: &mut Value| provider_spec(machine)[field] = value.clone();
        names.push(world.add_edited_machine(&n.to_string(), spoil).await);
    }
    world.add_running_machine("good").await;
    for (name, (_, _, named)) in names.iter().zip(cases) {
        let machine = world.reaches(name, Stage::Failed).await;
        assert_eq!(machine["status"]["errorReason"], "InvalidConfiguration");
        assert!(
            text(&machine, "/status/errorMessage").contains(named),
            "{named} is not in {machine:#}"
        );
        assert_eq!(world.event(name, "FailedCreate").await["type"], "Warning");
        world.remove(name).await;
    }
    assert_eq!(
        (world.cloud().ever_made(), world.cloud().vm_count()),
        (1, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_malformed_field_is_named() {
    each_fails_alone_and_can_be_deleted(&[
        ("instanceType", Value::Null, "instanceType"),
        ("regionId", json!(""), "regionId"),
        ("securityGroups", json!(7), "securityGroups"),
        ("systemDisk", json!({ "size": "large" }), "systemDisk.size"),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_value_that_the_cloud_does_not_have_is_named() {
    let tagged = json!({ "type": "Tags", "tags": [{ "Key": "Name", "Value": "no-such-tag" }] });
    each_fails_alone_and_can_be_deleted(&[
        ("imageId", json!("m-none"), "m-none"),
        ("instanceType", json!("ecs.none"), "ecs.none"),
        (
            "resourceGroup",
            json!({ "type": "Name", "name": "no-such-group" }),
            "no-such-group",
        ),
        (
            "vSwitch",
            json!({ "type": "ID", "id": "vsw-none" }),
            "vsw-none",
        ),
        ("vSwitch", tagged, "no-such-tag"),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_spec_broken_later_neither_fails_the_machine_nor_misdirects_its_deletion() {
    let world = World::start().await;
    let name = world.add_running_machine("a").await;
    let broken = json!({ "regionId": "cn-beijing", "instanceType": null, "systemDisk": "large" });
    world
        .machines()
        .patch(
            &name,
            &json!({ "spec": { "providerSpec": { "value": broken } } }),
        )
        .await
        .unwrap();
    world.start_controller();
    world.idle(6).await;
    assert_eq!(phase(&world.machine(&name).await), "Running");
    world.remove(&name).await;
    assert_eq!(
        (world.cloud().ever_made(), world.cloud().vm_count()),
        (1, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_machine_without_a_cluster_label_waits_for_one() {
    let world = World::start().await;
    let label = "machine.openshift.io/cluster-api-cluster";
    let unlabel = |machine: &mut Value| machine["metadata"]["labels"] = json!({});
    let (fixed, dropped) = (
        world.add_edited_machine("a", unlabel).await,
        world.add_edited_machine("b", unlabel).await,
    );
    for name in [&fixed, &dropped] {
        assert!(text(&world.event(name, "FailedValidate").await, "/message").contains(label));
    }
    world.remove(&dropped).await;
    assert_eq!(world.cloud().ever_made(), 0);
    world
        .machines()
        .patch(
            &fixed,
            &json!({ "metadata": { "labels": { label: "sample" } } }),
        )
        .await
        .unwrap();
    world.reaches(&fixed, Stage::Running).await;
}
