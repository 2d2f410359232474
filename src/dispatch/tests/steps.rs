//! Creates that take several steps, and limits that several actions share.

use super::*;

/// Each create takes so many steps, and each step ends as `end` says.
fn with_steps(mut steps: usize, end: CloudResult<InstanceId>) -> (Rig, Ticket) {
    let mut rig = Rig::new(0, &Limits::default());
    rig.interfere = Box::new(move |call, _| match call {
        Call::Create(..) => {
            steps = steps.checked_sub(1)?;
            Some(Ok(Reply::Preparing("step".into())))
        }
        Call::Follow(_) => Some(Ok(Reply::Finished(vec![("step".into(), end.clone())]))),
        _ => None,
    });
    let ticket = rig.submit(create(0));
    rig.run(seconds(600));
    (rig, ticket)
}

#[test]
fn a_create_is_sent_again_after_each_step() {
    let (rig, ticket) = with_steps(2, Ok("port".into()));
    assert_eq!(rig.answers[&ticket], Ok(Outcome::Created("m-0".into())));
    assert_eq!(rig.count(is_create), 3);
}

#[test]
fn a_step_that_fails_or_never_leads_on_has_not_asked_for_the_vm() {
    let full = error_from(Origin::Operation, ErrorClass::Quota);
    for (end, class, sent) in [
        (Err(full), ErrorClass::Quota, 1),
        (Ok("port".into()), ErrorClass::OutcomeUnknown, 101),
    ] {
        let (rig, ticket) = with_steps(usize::MAX, end);
        assert!(
            matches!(&rig.answers[&ticket], Err(it) if (it.class, it.origin) == (class, Origin::Preparation))
        );
        assert_eq!(rig.count(is_create), sent);
    }
}

#[test]
fn a_job_that_always_has_a_further_call_takes_turns_with_the_other_verbs() {
    let mut rig = Rig::new(3, &limits(1.0, 1));
    rig.submit(look(0, LookupKind::ById));
    rig.run(seconds(60));
    rig.submit(Request::Delete(id(0)));
    let (mut turns, mut delete) = (String::new(), None);
    while turns.len() < 4 {
        rig.now = rig.now + seconds(1);
        rig.dispatcher.poll(&mut rig.limiter, rig.now);
        for output in rig.dispatcher.take_outputs() {
            match output {
                Output::Start { job, .. } if delete.is_none() => {
                    delete = Some(job);
                    rig.submit(look(1, LookupKind::ById));
                }
                Output::Resume(_) => turns.push('d'),
                _ => {
                    turns.push('f');
                    rig.submit(look(2, LookupKind::ById));
                    continue;
                }
            }
            rig.dispatcher.ask_turn(delete.unwrap(), "Delete");
        }
    }
    assert_eq!(turns, "fdfd");
}

fn grouped_limiter(now: Time) -> Limiter {
    let limits = Limits {
        actions: [(
            "writes".into(),
            RateLimit {
                per_second: 1.0,
                burst: 10,
            },
        )]
        .into(),
        groups: ["Run", "Delete"]
            .map(|it| (it.into(), vec!["writes"]))
            .into(),
        ..limits(1000.0, 1000)
    };
    Limiter::new(&limits, now)
}

fn admitted(limiter: &mut Limiter, action: Action, most: usize, now: Time) -> usize {
    (0..most)
        .filter(|_| limiter.admit(action, now).is_ok())
        .count()
}

#[test]
fn the_actions_of_a_group_spend_one_bucket() {
    let now = Time::EPOCH;
    let mut limiter = grouped_limiter(now);
    let counts = ["Run", "Delete", "Describe"].map(|it| admitted(&mut limiter, it, 7, now));
    assert_eq!(counts, [7, 3, 7]);
    assert_eq!(limiter.admit("Run", now).unwrap_err().limit, "writes");
}

#[test]
fn what_the_cloud_says_is_left_lowers_a_bucket_and_never_raises_it() {
    let now = Time::EPOCH;
    let mut limiter = grouped_limiter(now);
    limiter.lower("writes", 4, now);
    limiter.lower("writes", 8, now);
    assert_eq!(admitted(&mut limiter, "Run", 10, now), 4);
    assert_eq!(admitted(&mut limiter, "Run", 10, now + seconds(2)), 2);
}
