//! The queues, and the choice of the next call. `routing` has the way in, and `replies` the way back.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::limiter::{Limiter, Refusal};
use super::lookup_cache::LookupCache;
use super::operations::Operations;
use super::queue::{Entry, Queue, Ticket};
use super::sweep::Sweep;
use crate::model::{
    Account, Action, Answer, Call, CloudError, Cost, ErrorClass, Instance, Origin, Outcome,
    Request, Shared, Sighting, Tags, Time, Timeouts, Verb,
};

/// Routine work gets one turn in this many while anything else waits.
const ROUTINE_HANDICAP: u64 = 10;

/// Among equals, the earlier goes first.
const VERBS: [Verb; 13] = [
    Verb::Identify,
    Verb::Delete,
    Verb::Stop,
    Verb::Leave,
    Verb::Resolve,
    Verb::Create,
    Verb::Follow,
    Verb::Find,
    Verb::Search,
    Verb::Join,
    Verb::List,
    Verb::Tag,
    Verb::Measure,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JobId(u64);

#[derive(Debug)]
pub enum Output {
    Start {
        job: JobId,
        call: Call,
        /// The action whose token is already taken. For any other the job must ask its turn.
        prepaid: Option<Action>,
        /// The requests that the call serves, and how long the oldest has waited.
        tickets: Vec<Ticket>,
        waited: Duration,
    },
    /// The job's turn has come.
    Resume(JobId),
    Answer(Ticket, Answer),
}

pub(super) struct Job {
    pub verb: Verb,
    pub call: Call,
    pub entries: Vec<Entry>,
    pub started: Time,
}

/// The state of one verb's calls.
#[derive(Default)]
pub(super) struct Lane {
    pub queue: Queue,
    last_served: u64,
    /// Throttled calls in a row. Batches shrink with it, in case their size is what is refused.
    pub throttles: u32,
}

pub(super) enum Identity {
    Unknown { due: Time, failures: u32 },
    Asked { failures: u32 },
    Known(Account),
}

/// The queues of one scope.
pub struct Dispatcher {
    pub(super) timeouts: Timeouts,
    costs: BTreeMap<Verb, Cost>,
    pub(super) identity: Identity,
    pub(super) lanes: BTreeMap<Verb, Lane>,
    pub(super) sweep: Sweep,
    pub(super) memo: LookupCache,
    pub(super) operations: Operations,
    pub(super) jobs: HashMap<JobId, Job>,
    /// Running jobs that need a token for a further call.
    turns: Vec<(JobId, Action)>,
    /// Revoked while in flight: not to be sent again.
    pub(super) revoked: HashSet<Ticket>,
    known_clusters: HashSet<Shared<Tags>>,
    started: u64,
    outputs: Vec<Output>,
}

impl Dispatcher {
    pub fn new(timeouts: Timeouts, cost: impl Fn(Verb) -> Cost) -> Self {
        Self {
            timeouts,
            costs: VERBS.into_iter().map(|verb| (verb, cost(verb))).collect(),
            identity: Identity::Unknown {
                due: Time::EPOCH,
                failures: 0,
            },
            lanes: BTreeMap::new(),
            sweep: Sweep::default(),
            memo: LookupCache::default(),
            operations: Operations::default(),
            jobs: HashMap::new(),
            turns: Vec::new(),
            revoked: HashSet::new(),
            known_clusters: HashSet::new(),
            started: 0,
            outputs: Vec::new(),
        }
    }

    pub fn account(&self) -> Option<&Account> {
        match &self.identity {
            Identity::Known(account) => Some(account),
            _ => None,
        }
    }

    /// Every ticket gets exactly one answer.
    pub fn submit(&mut self, ticket: Ticket, request: Request, now: Time) {
        self.route(Entry::new(ticket, request, now), now);
        if !self.sweep.routine.is_empty() {
            self.sweep.wanted.get_or_insert(now);
        }
    }

    /// Withdraws a request that has no answer yet. One already sent still gets its real answer.
    pub fn revoke(&mut self, ticket: Ticket) {
        let queued = self
            .lanes
            .values_mut()
            .map(|lane| &mut lane.queue)
            .chain([&mut self.sweep.routine, &mut self.sweep.urgent])
            .find_map(|queue| queue.remove(ticket));
        match queued.or_else(|| self.memo.remove(ticket)) {
            Some(_) => self.answer(ticket, Ok(Outcome::Revoked)),
            None => drop(self.revoked.insert(ticket)),
        }
    }

    pub fn ask_turn(&mut self, job: JobId, action: Action) {
        self.turns.push((job, action));
    }

    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn take_outputs(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.outputs)
    }

    /// How many requests wait for each action.
    pub fn depths(&self) -> impl Iterator<Item = (Action, usize)> {
        let lanes = self
            .lanes
            .iter()
            .map(|(verb, lane)| (*verb, lane.queue.len()));
        let all = lanes.chain([(Verb::List, self.sweep.urgent.len())]);
        all.filter_map(|(verb, depth)| Some((self.cost(verb).action?, depth)))
    }

    /// When the oldest request came that waits for anything but a routine sweep.
    pub fn oldest(&self) -> Option<Time> {
        let lanes = self.lanes.values().map(|lane| &lane.queue);
        let queues = lanes.chain(self.memo.queues()).chain([&self.sweep.urgent]);
        queues.filter_map(|queue| Some(queue.oldest()?.since)).min()
    }

    pub fn unswept_since(&self) -> Option<Time> {
        self.sweep.stale_since()
    }

    /// Starts all that the limiter allows. Returns when to call again, and the limit that holds
    /// the most urgent call back, if any.
    pub fn poll(&mut self, limiter: &mut Limiter, now: Time) -> (Option<Time>, Option<Refusal>) {
        for entry in self.sweep.bypass(self.cost(Verb::List).batch) {
            self.lane(Verb::Search).queue.push(entry);
        }
        let mut refusals = self.grant_turns(limiter, now);
        let mut wake = None;
        let mut candidates = VERBS.to_vec();
        while let Some(verb) = candidates
            .iter()
            .copied()
            .min_by_key(|verb| self.rank(*verb))
        {
            match self.due(verb) {
                Some(due) if due <= now => match limiter.begin(self.cost(verb).action, now) {
                    Ok(()) => {
                        self.start(verb, now);
                        continue;
                    }
                    Err(refusal) => refusals.push(refusal),
                },
                later => wake = Time::earliest(wake, later),
            }
            candidates.retain(|other| *other != verb);
        }
        let retry = refusals.iter().map(|refusal| refusal.until).min();
        (Time::earliest(wake, retry), refusals.first().copied())
    }

    fn grant_turns(&mut self, limiter: &mut Limiter, now: Time) -> Vec<Refusal> {
        let mut refusals = Vec::new();
        self.turns.retain(|&(job, action)| {
            let admitted = limiter.admit(action, now);
            match admitted {
                Ok(()) => self.outputs.push(Output::Resume(job)),
                Err(refusal) => refusals.push(refusal),
            }
            admitted.is_err()
        });
        refusals
    }

    /// Verbs take turns, the least recently served first.
    fn rank(&self, verb: Verb) -> u64 {
        let routine = matches!(verb, Verb::Tag | Verb::Measure)
            || (verb == Verb::List && self.sweep.urgent.is_empty());
        let last_served = self.lanes.get(&verb).map_or(0, |lane| lane.last_served);
        last_served + if routine { ROUTINE_HANDICAP } else { 0 }
    }

    fn due(&self, verb: Verb) -> Option<Time> {
        match (&self.identity, verb) {
            (Identity::Unknown { due, .. }, Verb::Identify) => self.has_work().then_some(*due),
            (Identity::Unknown { .. } | Identity::Asked { .. }, _) | (_, Verb::Identify) => None,
            (_, Verb::List) => self.sweep.due(&self.timeouts),
            (_, Verb::Follow) => self.operations.due(),
            (_, Verb::Resolve | Verb::Measure) => self.memo.unasked(verb).map(|_| Time::EPOCH),
            _ => {
                let queue = &self.lanes.get(&verb)?.queue;
                let since = queue.oldest()?.since;
                let full = queue.len() >= self.batch_size(verb);
                Some(if full {
                    since
                } else {
                    since + self.timeouts.batch_window
                })
            }
        }
    }

    fn has_work(&self) -> bool {
        VERBS.iter().any(|verb| self.memo.unasked(*verb).is_some())
            || self.sweep.due(&self.timeouts).is_some()
            || self.lanes.values().any(|lane| !lane.queue.is_empty())
    }

    fn batch_size(&self, verb: Verb) -> usize {
        let halvings = self
            .lanes
            .get(&verb)
            .map_or(0, |lane| lane.throttles / 3)
            .min(16);
        match verb {
            Verb::Create | Verb::Search => 1,
            _ => (self.cost(verb).batch >> halvings).max(1),
        }
    }

    fn start(&mut self, verb: Verb, now: Time) {
        self.started += 1;
        let (job, size) = (JobId(self.started), self.batch_size(verb));
        let lane = self.lane(verb);
        lane.last_served = job.0;
        let entries = lane.queue.take_batch(size);
        let call = self.compose(verb, &entries, now);
        self.outputs.push(Output::Start {
            job,
            call: call.clone(),
            prepaid: self.cost(verb).action,
            tickets: entries.iter().map(|entry| entry.ticket).collect(),
            waited: entries
                .first()
                .map(|entry| now - entry.since)
                .unwrap_or_default(),
        });
        self.jobs.insert(
            job,
            Job {
                verb,
                call,
                entries,
                started: now,
            },
        );
    }

    fn compose(&mut self, verb: Verb, entries: &[Entry], now: Time) -> Call {
        let mut ids: Vec<_> = entries.iter().flat_map(Entry::ids).cloned().collect();
        ids.sort();
        ids.dedup();
        if let Some(first) = entries.first() {
            return match (&first.request, first.change()) {
                (_, Some(change)) => Call::Change(change.clone(), ids),
                (Request::Create(launch), _) => Call::Create(
                    launch.clone(),
                    first
                        .resolved
                        .clone()
                        .unwrap_or_else(|| launch.spec.clone()),
                ),
                (Request::Exists(lookup), _) if verb == Verb::Search => {
                    Call::Search(lookup.owner.clone())
                }
                _ => Call::Find(ids),
            };
        }
        if let Some(question) = self.memo.unasked(verb).cloned() {
            self.memo.set_asked(&question, true);
            return question.call();
        }
        match (verb, &self.identity) {
            (_, Identity::Unknown { failures, .. }) => {
                self.identity = Identity::Asked {
                    failures: *failures,
                };
                Call::Identify
            }
            (Verb::Follow, _) => Call::Follow(self.operations.start_poll(self.batch_size(verb))),
            _ => Call::List(self.sweep.start_page(now)),
        }
    }

    pub(super) fn answer_sighting(
        &mut self,
        entry: &Entry,
        instances: Vec<Arc<Instance>>,
        as_of: Time,
    ) {
        let mut knows_cluster = false;
        if let Request::Exists(lookup) = &entry.request {
            let marks = &lookup.owner.marks;
            knows_cluster = self.known_clusters.contains(marks);
            if !knows_cluster && instances.iter().any(|instance| instance.has_marks(marks)) {
                knows_cluster = self.known_clusters.insert(marks.clone());
            }
        }
        let account = self
            .account()
            .map(|account| account.id.clone())
            .unwrap_or_default();
        self.answer(
            entry.ticket,
            Ok(Outcome::Seen(Sighting {
                instances,
                as_of,
                account,
                knows_cluster,
            })),
        );
    }

    pub(super) fn answer(&mut self, ticket: Ticket, answer: Answer) {
        self.revoked.remove(&ticket);
        self.outputs.push(Output::Answer(ticket, answer));
    }

    pub(super) fn lane(&mut self, verb: Verb) -> &mut Lane {
        self.lanes.entry(verb).or_default()
    }

    pub(super) fn cost(&self, verb: Verb) -> Cost {
        self.costs.get(&verb).copied().unwrap_or(Cost {
            action: None,
            batch: 1,
        })
    }
}

/// A failed preparation leaves no doubt about the request itself, which never went out.
pub(super) fn never_sent(mut error: CloudError) -> CloudError {
    if error.class == ErrorClass::OutcomeUnknown {
        error.class = ErrorClass::Busy;
    }
    error.origin = Origin::Preparation;
    error
}
