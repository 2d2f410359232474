//! Calls whose reply is the same for many Machines: made once, and cached for a while.

use indexmap::IndexMap;

use super::queue::{Entry, Queue};
use crate::model::{Call, CloudResult, HashMap, Reply, Time, Verb};

#[derive(Default)]
pub struct LookupCache {
    /// Each with its expiry.
    pub known: HashMap<Call, (CloudResult<Reply>, Time)>,
    /// Those that requests wait for, oldest first.
    pub open: IndexMap<Call, Open>,
}

pub struct Open {
    pub verb: Verb,
    pub in_flight: bool,
    pub waiting: Queue,
}

impl LookupCache {
    pub fn get(&self, call: &Call, now: Time) -> Option<CloudResult<Reply>> {
        let (reply, expires) = self.known.get(call)?;
        (now <= *expires).then(|| reply.clone())
    }

    pub fn wait(&mut self, verb: Verb, call: Call, entry: Entry) {
        let open = self.open.entry(call).or_insert(Open {
            verb,
            in_flight: false,
            waiting: Queue::default(),
        });
        open.waiting.push(entry);
    }

    pub fn is_due(&self, verb: Verb) -> bool {
        (self.open.values()).any(|it| it.verb == verb && !it.in_flight)
    }

    pub fn start(&mut self, verb: Verb) -> Option<Call> {
        let mut all = self.open.iter_mut();
        let (call, open) = all.find(|(_, it)| it.verb == verb && !it.in_flight)?;
        open.in_flight = true;
        Some(call.clone())
    }

    /// Returns those who waited for this reply. A throttled call is due again instead.
    pub fn finish(&mut self, call: Call, reply: CloudResult<Reply>, expires: Time) -> Queue {
        if reply.as_ref().is_err_and(|error| error.is_throttled()) {
            self.open.entry(call).and_modify(|it| it.in_flight = false);
            return Queue::default();
        }
        let open = self.open.shift_remove(&call);
        self.known.insert(call, (reply, expires));
        open.map(|it| it.waiting).unwrap_or_default()
    }

    pub fn drop_expired(&mut self, now: Time) {
        self.known.retain(|_, (_, expires)| now <= *expires);
    }
}
