//! Which specs are run, and which are refused.

use drover::sim::clouds::gcp;
use drover::sim::fleet::{CLUSTER, Stage};
use serde_json::{Value, json};

use super::{add, setup};
use crate::support::{World, says, text};

async fn warns(world: &World, name: &str, words: &str) {
    let fits =
        |event: &Value| event["type"] == "Warning" && text(event, "/message").contains(words);
    let find = async || world.events(name).await.into_iter().find(fits);
    world.until(&format!("{name} warns of {words}"), find).await;
}

#[tokio::test(start_paused = true)]
async fn what_was_never_valid_is_named_and_can_be_mended_or_deleted() {
    let world = World::start_with(setup()).await;
    let nowhere = add(&world, "a", |owner, _| {
        owner["spec"]["failureDomain"] = json!("us-central1-z")
    })
    .await;
    let imageless = add(&world, "b", |_, machine| {
        machine["spec"]["image"] = json!("projects/p/global/images/lost")
    })
    .await;
    let mislabelled = add(&world, "c", |_, machine| {
        machine["spec"]["additionalLabels"] = json!({"a/b": "c"})
    })
    .await;
    for (name, words) in [
        (&nowhere, "us-central1-z"),
        (&imageless, "lost"),
        (&mislabelled, "spec.additionalLabels"),
    ] {
        let machine = world.reaches(name, Stage::Failed).await;
        assert!(says(&machine, words), "{machine}");
    }
    world.remove(&nowhere).await;
    world.remove(&imageless).await;
    assert_eq!(world.cloud().ever_made(), 0);

    let mend = json!({"spec": {"additionalLabels": null}});
    world.machines().patch(&mislabelled, &mend).await.unwrap();
    world
        .until_machine(&mislabelled, "is ready", |machine| {
            machine["status"]["ready"] == true && !says(machine, "failure")
        })
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_lone_disabled_vtpm_and_a_missing_resource_tag_keep_no_vm_from_running() {
    let world = World::start_with(setup()).await;
    let name = add(&world, "a", |_, machine| {
        let tag = json!({"parentID": "sim-project", "key": "absent", "value": "absent"});
        machine["spec"]["resourceManagerTags"] = json!([tag]);
        machine["spec"]["shieldedInstanceConfig"] =
            json!({"virtualizedTrustedPlatformModule": "Disabled"});
    })
    .await;
    world.reaches(&name, Stage::Running).await;
    let sent = world.vm(&name).parameters;
    assert_eq!(sent["shieldedInstanceConfig"]["enableVtpm"], false);
    assert_eq!(sent["params"], Value::Null);
}

#[tokio::test]
async fn an_endpoint_that_the_config_does_not_name_is_never_called() {
    let world = World::prepare(setup().real()).await;
    let other = gcp::Gce::start(Default::default()).unwrap();
    let clusters = world.scenario.objects(&world.client, "GCPCluster");
    let point_at = async |endpoint: String| {
        let patch = json!({"spec": {"serviceEndpoints": {"compute": endpoint}}});
        clusters.patch(CLUSTER, &patch).await.unwrap();
    };
    // The schema of a GCPCluster takes only https.
    point_at(other.endpoint().replace("http:", "https:")).await;
    world.start_controller();
    let name = add(&world, "a", |_, _| {}).await;
    warns(&world, &name, "spec.serviceEndpoints.compute").await;
    assert_eq!((world.cloud().calls().len(), other.calls().len()), (0, 0));
}
