//! What each answer of the cloud proves, and what it does not.

use std::sync::Arc;

use thin_vec::ThinVec;

use super::failure::{Failure, boot_failure};
use super::states::{CurrentAccount, Outstanding, Token};
use super::{Presence, Vm};
use crate::lifecycle::Subject;
use crate::lifecycle::ownership::{Ownership, ownership};
use crate::model::{
    Answer, Blocked, Change, CloudError, ErrorClass, Instance, InstanceId, Lookup, LookupKind,
    Origin, Outcome, Power, Request, Resend, Sabotage, Scope, Sighting, Text, Time, Verb,
};

const MISMATCH_NOTE: &str = " (a create from before the spec or user data changed may have made \
    an instance, so another is asked for only when the lag window has passed without one)";

impl Vm {
    /// Takes the answer to the open request. Returns the verb of a change that took effect.
    pub fn hear(&mut self, answer: Answer, subject: &Subject<'_>) -> Option<Verb> {
        let request = self.open.take()?.request;
        let request = request.map_or_else(|| self.request(self.routine(), subject), |it| *it);
        match (request, answer) {
            (_, Ok(Outcome::Revoked)) => {}
            (Request::Exists(lookup), Ok(Outcome::Seen(sighting))) => {
                self.saw(&lookup, sighting, subject)
            }
            (Request::Exists(_), Err(error)) => {
                Failure::record(
                    &mut self.unsettled.look_failure,
                    Blocked::Lookup(error),
                    subject,
                );
            }
            (Request::Update(_, Change::Allocate(_)), answer) => self.hear_of_host(answer, subject),
            (Request::Check(_), answer) if matches!(self.current, CurrentAccount::Known(_)) => {
                self.hear_of_host(answer, subject)
            }
            (Request::Check(_), Ok(_)) => {
                // The account holds the Machine's networks, so its empty answers can be believed.
                (self.home, self.unsettled.look_failure) = (self.end_doubt(), None);
            }
            (Request::Check(_), Err(_)) => self.distrust_account(subject),
            (Request::Choose(_), answer) => self.hear_choice(answer, subject),
            (Request::Create(_), Ok(Outcome::Created(id))) => {
                self.open_lag_window(Some(id), subject);
                (
                    self.created_here,
                    self.delete_tried,
                    self.unsettled.act_failure,
                ) = (true, false, None);
            }
            (Request::Create(_), Err(error)) => self.create_failed(error, subject),
            (Request::Update(id, change), result) => {
                return self.changed_by(id, change, result, subject);
            }
            (Request::Delete(id), result) if self.is_part(&id) => {
                self.hear_of_part(&id, &result);
                self.changed_by(id, Change::Delete, result, subject);
            }
            (Request::Delete(id), result) => {
                self.delete_tried = true;
                if result.is_ok() && self.unsettled.removing_since.is_none() {
                    self.note_discard(&id, subject);
                }
                if result == Ok(Outcome::Deleted) {
                    self.found.retain(|each| each.id != id);
                }
                return self.changed_by(id, Change::Delete, result, subject);
            }
            _ => {}
        }
        None
    }

    pub(super) fn distrust_account(&mut self, subject: &Subject<'_>) {
        let blocked = Blocked::WrongAccount(self.end_doubt().unwrap_or_default());
        Failure::record(&mut self.unsettled.look_failure, blocked, subject);
    }

    /// Returns the account.
    fn end_doubt(&mut self) -> Option<Text> {
        let account = self.current.account()?.clone();
        self.current = CurrentAccount::Known(account.clone());
        Some(account)
    }

    /// A VM that never ran has been deleted, so its create has failed after all.
    fn note_discard(&mut self, id: &InstanceId, subject: &Subject<'_>) {
        if let Some(vm) = self.found.iter().find(|each| each.id == *id).cloned() {
            self.note_boot_failure(&vm, subject);
        }
    }

    fn note_boot_failure(&mut self, vm: &Instance, subject: &Subject<'_>) {
        let Some(blocked) = boot_failure(vm, subject) else {
            return;
        };
        Failure::record(&mut self.unsettled.boot_failure, blocked, subject);
        self.named = None;
        // Otherwise it may be an earlier attempt's, and this attempt's VM still to come.
        if !self.may_have_created() && self.found.iter().all(|vm| vm.power == Power::Failed) {
            self.token = Token::Spent;
            let own = subject.spec.as_ref().map(|it| it.instance_type());
            if vm.sold_out && self.unsettled.fallback.as_ref().or(own) == Some(&vm.instance_type) {
                let error = CloudError::new(ErrorClass::Capacity, "FailedToStart", &*vm.state);
                if self.falls_back(&error, subject) {
                    self.unsettled.boot_failure = None;
                }
            }
        }
    }

    /// The cloud says that this VM has gone, which no stale read could.
    fn saw_deleted(&mut self, vm: &Instance, subject: &Subject<'_>) {
        self.found.retain(|each| each.id != vm.id);
        if self.unsettled.outstanding.id() == Some(&vm.id) {
            self.unsettled.outstanding = Outstanding::None;
        }
        if self.unsettled.removing_since.is_some() || subject.provisioned {
            return;
        }
        self.last.take_if(|last| last.id == vm.id);
        if self.done_at(&vm.id, &Change::Delete).is_none() {
            self.note_boot_failure(vm, subject);
        }
    }

    fn saw(&mut self, lookup: &Lookup, mut sighting: Sighting, subject: &Subject<'_>) {
        if Sabotage::NoLook.is_on() {
            (sighting.instances).retain(|vm| vm.uid_tag.is_some() || lookup.ids.contains(&vm.id));
        }
        self.current = CurrentAccount::Known(sighting.account.clone());
        let is_sweep = matches!(lookup.way, LookupKind::Sweep(_));
        let whose = |instance: &Instance| ownership(&subject.owner, instance, subject.neighbours);
        // A stranger's namesake in another account says nothing of a VM whose home is known.
        let is_homeless = self.known_home(subject).is_none();
        let vouches = |each: &Arc<Instance>| {
            let is_recorded = each.id != each.name && lookup.ids.contains(&each.id);
            // Parts can be in another account than their VM.
            !each.is_leftover() && (is_homeless || is_recorded || whose(each) == Ownership::Ours)
        };
        if !sighting.instances.iter().any(vouches) && !self.believes(&sighting, subject) {
            if !is_sweep {
                return self.current = CurrentAccount::Doubted(sighting.account);
            }
        } else if self.unsettled.look_failure.take().is_some()
            && let Some(failure) = &mut self.unsettled.act_failure
        {
            // The cloud is back, so what it refused meanwhile is tried again at once.
            failure.retry_at = failure.retry_at.min(sighting.as_of);
        }
        for vm in &sighting.deleted {
            self.saw_deleted(vm, subject);
        }
        let mut left = Vec::from_iter(sighting.instances.extract_if(.., |it| it.is_leftover()));
        left.retain(|it| whose(it) == Ownership::Ours);
        let (as_of, instances) = (sighting.as_of, sighting.instances.into_iter());
        let (ours, others): (Vec<_>, Vec<_>) =
            instances.partition(|it| whose(it) == Ownership::Ours);
        let is_in = |all: &[Arc<Instance>], id: &InstanceId| all.iter().any(|each| each.id == *id);
        let unseen = lookup.ids.iter().filter(|id| !is_in(&ours, id));
        if is_sweep || lookup.way == LookupKind::ById {
            let stored = others.iter().find(|each| subject.is_stored(&each.id));
            self.foreign = stored.map(|each| whose(each));
            self.found.retain(|each| !is_in(&others, &each.id));
        } else {
            self.is_crowded = sighting.is_crowded;
        }
        self.is_urgent = sighting.is_urgent && subject.is_urgent;
        self.name_taken = others.iter().any(|each| each.holds_name_of(&subject.owner));
        self.looked = self.looked.max(Some(as_of));
        match lookup.way {
            LookupKind::Sweep(_) if Sabotage::SweepProvesAbsence.is_on() => {
                unseen.for_each(|id| self.lost(id, as_of, subject));
            }
            LookupKind::Sweep(_) => {
                self.unsettled
                    .leads
                    .extend(unseen.filter(|id| !is_in(&others, id)).cloned());
                self.named = None;
            }
            // The sweep may be older than what was deleted since, so its hits are only leads.
            LookupKind::Survey(_) => {
                let mut hits = Vec::from_iter(ours.iter().map(|each| each.id.clone()));
                hits.retain(|id| self.done_at(id, &Change::Delete).is_none());
                self.unsettled.leads.extend(hits);
                return self.named = Some(as_of);
            }
            LookupKind::ById => {
                self.unsettled.leads = ThinVec::new();
                unseen.for_each(|id| self.lost(id, as_of, subject));
            }
            LookupKind::ByName => {
                self.named = Some(as_of);
                self.saw_parts(&left);
                if ours.is_empty() && subject.provisioned && subject.stored_id.is_none() {
                    self.miss(as_of);
                }
            }
        }
        for instance in ours {
            self.home = Some(sighting.account.clone());
            self.keep(instance, subject);
        }
        self.last = self.choose(subject).cloned().or(self.last.take());
    }

    /// The account that the VM was seen in, or asked of.
    pub(super) fn known_home<'a>(&'a self, subject: &Subject<'a>) -> Option<&'a Text> {
        let is_binding = subject.stored_attempt() > 0 || subject.provisioned;
        let intent = subject.intent.filter(|_| is_binding);
        self.home.as_ref().or_else(|| intent?.account.as_ref())
    }

    /// Whether finding nothing means anything. A key for another account also finds nothing.
    fn believes(&self, sighting: &Sighting, subject: &Subject<'_>) -> bool {
        match self.known_home(subject) {
            _ if self.is_untouched(subject) || Sabotage::AnyAccount.is_on() => true,
            Some(home) => *home == sighting.account,
            None => {
                let is_named = |scope: &Scope| scope.place.project == sighting.account;
                let named_by_id = subject.scope.as_ref().is_ok_and(is_named);
                !subject.provisioned || sighting.knows_cluster || named_by_id
            }
        }
    }

    fn keep(&mut self, instance: Arc<Instance>, subject: &Subject<'_>) {
        if subject.stored_id.iter().all(|id| *id == instance.id) {
            self.unsettled.missed = None;
        }
        // A broken VM may be left from an earlier attempt.
        let is_sound = instance.power != Power::Failed;
        if self
            .unsettled
            .outstanding
            .id()
            .map_or(is_sound, |id| *id == instance.id)
        {
            self.unsettled.outstanding = Outstanding::None;
        }
        if instance.power == Power::Running {
            (self.unsettled.boot_failure, self.unsettled.round) = (None, None);
        }
        self.unsettled
            .act_failure
            .take_if(|failure| matches!(failure.blocked, Blocked::Create(_)));
        let known = self.found.iter_mut().find(|each| each.id == instance.id);
        if known.as_ref().is_none_or(|it| it.power != instance.power) {
            self.changed = subject.now;
        }
        if let Some(known) = known {
            *known = instance;
        } else {
            self.found.push(instance);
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
        if subject.is_stored(id) {
            if self.foreign.is_none() {
                self.miss(as_of);
            }
        } else if is_unexplained && !subject.provisioned {
            // So young a VM may have failed to start, or may only have slipped out of a stale read.
            if self.attempt > 0 && !self.created_here {
                // We never heard how that create ended, and sending its token again will tell.
                self.open_lag_window(None, subject);
                (self.named, self.last) = (None, None);
            } else {
                self.open_lag_window(Some(id.clone()), subject);
            }
        }
    }

    fn miss(&mut self, as_of: Time) {
        self.unsettled.missed = Some((
            self.unsettled.missed.map_or(as_of, |(first, _)| first),
            as_of,
        ));
    }

    /// With the ID of the VM that is to come, if that is news.
    pub(super) fn open_lag_window(&mut self, id: Option<InstanceId>, subject: &Subject<'_>) {
        let until = subject.now + subject.timeouts.lag_window;
        self.unsettled.outstanding = match id.or(self.unsettled.outstanding.id().cloned()) {
            Some(id) => Outstanding::Accepted(id, until),
            None => Outstanding::Sent(until),
        };
        self.changed = subject.now;
        if self.token == Token::Clear {
            self.token = Token::InDoubt;
        }
    }

    pub(super) fn create_failed(&mut self, mut error: CloudError, subject: &Subject<'_>) {
        use ErrorClass::*;
        self.doubt_parts(&error, subject);
        // The operation may have left a broken VM, which holds the name.
        if error.origin == Origin::Operation
            && subject.cloud_is(|it| it.fails_late && it.resend == Resend::Name)
        {
            self.follow_up_all(Some(&subject.owner.name));
        }
        // A collision is about an earlier send, so a repeat of it adds no doubt.
        let collides = matches!(error.class, AlreadyUsed | TokenMismatch);
        let is_repeat = collides && self.token == Token::Collided;
        if !error.made_nothing() && !is_repeat {
            self.open_lag_window(None, subject);
        }
        if collides {
            self.token = Token::Collided;
        }
        // A refusal says nothing of an earlier send whose outcome is still unknown.
        let is_settled =
            self.is_certain() || (Sabotage::RefusalSettlesResend.is_on() && error.made_nothing());
        if is_settled {
            self.unsettled.outstanding = Outstanding::None;
        } else {
            self.named = None;
        }
        // The token is all that keeps a hidden VM from being made again, so one in doubt is given
        // up only for an answer that the cloud may repeat for as long as it remembers that token.
        let is_passing = matches!(error.class, Throttled(_) | Busy | Auth);
        let is_spent = match error.origin {
            Origin::Preparation => false,
            Origin::Call if Sabotage::MismatchWaits.is_on() && error.class == TokenMismatch => {
                false
            }
            Origin::Call => is_settled && !(is_passing && self.token != Token::Clear),
            // A cloud that has operations never gives a name out twice.
            Origin::Operation => true,
        };
        if is_spent {
            self.token = Token::Spent;
        }
        // A look-up may find that the type is not offered, before anything is sent.
        let is_not_offered = error.class == InvalidConfig && error.unavailable;
        if (is_spent || is_not_offered)
            && self.may_change_type()
            && self.falls_back(&error, subject)
        {
            return;
        }
        match error.class {
            InvalidConfig if is_settled => {
                self.presence = Presence::Invalid(error.to_string().into())
            }
            TokenMismatch => error.message.push_str(MISMATCH_NOTE),
            _ => {}
        }
        Failure::record(
            &mut self.unsettled.act_failure,
            Blocked::Create(error),
            subject,
        );
    }

    fn changed_by(
        &mut self,
        id: InstanceId,
        change: Change,
        result: Answer,
        subject: &Subject<'_>,
    ) -> Option<Verb> {
        if let Err(error) = result {
            let blocked = match self.unsettled.removing_since {
                Some(_) => Blocked::Delete(error),
                None => Blocked::Update(error),
            };
            Failure::record(&mut self.unsettled.act_failure, blocked, subject);
            return None;
        }
        self.unsettled.act_failure = None;
        self.changed = subject.now;
        let verb = change.verb();
        self.done
            .retain(|(each, made, _)| *each != id || (*made != change && made.verb() != Verb::Tag));
        self.done.push((id, change, subject.now));
        Some(verb)
    }
}
