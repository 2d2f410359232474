//! The next step towards exactly one running VM.

use std::sync::Arc;

use super::failure::boot_failure;
use super::states::{Outstanding, Token};
use super::{LaunchArgs, Next, Plan, Presence, Vm};
use crate::lifecycle::{Intent, Subject};
use crate::model::{
    Blocked, Change, Holds, Instance, Launch, LookupKind, Power, Request, Resend, Sabotage, Tags,
    Time, Verb,
};

impl Vm {
    pub(super) fn run(&mut self, plan: Plan, subject: &Subject<'_>) -> Next {
        if let Some(reason) = self.hopeless(&plan.launch_args, subject) {
            self.presence = Presence::Invalid(reason.into());
        }
        if matches!(self.presence, Presence::Invalid(_)) {
            return Next::Idle;
        }
        if let Some(next) = self.obstacle(subject) {
            return next;
        }
        if !self.unsettled.leads.is_empty() {
            return self.look(LookupKind::ById, subject);
        }
        match self.choose(subject).cloned() {
            Some(instance) => match boot_failure(&instance, subject) {
                Some(blocked) => self.discard(&instance, blocked, subject),
                None => self.tend(instance, plan.repair, subject),
            },
            None if subject.provisioned => self.search(subject),
            None => self.create(plan, subject),
        }
    }

    /// Why a Machine that cannot even be looked for will never have a VM.
    fn hopeless(
        &self,
        launch_args: &Result<LaunchArgs, Blocked>,
        subject: &Subject<'_>,
    ) -> Option<String> {
        if !self.is_untouched(subject) {
            return None;
        }
        let failure = self.unsettled.look_failure.as_deref();
        if let Err(Blocked::Invalid(faults)) = launch_args
            && (subject.scope.is_err() || failure.is_some())
        {
            return Some(faults.clone());
        }
        // One "no such project" may be the cloud's own fault.
        let lasting = failure.filter(|it| it.is_lasting() && subject.now < it.retry_at)?;
        match &lasting.blocked {
            Blocked::Lookup(error) if lasting.is_invalid() => Some(error.to_string()),
            _ => None,
        }
    }

    /// Removes a VM that never ran, to make way for another attempt.
    fn discard(&mut self, instance: &Instance, why: Blocked, subject: &Subject<'_>) -> Next {
        self.presence = Presence::Coming;
        let next = match self.next_change(instance, false, subject) {
            Some(request) => self.commit(request, true, subject),
            None => self.poll(LookupKind::ById, subject),
        };
        // An autoscaler that heard of the shortage would leave a pool that has other types to try.
        let may_fall_back = instance.sold_out && !subject.fallbacks.is_empty();
        match self.unsettled.act_failure.is_some() || may_fall_back {
            true => next,
            false => self.wait_for(why, next),
        }
    }

    fn tend(&mut self, instance: Arc<Instance>, repair: Tags, subject: &Subject<'_>) -> Next {
        // Recording a VM once it runs saves the writes that its passing states would cost.
        let starting = instance.power == Power::Starting
            || (instance.was_made_for(&subject.owner) && instance.power != Power::Running);
        let (timeouts, fails_late) = (subject.timeouts, subject.cloud_is(|it| it.fails_late));
        // To record one that may yet fail would cost the Machine, where another attempt would do.
        let may_fail = fails_late && matches!(instance.power, Power::Starting | Power::Failed);
        let patience = if may_fail {
            timeouts.lag_window
        } else {
            timeouts.boot
        };
        // Only a look can end the wait. While none succeeds, the VM may have failed to start.
        let is_overdue = self.looked >= Some(self.changed + patience);
        let is_stuck = self
            .unsettled
            .act_failure
            .as_ref()
            .is_some_and(|it| it.is_lasting());
        let awaits_name = self.naming(&instance, subject).is_some() && !is_stuck;
        let booting =
            !subject.provisioned && (awaits_name || (starting || may_fail) && !is_overdue);
        let moving = booting || matches!(instance.power, Power::Starting | Power::Stopping);
        self.presence = match booting {
            true => Presence::Coming,
            false => Presence::Present(instance.clone()),
        };

        self.forget_parts(subject.now);
        let chore = self.chore(&instance, repair, subject);
        let retry_at = self
            .unsettled
            .act_failure
            .as_ref()
            .map(|failure| failure.retry_at);
        match chore {
            None => self.unsettled.act_failure = None,
            Some(_) if retry_at > Some(subject.now) => {}
            Some(Request::Delete(_)) if !subject.confirmed => return Next::Confirm,
            Some(request) => return Next::Ask(request),
        }
        let next = match moving {
            true => self.poll(LookupKind::ById, subject),
            false => self.refresh(subject),
        };
        match (next, retry_at.filter(|retry_at| *retry_at > subject.now)) {
            (Next::Sleep(due), Some(retry_at)) => Next::Sleep(due.min(retry_at)),
            (next, _) => next,
        }
    }

    /// Upkeep of a VM. Until it is recorded as the Machine's, it only gets its name.
    fn chore(&self, instance: &Instance, repair: Tags, subject: &Subject<'_>) -> Option<Request> {
        let update = |change| Request::Update(instance.id.clone(), change);
        let naming = self.naming(instance, subject);
        if !subject.is_stored(&instance.id) {
            return naming.map(update);
        }
        let timeouts = subject.timeouts;
        // A change shows late, so it is repeated only if a much later look still asks for it.
        let is_due = |id, change: &Change, period| {
            self.done_at(id, change)
                .is_none_or(|at| self.looked > Some(at + period))
        };
        let groups = subject
            .groups
            .iter()
            .filter(|_| instance.power == Power::Running);
        // Joins come first, as the Machine is not ready without them.
        let mut joins = groups.cloned().map(Change::Join);
        let join = joins.find(|change| is_due(&instance.id, change, timeouts.lookup_cache));
        let named = self.last_done(&instance.id, Verb::Name);
        let may_lag = named.is_some_and(|at| self.looked <= Some(at + timeouts.refresh_period / 2));
        let retag = (!repair.is_empty() && !may_lag).then_some(Change::Tag(repair));
        let retag =
            retag.filter(|change| is_due(&instance.id, change, timeouts.refresh_period / 2));
        let setup = self.initialization(instance, subject).or(join).or(naming);
        if let Some(change) = setup.or(retag) {
            return Some(update(change));
        }
        let backs_off =
            (self.unsettled.act_failure.as_ref()).is_some_and(|it| subject.now < it.retry_at);
        let surplus = self.found.iter().find(|each| {
            each.id != instance.id
                && each.was_made_for(&subject.owner)
                && !each.deletion_protected
                && is_due(&each.id, &Change::Delete, timeouts.refresh_period)
                // Last, and only when it can be acted on, as it costs a read of the API server.
                && (backs_off || !subject.neighbours.has_node_on(each))
        });
        surplus.map(|each| Request::Delete(each.id.clone()))
    }

    fn refresh(&self, subject: &Subject<'_>) -> Next {
        let due = self.looked.map(|at| at + subject.timeouts.refresh_period);
        match due.filter(|due| subject.now < *due) {
            Some(due) => Next::Sleep(due),
            None => self.look(self.routine(), subject),
        }
    }

    /// The Machine has had a VM, which is not in sight.
    fn search(&mut self, subject: &Subject<'_>) -> Next {
        self.presence = match self.unsettled.missed {
            Some(_) if self.foreign.is_none() => Presence::Missing {
                proven: self.is_proven_missing(subject),
            },
            _ => Presence::Unknown,
        };
        if let Some(blocked) = self.estrangement(subject) {
            return self.wait_for(blocked, self.refresh(subject));
        }
        match subject.stored_id.is_none() && self.looked.is_some() && self.named.is_none() {
            true => self.look(LookupKind::ByName, subject),
            false => self.refresh(subject),
        }
    }

    /// The one that the next create belongs to.
    fn next_attempt(&self) -> u32 {
        let is_spent = self.token == Token::Spent;
        self.attempt.saturating_add(is_spent.into()).max(1)
    }

    fn create(&mut self, plan: Plan, subject: &Subject<'_>) -> Next {
        self.last.take_if(|last| last.power == Power::Failed);
        if self.unsettled.outstanding.id().is_some() {
            self.presence = Presence::Coming;
            if self.is_expecting() {
                return self.poll(LookupKind::ById, subject);
            }
            if !self.is_certain() {
                return self.look(LookupKind::ByName, subject);
            }
            // The cloud returned an ID and then failed to make the VM.
            (self.unsettled.outstanding, self.token, self.last) =
                (Outstanding::None, Token::Spent, None);
        }
        // A write that names another account may land late. With an attempt of its own, no create
        // goes before that write or one that outdates it.
        let stored = subject.intent.filter(|it| it.attempt > 0);
        let accounts = (stored.and_then(|it| it.account.as_ref())).zip(self.current.account());
        if accounts.is_some_and(|(stored, current)| stored != current) && !self.may_have_created() {
            self.token = Token::Spent;
        }
        if self.has_left_zone(subject) && self.is_certain() {
            self.token = Token::Spent;
        }
        let mut failures = self
            .unsettled
            .act_failure
            .iter()
            .chain(&self.unsettled.boot_failure);
        if let Some(failure) = failures.find(|failure| subject.now < failure.retry_at) {
            // Not left until the retry: after a restart, nothing would say that this token is spent.
            return match self.token == Token::Spent || !self.has_stored_order(subject) {
                true => Next::Store(self.next_attempt()),
                false => Next::Sleep(failure.retry_at),
            };
        }
        if self.named.is_none() {
            // There a request that was repeated on its way leaves a twin of the VM that failed.
            let may_have_twin =
                self.next_attempt() > 1 && subject.cloud_is(|it| it.resend == Resend::Nothing);
            return match self.fresh
                && !may_have_twin
                && !self.may_have_created()
                && self.unsettled.boot_failure.is_none()
            {
                true => self.look(LookupKind::Survey(Time::EPOCH), subject),
                false => self.look(LookupKind::ByName, subject),
            };
        }
        self.presence = Presence::Absent;
        if self.name_taken {
            let blocked = Blocked::NameTaken(subject.owner.name.clone());
            return self.wait_for(blocked, self.poll(LookupKind::ByName, subject));
        }
        let launch_args = match plan.launch_args {
            Ok(_) if self.may_double(subject) && !self.is_certain() => Err(Blocked::LagWindow),
            Ok(_) if subject.hold.creates => Err(Holds::CREATES),
            launch_args => launch_args,
        };
        let LaunchArgs { spec, user_data } = match launch_args {
            // An earlier create may still produce its VM.
            Err(blocked) if !self.is_certain() => {
                return self.wait_for(blocked, self.poll(LookupKind::ByName, subject));
            }
            Err(Blocked::Invalid(faults)) => {
                self.presence = Presence::Invalid(faults.into());
                return Next::Idle;
            }
            Err(blocked) => return self.wait_for(blocked, Next::Idle),
            Ok(launch_args) => launch_args,
        };
        if let Some(next) = self.choose_type(&spec, subject) {
            return next;
        }
        let (attempt, account) = (self.next_attempt(), self.current.account().cloned());
        let is_current = |it: &&Intent| {
            it.attempt == attempt
                && it.account == account
                && it.zone == self.zone
                && self.has_stored_order(subject)
        };
        let unstored = Sabotage::UnstoredIntent.is_on().then(|| Intent {
            uid: subject.owner.uid.clone(),
            attempt,
            ..Intent::default()
        });
        match subject.intent.filter(is_current).or(unstored.as_ref()) {
            None => Next::Store(attempt),
            Some(_) if !plan.may_create && unstored.is_none() => Next::Idle,
            Some(intent) => {
                self.home = account;
                let spec = match self.on_host(spec, user_data.as_ref(), subject) {
                    Ok(spec) => spec,
                    Err(next) => return next,
                };
                // Where an ID is a name, the last VM's delete says nothing of the next.
                self.done.retain(|(id, ..)| *id != subject.owner.name);
                Next::Ask(Request::Create(Arc::new(Launch {
                    owner: subject.owner.clone(),
                    spec: self.with_type(spec),
                    user_data,
                    token: intent.token(),
                    is_batchable: self.is_batchable(subject),
                    may_fall_back: !subject.fallbacks.is_empty() && self.may_change_type(),
                    is_first: !std::mem::replace(&mut self.has_sent, true) && self.fresh,
                })))
            }
        }
    }
}
