use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use uuid::Uuid;

use super::claims::Creator;
use super::*;
use crate::api::Policy;
use crate::api::openshift::OpenshiftReconciler;
use crate::model::{
    Address, AddressKind, INSTALLATION_TAG, Instance, Launch, LaunchSpec, Meta, Naming, Object,
    ObjectKey, Power, Scope, Shared, Tags, Text, Time, take_uid,
};
use crate::node::{Node, Pod};
use crate::providers::alibaba::spec as alibaba;
use crate::providers::gcp::spec as gcp;

fn site(namespace: &str, installation: &str) -> Arc<Site> {
    Arc::new(Site {
        scope: Scope::new(alibaba::place("cn-hangzhou").unwrap(), None),
        marks: Shared::default(),
        naming: Naming::InstanceName,
        namespace: namespace.into(),
        installation: Some(installation.into()),
        workload: Text::default(),
        target_pools: Vec::new(),
    })
}

/// `i-<number>`, which this installation made for Machine `m<number>`.
fn vm(number: usize) -> Listed {
    let address = Address {
        kind: AddressKind::InternalIp,
        address: format!("10.0.0.{number}").into(),
    };
    let instance = Instance {
        id: format!("i-{number}").into(),
        name: format!("m{number}").into(),
        uid_tag: Some(format!("u{number}").into()),
        addresses: [address].into(),
        ..Instance::default()
    };
    let (site, instance) = (site("ns", "ours"), instance.into());
    tagged(Listed { site, instance }, Some("ours"))
}

fn edited(mut vm: Listed, edit: impl FnOnce(&mut Instance)) -> Listed {
    edit(Arc::make_mut(&mut vm.instance));
    vm
}

fn tagged(vm: Listed, installation: Option<&str>) -> Listed {
    let tag = installation.map(|name| (INSTALLATION_TAG.into(), name.into()));
    edited(vm, |it| it.tags = Shared::new(Tags::from_iter(tag)))
}

/// Machine `m<number>`, running on its VM.
fn machine(number: usize) -> Claim {
    Claim {
        key: ObjectKey::new("ns", format!("m{number}")),
        uid: format!("u{number}").into(),
        id: format!("i-{number}").into(),
        place: alibaba::place("cn-hangzhou").map(Shared::new),
        is_steady: true,
        node: None,
    }
}

#[test]
fn a_vm_is_a_second_only_while_its_machine_runs_steadily_on_one_that_exists() {
    let by_name = edited(vm(9), |it| it.name = "m0".into());
    let by_name_tag = edited(vm(9), |it| it.name_tag = Some("m0".into()));
    let by_uid = edited(vm(9), |it| it.uid_tag = Some("u0".into()));
    let status = |vm: &Listed, claim, listed| Claims::from_iter([claim]).status(vm, listed);
    let first = [vm(0)];
    assert_eq!(status(&vm(0), machine(0), &first), ClaimStatus::Recorded);
    assert_eq!(status(&vm(9), machine(0), &first), ClaimStatus::Orphan);
    for second in [by_name, by_name_tag, by_uid] {
        let unrecorded = Claim {
            id: "".into(),
            ..machine(0)
        };
        let unsteady = Claim {
            is_steady: false,
            ..machine(0)
        };
        let key = machine(0).key;
        assert_eq!(
            status(&second, machine(0), &first),
            ClaimStatus::Second(key)
        );
        assert_eq!(status(&second, machine(0), &[]), ClaimStatus::Reserved);
        assert_eq!(status(&second, unrecorded, &first), ClaimStatus::Reserved);
        assert_eq!(status(&second, unsteady, &first), ClaimStatus::Reserved);
    }
}

#[test]
fn a_machine_that_is_unreadable_or_paused_claims_all_that_it_might() {
    let metadata = json!({"name": "m0", "namespace": "ns", "uid": "u1"});
    let spec = json!({"providerID": "alicloud://cn-hangzhou.i-2"});
    for status in [json!(7), json!({"authoritativeAPI": "ClusterAPI"})] {
        let machine = json!({"metadata": metadata, "spec": spec, "status": status});
        let claims =
            Claims::from_iter([Claim::parse::<OpenshiftReconciler>(&machine.to_string()).unwrap()]);
        let listed = [0, 1, 2, 3].map(vm);
        let claimed = listed
            .each_ref()
            .map(|vm| claims.status(vm, &listed).is_claimed());
        assert_eq!(claimed, [true, true, true, false], "{status}");
    }
}

#[test]
fn a_vm_is_ours_by_its_tag_or_by_a_living_machine() {
    let claims = Claims::from_iter([machine(0)]);
    let maker = |suspect: Listed| {
        let found = suspects(&[tagged(vm(0), Some("earlier")), suspect], &claims);
        assert_eq!(found.len(), 1);
        found[0].maker
    };
    assert_eq!(maker(vm(1)), Creator::ThisInstallation);
    assert_eq!(
        maker(tagged(vm(1), Some("earlier"))),
        Creator::ThisInstallation
    );
    assert_eq!(
        maker(tagged(vm(1), Some("other"))),
        Creator::AnotherInstallation
    );
    assert_eq!(maker(tagged(vm(1), None)), Creator::Unknown);
    let second = edited(tagged(vm(1), None), |it| it.uid_tag = Some("u0".into()));
    assert_eq!(maker(second), Creator::ThisInstallation);
}

#[test]
fn of_two_clusters_with_the_same_tags_the_maker_answers_for_a_vm() {
    let twin = Listed {
        site: site("twin", "other"),
        ..vm(1)
    };
    for listed in [[vm(1), twin.clone()], [twin, vm(1)]] {
        let found = suspects(&listed, &Claims::from_iter([]));
        let [only] = found.as_slice() else { panic!() };
        assert_eq!(only.vm.site.namespace, "ns");
    }
}

#[test]
fn an_installation_differs_by_object_and_by_namespace() {
    let name = |namespace: &str, uid: &str| {
        let object = Meta {
            uid: uid.into(),
            ..Meta::default()
        };
        installation(&namespace.into(), &object)
    };
    // VMs keep it, so it must not change between releases.
    assert_eq!(name("ns", "u"), "8c1f5f91bb1b9839");
    assert_ne!(name("ns", "u"), name("ns", "v"));
    assert_ne!(name("ns", "u"), name("twin", "u"));
}

/// A fleet of `size` VMs, of which the first `orphans` have no Machine, searched at these minutes.
struct Trial {
    listed: Vec<Listed>,
    orphans: usize,
    delete_scope: DeleteScope,
    have_nodes: bool,
}

impl Trial {
    fn new(orphans: usize, size: usize) -> Self {
        Self {
            listed: (0..size).map(vm).collect(),
            orphans,
            delete_scope: DeleteScope::Own,
            have_nodes: false,
        }
    }

    /// The verdicts of the last search. No VM is ever deleted.
    fn verdicts(&self, searches: &[u64]) -> Vec<Result<(), Kept>> {
        let (mut tracker, policy) = (OrphanTracker::default(), Policy::default());
        let claims = (self.orphans..self.listed.len()).map(machine).collect();
        let found = suspects(&self.listed, &claims);
        let each = searches.iter().map(|minutes| {
            let now = Time::EPOCH + Duration::from_mins(*minutes);
            tracker.count(&self.listed, &claims, &found, self.delete_scope);
            let screen = |suspect| tracker.screen(suspect, &policy, now);
            let screened = Vec::from_iter(found.iter().map(screen));
            let free = Vec::from_iter(found.iter().map(|it| (&it.vm, self.have_nodes)));
            match screened.iter().all(Result::is_ok) {
                true => tracker.consent(&free, &policy, now),
                false => screened,
            }
        });
        Vec::from_iter(each).pop().unwrap()
    }

    fn let_go(&self, searches: &[u64]) -> Vec<usize> {
        let verdicts = self.verdicts(searches).into_iter().enumerate();
        verdicts.filter_map(|(n, it)| it.ok().map(|()| n)).collect()
    }
}

#[test]
fn an_orphan_goes_once_it_is_old_and_found_twice_unless_it_is_protected() {
    let mut trial = Trial::new(1, 20);
    assert_eq!(trial.verdicts(&[60, 75]), [Ok(())]);
    assert_eq!(trial.verdicts(&[60]), [Err(Kept::Young)]);
    assert_eq!(trial.verdicts(&[1, 16]), [Err(Kept::Young)]);
    trial.listed[0] = edited(vm(0), |it| it.deletion_protected = true);
    assert_eq!(trial.verdicts(&[60, 75]), [Err(Kept::Protected)]);
}

#[test]
fn no_reach_takes_another_installations_vm() {
    let second = edited(tagged(vm(0), None), |it| it.name = "m1".into());
    let vms = [
        vm(0),
        tagged(vm(0), None),
        second,
        tagged(vm(0), Some("other")),
    ];
    for (delete_scope, taken) in [
        (DeleteScope::Nothing, [false, false, false, false]),
        (DeleteScope::Own, [true, false, false, false]),
        (DeleteScope::UnknownOrphans, [true, true, false, false]),
        (DeleteScope::Unknown, [true, true, true, false]),
    ] {
        let goes = |vm| {
            let mut trial = Trial::new(1, 3);
            (trial.listed[0], trial.delete_scope) = (vm, delete_scope);
            trial.let_go(&[60, 75]) == [0]
        };
        assert_eq!(vms.clone().map(goes), taken, "{delete_scope:?}");
    }
}

#[test]
fn a_start_grants_the_allowance_only_after_a_window_and_until_then_one_in_each_search() {
    let few = Trial::new(4, 20);
    assert_eq!(few.let_go(&[60, 75]), [0]);
    assert_eq!(few.let_go(&[60, 75, 76, 77]), [1]);
    assert_eq!(few.let_go(&[60, 75, 105]), [0, 1, 2, 3]);
}

#[test]
fn a_vm_leaves_the_pools_of_every_site_that_lists_it() {
    let in_pool = |mut vm: Listed, pool: &str| {
        Arc::make_mut(&mut vm.site).target_pools.push(pool.into());
        vm
    };
    let listed = [vm(1), in_pool(vm(1), "api"), in_pool(vm(2), "other")];
    assert_eq!(
        Vec::from_iter(vm(1).target_pools(&listed)),
        [&Text::from("api")]
    );
}

#[test]
fn a_crowd_is_held_for_a_window_and_then_goes_one_at_a_time() {
    let crowd = Trial::new(5, 20);
    assert_eq!(crowd.verdicts(&[60, 75, 90]), vec![Err(Kept::Braked); 5]);
    assert_eq!(crowd.let_go(&[60, 75, 90, 105]), [0]);
    assert_eq!(crowd.let_go(&[60, 75, 90, 105, 120]), [1]);
}

#[test]
fn a_cluster_with_nodes_and_no_machines_waits_for_its_restore() {
    let mut trial = Trial::new(5, 5);
    assert_eq!(trial.let_go(&[60, 75, 999]), [0]);
    trial.have_nodes = true;
    assert_eq!(
        trial.verdicts(&[60, 75, 999]),
        vec![Err(Kept::NoMachineLeft); 5]
    );
    trial.listed.push(vm(5));
    assert_eq!(trial.let_go(&[60, 75, 999]), [0]);
}

fn node(metadata: Value, provider_id: &str, ips: &[&str]) -> Node {
    let addresses = ips
        .iter()
        .map(|ip| json!({"type": "InternalIP", "address": ip}));
    let status = json!({"addresses": Vec::from_iter(addresses)});
    let node = json!({"metadata": metadata, "spec": {"providerID": provider_id}, "status": status});
    Node::parse(&node.to_string()).unwrap()
}

#[test]
fn a_node_is_known_by_its_provider_id_or_else_its_addresses_or_else_its_name() {
    let on_gce = edited(vm(1), |it| {
        (it.id, it.zone) = ("m1".into(), "zone-a".into())
    });
    for (vm, name, provider_id, ips, is_its) in [
        (&vm(1), "other", "cn-hangzhou.i-1", &[][..], true),
        (&vm(1), "m1", "cn-hangzhou.i-2", &["10.0.0.1"], false),
        (&vm(1), "other", "", &["fd00::1", "10.0.0.1"], true),
        (&vm(1), "m1", "", &["10.0.0.2"], false),
        (&vm(1), "m1.example.internal", "", &[], true),
        (&vm(1), "iz1z", "", &[], true),
        (&vm(1), "other", "", &[], false),
        (&on_gce, "m1", "gce://project/zone-a/m1", &[], true),
        (&on_gce, "m1", "gce://project/zone-b/m1", &[], false),
    ] {
        let node = node(json!({"name": name}), provider_id, ips);
        assert_eq!(node.runs_on(vm), is_its, "{node:?}");
    }
}

#[test]
fn a_node_is_idle_with_only_daemons_and_pods_that_are_over() {
    let pod = |metadata: Value, phase: &str| {
        let pod = json!({"metadata": metadata, "status": {"phase": phase}});
        Pod::parse(&pod.to_string()).unwrap()
    };
    let is_idle = |metadata, pods: &[Pod]| node(metadata, "", &[]).check_idle(&vm(1), pods).is_ok();
    let daemon = json!({"ownerReferences": [{"kind": "DaemonSet", "controller": true}]});
    let stuck = json!({"deletionTimestamp": "2026-01-01T00:00:00Z"});
    let harmless = [
        pod(daemon, "Running"),
        pod(json!({}), "Succeeded"),
        pod(stuck, "Running"),
    ];
    assert!(is_idle(json!({}), &harmless));
    assert!(!is_idle(json!({}), &[pod(json!({}), "Pending")]));
    assert!(!is_idle(
        json!({"labels": {"node-role.kubernetes.io/master": ""}}),
        &[]
    ));
    let of = |machine| json!({"annotations": {"machine.openshift.io/machine": machine}});
    assert!(is_idle(of("ns/m1"), &[]));
    assert!(!is_idle(of("elsewhere/m1"), &[]));
}

#[test]
fn a_ready_node_is_not_idle_until_the_volumes_of_the_pods_that_left_have_detached() {
    let daemon = |phase| {
        let metadata = json!({"ownerReferences": [{"kind": "DaemonSet", "controller": true}]});
        let spec = json!({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]});
        let pod = json!({"metadata": metadata, "spec": spec, "status": {"phase": phase}});
        Pod::parse(&pod.to_string()).unwrap()
    };
    for (ready, pods, is_idle) in [
        ("True", vec![], false),
        ("True", vec![daemon("Succeeded")], false),
        ("True", vec![daemon("Running")], true),
        ("Unknown", vec![], true),
    ] {
        let conditions = json!([{"type": "Ready", "status": ready}]);
        let status = json!({"conditions": conditions, "volumesInUse": ["disk"]});
        let node = json!({"metadata": {}, "status": status});
        let verdict = Node::parse(&node.to_string())
            .unwrap()
            .check_idle(&vm(1), &pods);
        assert_eq!(verdict.is_ok(), is_idle, "{ready}, {pods:?}");
    }
}

#[test]
fn a_vm_with_no_room_for_another_tag_names_its_installation_in_the_uid_tag() {
    let tags =
        |count| Tags::from_iter((0..count).map(|n: usize| (n.to_string().into(), "".into())));
    let ecs = |count| {
        LaunchSpec::new(alibaba::Spec {
            tags: tags(count),
            ..Default::default()
        })
    };
    let gce = |count| {
        LaunchSpec::new(gcp::Spec {
            labels: tags(count),
            ..Default::default()
        })
    };
    for (spec, has_room) in [
        (ecs(18), true),
        (ecs(19), false),
        (gce(62), true),
        (gce(63), false),
    ] {
        let launch = Launch {
            is_batchable: false,
            may_fall_back: false,
            is_first: false,
            owner: vm(1).owner(),
            spec: Shared::new(spec),
            user_data: None,
            token: Uuid::nil(),
        };
        let owner = launch.made_by("ours".into()).owner;
        assert_eq!(owner.marks.contains_key(INSTALLATION_TAG), has_room);
        let mut written = Tags::clone(&owner.marks);
        written.insert("uid".into(), owner.uid);
        assert_eq!(take_uid(&mut written, "uid").unwrap(), "u1");
        assert_eq!(written, *vm(1).instance.tags);
    }
}

#[test]
fn a_leftover_is_its_machines_while_that_exists_and_then_goes_without_the_brake() {
    let leftover = |number| {
        edited(vm(number), |it| {
            (it.id, it.power) = (format!("port/{number}").into(), Power::Leftover)
        })
    };
    let listed = Vec::from_iter((0..20).map(leftover).chain([vm(0)]));
    let claims = Claims::from_iter([machine(0)]);
    let found = suspects(&listed, &claims);
    assert_eq!(found.len(), 19);
    assert!(found.iter().all(|it| it.vm.instance.name != "m0"));

    let mut tracker = OrphanTracker::default();
    tracker.count(&listed, &claims, &found, DeleteScope::Own);
    let free = Vec::from_iter(found.iter().map(|it| (&it.vm, false)));
    let verdicts = tracker.consent(&free, &Policy::default(), Time::EPOCH);
    assert_eq!(verdicts, vec![Ok(()); 19]);

    // The cloud does not say how old it is.
    let (policy, first) = (Policy::default(), Time::EPOCH + Duration::from_hours(100));
    for (minutes, verdict) in [(0, Err(Kept::Young)), (15, Err(Kept::Young)), (30, Ok(()))] {
        tracker.count(&listed, &claims, &found, DeleteScope::Own);
        let now = first + Duration::from_mins(minutes);
        assert_eq!(tracker.screen(&found[0], &policy, now), verdict);
    }
}
