//! The workloads of `benches/`, which cannot reach the crate's private parts itself.

mod engine;

use std::time::Duration;

pub use self::engine::SettledFleet;
use super::clouds::settled::id;
pub use super::clouds::settled::machine_json;
use crate::api::openshift::machine::Machine;
use crate::dispatch::{Dispatcher, Limiter, Output, Ticket};
use crate::model::{
    Account, Call, Cost, Limits, Object, RateLimit, Reply, Request, Time, Timeouts,
};

/// What every watch event and write reply costs. Returns whether the Machine is drover's.
pub fn project_machine(json: &str) -> bool {
    Machine::parse(json).is_ok_and(|machine| machine.provider.is_some())
}

/// Queues, batches, limits and answers this many deletes. Returns how many were answered.
pub fn dispatch_deletes(count: usize) -> usize {
    let mut now = Time::EPOCH + Duration::from_secs(1);
    let limits = Limits {
        overall: RateLimit {
            per_second: 1000.0,
            burst: 1,
        },
        ..Limits::default()
    };
    let mut limiter = Limiter::new(&limits, now);
    let mut dispatcher = Dispatcher::new(Timeouts::default(), false, |_| Cost {
        action: Some("Any"),
        batch: 100,
    });
    for (ticket, n) in (0..).zip(0..count) {
        dispatcher.submit(Ticket(ticket), Request::Delete(id(n).into()), now);
    }
    let mut answered = 0;
    loop {
        let (wake, _) = dispatcher.poll(&mut limiter, now);
        let outputs = dispatcher.take_outputs();
        match wake {
            None if outputs.is_empty() => return answered,
            wake => now = wake.unwrap_or(now),
        }
        for output in outputs {
            let Output::Start { job, call, .. } = output else {
                answered += 1;
                continue;
            };
            let reply = match call {
                Call::Identify => Reply::Account(Account {
                    id: "bench".into(),
                    region: "bench".into(),
                }),
                _ => Reply::Changed {
                    refused: Vec::new(),
                },
            };
            limiter.end();
            dispatcher.finish(job, Ok(reply), now);
        }
    }
}
