//! The provisioner, one step at a time: each test plays the cloud and the reconciler itself.

mod accounts;
mod creation;
mod drains;
mod removal;
mod unknown_outcome;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use super::provisioner::Progress;
use super::samples::{Others, broken, instance, owner, starting};
use super::*;
use crate::model::*;
use crate::providers::alibaba::spec::{Spec, place};

const START: Time = Time::EPOCH;
const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_hours(1);

fn ours(id: &str) -> Instance {
    instance(id, "mine", Some("uid"))
}

fn spec(instance_type: &str) -> Shared<LaunchSpec> {
    let instance_type = instance_type.into();
    Shared::new(LaunchSpec::new(Spec {
        instance_type,
        ..Spec::default()
    }))
}

fn intent(attempt: u32) -> Intent {
    Intent {
        uid: "uid".into(),
        attempt,
        place: place("cn-hangzhou"),
        account: Some("home".into()),
        ..Intent::default()
    }
}

fn error(class: ErrorClass) -> Answer {
    Err(CloudError::new(class, "Code", "message"))
}

fn delete(id: &str) -> Option<Request> {
    Some(Request::Delete(id.into()))
}

fn is_create(request: Option<Request>) -> bool {
    matches!(request, Some(Request::Create(_)))
}

fn no_secret() -> Blocked {
    Blocked::Missing("no Secret".into())
}

#[derive(smart_default::SmartDefault)]
struct Machine {
    state: ProvisionState,
    /// Of the latest step.
    orders: Orders,
    /// Every look that was answered.
    looks: Vec<LookupKind>,
    now: Time,
    timeouts: Timeouts,
    #[default(Others::NO_NODES)]
    others: Others,
    #[default(Ok(Scope::new(place("cn-hangzhou").unwrap(), None)))]
    scope: Result<Scope, Blocked>,
    #[default("home")]
    account: &'static str,
    knows_cluster: bool,
    #[default(Ok(spec("small")))]
    spec: Result<Shared<LaunchSpec>, Blocked>,
    groups: Vec<Group>,
    #[default(Retry::Never)]
    retry: Retry,
    hold: Holds,
    #[default(History::Fresh)]
    history: History,
    has_finalizer: bool,
    intent: Option<Intent>,
    stored_id: Option<InstanceId>,
    /// It says that it had a VM, even if not which.
    had_vm: bool,
    #[default(true)]
    confirmed: bool,
    deleting: bool,
    stops_first: bool,
}

impl Machine {
    /// As a restart finds it, with this attempt stored.
    fn attempted(attempt: u32) -> Self {
        Self {
            has_finalizer: true,
            intent: Some(intent(attempt)),
            ..Self::default()
        }
    }

    /// Another controller held it, and its create would show by this time.
    fn inherited(until: Time) -> Self {
        Self {
            has_finalizer: true,
            history: History::Inherited(until),
            ..Self::default()
        }
    }

    /// It has recorded this VM, and not yet looked.
    fn recorded(id: &str) -> Self {
        Self {
            stored_id: Some(id.into()),
            history: History::Settled,
            ..Self::attempted(1)
        }
    }

    /// Its first create awaits an answer.
    fn creating() -> Self {
        let mut machine = Self::default();
        assert!(is_create(machine.watch(&[], HOUR)));
        machine
    }

    fn running() -> Self {
        let mut machine = Self::recorded("i-1");
        machine.sees(&[ours("i-1")]);
        machine
    }

    fn switch_account(&mut self) {
        self.account = "other";
        let (key, data) = (ObjectKey::new("here", "other"), Default::default());
        self.scope.as_mut().unwrap().credentials = Some(Shared::new(Secret { key, data }));
    }

    fn with_subject<T>(&mut self, act: impl FnOnce(&mut ProvisionState, &Subject<'_>) -> T) -> T {
        let scope = self.scope.clone();
        let subject = Subject {
            stored_id: self.stored_id.clone(),
            provisioned: self.had_vm || self.stored_id.is_some(),
            has_finalizer: self.has_finalizer,
            intent: self.intent.as_ref(),
            history: self.history,
            spec: self.spec.clone().ok(),
            groups: self.groups.clone(),
            confirmed: self.confirmed,
            hold: self.hold,
            ..Subject::new(owner(), scope, &self.others, &self.timeouts, self.now)
        };
        act(&mut self.state, &subject)
    }

    fn step<T>(&mut self, act: impl FnOnce(&mut Provisioner<'_>) -> T) -> T {
        let (result, orders) = self.with_subject(|state, subject| {
            let mut provisioner = Provisioner::new(state, subject);
            (act(&mut provisioner), provisioner.orders)
        });
        self.orders = orders;
        result
    }

    /// Reads what is known of the VM.
    fn vm<T>(&mut self, read: impl FnOnce(&Vm) -> T) -> T {
        self.step(|it| read(it.vm().unwrap()))
    }

    fn is_gone(&mut self) -> bool {
        self.step(|it| it.is_gone())
    }

    fn run(&mut self) -> Progress {
        let launch_args = self.spec.clone().map(|spec| LaunchArgs {
            spec,
            user_data: None,
        });
        let retry = self.retry;
        self.step(|it| it.run(Plan::new(launch_args, true), retry))
    }

    /// One step towards its goal, and another if it had to store an intent.
    fn advance(&mut self) {
        if self.deleting {
            let stops_first = self.stops_first;
            self.step(|it| _ = it.remove(stops_first, |_| true));
        } else if let Some(intent) = self.run().intent {
            (self.intent, self.has_finalizer) = (Some(intent), true);
            self.run();
        }
    }

    /// What the latest step asked of the cloud.
    fn asked(&self) -> Option<Request> {
        match &self.orders.cloud {
            Some(CloudOrder::Ask(_, request)) => Some(request.clone()),
            _ => None,
        }
    }

    /// What it asks after any wait. `None` if it has no timer either.
    fn next(&mut self) -> Option<Request> {
        self.advance();
        while let (None, Some(wake)) = (&self.orders.cloud, self.orders.wake) {
            assert!(wake > self.now, "a timer in the past would spin");
            self.now = wake;
            self.advance();
        }
        self.asked()
    }

    fn hear(&mut self, answer: Answer) -> Option<Verb> {
        self.with_subject(|state, subject| state.hear(answer, Some(subject)))
    }

    /// Answers the look that the latest step asked for.
    fn show(&mut self, vms: &[Instance]) {
        let Some(Request::Exists(lookup)) = self.asked() else {
            panic!("{:?} is no look", self.orders.cloud);
        };
        self.looks.push(lookup.way);
        self.hear(Ok(Outcome::Seen(Sighting {
            deleted: Vec::new(),
            is_crowded: false,
            is_urgent: false,
            instances: vms.iter().cloned().map(Arc::new).collect(),
            as_of: self.now,
            account: self.account.into(),
            knows_cluster: self.knows_cluster,
        })));
    }

    /// Its next request is a look, which finds these.
    fn sees(&mut self, vms: &[Instance]) {
        self.next();
        self.show(vms);
    }

    /// For so long, every look finds these. Returns the first request that is no look.
    fn watch(&mut self, vms: &[Instance], span: Duration) -> Option<Request> {
        let end = self.now + span;
        while self.now < end {
            match self.next() {
                Some(Request::Exists(_)) => self.show(vms),
                other => return other,
            }
            assert!(self.looks.len() < 1000, "it looks without a pause");
        }
        None
    }
}
