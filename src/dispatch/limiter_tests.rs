//! The limiter against each shape of a cloud's limit, on simulated time. With `--nocapture`, the
//! tests print the figures of docs/tune/throttling.md.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;

use super::limiter::{Limiter, OVERALL};
use crate::model::{Action, Limits, RateLimit, Time};

const SEEDS: u64 = 10;
const RUN: Action = "Run";
const DELETE: Action = "Delete";
const DESCRIBE: Action = "Describe";
const START: f64 = 1000.0;

fn time(seconds: f64) -> Time {
    Time::EPOCH + Duration::from_secs_f64(START + seconds)
}

fn seconds(at: Time) -> f64 {
    (at - time(0.0)).as_secs_f64()
}

#[derive(Clone, Copy)]
enum Shape {
    /// With its burst.
    Bucket(f64),
    /// With its length in seconds.
    Window(f64),
}

/// One of the cloud's limits.
#[derive(Clone, Copy)]
struct Quota {
    shape: Shape,
    rate: f64,
    /// Over all actions if unset.
    action: Option<Action>,
    /// The share that another client takes, at the start of each window or else of each second.
    other_client: f64,
    /// When the rate changes, and to what.
    change: Option<(f64, f64)>,
}

const BUCKET: Quota = Quota {
    shape: Shape::Bucket(20.0),
    rate: 20.0,
    action: None,
    other_client: 0.0,
    change: None,
};
const SECONDS: Quota = Quota {
    shape: Shape::Window(1.0),
    ..BUCKET
};
const MINUTES: Quota = Quota {
    shape: Shape::Window(60.0),
    ..BUCKET
};

impl Quota {
    fn on(self, action: Action) -> Self {
        let action = Some(action);
        Self { action, ..self }
    }

    fn changing(self, at: f64, rate: f64) -> Self {
        let change = Some((at, rate));
        Self { change, ..self }
    }

    fn covers(&self, action: Action) -> bool {
        self.action.is_none_or(|it| it == action)
    }

    fn earned(&self, from: f64, to: f64) -> f64 {
        let (at, later) = self.change.unwrap_or((to, 0.0));
        let at = at.clamp(from, to);
        self.rate * (at - from) + later * (to - at)
    }

    fn allowance(&self, from: f64, to: f64) -> f64 {
        let saved = match self.shape {
            Shape::Bucket(burst) if from == 0.0 => burst,
            _ => 0.0,
        };
        saved + self.earned(from, to) * (1.0 - self.other_client)
    }
}

/// What is left of a quota.
struct Level {
    quota: Quota,
    tokens: f64,
    filled: f64,
    next_period: f64,
}

impl Level {
    /// A run starts at any point of a window.
    fn new(quota: Quota, phase: f64) -> Self {
        let (tokens, next_period) = match quota.shape {
            Shape::Bucket(burst) => (burst, phase),
            Shape::Window(length) => (0.0, -phase * length),
        };
        Self {
            quota,
            tokens,
            filled: 0.0,
            next_period,
        }
    }

    /// How long until there is a token, if there is none.
    fn wait(&mut self, now: f64) -> Option<f64> {
        let quota = self.quota;
        loop {
            let (start, until) = (self.next_period, self.next_period.min(now));
            if let Shape::Bucket(burst) = quota.shape {
                self.tokens = burst.min(self.tokens + quota.earned(self.filled, until));
                self.filled = until;
            }
            match quota.shape {
                Shape::Bucket(_) if start > now => {
                    return (self.tokens < 1.0)
                        .then(|| (1.0 - self.tokens) / quota.earned(now, now + 1.0));
                }
                Shape::Window(_) if start > now => {
                    return (self.tokens < 0.999).then_some(start - now);
                }
                Shape::Bucket(_) => {
                    self.next_period += 1.0;
                    self.tokens -= quota.other_client * quota.earned(start, start + 1.0);
                }
                Shape::Window(length) => {
                    self.next_period += length;
                    self.tokens = quota.allowance(start, start + length);
                }
            }
        }
    }
}

/// Takes a call's tokens, or says how long until there are any.
fn charge(levels: &mut [Level], action: Action, now: f64) -> Option<f64> {
    let mut covering = Vec::from_iter(levels.iter_mut().filter(|it| it.quota.covers(action)));
    let wait = covering.iter_mut().find_map(|it| it.wait(now));
    if wait.is_none() {
        covering.iter_mut().for_each(|it| it.tokens -= 1.0);
    }
    wait
}

/// The calls of one action that are to be accepted.
#[derive(Clone, Copy)]
struct Work {
    action: Action,
    calls: usize,
    from: f64,
    /// Seconds between their arrivals.
    every: f64,
}

fn flood(action: Action, calls: usize) -> Work {
    Work {
        action,
        calls,
        from: 0.0,
        every: 0.0,
    }
}

#[derive(Clone)]
struct Case {
    quotas: Vec<Quota>,
    work: Vec<Work>,
    configured: f64,
    /// The mean, in seconds. It varies by a quarter either way.
    latency: f64,
    /// How much longer an accepted call takes.
    effort: f64,
    /// The most by which a timer is late. One in fifty is five times as late.
    lateness: f64,
    /// The share of calls that are refused by chance, with no hint, after they took a token.
    strays: f64,
}

enum Event {
    Arrives,
    /// With the hint, if it was refused.
    Answered(Option<Option<Duration>>),
}

/// A call as the cloud saw it.
struct Seen {
    at: f64,
    action: Action,
    accepted: bool,
}

struct Run {
    calls: Vec<Seen>,
    limiter: Limiter,
    /// When one of the first quota's windows began.
    phase: f64,
}

impl Case {
    /// As many calls as 2,000 creates take.
    fn of(quota: Quota) -> Self {
        Self {
            quotas: vec![quota],
            work: vec![flood(RUN, 2230)],
            configured: 100.0,
            latency: 0.1,
            effort: 0.0,
            lateness: 0.003,
            strays: 0.0,
        }
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// Serves the queues in turn, as the dispatcher does. With an odd seed, the cloud gives hints.
    fn run(&self, seed: u64) -> Run {
        let mut random = fastrand::Rng::with_seed(seed);
        let limits = Limits {
            overall: RateLimit::new(self.configured),
            ..Limits::default()
        };
        let level = |quota: &Quota| Level::new(*quota, random.f64());
        let mut levels = Vec::from_iter(self.quotas.iter().map(level));
        let phase = levels[0].next_period;
        let (mut limiter, mut now) = (Limiter::new(&limits, time(0.0)), time(0.0));
        // Of each: the work, the calls that are accepted or in flight, and those in flight.
        let mut queues = Vec::from_iter(self.work.iter().map(|work| (*work, 0, 0)));
        let (mut events, mut calls, mut serial) = (BTreeMap::new(), Vec::new(), 0);
        loop {
            let (mut wake, mut turn) = (None, 0);
            while let Some((work, begun, held)) = queues.get_mut(turn) {
                let due = time(work.from + work.every * *begun as f64);
                let not_before = match *begun < work.calls {
                    false => None,
                    true if due > now => Some(due),
                    true => match limiter.begin(Some(work.action), *held, now) {
                        Err(refusal) => Some(refusal.until),
                        Ok(()) => {
                            (*begun, *held, serial) = (*begun + 1, *held + 1, serial + 1);
                            let way = self.latency * (0.75 + random.f64() / 2.0) / 2.0;
                            let event = (work.action, now, Event::Arrives);
                            events.insert((now + Duration::from_secs_f64(way), serial), event);
                            queues[turn..].rotate_left(1);
                            continue;
                        }
                    },
                };
                (wake, turn) = (Time::earliest(wake, not_before), turn + 1);
            }
            let next_event = events.keys().next().map(|(at, _)| *at);
            let Some(next) = Time::earliest(wake, next_event) else {
                return Run {
                    calls,
                    limiter,
                    phase,
                };
            };
            let stall = if random.f64() < 0.02 { 5.0 } else { 1.0 };
            now = next + Duration::from_secs_f64(self.lateness * stall * random.f64());
            while let Some(entry) = events.first_entry().filter(|it| it.key().0 <= now) {
                let ((at, serial), (action, sent, event)) = entry.remove_entry();
                match event {
                    Event::Arrives => {
                        let stray = (random.f64() < self.strays).then_some(None);
                        let hint = |wait| (seed % 2 == 1).then(|| Duration::from_secs_f64(wait));
                        let refusal = charge(&mut levels, action, seconds(at)).map(hint).or(stray);
                        let answer = (action, sent, Event::Answered(refusal));
                        let effort = Duration::from_secs_f64(refusal.map_or(self.effort, |_| 0.0));
                        events.insert((at + effort + (at - sent), serial), answer);
                        calls.push(Seen {
                            at: seconds(at),
                            action,
                            accepted: refusal.is_none(),
                        });
                    }
                    Event::Answered(refusal) => {
                        let queue = queues.iter_mut().find(|it| it.0.action == action).unwrap();
                        queue.1 -= usize::from(refusal.is_some());
                        queue.2 -= 1;
                        if let Some(hint) = refusal {
                            limiter.throttled(action, sent, hint, now);
                        }
                        limiter.end();
                    }
                }
            }
        }
    }

    /// Checks the means over all seeds: how much of the first quota is used, and how many calls are
    /// refused, both in percent.
    fn check(&self, name: &str, least_used: f64, most_refused: f64) {
        let runs = Vec::from_iter((0..SEEDS).map(|seed| self.run(seed)));
        let used = runs.iter().map(|run| run.used(&self.quotas[0]));
        let refused = runs.iter().map(Run::refused);
        let least = used.clone().fold(f64::MAX, f64::min);
        let most = refused.clone().fold(0.0, f64::max);
        let [used, refused] = [used.sum::<f64>(), refused.sum()].map(|it| it / SEEDS as f64);
        let figures =
            format!("{name}: {used:.1} ({least:.1}) used, {refused:.1} ({most:.1}) refused");
        println!("{figures}");
        assert!(used >= least_used && refused <= most_refused, "{figures}");
    }
}

impl Run {
    fn accepted(&self, quota: &Quota, from: f64, to: f64) -> f64 {
        let counts = |it: &&Seen| it.accepted && quota.covers(it.action);
        let calls = self.calls.iter().filter(counts);
        calls.filter(|it| (from..to).contains(&it.at)).count() as f64
    }

    /// In percent, until the quota's last call. Only whole windows count.
    fn used(&self, quota: &Quota) -> f64 {
        let last = self.calls.iter().rfind(|it| quota.covers(it.action));
        let (from, to) = match (quota.shape, last.unwrap().at) {
            (Shape::Bucket(_), end) => (0.0, end),
            (Shape::Window(length), end) => {
                (self.phase + length, end - (end - self.phase) % length)
            }
        };
        100.0 * self.accepted(quota, from, to) / quota.allowance(from, to)
    }

    fn refused(&self) -> f64 {
        let refused = self.calls.iter().filter(|it| !it.accepted).count();
        100.0 * refused as f64 / self.calls.len() as f64
    }

    /// What the limiter shows as the current rate, after the last call.
    fn rate(&self, action: Action) -> f64 {
        let rates = self.limiter.rates(time(self.calls.last().unwrap().at));
        rates.into_iter().find(|it| it.0 == action).unwrap().2
    }
}

/// Checks a case on each shape, against the least that is used and the most that are refused.
fn on_each_shape(name: &str, bounds: [(f64, f64); 3], case: impl Fn(Quota) -> Case) {
    let shapes = [("bucket", BUCKET), ("second", SECONDS), ("minute", MINUTES)];
    for ((shape, quota), (used, refused)) in shapes.into_iter().zip(bounds) {
        let mut case = case(quota);
        // The usual calls fit in two windows of a minute, and so might fill no whole one.
        if shape == "minute" {
            case.work.iter_mut().for_each(|it| it.calls *= 2);
        }
        case.check(&format!("{name}, {shape}"), used, refused);
    }
}

const TARGET: (f64, f64) = (95.0, 3.0);

#[test]
fn a_limit_of_any_shape_is_found_and_used() {
    on_each_shape("one action", [TARGET; 3], Case::of);
}

#[test]
fn a_limit_is_used_though_calls_are_slow() {
    on_each_shape("300 ms away", [TARGET; 3], |quota| {
        Case::of(quota).with(|it| it.latency = 0.3)
    });
    on_each_shape("1.5 s of work", [TARGET; 3], |quota| {
        Case::of(quota).with(|it| it.effort = 1.5)
    });
}

#[test]
fn a_limit_is_used_though_timers_are_late() {
    on_each_shape("late timers", [TARGET; 3], |quota| {
        Case::of(quota).with(|it| it.lateness = 0.1)
    });
}

#[test]
fn what_another_client_leaves_is_used() {
    on_each_shape("another client", [TARGET; 3], |quota| {
        Case::of(Quota {
            rate: 30.0,
            other_client: 1.0 / 3.0,
            ..quota
        })
    });
}

#[test]
fn a_limit_that_changes_is_followed() {
    for (name, rate, at, later) in [("halved", 30.0, 40.0, 15.0), ("doubled", 15.0, 50.0, 30.0)] {
        on_each_shape(name, [TARGET; 3], |quota| {
            Case::of(Quota { rate, ..quota }.changing(at, later))
        });
    }
}

#[test]
fn a_limit_that_is_lifted_is_left_behind_in_twenty_seconds() {
    let quota = BUCKET.changing(30.0, 1000.0);
    let case = Case::of(quota).with(|it| it.work[0].calls = 4000);
    for run in (0..SEEDS).map(|seed| case.run(seed)) {
        assert!(run.accepted(&quota, 50.0, 55.0) >= 495.0);
    }
}

#[test]
fn a_limit_over_all_actions_is_learnt_as_shared() {
    let case =
        |quota| Case::of(quota).with(|it| it.work = vec![flood(RUN, 1115), flood(DELETE, 1115)]);
    on_each_shape("two floods", [TARGET; 3], case);
    let runs = (0..SEEDS).map(|seed| case(BUCKET).run(seed));
    let shared = runs.filter(|run| (18.0..28.0).contains(&run.rate(OVERALL)));
    assert!(shared.count() as u64 > SEEDS * 2 / 3);
}

#[test]
fn a_limit_over_all_actions_is_used_as_they_come_and_go() {
    let reads = Work {
        every: 0.4,
        ..flood(DESCRIBE, 230)
    };
    let deletes = Work {
        from: 30.0,
        ..flood(DELETE, 500)
    };
    on_each_shape("three actions", [TARGET; 3], |quota| {
        Case::of(quota).with(|it| it.work = vec![flood(RUN, 1500), deletes, reads])
    });
}

/// The flood's pace takes each token as it comes, so the others get none until it makes room.
#[test]
fn a_few_calls_get_through_a_flood_that_uses_up_their_limit() {
    for (quota, seed) in [BUCKET, SECONDS].into_iter().cartesian_product(0..200) {
        let from = 5.0 + 0.137 * seed as f64;
        let work = vec![
            flood(RUN, 600),
            Work {
                from,
                ..flood(DELETE, 5)
            },
        ];
        let case = Case::of(Quota {
            rate: 10.0,
            ..quota
        })
        .with(|it| it.work = work);
        let last = case
            .run(seed)
            .calls
            .into_iter()
            .rfind(|it| it.action == DELETE);
        let waited = last.unwrap().at - from;
        assert!(waited < 3.0, "{waited} s with seed {seed}");
    }
}

#[test]
fn a_limit_on_one_action_slows_no_other() {
    for quota in [BUCKET, SECONDS, MINUTES] {
        let case = Case::of(quota.on(RUN)).with(|it| it.work.push(flood(DELETE, 3000)));
        for run in (0..2).map(|seed| case.run(seed)) {
            // All of the configured rate is used.
            assert!(run.accepted(&BUCKET, 5.0, 30.0) >= 0.99 * 2500.0);
            assert_eq!([run.rate(DELETE), run.rate(OVERALL)], [100.0; 2]);
        }
    }
}

#[test]
fn two_limits_that_are_met_together_are_told_apart() {
    on_each_shape("two limits", [TARGET; 3], |quota| {
        Case::of(quota.on(RUN)).with(|it| {
            it.work.push(flood(DELETE, 550));
            it.quotas.push(Quota { rate: 5.0, ..quota }.on(DELETE));
        })
    });
}

#[test]
fn stray_refusals_cost_under_a_tenth_of_the_rate() {
    let strays = |quota| Case::of(quota).with(|it| it.strays = 0.02);
    on_each_shape("strays", [(90.0, 5.0); 3], strays);
    let shape = Shape::Bucket(40.0);
    let configured = strays(Quota { shape, ..BUCKET }).with(|it| it.configured = 20.0);
    configured.check("strays, configured limit", 90.0, 2.5);
}

#[test]
fn slow_buckets_with_large_bursts_are_used() {
    for (rate, burst) in [(2.0, 5.0), (5.0, 100.0), (20.0, 100.0)] {
        let shape = Shape::Bucket(burst);
        let case = Case::of(Quota {
            rate,
            shape,
            ..BUCKET
        });
        case.check(&format!("{rate} a second, burst {burst}"), 95.0, 3.0);
    }
}

#[test]
fn a_cloud_that_refuses_everything_gets_few_calls_and_is_soon_used_again() {
    let closed = Quota {
        rate: 1e-9,
        ..SECONDS
    }
    .changing(600.0, 20.0);
    let run = Case::of(closed).run(0);
    let meanwhile = run.calls.iter().filter(|it| it.at < 600.0).count();
    assert!((100..150).contains(&meanwhile), "{meanwhile}");
    assert!(run.accepted(&closed, 630.0, 660.0) >= 0.9 * 600.0);
}
