//! What each of `Semantics`' answers changes, on made-up clouds.

use super::*;
use crate::model::{CloudInfo, Resend, Semantics};

const PLAIN: Semantics = Semantics::PLAIN;

pub(super) fn on(semantics: Semantics) -> Story {
    let info = CloudInfo {
        name: "made-up",
        region_of: |region| region,
        read_type: |_| None,
        semantics,
    };
    Story {
        provider: Cloud(Box::leak(Box::new(info))),
        ..Story::new(History::Fresh)
    }
}

fn lose_first_reply(story: &mut Story, takes_effect: bool) {
    let mut error = Some(CloudError::new(ErrorClass::OutcomeUnknown, "NoReply", ""));
    story.interfere = Box::new(move |request| match request {
        Request::Create(_) => Some((takes_effect, error.take()?)),
        _ => None,
    });
}

fn creates(story: &Story) -> usize {
    let is_create = |request: &&Request| matches!(request, Request::Create(_));
    story.asked.iter().filter(is_create).count()
}

fn break_next_vm(story: &mut Story) {
    let before = story.made;
    while story.made == before {
        story.step();
    }
    let (vm, _) = story.cloud.last_mut().unwrap();
    *vm = broken(&vm.id);
}

#[test]
fn where_nothing_makes_a_resend_harmless_it_waits_for_the_lag_window() {
    for (takes_effect, restarts) in [(true, false), (true, true), (false, false)] {
        let resend = Resend::Nothing;
        let mut story = on(Semantics { resend, ..PLAIN });
        story.lag = story.timeouts.lag_window * 3 / 4;
        lose_first_reply(&mut story, takes_effect);
        story.play(Duration::from_secs(10));
        if restarts {
            story.restart();
        }
        story.play(story.timeouts.lag_window / 2);
        assert_eq!(creates(&story), 1);
        story.play(story.timeouts.lag_window * 2);
        assert_eq!(creates(&story), if takes_effect { 1 } else { 2 });
        assert_eq!(story.stored_id.as_deref(), Some("i-1"));
    }
}

#[test]
fn a_twin_that_shows_after_the_lag_window_is_reaped() {
    let resend = Resend::Nothing;
    let mut story = on(Semantics { resend, ..PLAIN });
    story.lag = story.timeouts.lag_window * 2;
    lose_first_reply(&mut story, true);
    story.play(Duration::from_secs(10));
    (story.lag, story.tokens) = (Duration::ZERO, HashMap::default());
    story.play(story.timeouts.lag_window * 4);
    assert_eq!((story.made, story.ids()), (2, vec!["i-2"]));
}

#[test]
fn a_vm_that_never_ran_is_removed_and_its_reason_shown() {
    let mut story = on(PLAIN);
    break_next_vm(&mut story);
    while !story.cloud.is_empty() {
        story.step();
    }
    let shown = story.vm.blocked().unwrap().to_string();
    assert!(shown.contains("no host has room"), "{shown}");
    story.play(Duration::from_mins(1));
    assert_eq!((story.ids(), story.vm.blocked()), (vec!["i-2"], None));
    assert_eq!(story.stored_id.as_deref(), Some("i-2"));
}

#[test]
fn a_vm_that_breaks_after_it_was_recorded_goes_only_with_its_machine() {
    let mut story = Story::running();
    story.cloud[0].0 = broken("i-1");
    story.play(Duration::from_mins(20));
    assert_eq!(story.ids(), ["i-1"]);
    story.deleting = true;
    story.play(Duration::from_secs(10));
    assert_eq!(*story.vm.presence(), Presence::Gone);
}
