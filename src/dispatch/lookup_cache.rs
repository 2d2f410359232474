//! Questions whose answer is the same for many Machines: asked once, and cached for a while.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::queue::{Entry, Queue};
use crate::model::{Call, CloudResult, LaunchSpec, Reply, Shared, Text, Time, Verb};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Question {
    Resolve(Shared<LaunchSpec>),
    Measure(Text),
}

impl Question {
    fn verb(&self) -> Verb {
        match self {
            Self::Resolve(_) => Verb::Resolve,
            Self::Measure(_) => Verb::Measure,
        }
    }
}

type Replied = CloudResult<Reply>;

#[derive(Default)]
pub struct LookupCache {
    /// Each with its expiry.
    known: HashMap<Question, (Replied, Time)>,
    open: IndexMap<Question, Open>,
}

#[derive(Default)]
struct Open {
    asked: bool,
    waiting: Queue,
}

impl LookupCache {
    pub fn get(&self, question: &Question, now: Time) -> Option<&Replied> {
        let (reply, expires) = self.known.get(question)?;
        (now <= *expires).then_some(reply)
    }

    /// Returns those who waited for this.
    pub fn insert(&mut self, key: Question, reply: Replied, expires: Time, now: Time) -> Queue {
        let open = self.open.shift_remove(&key).unwrap_or_default();
        self.known.retain(|_, (_, expires)| now <= *expires);
        self.known.insert(key, (reply, expires));
        open.waiting
    }

    pub fn forget(&mut self, question: &Question) {
        self.known.remove(question);
    }

    pub fn wait(&mut self, question: Question, entry: Entry) {
        self.open.entry(question).or_default().waiting.push(entry);
    }

    pub fn has_unasked(&self, verb: Verb) -> bool {
        (self.open.iter()).any(|(question, open)| question.verb() == verb && !open.asked)
    }

    /// The call for the oldest question of this kind that is not in flight.
    pub fn ask(&mut self, verb: Verb) -> Option<Call> {
        let mut all = self.open.iter_mut();
        let (question, open) = all.find(|(it, open)| it.verb() == verb && !open.asked)?;
        open.asked = true;
        Some(match question.clone() {
            Question::Resolve(spec) => Call::Resolve(spec),
            Question::Measure(instance_type) => Call::Measure(instance_type),
        })
    }

    pub fn ask_again(&mut self, question: Question) {
        self.open.entry(question).and_modify(|it| it.asked = false);
    }

    pub fn close_all(&mut self) {
        self.open.clear();
    }

    pub fn queues(&self) -> impl Iterator<Item = (Verb, &Queue)> {
        self.open.iter().map(|(key, it)| (key.verb(), &it.waiting))
    }

    pub fn queues_mut(&mut self) -> impl Iterator<Item = &mut Queue> {
        self.open.values_mut().map(|open| &mut open.waiting)
    }
}
