use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::model::{Meta, ObjectKey, Shared, Tags, Text, Time};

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
        internal_ip: Some(IP.into()),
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
        clues: Some(Clues {
            provider_id: provider_id.into(),
            internal_ip: Some(IP.into()),
            vm_created: at(50),
            verified: false,
        }),
        wish: Wish::Nothing,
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
    links.claim(&claim.machine.clone(), Arc::new(claim))
}

fn linked(links: &Links, machine: &str) -> String {
    let node = links.node_of(&machine.into());
    node.map(|node| node.meta.key.to_string())
        .unwrap_or_default()
}

/// The name of the Node that `claim` gets, or "".
fn found(nodes: impl IntoIterator<Item = Node>, claim: Claim) -> String {
    let (mut links, machine) = (links_of(nodes), claim.machine.clone());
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

#[test]
fn a_live_node_is_ruled_out_only_once_the_watch_has_shown_it_to_be_anothers() {
    let (mut links, live) = (Links::default(), marked(node("a", ID), "other"));
    submit(&mut links, holding(claim("m", ID), "a"));
    assert!(!links.rules_out(&live, &"m".into()));
    links.put(Arc::new(live.clone()));
    assert!(links.rules_out(&live, &"m".into()));
    links.put(Arc::new(node("a", ID)));
    assert!(!links.rules_out(&live, &"m".into()));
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

fn pod(name: &str, terminating: bool, bound_to_node: bool) -> Pod {
    let meta = Meta {
        key: ObjectKey::new("apps", name),
        deleted: terminating.then_some(at(1)),
        ..Meta::default()
    };
    Pod {
        meta,
        bound_to_node,
        tolerates_cordon: false,
    }
}

#[test]
fn only_pods_that_can_move_and_are_not_yet_leaving_are_evicted() {
    let web = pod("web", false, false);
    let pods = vec![
        web.clone(),
        pod("agent", false, true),
        pod("old", true, false),
    ];
    let plan = DrainPlan::new(pods, false, at(1));
    assert_eq!((&plan.evict, plan.grace), (&vec![web], None));
    let waiting = "waiting for pods to terminate: apps/old, apps/web";
    assert_eq!(plan.report(&[]), DrainReport::Leaving(waiting.into()));
}

#[test]
fn only_a_pod_that_came_later_and_tolerates_the_cordon_is_ignored() {
    for (created, tolerates_cordon, ignored) in
        [(11, true, true), (10, true, false), (11, false, false)]
    {
        let mut pod = pod("web", false, false);
        (pod.meta.created, pod.tolerates_cordon) = (at(created), tolerates_cordon);
        let report = DrainPlan::new(vec![pod], false, at(10)).report(&[]);
        assert_eq!(report == DrainReport::Empty, ignored);
    }
}

#[test]
fn f12_terminating_pods_of_an_unreachable_node_are_not_waited_for() {
    let plan = DrainPlan::new(vec![pod("slow", true, false)], true, at(1));
    assert_eq!(plan.grace, Some(Duration::from_secs(1)));
    assert_eq!(plan.report(&[]), DrainReport::Empty);
}

#[test]
fn a_report_of_many_refusals_names_the_first_few() {
    let refusal = |n| Refused {
        pod: ObjectKey::new("apps", format!("p{n}")),
        reason: "budget".into(),
    };
    let refused: Vec<_> = (0..100).map(refusal).collect();
    let DrainReport::Blocked(text) = DrainPlan::new(Vec::new(), false, at(1)).report(&refused)
    else {
        panic!("a refusal must block");
    };
    assert!(text.starts_with("pod apps/p0 cannot be evicted: budget; "));
    assert!(text.ends_with("apps/p2 cannot be evicted: budget; and more"));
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
            (node.machine, node.meta.created) = (machine.map(Text::from), at(created));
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
        let claim = Claim { wish: Wish::Apply(Shared::new(template.clone())), ..claim("m", ID) };
        let mut node = Node { labels: Fingerprints::of(&labels), taints: taints.clone(), ..node("a", ID) };
        let change = NodeChange::needed(&node, &claim).unwrap();
        prop_assert!(change.labels.iter().all(|(key, value)| template.labels.get(key) == Some(value)));

        let mut labels = labels;
        labels.extend(change.labels);
        prop_assert!(template.labels.iter().all(|(key, value)| labels.get(key) == Some(value)));
        node.labels = Fingerprints::of(&labels);
        node.annotations = Fingerprints::of(&change.annotations);
        node.taints = change.taints.unwrap_or(node.taints);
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
        let mut heard = HashMap::new();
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
            let mut taken = HashSet::new();
            for machine in ["m", "n", "o"].map(Text::from) {
                let node = links.node_of(&machine);
                prop_assert_eq!(node, heard.get(&machine).and_then(Option::as_ref));
                let Some(node) = node else { continue };
                let held = &links.claim_of(&machine).unwrap().held;
                let is_held = held.as_ref().is_some_and(|held| held.uid == node.meta.uid);
                prop_assert!(taken.insert(node.meta.key.clone()));
                prop_assert!(node.machine.iter().all(|named| *named == machine));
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
    last.wish = Wish::Remove;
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
