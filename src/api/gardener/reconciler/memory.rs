//! What the reconciler keeps between steps, and what the replies to its requests add to that.

use std::time::Duration;

use super::inputs::At;
use crate::api::gardener::machine::Machine;
use crate::api::gardener::token::{Token, TokenError};
use crate::api::{Managed, Policy, Reply, Verdicts};
use crate::lifecycle::{Drain, Drains};
use crate::model::{Backoff, Blocked, DrainPolicy, Text, Time};
use crate::node::Pacing;

#[derive(Default)]
pub struct Memory {
    pub token: Option<Token>,
    /// The one request to an API server that a Machine may have open.
    pub open: Option<Purpose>,
    /// A hash of the last write.
    pub written: Option<u64>,
    pub failure: Option<Box<Failure>>,
    pub verdicts: Verdicts,
    pub draining: Option<Box<Draining>>,
    /// The watch has shown a Node of its name since the Machine was deleted.
    pub saw_node: bool,
    /// It or its Node has been seen with the annotation for preservation.
    pub saw_preserve: bool,
    had_finalizer: bool,
    /// When someone was found to have taken the finalizer off.
    stripped: Option<Time>,
    /// The log has said that the Machine is left alone.
    pub noted: bool,
}

#[derive(Clone, Copy)]
pub enum Purpose {
    Token,
    Write,
    Drain,
}

/// Of the latest request, and `count` in a row.
pub struct Failure {
    error: RequestError,
    count: u32,
    pub retry_at: Time,
}

#[derive(Debug, thiserror::Error)]
enum RequestError {
    #[error("cannot store its bootstrap token: {0}")]
    Token(#[from] TokenError),
    #[error("cannot delete the Node's VolumeAttachments: {0}")]
    Detach(String),
    #[error("a write for its Node was refused: {0}")]
    Write(String),
}

#[derive(Default)]
pub struct Draining {
    pub drains: Drains,
    /// When the drain of a Machine that stays was asked for. `None` for a deletion's.
    pub asked: Option<Time>,
    /// The VM is to go although the Nodes cannot be read.
    pub is_overruled: bool,
    pub pacing: Pacing,
    pub detach: Detach,
}

/// The deletion of VolumeAttachments that follows a forced drain.
#[derive(Default)]
pub enum Detach {
    /// This process has forced none. The stored stage may still ask for it.
    #[default]
    AsStored,
    /// For the Node of this name.
    Due(Text),
    Done,
}

impl Memory {
    /// Returns since when the Machine has lacked a finalizer that it had.
    pub fn mind_finalizer(&mut self, machine: &Machine, now: Time) -> Option<Time> {
        self.had_finalizer |= machine.has_finalizer();
        let had_one = machine.intent.is_some() || (self.had_finalizer && machine.is_provisioned());
        let is_stripped = had_one && !machine.has_finalizer();
        self.stripped = is_stripped.then(|| self.stripped.unwrap_or(now));
        self.stripped
    }

    pub fn hear<W>(&mut self, reply: Reply, at: &At<'_, W>) {
        let (meta, count) = (&at.machine.meta, self.failures().saturating_add(1));
        let outcome = match (self.open.take(), &mut self.token, reply) {
            (Some(Purpose::Token), Some(token), reply) => {
                token.hear(reply, meta).map_err(Into::into)
            }
            (Some(Purpose::Drain), _, reply) => self.draining().hear(reply, at.policy, at.now),
            (_, _, Reply::Failed(reason)) => Err(RequestError::Write(reason)),
            _ => Ok(()),
        };
        self.failure = outcome.err().map(|error| {
            self.written = None;
            Box::new(Failure {
                error,
                count,
                retry_at: at.now + at.policy.timeouts.retry.spread(count, &meta.uid),
            })
        });
    }

    pub fn draining(&mut self) -> &mut Draining {
        self.draining.get_or_insert_default()
    }

    pub fn failures(&self) -> u32 {
        self.failure.as_ref().map_or(0, |failure| failure.count)
    }

    pub fn error(&self) -> Option<String> {
        Some(self.failure.as_ref()?.error.to_string())
    }

    /// One failure may be a lost packet, and is not worth an error on the Worker.
    pub fn repeated_error(&self) -> Option<String> {
        self.error().filter(|_| self.failures() > 1)
    }

    /// The latest request's failure, as an obstacle to a drain or a deletion.
    pub fn obstacle(&self) -> Option<Blocked> {
        Some(Drain::blocked_by(self.error()?, self.failures()))
    }
}

impl Draining {
    fn hear(&mut self, reply: Reply, policy: &Policy, now: Time) -> Result<(), RequestError> {
        match reply {
            Reply::Drained(report, state, pacing) => {
                let policy = drain_policy(pacing.pace.forced, policy);
                if let Some(drain) = &mut self.drains.current {
                    drain.hear(report, state, &policy, now);
                }
                self.pacing = pacing;
            }
            Reply::Failed(reason) => return Err(RequestError::Detach(reason)),
            _ => self.detach = Detach::Done,
        }
        Ok(())
    }
}

/// A forced drain is one pass, whatever comes of it.
pub fn drain_policy(forced: bool, policy: &Policy) -> DrainPolicy {
    let Backoff { min, max } = policy.drain.retry;
    let max = max.min(policy.gardener.evict_retry_period);
    DrainPolicy {
        deadline: forced.then_some(Duration::ZERO),
        volume_wait: Some(policy.gardener.pv_detach_timeout),
        max_concurrent: None,
        retry: Backoff { min, max },
    }
}
