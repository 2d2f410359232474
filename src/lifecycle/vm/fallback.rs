//! Which instance type a create has, for a Machine that may fall back on others.
//!
//! A type belongs to its attempt, and is stored with it. So a create in doubt is only ever sent
//! again as it was, and another type is chosen only once that create is known to have made nothing.

use std::sync::Arc;

use super::failure::Failure;
use super::states::Token;
use super::{Next, Vm};
use crate::lifecycle::Subject;
use crate::model::{
    Answer, Blocked, CloudError, ErrorClass, LaunchSpec, Outcome, Request, Sabotage, Shared, Text,
    TypeChoice, TypeRefusal,
};

impl Vm {
    /// Whether every create so far has made nothing.
    pub(super) fn may_change_type(&self) -> bool {
        Sabotage::FallbackInDoubt.is_on()
            || (self.is_certain() && matches!(self.token, Token::Clear | Token::Spent))
    }

    /// Returns the question for the cloud, if that has to come before the next create. An attempt
    /// that is stored with another type than the chosen one is given up.
    pub(super) fn choose_type(
        &mut self,
        spec: &Shared<LaunchSpec>,
        subject: &Subject<'_>,
    ) -> Option<Next> {
        let is_plain = subject.fallbacks.is_empty() && self.unsettled.fallback.is_none();
        if is_plain || !self.may_change_type() {
            return None;
        }
        let (own, unsettled) = (spec.instance_type(), &mut *self.unsettled);
        let round = unsettled.round.get_or_insert_default();
        (round.chosen).take_if(|it| it != own && !subject.fallbacks.contains(it));
        if subject.fallbacks.is_empty() {
            round.chosen = Some(own.clone());
        }
        let Some(chosen) = &round.chosen else {
            return Some(Next::Ask(Request::Choose(Arc::new(TypeChoice {
                spec: spec.clone(),
                fallbacks: subject.fallbacks.clone(),
                refusals: round.refusals.clone(),
            }))));
        };
        if self.attempt > 0 && chosen != unsettled.fallback.as_ref().unwrap_or(own) {
            self.token = Token::Spent;
        }
        None
    }

    pub(super) fn hear_choice(&mut self, answer: Answer, subject: &Subject<'_>) {
        match answer {
            Ok(Outcome::Chosen(name)) => {
                self.unsettled.round.get_or_insert_default().chosen = Some(name);
            }
            Ok(_) => {}
            Err(error) => {
                let unsettled = &mut *self.unsettled;
                unsettled.round.take_if(|_| error.is_all_types_out());
                Failure::record(&mut unsettled.act_failure, Blocked::Create(error), subject);
            }
        }
    }

    /// Whether the first attempt waits for its type, which is stored with it.
    pub fn awaits_first_type(&self) -> bool {
        let request = self.open.as_ref().and_then(|it| it.request.as_deref());
        self.attempt == 0
            && self.unsettled.act_failure.is_none()
            && matches!(request, Some(Request::Choose(_)))
    }

    /// What the intent of this attempt says of its type. That never changes once it is stored.
    pub fn fallback_of(&self, attempt: u32, subject: &Subject<'_>) -> Option<Text> {
        let own = subject.spec.as_ref().map(|it| it.instance_type());
        let round = self.unsettled.round.as_ref();
        match round.and_then(|it| it.chosen.as_ref()) {
            Some(chosen) if attempt != self.attempt => Some(chosen).filter(|it| Some(*it) != own),
            _ => self.unsettled.fallback.as_ref(),
        }
        .cloned()
    }

    /// The spec of this attempt's create. It uses the choice up.
    pub(super) fn with_type(&mut self, spec: Shared<LaunchSpec>) -> Shared<LaunchSpec> {
        if let Some(round) = &mut self.unsettled.round {
            round.chosen = None;
        }
        match &self.unsettled.fallback {
            Some(name) => spec.with_instance_type(name).into(),
            None => spec,
        }
    }

    /// Takes the refusal of an attempt that has made nothing. Returns whether it is only a reason
    /// to choose again. What the cloud has against a fallback type never fails the Machine.
    pub(super) fn falls_back(&mut self, error: &CloudError, subject: &Subject<'_>) -> bool {
        let own = subject.spec.as_ref().map(|it| it.instance_type());
        let applies = match self.unsettled.fallback {
            Some(_) => error.is_shortage() || error.class == ErrorClass::InvalidConfig,
            None => error.is_shortage() && !subject.fallbacks.is_empty(),
        };
        let tried = self.unsettled.fallback.as_ref().or(own).cloned();
        let Some(tried) = tried.filter(|_| applies) else {
            return false;
        };
        let round = self.unsettled.round.get_or_insert_default();
        round.refusals.retain(|it| it.instance_type != tried);
        round.refusals.push(TypeRefusal {
            instance_type: tried,
            error: error.clone(),
            at: subject.now,
        });
        true
    }
}
