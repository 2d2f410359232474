//! What the stand-in for a drover process holds in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;

use super::store::{Kind, Objects, Replied, Stored};
use super::truth::Meter;
use crate::api::{Suspicion, Terms};
use crate::dispatch::{Dispatcher, JobId, Limiter, Ticket};
use crate::fleet::brake_decisions::BrakeDecisions;
use crate::model::{Account, Blocked, Call, ObjectKey, Scope, Text, Time};
use crate::node::{Claim, Links};

pub type Topic = (Kind, ObjectKey);

#[derive(Default)]
pub struct Process<F> {
    /// Empty while the process is down.
    pub watches: BTreeMap<Kind, Watch>,
    /// When each live read began, and its reply.
    pub live: BTreeMap<Topic, (Time, Option<Replied>)>,
    pub actors: BTreeMap<Text, Actor<F>>,
    pub lines: Vec<Line>,
    pub limiters: IndexMap<Account, (Limiter, Meter)>,
    pub links: Option<Links>,
    pub writing_nodes: BTreeSet<Text>,
    pub consents: BrakeDecisions,
    /// The brake's ledgers, by namespace. They stand for ConfigMaps, and so outlive a crash.
    pub ledgers: BTreeMap<Text, String>,
}

#[derive(Default)]
pub struct Watch {
    pub objects: Objects,
    pub synced: bool,
    /// Names the connection. There is none during a stall.
    pub stream: Option<u64>,
    /// When the latest event arrives. None overtakes another.
    pub busy_until: Time,
}

/// One actor. What is sent to it never reaches a later one of the same Machine.
#[derive(Clone, PartialEq)]
pub struct Address {
    pub name: Text,
    pub uid: Text,
    pub serial: u64,
}

pub struct Actor<F> {
    pub address: Address,
    pub copy: Rc<Stored>,
    pub reconciler: F,
    pub timer: Option<Time>,
    pub requesting: bool,
    /// The copy's version when the latest request was sent.
    pub asked_at: u64,
    /// The copy is known to be out of date.
    pub stale: bool,
    /// False after a panic, until a live read.
    pub begun: bool,
    pub confirmed_until: Time,
    pub failures: u32,
    pub retry_at: Time,
    pub receipt: Option<Receipt>,
    pub claim: Option<Arc<Claim>>,
    pub suspicion: (Suspicion, Terms),
    pub topics: Vec<Topic>,
    pub blocked: Option<Blocked>,
}

/// One scope's calls.
pub struct Line {
    pub scope: Scope,
    pub dispatcher: Dispatcher,
    pub account: Account,
    pub askers: BTreeMap<Ticket, Address>,
    pub awaiting_turn: Vec<Job>,
    pub timer: Option<Time>,
}

pub struct Job {
    pub id: JobId,
    pub call: Call,
    /// The names of the Machines that it serves.
    pub machines: Vec<Text>,
}

/// A line's place in its process, and a request on it.
pub type Receipt = (usize, Ticket);
