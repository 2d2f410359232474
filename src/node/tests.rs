use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::model::{
    Address, AddressKind, HashMap, HashSet, Instance, Meta, ObjectKey, Shared, Tags, Text, Time,
};

const IP: &str = "10.0.0.1";
const ID: &str = "alicloud://region.i-1";

fn at(seconds: u64) -> Time {
    Time::EPOCH + Duration::from_secs(seconds)
}

/// Registered at second 100, with [`IP`].
fn node(name: &str, provider_id: &str) -> Node {
    Node {
        meta: Meta {
            key: ObjectKey::new("", name),
            uid: format!("uid-{name}").into(),
            created: at(100),
            ..Meta::default()
        },
        provider_id: provider_id.into(),
        internal_ips: vec![IP.into()].into(),
        ..Node::default()
    }
}

fn marked(node: Node, machine: &str) -> Node {
    let machine = Some(machine.into());
    Node { machine, ..node }
}

/// For a VM that was made at second 50, with [`IP`].
fn claim(machine: &str, provider_id: &str) -> Claim {
    Claim {
        machine: machine.into(),
        held: None,
        clues: Some(NodeHints {
            provider_id: provider_id.into(),
            internal_ips: vec![IP.into()].into(),
            vm_created: at(50),
            machine_created: at(50),
            verified: false,
        }),
        wish: NodeIntent::Nothing,
    }
}

fn holding(claim: Claim, name: &str) -> Claim {
    let (name, uid) = (name.into(), format!("uid-{name}").into());
    let held = Some(NodeRef { name, uid });
    Claim { held, ..claim }
}

fn links_of(nodes: impl IntoIterator<Item = Node>) -> Links {
    let mut links = Links::default();
    for node in nodes {
        links.put(Arc::new(node));
    }
    links
}

/// The Machine's name serves as its UID.
fn submit(links: &mut Links, claim: Claim) -> Vec<Text> {
    links.claim(&Text::from(claim.machine.to_string()), Arc::new(claim))
}

fn linked(links: &Links, machine: &str) -> String {
    let node = links.node_of(&machine.into());
    node.map(|node| node.meta.key.to_string())
        .unwrap_or_default()
}

/// The name of the Node that `claim` gets, or "".
fn found(nodes: impl IntoIterator<Item = Node>, claim: Claim) -> String {
    let (mut links, machine) = (links_of(nodes), Text::from(claim.machine.to_string()));
    submit(&mut links, claim);
    linked(&links, &machine)
}

#[test]
fn a_provider_id_outranks_an_address_and_several_matches_are_none() {
    assert_eq!(found([node("a", ""), node("b", ID)], claim("m", ID)), "b");
    assert_eq!(found([node("a", "")], claim("m", ID)), "a");
    assert_eq!(found([node("a", ""), node("b", "")], claim("m", ID)), "");
    assert_eq!(found([node("a", ID), node("b", ID)], claim("m", ID)), "");
}

#[test]
fn an_address_counts_unless_the_provider_ids_name_different_vms() {
    for (provider_id, expected) in [
        ("alibabacloud:///region/zone/i-1", "a"),
        ("", "a"),
        ("alicloud://region.i-2", ""),
    ] {
        assert_eq!(found([node("a", ID)], claim("m", provider_id)), expected);
    }
}

#[test]
fn f16_a_node_that_is_older_than_the_vm_is_never_linked() {
    for provider_id in [ID, ""] {
        let mut old = node("old", provider_id);
        old.meta.created = at(49);
        assert_eq!(found([old], claim("m", ID)), "");
    }
}

#[test]
fn a_restored_machine_finds_the_older_node_that_names_it_and_its_vm() {
    for (provider_id, machine, verified, expected) in [
        (ID, "m", false, "old"),
        (ID, "m", true, ""),
        (ID, "other", false, ""),
        ("alibabacloud:///region/zone/i-1", "m", false, ""),
        ("", "m", false, ""),
    ] {
        let (mut old, mut claim) = (marked(node("old", provider_id), machine), claim("m", ID));
        old.meta.created = at(1);
        claim.clues.as_mut().unwrap().verified = verified;
        assert_eq!(found([old], claim), expected);
    }
}

fn addresses(ips: &[&str]) -> Box<[Address]> {
    let internal = |ip: &&str| Address {
        kind: AddressKind::InternalIp,
        address: (*ip).into(),
    };
    ips.iter().map(internal).collect()
}

#[test]
fn any_internal_address_in_any_spelling_links_a_node() {
    for (of_node, expected) in [
        (&["fd00::9", IP][..], "a"),
        (&["10.0.0.2"], "a"),
        (&["FD00:0:0::1"], "a"),
        (&[IP, "10.0.0.2", "fd00::1"], "a"),
        (&["10.0.0.3", "fd00::9"], ""),
    ] {
        let (mut node, mut claim) = (node("a", ""), claim("m", ID));
        node.internal_ips = internal_ips(&addresses(of_node));
        claim.clues.as_mut().unwrap().internal_ips =
            internal_ips(&addresses(&[IP, "10.0.0.2", "fd00::1"]));
        assert_eq!(
            found([node.clone()], claim.clone()),
            expected,
            "{of_node:?}"
        );
        let mut links = Links::default();
        submit(&mut links, claim);
        links.put(Arc::new(node));
        assert_eq!(linked(&links, "m"), expected, "{of_node:?}");
    }
}

#[test]
fn every_node_on_a_vm_is_at_stake_also_if_none_can_be_linked() {
    let vm = |id: &str, name: &str| {
        let (project, zone, addresses) = ("p".into(), "z".into(), addresses(&[IP]));
        Arc::new(Instance {
            id: id.into(),
            name: name.into(),
            project,
            zone,
            addresses,
            created: at(50),
            ..Instance::default()
        })
    };
    let old = |mut node: Node, ready| {
        node.meta.created = at(1);
        with_readiness(node, ready)
    };
    let (ecs, gce) = (vm("i-1", "m"), vm("m", "m"));
    for (vm, nodes, expected) in [
        (&ecs, vec![node("a", ID), node("b", ID)], 2),
        (&ecs, vec![node("a", "alicloud://region.i-2")], 0),
        (&ecs, vec![old(node("a", ID), "True")], 1),
        (&ecs, vec![old(node("a", ""), "True")], 0),
        (&gce, vec![old(node("m", "gce://p/z/m"), "True")], 1),
        (&gce, vec![old(node("m", "gce://p/z/m"), "Unknown")], 0),
        (&gce, vec![node("m", "gce://p/other/m")], 0),
    ] {
        let at_stake = links_of(nodes.clone()).at_stake(&"m".into(), std::slice::from_ref(vm));
        assert_eq!(at_stake.len(), expected, "{nodes:?}");
    }
}

#[test]
fn f16_a_machine_whose_node_has_gone_does_not_take_its_addresss_next_user() {
    assert_eq!(found([node("new", "")], holding(claim("m", ID), "old")), "");
}

#[test]
fn a_held_node_is_known_by_its_uid_and_a_namesake_only_by_its_provider_id() {
    let held = || holding(claim("m", ID), "a");
    assert_eq!(found([node("a", "other")], held()), "a");
    for (provider_id, expected) in [("other", ""), ("", ""), (ID, "a")] {
        let mut namesake = node("a", provider_id);
        namesake.meta.uid = "later".into();
        assert_eq!(found([namesake], held()), expected);
    }
}

#[test]
fn a_node_that_names_another_machine_is_taken_only_on_the_clouds_word() {
    let nodes = || [marked(node("a", ID), "original")];
    let mut copy = holding(claim("copy", ID), "a");
    assert_eq!(found(nodes(), copy.clone()), "");
    copy.clues.as_mut().unwrap().verified = true;
    assert_eq!(found(nodes(), copy), "a");
}

#[test]
fn a_node_that_is_let_go_passes_to_the_machine_that_waits_for_it() {
    let mut links = links_of([node("a", ID)]);
    submit(&mut links, claim("first", ID));
    submit(&mut links, claim("second", ID));
    assert_eq!(linked(&links, "second"), "");
    let concerned = submit(&mut links, claim("first", "other"));
    assert!(concerned.contains(&"second".into()));
    assert_eq!(linked(&links, "second"), "a");
}

fn with_readiness(node: Node, status: &str) -> Node {
    let ready = NodeCondition {
        kind: "Ready".into(),
        status: status.into(),
        since: None,
    };
    Node {
        conditions: [ready].into(),
        ..node
    }
}

fn host(ready: &str) -> Node {
    with_readiness(Node::default(), ready)
}

fn pod(name: &str, workload: u64, created: u64) -> Pod {
    let (key, uid) = (ObjectKey::new("apps", name), name.into());
    let meta = Meta {
        key,
        uid,
        created: at(created),
        ..Meta::default()
    };
    Pod {
        meta,
        workload,
        ..Pod::default()
    }
}

/// Its grace period ends at second 100.
fn terminating(mut pod: Pod) -> Pod {
    pod.meta.deleted = Some(at(100));
    pod
}

#[test]
fn only_pods_that_can_move_and_are_not_yet_leaving_are_evicted() {
    let web = pod("web", 1, 0);
    let pods = vec![
        web.clone(),
        Pod {
            bound_to_node: true,
            ..pod("agent", 2, 0)
        },
        Pod {
            finished: true,
            ..pod("job", 3, 0)
        },
        Pod {
            finished: true,
            ..terminating(pod("kept", 4, 0))
        },
        terminating(pod("old", 5, 0)),
    ];
    let plan = DrainState::default().plan(pods, &host("True"), at(1));
    assert_eq!((&plan.evict, plan.grace), (&vec![web], None));
    let waiting = "waiting for pods to terminate: apps/old, apps/web";
    assert_eq!(plan.report(&[]), DrainReport::Leaving(waiting.into()));
}

#[test]
fn only_the_replacement_of_an_evicted_pod_is_left_behind() {
    let (mut state, node) = (DrainState::default(), host("True"));
    let first = vec![pod("a", 1, 0), pod("sibling", 1, 10)];
    assert_eq!(state.plan(first.clone(), &node, at(10)).evict, first);
    state.note_eviction(&first[0], at(10));
    let (missed, stranger) = (pod("missed", 1, 5), pod("stranger", 2, 12));
    let pods = vec![
        missed.clone(),
        pod("returned", 1, 12),
        first[1].clone(),
        stranger.clone(),
    ];
    assert_eq!(
        state.plan(pods, &node, at(13)).evict,
        [missed, first[1].clone(), stranger]
    );
    let plan = state.plan(vec![pod("returned", 1, 12)], &node, at(14));
    assert_eq!(plan.report(&[]), DrainReport::Empty);
    assert_eq!(name_pods(&state.left), "apps/returned");
}

#[test]
fn a_pod_from_the_second_before_an_eviction_is_not_its_replacement() {
    let mut state = DrainState::default();
    state.note_eviction(&pod("a", 1, 0), at(10));
    let pods = vec![pod("before", 1, 9), pod("since", 1, 10)];
    let plan = state.plan(pods.clone(), &host("True"), at(11));
    assert_eq!(plan.evict, pods[..1]);
}

#[test]
fn a_pod_that_has_returned_costs_one_more_pass() {
    let mut state = DrainState::default();
    state.note_eviction(&pod("a", 1, 0), at(10));
    for is_last in [false, true] {
        let plan = state.plan(vec![pod("returned", 1, 11)], &host("True"), at(12));
        assert_eq!(plan.awaits_none(), is_last);
    }
}

#[test]
fn a_pod_that_comes_late_in_a_long_drain_is_waited_for() {
    let (mut state, node) = (DrainState::default(), host("True"));
    for second in 0..20 {
        state.plan(vec![pod("slow", 1, 0)], &node, at(second));
    }
    assert!(
        !state
            .plan(vec![pod("late", 2, 20)], &node, at(20))
            .awaits_none()
    );
}

#[test]
fn a_dry_run_speaks_for_one_pod_only() {
    for (count, is_empty) in [(0, true), (1, true), (2, false)] {
        let mut state = DrainState::new(NodeRef::default(), true);
        let pods = Vec::from_iter((0..count).map(|n| pod(&format!("p{n}"), 1, 0)));
        let report = state.plan(pods, &host("True"), at(1)).report(&[]);
        assert_eq!(
            (report == DrainReport::Empty, state.left.len()),
            (is_empty, count)
        );
    }
}

#[test]
fn pods_of_ever_new_workloads_are_evicted_and_in_the_end_not_waited_for() {
    let mut state = DrainState::default();
    let is_last = |n: &u64| {
        let plan = state.plan(vec![pod(&format!("p{n}"), *n, *n)], &host("True"), at(*n));
        assert_eq!(plan.evict.len(), 1);
        plan.report(&[]) == DrainReport::Empty
    };
    assert_eq!((0..100).find(is_last), Some(4));
}

#[test]
fn f12_a_terminating_pod_is_waited_for_as_long_as_its_kubelet_may_end_it() {
    for (ready, waived_grace, end) in [
        ("Unknown", None, 0),
        ("False", None, 110),
        ("True", Some(30), 140),
        ("True", None, 700),
    ] {
        let waived_grace = waived_grace.map(Duration::from_secs);
        let pods = vec![Pod {
            waived_grace,
            ..terminating(pod("slow", 1, 0))
        }];
        let mut state = DrainState::default();
        let plan = state.plan(pods.clone(), &host(ready), at(0));
        assert_eq!(plan.grace.is_some(), ready == "Unknown");
        assert_eq!(state.due, (end > 0).then(|| at(end)));
        assert_eq!(plan.awaits_none(), end == 0);
        assert!(state.plan(pods, &host(ready), at(end)).awaits_none());
    }
}

#[test]
fn f14_volumes_are_waited_for_only_while_the_node_is_ready() {
    let daemon = Pod {
        bound_to_node: true,
        has_claims: true,
        ..Pod::default()
    };
    for (ready, pods, expected) in [
        ("True", vec![], DrainReport::Detaching { may_stay: false }),
        (
            "True",
            vec![daemon],
            DrainReport::Detaching { may_stay: true },
        ),
        ("False", vec![], DrainReport::Empty),
        ("Unknown", vec![], DrainReport::Empty),
    ] {
        let node = Node {
            has_volumes: true,
            ..host(ready)
        };
        assert_eq!(
            DrainState::default().plan(pods, &node, at(0)).report(&[]),
            expected
        );
    }
}

#[test]
fn a_report_of_many_refusals_names_the_first_few() {
    let refusal = |n| Refused {
        pod: ObjectKey::new("apps", format!("p{n}")),
        reason: "budget".into(),
        is_wait: true,
    };
    let mut refused: Vec<_> = (0..100).map(refusal).collect();
    let plan = DrainState::default().plan(Vec::new(), &host("True"), at(1));
    let DrainReport::Blocked(text) = plan.report(&refused) else {
        panic!("a refusal must block");
    };
    assert!(text.starts_with("pod apps/p0 cannot be evicted: budget; "));
    assert!(text.ends_with("apps/p2 cannot be evicted: budget; and more"));

    refused[50].is_wait = false;
    let DrainReport::Failed(text) = plan.report(&refused) else {
        panic!("one fault must fail the pass");
    };
    assert!(text.starts_with("pod apps/p50 "), "{text}");
}

fn any_tags() -> impl Strategy<Value = Tags> {
    let text = |pattern: &'static str| pattern.prop_map(Text::from);
    prop::collection::btree_map(text("[a-d]"), text("[xy]?"), 0..4)
}

fn any_taints() -> impl Strategy<Value = Vec<Taint>> {
    let taint = ("[a-c]", "[xy]", "NoSchedule|NoExecute").prop_map(|(key, value, effect)| Taint {
        key: key.into(),
        value: Some(value.into()),
        effect: effect.into(),
        time_added: None,
    });
    prop::collection::vec(taint, 0..4)
}

#[derive(Clone, Debug)]
enum Happening {
    Put(Node),
    Remove(String),
    Claim(Claim),
    Release(String),
}

fn any_happening() -> impl Strategy<Value = Happening> {
    let (names, machines, ids) = ("[abc]", "[mno]", "(r\\.i-[12])?");
    let put = (
        names,
        ids,
        prop::option::of(machines),
        40..60_u64,
        any::<bool>(),
    )
        .prop_map(|(name, id, machine, created, again)| {
            let mut node = node(&name, &id);
            (node.machine, node.meta.created) = (machine.as_deref().map(Into::into), at(created));
            if again {
                node.meta.uid = "later".into();
            }
            Happening::Put(node)
        });
    let ask = (machines, ids, prop::option::of(names)).prop_map(|(machine, id, held)| {
        Happening::Claim(
            held.iter()
                .fold(claim(&machine, &id), |claim, name| holding(claim, name)),
        )
    });
    prop_oneof![
        3 => put,
        3 => ask,
        1 => names.prop_map(Happening::Remove),
        1 => machines.prop_map(Happening::Release),
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn f15_a_sync_keeps_what_others_set_and_needs_no_second_write(
        (labels, taints) in (any_tags(), any_taints()),
        wanted in (any_tags(), any_tags(), any_taints()),
    ) {
        let template = NodeTemplate { labels: wanted.0, annotations: wanted.1, taints: wanted.2 };
        let claim = Claim { wish: NodeIntent::Apply(Shared::new(template.clone())), ..claim("m", ID) };
        let mut node = Node { labels: Fingerprints::of(&labels), taints: taints.clone().into(), ..node("a", ID) };
        let change = NodeChange::needed(&node, &claim).unwrap();
        prop_assert!(change.labels.iter().all(|(key, value)| template.labels.get(key) == Some(value)));

        let mut labels = labels;
        labels.extend(change.labels);
        prop_assert!(template.labels.iter().all(|(key, value)| labels.get(key) == Some(value)));
        node.labels = Fingerprints::of(&labels);
        node.annotations = Fingerprints::of(&change.annotations);
        node.taints = change.taints.map_or(node.taints, Into::into);
        prop_assert!(node.taints.starts_with(&taints));
        let slots = |taints: &[Taint]| -> HashSet<_> {
            taints.iter().map(|taint| (taint.key.clone(), taint.effect.clone())).collect()
        };
        let lacked = &slots(&template.taints) - &slots(&taints);
        prop_assert_eq!(slots(&node.taints[taints.len()..]), lacked);
        prop_assert_eq!(NodeChange::needed(&node, &claim), None);
    }

    #[test]
    fn no_node_is_shared_or_stolen_and_every_machine_hears_of_each_change(
        happenings in prop::collection::vec(any_happening(), 0..30),
    ) {
        let mut links = Links::default();
        let mut heard = HashMap::default();
        for happening in happenings {
            let concerned = match happening {
                Happening::Put(node) => links.put(Arc::new(node)),
                Happening::Remove(name) => links.remove(&name.into()),
                Happening::Claim(claim) => submit(&mut links, claim),
                Happening::Release(machine) => {
                    heard.remove(machine.as_str());
                    links.release(&machine.into())
                }
            };
            heard.extend(concerned.into_iter().map(|uid| (uid.clone(), links.node_of(&uid).cloned())));
            let mut taken = HashSet::default();
            for machine in ["m", "n", "o"].map(Text::from) {
                let node = links.node_of(&machine);
                prop_assert_eq!(node, heard.get(&machine).and_then(Option::as_ref));
                let Some(node) = node else { continue };
                let held = &links.claim_of(&machine).unwrap().held;
                let is_held = held.as_ref().is_some_and(|held| held.uid == node.meta.uid);
                prop_assert!(taken.insert(node.meta.key.clone()));
                prop_assert!(node.machine.iter().all(|named| named.name == machine));
                let clues = links.claim_of(&machine).unwrap().clues.as_ref().unwrap();
                let vouched_for = node.machine.is_some() && node.provider_id == clues.provider_id;
                prop_assert!(is_held || vouched_for || node.meta.created >= at(50));
            }
        }
    }
}

/// Links in which a Machine has gone at second 200, with its VM and without a Node.
fn departed(machine: &str, provider_id: &str) -> Links {
    let (mut links, mut last) = (Links::default(), claim(machine, provider_id));
    last.wish = NodeIntent::Remove;
    last.clues.as_mut().unwrap().verified = true;
    submit(&mut links, last);
    links.withdraw(&machine.into(), at(200));
    links
}

#[test]
fn a_departed_machine_takes_a_late_node_of_its_vm_and_no_other() {
    let mut links = departed("n/a", ID);
    links.put(Arc::new(node("same-address", "")));
    links.put(Arc::new(node("other-vm", "alicloud://region.i-2")));
    assert_eq!(linked(&links, "n/a"), "");
    assert_eq!(links.put(Arc::new(node("late", "region.i-1"))), ["n/a"]);
    assert_eq!(linked(&links, "n/a"), "late");
}

#[test]
fn a_departed_machine_leaves_the_node_of_a_new_vm_with_the_same_name() {
    let (id, mut successor) = ("gce://p/z/a", claim("other/a", ""));
    let mut links = departed("n/a", id);
    successor.clues = None;
    submit(&mut links, successor);
    links.put(Arc::new(node("a", id)));
    assert_eq!(linked(&links, "n/a"), "");
}

#[test]
fn a_departed_machine_leaves_a_namesake_that_is_elsewhere_or_registered_later() {
    let mut links = departed("n/a", "gce://p/z/a");
    let mut later = node("later", "gce://p/z/a");
    later.meta.created = at(211);
    links.put(Arc::new(later));
    links.put(Arc::new(node("elsewhere", "gce://p/y/a")));
    assert_eq!(linked(&links, "n/a"), "");
    links.put(Arc::new(node("a", "gce://p/z/a")));
    assert_eq!(linked(&links, "n/a"), "a");
}

#[test]
fn a_departed_machines_claim_ends_in_time_unless_it_is_made_again() {
    let (mut links, uid) = (departed("n/a", ID), Text::from("n/a"));
    assert_eq!(links.expired(at(499)), None);
    assert_eq!(links.expired(at(500)), Some(uid.clone()));
    links.withdraw(&uid, at(500));
    assert!(links.claim_of(&uid).is_none());

    let mut links = departed("n/a", ID);
    submit(&mut links, claim("n/a", ID));
    assert_eq!(links.expired(at(500)), None);
}
