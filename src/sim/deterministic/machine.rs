//! Stands in for a Machine's actor: one request in flight, conditional writes, and one timer.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::Sabotage;
use super::plan::{CONFIRMATION, seconds};
use super::report::Promise;
use super::run::Run;
use super::state::{Actor, Address};
use super::store::{Replied, Stored};
use super::view::View;
use crate::api::{Call, CloudOrder, Input, KubeRequest, Method, Observed, Reconciler, Reply, Step};
use crate::k8s::KubeError;
use crate::model::{Holds, Sensitive, Text, Time, Write};
use crate::node::DrainReport;
use crate::sim::objects::text;

impl<F: Reconciler> Run<F> {
    pub fn spawn(&mut self, copy: Rc<Stored>, after_panic: bool) {
        let address = Address {
            name: copy.meta.key.name.clone(),
            uid: copy.meta.uid.clone(),
            serial: self.serial(),
        };
        let actor = Actor {
            address: address.clone(),
            copy,
            reconciler: F::default(),
            timer: None,
            requesting: false,
            asked_at: 0,
            stale: after_panic,
            begun: !after_panic,
            confirmed_until: Time::EPOCH,
            failures: 0,
            retry_at: Time::EPOCH,
            receipt: None,
            claim: None,
            suspicion: Default::default(),
            topics: Vec::new(),
            blocked: None,
        };
        self.process.actors.insert(address.uid.clone(), actor);
        self.tell(address, Duration::ZERO, Input::Wake);
    }

    pub fn retire(&mut self, uid: &Text) {
        if let Some(mut actor) = self.process.actors.remove(uid) {
            actor.receipt.into_iter().for_each(|open| self.revoke(open));
            self.declare(&mut actor, Step::default());
        }
    }

    pub fn tell(&mut self, to: Address, delay: Duration, input: Input) {
        self.in_process(delay, move |run| run.with(&to, |_, _| Some(input)));
    }

    pub fn tell_machine(&mut self, uid: &Text, input: Input) {
        if let Some(actor) = self.process.actors.get(uid) {
            self.tell(actor.address.clone(), Duration::ZERO, input);
        }
    }

    /// Every Machine hears of it before the next call leaves, which the real gate sees to.
    pub fn set_holds(&mut self, holds: Holds) {
        self.policy.hold = holds;
        for to in Vec::from_iter(
            self.process
                .actors
                .values()
                .map(|each| each.address.clone()),
        ) {
            self.with(&to, |_, _| Some(Input::Wake));
        }
    }

    /// Steps the actor with the input that `prepare` returns.
    fn with(&mut self, to: &Address, prepare: impl FnOnce(&Self, &mut Actor<F>) -> Option<Input>) {
        let Some(mut actor) = self.process.actors.remove(&to.uid) else {
            return;
        };
        if actor.address == *to
            && let Some(input) = prepare(self, &mut actor)
        {
            self.step(&mut actor, input);
        }
        self.process.actors.insert(to.uid.clone(), actor);
    }

    /// The watch has news. If that `goes_back` in time, only a live read can say what is so.
    pub fn observe(&mut self, to: &Address, new: Rc<Stored>, goes_back: bool) {
        self.with(to, |run, actor| {
            if goes_back {
                actor.stale = true;
            } else if new.meta.version > actor.copy.meta.version {
                actor.copy = new;
                actor.confirmed_until = actor.confirmed_until.min(run.now);
                actor.retry_at = Time::EPOCH;
            } else {
                return None;
            }
            Some(Input::Wake)
        });
    }

    fn step(&mut self, actor: &mut Actor<F>, input: Input) {
        if matches!(input, Input::Cloud(_)) {
            actor.receipt = None;
        }
        let mut step = if actor.begun {
            self.decide(actor, input)
        } else {
            Step::default()
        };
        let address = actor.address.clone();
        match step.cloud.take() {
            Some(CloudOrder::Ask(scope, request)) => {
                self.judge_order(&address.name, &request);
                let (scope, request) = self.tamper_with_order(scope, request, &address);
                actor.receipt = Some(self.ask(scope, request, address.clone()));
            }
            Some(CloudOrder::Revoke) if !self.is_sabotaged(Sabotage::NoWithdrawal) => {
                actor.receipt.into_iter().for_each(|open| self.revoke(open));
            }
            _ => {}
        }
        if let Some(state) = step.drain.take() {
            let (delay, report) = self.drain_pass();
            self.tell(address.clone(), delay, Input::Drained(report, state));
        }
        if let Some(kube_request) = step.kube_request.take() {
            self.send_request(address.clone(), kube_request);
        }
        let mut wake = step.wake;
        if (actor.stale || step.confirm || step.write.is_some()) && !actor.requesting {
            if self.now < actor.retry_at {
                wake = Time::earliest(wake, Some(actor.retry_at));
            } else {
                let write = step.write.take().filter(|_| !actor.stale);
                self.write_or_read(actor, write);
            }
        }
        self.declare(actor, step);
        if let Some(due) = wake.filter(|_| actor.timer != wake) {
            self.in_process(due - self.now, move |run| {
                run.with(&address, |_, actor| {
                    actor.timer.take_if(|set| *set == due).map(|_| Input::Wake)
                });
            });
        }
        actor.timer = wake;
    }

    fn decide(&mut self, actor: &mut Actor<F>, input: Input) -> Step {
        let Some(machine) = actor.copy.parse::<F::Machine>() else {
            let detail = format!("{} cannot be parsed", actor.address.name);
            self.breach(Promise::Converges, detail);
            return Step::default();
        };
        let lister = View::new(&self.process, &self.store, &actor.copy);
        let confirmed = self.now < actor.confirmed_until && !actor.stale;
        let observed = Observed {
            machine: &*machine,
            confirmed: confirmed || self.is_sabotaged(Sabotage::NoConfirmation),
            lister: &lister,
            policy: &self.policy,
            now: self.now,
        };
        let step = actor.reconciler.step(input, &observed);
        let (topics, live_reads) = lister.into_read();
        actor.topics = topics;
        live_reads
            .into_iter()
            .for_each(|topic| self.read_live(topic));
        step
    }

    fn declare(&mut self, actor: &mut Actor<F>, step: Step) {
        let Address { name, uid, .. } = &actor.address;
        if actor.claim.as_deref() != step.claim.as_ref() {
            actor.claim = step.claim.map(Arc::new);
            self.claim(uid, actor.claim.clone());
        }
        if actor.suspicion != (step.suspicion, step.terms) {
            actor.suspicion = (step.suspicion, step.terms);
            self.suspect(&actor.address, step.suspicion, step.terms);
        }
        if actor.blocked != step.blocked {
            actor.blocked = step.blocked;
            self.trace(|_| format!("{name} waits for {:?}", actor.blocked));
        }
    }

    fn write_or_read(&mut self, actor: &mut Actor<F>, write: Option<Write>) {
        (actor.requesting, actor.asked_at) = (true, actor.copy.meta.version);
        let (to, copy) = (actor.address.clone(), actor.copy.clone());
        let written = write.as_ref().map(|_| copy.meta.version);
        let hear = move |run: &mut Self, reply| {
            run.with(&to, |run, actor| {
                run.replied(actor, written, reply);
                Some(Input::Wake)
            });
        };
        let Some(Write { mut patch, .. }) = write else {
            return self.request(move |store, _| store.get(copy.kind, &copy.meta.key), hear);
        };
        self.stirred = self.now;
        self.trace(|_| {
            format!(
                "{} v{} sends {patch}",
                copy.meta.key.name, copy.meta.version
            )
        });
        if let Some(pretended) = self.pretend_to_store(&copy, &patch) {
            return self.request(|_, _| pretended, hear);
        }
        if !self.is_sabotaged(Sabotage::BlindWrites) {
            let version = copy.meta.version.to_string();
            json_patch::merge(
                &mut patch,
                &json!({"metadata": {"resourceVersion": version}}),
            );
        }
        self.request(
            move |store, _| store.patch(copy.kind, &copy.meta.key, &patch),
            hear,
        );
    }

    fn replied(&self, actor: &mut Actor<F>, written: Option<u64>, reply: Replied) {
        actor.requesting = false;
        let failed = match reply {
            Ok(new) if new.meta.uid == actor.address.uid => {
                let changed_nothing = written == Some(new.meta.version);
                if written.is_some() && !changed_nothing {
                    actor.failures = 0;
                }
                let overtaken = actor.copy.meta.version != actor.asked_at;
                if (actor.stale && !overtaken) || new.meta.version >= actor.copy.meta.version {
                    (actor.copy, actor.confirmed_until) = (new, self.now + CONFIRMATION);
                }
                (actor.stale, actor.begun) = (false, true);
                changed_nothing
            }
            other => {
                actor.stale = true;
                !matches!(other, Err(KubeError::Conflict(_)))
            }
        };
        if failed {
            actor.failures += 1;
            let retry = self.policy.timeouts.retry;
            actor.retry_at = self.now + retry.spread(actor.failures, &actor.address.uid);
        }
    }

    /// Pods are not modelled: a pass takes a while, and finds some or none.
    fn drain_pass(&mut self) -> (Duration, DrainReport) {
        let report = match self.fault(0.3) {
            true => DrainReport::Leaving("a pod".into()),
            false => DrainReport::Empty,
        };
        (self.dice.up_to(seconds(2)), report)
    }

    fn send_request(&mut self, to: Address, kube_request: KubeRequest) {
        self.stirred = self.now;
        let (delay, report) = self.drain_pass();
        let done = |reply| Input::KubeRequest(Box::new(reply));
        let Call {
            method,
            resource,
            key,
            ..
        } = match kube_request {
            KubeRequest::Call(call) => call,
            KubeRequest::Drain(_, state, pacing) => {
                return self.tell(to, delay, done(Reply::Drained(report, state, pacing)));
            }
            KubeRequest::Detach(_) => {
                return self.tell(to, delay, done(Reply::Done(Sensitive::default())));
            }
        };
        self.request(
            move |store, now| match method {
                Method::Get => store.get(resource.kind, &key),
                Method::Create(manifest) => store.create(&key, manifest, now),
                Method::Patch(patch) | Method::PatchStatus(patch) => {
                    store.patch(resource.kind, &key, &patch)
                }
                Method::Delete(options) => store.delete(
                    resource.kind,
                    &key,
                    text(&options, "/preconditions/uid"),
                    now,
                ),
            },
            move |run, reply| {
                let reply = match reply {
                    Ok(object) => Reply::Done(Sensitive::new(object.json.to_string())),
                    Err(KubeError::NotFound(_)) => Reply::NotFound,
                    Err(KubeError::Conflict(_)) => Reply::Conflict,
                    Err(error) => Reply::Failed(error.to_string()),
                };
                run.tell(to, Duration::ZERO, done(reply));
            },
        );
    }
}
