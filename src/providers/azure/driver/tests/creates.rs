//! The steps of a create, and what they find in their way.

use super::*;

fn data_disks() -> Value {
    let disk = |name, lun, policy| json!({"nameSuffix": name, "lun": lun, "diskSizeGB": 4, "deletionPolicy": policy});
    json!({"dataDisks": [disk("tmp", 0, "Delete"), disk("own", 1, "Detach")]})
}

#[tokio::test(start_paused = true)]
async fn a_create_takes_one_look_and_two_writes_and_its_first_sight_needs_no_interface() {
    let bench = Bench::new(Api::Gardener);
    bench
        .cloud
        .configure(|it| it.timing.boot = Duration::from_secs(8));
    bench
        .cloud
        .options(|it| it.part_time = Some(Duration::from_millis(400)));
    let create = bench.order("a", json!({}), true).await.unwrap();
    assert_eq!(bench.actions(), ["token", "subnets.get"]);
    bench.finish(&create).await.unwrap();
    assert!(
        bench
            .find("a")
            .await
            .unwrap()
            .unwrap()
            .was_made_for(&bench.owner("a"))
    );
    let mut actions = bench.actions();
    actions.dedup();
    let expected = "networkInterfaces.get networkInterfaces.put networkOperations.get virtualMachines.put operations.get virtualMachines.get";
    assert_eq!(actions.join(" "), expected);
}

#[tokio::test(start_paused = true)]
async fn a_create_that_is_sent_again_changes_nothing_though_the_condition_is_ignored() {
    let mut bench = Bench::new(Api::Openshift);
    bench.cloud.options(|it| it.ignore_if_none_match = true);
    let create = bench
        .order("a", json!({"publicIP": true}), true)
        .await
        .unwrap();
    bench.finish(&create).await.unwrap();
    for _ in 0..2 {
        bench.actions();
        assert_eq!(
            bench.finish(&create).await.unwrap_err().class,
            ErrorClass::AlreadyUsed
        );
        assert!(bench.actions().into_iter().all(is_read));
        bench.restart();
    }
}

#[tokio::test(start_paused = true)]
async fn a_part_of_another_cluster_or_vm_is_neither_used_nor_changed() {
    let bench = Bench::new(Api::Openshift);
    let foreign = json!({"tags": {"kubernetes.io_cluster.other": "owned"}});
    bench
        .cloud
        .plant_resource(Part::Interface, "a-nic", None, &foreign);
    bench
        .cloud
        .plant_resource(Part::Address, "sample-b", None, &foreign);
    let mut thief = bench.go_vm("thief");
    thief.parameters =
        serde_json::from_str::<Value>(&thief.parameters.to_string().replace("thief-nic", "c-nic"))
            .unwrap()
            .into();
    bench.cloud.plant(thief);
    for (name, has_address) in [("a", false), ("b", true), ("c", false)] {
        let error = bench
            .create(name, json!({ "publicIP": has_address }), true)
            .await
            .unwrap_err();
        assert!(
            error.message.contains("another VM's or another cluster's"),
            "{error}"
        );
        assert_eq!(bench.search_seen(name).await, []);
    }
    assert!(bench.actions().into_iter().all(is_read));
}

#[tokio::test(start_paused = true)]
async fn an_interface_that_has_failed_or_is_of_an_older_spec_is_sent_again() {
    let bench = Bench::new(Api::Openshift);
    bench.cloud.options(|it| it.failing_interfaces = 1);
    assert_eq!(
        bench.create("a", json!({}), true).await.unwrap_err().code,
        "InternalServerError"
    );
    bench.cloud.script(
        "virtualMachines.put",
        1,
        Fault::code(409, "SkuNotAvailable"),
    );
    bench.create("a", json!({}), false).await.unwrap_err();
    bench
        .create("a", json!({"subnet": sim::DUAL_STACK_SUBNET}), false)
        .await
        .unwrap();
    assert_eq!(bench.cloud.count("networkInterfaces.put"), 3);
    assert!(
        bench
            .cloud
            .resource(Part::Interface, "a-nic")
            .unwrap()
            .to_string()
            .contains("pipConfig-v6")
    );
}

#[tokio::test(start_paused = true)]
async fn a_kept_disk_of_a_failed_vm_is_attached_or_else_left_and_never_deleted() {
    let reading = "Microsoft.Compute/disks/read Microsoft.Compute/disks/write";
    for (more, disks) in [
        (reading, "a_OSDisk a_own a_tmp"),
        ("", "a_OSDisk a_own a_own-retry1 a_tmp"),
    ] {
        let mut bench = Bench::new(Api::Openshift);
        bench.cloud.permit(sim::permissions::openshift().with(more));
        bench.cloud.set_stock_out(true);
        bench.create("a", data_disks(), true).await.unwrap();
        bench.delete("a").await.unwrap();
        bench.cloud.set_stock_out(false);
        bench.restart();
        if more.is_empty() {
            assert_eq!(
                bench
                    .create("a", data_disks(), false)
                    .await
                    .unwrap_err()
                    .class,
                ErrorClass::Busy
            );
        }
        bench.create("a", data_disks(), false).await.unwrap();
        assert_eq!(bench.cloud.names(Part::Disk).join(" "), disks);
        bench.delete("a").await.unwrap();
        assert_eq!(bench.search_seen("a").await, []);
        assert_eq!(bench.see(Call::List(None)).await.unwrap(), []);
        assert_eq!(bench.cloud.count("disks.delete"), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_earlier_machines_kept_disk_is_never_attached() {
    let bench = Bench::new(Api::Openshift);
    let earlier =
        json!({"tags": {"kubernetes.io_cluster.sample": "owned", "drover-machine-uid": "earlier"}});
    bench
        .cloud
        .plant_resource(Part::Disk, "a_own", None, &earlier);
    bench.cloud.permit(Default::default());
    let error = bench.create("a", data_disks(), true).await.unwrap_err();
    assert!(
        error.class == ErrorClass::InvalidConfig && error.message.contains("a_own"),
        "{error}"
    );
    assert_eq!(
        bench
            .create("a", data_disks(), false)
            .await
            .unwrap_err()
            .code,
        "PartInUse"
    );
    assert_eq!(bench.cloud.vm_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn terms_are_accepted_by_the_first_create_and_not_by_a_look_up() {
    let bench = Bench::new(Api::Gardener);
    let image = json!({"communityGalleryImageID": null, "urn": "sap:gardenlinux:greatest:latest"});
    let fields = json!({"properties": {"storageProfile": {"imageReference": image}}});
    bench.order("a", fields.clone(), true).await.unwrap();
    assert!(bench.actions().into_iter().all(is_read));
    assert!(
        bench.cloud.calls_of("images.get")[0]
            .parameter("path")
            .unwrap()
            .ends_with("/1000.0.0")
    );
    for name in ["a", "b"] {
        bench.create(name, fields.clone(), true).await.unwrap();
    }
    assert_eq!(
        ["agreements.get", "agreements.put"].map(|it| bench.cloud.count(it)),
        [1, 1]
    );
}

#[tokio::test(start_paused = true)]
async fn what_a_spec_names_and_azure_lacks_is_named_before_any_part_is_made() {
    let bench = Bench::new(Api::Openshift);
    let cases = [
        (
            "a",
            json!({"subnet": "none"}),
            "subnet \"none\" of virtual network",
        ),
        (
            "a",
            json!({"internalLoadBalancer": "none"}),
            "internalLoadBalancer \"none\" does not exist",
        ),
        (
            "a",
            json!({"publicLoadBalancer": "sample", "natRule": 2}),
            "natRule must be below 2",
        ),
        (
            "a",
            json!({"vmSize": "Standard_Z1"}),
            "is not offered in westeurope",
        ),
        (
            "a",
            json!({"vmSize": "Standard_B2s", "acceleratedNetworking": true}),
            "has no acceleratedNetworking",
        ),
        (
            &"a".repeat(60),
            json!({"publicIP": true}),
            "give the Machine a shorter name",
        ),
    ];
    for (name, fields, words) in cases {
        let error = bench.create(name, fields, true).await.unwrap_err();
        assert!(
            error.class == ErrorClass::InvalidConfig && error.message.contains(words),
            "{error}"
        );
        assert_eq!(bench.search_seen(name).await, []);
    }
    assert!(bench.actions().into_iter().all(is_read));
}
