//! One simulated cloud's state, and the path of a call through its limits, faults and latency.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use smart_default::SmartDefault;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::timeout_at;

use super::calls::{Call, Count, Outcome, Record, Refusal};
use super::faults::{Dialect, Fault, FaultRates, Script};
use super::limiter::{Limit, Limiter};
use super::permissions::Permissions;
use super::store::{Store, Timing};
use super::vm::{Vm, VmChange, VmEvent, VmState};

/// The default is an instant cloud with no limit and no faults.
#[derive(Clone, Debug, SmartDefault)]
pub struct Settings {
    /// Half passes before a call takes effect, and half after.
    pub latency: Duration,
    pub timing: Timing,
    pub limits: Vec<Limit>,
    /// Whether a throttled caller is told how long to wait.
    pub retry_hint: bool,
    pub fault_rates: FaultRates,
    /// Of a call that hangs by chance.
    #[default(Duration::from_secs(8))]
    pub longest_hang: Duration,
    /// Count calls without logging them, so that a long run does not grow.
    pub counts_only: bool,
}

/// How the cloud takes a spot VM back.
#[derive(Clone, Copy)]
pub struct Spot {
    pub notice: Duration,
    /// What it then does to the VM with this ID.
    pub end: fn(&mut Store, &str) -> bool,
}

/// A handle on one simulated cloud. Clones share it.
#[derive(Clone)]
pub struct Core(Arc<Mutex<State>>);

struct State {
    settings: Settings,
    dialect: Dialect,
    store: Store,
    quotas: Vec<Limit>,
    limiter: Limiter,
    permissions: Permissions,
    script: Script,
    record: Record,
    /// Tells [`keep_time`] that the next change is due at another time.
    rescheduled: Arc<Notify>,
    tasks: JoinSet<()>,
}

impl Core {
    /// Must be called within a tokio runtime.
    pub fn new(settings: Settings, dialect: Dialect) -> Self {
        let rescheduled = Arc::new(Notify::new());
        let state = Arc::new(Mutex::new(State {
            store: Store::new(settings.timing),
            settings,
            dialect,
            quotas: Vec::new(),
            limiter: Limiter::new(),
            permissions: Permissions::default(),
            script: Script::default(),
            record: Record::default(),
            rescheduled: rescheduled.clone(),
            tasks: JoinSet::new(),
        }));
        let timer = keep_time(Arc::downgrade(&state), rescheduled);
        state.lock().tasks.spawn(timer);
        Self(state)
    }

    /// Adds the limits that the cloud documents for every account.
    pub fn with_quotas(self, quotas: Vec<Limit>) -> Self {
        self.0.lock().quotas = quotas;
        self
    }

    pub fn quotas(&self) -> Vec<Limit> {
        self.0.lock().quotas.clone()
    }

    /// The calls that are left of each named limit that covers `call`.
    pub fn remaining(&self, call: &Call) -> Vec<(String, u32)> {
        let state = &mut *self.0.lock();
        let limits = [&state.quotas[..], &state.settings.limits];
        state.limiter.remaining(limits, call)
    }

    /// How long ago it was started, which is the time by which a [`Limit`] goes.
    pub fn age(&self) -> Duration {
        self.0.lock().limiter.started.elapsed()
    }

    /// Serves one call: `work` is its effect, and is skipped if the call is refused first. `None`
    /// means that the connection must be closed with no reply.
    pub async fn call<T>(
        &self,
        call: Call,
        mut work: impl FnMut(&mut Store) -> Result<T, Refusal>,
    ) -> Option<Result<T, Refusal>> {
        let (ticket, fault, one_way, charged) = {
            let state = &mut *self.0.lock();
            let refusal = state.throttle(&call);
            let charged = (refusal.is_none() && call.vms > 0).then(|| call.clone());
            let fault = refusal.or_else(|| state.fault_for(&call));
            state.record.faults_met += u64::from(fault.is_some());
            let ticket = state.record.open(call, !state.settings.counts_only);
            (ticket, fault, state.settings.latency / 2, charged)
        };
        pause(one_way).await;
        let mut work = || self.0.lock().visit(true, &mut work);
        let answer = match fault {
            None => Some(work()),
            Some(fault) => fault.around(work).await,
        };
        if let (Some(call), Some(Err(_))) = (charged, &answer) {
            let State {
                limiter,
                quotas,
                settings,
                ..
            } = &mut *self.0.lock();
            limiter.refund([quotas, &settings.limits], &call);
        }
        self.0.lock().record.close(ticket, Outcome::of(&answer));
        pause(one_way).await;
        answer
    }

    pub fn configure(&self, change: impl FnOnce(&mut Settings)) {
        let state = &mut *self.0.lock();
        change(&mut state.settings);
        state.store.set_timing(state.settings.timing);
    }

    /// What every caller may do. At first that is everything.
    pub fn permissions(&self) -> Permissions {
        self.0.lock().permissions.clone()
    }

    pub fn permit(&self, permissions: Permissions) {
        self.0.lock().permissions = permissions;
    }

    /// The next `times` calls of `action` meet `fault`. `"*"` is every action, and `usize::MAX`
    /// lasts until [`clear_faults`](Self::clear_faults).
    pub fn script(&self, action: &str, times: usize, fault: Fault) {
        self.script_matching(action, "", times, fault);
    }

    /// As [`script`](Self::script), for calls whose parameters contain `text`.
    pub fn script_matching(&self, action: &str, text: &str, times: usize, fault: Fault) {
        self.0.lock().script.add(action, text, times, fault);
    }

    pub fn clear_faults(&self) {
        self.0.lock().script = Script::default();
    }

    /// Tells `listener` each call's action and outcome, under this cloud's lock.
    pub fn on_answer(&self, listener: impl Fn(&str, &Outcome) + Send + 'static) {
        self.0.lock().record.listener = Some(Box::new(listener));
    }

    pub fn faults_met(&self) -> u64 {
        self.0.lock().record.faults_met
    }

    /// Every call so far, in order of arrival.
    pub fn calls(&self) -> Vec<Call> {
        self.0.lock().record.log.clone()
    }

    pub fn calls_of(&self, action: &str) -> Vec<Call> {
        let state = self.0.lock();
        let log = state.record.log.iter();
        log.filter(|call| call.action == action).cloned().collect()
    }

    /// Calls so far by action, refused ones included.
    pub fn counts(&self) -> BTreeMap<String, Count> {
        self.0.lock().record.counts.clone()
    }

    pub fn count(&self, action: &str) -> usize {
        self.counts().get(action).map_or(0, |count| count.calls)
    }

    /// Reads or changes VMs from outside, as another user of the account would.
    pub fn store<T>(&self, visit: impl FnOnce(&mut Store) -> T) -> T {
        self.0.lock().visit(false, visit)
    }

    /// The VMs that exist, oldest first, whether or not reads show them yet.
    pub fn vms(&self) -> Vec<Vm> {
        self.store(|store| store.iter().cloned().collect())
    }

    pub fn vm(&self, id: &str) -> Option<Vm> {
        self.store(|store| store.get(id).cloned())
    }

    pub fn vm_count(&self) -> usize {
        self.store(|store| store.count())
    }

    /// How many VMs calls have ever made. Planted ones do not count, nor do those that fail to boot.
    pub fn ever_made(&self) -> usize {
        self.store(|store| store.ever_made())
    }

    /// Adds a VM that is already Running and that reads show at once.
    pub fn plant(&self, vm: Vm) -> Vm {
        self.store(|store| store.plant(vm.clone()));
        Vm {
            state: VmState::Running,
            ..vm
        }
    }

    /// Puts a VM in `state` at once. Like its neighbours, it returns whether the VM exists.
    pub fn set_state(&self, id: &str, state: VmState) -> bool {
        self.store(|store| store.set_state(id, state))
    }

    /// Changes a VM's tags, protection or the like.
    pub fn edit(&self, id: &str, change: impl FnOnce(&mut Vm)) -> bool {
        self.store(|store| store.edit(id, change))
    }

    /// Gives notice that the cloud will take a spot VM back. The VM runs on until it is stopped.
    pub fn interrupt(&self, id: &str) -> bool {
        self.edit(id, |vm| vm.interrupted = true)
    }

    /// Gives that notice, and ends the VM once it has run out.
    pub fn take_back(&self, id: &str, spot: Spot) -> bool {
        let (state, owned) = (Arc::downgrade(&self.0), id.to_owned());
        // A namesake that has been made since has had no notice.
        let is_due = |vm: &Vm| vm.interrupted && vm.state != VmState::Deleting;
        self.0.lock().tasks.spawn(async move {
            tokio::time::sleep(spot.notice).await;
            if let Some(core) = state.upgrade().map(Self) {
                core.store(|vms| vms.get(&owned).is_some_and(is_due) && (spot.end)(vms, &owned));
            }
        });
        self.interrupt(id)
    }

    pub fn remove(&self, id: &str) -> bool {
        self.store(|store| store.remove(id))
    }

    /// Calls `listener` at every change of a VM. It runs under this cloud's lock, so it must not
    /// call the cloud.
    pub fn on_change(&self, listener: impl Fn(&VmChange) + Send + Sync + 'static) {
        self.store(|store| store.listeners.push(Box::new(listener)));
    }

    /// Every start and end of a VM from now on, after a `Running` event for each that is Running now.
    pub fn events(&self) -> UnboundedReceiver<VmEvent> {
        self.store(Store::subscribe)
    }

    /// Marks every VM that exists as unread.
    pub fn mark_unread(&self) {
        self.store(Store::mark_unread);
    }

    /// How many of the VMs marked by [`mark_unread`](Self::mark_unread) no reply has shown since.
    pub fn unread(&self) -> usize {
        self.store(|store| store.unread())
    }
}

impl State {
    fn visit<T>(&mut self, by_call: bool, visit: impl FnOnce(&mut Store) -> T) -> T {
        let due = self.store.next_due();
        self.store.advance();
        self.store.in_call = by_call;
        let result = visit(&mut self.store);
        self.store.in_call = false;
        if self.store.next_due() != due {
            self.rescheduled.notify_one();
        }
        result
    }

    fn throttle(&mut self, call: &Call) -> Option<Fault> {
        let wait = self
            .limiter
            .admit([&self.quotas, &self.settings.limits], call)
            .err()?;
        Some(Fault::Refuse(Refusal {
            retry_after: self.settings.retry_hint.then_some(wait),
            ..self.dialect.throttled.clone()
        }))
    }

    fn fault_for(&mut self, call: &Call) -> Option<Fault> {
        let scripted = self.script.take(call);
        let (rates, longest_hang) = (self.settings.fault_rates, self.settings.longest_hang);
        scripted.or_else(|| rates.draw(&self.dialect, longest_hang))
    }
}

/// Makes each timed change when it is due, whether or not a call comes.
async fn keep_time(state: Weak<Mutex<State>>, rescheduled: Arc<Notify>) {
    let advance = |state: Arc<Mutex<State>>| {
        let store = &mut state.lock().store;
        store.advance();
        store.next_due()
    };
    while let Some(due) = state.upgrade().map(advance) {
        match due {
            Some(due) => drop(timeout_at(due, rescheduled.notified()).await),
            None => rescheduled.notified().await,
        }
    }
}

/// Even a sleep of zero waits for the timer's next millisecond.
async fn pause(duration: Duration) {
    if !duration.is_zero() {
        tokio::time::sleep(duration).await;
    }
}
