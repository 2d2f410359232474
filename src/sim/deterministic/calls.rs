//! Stands in for the cloud actors and the network: real dispatchers and limiters, whose calls are
//! throttled, dropped, carried out late or left unanswered.

use std::collections::BTreeMap;
use std::time::Duration;

use super::cloud::{CloudModel, Moment, Replied, cost, error};
use super::plan::{CLOUD_DELAY, seconds};
use super::report::Promise;
use super::run::Run;
use super::state::{Address, Job, Line, Receipt};
use super::truth::Meter;
use crate::api::{Input, Reconciler};
use crate::dispatch::{Dispatcher, JobId, Limiter, Output, Ticket};
use crate::model::{Account, Action, Call, ErrorClass, Reply, Request, Scope, Text, Time};

/// What a job asks its turn for, if it was started without a token.
const FURTHER: Action = "read";

impl<F: Reconciler> Run<F> {
    pub fn ask(&mut self, scope: Scope, request: Request, asker: Address) -> Receipt {
        let ticket = Ticket(self.serial());
        let lines = &mut self.process.lines;
        let known = lines.iter().position(|line| line.scope == scope);
        let index = known.unwrap_or(lines.len());
        lines.extend(known.is_none().then(|| Line {
            dispatcher: Dispatcher::new(self.policy.timeouts.clone(), |verb| {
                cost(self.plan.behaviour(), verb)
            }),
            account: Account {
                id: Text::default(),
                region: scope.place.location.clone(),
            },
            scope,
            askers: BTreeMap::new(),
            awaiting_turn: Vec::new(),
            timer: None,
        }));
        if let Some(line) = lines.get_mut(index) {
            line.askers.insert(ticket, asker);
            line.dispatcher.submit(ticket, request, self.now);
        }
        self.pump_soon(index);
        (index, ticket)
    }

    pub fn revoke(&mut self, (index, ticket): Receipt) {
        let line = self.process.lines.get_mut(index);
        if let Some(line) = line.filter(|line| line.askers.contains_key(&ticket)) {
            line.dispatcher.revoke(ticket);
            self.pump_soon(index);
        }
    }

    fn line(&mut self, index: usize) -> Option<(&mut Line, &mut Limiter, &mut Meter)> {
        let line = self.process.lines.get_mut(index)?;
        let limits = &self.plan.limits;
        let shared = self.process.limiters.entry(line.account.clone());
        let (limiter, meter) =
            shared.or_insert_with(|| (Limiter::new(limits, self.now), Meter::new(limits)));
        Some((line, limiter, meter))
    }

    fn pump_soon(&mut self, index: usize) {
        self.pump_at(index, self.now);
    }

    fn pump_at(&mut self, index: usize, due: Time) {
        let line = self.process.lines.get_mut(index);
        if let Some(line) = line.filter(|line| line.timer.is_none_or(|set| due < set)) {
            line.timer = Some(due);
            self.in_process(due - self.now, move |run| _ = run.pump(index, due));
        }
    }

    fn pump(&mut self, index: usize, due: Time) -> Option<()> {
        let now = self.now;
        let (line, limiter, _) = self.line(index)?;
        line.timer.take_if(|set| *set == due)?;
        let (wake, _) = line.dispatcher.poll(limiter, now);
        for output in line.dispatcher.take_outputs() {
            self.carry_out(index, output);
        }
        let jitter = self.dice.up_to(Duration::from_millis(3));
        self.pump_at(index, wake? + jitter);
        Some(())
    }

    fn carry_out(&mut self, index: usize, output: Output) -> Option<()> {
        let (line, ..) = self.line(index)?;
        match output {
            Output::Answer(ticket, answer) => {
                let asker = line.askers.remove(&ticket)?;
                let answer = self.tamper_with_answer(answer, &asker);
                self.tell(asker, Duration::ZERO, Input::Cloud(answer));
            }
            Output::Resume(id) => {
                let position = line.awaiting_turn.iter().position(|job| job.id == id)?;
                let job = line.awaiting_turn.remove(position);
                self.send(index, job, FURTHER);
            }
            Output::Start {
                job: id,
                call,
                prepaid,
                tickets,
                ..
            } => {
                let askers = tickets.iter().filter_map(|ticket| line.askers.get(ticket));
                let askers: Vec<_> = askers.cloned().collect();
                let machines = askers.iter().map(|asker| asker.name.clone()).collect();
                let job = Job { id, call, machines };
                if let Some(action) = prepaid {
                    self.judge_start(&job.call, &askers);
                    return self.send(index, job, action);
                }
                line.awaiting_turn.push(job);
                line.dispatcher.ask_turn(id, FURTHER);
                self.pump_soon(index);
            }
        }
        Some(())
    }

    fn send(&mut self, index: usize, job: Job, action: Action) -> Option<()> {
        let (sent, process) = (self.now, self.counts.crashes);
        let (line, _, meter) = self.line(index)?;
        let scope = line.scope.clone();
        if let Some(excess) = meter.begin(sent) {
            self.breach(Promise::Limits, excess.into());
        }
        if matches!(job.call, Call::Create(..) | Call::Change(..)) {
            self.stirred = sent;
            job.machines.iter().for_each(|name| self.ambush(name));
        }
        let (rate, timeout) = (
            self.plan.cloud_faults / 5.0,
            self.policy.timeouts.cloud_call,
        );
        let hint = self.dice.one_of([None, Some(seconds(2))]);
        let refusals = [
            ErrorClass::Throttled(hint),
            ErrorClass::Busy,
            ErrorClass::OutcomeUnknown,
        ];
        let refusal = refusals.into_iter().find(|_| self.fault(rate));
        let is_late = matches!(job.call, Call::Create(..)) && self.fault(rate * 2.0);
        let is_unanswered = is_late || self.fault(rate * 2.0);
        let there = self
            .dice
            .up_to(if is_late { CLOUD_DELAY } else { timeout / 50 });
        let is_slow = self.fault(rate);
        let back = self
            .dice
            .up_to(if is_slow { timeout / 2 } else { timeout / 50 });

        let id = job.id;
        let finish = move |run: &mut Self, reply| _ = run.finish(index, id, (action, sent), reply);
        if is_unanswered {
            let gives_up = self.dice.up_to(timeout);
            // A code that nobody knows says no more than silence.
            let class = match job.call {
                Call::Create(..) if gives_up < timeout / 3 => ErrorClass::Unrecognised,
                _ => ErrorClass::OutcomeUnknown,
            };
            self.in_process(gives_up, move |run| finish(run, Err(error(class))));
        }
        self.after(there, move |run| {
            let reply = match refusal {
                Some(class) => Err(error(class)),
                None => run.arrive(&scope, &job),
            };
            run.trace(|_| {
                let lost = if is_unanswered {
                    " (the reply is lost)"
                } else {
                    ""
                };
                let (call, reply) = (describe_call(&job.call), describe_reply(&reply));
                format!("{}: {call} -> {reply}{lost}", scope.place.location)
            });
            if !is_unanswered {
                run.in_process_of(process, back, move |run| finish(run, reply));
            }
        });
        Some(())
    }

    fn arrive(&mut self, scope: &Scope, job: &Job) -> Replied {
        let mut omitted = Vec::new();
        match &job.call {
            Call::Change(change, ids) => {
                self.judge_mutation(&CloudModel::site(scope)?, change, ids, &job.machines);
            }
            // Pages shift, and zones drop out. A VM whose ID nobody knows would be lost for good.
            Call::List(_) if self.fault(self.plan.cloud_faults) => {
                let known = self.cloud.vms.iter().filter(|vm| self.is_recorded(vm));
                omitted.extend(known.map(|vm| vm.instance.id.clone()));
            }
            _ => {}
        }
        let before = self.cloud.vms.len();
        let mut moment = Moment {
            now: self.now,
            mishaps: if self.stormy {
                self.plan.cloud_faults / 2.0
            } else {
                0.0
            },
            dice: &mut self.dice,
        };
        let reply = self.cloud.serve(scope, &job.call, &omitted, &mut moment);
        if let Call::Create(launch, _) = &job.call
            && self.cloud.vms.len() > before
        {
            self.judge_new_vm(&launch.owner);
        }
        reply
    }

    fn finish(
        &mut self,
        index: usize,
        job: JobId,
        (action, sent): (Action, Time),
        reply: Replied,
    ) -> Option<()> {
        let (now, reply) = (self.now, self.tamper_with_reply(reply));
        let (line, limiter, meter) = self.line(index)?;
        limiter.end();
        meter.end();
        match &reply {
            Ok(Reply::Account(account)) => line.account = account.clone(),
            Err(error) => {
                if let ErrorClass::Throttled(hint) = error.class {
                    limiter.throttled(action, sent, hint, now);
                }
            }
            Ok(_) => {}
        }
        line.dispatcher.finish(job, reply, now);
        self.pump_soon(index);
        Some(())
    }
}

fn describe_call(call: &Call) -> String {
    match call {
        Call::Create(launch, _) => format!("Create({}, {})", launch.owner.name, launch.token),
        Call::Search(owner) => format!("Search({})", owner.name),
        Call::Resolve(_) => "Resolve".into(),
        other => format!("{other:?}"),
    }
}

fn describe_reply(reply: &Replied) -> String {
    match reply {
        Ok(Reply::Instances { found, .. }) => {
            let each = found.iter().map(|vm| format!("{} {}", vm.id, vm.state));
            format!("[{}]", Vec::from_iter(each).join(", "))
        }
        Ok(Reply::Resolved(_)) => "Resolved".into(),
        Ok(other) => format!("{other:?}"),
        Err(error) => error.code.to_string(),
    }
}
