//! What each kind of error is taken to mean, and what is left when it has passed.

use std::collections::BTreeSet;

use super::*;
use crate::model::ErrorClass::*;
use crate::model::Origin;

const FOR_EVER: Duration = Duration::from_hours(1000);

fn error(class: ErrorClass, origin: Origin) -> CloudError {
    CloudError {
        origin,
        ..CloudError::new(class, "Code", "message")
    }
}

fn is_create(request: &Request) -> bool {
    matches!(request, Request::Create(_))
}

impl Story {
    fn fail(&mut self, fits: fn(&Request) -> bool, takes_effect: bool, error: CloudError) {
        self.interfere = Box::new(move |it| fits(it).then(|| (takes_effect, error.clone())));
    }

    fn heal(&mut self) {
        self.interfere = Box::new(|_| None);
    }

    fn until_a_create(&mut self) {
        while !self.asked.iter().any(is_create) {
            self.step();
        }
    }

    fn tokens_sent(&self) -> usize {
        let tokens = self.asked.iter().filter_map(|request| match request {
            Request::Create(launch) => Some(launch.token),
            _ => None,
        });
        BTreeSet::from_iter(tokens).len()
    }

    fn in_a_pool() -> Self {
        let mut story = Self::running();
        story.groups.push(Group::TargetPool("api".into()));
        story.play(Duration::from_secs(10));
        assert_eq!(story.pool, ["i-1"]);
        story
    }
}

#[test]
fn an_answer_that_is_not_a_known_refusal_keeps_the_token_however_long_the_vm_is_hidden() {
    for class in [Unrecognised, OutcomeUnknown, NotFound, DeleteBlocked] {
        let mut story = Story::new(History::Fresh);
        story.lag = Duration::from_hours(1);
        story.fail(is_create, true, error(class, Origin::Call));
        story.play(Duration::from_mins(30));
        story.restart();
        story.play(Duration::from_mins(40));
        let outcome = (story.made, story.tokens_sent(), story.stored_id.as_deref());
        assert_eq!(outcome, (1, 1, Some("i-1")), "{class:?}");
        let blind = |pair: &[Request]| pair.iter().all(is_create);
        assert!(!story.asked.windows(2).any(blind), "{class:?}");
    }
}

#[test]
fn a_machine_deleted_after_an_unknown_code_waits_for_its_vm() {
    for origin in [Origin::Call, Origin::Operation] {
        let mut story = Story::new(History::Fresh);
        story.lag = Duration::from_mins(4);
        story.fail(is_create, true, error(Unrecognised, origin));
        story.until_a_create();
        story.deleting = true;
        story.play(Duration::from_mins(6));
        assert_eq!((story.made, story.ids()), (1, vec![]), "{origin:?}");
        assert_eq!(*story.vm.presence(), Presence::Gone);
    }
}

#[test]
fn the_refusal_of_a_resend_says_nothing_of_the_first_send() {
    for class in [Busy, Auth, Capacity, Quota, InvalidConfig, TokenMismatch] {
        for restarts in [false, true] {
            let mut story = Story::new(History::Fresh);
            // A refusal that passes never ends the doubt. Any other does, after the lag window.
            let is_passing = matches!(class, Busy | Auth);
            story.lag = Duration::from_mins(if is_passing { 60 } else { 4 });
            story.fail(is_create, true, error(Unrecognised, Origin::Call));
            story.until_a_create();
            if restarts {
                story.restart();
            }
            story.fail(is_create, false, error(class, Origin::Call));
            story.play(story.lag - Duration::from_secs(30));
            assert_eq!(*story.vm.presence(), Presence::Absent, "{class:?}");
            story.heal();
            story.play(Duration::from_mins(5));
            let outcome = (story.made, story.tokens_sent(), story.stored_id.is_some());
            assert_eq!(outcome, (1, 1, true), "{class:?}, {restarts}");
        }
    }
}

#[test]
fn a_mismatched_token_is_given_up_once_the_lag_window_has_shown_no_vm() {
    let mut story = Story::new(History::Fresh);
    story.answer_token(TokenMismatch);
    story.play(story.timeouts.lag_window);
    assert_eq!((story.made, story.tokens_sent()), (0, 1));
    story.play(story.timeouts.lag_window);
    assert_eq!((story.made, story.stored_id.is_some()), (1, true));
}

#[test]
fn the_token_of_an_operation_that_failed_is_not_sent_again() {
    for class in [Unrecognised, Busy, Auth, Capacity] {
        let mut story = Story::new(History::Attempted);
        story.fail(is_create, false, error(class, Origin::Operation));
        story.until_a_create();
        story.heal();
        story.play(Duration::from_secs(10));
        assert_eq!((story.made, story.tokens_sent()), (1, 2), "{class:?}");
    }
}

#[test]
fn a_create_that_was_never_sent_leaves_no_doubt_and_costs_no_token() {
    let mut story = Story::new(History::Fresh);
    story.fail(is_create, false, error(Unrecognised, Origin::Preparation));
    story.play(Duration::from_mins(1));
    story.deleting = true;
    story.play(Duration::from_secs(5));
    assert_eq!(
        (story.vm.presence(), story.tokens_sent()),
        (&Presence::Gone, 1)
    );
}

#[test]
fn only_a_place_that_stays_invalid_fails_a_machine() {
    for (failures, is_invalid) in [(2, false), (3, true)] {
        let mut story = Story::new(History::Fresh);
        story.fail(|_| true, false, error(InvalidConfig, Origin::Call));
        while story.asked.len() < failures {
            story.step();
        }
        story.heal();
        story.play(Duration::from_mins(1));
        let verdict = matches!(story.vm.presence(), Presence::Invalid(_));
        assert_eq!(
            (verdict, story.made),
            (is_invalid, usize::from(!is_invalid))
        );
        story.vm.reconsider();
        story.play(Duration::from_secs(10));
        assert!(story.stored_id.is_some());
    }
}

#[test]
fn however_long_the_cloud_was_away_its_error_is_gone_within_a_refresh() {
    let always: fn(&Request) -> bool = |_| true;
    for (mut story, fits) in [
        (Story::running(), always),
        (Story::new(History::Fresh), always),
        (Story::new(History::Fresh), is_create),
    ] {
        story.timeouts.retry.max = FOR_EVER;
        story.fail(fits, false, error(Auth, Origin::Call));
        story.play(Duration::from_hours(2));
        assert!(story.vm.blocked().is_some());
        story.heal();
        story.play(story.timeouts.refresh_period + Duration::from_secs(1));
        assert_eq!(story.vm.blocked(), None);
    }
}

#[test]
fn a_vanished_vm_leaves_its_pool_when_its_machine_is_given_up_or_deleted() {
    for (deleting, restarts) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut story = Story::in_a_pool();
        story.cloud.clear();
        story.play(Duration::from_mins(5));
        assert_eq!(story.pool, ["i-1"], "the brake has not consented");
        if restarts {
            story.restart();
        }
        (story.deleting, story.given_up) = (deleting, true);
        let is_change = |request: &Request| matches!(request, Request::Update(..));
        story.fail(is_change, false, error(Busy, Origin::Call));
        story.play(Duration::from_mins(1));
        assert_ne!(*story.vm.presence(), Presence::Gone);
        story.heal();
        story.play(Duration::from_mins(3));
        assert_eq!(story.pool, [""; 0]);
        assert_eq!(*story.vm.presence() == Presence::Gone, deleting);
        story.asked.clear();
        story.play(Duration::from_mins(20));
        assert_eq!(story.asked, []);
    }
}

#[test]
fn a_vm_that_exists_or_is_anothers_keeps_its_place_in_the_pool() {
    for (uid, deleting) in [("uid", false), ("uid-live", false), ("uid-live", true)] {
        let mut story = Story::in_a_pool();
        story.cloud[0].0.uid_tag = Some(uid.into());
        story.restart();
        (story.deleting, story.given_up) = (deleting, true);
        story.play(Duration::from_mins(10));
        assert_eq!(story.pool, ["i-1"], "{uid}, {deleting}");
    }
}
