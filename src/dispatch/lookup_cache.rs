//! Questions whose answer is the same for many Machines: asked once, and remembered for a while.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::queue::{Entry, Queue, Ticket};
use crate::model::{Call, CloudError, LaunchSpec, Reply, Shared, Text, Time, Verb};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Question {
    Resolve(Shared<LaunchSpec>),
    Measure(Text),
}

impl Question {
    pub fn verb(&self) -> Verb {
        match self {
            Self::Resolve(_) => Verb::Resolve,
            Self::Measure(_) => Verb::Measure,
        }
    }

    pub fn call(&self) -> Call {
        match self.clone() {
            Self::Resolve(spec) => Call::Resolve(spec),
            Self::Measure(instance_type) => Call::Measure(instance_type),
        }
    }
}

#[derive(Default)]
pub struct LookupCache {
    known: HashMap<Question, (Result<Reply, CloudError>, Time)>,
    open: IndexMap<Question, Open>,
}

#[derive(Default)]
struct Open {
    asked: bool,
    waiting: Queue,
}

impl LookupCache {
    pub fn recall(&self, question: &Question, now: Time) -> Option<&Result<Reply, CloudError>> {
        let (reply, expires) = self.known.get(question)?;
        (now <= *expires).then_some(reply)
    }

    pub fn forget(&mut self, question: &Question) {
        self.known.remove(question);
    }

    pub fn wait(&mut self, question: Question, entry: Entry) {
        self.open.entry(question).or_default().waiting.push(entry);
    }

    pub fn unasked(&self, verb: Verb) -> Option<&Question> {
        let mut open = self.open.iter();
        open.find(|(question, open)| question.verb() == verb && !open.asked)
            .map(|(question, _)| question)
    }

    pub fn waiting(&self) -> impl Iterator<Item = (Verb, &Entry)> {
        let open = self.open.iter();
        open.flat_map(|(question, open)| open.waiting.entries().map(|it| (question.verb(), it)))
    }

    pub fn set_asked(&mut self, question: &Question, asked: bool) {
        if let Some(open) = self.open.get_mut(question) {
            open.asked = asked;
        }
    }

    /// Returns those who waited for this.
    pub fn learn(
        &mut self,
        question: Question,
        reply: Result<Reply, CloudError>,
        expires: Time,
        now: Time,
    ) -> Vec<Entry> {
        let waiting = self
            .open
            .shift_remove(&question)
            .map(|mut open| open.waiting.take_all().collect());
        self.known.retain(|_, (_, expires)| now <= *expires);
        self.known.insert(question, (reply, expires));
        waiting.unwrap_or_default()
    }

    pub fn queues(&self) -> impl Iterator<Item = &Queue> {
        self.open.values().map(|open| &open.waiting)
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<Entry> {
        self.open
            .values_mut()
            .find_map(|open| open.waiting.remove(ticket))
    }

    pub fn take_waiting(&mut self) -> Vec<Entry> {
        self.open
            .drain(..)
            .flat_map(|(_, mut open)| open.waiting.take_all())
            .collect()
    }
}
