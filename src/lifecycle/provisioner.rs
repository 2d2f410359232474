//! The life of a Machine's VM, for every API: look, store the intent, create, record, join, update,
//! leave, delete.
//!
//! At each step a reconciler describes its Machine as a [`Subject`], calls [`Provisioner::run`] or
//! [`Provisioner::remove_drained`], and shows the outcome on its objects. [`Vm`] works out each
//! request to the cloud.

use std::sync::Arc;
use std::time::Duration;

use super::vm::Removal;
use super::{Drains, Goal, History, Intent, Next, Plan, Presence, Subject, Vm};
use crate::model::{
    Absence, Answer, Blocked, Instance, LaunchSpec, Power, Request, Scope, Shared, Time, Verb,
};

/// What a reconciler keeps for the provisioner between steps.
#[derive(Default)]
pub struct ProvisionState {
    /// Made when it is first needed, from what the object says at that time.
    // Not boxed: nearly every Machine has one, so a box would only add an allocation.
    vm: Option<Vm>,
    /// What was found invalid, and when to try it again.
    refused: Option<Box<(Attempt, Option<Time>)>>,
}

type Attempt = (Result<Scope, Blocked>, Result<Shared<LaunchSpec>, Blocked>);

/// The provisioner, for the length of one step.
pub struct Provisioner<'a> {
    state: &'a mut ProvisionState,
    subject: &'a Subject<'a>,
    pub orders: Orders,
}

/// What the Machine's actor is to do for the VM.
#[derive(Default)]
pub struct Orders {
    pub cloud: Option<CloudOrder>,
    /// Read the Machine live.
    pub confirm: bool,
    pub wake: Option<Time>,
}

#[derive(Debug, PartialEq)]
pub enum CloudOrder {
    Ask(Scope, Request),
    Revoke,
}

/// When a spec that was found invalid is tried again: what the cloud lacks now, it may have in a
/// minute. Unless it is never, another spec or other credentials need not wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Retry {
    Never,
    /// If it was the cloud that refused it.
    WithBackoff,
    After(Duration),
}

/// How far the VM has come.
pub struct Progress {
    pub presence: Presence,
    pub blocked: Option<Blocked>,
    /// To be stored, along with the finalizer, before the create can be sent.
    pub intent: Option<Intent>,
    /// The first look at the cloud has ended, well or not.
    pub checked: bool,
    /// How many times in a row the cloud has called a spec invalid in which drover finds no fault.
    pub refusals: Option<u32>,
}

impl ProvisionState {
    /// Returns the verb of a change that took effect. With no subject the answer cannot be judged,
    /// so all that is known of the VM is dropped.
    pub fn hear(&mut self, answer: Answer, subject: Option<&Subject<'_>>) -> Option<Verb> {
        self.vm.take_if(|_| subject.is_none());
        self.vm.as_mut()?.hear(answer, subject?)
    }

    /// The order that withdraws the open request, if there is one.
    pub fn revoke(&self) -> Option<CloudOrder> {
        self.vm.as_ref()?.is_asking().then_some(CloudOrder::Revoke)
    }

    /// Drops what is known of the VM, unless an answer is still to come.
    pub fn forget(&mut self) {
        self.vm.take_if(|vm| !vm.is_asking());
        self.refused = None;
    }
}

impl<'a> Provisioner<'a> {
    pub fn new(state: &'a mut ProvisionState, subject: &'a Subject<'a>) -> Self {
        Self {
            state,
            subject,
            orders: Orders::default(),
        }
    }

    /// One step towards a VM that runs and has joined its groups.
    pub fn run(&mut self, mut plan: Plan, retry: Retry) -> Progress {
        let subject = self.subject;
        self.forget_if_taken();
        let attempt = (retry != Retry::Never).then(|| {
            let spec = plan
                .launch_args
                .as_ref()
                .map(|launch_args| launch_args.spec.clone());
            (subject.scope.clone(), spec.map_err(Blocked::clone))
        });
        attempt.iter().for_each(|it| self.reconsider(it, retry));
        let is_faulty = matches!(plan.launch_args, Err(Blocked::Invalid(_)));
        plan.may_create &= subject.has_finalizer;
        let to_store = self.advance(Goal::Run(plan));
        let vm = self.begin();
        let (presence, blocked) = (vm.presence().clone(), vm.blocked().cloned());
        let checked = vm.looked().is_some() || blocked.is_some() || presence != Presence::Unknown;
        let checked = checked && !vm.awaits_first_type();
        let refusals = vm.refusals().filter(|_| !is_faulty);
        if let (Presence::Invalid(_), Some(attempt)) = (&presence, attempt) {
            let due = match retry {
                Retry::After(pause) => Some(subject.now + pause),
                _ => refusals.map(|(_, due)| due),
            };
            let refused = self.state.refused.get_or_insert(Box::new((attempt, due)));
            self.orders.wake = Time::earliest(self.orders.wake, refused.1);
        }
        Progress {
            presence,
            blocked,
            intent: to_store.map(|attempt| self.intent_of(attempt)),
            checked,
            refusals: refusals.map(|(count, _)| count),
        }
    }

    /// A finalizer without our intent is another controller's, which may have sent a create.
    pub fn forget_if_taken(&mut self) {
        let is_taken = self.subject.has_finalizer && self.subject.intent.is_none();
        if is_taken && self.vm().is_some_and(Vm::is_fresh) {
            self.state.forget();
        }
    }

    fn reconsider(&mut self, attempt: &Attempt, retry: Retry) {
        let now = self.subject.now;
        let is_due = |due: Option<Time>| due.is_some_and(|due| due <= now);
        let refused = &mut self.state.refused;
        match refused.take_if(|it| it.0 != *attempt || is_due(it.1)) {
            // The back-off was for the old spec.
            Some(it) if it.0 != *attempt && retry == Retry::WithBackoff => self.state.forget(),
            Some(_) => self.begin().reconsider(),
            None => {}
        }
    }

    /// Looks for the VM, and makes none. It overrides an earlier [`revoke`](Self::revoke).
    pub fn find(&mut self) -> &Vm {
        self.orders.cloud.take_if(|it| *it == CloudOrder::Revoke);
        self.advance(Goal::find());
        self.begin()
    }

    /// Withdraws the open request.
    pub fn revoke(&mut self) {
        self.orders.cloud = self.state.revoke().or(self.orders.cloud.take());
    }

    /// As `revoke`, and a removal begins again afterwards.
    pub fn hold(&mut self) {
        self.advance(Goal::Hold);
    }

    /// Someone else may act on the VM from now on.
    pub fn let_go(&mut self) {
        self.hold();
        self.state.forget();
    }

    /// Takes a VM that has vanished out of its load balancers.
    pub fn deregister(&mut self) {
        self.advance(Goal::Deregister);
    }

    /// One step towards no VM. Just before each change, `may_change` is shown all of them.
    pub fn remove(
        &mut self,
        stop_first: bool,
        may_change: impl FnOnce(&[Arc<Instance>]) -> bool,
    ) -> &Vm {
        let (subject, vm) = (self.subject, self.begin());
        let mut removal = Removal {
            stop_first,
            cleared: false,
        };
        let next = match vm.advance(Goal::Remove(removal), subject) {
            Next::Confirm if may_change(&vm.found) => {
                removal.cleared = true;
                vm.advance(Goal::Remove(removal), subject)
            }
            Next::Confirm => Next::Idle,
            next => next,
        };
        self.follow(next);
        self.begin()
    }

    /// As `remove`, once every Node in memory has been drained. Unless `is_covered` says that those
    /// are all the Nodes of these VMs, a live listing must show that there is no other. Returns
    /// what holds the change back, if that is anything but `Confirmed`.
    pub fn remove_drained(
        &mut self,
        stop_first: bool,
        drains: &mut Drains,
        is_covered: impl FnOnce(&[Arc<Instance>]) -> bool,
        list_nodes: impl FnOnce(Time) -> Absence,
    ) -> Absence {
        let now = self.subject.now;
        let since = drains.listing_since.take().unwrap_or(now);
        let (mut others, mut expired) = (Absence::Confirmed, false);
        let vm = self.remove(stop_first, |found| {
            expired = found.iter().any(|vm| vm.power == Power::Running) && drains.expire(now);
            if expired {
                others = Absence::Loading;
            } else if !is_covered(found) {
                drains.listing_since = Some(since);
                others = list_nodes(since);
            }
            matches!(others, Absence::Confirmed)
        });
        if expired {
            self.orders.wake = Some(now);
        } else if vm.blocked().is_some() {
            drains.note_obstacle(now);
        }
        others
    }

    pub fn vm(&self) -> Option<&Vm> {
        self.state.vm.as_ref()
    }

    /// The Machine's VM as last seen, also if it has gone since.
    pub fn instance(&self) -> Option<&Arc<Instance>> {
        self.vm()?.instance()
    }

    /// Whether no VM is left, and none can still appear.
    pub fn is_gone(&self) -> bool {
        self.vm().is_some_and(|vm| *vm.presence() == Presence::Gone)
    }

    pub fn has_joined(&self, instance: &Instance) -> bool {
        self.vm()
            .is_some_and(|vm| vm.has_joined(instance, self.subject))
    }

    pub fn is_initialized(&self, instance: &Instance) -> bool {
        self.vm()
            .is_some_and(|vm| vm.is_initialized(instance, self.subject))
    }

    /// Whether a second VM was made for the Machine, and its removal has not yet had its time.
    pub fn may_remove_twin(&self) -> bool {
        let Subject {
            owner,
            timeouts,
            now,
            ..
        } = self.subject;
        self.vm().is_some_and(|vm| {
            let made = vm.found.iter().filter(|it| it.was_made_for(owner));
            made.count() > 1 && *now < vm.changed() + timeouts.boot
        })
    }

    /// The intent as things stand.
    pub fn intent(&self) -> Intent {
        self.intent_of(self.vm().map_or(0, |vm| vm.attempt))
    }

    fn intent_of(&self, attempt: u32) -> Intent {
        Intent {
            uid: self.subject.owner.uid.clone(),
            attempt,
            zone: self.vm().and_then(|vm| vm.zone_of(attempt, self.subject)),
            instance_type: (self.vm()).and_then(|vm| vm.fallback_of(attempt, self.subject)),
            host: self
                .vm()
                .and_then(|vm| vm.host_order(self.subject))
                .cloned()
                .map(Box::new),
            place: self.subject.place.clone(),
            account: self.vm().and_then(Vm::account).cloned(),
            ..Intent::default()
        }
    }

    /// The same, if the stored one does not name the account in which the VM was seen. A first one
    /// goes with the providerID, so on most clouds a Machine that has that is taken over with no write.
    pub fn corrected_intent(&self) -> Option<Intent> {
        let vm = self.vm().filter(|vm| vm.instance().is_some())?;
        let is_due = match self.subject.intent.and_then(|it| it.account.as_ref()) {
            None => {
                (!self.subject.provisioned || self.subject.cloud_is(|it| it.pins_at_takeover))
                    && matches!(vm.presence(), Presence::Present(_))
            }
            stored => stored != vm.account(),
        };
        is_due.then(|| self.intent())
    }

    fn begin(&mut self) -> &mut Vm {
        let subject = self.subject;
        let history = match subject.history {
            History::Settled => History::Settled,
            _ if !subject.provisioned && subject.stored_attempt() > 0 => History::Attempted,
            shown => shown,
        };
        let begin = || Vm::new(history, subject.timeouts, subject.now);
        self.state.vm.get_or_insert_with(begin)
    }

    /// Returns the attempt to store, if one is needed first, as does `follow`.
    fn advance(&mut self, goal: Goal) -> Option<u32> {
        let subject = self.subject;
        let next = self.begin().advance(goal, subject);
        self.follow(next)
    }

    fn follow(&mut self, next: Next) -> Option<u32> {
        let orders = &mut self.orders;
        match (next, &self.subject.scope) {
            (Next::Ask(ask), Ok(scope)) => orders.cloud = Some(CloudOrder::Ask(scope.clone(), ask)),
            (Next::Revoke, _) => orders.cloud = Some(CloudOrder::Revoke),
            (Next::Confirm, _) => orders.confirm = true,
            (Next::Sleep(until), _) => orders.wake = Time::earliest(orders.wake, Some(until)),
            (Next::Store(attempt), _) => return Some(attempt),
            (Next::Idle | Next::Ask(_), _) => {}
        }
        None
    }
}
