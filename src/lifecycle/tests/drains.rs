//! A Machine's drains, as its reconciler sees them.

use super::*;
use crate::node::{DrainReport, LinkedNode};

fn node(uid: &str) -> LinkedNode {
    LinkedNode {
        name: "node".into(),
        uid: uid.into(),
        ready: true,
        cordoned: false,
        deleting: false,
    }
}

/// One pass, an hour after the last, which leaves these pods behind.
fn pass(drain: &mut Drain, hour: u32, report: DrainReport, left: &[&str]) {
    let (policy, now) = (DrainPolicy::default(), START + HOUR * hour);
    let DrainStep::Pass(mut state) = drain.advance(START, &policy, now) else {
        panic!("a pass is due");
    };
    assert!(drain.has_begun());
    state.left = Vec::from_iter(left.iter().map(|name| ObjectKey::new("apps", *name)));
    drain.hear(report, state, &policy, now);
}

#[test]
fn a_drain_counts_only_for_its_own_node_and_a_dry_run_for_no_real_one() {
    for (uid, dry_run, is_same) in [("a", true, true), ("a", false, false), ("b", true, false)] {
        let mut drains = Drains::default();
        pass(drains.of(&node("a"), true), 0, DrainReport::Empty, &[]);
        let drain = drains.of(&node(uid), dry_run);
        assert_eq!(drain.has_begun(), is_same);
        let step = drain.advance(START, &DrainPolicy::default(), START);
        assert_eq!(step == DrainStep::Finished, is_same);
    }
}

#[test]
fn a_drain_has_failed_until_a_later_pass_gets_through() {
    let mut drain = Drain::new(node("a").reference(), false);
    pass(&mut drain, 0, DrainReport::Failed("fault".into()), &[]);
    assert!(drain.has_failed());
    pass(&mut drain, 1, DrainReport::Blocked("budget".into()), &[]);
    assert!(!drain.has_failed());
}

#[test]
fn what_goes_down_with_the_vm_is_named() {
    let pods = "Node node goes with pods that came late, came back or never ended (apps/web)";
    let volumes = "Node node goes with volumes that have not detached";
    for (report, left, expected) in [
        (DrainReport::Empty, &[][..], None),
        (DrainReport::Empty, &["web"], Some(pods)),
        (
            DrainReport::Detaching { may_stay: true },
            &[],
            Some(volumes),
        ),
    ] {
        let mut drain = Drain::new(node("a").reference(), false);
        pass(&mut drain, 0, report, left);
        assert_eq!(drain.leftovers().as_deref(), expected);
    }
}

#[test]
fn addresses_count_from_when_the_first_drain_was_prepared() {
    let (mut drains, first) = (Drains::default(), START + HOUR);
    assert_eq!(
        [first, first + HOUR].map(|now| drains.seen(now)),
        [first; 2]
    );
}
