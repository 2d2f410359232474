//! The queues, and the choice of the next call. `routing` has the way in, and `replies` the way back.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;

use super::limiter::{Limiter, Refusal};
use super::lookup_cache::LookupCache;
use super::operations::Operations;
use super::queue::{Entry, Queue, Ticket};
use super::shortages::Shortages;
use super::sweep::Sweep;
use super::urgency::Urgency;
use crate::model::{
    Account, Action, Answer, Call, Cost, HashMap, HashSet, Request, Shared, Tags, Text, Time,
    Timeouts, Verb,
};

/// Routine work gets one turn in this many while anything else waits.
const ROUTINE_HANDICAP: u64 = 10;

/// Where a call takes more VMs than this, and a crowd has come within one batch window, more are
/// likely to follow. So the batch stays open for several windows.
const LARGE_BATCH: usize = 100;
const CROWD: usize = 5;
const CROWD_WINDOWS: u32 = 4;

/// Among equals, the earlier goes first.
const VERBS: [Verb; 17] = [
    Verb::Identify,
    Verb::Delete,
    Verb::Stop,
    Verb::Leave,
    Verb::Resolve,
    Verb::Allocate,
    Verb::Create,
    Verb::Follow,
    Verb::Find,
    Verb::Search,
    Verb::Name,
    Verb::Initialize,
    Verb::Join,
    Verb::Release,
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
        /// The action whose token is already taken. For any other the job must ask.
        prepaid: Option<Action>,
        /// The requests that the call serves, and how long the oldest has waited.
        tickets: Vec<Ticket>,
        waited: Duration,
    },
    /// The job may make its next call.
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
    /// Running jobs that need a token for a further call.
    paused: Vec<(JobId, Action)>,
    last_turn: u64,
    pub in_flight: usize,
    /// Throttled calls in a row. Batches shrink with it, in case their size is what is refused.
    pub throttles: u32,
    /// Failed calls in a row and the end of their back-off, for `Identify` and `List`.
    pub failures: u32,
    pub not_before: Time,
}

/// The queues of one scope.
#[derive(Default)]
pub struct Dispatcher {
    pub(super) timeouts: Timeouts,
    costs: BTreeMap<Verb, Cost>,
    /// Until it is known, `Identify` is the only call.
    pub(super) account: Option<Account>,
    /// The credentials name the region, so another region is as good as another account.
    pub(super) has_no_location: bool,
    pub(super) lanes: BTreeMap<Verb, Lane>,
    pub(super) sweep: Sweep,
    pub(super) lookups: LookupCache,
    pub(super) operations: Operations,
    pub(super) shortages: Shortages,
    pub(super) urgency: Urgency,
    pub(super) jobs: HashMap<JobId, Job>,
    /// Revoked while in flight: not to be sent again.
    pub(super) revoked: HashSet<Ticket>,
    /// The marks of the clusters of which a VM was seen.
    pub(super) known_clusters: HashSet<Shared<Tags>>,
    /// The UID of the Machine that a look last found to have no VM, and when.
    pub(super) last_miss: Option<(Text, Time)>,
    /// The VMs of refused calls, which the limiter is still to hear of.
    pub(super) uncounted: Vec<(Verb, usize)>,
    /// How many jobs were started or resumed.
    turns: u64,
    outputs: Vec<Output>,
}

impl Dispatcher {
    pub fn new(timeouts: Timeouts, has_no_location: bool, cost: impl Fn(Verb) -> Cost) -> Self {
        Self {
            timeouts,
            has_no_location,
            costs: VERBS.into_iter().map(|verb| (verb, cost(verb))).collect(),
            ..Self::default()
        }
    }

    pub fn account(&self) -> Option<&Account> {
        self.account.as_ref()
    }

    /// Says that a rollout waits for a request of this scope.
    pub fn expedite(&mut self, now: Time) {
        self.urgency.ask(now);
    }

    /// Asks for the token of a running job's further call. [`Output::Resume`] grants it.
    pub fn ask_turn(&mut self, job: JobId, action: Action) {
        if let Some(verb) = self.jobs.get(&job).map(|it| it.verb) {
            self.lane(verb).paused.push((job, action));
        }
    }

    /// Whether it is a create that one of its Machines no longer wants.
    pub fn is_withdrawn(&self, job: JobId) -> bool {
        let creates = self.jobs.get(&job).filter(|it| it.verb == Verb::Create);
        let mut entries = creates.into_iter().flat_map(|it| &it.entries);
        entries.any(|entry| self.revoked.contains(&entry.ticket))
    }

    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn take_outputs(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.outputs)
    }

    /// How many requests wait for each action.
    pub fn depths(&self) -> impl Iterator<Item = (Action, usize)> {
        let lanes = self.lanes.iter().map(|(verb, lane)| (*verb, &lane.queue));
        let all = lanes.chain([(Verb::List, &self.sweep.urgent)]);
        // Where a VM is several resources, no one call makes or deletes it.
        let label = |verb| match verb {
            Verb::Create => self.action(verb).or(Some("create")),
            Verb::Delete => self.action(verb).or(Some("delete")),
            _ => self.action(verb),
        };
        all.filter_map(move |(verb, queue)| Some((label(verb)?, queue.len())))
    }

    /// When the oldest request came that waits for anything but a routine sweep.
    pub fn oldest(&self) -> Option<Time> {
        let lanes = self.lanes.values().map(|lane| &lane.queue);
        let lookups = self.lookups.open.values().map(|open| &open.waiting);
        let queues = lanes.chain(lookups).chain([&self.sweep.urgent]);
        queues.filter_map(Queue::since).min()
    }

    pub fn unswept_since(&self) -> Option<Time> {
        self.sweep.stale_since()
    }

    /// Starts all that the limiter allows. Returns when to call again, and the limit that holds
    /// the most urgent call back, if any.
    pub fn poll(&mut self, limiter: &mut Limiter, now: Time) -> (Option<Time>, Option<Refusal>) {
        self.answer_routine(now);
        for entry in self.sweep.bypass(self.most(Verb::List)) {
            self.lane(Verb::Search).queue.push(entry);
        }
        for (verb, vms) in std::mem::take(&mut self.uncounted) {
            limiter.give_back(self.action(verb), vms);
        }
        let mut refusals = Vec::new();
        let mut wake = self.sweep.routine.has_ended().then_some(now);
        let mut candidates = VERBS.to_vec();
        while let Some(&verb) = candidates.iter().min_by_key(|verb| self.rank(**verb)) {
            let refused = refusals.len();
            if self.try_resume(verb, limiter, now, &mut refusals) {
                continue;
            }
            match self.due(verb, now) {
                Some(due) if due <= now => match self.try_start(verb, limiter, now) {
                    Ok(()) => continue,
                    Err(refusal) => refusals.push(refusal),
                },
                later => wake = Time::earliest(wake, later),
            }
            if refusals.len() > refused {
                self.urgency.held_back(verb, now);
            }
            candidates.retain(|other| *other != verb);
        }
        let retry = refusals.iter().map(|refusal| refusal.until).min();
        (Time::earliest(wake, retry), refusals.first().copied())
    }

    /// The least recently served verb goes first. A job's further calls take their verb's turns,
    /// or a stream of them would leave the other verbs none.
    fn rank(&self, verb: Verb) -> u64 {
        let routine = matches!(verb, Verb::Tag | Verb::Measure)
            || (verb == Verb::List && self.sweep.urgent.is_empty());
        let last_turn = self.lanes.get(&verb).map_or(0, |lane| lane.last_turn);
        last_turn + if routine { ROUTINE_HANDICAP } else { 0 }
    }

    fn due(&self, verb: Verb, now: Time) -> Option<Time> {
        let lane = self.lanes.get(&verb);
        let window = (self.urgency).shorten(self.timeouts.batch_window, verb, now);
        let (in_flight, from) = lane.map_or((0, Time::EPOCH), |it| (it.in_flight, it.not_before));
        match verb {
            _ if self.account.is_none() != (verb == Verb::Identify) => None,
            // Such a job pays for no call at its start. More would only hold slots, and could no
            // longer be withdrawn.
            _ if self.action(verb).is_none() && lane.is_some_and(|it| !it.paused.is_empty()) => {
                None
            }
            // Each of these calls goes on from the reply to the last.
            Verb::Identify | Verb::List | Verb::Follow if in_flight > 0 => None,
            Verb::Identify => self.has_work().then_some(from),
            Verb::List => Some(self.sweep.due(&self.timeouts, window)?.max(from)),
            Verb::Follow => self.operations.next_poll,
            Verb::Resolve | Verb::Measure => self.lookups.is_due(verb).then_some(Time::EPOCH),
            _ if lane?.queue.len() >= self.batch_size(verb) => lane?.queue.since(),
            _ if self.takes_crowds(verb) && lane?.queue.len() >= CROWD => {
                Some(lane?.queue.since()? + window * CROWD_WINDOWS)
            }
            _ => Some(lane?.queue.since()? + window),
        }
    }

    fn takes_crowds(&self, verb: Verb) -> bool {
        self.action(verb).is_some() && self.most(verb) > LARGE_BATCH
    }

    fn has_work(&self) -> bool {
        VERBS.iter().any(|verb| self.lookups.is_due(*verb))
            || self.sweep.due(&self.timeouts, Duration::ZERO).is_some()
            || self.lanes.values().any(|lane| !lane.queue.is_empty())
    }

    fn batch_size(&self, verb: Verb) -> usize {
        let halvings = self.lanes.get(&verb).map_or(0, |lane| lane.throttles / 3);
        let first = self
            .lanes
            .get(&verb)
            .and_then(|lane| lane.queue.entries().next());
        match first.and_then(Entry::launch) {
            Some(launch) if !launch.is_batchable => 1,
            _ => (self.most(verb) >> halvings.min(16)).max(1),
        }
    }

    /// Lets the first of a verb's running jobs go on that the limiter has a token for.
    fn try_resume(
        &mut self,
        verb: Verb,
        limiter: &mut Limiter,
        now: Time,
        refusals: &mut Vec<Refusal>,
    ) -> bool {
        let Some(lane) = self.lanes.get_mut(&verb) else {
            return false;
        };
        let admitted = lane.paused.iter().position(|(_, action)| {
            let admitted = limiter.admit(action, now);
            admitted.map_err(|it| refusals.push(it)).is_ok()
        });
        if let Some((job, _)) = admitted.map(|position| lane.paused.remove(position)) {
            self.take_turn(verb);
            self.outputs.push(Output::Resume(job));
        }
        admitted.is_some()
    }

    fn take_turn(&mut self, verb: Verb) {
        self.turns += 1;
        self.lane(verb).last_turn = self.turns;
    }

    fn try_start(&mut self, verb: Verb, limiter: &mut Limiter, now: Time) -> Result<(), Refusal> {
        let (action, mut size) = (self.action(verb), self.batch_size(verb));
        let queued = self.lane(verb).queue.len();
        if let Some(room) = limiter.room(action, size.min(queued), now)? {
            size = room;
        }
        limiter.begin(action, self.lane(verb).in_flight, now)?;
        let entries = self.start(verb, size, now);
        limiter.carry(action, entries, now);
        Ok(())
    }

    /// Returns how many requests the call serves.
    fn start(&mut self, verb: Verb, size: usize, now: Time) -> usize {
        self.take_turn(verb);
        let job = JobId(self.turns);
        let lane = self.lane(verb);
        lane.in_flight += 1;
        let waited = now - lane.queue.since().unwrap_or(now);
        let entries = lane.queue.take_batch(size);
        let call = match verb {
            Verb::Identify => Some(Call::Identify),
            Verb::List => Some(Call::List(self.sweep.start_page(now))),
            Verb::Follow => Some(Call::Follow(self.operations.next_batch(size))),
            Verb::Resolve | Verb::Measure => self.lookups.start(verb),
            _ => batch_call(verb, &entries),
        };
        // A verb is due only when it has something to send.
        let Some(call) = call else { return 0 };
        let served = entries.len();
        self.outputs.push(Output::Start {
            job,
            call: call.clone(),
            prepaid: self.action(verb),
            tickets: entries.iter().map(|entry| entry.ticket).collect(),
            waited,
        });
        let started = Job {
            verb,
            call,
            entries,
            started: now,
        };
        self.jobs.insert(job, started);
        served
    }

    pub(super) fn answer(&mut self, entry: &Entry, answer: Answer) {
        self.answer_ticket(entry.ticket, answer);
    }

    pub(super) fn answer_ticket(&mut self, ticket: Ticket, answer: Answer) {
        self.revoked.remove(&ticket);
        self.outputs.push(Output::Answer(ticket, answer));
    }

    pub(super) fn lane(&mut self, verb: Verb) -> &mut Lane {
        self.lanes.entry(verb).or_default()
    }

    pub(super) fn action(&self, verb: Verb) -> Option<Action> {
        self.costs.get(&verb)?.action
    }

    /// How many VMs or operations the cloud takes in one call.
    pub(super) fn most(&self, verb: Verb) -> usize {
        self.costs.get(&verb).map_or(1, |cost| cost.batch)
    }
}

/// The call that serves these requests, if there are any.
fn batch_call(verb: Verb, entries: &[Entry]) -> Option<Call> {
    let (first, ids) = (entries.first()?, entries.iter().flat_map(Entry::ids));
    let ids = ids.sorted().dedup().cloned().collect();
    Some(match (&first.request, first.change()) {
        (_, Some(change)) => Call::Change(change.clone(), ids),
        (Request::Create(launch), _) => {
            let spec = first.resolved.as_ref().unwrap_or(&launch.spec);
            let all = entries.iter().filter_map(Entry::launch).cloned();
            match entries.len() {
                1 => Call::Create(launch.clone(), spec.clone()),
                _ => Call::CreateBatch(all.collect(), spec.clone()),
            }
        }
        _ if verb == Verb::Search => {
            let owner = |entry: &Entry| match &entry.request {
                Request::Exists(lookup) => Some(lookup.owner.clone()),
                _ => None,
            };
            Call::Search(entries.iter().filter_map(owner).collect())
        }
        _ => Call::Find(ids),
    })
}
