//! One seed's run: a storm, a calm in which all must settle, and the deletion of what is left.

use std::collections::BTreeMap;
use std::time::Duration;

use super::cloud::{CloudModel, ELSEWHERE};
use super::plan::{API_DELAY, Dice, Plan, policy, seconds};
use super::report::{Breach, Counts, Promise, Report, Tracer};
use super::samples::Samples;
use super::state::Process;
use super::store::{Replied, Store};
use super::truth::Life;
use crate::api::{Policy, Reconciler};
use crate::k8s::KubeError;
use crate::model::{Text, Time};

const START: Duration = seconds(1_800_000_000);
pub const STORM: Duration = seconds(240);
/// Longer than any back-off or refresh.
const QUIET: Duration = seconds(45);
const PATIENCE: Duration = seconds(1200);
/// No two steps happen at the same time, as on a real clock.
const TICK: Duration = Duration::from_micros(1);
/// Many times what any seed needs. Beyond it, something spins.
const MAX_STEPS: u64 = 200_000;

type Act<F> = Box<dyn FnOnce(&mut Run<F>)>;

pub struct Run<F: Reconciler> {
    pub plan: Plan,
    pub samples: Samples,
    pub policy: Policy,
    pub dice: Dice,
    pub now: Time,
    pub stormy: bool,
    pub store: Store,
    pub api_returns: Time,
    pub cloud: CloudModel,
    pub process: Process<F>,
    /// The truth about each Machine, by name.
    pub lives: BTreeMap<Text, Life>,
    /// When drover last sent a write or a mutation.
    pub stirred: Time,
    pub counts: Counts,
    breach: Option<Breach>,
    agenda: BTreeMap<(Time, u64), Act<F>>,
    serial: u64,
    tracer: Option<Tracer>,
}

impl<F: Reconciler> Run<F> {
    pub fn new(plan: Plan, samples: Samples, tracer: Option<Tracer>) -> Self {
        Self {
            dice: Dice::new(plan.seed),
            cloud: CloudModel::new(&plan),
            plan,
            samples,
            policy: policy(),
            now: Time::EPOCH + START,
            stormy: true,
            store: Store::default(),
            api_returns: Time::EPOCH,
            process: Process::default(),
            lives: BTreeMap::new(),
            stirred: Time::EPOCH,
            counts: Counts::default(),
            breach: None,
            agenda: BTreeMap::new(),
            serial: 0,
            tracer,
        }
    }

    pub fn run(mut self) -> Report {
        self.trace(|run| format!("{:?}", run.plan));
        self.populate();
        self.tend_nodes();
        self.publish(false);
        self.start_process();
        self.run_for(STORM);

        self.trace(|_| "the storm ends".into());
        self.stormy = false;
        self.make_amends();
        self.settle(Some(ELSEWHERE));

        self.trace(|_| "all Machines are deleted".into());
        self.delete_all();
        self.settle(Some(ELSEWHERE));
        if self.machines().next().is_some() {
            self.set_key(ELSEWHERE);
            self.settle(None);
        }
        Report {
            counts: Counts {
                seeds: 1,
                vms: self.cloud.vms.len() as u64,
                ..self.counts
            },
            breaches: Vec::from_iter(self.breach),
        }
    }

    /// Machines that are bound to the `unreachable` account may wait for their key.
    fn settle(&mut self, unreachable: Option<&str>) {
        let deadline = self.now + PATIENCE;
        self.publish(false);
        self.stirred = self.now;
        while self.breach.is_none() {
            self.run_for(QUIET / 3);
            let restless = (self.now < self.stirred + QUIET).then(|| "it keeps writing".into());
            match self.unsettled(unreachable).or(restless) {
                None => return,
                Some(reason) if self.now > deadline => self.breach(Promise::Converges, reason),
                Some(_) => {}
            }
        }
    }

    fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.breach.is_none()
            && let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= end)
        {
            let ((due, _), act) = next.remove_entry();
            self.now = due.max(self.now + TICK);
            self.counts.steps += 1;
            act(self);
            self.publish(false);
            if self.stormy && self.dice.chance(self.plan.crashes) {
                self.crash();
            }
            if self.counts.steps > MAX_STEPS {
                self.breach(Promise::Converges, "it spins".into());
            }
        }
        self.now = self.now.max(end);
    }

    pub fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn after(&mut self, delay: Duration, act: impl FnOnce(&mut Self) + 'static) {
        let serial = self.serial();
        self.agenda
            .insert((self.now + delay, serial), Box::new(act));
    }

    /// As [`after`](Self::after), unless this process has ended by then.
    pub fn in_process(&mut self, delay: Duration, act: impl FnOnce(&mut Self) + 'static) {
        self.in_process_of(self.counts.crashes, delay, act);
    }

    /// A process is known by the number of crashes before it.
    pub fn in_process_of(
        &mut self,
        process: u64,
        delay: Duration,
        act: impl FnOnce(&mut Self) + 'static,
    ) {
        self.after(delay, move |run| {
            if run.counts.crashes == process {
                act(run);
            }
        });
    }

    /// Whether something that goes wrong this often in a storm does so now.
    pub fn fault(&mut self, probability: f64) -> bool {
        let happens = self.stormy && self.dice.chance(probability);
        self.counts.faults += u64::from(happens);
        happens
    }

    /// One request of drover's to the API server. It is carried out even if its sender has died.
    pub fn request(
        &mut self,
        serve: impl FnOnce(&mut Store, Time) -> Replied + 'static,
        hear: impl FnOnce(&mut Self, Replied) + 'static,
    ) {
        let (process, rate) = (self.counts.crashes, self.plan.api_faults / 3.0);
        let [there, back] = [(); 2].map(|()| {
            let slow = self.fault(rate);
            self.dice
                .up_to(if slow { API_DELAY } else { API_DELAY / 100 })
        });
        let dropped = self.fault(rate) || self.now < self.api_returns;
        let unanswered = self.fault(rate);
        self.after(there, move |run| {
            let reply = (!dropped).then(|| serve(&mut run.store, run.now));
            run.publish(true);
            let reply = reply.filter(|_| !unanswered);
            let reply = reply.unwrap_or_else(|| Err(KubeError::Unknown("no reply".into())));
            run.in_process_of(process, back, |run| hear(run, reply));
        });
    }

    fn publish(&mut self, by_drover: bool) {
        for change in std::mem::take(&mut self.store.changes) {
            self.trace(|_| {
                let (new, who) = (&change.new, if by_drover { "drover" } else { "another" });
                let what = if change.removed { "removes" } else { "stores" };
                let meta = &new.meta;
                format!("{who} {what} {} {} v{}", new.kind, meta.key, meta.version)
            });
            if by_drover {
                self.judge_write(&change);
                self.ambush(&change.new.meta.key.name);
            }
            self.judge_change(&change);
            self.announce(change);
        }
    }

    pub fn trace(&mut self, line: impl FnOnce(&Self) -> String) {
        if self.tracer.is_some() {
            let elapsed = (self.now - (Time::EPOCH + START)).as_secs_f64();
            let line = format!("{elapsed:8.3} {}", line(self));
            self.tracer
                .iter_mut()
                .for_each(|tracer| tracer(line.clone()));
        }
    }

    pub fn breach(&mut self, promise: Promise, detail: String) {
        self.trace(|_| format!("BREACH: {detail}"));
        let seed = self.plan.seed;
        self.breach.get_or_insert(Breach {
            seed,
            promise,
            detail,
        });
    }
}
