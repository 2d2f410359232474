//! The estimate, against the time that the queue then takes.

use super::*;

fn rate(per_second: f64, burst: u32) -> RateLimit {
    RateLimit { per_second, burst }
}

fn delete(n: usize) -> Request {
    Request::Delete(id(n))
}

#[track_caller]
fn is_foreseen(limits: &Limits, submit: impl FnOnce(&mut Rig)) {
    let mut rig = Rig::new(0, limits);
    submit(&mut rig);
    // By then the account is known, and the creates' look-ups are done.
    rig.run(seconds(3));
    let traffic = Traffic {
        latency: LATENCY,
        ..Traffic::default()
    };
    let (began, backlog) = (rig.now, rig.dispatcher.backlog());
    let estimate = seconds_to_empty(&backlog, limits, &mut rig.limiter, &traffic, began);
    rig.run(seconds(10_000));
    let took = (rig.now - began).as_secs_f64();
    assert!(
        took > 20.0 && (estimate / took - 1.0).abs() < 0.05,
        "{estimate} for {took}"
    );
}

#[test]
fn actions_that_share_a_limit_add_up_by_their_batches() {
    is_foreseen(&limits(2.0, 2), |rig| {
        rig.submit_all(100, create);
        rig.submit_all(5000, delete);
    });
}

#[test]
fn actions_with_limits_of_their_own_take_as_long_as_the_slowest() {
    let mut limits = limits(100.0, 100);
    limits.actions = [
        ("Run".into(), rate(2.0, 2)),
        ("Delete".into(), rate(1.0, 1)),
    ]
    .into();
    is_foreseen(&limits, |rig| {
        rig.submit_all(200, create);
        rig.submit_all(5000, delete);
    });
}

#[test]
fn a_limit_on_vms_counts_those_that_its_bucket_does_not_hold() {
    let mut limits = limits(1.0, 1);
    limits.instances = [("Delete".into(), rate(20.0, 1000))].into();
    is_foreseen(&limits, |rig| drop(rig.submit_all(3000, delete)));
}

#[test]
fn requests_that_differ_cost_a_call_each() {
    let tag = |n: usize| {
        let tags = Tags::from([("n".into(), n.to_string().into())]);
        Request::Update(id(n), Change::Tag(tags))
    };
    is_foreseen(&limits(5.0, 5), |rig| drop(rig.submit_all(300, tag)));
}

#[test]
fn few_slots_take_the_latency_of_each_call() {
    let mut limits = limits(1000.0, 1000);
    limits.max_in_flight = 2;
    is_foreseen(&limits, |rig| drop(rig.submit_all(1500, create)));
}
