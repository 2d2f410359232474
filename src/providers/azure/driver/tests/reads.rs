//! Sweeps, look-ups and searches.

use super::*;
use crate::model::AddressKind;
use crate::sim::simulator::VmState;

fn count(actions: &[Action], action: Action) -> usize {
    actions.iter().filter(|it| **it == action).count()
}

fn denied() -> Fault {
    Fault::code(403, "AuthorizationFailed")
}

fn is_whole(vm: &Instance) -> bool {
    vm.power == Power::Running
        && vm
            .addresses
            .first()
            .is_some_and(|it| it.kind == AddressKind::InternalIp)
}

#[tokio::test(start_paused = true)]
async fn a_sweep_of_five_thousand_takes_under_250_calls_with_or_without_its_optional_lists() {
    let mut bench = Bench::new(Api::Gardener);
    bench.plant(5000);
    bench
        .cloud
        .configure(|it| it.latency = Duration::from_millis(50));
    let marks = json!({"tags": *bench.owner("").marks});
    bench
        .cloud
        .plant_resource(Part::Interface, "gone-nic", Some("gone"), &marks);
    for (without, expected) in [
        ("", 206),
        ("resources.query", 200),
        ("virtualMachines.listAll", 146),
    ] {
        bench.cloud.clear_faults();
        bench.cloud.script(without, usize::MAX, denied());
        bench.restart();
        for is_first in [true, false] {
            tokio::time::sleep(Duration::from_mins(3)).await;
            bench.actions();
            let (leftovers, vms): (Vec<_>, Vec<_>) = bench
                .see(Call::List(None))
                .await
                .unwrap()
                .into_iter()
                .partition(Instance::is_leftover);
            assert!(vms.len() == 5000 && vms.iter().all(is_whole));
            assert_eq!(ids(&leftovers), ["interface/gone-nic"]);
            let calls = bench.actions().len();
            assert!(
                calls == expected || (is_first && (!without.is_empty() || calls == expected + 1)),
                "{calls} without {without}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_look_at_many_takes_the_lists_and_a_get_for_each_that_they_lack() {
    let bench = Bench::new(Api::Openshift);
    let mut names = bench.plant(120);
    bench.cloud.options(|it| it.empty_first_page = true);
    names.push("absent".into());
    let found = bench.see(Call::Find(names)).await.unwrap();
    assert!(found.len() == 120 && found.iter().all(is_whole));
    let actions = bench.actions();
    assert_eq!(
        (count(&actions, "virtualMachines.get"), actions.len()),
        (1, 14),
        "{actions:?}"
    );

    bench.cloud.set_lists_nothing(true);
    assert_eq!(
        bench
            .see(Call::Find(
                found.iter().take(30).map(|it| it.id.clone()).collect()
            ))
            .await
            .unwrap()
            .len(),
        30
    );
}

#[tokio::test(start_paused = true)]
async fn only_a_vm_or_a_group_that_is_not_there_reads_as_absent() {
    let bench = Bench::new(Api::Openshift);
    bench.plant(1);
    bench
        .cloud
        .permit(sim::permissions::openshift().without("Microsoft.Compute/virtualMachines/read"));
    assert_eq!(
        bench.see(Call::List(None)).await.unwrap_err().class,
        ErrorClass::Auth
    );
    bench.cloud.permit(sim::permissions::openshift());
    for code in ["SubscriptionNotFound", "InvalidResourceType"] {
        bench
            .cloud
            .script("virtualMachines.get", 1, Fault::code(404, code));
        assert!(bench.find("vm-0").await.is_err(), "{code}");
    }
    bench.tamper(|_, reply| *reply.body_mut() = "{}".into());
    assert_eq!(
        bench.see(Call::List(None)).await.unwrap_err().class,
        ErrorClass::OutcomeUnknown
    );

    bench.tamper(|_, _| {});
    bench.cloud.options(|it| it.groups.clear());
    assert_eq!(bench.search_seen("vm-0").await, []);
    assert_eq!(bench.delete("vm-0").await, Ok(()));
    assert_eq!(
        bench.create("a", json!({}), true).await.unwrap_err().class,
        ErrorClass::InvalidConfig
    );
    bench.actions();
    assert_eq!(bench.find("../disks").await, Ok(None));
    assert_eq!(bench.actions(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn addresses_outlast_a_failed_read_and_are_read_again_for_a_new_vm_of_the_name() {
    let bench = Bench::new(Api::Openshift);
    let vm = bench.cloud.plant(bench.go_vm("a").with_public_ip());
    bench.cloud.script(
        "networkInterfaces.get",
        1,
        Fault::code(500, "InternalServerError"),
    );
    assert!(bench.find("a").await.is_err());
    let seen = bench.find("a").await.unwrap().unwrap();
    let addresses = Vec::from_iter(seen.addresses.iter().map(|it| it.address.to_string()));
    let (private, public) = (vm.ip.to_string(), vm.public_ip.unwrap().to_string());
    assert_eq!(
        addresses,
        [
            &private,
            &public,
            "sample-a.westeurope.cloudapp.azure.com",
            "a",
            "a",
            &format!("a.{}", sim::DNS_SUFFIX)
        ]
    );

    for action in [
        "networkInterfaces.get",
        "networkInterfaces.list",
        "resources.query",
    ] {
        bench.cloud.script(action, usize::MAX, denied());
    }
    assert_eq!(bench.see(Call::List(None)).await.unwrap(), [seen]);

    bench.cloud.clear_faults();
    bench.cloud.remove(&vm.id);
    bench.cloud.remove_resource(Part::Interface, "a-nic");
    let next = bench.cloud.plant(bench.go_vm("a"));
    assert_eq!(
        bench.find("a").await.unwrap().unwrap().addresses[0].address,
        next.ip.to_string()
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_update_of_a_running_vm_is_no_failure() {
    let bench = Bench::new(Api::Openshift);
    let id = bench.cloud.plant(bench.go_vm("a")).id;
    let state = async || {
        let (vm, listed) = (
            bench.find("a").await.unwrap().unwrap(),
            bench.see(Call::List(None)).await.unwrap(),
        );
        assert_eq!(listed.first(), Some(&vm));
        (vm.power, vm.state.to_string())
    };
    bench.cloud.set_state(&id, VmState::Stopped);
    assert_eq!(state().await, (Power::Stopped, "Deallocated".into()));
    bench.cloud.set_state(&id, VmState::Running);
    bench
        .cloud
        .update_vm(&id, &json!({"properties": {"provisioningState": "Failed"}}));
    assert_eq!(state().await, (Power::Running, "Running".into()));
    bench.tamper(|_, reply| {
        *reply.body_mut() = reply.body().replace(
            r#""provisioningState":"Failed""#,
            r#""provisioningState":"Creating""#,
        )
    });
    assert_eq!(state().await, (Power::Starting, "Creating".into()));

    bench.cloud.set_stock_out(true);
    bench.tamper(|_, _| {});
    bench
        .create("b", json!({"vmSize": "Standard_D4s_V3"}), true)
        .await
        .unwrap();
    let failed = bench.find("b").await.unwrap().unwrap();
    assert_eq!(
        (failed.power, failed.sold_out, &*failed.instance_type),
        (Power::Failed, true, "Standard_D4s_V3")
    );
    assert!(
        failed.state.contains("ZonalAllocationFailed"),
        "{}",
        failed.state
    );
}

#[tokio::test(start_paused = true)]
async fn only_a_machines_own_loose_parts_are_leftovers() {
    let bench = Bench::new(Api::Gardener);
    let own = json!({"tags": *bench.owner("").marks});
    let other =
        json!({"tags": {"kubernetes.io-cluster-other": "1", "kubernetes.io-role-node": "1"}});
    let parts = [
        (Part::Interface, "a-nic", &json!({})),
        (Part::Disk, "a-os-disk", &own),
        (Part::Disk, "a-logs-1-data-disk", &own),
        (Part::Disk, "a-2-data-disk", &other),
        (Part::Disk, "a-b-0-data-disk", &own),
        (Part::Interface, "a-b-nic", &own),
        (Part::Disk, "pv-shoot-7", &own),
        (Part::Disk, "a-backup", &own),
        (Part::Address, "sample-a", &own),
    ];
    for (kind, name, fields) in parts {
        bench.cloud.plant_resource(kind, name, None, fields);
    }
    let found = bench.search("a").await;
    assert_eq!(
        ids(&found),
        [
            "disk/a-logs-1-data-disk",
            "disk/a-os-disk",
            "interface/a-nic"
        ]
    );
    assert!(
        found
            .iter()
            .all(|it| it.is_leftover() && it.answers_to(&bench.owner("a")))
    );
    assert!(
        bench
            .find("interface/a-nic")
            .await
            .unwrap()
            .unwrap()
            .answers_to(&bench.owner("a"))
    );

    let mut listed = bench.see(Call::List(None)).await.unwrap();
    listed.retain(|it| it.has_marks(&bench.owner("").marks));
    assert_eq!(
        ids(&listed),
        [
            "disk/a-b-0-data-disk",
            "disk/a-logs-1-data-disk",
            "disk/a-os-disk",
            "interface/a-b-nic"
        ]
    );

    bench.cloud.plant(bench.go_vm("a"));
    assert_eq!(bench.find("interface/a-nic").await, Ok(None));
    assert_eq!(
        bench.delete("disk/a-os-disk").await.unwrap_err().code,
        "PartInUse"
    );
    assert_eq!(bench.cloud.count("disks.delete"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_size_is_measured_in_any_letter_case_from_one_list() {
    let bench = Bench::new(Api::Openshift);
    let measure = async |name: &str| match bench.call(&Call::Measure(name.into())).await? {
        Reply::Capacity(it) => {
            Ok::<_, CloudError>((it.cpus, it.memory_mib, it.gpus, it.architecture.unwrap()))
        }
        other => panic!("{other:?}"),
    };
    assert_eq!(
        measure("Standard_D4ps_V5").await,
        Ok((4, 16_384, 0, "arm64".into()))
    );
    assert_eq!(
        measure("Standard_NC4as_T4_v3").await,
        Ok((4, 28_672, 1, "amd64".into()))
    );
    let error = measure("Standard_Z1").await.unwrap_err();
    assert!(error.class == ErrorClass::InvalidConfig && error.unavailable);
    assert_eq!(bench.cloud.count("skus.list"), 1);
}

#[tokio::test(start_paused = true)]
async fn new_tags_keep_the_others_and_the_mark_of_early_releases_counts() {
    let bench = Bench::new(Api::Openshift);
    bench.cloud.plant(
        sim::instance("a")
            .with_tag("kubernetes.io-cluster-sample", "owned")
            .with_tag("Team", "x"),
    );
    assert!(
        bench
            .find("a")
            .await
            .unwrap()
            .unwrap()
            .has_marks(&bench.owner("a").marks)
    );
    let retag = Call::Change(Change::Tag(tags(&[("team", "y")])), vec!["a".into()]);
    for _ in 0..2 {
        bench.finish(&retag).await.unwrap();
    }
    assert_eq!(
        json!(bench.cloud.vms()[0].tags),
        json!({"kubernetes.io-cluster-sample": "owned", "team": "y"})
    );
    assert_eq!(bench.cloud.count("virtualMachines.patch"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_vm_whose_system_was_never_set_up_has_failed_though_it_runs() {
    let bench = Bench::new(Api::Openshift);
    let id = bench.cloud.plant(bench.go_vm("a")).id;
    bench
        .cloud
        .update_vm(&id, &json!({"properties": {"provisioningState": "Failed"}}));
    bench.tamper(|_, reply| {
        *reply.body_mut() = reply
            .body()
            .replace("InternalExecutionError", "OSProvisioningTimedOut")
    });
    for call in [Call::Find(vec!["a".into()]), Call::List(None)] {
        let vm = bench.see(call).await.unwrap().remove(0);
        assert_eq!((vm.power, vm.sold_out), (Power::Failed, false));
        assert!(vm.state.contains("OSProvisioningTimedOut"), "{}", vm.state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_leftover_has_the_age_that_azure_gives_it_or_none() {
    let bench = Bench::new(Api::Gardener);
    let own = json!({"tags": *bench.owner("").marks});
    for (kind, name) in [(Part::Interface, "a-nic"), (Part::Disk, "a-os-disk")] {
        bench.cloud.plant_resource(kind, name, None, &own);
    }
    let listed = bench.see(Call::List(None)).await.unwrap();
    assert_eq!(ids(&listed), ["disk/a-os-disk", "interface/a-nic"]);
    for part in listed {
        assert_eq!(
            part.created == Default::default(),
            part.state == "interface"
        );
    }
}
