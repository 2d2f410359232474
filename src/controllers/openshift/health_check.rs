//! Runs the MachineHealthChecks, and remediates what the brake lets through.

use std::cell::RefCell;
use std::mem::take;
use std::rc::Rc;

use futures::FutureExt;
use itertools::{Itertools, chain};

use super::reconcile_loop::{self, Action, Controller, Target};
use super::snapshot::{Engine, Snapshot, node_of};
use crate::api::openshift::health_check::{HealthCheck, SOURCE, events};
use crate::api::openshift::machine::Machine;
use crate::engine::Verdict;
use crate::fleet::brake::{Cause, Hold};
use crate::fleet::brake_decisions::{Suspicion, Terms};
use crate::fleet::health_check::{Counts, Remediation, Template};
use crate::fleet::unhealthy::UnhealthyTracker;
use crate::model::{Controllers, HashMap, HashSet, Meta, Object, Text, Time};
use crate::telemetry::incumbents::CheckSample;

/// How many Machines one job remediates, so that a pause or a closed limit soon takes effect.
const BATCH: usize = 16;

#[derive(Default)]
pub struct Checks {
    /// By UID, this pass's suspects over all checks.
    suspects: HashMap<Text, (Suspicion, Terms)>,
    /// As `suspects`, when the brake was last told.
    declared: HashMap<Text, (Suspicion, Terms)>,
    /// By UID, the brake's answers to those that are due.
    answers: Rc<RefCell<HashMap<Text, Result<(), Hold>>>>,
    samples: Vec<CheckSample>,
}

/// What is kept for each check.
#[derive(Default)]
pub struct State {
    pub tracker: UnhealthyTracker,
    /// The template whose requests have been listed, and the UIDs of the Machines that have one.
    pub listed: Option<Template>,
    pub requested: HashSet<Text>,
    /// A watch is stale, or a live read has contradicted it. It gets until then to catch up.
    pub rests_until: Time,
    pub remediated: usize,
}

pub fn start(engine: &Rc<Engine>) {
    let (context, checks) = (&engine.context, Checks::default());
    let answers = checks.answers.clone();
    let wake = reconcile_loop::spawn(engine, context.watch(context.namespace.clone()), checks);
    engine.on_verdict(Cause::Unhealthy, move |Verdict { uid, answer }| {
        match answer {
            Some(answer) => answers.borrow_mut().insert(uid, answer),
            None => answers.borrow_mut().remove(&uid),
        };
        wake.notify_one();
    });
}

impl Controller for Checks {
    type Object = HealthCheck;
    type State = State;
    const FAILURE: (&'static str, &'static str) = (SOURCE, "ReconcileError");
    const IS_ON: fn(Controllers) -> bool = |jobs| jobs.health_check;

    fn reconcile(&mut self, target: Rc<Target<Self>>, at: &Snapshot, may_work: bool) -> Action {
        let (context, check, now) = (&at.engine.context, &target.object, at.now);
        let spec = match &check.spec {
            _ if check.paused => return Action::default(),
            Err(_) => return Action::write(check.status_write(Counts::default(), None, now)),
            Ok(spec) => spec,
        };
        let (state, nodes) = (&mut *target.state.borrow_mut(), at.engine.nodes.objects());
        let targets = (at.machines_in(&check.meta.key.namespace))
            .filter(|machine| spec.selector.matches(&machine.labels))
            .map(|it| (it, node_of(it, &nodes).map(|node| &*node.conditions)));
        let found = state.tracker.assess(spec, targets, now);
        events(&found).for_each(|(about, event)| context.emit(Machine::RESOURCE, about, event));
        self.samples.push(CheckSample {
            key: check.meta.key.clone(),
            covered: found.counts.expected,
            remediated: state.remediated,
            short_circuit: found.counts.headroom.is_none(),
        });
        let (mut granted, mut hold, mut is_unanswered) = (Vec::new(), None, false);
        let on_hold = at.active.policy.hold.on_remediation().is_some();
        for suspect in &found.suspects {
            let meta = &suspect.machine.meta;
            suspect.add_to(self.suspects.entry(meta.uid.clone()).or_default(), spec);
            match self.answers.borrow().get(&meta.uid) {
                _ if !suspect.due => {}
                Some(Ok(())) => granted.extend((!on_hold).then(|| meta.clone())),
                Some(Err(refusal)) => _ = hold.get_or_insert_with(|| refusal.clone()),
                None => is_unanswered |= !suspect.exempt,
            }
        }
        granted.truncate(BATCH);
        // After a restart, the hold that the check shows stands until the brake has answered.
        let write = check.status_write(found.counts, hold.as_ref(), now);
        let mut action = Action::write(write.filter(|_| !(is_unanswered && check.shows_hold())));
        state.rests_until = at.blind_until().unwrap_or(state.rests_until);
        let resting = Some(state.rests_until).filter(|until| now < *until);
        action.requeue_at = Time::earliest(found.changes_at, resting);
        if !may_work || resting.is_some() {
            return action;
        }
        let template = match &spec.remediation {
            Remediation::Request(template) => Some(template),
            Remediation::Delete | Remediation::Annotate => None,
        };
        state.listed.take_if(|listed| Some(&*listed) != template);
        let healthy = found.healthy.iter().filter(|machine| !machine.hands_off);
        let has_request = |it: &&Meta| state.listed.is_some() && state.requested.contains(&it.uid);
        let recovered = healthy.map(|machine| &machine.meta).filter(has_request);
        let recovered = Vec::from_iter(recovered.take(BATCH).cloned());
        let job = target.clone();
        action.work = match template.filter(|_| state.listed.is_none()) {
            Some(template) => Some(job.list_requests(template.clone()).boxed_local()),
            None if granted.is_empty() && recovered.is_empty() => None,
            None => Some(job.run(spec.clone(), granted, recovered).boxed_local()),
        };
        action
    }

    fn end_pass(&mut self, Snapshot { engine, .. }: &Snapshot) {
        let (samples, suspects) = (take(&mut self.samples), take(&mut self.suspects));
        if let Some(mapi) = engine.context.metrics.incumbents.mapi.get() {
            mapi.set_checks(samples);
        }
        let uids = chain(self.declared.keys(), suspects.keys()).unique();
        for uid in uids.filter(|uid| self.declared.get(*uid) != suspects.get(*uid)) {
            let (suspicion, terms) = suspects.get(uid).copied().unwrap_or_default();
            engine.suspect(uid.clone(), Cause::Unhealthy, suspicion, terms);
        }
        let is_due = |uid: &Text| suspects.get(uid).is_some_and(|it| it.0 == Suspicion::Due);
        self.answers.borrow_mut().retain(|uid, _| is_due(uid));
        self.declared = suspects;
    }
}
