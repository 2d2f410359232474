//! Runs the MachineHealthChecks, and remediates what the brake lets through.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use actix::Recipient;
use futures::FutureExt;
use futures::future::join_all;
use tracing::info;

use super::reconcile_loop::{Bell, Controller, Plan};
use super::remediation::{Done, Treatment, unlinked};
use super::snapshot::{Snapshot, node_of};
use crate::api::openshift::health_check::{HealthCheck, SOURCE};
use crate::api::openshift::machine::Machine;
use crate::api::{Suspicion, Terms};
use crate::engine::cloud::relay::relay;
use crate::engine::context::Context;
use crate::engine::fleet::{Suspect, Verdict};
use crate::fleet::brake::{Cause, Hold};
use crate::fleet::health_check::{Census, CheckSpec, Remedy, Template};
use crate::fleet::unhealthy::{self, Round, UnhealthyTracker};
use crate::model::{Controllers, Event, Object, Text, Time};
use crate::telemetry::incumbents::CheckSample;
use crate::telemetry::logs;

/// How many Machines one job treats, so that a pause or a closed limit soon takes effect.
const BATCH: usize = 16;

pub struct Checks {
    /// By UID, this round's suspects over all checks.
    suspects: HashMap<Text, (Suspicion, Terms)>,
    /// As `suspects`, when the brake was last told.
    declared: HashMap<Text, (Suspicion, Terms)>,
    /// By UID, the brake's answers to those that are due.
    answers: Rc<RefCell<HashMap<Text, Result<(), Hold>>>>,
    asker: Recipient<Verdict>,
    samples: Vec<CheckSample>,
}

#[derive(Default)]
pub struct Memory {
    ward: UnhealthyTracker,
    /// The UIDs of the Machines that have a request from this template.
    requested: Option<(Template, HashSet<Text>)>,
    /// A watch is stale, or a live read has contradicted it. It gets until then to catch up.
    rests_until: Time,
    remediated: usize,
}

impl Checks {
    pub fn new(bell: &Bell) -> Self {
        let answers = Rc::<RefCell<HashMap<_, _>>>::default();
        let (heard, bell) = (answers.clone(), bell.clone());
        let asker = relay(move |Verdict { uid, answer }| {
            match answer {
                Some(answer) => heard.borrow_mut().insert(uid, answer),
                None => heard.borrow_mut().remove(&uid),
            };
            bell.ring();
        });
        Self {
            suspects: HashMap::new(),
            declared: HashMap::new(),
            answers,
            asker,
            samples: Vec::new(),
        }
    }

    /// Adds one check's opinion of a Machine to those of the others.
    fn note(&mut self, suspect: &unhealthy::Suspect<'_>, check: &CheckSpec) {
        let machine = suspect.machine;
        let (suspicion, terms) = self.suspects.entry(machine.meta.uid.clone()).or_default();
        // One that is released asks at once, and the answer tells its reconciler to keep the release.
        let asks = suspect.due || machine.released || *suspicion == Suspicion::Due;
        *suspicion = match asks {
            true => Suspicion::Due,
            false => Suspicion::Pending,
        };
        *terms = Terms {
            calm: terms.calm.max(check.calm()),
            in_turn: false,
            released: machine.released,
            exempt: suspect.exempt,
            unseen: machine.unseen,
        };
    }
}

impl Controller for Checks {
    type Object = HealthCheck;
    type Memory = Memory;
    type Report = Vec<Result<Done, String>>;
    const FAILURE: (&'static str, &'static str) = (SOURCE, "ReconcileError");

    fn is_on(jobs: Controllers) -> bool {
        jobs.health_check
    }

    fn review(
        &mut self,
        check: &Arc<HealthCheck>,
        memory: &mut Memory,
        snapshot: &Snapshot<'_>,
        may_work: bool,
    ) -> Plan<Self::Report> {
        let (context, now, namespace) = (
            &snapshot.engine.context,
            snapshot.now,
            &check.meta.key.namespace,
        );
        let spec = match &check.spec {
            _ if check.paused => return Plan::only(None),
            Err(_) => return Plan::only(check.status_write(Census::default(), None, now)),
            Ok(spec) => spec,
        };
        let nodes = snapshot.engine.nodes.objects();
        let targets = (snapshot
            .machines_in(namespace)
            .filter(|machine| spec.selector.matches(&machine.labels)))
        .map(|machine| {
            (
                machine,
                node_of(machine, &nodes).map(|node| &*node.conditions),
            )
        });
        let round = memory.ward.round(spec, targets, now);
        announce(&round, context);
        self.samples.push(CheckSample {
            key: check.meta.key.clone(),
            covered: round.census.expected,
            remediated: memory.remediated,
            short_circuit: round.census.headroom.is_none(),
        });
        round.suspects.iter().for_each(|it| self.note(it, spec));
        let answers = self.answers.borrow();
        let due = round.suspects.iter().filter(|suspect| suspect.due);
        // After a restart, the hold that the check shows stands until the brake has answered.
        let is_open =
            |it: &unhealthy::Suspect<'_>| !it.exempt && !answers.contains_key(&it.machine.meta.uid);
        let awaits_brake = check.shows_hold() && due.clone().any(is_open);
        let answered =
            due.filter_map(|it| Some((&it.machine.meta, answers.get(&it.machine.meta.uid)?)));
        let hold = answered
            .clone()
            .find_map(|(_, answer)| answer.as_ref().err());

        let treatment = || Treatment {
            cluster: context.cluster.clone(),
            clock: context.clock,
            namespace: namespace.clone(),
        };
        let mut work = Vec::new();
        if context.is_blind() {
            memory.rests_until = now + context.policy.timeouts.poll;
        }
        let resting = now < memory.rests_until;
        if may_work && !resting {
            let on_hold = snapshot.active.policy.hold.on_remediation().is_some();
            let granted = answered.filter(|(_, answer)| answer.is_ok() && !on_hold);
            let batch = granted.map(|(machine, _)| machine).take(BATCH);
            let keys = batch.clone().map(|machine| machine.key.to_string().into());
            let nodes = unlinked(context.cluster.clone(), keys.collect());
            work.extend(batch.map(|machine| {
                treatment()
                    .remediate(spec.clone(), machine.clone(), nodes.clone())
                    .boxed()
            }));
            match (&spec.remedy, &memory.requested) {
                (Remedy::Request(template), Some((listed, requested))) if listed == template => {
                    let recovered = round.healthy.iter().filter(|machine| {
                        !machine.hands_off && requested.contains(&machine.meta.uid)
                    });
                    work.extend(recovered.take(BATCH).map(|machine| {
                        treatment()
                            .withdraw(template.clone(), machine.meta.clone())
                            .boxed()
                    }));
                }
                (Remedy::Request(template), _) => {
                    work = vec![treatment().list(template.clone()).boxed()]
                }
                _ => memory.requested = None,
            }
        }
        Plan {
            write: check
                .status_write(round.census, hold, now)
                .filter(|_| !awaits_brake),
            work: (!work.is_empty()).then(|| join_all(work).boxed()),
            wake: Time::earliest(round.wake, resting.then_some(memory.rests_until)),
        }
    }

    fn hear(outcomes: Self::Report, memory: &mut Memory, context: &Context) -> Result<(), String> {
        let mut verdict = Ok(());
        for outcome in outcomes {
            let requested = memory.requested.as_mut().map(|(_, uids)| uids);
            match outcome {
                Ok(Done::Treated(machine, event)) => {
                    logs::about(&machine.key).in_scope(|| info!("{}", event.message));
                    context.emit(Machine::RESOURCE, &machine, event);
                    requested
                        .into_iter()
                        .for_each(|uids| uids.extend([machine.uid.clone()]));
                    memory.ward.treated(machine.uid);
                    memory.remediated += 1;
                }
                Ok(Done::Spared) => {
                    memory.rests_until = context.now() + context.policy.timeouts.poll
                }
                Ok(Done::Joined(uid)) => memory.ward.joined(uid, context.now()),
                Ok(Done::Withdrawn(uid)) => {
                    requested.into_iter().for_each(|uids| _ = uids.remove(&uid))
                }
                Ok(Done::Listed(template, uids)) => {
                    memory.requested = Some((template, uids.into_iter().collect()))
                }
                Err(problem) => verdict = verdict.and(Err(problem)),
            }
        }
        let directory = context.directory.borrow();
        memory
            .requested
            .iter_mut()
            .for_each(|(_, uids)| uids.retain(|uid| directory.contains_key(uid)));
        verdict
    }

    /// Checks may overlap, so the brake hears their joint opinion.
    fn end_round(&mut self, snapshot: &Snapshot<'_>) {
        let samples = std::mem::take(&mut self.samples);
        if let Some(mapi) = snapshot.engine.context.metrics.incumbents.mapi.get() {
            mapi.set_checks(samples);
        }
        let suspects = std::mem::take(&mut self.suspects);
        let cleared = self
            .declared
            .keys()
            .filter(|uid| !suspects.contains_key(*uid));
        let changed = suspects
            .iter()
            .filter(|(uid, opinion)| self.declared.get(*uid) != Some(opinion));
        for uid in cleared.chain(changed.map(|(uid, _)| uid)) {
            let (suspicion, terms) = suspects.get(uid).copied().unwrap_or_default();
            snapshot.engine.fleet.do_send(Suspect {
                uid: uid.clone(),
                cause: Cause::Unhealthy,
                suspicion,
                terms,
                asker: Some(self.asker.clone()),
            });
        }
        let is_due = |uid: &Text| suspects.get(uid).is_some_and(|it| it.0 == Suspicion::Due);
        self.answers.borrow_mut().retain(|uid, _| is_due(uid));
        self.declared = suspects;
    }
}

fn announce(round: &Round<'_>, context: &Context) {
    for (machine, symptom) in &round.detected {
        let event = Event::normal(
            SOURCE,
            "DetectedUnhealthy",
            format!("The Machine is not healthy: {symptom}"),
        );
        context.emit(Machine::RESOURCE, &machine.meta, event);
    }
    for machine in &round.skipped {
        let why =
            "The Machine is unhealthy, and is kept because it has no controller to replace it";
        context.emit(
            Machine::RESOURCE,
            &machine.meta,
            Event::normal(SOURCE, "SkippedNoController", why),
        );
    }
}
