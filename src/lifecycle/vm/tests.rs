//! One Machine against a model cloud that lags, refuses and loses replies, on simulated time.

mod outcomes;
mod parts;
mod semantics;

use fastrand::Rng;

use std::time::Duration;

use super::*;
use crate::lifecycle::Intent;
use crate::lifecycle::ownership::ownership;
use crate::lifecycle::samples::{Others, broken, instance, marks, owner, starting};
use crate::model::{
    Answer, Cloud, CloudError, ErrorClass, Group, HashMap, LaunchSpec, Lookup, LookupKind, Outcome,
    Place, Shared, Sighting, Tags,
};

type Interference = Box<dyn FnMut(&Request) -> Option<(bool, CloudError)>>;

/// The stored Machine, the controller's memory of it, and the cloud.
struct Story {
    vm: Vm,
    provider: Cloud,
    timeouts: Timeouts,
    now: Time,
    intent: Option<Intent>,
    stored_id: Option<InstanceId>,
    deleting: bool,
    given_up: bool,
    groups: Vec<Group>,
    /// What the one target pool lists.
    pool: Vec<InstanceId>,
    /// Gives a request another answer. `true` if it takes effect all the same.
    interfere: Interference,
    asked: Vec<Request>,
    /// Each with the time from which reads show it.
    cloud: Vec<(Instance, Time)>,
    tokens: HashMap<uuid::Uuid, Answer>,
    made: usize,
    lag: Duration,
    account: &'static str,
    project: &'static str,
    /// The chance of each kind of fault, per request.
    hostility: f64,
    rng: Rng,
}

impl Story {
    fn new(history: History) -> Self {
        let (timeouts, now) = (Timeouts::default(), Time::EPOCH + Duration::from_secs(1000));
        Self {
            vm: Vm::new(history, &timeouts, now),
            provider: crate::providers::alibaba::spec::CLOUD,
            timeouts,
            now,
            intent: None,
            stored_id: None,
            deleting: false,
            given_up: false,
            groups: Vec::new(),
            pool: Vec::new(),
            interfere: Box::new(|_| None),
            asked: Vec::new(),
            cloud: Vec::new(),
            tokens: HashMap::default(),
            made: 0,
            lag: Duration::ZERO,
            account: "home",
            project: "",
            hostility: 0.0,
            rng: Rng::with_seed(0),
        }
    }

    fn running() -> Self {
        let mut story = Self::new(History::Fresh);
        story.play(Duration::from_secs(10));
        assert!(story.stored_id.is_some());
        story
    }

    fn restart(&mut self) {
        let history = match (&self.intent, &self.stored_id) {
            (None, _) => History::Fresh,
            (_, None) => History::Attempted,
            _ => History::Settled,
        };
        self.vm = Vm::new(history, &self.timeouts, self.now);
    }

    fn with_subject<T>(&mut self, act: impl FnOnce(&mut Vm, &Subject<'_>) -> T) -> T {
        let place = Place {
            cloud: self.provider,
            location: "r".into(),
            project: self.project.into(),
        };
        let scope = Ok(Scope::new(place, None));
        let subject = Subject {
            stored_id: self.stored_id.clone(),
            provisioned: self.stored_id.is_some(),
            intent: self.intent.as_ref(),
            groups: self.groups.clone(),
            confirmed: true,
            ..Subject::new(owner(), scope, &Others::NO_NODES, &self.timeouts, self.now)
        };
        act(&mut self.vm, &subject)
    }

    fn step(&mut self) {
        let launch_args = Ok(LaunchArgs {
            spec: Shared::new(LaunchSpec::new(
                crate::providers::alibaba::spec::Spec::default(),
            )),
            user_data: None,
        });
        let goal = if self.deleting {
            Goal::Remove(Removal {
                stop_first: true,
                cleared: true,
            })
        } else if self.given_up {
            Goal::Deregister
        } else {
            Goal::Run(Plan {
                launch_args,
                may_create: true,
                repair: Tags::new(),
            })
        };
        let next = self.with_subject(|vm, subject| vm.advance(goal, subject));
        if let (Presence::Present(instance), false) = (self.vm.presence(), self.deleting) {
            self.stored_id = Some(instance.id.clone());
        }
        self.now = self.now + Duration::from_millis(100);
        match next {
            Next::Store(attempt) => {
                let account = self.vm.account().cloned();
                self.intent = Some(Intent {
                    host: None,
                    instance_type: self
                        .with_subject(|vm, subject| vm.fallback_of(attempt, subject)),
                    zone: self.with_subject(|vm, subject| vm.zone_of(attempt, subject)),
                    uid: "uid".into(),
                    attempt,
                    place: None,
                    account,
                    cluster: None,
                    credentials: None,
                });
            }
            Next::Ask(request) => {
                self.asked.push(request.clone());
                let answer = match (self.interfere)(&request) {
                    None => self.serve(request),
                    Some((true, error)) => self.serve(request).and(Err(error)),
                    Some((false, error)) => Err(error),
                };
                if self.rng.f64() < self.hostility {
                    return self.restart();
                }
                self.with_subject(|vm, subject| vm.hear(answer, subject));
            }
            Next::Sleep(until) => {
                self.now = until.min(self.now + Duration::from_secs(5)).max(self.now)
            }
            _ => self.now = self.now + Duration::from_secs(5),
        }
    }

    fn play(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            self.step();
        }
    }

    fn serve(&mut self, request: Request) -> Answer {
        let error = |class| Err(CloudError::new(class, "Code", "message"));
        if self.rng.f64() < self.hostility {
            return error(
                *self
                    .rng
                    .choice(&[
                        ErrorClass::Quota,
                        ErrorClass::OutcomeUnknown,
                        ErrorClass::Unrecognised,
                        ErrorClass::Auth,
                    ])
                    .unwrap(),
            );
        }
        let answer = match request {
            Request::Exists(Lookup { owner, ids, way }) => {
                let visible = self
                    .cloud
                    .iter()
                    .filter(|(_, from)| *from <= self.now && self.account == "home");
                let wanted = |vm: &&Instance| match way {
                    LookupKind::ById => ids.contains(&vm.id),
                    LookupKind::Sweep(_) => ids.contains(&vm.id) || vm.answers_to(&owner),
                    LookupKind::ByName | LookupKind::Survey(_) => vm.answers_to(&owner),
                };
                let instances = visible
                    .map(|(vm, _)| vm)
                    .filter(wanted)
                    .cloned()
                    .map(Arc::new)
                    .collect();
                Ok(Outcome::Seen(Sighting {
                    deleted: Vec::new(),
                    is_crowded: false,
                    is_urgent: false,
                    instances,
                    as_of: self.now,
                    account: self.account.into(),
                    knows_cluster: false,
                }))
            }
            Request::Create(launch) => {
                assert!(!self.deleting, "a deleting Machine sent a create");
                assert_eq!(
                    Some(launch.token),
                    self.intent.as_ref().map(Intent::token),
                    "sent before it was stored"
                );
                let first = || {
                    if self.rng.f64() < self.hostility {
                        return error(ErrorClass::Capacity);
                    }
                    self.made += 1;
                    let id = format!("i-{}", self.made);
                    self.cloud
                        .push((instance(&id, "mine", Some("uid")), self.now + self.lag));
                    Ok(Outcome::Created(id.into()))
                };
                self.tokens
                    .entry(launch.token)
                    .or_insert_with(first)
                    .clone()
            }
            Request::Update(id, change @ (Change::Join(_) | Change::Leave(_))) => {
                self.pool.retain(|member| *member != id);
                self.pool
                    .extend(matches!(change, Change::Join(_)).then_some(id));
                Ok(Outcome::Done)
            }
            Request::Update(id, _) => {
                self.cloud
                    .iter_mut()
                    .filter(|(vm, _)| vm.id == id)
                    .for_each(|(vm, _)| vm.power = Power::Stopped);
                Ok(Outcome::Done)
            }
            Request::Delete(id) => {
                self.cloud.retain(|(vm, _)| vm.id != id);
                Ok(Outcome::Done)
            }
            other => panic!("{other:?}"),
        };
        if self.rng.f64() < self.hostility {
            let classes = [ErrorClass::OutcomeUnknown, ErrorClass::Unrecognised];
            error(self.rng.choice(classes).unwrap())
        } else {
            answer
        }
    }

    fn ids(&self) -> Vec<&str> {
        self.cloud.iter().map(|(vm, _)| vm.id.as_str()).collect()
    }
}

#[test]
fn whatever_happens_one_vm_is_made_and_none_outlives_the_machine() {
    for seed in 0..500 {
        let mut story = Story::new(History::Fresh);
        story.rng = Rng::with_seed(seed);
        story.lag = Duration::from_secs(story.rng.u64(0..3).pow(2) * 60);
        story.hostility = 0.25;
        let delete_at = story.rng.u32(0..120);
        for step in 0..200 {
            story.deleting = step >= delete_at;
            story.step();
            assert!(story.made <= 1, "seed {seed}: a second VM");
            assert!(
                story.deleting || story.cloud.len() == story.made,
                "seed {seed}: deleted a wanted VM"
            );
            assert!(
                *story.vm.presence() != Presence::Gone || story.cloud.is_empty(),
                "seed {seed}: a leak"
            );
            assert!(
                !matches!(
                    story.vm.presence(),
                    Presence::Missing { .. } | Presence::Invalid(_)
                ),
                "seed {seed}: wrongly failed"
            );
        }
        story.hostility = 0.0;
        story.play(Duration::from_mins(12));
        assert_eq!(
            (story.vm.presence(), story.cloud.len()),
            (&Presence::Gone, 0),
            "seed {seed}"
        );
    }
}

#[test]
fn once_faults_stop_the_machine_gets_its_vm() {
    for seed in 0..200 {
        let mut story = Story::new(History::Fresh);
        (story.rng, story.hostility) = (Rng::with_seed(seed), 0.4);
        (0..30).for_each(|_| story.step());
        story.hostility = 0.0;
        story.play(Duration::from_mins(12));
        assert_eq!(
            (story.stored_id.as_deref(), story.made),
            (Some("i-1"), 1),
            "seed {seed}"
        );
    }
}

#[test]
fn another_controllers_create_is_waited_for() {
    for (its_vm, made) in [(true, 0), (false, 1)] {
        let mut story = Story::new(History::Inherited(Time::EPOCH + Duration::from_secs(1300)));
        story.cloud.extend(its_vm.then(|| {
            (
                instance("i-go", "mine", None),
                story.now + Duration::from_secs(290),
            )
        }));
        story.play(Duration::from_secs(280));
        assert_eq!(
            (story.made, story.vm.blocked()),
            (0, Some(&Blocked::LagWindow))
        );
        story.play(Duration::from_secs(60));
        assert_eq!(
            (story.made, story.cloud.len(), story.stored_id.is_some()),
            (made, 1, true)
        );
    }
}

#[test]
fn a_create_that_dies_after_returning_an_id_is_tried_again_after_the_lag_window() {
    let mut story = Story::new(History::Fresh);
    story.lag = Duration::from_secs(60);
    story.play(Duration::from_secs(10));
    story.cloud.clear();
    story.play(Duration::from_secs(280));
    assert_eq!(story.made, 1);
    story.play(Duration::from_secs(120));
    assert_eq!(
        (story.stored_id.as_deref(), story.intent.unwrap().attempt),
        (Some("i-2"), 2)
    );
}

#[test]
fn a_vanished_vm_is_missing_after_two_looks_and_never_rebuilt() {
    let mut story = Story::running();
    story.cloud.clear();
    story.play(Duration::from_secs(60));
    assert_eq!(*story.vm.presence(), Presence::Missing { proven: false });
    story.play(Duration::from_secs(60));
    assert_eq!(*story.vm.presence(), Presence::Missing { proven: true });
    story.play(Duration::from_mins(20));
    assert_eq!(story.made, 1);
}

#[test]
fn a_key_for_another_account_proves_nothing() {
    for (deleting, recorded) in [(false, true), (true, true), (false, false), (true, false)] {
        let mut story = Story::running();
        (story.account, story.deleting) = ("other", deleting);
        story
            .intent
            .as_mut()
            .unwrap()
            .account
            .take_if(|_| !recorded);
        story.restart();
        story.play(Duration::from_mins(20));
        assert_eq!(
            (story.vm.presence(), story.vm.blocked()),
            (
                &Presence::Unknown,
                Some(&Blocked::WrongAccount("other".into()))
            )
        );
        story.account = "home";
        story.play(Duration::from_mins(5));
        assert_eq!(
            (story.vm.blocked(), story.cloud.is_empty()),
            (None, deleting)
        );
    }
}

#[test]
fn only_a_duplicate_of_our_making_goes_before_the_machine_does() {
    let mut story = Story::running();
    for extra in [
        instance("i-ours", "mine", Some("uid")),
        instance("i-namesake", "mine", None),
        instance("i-theirs", "mine", Some("uid-live")),
    ] {
        story.cloud.push((extra, Time::EPOCH));
    }
    story.play(Duration::from_mins(3));
    assert_eq!(story.ids(), ["i-1", "i-namesake", "i-theirs"]);
    story
        .cloud
        .push((instance("i-late", "mine", None), Time::EPOCH));
    story.deleting = true;
    story.play(Duration::from_mins(1));
    assert_eq!(
        (story.vm.presence(), story.ids()),
        (&Presence::Gone, vec!["i-theirs"])
    );
}

#[test]
fn a_protected_vm_is_neither_stopped_nor_given_up() {
    let mut story = Story::running();
    (story.cloud[0].0.deletion_protected, story.deleting) = (true, true);
    story.play(Duration::from_mins(20));
    assert_eq!(
        (story.cloud[0].0.power, story.vm.blocked()),
        (Power::Running, Some(&Blocked::Protected("i-1".into())))
    );
    story.cloud[0].0.deletion_protected = false;
    story.play(Duration::from_mins(2));
    assert_eq!(*story.vm.presence(), Presence::Gone);
}

#[test]
fn a_vm_is_ours_unless_its_tags_name_someone_else() {
    use Ownership::*;
    let retagged = |tags, vm: Instance| Instance { tags, ..vm };
    let theirs = "kubernetes.io/cluster/theirs".into();
    let shared_with_theirs = Shared::new(Tags::from([(theirs, "shared".into())]));
    for (vm, whose, case) in [
        (
            instance("i-elders", "mine", Some("uid-before-restore")),
            Anothers,
            "a copy of a restored Machine",
        ),
        (
            instance("i-elders", "mine", None),
            Anothers,
            "copied to another namespace",
        ),
        (
            instance("i-distant", "distant", None),
            Anothers,
            "copied to another namespace and renamed",
        ),
        (
            instance("i-1", "distant", None),
            Ours,
            "its Name tag is that of an unrelated Machine elsewhere",
        ),
        (
            instance("i-unwatched", "mine", Some("uid-unseen")),
            Disputed,
            "copied from a namespace that is not watched",
        ),
        (
            instance("i-1", "live", Some("uid")),
            Ours,
            "our UID outranks the name",
        ),
        (
            instance("i-1", "live", None),
            Anothers,
            "the original of a copied manifest",
        ),
        (
            instance("i-1", "mine", Some("uid-live")),
            Anothers,
            "a namesake in another namespace",
        ),
        (
            instance("i-1", "elsewhere", Some("uid-unseen")),
            Anothers,
            "made for a Machine that we do not watch",
        ),
        (
            instance("i-1", "mine", Some("uid-before-restore")),
            Ours,
            "restored from a backup",
        ),
        (
            instance("i-1", "edited", None),
            Ours,
            "its Name tag was edited",
        ),
        (
            retagged(Shared::default(), instance("i-1", "mine", None)),
            Ours,
            "its cluster tag was removed",
        ),
        (
            retagged(marks("example.com/team"), instance("i-1", "mine", None)),
            Ours,
            "it has only a tag of another kind",
        ),
        (
            retagged(shared_with_theirs, instance("i-1", "mine", None)),
            Ours,
            "another cluster uses it, and does not own it",
        ),
        (
            instance("i-own", "mine", None),
            Ours,
            "the Machine that has stored it is the one that asks",
        ),
        (
            retagged(
                marks("kubernetes.io/cluster/theirs"),
                instance("i-1", "mine", None),
            ),
            Disputed,
            "another cluster's",
        ),
        (
            retagged(Shared::default(), instance("mine", "mine", None)),
            Disputed,
            "a reused name, where names are IDs",
        ),
    ] {
        assert_eq!(ownership(&owner(), &vm, &Others::NO_NODES), whose, "{case}");
    }
}

#[test]
fn a_stored_intent_opens_whole_and_keeps_its_token() {
    let stored = r#"{"uid":"u-1","attempt":2,"place":{"cloud":"alibaba","location":"cn-hangzhou"},"account":"1234","cluster":"c","credentials":"keys"}"#;
    let intent = Intent::read(stored, "u-1").unwrap();
    assert_eq!(intent.annotation(), stored);
    assert_eq!(
        intent.token().to_string(),
        "a7f4a5dc-7885-571a-84ae-4ef40d26cd87"
    );
    assert_eq!(Intent::read(stored, "the copy's UID"), None);
}

#[test]
fn a_vm_in_dispute_is_neither_deleted_nor_forgotten() {
    let mut story = Story::running();
    story.cloud[0].0 = Instance {
        tags: marks("kubernetes.io/cluster/theirs"),
        ..instance("i-1", "mine", None)
    };
    story.deleting = true;
    story.play(Duration::from_mins(20));
    assert_eq!(
        (story.cloud[0].0.power, story.vm.blocked()),
        (Power::Running, Some(&Blocked::Disputed("i-1".into())))
    );
    assert_ne!(*story.vm.presence(), Presence::Gone);
}

#[test]
fn a_stripped_intent_is_stored_again_as_it_was() {
    let mut story = Story::new(History::Attempted);
    let account = Some("home".into());
    story.intent = Some(Intent {
        host: None,
        instance_type: None,
        zone: None,
        uid: "uid".into(),
        attempt: 2,
        place: None,
        account,
        cluster: None,
        credentials: None,
    });
    story.step();
    story.intent = None;
    story.play(Duration::from_secs(10));
    assert_eq!((story.intent.unwrap().attempt, story.made), (2, 1));
}

#[test]
fn a_create_in_flight_is_not_repeated_in_another_account() {
    let mut story = Story::new(History::Fresh);
    story.lag = Duration::from_secs(60);
    story.play(Duration::from_secs(10));
    story.account = "other";
    story.restart();
    story.play(Duration::from_mins(20));
    assert_eq!(
        (story.tokens.len(), story.vm.blocked()),
        (1, Some(&Blocked::WrongAccount("other".into())))
    );
}

#[test]
fn a_name_is_the_same_vm_only_in_the_same_project_and_zone() {
    let vm = Instance {
        project: "p".into(),
        zone: "z".into(),
        ..instance("mine", "mine", None)
    };
    for (project, zone, same) in [
        ("p", "z", true),
        ("other", "z", false),
        ("p", "other", false),
    ] {
        let place = Place {
            cloud: crate::providers::gcp::spec::CLOUD,
            location: zone.into(),
            project: project.into(),
        };
        assert_eq!(vm.is_at(&place, &vm.id), same);
    }
}

#[test]
fn a_create_that_fails_late_and_unobserved_is_asked_for_its_reason() {
    let mut story = Story::new(History::Fresh);
    story.lag = Duration::from_secs(3);
    story.play(Duration::from_secs(1));
    story.cloud[0] = (
        Instance {
            power: Power::Stopping,
            ..story.cloud[0].0.clone()
        },
        Time::EPOCH,
    );
    story.restart();
    story.play(Duration::from_secs(5));
    let stock_out = CloudError::new(ErrorClass::Capacity, "NoStock", "none left");
    story
        .tokens
        .values_mut()
        .for_each(|answer| *answer = Err(stock_out.clone()));
    story.cloud.clear();
    story.play(Duration::from_secs(10));
    assert_eq!(
        (&story.stored_id, story.vm.blocked()),
        (&None, Some(&Blocked::Create(stock_out)))
    );
}

impl Story {
    /// What it asks next, after any wait. It gets this answer.
    fn answer(&mut self, answer: impl FnOnce(Time) -> Answer) -> Request {
        loop {
            let goal = match self.deleting {
                true => Goal::Remove(Removal {
                    stop_first: false,
                    cleared: true,
                }),
                false => Goal::Run(Plan {
                    launch_args: Err(Blocked::LagWindow),
                    may_create: false,
                    repair: Tags::new(),
                }),
            };
            match self.with_subject(|vm, subject| vm.advance(goal, subject)) {
                Next::Sleep(until) => self.now = until,
                Next::Ask(request) => {
                    self.with_subject(|vm, subject| vm.hear(answer(subject.now), subject));
                    return request;
                }
                other => panic!("{other:?} in {:?}", self.vm.presence()),
            }
        }
    }

    fn show(&mut self, instances: &[&Instance]) -> Request {
        let instances = instances
            .iter()
            .map(|each| Arc::new((*each).clone()))
            .collect();
        let account = self.account.into();
        self.answer(|as_of| {
            Ok(Outcome::Seen(Sighting {
                deleted: Vec::new(),
                is_crowded: false,
                is_urgent: false,
                instances,
                as_of,
                account,
                knows_cluster: true,
            }))
        })
    }

    fn refuse(&mut self) -> Request {
        self.answer(|_| Err(CloudError::new(ErrorClass::Busy, "Code", "message")))
    }

    fn starting() -> Self {
        let mut story = Self::new(History::Attempted);
        story.show(&[&starting()]);
        story
    }
}

impl Story {
    /// From now on, the cloud answers the token that is stored with this.
    fn answer_token(&mut self, class: ErrorClass) {
        while self.intent.is_none() {
            self.step();
        }
        let token = self.intent.as_ref().unwrap().token();
        let refusal = CloudError::new(class, "Code", "message");
        self.tokens.insert(token, Err(refusal));
    }
}

#[test]
fn a_spec_may_change_after_a_stock_out_and_a_restart() {
    let mut story = Story::new(History::Fresh);
    story.answer_token(ErrorClass::Capacity);
    story.play(Duration::from_millis(300));
    assert_eq!(story.intent.as_ref().unwrap().attempt, 2);

    story.restart();
    story.answer_token(ErrorClass::Capacity);
    story.play(Duration::from_secs(10));
    story.answer_token(ErrorClass::TokenMismatch);
    story.play(story.timeouts.lag_window * 4);
    assert_eq!(story.made, 1);
}

#[test]
fn a_starting_vm_is_recorded_only_if_a_look_after_the_boot_timeout_shows_it() {
    let mut story = Story::starting();
    story.now = story.now + story.timeouts.boot * 2;
    story.show(&[&starting()]);
    assert_eq!(*story.vm.presence(), Presence::Coming);
    story.refuse();
    assert!(matches!(story.vm.presence(), Presence::Present(_)));
}

#[test]
fn a_starting_vm_that_refused_its_delete_and_slips_out_of_reads_is_waited_for() {
    let mut story = Story::starting();
    story.deleting = true;
    story.show(&[&starting()]);
    assert_eq!(story.refuse(), Request::Delete("i-1".into()));
    for _ in 0..5 {
        story.show(&[]);
    }
    assert_ne!(*story.vm.presence(), Presence::Gone);
}

#[test]
fn with_another_accounts_key_a_namesake_there_is_neither_deleted_nor_taken_as_proof() {
    let ours = instance("mine", "mine", Some("uid"));
    let strangers = Instance {
        uid_tag: Some("uid-live".into()),
        ..ours.clone()
    };
    let mut story = Story::new(History::Attempted);
    story.deleting = true;
    story.show(&[&ours]);
    (story.account, story.project) = ("other", "other");
    for _ in 0..5 {
        assert!(matches!(story.show(&[&strangers]), Request::Exists(_)));
    }
    assert_eq!(
        story.vm.blocked(),
        Some(&Blocked::WrongAccount("other".into()))
    );
}
