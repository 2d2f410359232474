//! One Machine's VM: find it, create it, observe it, delete it.
//!
//! [`Vm`] holds evidence and no plan. `evidence` adds each answer of the cloud to it; `run` and
//! `remove` work out the next request from it afresh. So the goal may change at any moment, and a
//! restart only has to rebuild the evidence.
//!
//! ```text
//!  Unknown ─look─▶ Absent ─store intent, create─▶ Coming ─seen, started─▶ Present ⇄ Missing
//!     │              └─▶ Invalid                                             │
//!     └───────────── any state ─▶ stop ─▶ delete ─▶ look by ID, by name ─▶ Gone
//! ```

mod evidence;
mod failure;
mod groups;
mod look;
mod remove;
mod run;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use self::failure::Failure;
use super::ownership::Ownership;
use super::{Intent, Neighbours};
use crate::model::{
    Blocked, Change, Group, Holds, Instance, InstanceId, LaunchSpec, Owner, Power, Request, Scope,
    Sensitive, Shared, Tags, Text, Time, Timeouts,
};

/// What may have been sent for a Machine before this process met it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum History {
    /// No controller has held it.
    Fresh,
    /// No create is outstanding.
    Settled,
    /// Its stored attempt may have been sent. That token can be sent again.
    Attempted,
    /// Another controller may have sent a create, with no token that we could repeat. Its VM would
    /// show by this time.
    Inherited(Time),
}

/// What the Machine object says, and its surroundings.
pub struct Subject<'a> {
    pub owner: &'a Owner,
    /// From the providerID or the status.
    pub stored_id: Option<&'a InstanceId>,
    /// A Machine that has had a VM never gets another.
    pub provisioned: bool,
    pub intent: Option<&'a Intent>,
    pub scope: Result<&'a Scope, &'a Blocked>,
    pub spec: Option<&'a Shared<LaunchSpec>>,
    pub groups: &'a [Group],
    /// Whether the object is known to be current, from a write or a read of our own just now.
    pub confirmed: bool,
    pub hold: Holds,
    pub neighbours: &'a dyn Neighbours,
    pub timeouts: &'a Timeouts,
    pub now: Time,
}

pub enum Goal {
    /// Ask nothing more, and withdraw what is queued.
    Hold,
    Run {
        recipe: Result<Recipe, Blocked>,
        /// Whether all that the API wants stored before a create, the intent aside, is stored.
        may_create: bool,
        /// The tags that the VM lacks.
        repair: Tags,
    },
    /// The Machine was given up. If its VM has vanished, no load balancer is to list it.
    Deregister,
    Remove {
        stop_first: bool,
    },
}

impl Goal {
    /// What [`find`](Self::find) waits for if there is no VM. It is not for an operator to read.
    pub const NO_RECIPE: Blocked = Blocked::Missing(String::new());

    /// Look for the VM, and make none.
    pub fn find() -> Self {
        Self::Run {
            recipe: Err(Self::NO_RECIPE),
            may_create: false,
            repair: Tags::new(),
        }
    }
}

pub struct Recipe {
    pub spec: Shared<LaunchSpec>,
    pub user_data: Option<Sensitive>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    Ask(Request),
    /// Withdraw the open request. Its answer still comes.
    Revoke,
    /// Store an intent with this attempt, along with the finalizer.
    Store(u32),
    /// Read the object live; a VM is about to be stopped or deleted on its word.
    Confirm,
    Sleep(Time),
    /// Until an answer comes or the object changes.
    Idle,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Presence {
    #[default]
    Unknown,
    /// There is no VM, and there never was.
    Absent,
    /// Created, but not yet seen running.
    Coming,
    Present(Arc<Instance>),
    /// The Machine had a VM. One miss is a suspicion; a second, a refresh later, is proof.
    Missing {
        proven: bool,
    },
    /// No VM can be made from this spec, and none is on its way.
    Invalid(String),
    /// No VM is left and none can still appear.
    Gone,
}

#[derive(Debug, Default)]
pub struct Vm {
    presence: Presence,
    /// What holds the last step back, other than a failure.
    waiting: Option<Box<Blocked>>,
    open: Option<Box<Open>>,
    scope: Option<Scope>,

    /// The owner's VMs, as last seen.
    found: Vec<Arc<Instance>>,
    /// The chosen VM, kept after it has gone, as its Node may outlive it.
    last: Option<Arc<Instance>>,
    /// IDs that a sweep hinted at or left out, to be looked up directly.
    leads: Vec<InstanceId>,
    /// The ID that a create returned, until it is seen.
    expected: Option<InstanceId>,
    /// Set while the stored ID is of a VM that is not ours.
    foreign: Option<Ownership>,
    /// A stranger's VM has the name that a create would need.
    name_taken: bool,
    /// When the latest look began, and the latest by name.
    looked: Option<Time>,
    named: Option<Time>,
    /// When a VM was created, changed, or first seen as it is now.
    changed: Time,
    /// The first and the latest direct look that missed a VM which the Machine had.
    missed: Option<(Time, Time)>,

    fresh: bool,
    inherited: bool,
    /// Until when a create may still produce a VM that has not been seen.
    uncertain_until: Option<Time>,
    /// The highest attempt that was stored. A `kubectl replace` strips the annotation.
    attempt: u32,
    /// The attempts that ended in a definite failure, and in "name or token already used".
    spent: Option<u32>,
    collided: Option<u32>,
    /// A send of the current token may have made a VM.
    token_in_doubt: bool,
    created_here: bool,

    /// The account that the credentials now reach, and the one that the VM is known to be in.
    account: Option<Text>,
    home: Option<Text>,
    /// The last look found nothing, in an account that may be the wrong one.
    doubting: bool,

    removing_since: Option<Time>,
    delete_tried: bool,
    done: Vec<(InstanceId, Change, Time)>,
    look_failure: Option<Box<Failure>>,
    act_failure: Option<Box<Failure>>,
}

#[derive(Debug)]
struct Open {
    request: Request,
    removing: bool,
    revoked: bool,
}

impl Vm {
    pub fn new(history: History, timeouts: &Timeouts, now: Time) -> Self {
        Self {
            fresh: history == History::Fresh,
            inherited: matches!(history, History::Inherited(_)),
            token_in_doubt: history == History::Attempted,
            uncertain_until: match history {
                History::Fresh | History::Settled => None,
                History::Attempted => Some(now + timeouts.lag_window),
                History::Inherited(until) => Some(until),
            },
            changed: now,
            ..Self::default()
        }
    }

    pub fn advance(&mut self, goal: Goal, subject: &Subject<'_>) -> Next {
        let stored = subject.intent.map_or(0, |intent| intent.attempt);
        self.attempt = self.attempt.max(stored);
        // A hold may last for hours, so the removal then begins again, with a new look.
        if matches!(goal, Goal::Hold) && self.presence != Presence::Gone {
            self.removing_since = None;
        }
        let moved = self.scope.as_ref() != subject.scope.ok();
        if let Some(open) = &mut self.open {
            let wanted = match &goal {
                Goal::Hold => false,
                Goal::Run { recipe, .. } => {
                    !open.removing
                        && (recipe.is_ok() || !matches!(open.request, Request::Create(_)))
                }
                Goal::Deregister => matches!(
                    open.request,
                    Request::Exists(_) | Request::Check(_) | Request::Update(_, Change::Leave(_))
                ),
                Goal::Remove { .. } => open.removing,
            };
            let held = subject.hold.on_request(&open.request).is_some();
            let revoke = (moved || held || !wanted) && !open.revoked;
            open.revoked |= revoke;
            return if revoke { Next::Revoke } else { Next::Idle };
        }
        if moved {
            // New credentials deserve a try at once, and may reach another account.
            self.scope = subject.scope.ok().cloned();
            (self.named, self.account, self.doubting) = (None, None, false);
            // There the same ID may be a stranger's VM, so nothing is changed before a new look.
            self.follow_up_all(None);
            let failures = self.look_failure.iter_mut().chain(&mut self.act_failure);
            failures.for_each(|failure| failure.retry_at = subject.now);
        }
        self.waiting = None;
        let removing = matches!(goal, Goal::Remove { .. });
        let next = match goal {
            Goal::Hold => Next::Idle,
            Goal::Run {
                recipe,
                may_create,
                repair,
            } => self.run(recipe, may_create, repair, subject),
            Goal::Deregister => self.deregister(subject),
            Goal::Remove { stop_first } => self.remove(stop_first, subject),
        };
        if let Next::Ask(request) = &next {
            if let Some(held) = subject.hold.on_request(request) {
                return self.wait_for(held, Next::Idle);
            }
            self.open = Some(Box::new(Open {
                request: request.clone(),
                removing,
                revoked: false,
            }));
        }
        next
    }

    /// Withdraws the verdict `Invalid`, for an API in which no error is final.
    pub fn reconsider(&mut self) {
        if matches!(self.presence, Presence::Invalid(_)) {
            self.presence = Presence::Unknown;
            if let Some(failure) = &mut self.look_failure {
                failure.retry_at = Time::EPOCH;
            }
        }
    }

    /// How many times in a row the cloud has called the spec invalid, and when to ask again.
    pub fn refusals(&self) -> Option<(u32, Time)> {
        let failure = self.look_failure.as_ref().or(self.act_failure.as_ref())?;
        failure
            .is_invalid()
            .then_some((failure.repeats, failure.retry_at))
    }

    pub fn presence(&self) -> &Presence {
        &self.presence
    }

    /// The Machine's VM as last seen, also if it has gone since.
    pub fn instance(&self) -> Option<&Arc<Instance>> {
        self.last.as_ref()
    }

    /// All of the Machine's VMs, as last seen.
    pub fn found(&self) -> &[Arc<Instance>] {
        &self.found
    }

    /// As `found`, but with no addresses from a look before `since`: they may be other VMs' by now.
    pub fn found_since(&self, since: Time) -> Vec<Arc<Instance>> {
        let current = |vm: &Arc<Instance>| match self.looked >= Some(since) {
            true => vm.clone(),
            false => Arc::new(Instance {
                addresses: Box::default(),
                ..Instance::clone(vm)
            }),
        };
        self.found.iter().map(current).collect()
    }

    /// When the VM was last seen to change.
    pub fn changed(&self) -> Time {
        self.changed
    }

    /// The Machine's other VMs.
    pub fn duplicates(&self) -> impl Iterator<Item = &InstanceId> {
        let chosen = self.last.as_ref().map(|last| &last.id);
        self.found()
            .iter()
            .map(|each| &each.id)
            .filter(move |id| Some(*id) != chosen)
    }

    /// The account to store in an intent: where the VM is, or else where one would be made.
    pub fn account(&self) -> Option<&Text> {
        let bound = self.last.is_some() || self.may_have_created();
        self.home
            .as_ref()
            .filter(|_| bound)
            .or(self.account.as_ref())
    }

    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether the stored ID has turned out to be that of another Machine's VM.
    pub fn is_anothers(&self) -> bool {
        self.foreign == Some(Ownership::Anothers)
    }

    /// Whether a VM has been seen or hinted at, or a create may yet produce one.
    pub fn may_exist(&self) -> bool {
        let is_coming = self.uncertain_until.is_some() && !self.is_certain();
        is_coming || !self.found.is_empty() || !self.leads.is_empty()
    }

    /// When the latest look that was answered began.
    pub fn looked(&self) -> Option<Time> {
        self.looked
    }

    pub fn has_looked(&self) -> bool {
        self.looked().is_some()
    }

    pub fn is_asking(&self) -> bool {
        self.open.is_some()
    }

    /// Whether the Machine had no finalizer when this began.
    pub fn is_fresh(&self) -> bool {
        self.fresh
    }

    pub fn blocked(&self) -> Option<&Blocked> {
        let telling = self.act_failure.as_ref().filter(|it| it.is_worth_telling());
        let failure = self
            .look_failure
            .as_ref()
            .or(telling)
            .map(|failure| &failure.blocked);
        match self.waiting.as_deref() {
            Some(Blocked::LagWindow) | None => failure.or(self.waiting.as_deref()),
            // An old verdict must not take turns with the failure of each new look.
            Some(
                Blocked::Foreign(_)
                | Blocked::Disputed(_)
                | Blocked::NameTaken(_)
                | Blocked::Protected(_),
            ) if self.look_failure.is_some() => failure,
            waiting => waiting,
        }
    }

    /// Whether a look by name came late enough to have seen any VM that a create can produce.
    fn is_certain(&self) -> bool {
        self.named.is_some() && self.named >= self.uncertain_until
    }

    /// Whether a create has returned an ID that may yet show.
    fn is_expecting(&self) -> bool {
        self.expected.is_some() && self.looked < self.uncertain_until
    }

    fn may_have_created(&self) -> bool {
        self.uncertain_until.is_some()
    }

    /// Whether drover knows that no VM was ever asked for or seen.
    fn is_untouched(&self, subject: &Subject<'_>) -> bool {
        !self.may_have_created()
            && self.last.is_none()
            && self.leads.is_empty()
            && !subject.provisioned
    }

    fn done_at(&self, id: &InstanceId, change: &Change) -> Option<Time> {
        let mut done = self.done.iter();
        done.find(|(each, made, _)| each == id && made == change)
            .map(|(.., at)| *at)
    }

    /// The stored VM, or while there is none the best of those found.
    fn choose(&self, subject: &Subject<'_>) -> Option<&Arc<Instance>> {
        let with_id = |id: &InstanceId| self.found.iter().find(|each| each.id == *id);
        match subject.stored_id {
            Some(id) if !self.is_proven_missing(subject) => with_id(id),
            _ => {
                let before = self.last.as_ref().and_then(|last| with_id(&last.id));
                before.or_else(|| {
                    self.found
                        .iter()
                        .max_by_key(|each| (each.power == Power::Running, each.started))
                })
            }
        }
    }

    fn is_proven_missing(&self, subject: &Subject<'_>) -> bool {
        self.missed.is_some_and(|(first, latest)| {
            latest - first >= subject.timeouts.refresh_period / 2
                && Some(latest) >= self.uncertain_until
        })
    }
}
