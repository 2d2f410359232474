//! The dispatcher and limiter against a model cloud, on simulated time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::model::HashMap;
use crate::model::*;

const LATENCY: Duration = Duration::from_millis(50);

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn action(verb: Verb) -> Action {
    match verb {
        Verb::List | Verb::Find | Verb::Search => "Describe",
        Verb::Create => "Run",
        Verb::Delete => "Delete",
        _ => "Other",
    }
}

fn owner(n: usize) -> Owner {
    let (name, uid) = (format!("m-{n}").into(), format!("uid-{n}").into());
    Owner {
        name,
        uid,
        naming: Naming::NameTag,
        marks: Shared::default(),
    }
}

fn id(n: usize) -> InstanceId {
    format!("i-{n:06}").into()
}

fn look(n: usize, way: LookupKind) -> Request {
    Request::Exists(Lookup {
        owner: owner(n),
        ids: vec![id(n)].into(),
        way,
    })
}

fn create(n: usize) -> Request {
    let spec = Shared::new(LaunchSpec::new(
        crate::providers::alibaba::spec::Spec::default(),
    ));
    Request::Create(Arc::new(Launch {
        is_batchable: false,
        may_fall_back: false,
        is_first: false,
        owner: owner(n),
        spec,
        user_data: None,
        token: uuid::Uuid::nil(),
    }))
}

fn limits(per_second: f64, burst: u32) -> Limits {
    Limits {
        overall: RateLimit { per_second, burst },
        ..Limits::default()
    }
}

fn error(class: ErrorClass) -> CloudError {
    CloudError::new(class, "Code", "message")
}

fn error_from(origin: Origin, class: ErrorClass) -> CloudError {
    CloudError {
        origin,
        ..error(class)
    }
}

type Replied = Result<Reply, CloudError>;
type Interference = Box<dyn FnMut(&Call, Time) -> Option<Replied>>;

struct Rig {
    dispatcher: Dispatcher,
    limiter: Limiter,
    now: Time,
    tickets: u64,
    vms: BTreeMap<InstanceId, Instance>,
    interfere: Interference,
    in_flight: Vec<(Time, JobId, Option<Action>, Replied)>,
    calls: Vec<(Time, Call, bool)>,
    answers: HashMap<Ticket, Answer>,
}

impl Rig {
    fn new(vms: usize, limits: &Limits) -> Self {
        let now = Time::EPOCH + seconds(1000);
        let vm = |n| {
            (
                id(n),
                Instance {
                    id: id(n),
                    uid_tag: Some(owner(n).uid),
                    ..Instance::default()
                },
            )
        };
        Self {
            dispatcher: Dispatcher::new(Timeouts::default(), false, |verb| Cost {
                action: Some(action(verb)),
                batch: 100,
            }),
            limiter: Limiter::new(limits, now),
            now,
            tickets: 0,
            vms: (0..vms).map(vm).collect(),
            interfere: Box::new(|_, _| None),
            in_flight: Vec::new(),
            calls: Vec::new(),
            answers: HashMap::default(),
        }
    }

    fn submit(&mut self, request: Request) -> Ticket {
        self.tickets += 1;
        self.dispatcher
            .submit(Ticket(self.tickets), request, self.now);
        Ticket(self.tickets)
    }

    fn submit_all(&mut self, count: usize, request: impl Fn(usize) -> Request) -> Vec<Ticket> {
        (0..count).map(|n| self.submit(request(n))).collect()
    }

    fn serve(&mut self, call: &Call) -> Reply {
        let instances = |found| Reply::Instances {
            found,
            next_page: None,
        };
        match call {
            Call::Identify => Reply::Account(Account {
                id: "a".into(),
                region: "r".into(),
            }),
            Call::List(page) => {
                let mut rest = self
                    .vms
                    .range(Text::new(page.as_deref().unwrap_or_default())..)
                    .map(|(_, vm)| vm.clone());
                Reply::Instances {
                    found: rest.by_ref().take(100).collect(),
                    next_page: rest.next().map(|vm| vm.id.into()),
                }
            }
            Call::Find(ids) => instances(
                ids.iter()
                    .filter_map(|id| self.vms.get(id).cloned())
                    .collect(),
            ),
            Call::Search(owners) => instances(
                self.vms
                    .values()
                    .filter(|vm| owners.iter().any(|it| vm.answers_to(it)))
                    .cloned()
                    .collect(),
            ),
            Call::Resolve(spec) => Reply::Resolved(spec.clone()),
            Call::Create(launch, _) => Reply::Created(launch.owner.name.clone()),
            _ => Reply::Changed {
                refused: Vec::new(),
            },
        }
    }

    /// Runs until nothing is left to do, or for `span`.
    fn run(&mut self, span: Duration) {
        let end = self.now + span;
        loop {
            let (wake, _) = self.dispatcher.poll(&mut self.limiter, self.now);
            for output in self.dispatcher.take_outputs() {
                match output {
                    Output::Answer(ticket, answer) => assert!(
                        self.answers.insert(ticket, answer).is_none(),
                        "answered twice"
                    ),
                    Output::Resume(_) => panic!("no job asked for a turn"),
                    Output::Start {
                        job, call, prepaid, ..
                    } => {
                        let reply = (self.interfere)(&call, self.now)
                            .unwrap_or_else(|| Ok(self.serve(&call)));
                        self.calls.push((self.now, call, reply.is_ok()));
                        self.in_flight.push((self.now, job, prepaid, reply));
                    }
                }
            }
            let reply_due = self.in_flight.first().map(|(sent, ..)| *sent + LATENCY);
            let Some(next) = Time::earliest(wake, reply_due) else {
                return;
            };
            self.now = next.min(end);
            if next > end {
                return;
            }
            if reply_due == Some(next) {
                let (sent, job, action, reply) = self.in_flight.remove(0);
                if let Err(CloudError {
                    class: ErrorClass::Throttled(hint),
                    ..
                }) = reply
                {
                    self.limiter
                        .throttled(action.unwrap(), sent, hint, self.now);
                }
                self.limiter.end();
                self.dispatcher.finish(job, reply, self.now);
            }
        }
    }

    fn count(&self, wanted: impl Fn(&Call) -> bool) -> usize {
        self.calls
            .iter()
            .filter(|(_, call, _)| wanted(call))
            .count()
    }

    fn seen(&self, ticket: Ticket) -> &Sighting {
        match &self.answers[&ticket] {
            Ok(Outcome::Seen(sighting)) => sighting,
            other => panic!("{other:?}"),
        }
    }
}

fn is_list(call: &Call) -> bool {
    matches!(call, Call::List(_))
}

fn is_create(call: &Call) -> bool {
    matches!(call, Call::Create(..))
}

#[test]
fn one_sweep_per_period_answers_every_settled_machine() {
    let mut rig = Rig::new(1000, &Limits::default());
    let first = rig.submit_all(1000, |n| look(n, LookupKind::Sweep(Time::EPOCH)));
    rig.run(seconds(10));
    assert_eq!((rig.count(is_list), rig.calls.len()), (10, 11));
    assert!(
        first
            .iter()
            .enumerate()
            .all(|(n, ticket)| rig.seen(*ticket).instances[0].id == id(n))
    );

    let as_of = rig.seen(first[0]).as_of;
    let second = rig.submit_all(1000, |n| look(n, LookupKind::Sweep(as_of)));
    rig.run(seconds(600));
    assert_eq!(rig.count(is_list), 20);
    assert_eq!(
        rig.seen(second[999]).as_of,
        as_of + Timeouts::default().refresh_period
    );
}

#[test]
fn a_sweep_that_breaks_off_answers_nobody_with_a_miss() {
    let endless = || {
        Ok(Reply::Instances {
            found: Vec::new(),
            next_page: Some("again".into()),
        })
    };
    for second_page in [
        Err(error(ErrorClass::OutcomeUnknown)),
        Err(error(ErrorClass::Auth)),
        endless(),
    ] {
        let mut rig = Rig::new(250, &Limits::default());
        rig.interfere = Box::new(move |call, _| {
            matches!(call, Call::List(Some(_))).then(|| second_page.clone())
        });
        rig.submit_all(250, |n| look(n, LookupKind::Sweep(Time::EPOCH)));
        rig.run(seconds(60));
        assert_eq!(
            rig.answers
                .values()
                .filter(|answer| answer.is_err())
                .count(),
            250
        );
    }
}

#[test]
fn a_sweep_whose_tokens_never_repeat_ends_at_its_limit_of_pages_or_instances() {
    for (page_size, pages) in [(0, 5_000), (125_001, 4)] {
        let mut rig = Rig::new(1, &Limits::default());
        let mut serial = 0..;
        rig.interfere = Box::new(move |call, _| {
            matches!(call, Call::List(_)).then(|| {
                let instance = |n: u32| Instance {
                    id: n.to_string().into(),
                    ..Instance::default()
                };
                let found = serial.by_ref().take(page_size).map(instance).collect();
                let next_page = serial.next().map(|n| n.to_string());
                Ok(Reply::Instances { found, next_page })
            })
        });
        let tickets = rig.submit_all(1, |n| look(n, LookupKind::Sweep(Time::EPOCH)));
        rig.run(seconds(3600));
        let error = rig.answers[&tickets[0]].as_ref().unwrap_err();
        assert_eq!(
            (error.code.as_str(), rig.count(is_list)),
            ("EndlessPaging", pages)
        );
    }
}

#[test]
fn one_bad_reply_to_a_read_reaches_no_machine() {
    for way in [
        LookupKind::Sweep(Time::EPOCH),
        LookupKind::ById,
        LookupKind::ByName,
    ] {
        let mut rig = Rig::new(1, &Limits::default());
        let mut faults = 0..1;
        rig.interfere = Box::new(move |call, _| {
            (*call != Call::Identify && faults.next().is_some())
                .then(|| Err(error(ErrorClass::OutcomeUnknown)))
        });
        let ticket = rig.submit(look(0, way));
        rig.run(seconds(60));
        assert_eq!(rig.seen(ticket).instances.len(), 1);
    }
}

#[test]
fn a_survey_is_direct_for_a_few_and_a_sweep_for_many() {
    for (asking, searches, pages) in [(3, 1, 0), (200, 0, 50)] {
        let mut rig = Rig::new(5000, &Limits::default());
        rig.submit(look(0, LookupKind::Sweep(Time::EPOCH)));
        rig.run(seconds(10));
        rig.calls.clear();
        let now = rig.now;
        let tickets = rig.submit_all(asking, |n| look(n, LookupKind::Survey(now)));
        rig.run(seconds(10));
        assert_eq!(
            (
                rig.count(|call| matches!(call, Call::Search(_))),
                rig.count(is_list)
            ),
            (searches, pages)
        );
        assert!(tickets.iter().all(|ticket| rig.seen(*ticket).as_of >= now));
    }
}

#[test]
fn one_bad_member_does_not_fail_the_rest_of_its_batch() {
    let mut rig = Rig::new(0, &Limits::default());
    rig.interfere = Box::new(|call, _| {
        matches!(call, Call::Change(_, ids) if ids.contains(&id(37)))
            .then(|| Err(error(ErrorClass::NotFound)))
    });
    let tickets = rig.submit_all(100, |n| Request::Delete(id(n)));
    rig.run(seconds(60));
    let failed: Vec<_> = (0..100)
        .filter(|n| rig.answers[&tickets[*n]].is_err())
        .collect();
    assert_eq!(failed, [37]);
    assert!(rig.calls.len() <= 16, "{} calls", rig.calls.len());
}

#[test]
fn a_batch_that_is_throttled_for_its_size_shrinks() {
    let mut rig = Rig::new(0, &Limits::default());
    rig.interfere = Box::new(|call, _| {
        matches!(call, Call::Change(_, ids) if ids.len() > 30)
            .then(|| Err(error(ErrorClass::Throttled(None))))
    });
    rig.submit_all(100, |n| Request::Delete(id(n)));
    rig.run(seconds(600));
    assert_eq!(
        rig.answers
            .values()
            .filter(|answer| **answer == Ok(Outcome::Done))
            .count(),
        100
    );
    assert_eq!(
        rig.count(|call| matches!(call, Call::Change(_, ids) if ids.len() == 1)),
        0
    );
}

#[test]
fn a_spec_is_resolved_once_and_its_failure_leaves_no_doubt() {
    let mut rig = Rig::new(0, &Limits::default());
    rig.interfere = Box::new(|call, _| {
        matches!(call, Call::Resolve(_)).then(|| Err(error(ErrorClass::OutcomeUnknown)))
    });
    rig.submit_all(50, create);
    rig.run(seconds(60));
    assert_eq!((rig.calls.len(), rig.answers.len()), (2, 50));
    assert!(
        rig.answers
            .values()
            .all(|answer| *answer == Err(error_from(Origin::Preparation, ErrorClass::Busy)))
    );
}

#[test]
fn a_revoked_create_is_never_sent_nor_sent_again() {
    let mut rig = Rig::new(0, &limits(1.0, 1));
    rig.interfere =
        Box::new(|call, _| is_create(call).then(|| Err(error(ErrorClass::Throttled(None)))));
    let tickets = rig.submit_all(2, create);
    rig.run(Duration::from_millis(2010));
    assert_eq!(rig.in_flight.len(), 1);
    tickets
        .iter()
        .for_each(|ticket| rig.dispatcher.revoke(*ticket));
    rig.run(seconds(60));
    assert_eq!(rig.count(is_create), 1);
    assert!(
        tickets
            .iter()
            .all(|ticket| rig.answers[ticket] == Ok(Outcome::Revoked))
    );
}

#[test]
fn creates_go_ahead_of_a_sweep_without_starving_it() {
    let mut rig = Rig::new(5000, &limits(10.0, 1));
    rig.submit_all(5000, |n| look(n, LookupKind::Sweep(Time::EPOCH)));
    rig.submit_all(1000, create);
    rig.run(seconds(20));
    assert!(
        (15..=25).contains(&rig.count(is_list)),
        "{} pages",
        rig.count(is_list)
    );
    assert!(rig.count(is_create) >= 170);
}

#[test]
fn no_window_holds_more_calls_than_the_limits_allow() {
    let mut limits = limits(20.0, 10);
    limits.actions.insert(
        "Run".into(),
        RateLimit {
            per_second: 5.0,
            burst: 2,
        },
    );
    let mut rig = Rig::new(0, &limits);
    rig.submit_all(200, create);
    rig.submit_all(400, |n| look(n, LookupKind::ByName));
    rig.run(seconds(600));
    assert_eq!(rig.answers.len(), 600);
    for (start, ..) in &rig.calls {
        let window: Vec<_> = rig
            .calls
            .iter()
            .filter(|(at, ..)| at >= start && *at < *start + seconds(2))
            .collect();
        assert!(window.len() <= 10 + 2 * 20);
        assert!(window.iter().filter(|(_, call, _)| is_create(call)).count() <= 2 + 2 * 5);
    }
    assert!(
        rig.now - rig.calls[0].0 < seconds(41),
        "a tight action must not waste the overall allowance"
    );
}

#[test]
fn throttling_honours_the_hint_and_recovers_to_the_ceiling_only() {
    let now = Time::EPOCH + seconds(1);
    let mut limiter = Limiter::new(&Limits::default(), now);
    let current = |limiter: &Limiter, at| {
        limiter
            .rates(at)
            .into_iter()
            .find(|(action, ..)| *action == "Run")
            .unwrap()
            .2
    };
    for _ in 0..3 {
        limiter.admit("Run", now).unwrap();
    }
    for _ in 0..3 {
        limiter.throttled("Run", now, Some(seconds(30)), now);
    }
    assert_eq!(
        limiter.admit("Run", now + seconds(29)).unwrap_err().until,
        now + seconds(30)
    );
    assert_eq!(limiter.admit("Delete", now), Ok(()));
    limiter.admit("Run", now + seconds(30)).unwrap();
    assert!(current(&limiter, now + seconds(31)) < 1.0);
    assert_eq!(current(&limiter, now + seconds(80)), 20.0);
    assert_eq!(current(&limiter, now + seconds(1_000_000)), 20.0);
}

#[test]
fn calls_in_flight_are_capped_and_a_reload_gives_no_new_burst() {
    let limits = Limits {
        max_in_flight: 2,
        ..limits(1.0, 3)
    };
    let mut limiter = Limiter::new(&limits, Time::EPOCH);
    let begin = |limiter: &mut Limiter| {
        limiter
            .begin(Some("Run"), 0, Time::EPOCH)
            .err()
            .map(|refusal| refusal.limit)
    };
    assert_eq!(
        [
            begin(&mut limiter),
            begin(&mut limiter),
            begin(&mut limiter)
        ],
        [None, None, Some("in_flight")]
    );
    limiter.configure(
        &Limits {
            max_in_flight: 9,
            ..limits
        },
        Time::EPOCH,
    );
    assert_eq!(
        [begin(&mut limiter), begin(&mut limiter)],
        [None, Some("all")]
    );
}

#[test]
fn a_burst_starts_small_and_calls_that_hang_leave_slots_for_other_queues() {
    let (mut limiter, mut held) = (Limiter::new(&limits(1e3, 1000), Time::EPOCH), 0);
    let mut fill = |at| {
        while limiter.begin(None, held, Time::EPOCH + seconds(at)).is_ok() {
            held += 1;
        }
        held
    };
    assert_eq!([0, 1, 2, 3, 4].map(&mut fill), [8, 16, 32, 57, 57]);
    assert_eq!(limiter.begin(None, 0, Time::EPOCH + seconds(4)), Ok(()));
}

#[test]
fn operations_are_followed_together_and_a_late_failure_reaches_its_machine() {
    let mut rig = Rig::new(0, &limits(1000.0, 1000));
    rig.interfere = Box::new(|call, _| match call {
        Call::Create(launch, _) => Some(Ok(Reply::Accepted(launch.owner.name.clone()))),
        Call::Follow(ids) => {
            let ended = |id: &Text| {
                (
                    id.clone(),
                    if id == "m-7" {
                        Err(error_from(Origin::Operation, ErrorClass::Capacity))
                    } else {
                        Ok(id.clone())
                    },
                )
            };
            Some(Ok(Reply::Finished(ids.iter().map(ended).collect())))
        }
        _ => None,
    });
    let tickets = rig.submit_all(80, create);
    rig.run(seconds(60));
    assert_eq!(rig.count(|call| matches!(call, Call::Follow(_))), 1);
    let stock_out = error_from(Origin::Operation, ErrorClass::Capacity);
    assert_eq!(rig.answers[&tickets[7]], Err(stock_out));
    assert_eq!(rig.answers[&tickets[8]], Ok(Outcome::Created("m-8".into())));
}

fn class_of(rig: &Rig, ticket: Ticket) -> Option<ErrorClass> {
    Some(rig.answers.get(&ticket)?.as_ref().err()?.class)
}

#[test]
fn an_operation_that_cannot_be_read_leaves_the_others_alone() {
    let mut rig = Rig::new(0, &Limits::default());
    let ends = rig.now + seconds(30);
    rig.interfere = Box::new(move |call, now| match call {
        Call::Create(launch, _) => Some(Ok(Reply::Accepted(launch.owner.name.clone()))),
        Call::Follow(ids) => {
            let news = ids.iter().filter_map(|id| match id.as_str() {
                "m-0" => Some((id.clone(), Err(error(ErrorClass::Auth)))),
                _ => (now >= ends).then(|| (id.clone(), Ok(id.clone()))),
            });
            Some(Ok(Reply::Finished(news.collect())))
        }
        _ => None,
    });
    let tickets = rig.submit_all(2, create);
    rig.run(seconds(60));
    assert_eq!(class_of(&rig, tickets[0]), Some(ErrorClass::OutcomeUnknown));
    assert_eq!(rig.answers[&tickets[1]], Ok(Outcome::Created("m-1".into())));
}

#[test]
fn a_request_whose_operations_never_finish_it_is_unknown_at_the_deadline() {
    let join = || Request::Update(id(0), Change::Join(Group::TargetPool("api".into())));
    let ended = vec![("op".into(), Ok(id(0)))];
    for (request, poll) in [
        (create(0), Ok(Reply::Finished(Vec::new()))),
        (Request::Delete(id(0)), Ok(Reply::Finished(Vec::new()))),
        (create(0), Err(error(ErrorClass::Throttled(None)))),
        (join(), Ok(Reply::Finished(ended))),
    ] {
        let mut rig = Rig::new(0, &Limits::default());
        rig.interfere = Box::new(move |call, _| match call {
            Call::Create(..) | Call::Change(..) => Some(Ok(Reply::Accepted("op".into()))),
            Call::Follow(_) => Some(poll.clone()),
            _ => None,
        });
        let ticket = rig.submit(request);
        rig.run(seconds(9 * 60));
        assert!(rig.answers.is_empty());
        rig.run(seconds(3 * 60));
        assert_eq!(class_of(&rig, ticket), Some(ErrorClass::OutcomeUnknown));
    }
}

#[test]
fn a_create_is_invalid_only_if_a_fresh_look_up_agrees() {
    for (network_replaced, class) in [(false, ErrorClass::InvalidConfig), (true, ErrorClass::Busy)]
    {
        let mut rig = Rig::new(0, &Limits::default());
        let mut resolutions = 0;
        rig.interfere = Box::new(move |call, _| match call {
            Call::Create(..) => Some(Err(error(ErrorClass::InvalidConfig))),
            Call::Resolve(_) => {
                resolutions += usize::from(network_replaced);
                let spec = crate::providers::alibaba::spec::Spec {
                    image_id: id(resolutions),
                    ..Default::default()
                };
                Some(Ok(Reply::Resolved(Shared::new(LaunchSpec::new(spec)))))
            }
            _ => None,
        });
        let ticket = rig.submit(create(0));
        rig.run(seconds(60));
        assert_eq!(
            (&rig.answers[&ticket], rig.count(is_create)),
            (&Err(error(class)), 1)
        );
    }
}

#[test]
fn what_a_zone_lacks_stays_unavailable_whichever_call_tells_of_it() {
    for stage in [Verb::Resolve, Verb::Create, Verb::Follow] {
        let mut rig = Rig::new(0, &Limits::default());
        let lacking = |origin| CloudError {
            unavailable: true,
            ..error_from(origin, ErrorClass::InvalidConfig)
        };
        rig.interfere = Box::new(move |call, _| match (call, stage) {
            (Call::Resolve(_), Verb::Resolve) | (Call::Create(..), Verb::Create) => {
                Some(Err(lacking(Origin::Call)))
            }
            (Call::Create(..), _) => Some(Ok(Reply::Accepted("op".into()))),
            (Call::Follow(_), _) => {
                let ended = ("op".into(), Err(lacking(Origin::Operation)));
                Some(Ok(Reply::Finished(vec![ended])))
            }
            _ => None,
        });
        let ticket = rig.submit(create(0));
        rig.run(seconds(60));
        let error = rig.answers[&ticket].as_ref().unwrap_err();
        assert!(error.unavailable, "{stage:?}: {error:?}");
    }
}

mod forecast;
mod steps;

#[test]
fn a_rollout_shortens_the_batch_window_until_a_limit_holds_a_call_back() {
    let mut rig = Rig::new(1, &limits(0.1, 3));
    let mut wait = |is_urgent: bool| {
        let asked = rig.now;
        if is_urgent {
            rig.dispatcher.expedite(asked);
        }
        let ticket = rig.submit(look(0, LookupKind::ById));
        rig.run(seconds(60));
        let waited = rig.calls.last().unwrap().0 - asked;
        let told = rig.seen(ticket).is_urgent;
        (waited.as_millis(), told)
    };
    assert!(!wait(false).1);
    assert_eq!(wait(true), (25, true));
    assert!(!wait(true).1, "the bucket is empty");
    rig.now = rig.now + seconds(45);
    let asked = rig.now;
    rig.dispatcher.expedite(asked);
    rig.submit(look(0, LookupKind::ById));
    rig.run(seconds(60));
    assert_eq!((rig.calls.last().unwrap().0 - asked).as_millis(), 500);
}
