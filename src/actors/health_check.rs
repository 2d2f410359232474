//! Runs the MachineHealthChecks, and remediates what the brake lets through.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::Recipient;
use futures::FutureExt;
use futures::future::join_all;
use tracing::info;

use super::fleet::{Suspect, Verdict};
use super::hub::Hub;
use super::relay::relay;
use super::remedy::{Done, Treatment};
use super::rounds::{Bell, Controller, Plan};
use super::scene::{Scene, node_of};
use crate::api::openshift::health_check::{HealthCheck, SOURCE};
use crate::api::openshift::machine::Machine;
use crate::api::{Event, Object, Suspicion, Terms};
use crate::fleet::brake::Cause;
use crate::fleet::health_check::{Census, Remedy, Template};
use crate::fleet::ward::{Round, Ward};
use crate::model::{Controllers, Text, Time};
use crate::telemetry::incumbents::CheckSample;
use crate::telemetry::logs;

/// How many Machines one job treats, so that a pause or a closed limit soon takes effect.
const BATCH: usize = 16;

pub struct Checks {
    /// By UID, this round's suspects over all checks; for those that are due, the calm to wait for.
    suspects: HashMap<Text, Option<Duration>>,
    /// As `suspects`, when the brake was last told.
    declared: HashMap<Text, Option<Duration>>,
    consents: Rc<RefCell<HashSet<Text>>>,
    asker: Recipient<Verdict>,
    samples: Vec<CheckSample>,
}

#[derive(Default)]
pub struct Memory {
    ward: Ward,
    /// The UIDs of the Machines that have a request from this template.
    requested: Option<(Template, HashSet<Text>)>,
    /// A live read has contradicted the watch, which gets until then to catch up.
    rests_until: Time,
    remediated: usize,
}

impl Checks {
    pub fn new(bell: &Bell) -> Self {
        let consents = Rc::<RefCell<HashSet<Text>>>::default();
        let (heard, bell) = (consents.clone(), bell.clone());
        let asker = relay(move |verdict: Verdict| {
            if verdict.consent.is_ok() {
                heard.borrow_mut().insert(verdict.uid);
                bell.ring();
            }
        });
        Self {
            suspects: HashMap::new(),
            declared: HashMap::new(),
            consents,
            asker,
            samples: Vec::new(),
        }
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
        scene: &Scene<'_>,
        may_work: bool,
    ) -> Plan<Self::Report> {
        let (hub, now, namespace) = (&scene.engine.hub, scene.now, &check.meta.key.namespace);
        let spec = match &check.spec {
            _ if check.paused => return Plan::only(None),
            Err(_) => return Plan::only(check.status_write(Census::default(), now)),
            Ok(spec) => spec,
        };
        let nodes = scene.engine.nodes.objects();
        let targets = (scene
            .machines_in(namespace)
            .filter(|machine| spec.selector.matches(&machine.labels)))
        .map(|machine| {
            (
                machine,
                node_of(machine, &nodes).map(|node| &*node.conditions),
            )
        });
        let round = memory.ward.round(spec, targets, now);
        announce(&round, hub);
        self.samples.push(CheckSample {
            key: check.meta.key.clone(),
            covered: round.census.expected,
            remediated: memory.remediated,
            short_circuit: round.census.headroom.is_none(),
        });
        for (machine, due) in &round.suspects {
            let calm = self.suspects.entry(machine.meta.uid.clone()).or_default();
            *calm = (*calm).max((*due && !machine.released).then(|| spec.calm()));
        }

        let treatment = || Treatment {
            cluster: hub.cluster.clone(),
            clock: hub.clock,
            namespace: namespace.clone(),
        };
        let mut work = Vec::new();
        let resting = now < memory.rests_until;
        if may_work && !resting {
            let consents = self.consents.borrow();
            let on_hold = scene.mandate.policy.hold.on_remediation().is_some();
            let due = (round.suspects.iter()).filter(|(machine, due)| {
                *due && !on_hold && (machine.released || consents.contains(&machine.meta.uid))
            });
            work.extend(due.take(BATCH).map(|(machine, _)| {
                treatment()
                    .remediate(spec.clone(), machine.meta.clone())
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
            write: check.status_write(round.census, now),
            work: (!work.is_empty()).then(|| join_all(work).boxed()),
            wake: Time::earliest(round.wake, resting.then_some(memory.rests_until)),
        }
    }

    fn hear(outcomes: Self::Report, memory: &mut Memory, hub: &Hub) -> Result<(), String> {
        let mut verdict = Ok(());
        for outcome in outcomes {
            let requested = memory.requested.as_mut().map(|(_, uids)| uids);
            match outcome {
                Ok(Done::Treated(machine, event)) => {
                    logs::about(&machine.key).in_scope(|| info!("{}", event.message));
                    hub.emit(Machine::RESOURCE, &machine, event);
                    requested
                        .into_iter()
                        .for_each(|uids| uids.extend([machine.uid.clone()]));
                    memory.ward.treated(machine.uid);
                    memory.remediated += 1;
                }
                Ok(Done::Spared) => memory.rests_until = hub.now() + hub.policy.timeouts.poll,
                Ok(Done::Withdrawn(uid)) => {
                    requested.into_iter().for_each(|uids| _ = uids.remove(&uid))
                }
                Ok(Done::Listed(template, uids)) => {
                    memory.requested = Some((template, uids.into_iter().collect()))
                }
                Err(problem) => verdict = verdict.and(Err(problem)),
            }
        }
        let directory = hub.directory.borrow();
        memory
            .requested
            .iter_mut()
            .for_each(|(_, uids)| uids.retain(|uid| directory.contains_key(uid)));
        verdict
    }

    /// Checks may overlap, so the brake hears their joint opinion.
    fn end_round(&mut self, scene: &Scene<'_>) {
        let samples = std::mem::take(&mut self.samples);
        if let Some(mapi) = scene.engine.hub.metrics.incumbents.mapi.get() {
            mapi.set_checks(samples);
        }
        let suspects = std::mem::take(&mut self.suspects);
        let cleared = self
            .declared
            .keys()
            .filter(|uid| !suspects.contains_key(*uid));
        let changed = suspects
            .iter()
            .filter(|(uid, calm)| self.declared.get(*uid) != Some(calm));
        for uid in cleared.chain(changed.map(|(uid, _)| uid)) {
            let (suspicion, calm) = match suspects.get(uid) {
                None => (Suspicion::None, None),
                Some(None) => (Suspicion::Pending, None),
                Some(Some(calm)) => (Suspicion::Due, Some(*calm)),
            };
            scene.engine.fleet.do_send(Suspect {
                uid: uid.clone(),
                cause: Cause::Unhealthy,
                suspicion,
                terms: Terms {
                    calm: calm.unwrap_or_default(),
                    ..Terms::default()
                },
                asker: calm.map(|_| self.asker.clone()),
            });
        }
        self.consents
            .borrow_mut()
            .retain(|uid| suspects.get(uid).is_some_and(Option::is_some));
        self.declared = suspects;
    }
}

fn announce(round: &Round<'_>, hub: &Hub) {
    for (machine, symptom) in &round.detected {
        let event = Event::normal(
            SOURCE,
            "DetectedUnhealthy",
            format!("The Machine is not healthy: {symptom}"),
        );
        hub.emit(Machine::RESOURCE, &machine.meta, event);
    }
    for machine in &round.skipped {
        let why =
            "The Machine is unhealthy, and is kept because it has no controller to replace it";
        hub.emit(
            Machine::RESOURCE,
            &machine.meta,
            Event::normal(SOURCE, "SkippedNoController", why),
        );
    }
}
