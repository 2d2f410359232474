//! One simulated cloud's state, and the path of a call through its limits, faults and latency.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedReceiver;

use super::calls::{Call, Count, Outcome, Record, Refusal};
use super::faults::{Dialect, Fault, FaultRates, Script};
use super::limiter::{Limit, Limiter};
use super::permissions::Permissions;
use super::store::{Store, Timing};
use super::vm::{Vm, VmEvent, VmState};

/// How late a VM's event may be when no call comes to move time on.
const TICK: Duration = Duration::from_millis(20);

/// The default is an instant cloud with no limit and no faults.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Half passes before a call takes effect, and half after.
    pub latency: Duration,
    pub timing: Timing,
    pub limits: Vec<Limit>,
    /// Whether a throttled caller is told how long to wait.
    pub retry_hint: bool,
    pub fault_rates: FaultRates,
    /// Count calls without logging them, so that a long run does not grow.
    pub counts_only: bool,
}

/// A handle on one simulated cloud. Clones share it.
#[derive(Clone)]
pub struct Core(Arc<Mutex<State>>);

struct State {
    settings: Settings,
    dialect: Dialect,
    store: Store,
    limiter: Limiter,
    permissions: Permissions,
    script: Script,
    record: Record,
}

impl Core {
    /// Must be called within a tokio runtime.
    pub fn new(settings: Settings, dialect: Dialect) -> Self {
        let state = Arc::new(Mutex::new(State {
            store: Store::new(settings.timing),
            settings,
            dialect,
            limiter: Limiter::default(),
            permissions: Permissions::default(),
            script: Script::default(),
            record: Record::default(),
        }));
        tokio::spawn(keep_time(Arc::downgrade(&state)));
        Self(state)
    }

    /// Serves one call: `work` is its effect, and is skipped if the call is refused first. `None`
    /// means that the connection must be closed with no reply.
    pub async fn call<T>(
        &self,
        call: Call,
        work: impl FnOnce(&mut Store) -> Result<T, Refusal>,
    ) -> Option<Result<T, Refusal>> {
        let (ticket, fault, one_way) = {
            let state = &mut *self.0.lock();
            let fault = state.fault_for(&call);
            let ticket = state.record.open(call, !state.settings.counts_only);
            (ticket, fault, state.settings.latency / 2)
        };
        pause(one_way).await;
        let work = || self.store(work);
        let answer = match fault {
            None => Some(work()),
            Some(fault) => fault.around(work).await,
        };
        self.0.lock().record.close(ticket, Outcome::of(&answer));
        pause(one_way).await;
        answer
    }

    pub fn configure(&self, change: impl FnOnce(&mut Settings)) {
        let state = &mut *self.0.lock();
        change(&mut state.settings);
        state.store.timing = state.settings.timing;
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
        let store = &mut self.0.lock().store;
        store.advance();
        visit(store)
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

    /// How many VMs calls have ever made. Planted ones do not count.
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

    pub fn remove(&self, id: &str) -> bool {
        self.store(|store| store.remove(id))
    }

    /// Every change of a VM from now on, after a `Running` event for each that is Running now.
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
    fn fault_for(&mut self, call: &Call) -> Option<Fault> {
        if let Err(wait) = self.limiter.admit(&self.settings.limits, call) {
            return Some(Fault::Refuse(Refusal {
                retry_after: self.settings.retry_hint.then_some(wait),
                ..self.dialect.throttled.clone()
            }));
        }
        let scripted = self.script.take(call);
        scripted.or_else(|| self.settings.fault_rates.draw(&self.dialect))
    }
}

async fn keep_time(state: Weak<Mutex<State>>) {
    while let Some(()) = state.upgrade().map(|state| state.lock().store.advance()) {
        tokio::time::sleep(TICK).await;
    }
}

/// Even a sleep of zero waits for the timer's next millisecond.
async fn pause(duration: Duration) {
    if !duration.is_zero() {
        tokio::time::sleep(duration).await;
    }
}
