//! The next step towards exactly one running VM.

use std::sync::Arc;

use super::{Next, Presence, Recipe, Subject, Vm};
use crate::model::{Blocked, Change, Holds, Instance, Launch, Power, Request, Tags, Time, Way};

impl Vm {
    pub(super) fn run(
        &mut self,
        recipe: Result<Recipe, Blocked>,
        may_create: bool,
        repair: Tags,
        subject: &Subject<'_>,
    ) -> Next {
        if let Some(reason) = self.hopeless(&recipe, subject) {
            self.presence = Presence::Invalid(reason);
        }
        if matches!(self.presence, Presence::Invalid(_)) {
            return Next::Idle;
        }
        if let Some(next) = self.obstacle(subject) {
            return next;
        }
        if !self.leads.is_empty() {
            return self.look(Way::ById, subject);
        }
        match self.choose(subject).cloned() {
            Some(instance) => self.tend(instance, repair, subject),
            None if subject.provisioned => self.search(subject),
            None => self.create(recipe, may_create, subject),
        }
    }

    /// Why a Machine that cannot even be looked for will never have a VM.
    fn hopeless(&self, recipe: &Result<Recipe, Blocked>, subject: &Subject<'_>) -> Option<String> {
        if !self.is_untouched(subject) {
            return None;
        }
        match (recipe, self.look_failure.as_deref()) {
            (Err(Blocked::Invalid(faults)), failure)
                if subject.scope.is_err() || failure.is_some() =>
            {
                Some(faults.clone())
            }
            // One "no such project" may be the cloud's own fault.
            (_, Some(failure))
                if failure.is_invalid()
                    && failure.is_lasting()
                    && subject.now < failure.retry_at =>
            {
                match &failure.blocked {
                    Blocked::Lookup(error) => Some(error.to_string()),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn tend(&mut self, instance: Arc<Instance>, repair: Tags, subject: &Subject<'_>) -> Next {
        // Recording a VM once it runs saves the writes that its passing states would cost.
        let starting = instance.power == Power::Starting
            || (instance.was_made_for(subject.owner) && instance.power != Power::Running);
        // Only a look can end the wait. While none succeeds, the VM may have failed to start.
        let is_overdue = self.looked >= Some(self.changed + subject.timeouts.boot);
        let booting = starting && !subject.provisioned && !is_overdue;
        let moving = booting || matches!(instance.power, Power::Starting | Power::Stopping);
        self.presence = if booting {
            Presence::Coming
        } else {
            Presence::Present(instance.clone())
        };

        let chore = self.chore(&instance, repair, subject);
        let retry_at = self.act_failure.as_ref().map(|failure| failure.retry_at);
        match chore {
            None => self.act_failure = None,
            Some(_) if retry_at > Some(subject.now) => {}
            Some(Request::Delete(_)) if !subject.confirmed => return Next::Confirm,
            Some(request) => return Next::Ask(request),
        }
        let next = if moving {
            self.poll(Way::ById, subject)
        } else {
            self.refresh(subject)
        };
        match (next, retry_at.filter(|retry_at| *retry_at > subject.now)) {
            (Next::Sleep(due), Some(retry_at)) => Next::Sleep(due.min(retry_at)),
            (next, _) => next,
        }
    }

    /// Upkeep of a VM that is recorded as the Machine's.
    fn chore(&self, instance: &Instance, repair: Tags, subject: &Subject<'_>) -> Option<Request> {
        if subject.stored_id != Some(&instance.id) {
            return None;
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
        let retag = (!repair.is_empty()).then_some(Change::Tag(repair));
        let retag =
            retag.filter(|change| is_due(&instance.id, change, timeouts.refresh_period / 2));
        if let Some(change) = join.or(retag) {
            return Some(Request::Update(instance.id.clone(), change));
        }
        let backs_off = (self.act_failure.as_ref()).is_some_and(|it| subject.now < it.retry_at);
        let surplus = self.found.iter().find(|each| {
            each.id != instance.id
                && each.was_made_for(subject.owner)
                && !each.deletion_protected
                && is_due(&each.id, &Change::Delete, timeouts.refresh_period)
                // Last, and only when it can be acted on, as it costs a read of the API server.
                && (backs_off || !subject.neighbours.has_node_on(each))
        });
        surplus.map(|each| Request::Delete(each.id.clone()))
    }

    fn refresh(&self, subject: &Subject<'_>) -> Next {
        match self.looked {
            Some(looked) if subject.now < looked + subject.timeouts.refresh_period => {
                Next::Sleep(looked + subject.timeouts.refresh_period)
            }
            looked => self.look(Way::Sweep(looked.unwrap_or(Time::EPOCH)), subject),
        }
    }

    /// The Machine has had a VM, which is not in sight.
    fn search(&mut self, subject: &Subject<'_>) -> Next {
        self.presence = match self.missed {
            Some(_) if self.foreign.is_none() => Presence::Missing {
                proven: self.is_proven_missing(subject),
            },
            _ => Presence::Unknown,
        };
        if let Some(blocked) = self.estrangement(subject) {
            return self.wait_for(blocked, self.refresh(subject));
        }
        match subject.stored_id {
            None if self.looked.is_some() && self.named.is_none() => {
                self.look(Way::ByName, subject)
            }
            _ => self.refresh(subject),
        }
    }

    fn create(
        &mut self,
        recipe: Result<Recipe, Blocked>,
        may_create: bool,
        subject: &Subject<'_>,
    ) -> Next {
        let stored = self.attempt;
        if self.expected.is_some() {
            self.presence = Presence::Coming;
            if self.is_expecting() {
                return self.poll(Way::ById, subject);
            }
            if !self.is_certain() {
                return self.look(Way::ByName, subject);
            }
            // The cloud returned an ID and then failed to make the VM.
            (self.expected, self.uncertain_until, self.last) = (None, None, None);
            self.spend_token();
        }
        let retry_at = self.act_failure.as_ref().map(|failure| failure.retry_at);
        if let Some(retry_at) = retry_at.filter(|retry_at| subject.now < *retry_at) {
            // Not left until the retry: after a restart, nothing would say that this token is spent.
            return match self.spent == Some(stored) {
                true => Next::Store(stored.saturating_add(1)),
                false => Next::Sleep(retry_at),
            };
        }
        if self.named.is_none() {
            let unheld = self.fresh && !self.may_have_created();
            return self.look(
                if unheld {
                    Way::Survey(Time::EPOCH)
                } else {
                    Way::ByName
                },
                subject,
            );
        }
        self.presence = Presence::Absent;
        if self.name_taken {
            let blocked = Blocked::NameTaken(subject.owner.name.clone());
            return self.wait_for(blocked, self.poll(Way::ByName, subject));
        }
        let recipe = match recipe {
            Err(blocked) if !self.is_certain() => {
                return self.wait_for(blocked, self.poll(Way::ByName, subject));
            }
            Ok(_) if self.inherited && !self.is_certain() => {
                return self.wait_for(Blocked::LagWindow, self.poll(Way::ByName, subject));
            }
            Err(Blocked::Invalid(faults)) => {
                self.presence = Presence::Invalid(faults);
                return Next::Idle;
            }
            Err(blocked) => return self.wait_for(blocked, Next::Idle),
            Ok(recipe) => recipe,
        };
        if subject.hold.creates {
            // An earlier create may still produce its VM.
            let next = match self.is_certain() {
                true => Next::Idle,
                false => self.poll(Way::ByName, subject),
            };
            return self.wait_for(Holds::CREATES, next);
        }
        let is_usable = stored > 0 && self.spent != Some(stored);
        let attempt = if is_usable {
            stored
        } else {
            stored.saturating_add(1)
        };
        match subject
            .intent
            .filter(|intent| intent.attempt == attempt && intent.account == self.account)
        {
            None => Next::Store(attempt),
            Some(_) if !may_create => Next::Idle,
            Some(intent) => {
                self.home.clone_from(&self.account);
                let Recipe { spec, user_data } = recipe;
                Next::Ask(Request::Create(Arc::new(Launch {
                    owner: subject.owner.clone(),
                    spec,
                    user_data,
                    token: intent.token(),
                })))
            }
        }
    }
}
