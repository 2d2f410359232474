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
mod fallback;
mod goal;
mod host;
mod look;
mod parts;
mod remove;
mod resend;
mod run;
mod setup;
mod states;
#[cfg(test)]
mod tests;
mod unsettled;

use std::sync::Arc;

use thin_vec::ThinVec;

pub use self::goal::*;
use self::states::{CurrentAccount, Outstanding, Token};
use self::unsettled::Unsettled;
use super::ownership::Ownership;
use super::{History, Subject};
use crate::model::{
    Blocked, Change, Few, Instance, InstanceId, Power, Request, Scope, Shared, Text, Time,
    Timeouts, Verb,
};

#[derive(Debug, Default)]
pub struct Vm {
    presence: Presence,
    open: Option<Open>,
    scope: Option<Shared<Scope>>,

    /// The owner's VMs, as last seen.
    pub(super) found: Few<Arc<Instance>>,
    /// The chosen VM, kept after it has gone, as its Node may outlive it.
    last: Option<Arc<Instance>>,
    /// Set while the stored ID is of a VM that is not ours.
    foreign: Option<Ownership>,
    /// A stranger's VM has the name that a create would need.
    name_taken: bool,
    /// When the latest look began, and the latest by name.
    looked: Option<Time>,
    named: Option<Time>,
    /// When a VM was created, changed, or first seen as it is now.
    changed: Time,

    /// The Machine had no finalizer when this began.
    fresh: bool,
    /// The highest attempt that was stored. A `kubectl replace` strips the annotation.
    pub(super) attempt: u32,
    /// As in the intent of that attempt.
    zone: Option<Text>,
    /// Other Machines were being created at the last look, so the next attempt is batchable.
    is_crowded: bool,
    /// As the last look said.
    is_urgent: bool,
    token: Token,
    /// This process has asked for a create.
    has_sent: bool,
    /// This process has heard a create succeed.
    created_here: bool,

    current: CurrentAccount,
    /// The account that the VM is known to be in.
    home: Option<Text>,

    delete_tried: bool,
    done: ThinVec<(InstanceId, Change, Time)>,
    unsettled: Unsettled,
}

#[derive(Debug)]
struct Open {
    /// `None` for a routine sweep, which a whole fleet waits for, and which is easily said again.
    request: Option<Box<Request>>,
    removing: bool,
    revoked: bool,
}

impl Vm {
    pub fn new(history: History, timeouts: &Timeouts, now: Time) -> Self {
        let (token, outstanding) = match history {
            History::Fresh | History::Settled => (Token::Clear, Outstanding::None),
            History::Attempted => (Token::InDoubt, Outstanding::Sent(now + timeouts.lag_window)),
            History::Inherited(until) => (Token::Clear, Outstanding::Inherited(until)),
        };
        let mut vm = Self {
            fresh: history == History::Fresh,
            token,
            changed: now,
            ..Self::default()
        };
        vm.unsettled.outstanding = outstanding;
        vm
    }

    pub fn advance(&mut self, goal: Goal, subject: &Subject<'_>) -> Next {
        if subject.stored_attempt() > self.attempt {
            (self.attempt, self.token) = (subject.stored_attempt(), self.token.next());
            self.zone = subject.intent.and_then(|it| it.zone.clone());
            let fallback = subject.intent.and_then(|it| it.instance_type.clone());
            if fallback != self.unsettled.fallback {
                self.unsettled.fallback = fallback;
            }
        }
        // A hold may last for hours, so the removal then begins again, with a new look.
        if matches!(goal, Goal::Hold) && self.presence != Presence::Gone {
            self.unsettled.removing_since = None;
        }
        let moved = self.scope.as_deref() != subject.scope.as_ref().ok();
        if let Some(open) = &mut self.open {
            let request = open.request.as_deref();
            let wanted = match (&goal, request) {
                (Goal::Hold, _) => false,
                (
                    Goal::Run(plan),
                    Some(Request::Create(_) | Request::Update(_, Change::Allocate(_))),
                ) => plan.launch_args.is_ok(),
                (Goal::Run(_), _) => !open.removing,
                (Goal::Deregister, _) => matches!(
                    request,
                    None | Some(
                        Request::Exists(_)
                            | Request::Check(_)
                            | Request::Update(_, Change::Leave(_))
                    )
                ),
                (Goal::Remove(_), _) => open.removing,
            };
            let held = request.and_then(|it| subject.hold.on_request(it)).is_some();
            let revoke = (moved || held || !wanted) && !open.revoked;
            open.revoked |= revoke;
            return if revoke { Next::Revoke } else { Next::Idle };
        }
        if moved {
            // New credentials deserve a try at once, and may reach another account.
            self.scope = subject.scope.clone().ok().map(Shared::new);
            (self.named, self.current) = (None, CurrentAccount::Unknown);
            // There the same ID may be a stranger's VM, so nothing is changed before a new look.
            self.follow_up_all(None);
            let details = &mut *self.unsettled;
            let failures = details
                .look_failure
                .iter_mut()
                .chain(&mut details.act_failure);
            failures.for_each(|failure| failure.retry_at = subject.now);
        }
        self.unsettled.waiting = None;
        let removing = matches!(goal, Goal::Remove(_));
        let next = match goal {
            Goal::Hold => Next::Idle,
            Goal::Run(plan) => self.run(plan, subject),
            Goal::Deregister => self.deregister(subject),
            Goal::Remove(removal) => self.remove(removal, subject),
        };
        self.unsettled.shrink();
        if let Next::Ask(request) = &next {
            if let Some(held) = subject.hold.on_request(request) {
                return self.wait_for(held, Next::Idle);
            }
            self.open = Some(Open {
                request: (!request.is_routine()).then(|| request.clone().into()),
                removing,
                revoked: false,
            });
        }
        next
    }

    /// Withdraws the verdict `Invalid`, for an API in which no error is final.
    pub fn reconsider(&mut self) {
        if matches!(self.presence, Presence::Invalid(_)) {
            self.presence = Presence::Unknown;
            if let Some(failure) = &mut self.unsettled.look_failure {
                failure.retry_at = Time::EPOCH;
            }
        }
    }

    /// How many times in a row the cloud has called the spec invalid, and when to ask again.
    pub fn refusals(&self) -> Option<(u32, Time)> {
        let failure = self
            .unsettled
            .look_failure
            .as_ref()
            .or(self.unsettled.act_failure.as_ref())?;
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

    /// The Machine's VMs, with no addresses from a look before `since`: those may be others' by now.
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
        let ids = self.found.iter().map(|each| &each.id);
        ids.filter(move |id| Some(*id) != chosen)
    }

    /// The account to store in an intent: where the VM is, or else where one would be made.
    pub fn account(&self) -> Option<&Text> {
        let bound = self.last.is_some() || self.may_have_created();
        let home = self.home.as_ref().filter(|_| bound);
        home.or(self.current.account())
    }

    /// Whether the stored ID has turned out to be that of another Machine's VM.
    pub fn is_anothers(&self) -> bool {
        self.foreign == Some(Ownership::Anothers)
    }

    /// Whether a VM has been seen or hinted at, or a create may yet produce one.
    pub fn may_exist(&self) -> bool {
        let is_coming = self.may_have_created() && !self.is_certain();
        is_coming || !self.found.is_empty() || !self.unsettled.leads.is_empty()
    }

    /// When the latest look that was answered began.
    pub fn looked(&self) -> Option<Time> {
        self.looked
    }

    pub fn is_asking(&self) -> bool {
        self.open.is_some()
    }

    pub fn is_fresh(&self) -> bool {
        self.fresh
    }

    pub fn blocked(&self) -> Option<&Blocked> {
        let telling = self
            .unsettled
            .act_failure
            .as_ref()
            .filter(|it| it.is_worth_telling());
        let failure = self.unsettled.look_failure.as_ref().or(telling);
        let failure = failure
            .or(self.unsettled.boot_failure.as_ref())
            .map(|it| &it.blocked);
        match self.unsettled.waiting.as_deref() {
            Some(Blocked::LagWindow) | None => failure.or(self.unsettled.waiting.as_deref()),
            // An old verdict must not take turns with the failure of each new look.
            Some(
                Blocked::Foreign(_)
                | Blocked::Disputed(_)
                | Blocked::NameTaken(_)
                | Blocked::Protected(_),
            ) if self.unsettled.look_failure.is_some() => failure,
            waiting => waiting.filter(|it| **it != Goal::NO_LAUNCH_ARGS),
        }
    }

    /// Whether a look by name came late enough to have seen any VM that a create can produce.
    fn is_certain(&self) -> bool {
        self.named.is_some() && self.named >= self.unsettled.outstanding.until()
    }

    /// Whether a create has returned an ID that may yet show.
    fn is_expecting(&self) -> bool {
        self.unsettled.outstanding.id().is_some()
            && self.looked < self.unsettled.outstanding.until()
    }

    fn may_have_created(&self) -> bool {
        self.unsettled.outstanding.until().is_some()
    }

    /// Whether drover knows that no VM was ever asked for or seen, and no host allocated.
    fn is_untouched(&self, subject: &Subject<'_>) -> bool {
        !self.may_have_created()
            && self.last.is_none()
            && self.unsettled.leads.is_empty()
            && !self.has_host(subject)
            && !subject.provisioned
    }

    fn done_at(&self, id: &InstanceId, change: &Change) -> Option<Time> {
        let mut done = self.done.iter();
        done.find(|(each, made, _)| each == id && made == change)
            .map(|(.., at)| *at)
    }

    /// The same for the latest change of a kind.
    fn last_done(&self, id: &InstanceId, verb: Verb) -> Option<Time> {
        let mut done = self.done.iter();
        let last = done.rfind(|(each, made, _)| each == id && made.verb() == verb);
        last.map(|(.., at)| *at)
    }

    /// The stored VM, or while there is none the best of those found.
    fn choose(&self, subject: &Subject<'_>) -> Option<&Arc<Instance>> {
        let with_id = |id: &InstanceId| self.found.iter().find(|each| each.id == *id);
        if let Some(id) = &subject.stored_id
            && !self.is_proven_missing(subject)
        {
            return with_id(id);
        }
        let is_sound = |vm: &Instance| vm.power != Power::Failed;
        let rank = |vm: &&Arc<Instance>| (is_sound(vm), vm.power == Power::Running, vm.started);
        let before = self.last.as_ref().and_then(|last| with_id(&last.id));
        let kept = before.filter(|vm| is_sound(vm));
        kept.or_else(|| self.found.iter().max_by_key(rank))
    }

    fn is_proven_missing(&self, subject: &Subject<'_>) -> bool {
        self.unsettled.missed.is_some_and(|(first, latest)| {
            latest - first >= subject.timeouts.refresh_period / 2
                && Some(latest) >= self.unsettled.outstanding.until()
        })
    }
}
