//! The ports and disks that outlive a VM, on a made-up cloud that has such.

use super::semantics::on;
use super::*;
use crate::model::{Origin, Semantics};

fn story() -> Story {
    on(Semantics {
        leaves_parts: true,
        fails_late: true,
        ..Semantics::PLAIN
    })
}

fn leftover(id: &str, uid: &str) -> Instance {
    Instance {
        power: Power::Leftover,
        ..instance(id, "mine", Some(uid))
    }
}

fn firsts(story: &Story) -> Vec<bool> {
    let launches = story.asked.iter().filter_map(|request| match request {
        Request::Create(launch) => Some(launch.is_first),
        _ => None,
    });
    launches.collect()
}

#[test]
fn leftovers_stay_while_the_machine_lives_and_go_before_it_does() {
    let mut story = story();
    story.cloud.push((leftover("disk", "uid"), Time::EPOCH));
    story.play(Duration::from_mins(10));
    assert_eq!(story.ids(), ["disk", "i-1"]);
    assert_eq!(story.stored_id.as_deref(), Some("i-1"));

    story.deleting = true;
    while story.ids().contains(&"i-1") {
        story.step();
    }
    story.cloud.push((leftover("port", "uid"), Time::EPOCH));
    story
        .cloud
        .push((leftover("theirs", "uid-live"), Time::EPOCH));
    story.play(Duration::from_secs(20));
    assert_eq!(
        (story.vm.presence(), story.ids()),
        (&Presence::Gone, vec!["theirs"])
    );
}

#[test]
fn a_part_that_cannot_go_keeps_the_finalizer_and_no_other_part() {
    let mut story = story();
    story.play(Duration::from_secs(10));
    story
        .cloud
        .extend(["address", "interface"].map(|id| (leftover(id, "uid"), Time::EPOCH)));
    story.interfere = Box::new(|request| {
        let in_use = CloudError::new(ErrorClass::Busy, "InUse", "");
        (*request == Request::Delete("address".into())).then_some((false, in_use))
    });
    story.deleting = true;
    story.play(Duration::from_mins(3));
    assert_eq!(story.ids(), ["address"]);
    assert!(matches!(story.vm.blocked(), Some(Blocked::Delete(error)) if error.code == "InUse"));

    story.interfere = Box::new(|_| None);
    story.play(Duration::from_mins(3));
    assert_eq!(
        (story.vm.presence(), story.ids()),
        (&Presence::Gone, vec![])
    );
}

#[test]
fn a_part_whose_reply_was_lost_delays_no_create_and_is_waited_for_by_a_delete() {
    let mut story = story();
    let mut lost = Some(CloudError {
        origin: Origin::Preparation,
        ..CloudError::new(ErrorClass::OutcomeUnknown, "NoReply", "")
    });
    story.interfere = Box::new(move |request| match request {
        Request::Create(_) => Some((false, lost.take()?)),
        _ => None,
    });
    story.play(Duration::from_secs(10));
    assert_eq!(
        (story.ids(), firsts(&story)),
        (vec!["i-1"], vec![true, false])
    );

    let late = story.now + Duration::from_mins(4);
    story.cloud.push((leftover("port", "uid"), late));
    story.deleting = true;
    story.play(Duration::from_mins(3));
    assert_eq!(story.vm.blocked(), Some(&Blocked::LagWindow));
    story.play(Duration::from_mins(4));
    assert_eq!(
        (story.vm.presence(), story.ids()),
        (&Presence::Gone, vec![])
    );
}

#[test]
fn another_controllers_failed_vm_is_replaced_and_a_shortage_is_told_as_one() {
    let mut story = story();
    story.vm = Vm::new(History::Inherited(Time::EPOCH), &story.timeouts, story.now);
    let failed = Instance {
        uid_tag: None,
        sold_out: true,
        ..broken("i-0")
    };
    story.cloud.push((failed, Time::EPOCH));
    while !story.cloud.is_empty() {
        story.step();
    }
    assert!(matches!(story.vm.blocked(), Some(Blocked::Create(error)) if error.is_shortage()));
    story.play(Duration::from_mins(1));
    assert_eq!(
        (story.stored_id.as_deref(), firsts(&story)),
        (Some("i-1"), vec![false])
    );
}

#[test]
fn a_copy_in_another_cluster_never_takes_the_vm_however_its_mark_is_spelt() {
    for kind in ["kubernetes.io/cluster/", "kubernetes.io-cluster-", "here-"] {
        let owner = crate::model::Owner {
            marks: marks(&format!("{kind}ours")),
            ..owner()
        };
        let whose = |tags| {
            let vm = Instance {
                tags,
                ..instance("i-1", "mine", Some("the-originals"))
            };
            ownership(&owner, &vm, &Others::NO_NODES)
        };
        assert_eq!(
            whose(marks(&format!("{kind}theirs"))),
            Ownership::Disputed,
            "{kind}"
        );
        assert_eq!(whose(marks("team")), Ownership::Ours, "{kind}");
    }
}
