//! What each answer of the cloud proves, and what it does not.

use std::sync::Arc;

use super::{Failure, Presence, Subject, Vm};
use crate::lifecycle::ownership::{Ownership, ownership};
use crate::model::{
    Answer, Blocked, Change, CloudError, ErrorClass, Instance, InstanceId, Lookup, Origin, Outcome,
    Power, Request, Sighting, Text, Time, Verb, Way,
};

const MISMATCH_NOTE: &str = " (a create from before the spec or user data changed may have made \
    an instance, so another is asked for only when the lag window has passed without one)";

impl Vm {
    /// Takes the answer to the open request. Returns the verb of a change that took effect.
    pub fn hear(&mut self, answer: Answer, subject: &Subject<'_>) -> Option<Verb> {
        match (self.open.take()?.request, answer) {
            (_, Ok(Outcome::Revoked)) => {}
            (Request::Exists(lookup), Ok(Outcome::Seen(sighting))) => {
                self.saw(&lookup, sighting, subject)
            }
            (Request::Exists(_), Err(error)) => {
                self.look_failure =
                    Failure::after(self.look_failure.take(), Blocked::Lookup(error), subject);
            }
            (Request::Check(_), Ok(_)) => {
                // The account holds the Machine's networks, so its empty answers can be believed.
                (self.doubting, self.look_failure) = (false, None);
                self.home.clone_from(&self.account);
            }
            (Request::Check(_), Err(_)) => self.distrust_account(subject),
            (Request::Create(_), Ok(Outcome::Created(id))) => {
                self.expect(id, subject);
                (self.created_here, self.act_failure) = (true, None);
            }
            (Request::Create(_), Err(error)) => self.create_failed(error, subject),
            (Request::Update(id, change), result) => {
                return self.changed_by(id, change, result, subject);
            }
            (Request::Delete(id), result) => {
                self.delete_tried = true;
                if result == Ok(Outcome::Deleted) {
                    self.found.retain(|each| each.id != id);
                }
                return self.changed_by(id, Change::Delete, result, subject);
            }
            (
                Request::Exists(_) | Request::Census(..) | Request::Create(_) | Request::Measure(_),
                _,
            ) => {}
        }
        None
    }

    pub(super) fn distrust_account(&mut self, subject: &Subject<'_>) {
        self.doubting = false;
        let blocked = Blocked::WrongAccount(self.account.clone().unwrap_or_default());
        self.look_failure = Failure::after(self.look_failure.take(), blocked, subject);
    }

    fn saw(&mut self, lookup: &Lookup, sighting: Sighting, subject: &Subject<'_>) {
        self.account = Some(sighting.account.clone());
        let is_sweep = matches!(lookup.way, Way::Sweep(_));
        let whose = |instance: &Instance| ownership(subject.owner, instance, subject.neighbours);
        // A stranger's namesake in another account says nothing of a VM whose home is known.
        let is_homeless = self.known_home(subject).is_none();
        let vouches = |each: &Arc<Instance>| {
            is_homeless
                || each.id != each.name && lookup.ids.contains(&each.id)
                || whose(each) == Ownership::Ours
        };
        if !sighting.instances.iter().any(vouches) && !self.believes(&sighting, subject) {
            if !is_sweep {
                return self.doubting = true;
            }
        } else if self.look_failure.take().is_some()
            && let Some(failure) = &mut self.act_failure
        {
            // The cloud is back, so what it refused meanwhile is tried again at once.
            failure.retry_at = failure.retry_at.min(sighting.as_of);
        }
        let Sighting {
            instances,
            as_of,
            account,
            ..
        } = sighting;
        let (ours, others): (Vec<_>, Vec<_>) = instances
            .into_iter()
            .partition(|each| whose(each) == Ownership::Ours);
        let unseen: Vec<_> = lookup
            .ids
            .iter()
            .filter(|id| !ours.iter().any(|each| each.id == **id))
            .collect();
        if is_sweep || lookup.way == Way::ById {
            self.foreign = others
                .iter()
                .find(|each| Some(&each.id) == subject.stored_id)
                .map(|each| whose(each));
            self.found
                .retain(|each| !others.iter().any(|other| other.id == each.id));
        }
        self.name_taken = others.iter().any(|each| each.holds_name_of(subject.owner));
        self.looked = self.looked.max(Some(as_of));
        match lookup.way {
            Way::Sweep(_) => {
                let left_out = unseen
                    .into_iter()
                    .filter(|id| !others.iter().any(|each| each.id == **id));
                self.leads.extend(left_out.cloned());
                self.named = None;
            }
            // The sweep may be older than what was deleted since, so its hits are only leads.
            Way::Survey(_) => {
                let undeleted: Vec<_> = ours
                    .iter()
                    .filter(|each| self.done_at(&each.id, &Change::Delete).is_none())
                    .collect();
                self.leads
                    .extend(undeleted.into_iter().map(|each| each.id.clone()));
                return self.named = Some(as_of);
            }
            Way::ById => {
                self.leads = Vec::new();
                unseen
                    .into_iter()
                    .for_each(|id| self.lost(id, as_of, subject));
            }
            Way::ByName => {
                self.named = Some(as_of);
                if ours.is_empty() && subject.provisioned && subject.stored_id.is_none() {
                    self.miss(as_of);
                }
            }
        }
        for instance in ours {
            self.home = Some(account.clone());
            self.keep(instance, subject);
        }
        self.last = self.choose(subject).cloned().or(self.last.take());
    }

    /// The account that the VM was seen in, or asked of.
    pub(super) fn known_home<'a>(&'a self, subject: &Subject<'a>) -> Option<&'a Text> {
        let intent = subject
            .intent
            .filter(|intent| intent.attempt > 0 || subject.provisioned);
        self.home
            .as_ref()
            .or(intent.and_then(|intent| intent.account.as_ref()))
    }

    /// Whether finding nothing means anything. A key for another account also finds nothing.
    fn believes(&self, sighting: &Sighting, subject: &Subject<'_>) -> bool {
        match self.known_home(subject) {
            _ if self.is_untouched(subject) => true,
            Some(home) => *home == sighting.account,
            None => {
                let named_by_id = subject
                    .scope
                    .is_ok_and(|scope| scope.place.project == sighting.account);
                !subject.provisioned || sighting.knows_cluster || named_by_id
            }
        }
    }

    fn keep(&mut self, instance: Arc<Instance>, subject: &Subject<'_>) {
        if subject
            .stored_id
            .is_none_or(|stored| *stored == instance.id)
        {
            self.missed = None;
        }
        if self
            .expected
            .as_ref()
            .is_none_or(|expected| *expected == instance.id)
        {
            (self.expected, self.uncertain_until) = (None, None);
        }
        self.act_failure
            .take_if(|failure| matches!(failure.blocked, Blocked::Create(_)));
        match self.found.iter_mut().find(|each| each.id == instance.id) {
            Some(known) => {
                if known.power != instance.power {
                    self.changed = subject.now;
                }
                *known = instance;
            }
            None => {
                self.changed = subject.now;
                self.found.reserve_exact(1);
                self.found.push(instance);
            }
        }
    }

    /// A direct look did not find this VM.
    fn lost(&mut self, id: &InstanceId, as_of: Time, subject: &Subject<'_>) {
        let seen = self.found.iter().find(|each| each.id == *id);
        // A delete explains its absence, but one that was only tried does not if it was starting.
        let is_unexplained = seen.is_some_and(|seen| match seen.power {
            Power::Starting => self.done_at(id, &Change::Delete).is_none(),
            _ => !self.delete_tried,
        });
        self.found.retain(|each| each.id != *id);
        if subject.stored_id == Some(id) {
            if self.foreign.is_none() {
                self.miss(as_of);
            }
        } else if is_unexplained && !subject.provisioned {
            // So young a VM may have failed to start, or may only have slipped out of a stale read.
            if self.attempt > 0 && !self.created_here {
                // We never heard how that create ended, and sending its token again will tell.
                self.open_lag_window(subject);
                (self.named, self.last) = (None, None);
            } else {
                self.expect(id.clone(), subject);
            }
        }
    }

    fn miss(&mut self, as_of: Time) {
        self.missed = Some((self.missed.map_or(as_of, |(first, _)| first), as_of));
    }

    fn expect(&mut self, id: InstanceId, subject: &Subject<'_>) {
        self.expected = Some(id);
        self.open_lag_window(subject);
    }

    fn open_lag_window(&mut self, subject: &Subject<'_>) {
        self.uncertain_until = Some(subject.now + subject.timeouts.lag_window);
        self.changed = subject.now;
        (self.inherited, self.token_in_doubt) = (false, true);
    }

    /// The next create is a new attempt.
    pub(super) fn spend_token(&mut self) {
        (self.spent, self.token_in_doubt) = (Some(self.attempt), false);
    }

    fn create_failed(&mut self, mut error: CloudError, subject: &Subject<'_>) {
        // A collision is about an earlier send, so a repeat of it adds no doubt.
        let collides = matches!(
            error.class,
            ErrorClass::AlreadyUsed | ErrorClass::TokenMismatch
        );
        let is_repeat = collides && self.collided.replace(self.attempt) == Some(self.attempt);
        if !error.made_nothing() && !is_repeat {
            self.open_lag_window(subject);
        }
        // A refusal says nothing of an earlier send whose outcome is still unknown.
        let is_settled = self.is_certain();
        if is_settled {
            self.uncertain_until = None;
        } else {
            self.named = None;
        }
        // The token is all that keeps a hidden VM from being made again, so one in doubt is given
        // up only for an answer that the cloud may repeat for as long as it remembers that token.
        let is_passing = matches!(
            error.class,
            ErrorClass::Throttled(_) | ErrorClass::Busy | ErrorClass::Auth
        );
        let is_spent = match error.origin {
            Origin::Preparation => false,
            Origin::Call => is_settled && !(is_passing && self.token_in_doubt),
            // A cloud that has operations never gives a name out twice.
            Origin::Operation => true,
        };
        if is_spent {
            self.spend_token();
        }
        match error.class {
            ErrorClass::InvalidConfig if is_settled => {
                self.presence = Presence::Invalid(error.to_string())
            }
            ErrorClass::TokenMismatch => error.message.push_str(MISMATCH_NOTE),
            _ => {}
        }
        self.act_failure = Failure::after(self.act_failure.take(), Blocked::Create(error), subject);
    }

    fn changed_by(
        &mut self,
        id: InstanceId,
        change: Change,
        result: Answer,
        subject: &Subject<'_>,
    ) -> Option<Verb> {
        let verb = change.verb();
        if let Err(error) = result {
            let blocked = if self.removing_since.is_some() {
                Blocked::Delete(error)
            } else {
                Blocked::Update(error)
            };
            self.act_failure = Failure::after(self.act_failure.take(), blocked, subject);
            return None;
        }
        self.act_failure = None;
        self.changed = subject.now;
        self.done
            .retain(|(each, made, _)| *each != id || (*made != change && made.verb() != Verb::Tag));
        self.done.push((id, change, subject.now));
        Some(verb)
    }
}
