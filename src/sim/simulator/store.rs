//! The VMs of a simulated cloud, indexed so that no read scans the fleet, and their timed changes.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::Instant;

use super::shown::Shown;
use super::{Vm, VmChange, VmEvent, VmState};

type Listener = Box<dyn Fn(&VmChange) + Send>;

/// A change applies to what starts afterwards; a shorter `read_lag` also reveals hidden VMs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    pub boot: Duration,
    pub stop: Duration,
    pub delete: Duration,
    /// How long reads miss a new VM.
    pub read_lag: Duration,
}

/// Something that VMs can be found by.
#[derive(Clone, Copy, Debug, Hash)]
pub enum Key<'a> {
    Account(&'a str),
    Region(&'a str),
    Name(&'a str),
    Tag(&'a str, &'a str),
}

impl Key<'_> {
    fn digest(self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish()
    }

    fn fits(self, vm: &Vm) -> bool {
        match self {
            Key::Account(account) => vm.account == account,
            Key::Region(region) => vm.region == region,
            Key::Name(name) => vm.name == name,
            Key::Tag(key, value) => vm.tags.get(key).is_some_and(|held| held == value),
        }
    }
}

fn digests(vm: &Vm) -> impl Iterator<Item = u64> {
    let fixed = [
        Key::Account(&vm.account),
        Key::Region(&vm.region),
        Key::Name(&vm.name),
    ];
    let tags = vm.tags.iter().map(|(key, value)| Key::Tag(key, value));
    fixed.into_iter().chain(tags).map(Key::digest)
}

struct Entry {
    vm: Arc<Vm>,
    born: Instant,
    /// The timing that it was created under.
    timing: Timing,
    /// When its present state ends.
    due: Option<Instant>,
    shown: Shown,
}

#[derive(Default)]
pub struct Store {
    timing: Timing,
    entries: BTreeMap<u64, Entry>,
    serials: BTreeMap<String, u64>,
    index: BTreeMap<u64, BTreeSet<u64>>,
    timers: BTreeSet<(Instant, u64)>,
    unread: BTreeSet<u64>,
    ever_made: usize,
    pub(super) listeners: Vec<Listener>,
    /// A call is taking effect.
    pub(super) in_call: bool,
}

impl Store {
    pub(super) fn new(timing: Timing) -> Self {
        Self {
            timing,
            ..Self::default()
        }
    }

    /// Adds a VM on behalf of a call, and boots it.
    pub fn create(&mut self, vm: Vm) {
        self.ever_made += usize::from(vm.fault.is_none());
        self.insert(vm, self.timing, VmState::Pending);
    }

    pub fn plant(&mut self, vm: Vm) {
        self.plant_as(vm, VmState::Running);
    }

    pub fn plant_as(&mut self, vm: Vm, state: VmState) {
        self.insert(vm, Timing::default(), state);
    }

    /// Begins to stop a VM. Like the other changes, it returns whether the VM exists.
    pub fn stop(&mut self, id: &str) -> bool {
        self.set_state(id, VmState::Stopping)
    }

    /// Begins to delete a VM, unless that is under way.
    pub fn delete(&mut self, id: &str) -> bool {
        let under_way = self.get(id).is_some_and(|vm| vm.state == VmState::Deleting);
        under_way || self.set_state(id, VmState::Deleting)
    }

    /// A passing state ends after its usual time.
    pub fn set_state(&mut self, id: &str, state: VmState) -> bool {
        let serial = self.serials.get(id).copied();
        serial
            .inspect(|&serial| self.enter(serial, state, Instant::now()))
            .is_some()
    }

    /// Changes anything but the serial, ID and state.
    pub fn edit(&mut self, id: &str, change: impl FnOnce(&mut Vm)) -> bool {
        let Some(old) = self.entry(id).map(|entry| entry.vm.clone()) else {
            return false;
        };
        let mut vm = Vm::clone(&old);
        change(&mut vm);
        (vm.serial, vm.id, vm.state) = (old.serial, old.id.clone(), old.state);
        self.drop_from_index(&old);
        self.add_to_index(&vm);
        let vm = Arc::new(vm);
        self.entries
            .entry(old.serial)
            .and_modify(|entry| (entry.vm, entry.shown) = (vm.clone(), Shown::default()));
        self.announce(Some(old), Some(vm));
        true
    }

    pub fn remove(&mut self, id: &str) -> bool {
        let serial = self.serials.get(id).copied();
        serial.inspect(|&serial| self.discard(serial)).is_some()
    }

    /// The truth, whatever the read lag.
    pub fn get(&self, id: &str) -> Option<&Vm> {
        self.entry(id).map(|entry| &*entry.vm)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Vm> {
        self.entries.values().map(|entry| &*entry.vm)
    }

    /// The VMs that fit all of `keys` (one at least) with a serial above `after`, oldest first,
    /// whatever the read lag.
    pub fn find<'a>(&'a self, keys: &'a [Key<'a>], after: u64) -> impl Iterator<Item = &'a Vm> {
        let sets = keys.iter().map(|key| self.index.get(&key.digest()));
        let smallest = sets
            .min_by_key(|set| set.map_or(0, BTreeSet::len))
            .flatten();
        smallest
            .into_iter()
            .flat_map(move |serials| serials.range(after.saturating_add(1)..))
            .filter_map(|serial| self.entries.get(serial))
            .map(|entry| &*entry.vm)
            .filter(|vm| keys.iter().all(|key| key.fits(vm)))
    }

    /// Whether reads show this VM yet.
    pub fn visible(&self, vm: &Vm) -> bool {
        self.entries.get(&vm.serial).is_some_and(|entry| {
            let lag = entry.timing.read_lag;
            lag.is_zero() || entry.born.elapsed() >= lag
        })
    }

    /// What `show` makes of a VM, which must depend on nothing but the VM and `form`.
    pub fn show(&self, vm: &Vm, form: &str, show: impl FnOnce() -> Value) -> Option<Arc<RawValue>> {
        Some(self.entries.get(&vm.serial)?.shown.get_or(form, show))
    }

    /// Notes that a reply showed the VM with this serial.
    pub fn note_read(&mut self, serial: u64) {
        self.unread.remove(&serial);
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn ever_made(&self) -> usize {
        self.ever_made
    }

    pub fn timing(&self) -> Timing {
        self.timing
    }

    pub(super) fn set_timing(&mut self, timing: Timing) {
        if timing.read_lag < self.timing.read_lag {
            // For good, so that the next lag hides no VM that has been shown.
            for entry in self.entries.values_mut() {
                entry.timing.read_lag = entry.timing.read_lag.min(timing.read_lag);
            }
        }
        self.timing = timing;
    }

    pub(super) fn unread(&self) -> usize {
        self.unread.len()
    }

    pub(super) fn mark_unread(&mut self) {
        self.unread = self.entries.keys().copied().collect();
    }

    pub(super) fn subscribe(&mut self) -> UnboundedReceiver<VmEvent> {
        let (sender, receiver) = mpsc::unbounded_channel();
        for entry in self
            .entries
            .values()
            .filter(|entry| entry.vm.state == VmState::Running)
        {
            let _ = sender.send(VmEvent::Running(entry.vm.clone()));
        }
        self.listeners.push(Box::new(move |change| {
            let _ = change.event().map(|event| sender.send(event));
        }));
        receiver
    }

    /// When [`advance`](Self::advance) next has work to do.
    pub(super) fn next_due(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// Ends every state whose time is up.
    pub(super) fn advance(&mut self) {
        let now = Instant::now();
        while let Some(&(due, serial)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.timers.pop_first();
            let vm = self.entries.get(&serial).map(|entry| &entry.vm);
            let fails = vm.is_some_and(|vm| vm.fault.is_some());
            match vm.map(|vm| vm.state) {
                Some(VmState::Pending) if fails => self.enter(serial, VmState::Failed, due),
                Some(VmState::Pending) => self.enter(serial, VmState::Starting, due),
                Some(VmState::Starting) => self.enter(serial, VmState::Running, due),
                Some(VmState::Stopping) => self.enter(serial, VmState::Stopped, due),
                Some(VmState::Deleting) => self.discard(serial),
                Some(VmState::Running | VmState::Stopped | VmState::Failed) | None => {}
            }
        }
    }

    fn entry(&self, id: &str) -> Option<&Entry> {
        self.entries.get(self.serials.get(id)?)
    }

    fn insert(&mut self, mut vm: Vm, timing: Timing, state: VmState) {
        self.remove(&vm.id);
        let (serial, born) = (vm.serial, Instant::now());
        vm.state = state;
        self.serials.insert(vm.id.clone(), serial);
        self.add_to_index(&vm);
        let vm = Arc::new(vm);
        self.entries.insert(
            serial,
            Entry {
                vm: vm.clone(),
                born,
                timing,
                due: None,
                shown: Shown::default(),
            },
        );
        self.schedule(serial, born);
        self.announce(None, Some(vm));
    }

    fn enter(&mut self, serial: u64, state: VmState, since: Instant) {
        let Some(entry) = self.entries.get_mut(&serial) else {
            return;
        };
        let old = entry.vm.clone();
        Arc::make_mut(&mut entry.vm).state = state;
        entry.shown = Shown::default();
        let new = entry.vm.clone();
        self.schedule(serial, since);
        self.announce(Some(old), Some(new));
    }

    /// Sets when the VM's present state ends.
    fn schedule(&mut self, serial: u64, since: Instant) {
        let Some(entry) = self.entries.get_mut(&serial) else {
            return;
        };
        let lasts = match entry.vm.state {
            VmState::Pending | VmState::Starting => Some(entry.timing.boot / 2),
            VmState::Stopping => Some(self.timing.stop),
            VmState::Deleting => Some(self.timing.delete),
            VmState::Running | VmState::Stopped | VmState::Failed => None,
        };
        if let Some(due) = entry.due {
            self.timers.remove(&(due, serial));
        }
        entry.due = lasts.and_then(|lasts| since.checked_add(lasts));
        self.timers.extend(entry.due.map(|due| (due, serial)));
    }

    fn discard(&mut self, serial: u64) {
        let Some(Entry { vm, due, .. }) = self.entries.remove(&serial) else {
            return;
        };
        if let Some(due) = due {
            self.timers.remove(&(due, serial));
        }
        self.serials.remove(&vm.id);
        self.unread.remove(&serial);
        self.drop_from_index(&vm);
        self.announce(Some(vm), None);
    }

    fn add_to_index(&mut self, vm: &Vm) {
        for digest in digests(vm) {
            self.index.entry(digest).or_default().insert(vm.serial);
        }
    }

    fn drop_from_index(&mut self, vm: &Vm) {
        for digest in digests(vm) {
            let serials = self.index.entry(digest).or_default();
            serials.remove(&vm.serial);
            if serials.is_empty() {
                self.index.remove(&digest);
            }
        }
    }

    fn announce(&self, old: Option<Arc<Vm>>, new: Option<Arc<Vm>>) {
        let by_call = self.in_call;
        let change = VmChange { old, new, by_call };
        self.listeners.iter().for_each(|listener| listener(&change));
    }
}
