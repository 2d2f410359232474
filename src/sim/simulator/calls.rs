//! The calls that a simulated cloud has received, and how each ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

/// An error reply.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub status: u16,
    pub code: String,
    pub message: String,
    pub retry_after: Option<Duration>,
    /// Whether it counts as a throttled call.
    pub throttled: bool,
}

impl Refusal {
    pub fn new(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self {
            status,
            code: code.into(),
            message: message.into(),
            retry_after: None,
            throttled: false,
        }
    }

    pub fn throttling(status: u16, code: &str) -> Self {
        Self {
            throttled: true,
            ..Self::new(status, code, "Too many requests.")
        }
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    pub action: String,
    /// Empty if the caller was not recognised.
    pub account: String,
    pub region: String,
    /// The ID of the key that it came with.
    pub key: String,
    /// In the cloud's own shape.
    pub parameters: Arc<Value>,
    /// How many VMs it is about, where a limit counts them.
    pub vms: usize,
    pub at: Instant,
    pub outcome: Outcome,
}

impl Call {
    pub fn new(action: &str, account: &str, region: &str, parameters: Arc<Value>) -> Self {
        Self {
            action: action.into(),
            account: account.into(),
            region: region.into(),
            key: String::new(),
            parameters,
            vms: 0,
            at: Instant::now(),
            outcome: Outcome::InFlight,
        }
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name)?.as_str()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    InFlight,
    Answered,
    Throttled,
    /// With this code.
    Refused(String),
    Dropped,
}

impl Outcome {
    pub(super) fn of<T>(answer: &Option<Result<T, Refusal>>) -> Self {
        match answer {
            Some(Ok(_)) => Self::Answered,
            Some(Err(refusal)) if refusal.throttled => Self::Throttled,
            Some(Err(refusal)) => Self::Refused(refusal.code.clone()),
            None => Self::Dropped,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub calls: usize,
    /// Those of `calls` that were throttled.
    pub throttled: usize,
}

type Listener = Box<dyn Fn(&str, &Outcome) + Send>;

#[derive(Default)]
pub(super) struct Record {
    pub log: Vec<Call>,
    pub counts: BTreeMap<String, Count>,
    pub faults_met: u64,
    pub listener: Option<Listener>,
}

/// Names a call that is in flight.
pub(super) struct Ticket {
    action: String,
    position: Option<usize>,
}

impl Record {
    pub fn open(&mut self, call: Call, logged: bool) -> Ticket {
        self.counts.entry(call.action.clone()).or_default().calls += 1;
        let ticket = Ticket {
            action: call.action.clone(),
            position: logged.then_some(self.log.len()),
        };
        self.log.extend(logged.then_some(call));
        ticket
    }

    pub fn close(&mut self, ticket: Ticket, outcome: Outcome) {
        self.listener
            .iter()
            .for_each(|it| it(&ticket.action, &outcome));
        if outcome == Outcome::Throttled {
            self.counts.entry(ticket.action).or_default().throttled += 1;
        }
        if let Some(call) = ticket
            .position
            .and_then(|position| self.log.get_mut(position))
        {
            call.outcome = outcome;
        }
    }
}
