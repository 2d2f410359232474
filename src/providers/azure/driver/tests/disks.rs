//! Which disks are deleted, and which are somebody's data.

use super::*;

fn data_disk(policy: &str) -> Value {
    json!({"zone": null, "dataDisks": [{"nameSuffix": "data", "diskSizeGB": 4, "deletionPolicy": policy}]})
}

/// With the cluster's mark and these tags.
fn plant_disk(bench: &Bench, name: &str, more: Value) {
    let fields = json!({"tags": with(json!(*bench.owner("").marks), more)});
    bench.cloud.plant_resource(Part::Disk, name, None, &fields);
}

/// As the lifecycle does when a Machine is deleted.
async fn remove(bench: &Bench, name: &str) {
    for _ in 0..5 {
        let Some(found) = bench.search(name).await.pop() else {
            return;
        };
        bench.delete(&found.id).await.unwrap();
    }
    panic!("something is always left");
}

#[tokio::test(start_paused = true)]
async fn an_earlier_machines_kept_disk_is_not_deleted_unseen() {
    for bench in [Bench::new(Api::Openshift), Bench::on_stack_hub()] {
        let Call::Create(launch, spec) = bench.order("a", data_disk("Detach"), true).await.unwrap()
        else {
            panic!("not a create");
        };
        let mut earlier = Launch::clone(&launch);
        earlier.owner.uid = "earlier".into();
        bench
            .finish(&Call::Create(earlier.into(), spec))
            .await
            .unwrap();
        remove(&bench, "a").await;

        for is_first in [true, false, false, false] {
            let error = bench
                .create("a", data_disk("Delete"), is_first)
                .await
                .unwrap_err();
            assert!(error.message.contains("a_data"), "{error}");
        }
        tokio::time::sleep(Duration::from_mins(4)).await;
        remove(&bench, "a").await;
        assert_eq!(bench.cloud.names(Part::Disk), ["a_data"]);
        assert!(bench.cloud.names(Part::Interface).is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_data_disk_is_deleted_unseen_only_if_the_machines_vm_was_seen_with_it() {
    for (is_seen, left) in [(true, ""), (false, "a_data")] {
        let mut bench = Bench::new(Api::Openshift);
        bench.create("a", data_disk("Delete"), true).await.unwrap();
        bench.cloud.edit(&bench.cloud.vms()[0].id, |vm| {
            let body = vm
                .parameters
                .to_string()
                .replace(r#""Delete""#, r#""Detach""#);
            vm.parameters = serde_json::from_str::<Value>(&body).unwrap().into();
        });
        bench.find("a").await.unwrap();
        bench.delete("a").await.unwrap();
        if !is_seen {
            bench.restart();
        }
        remove(&bench, "a").await;
        assert_eq!(bench.cloud.names(Part::Disk).join(" "), left);
    }
}

#[tokio::test(start_paused = true)]
async fn a_disk_in_the_way_is_deleted_only_if_it_is_the_machines_or_says_that_it_was_to_go() {
    let cases = [
        (json!({}), false),
        (json!({"drover-machine-uid": "earlier"}), false),
        (
            json!({"drover-machine-uid": "earlier", "drover-disks": "_other"}),
            false,
        ),
        (
            json!({"drover-machine-uid": "earlier", "drover-disks": "_data"}),
            true,
        ),
        (json!({"drover-machine-uid": "uid-a"}), true),
    ];
    for (more, goes) in cases {
        let bench = Bench::new(Api::Openshift);
        bench.cloud.permit(Default::default());
        plant_disk(&bench, "a_data", more);
        let made = bench.create("a", data_disk("Delete"), false).await;
        assert_eq!(
            made.err().map(|it| it.code),
            (!goes).then(|| "PartInUse".into())
        );
        assert_eq!(bench.cloud.count("disks.delete"), usize::from(goes));
    }
}

#[tokio::test(start_paused = true)]
async fn a_kept_disk_with_no_uid_is_never_attached() {
    let bench = Bench::new(Api::Openshift);
    bench.cloud.permit(Default::default());
    plant_disk(&bench, "a_data", json!({}));
    let error = bench
        .create("a", data_disk("Detach"), false)
        .await
        .unwrap_err();
    assert_eq!(error.code, "PartInUse");
    assert_eq!(bench.cloud.count("virtualMachines.put"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_kept_disk_whose_name_ends_like_gardeners_is_no_leftover() {
    let bench = Bench::new(Api::Openshift);
    bench.cloud.permit(Default::default());
    plant_disk(&bench, "prod-worker-abc_etcd-0-data-disk", json!({}));
    assert_eq!(bench.see(Call::List(None)).await.unwrap(), []);
    for name in ["prod", "prod-worker", "prod-worker-abc"] {
        assert_eq!(bench.search(name).await, []);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_os_disk_goes_though_its_vm_and_interface_have_gone() {
    let mut bench = Bench::new(Api::Openshift);
    plant_disk(&bench, "a_OSDisk", json!({}));
    let found = bench.search("a").await;
    assert_eq!(ids(&found), ["disk/a_OSDisk"]);
    assert!(found[0].is_leftover() && found[0].answers_to(&bench.owner("a")));
    assert_eq!(bench.see(Call::List(None)).await.unwrap(), []);

    bench.restart();
    bench.delete("disk/a_OSDisk").await.unwrap();
    assert_eq!(bench.search("a").await, []);
    assert!(bench.cloud.names(Part::Disk).is_empty());
    assert_eq!(
        bench.cloud.count("disks.delete"),
        2,
        "the second hears that there is none"
    );

    bench.cloud.plant(bench.go_vm("b"));
    assert_eq!(
        bench.delete("disk/b_OSDisk").await.unwrap_err().code,
        "PartInUse"
    );
}

#[tokio::test(start_paused = true)]
async fn an_os_disk_that_goes_with_its_vm_takes_no_delete() {
    let bench = Bench::new(Api::Openshift);
    bench.create("a", json!({}), true).await.unwrap();
    remove(&bench, "a").await;
    assert!(bench.cloud.names(Part::Disk).is_empty());
    assert_eq!(bench.cloud.count("disks.delete"), 0);
}
