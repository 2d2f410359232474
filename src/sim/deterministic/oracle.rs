//! The promises. Each is checked against the truth, at every step that could break it.

use super::cloud::{Site, Vm};
use super::plan::{API_DELAY, CONFIRMATION};
use super::report::Promise;
use super::run::Run;
use super::samples::Shown;
use super::state::Address;
use super::store::{Change as Written, NODE, Stored};
use super::users::OTHERS_FINALIZER;
use crate::api::Reconciler;
use crate::lifecycle::Intent;
use crate::model::{Blocked, Call, Change, InstanceId, Owner, Request, Text};
use crate::sim::fleet::Api;

impl<F: Reconciler> Run<F> {
    /// Those that exist, whether or not a read would show them.
    pub fn vms_of<'a>(&'a self, name: &'a Text) -> impl Iterator<Item = &'a Vm> {
        let vms = self.cloud.vms.iter();
        vms.filter(move |vm| vm.machine.as_ref() == Some(name) && vm.exists(self.now))
    }

    /// Whether it is in its Machine's providerID.
    pub fn is_recorded(&self, vm: &Vm) -> bool {
        let machine = vm.machine.as_ref().and_then(|name| self.machine(name));
        machine.is_some_and(|machine| {
            machine.provider_id().rsplit(['/', '.']).next() == Some(&vm.instance.id)
        })
    }

    fn is_held(&self, machine: &Stored) -> bool {
        machine.finalizers().contains(&self.samples.finalizer())
    }

    fn is_deleting(&self, name: &Text) -> bool {
        self.machine(name)
            .is_none_or(|machine| machine.meta.deleted.is_some())
    }

    /// A reconciler asks for this.
    pub fn judge_order(&mut self, name: &Text, request: &Request) {
        let paused = self.lives.get(name).and_then(|life| life.paused_since);
        let must_know = paused.is_some_and(|since| self.now > since + API_DELAY + CONFIRMATION);
        if must_know
            && matches!(
                request,
                Request::Delete(_) | Request::Update(_, Change::Stop)
            )
        {
            self.breach(
                Promise::HandsOff,
                format!("{name}, long paused, asks {request:?}"),
            );
        }
    }

    /// A call leaves the queue.
    pub fn judge_start(&mut self, call: &Call, askers: &[Address]) {
        let is_create = matches!(call, Call::Create(..));
        let is_held = match call {
            Call::Change(Change::Stop | Change::Delete, _) => self.policy.hold.deletes,
            _ => is_create && self.policy.hold.creates,
        };
        let has_withdrawn = |asker: &&Address| match self.process.actors.get(&asker.uid) {
            Some(actor) if actor.address == **asker => {
                is_held
                    || self.samples.is_paused(&actor.copy)
                    || (is_create && actor.copy.meta.deleted.is_some())
            }
            _ => true,
        };
        let mut askers = askers
            .iter()
            .filter(|_| is_create || matches!(call, Call::Change(..)));
        if let Some(Address { name, .. }) = askers.find(has_withdrawn) {
            let detail =
                format!("a mutation is sent for {name}, known to be held, paused or deleted");
            self.breach(Promise::HandsOff, detail);
        }
    }

    /// A change reaches the cloud, on behalf of these Machines.
    pub fn judge_mutation(
        &mut self,
        site: &Site,
        change: &Change,
        ids: &[InstanceId],
        askers: &[Text],
    ) {
        let positions = ids
            .iter()
            .filter_map(|id| self.cloud.position(site, id, self.now));
        let mut vms = positions.filter_map(|position| self.cloud.vms.get(position));
        let may_change = |vm: &Vm| {
            let owner = vm.machine.as_ref().filter(|name| askers.contains(name));
            let is_surplus = vm.twin && !self.is_recorded(vm);
            owner.is_some_and(|name| {
                matches!(change, Change::Tag(_)) || is_surplus || self.is_deleting(name)
            })
        };
        if let Some(vm) = vms.find(|vm| !may_change(vm)) {
            let (verb, id, owner) = (change.verb(), &vm.instance.id, &vm.machine);
            let detail = format!("{askers:?} sent {verb:?} for VM {id}, which {owner:?} needs");
            self.breach(Promise::NoWrongDelete, detail);
        }
    }

    /// A create has made a VM.
    pub fn judge_new_vm(&mut self, Owner { name, uid, .. }: &Owner) {
        let machine = self
            .machine(name)
            .filter(|machine| machine.meta.uid == *uid);
        let Some(machine) = machine.filter(|machine| self.is_held(machine)) else {
            return self.breach(
                Promise::NoLeak,
                format!("{name} gets a VM, with no finalizer"),
            );
        };
        if self.vms_of(name).count() > 1 || !machine.provider_id().is_empty() {
            self.breach(Promise::NoDuplicate, format!("{name} gets a second VM"));
        }
    }

    /// Anyone has changed an object.
    pub fn judge_change(&mut self, Written { old, new, removed }: &Written) {
        let name = &new.meta.key.name;
        if new.kind != self.samples.machine_kind() {
            return;
        }
        let is_released = *removed || (old.is_some() && !self.is_held(new));
        let left = self.vms_of(name).next().filter(|_| is_released);
        if let Some(id) = left.map(|vm| vm.instance.id.clone()) {
            self.breach(
                Promise::NoLeak,
                format!("{name} is released, and VM {id} exists"),
            );
        }
        let life = self.lives.entry(name.clone()).or_default();
        life.versions.push(new.clone());
        life.paused_since = (self.samples.is_paused(new) && !removed)
            .then(|| life.paused_since.unwrap_or(self.now));
    }

    /// drover has changed an object.
    pub fn judge_write(&mut self, Written { old, new, .. }: &Written) {
        let (Some(old), name) = (old, &new.meta.key.name) else {
            return;
        };
        if new.kind == NODE && new.meta.deleted.is_some() {
            let is_under = |vm: &&Vm| vm.node.as_ref().is_some_and(|node| node.0 == new.meta.uid);
            let vm = self
                .cloud
                .vms
                .iter()
                .find(is_under)
                .filter(|vm| vm.exists(self.now));
            if vm.is_some() {
                self.breach(
                    Promise::NoWrongDelete,
                    format!("Node {name} goes, and its VM exists"),
                );
            }
        }
        if new.kind != self.samples.machine_kind() {
            return;
        }
        let has_others = |machine: &Stored| machine.finalizers().contains(&OTHERS_FINALIZER);
        if has_others(old) != has_others(new) || old.meta.deleted != new.meta.deleted {
            self.breach(
                Promise::NoLostEdit,
                format!("a write to {name} undoes another's"),
            );
        }
        let shown = self.samples.shown(new);
        if matches!(shown, Shown::Lost | Shown::Refused)
            && !matches!(self.samples.shown(old), Shown::Lost | Shown::Refused)
        {
            self.judge_failure(name, shown);
        }
    }

    fn judge_failure(&mut self, name: &Text, shown: Shown) {
        let life = self.lives.entry(name.clone()).or_default();
        life.lost_at = (shown == Shown::Lost).then_some(self.now);
        let has_cause = life.bereft || life.borrows_id || (life.spoilt && life.lost_at.is_none());
        let vm = self.vms_of(name).find(|vm| !vm.twin);
        let is_right = match (self.plan.api, vm) {
            // Its rules give up on a Node that is unwell, and on a create that the cloud refuses.
            (Api::Gardener, Some(vm)) => {
                let ready = vm.node.as_ref().and_then(|(_, since)| *since);
                let known = CONFIRMATION + API_DELAY * 2;
                shown == Shown::Lost && ready.is_none_or(|since| self.now < since + known)
            }
            (Api::Gardener, None) => true,
            (_, vm) => vm.is_none() && has_cause,
        };
        if !is_right {
            self.breach(
                Promise::NoWrongFailure,
                format!("{name} is failed as {shown:?}"),
            );
        }
        // The brake counts from its consent, which may come a while before the write.
        let brake = &self.policy.brake;
        let recent = self.machines().filter_map(|machine| {
            let lost_at = self.lives.get(&machine.meta.key.name)?.lost_at?;
            let is_lost = self.samples.shown(machine) == Shown::Lost;
            (is_lost && self.now < lost_at + brake.window / 3).then_some(lost_at)
        });
        let recent = Vec::from_iter(recent);
        // Past its allowance it lets one through, and one more for each Machine made since.
        let first_loss = recent.iter().min().unwrap_or(&self.now).unix_seconds();
        let firsts = self.lives.values().filter_map(|life| life.versions.first());
        let new = firsts.filter(|first| first.meta.created.unix_seconds() >= first_loss);
        if recent.len() > brake.min_machines + 1 + new.count() {
            self.breach(
                Promise::Brake,
                format!("{name} is one too many to be failed"),
            );
        }
    }

    /// What is not yet as it should be once the troubles have ended.
    pub fn unsettled(&self, unreachable: Option<&str>) -> Option<String> {
        let account = |machine: &Stored| {
            let annotation = machine.annotation(Intent::ANNOTATION).unwrap_or_default();
            Intent::read(annotation, &machine.meta.uid).and_then(|it| it.account)
        };
        let is_stranded = |machine: &Stored| {
            account(machine).as_deref() == unreachable
                || unreachable.is_some_and(|project| machine.provider_id().contains(project))
        };
        self.machines().find_map(|machine| {
            let actor = self.process.actors.get(&machine.meta.uid);
            let blocked = actor.and_then(|actor| actor.blocked.as_ref());
            let name = &machine.meta.key.name;
            // Nothing says which account a copy's VM was in, nor a lost VM with no stored account
            // and no sound spec, so a person may have to.
            let life = self.lives.get(name)?;
            let is_astray = (life.borrows_id
                || (life.spoilt && life.bereft && account(machine).is_none()))
                && matches!(blocked, Some(Blocked::WrongAccount(_)));
            if is_astray || (unreachable.is_some() && is_stranded(machine)) {
                return None;
            }
            let lack = self.lack(machine, blocked)?;
            Some(format!("{name} {lack}, and waits for {blocked:?}"))
        })
    }

    fn lack(&self, machine: &Stored, blocked: Option<&Blocked>) -> Option<&'static str> {
        let (name, api) = (&machine.meta.key.name, self.plan.api);
        let (life, shown) = (self.lives.get(name)?, self.samples.shown(machine));
        if machine.meta.deleted.is_some() {
            return Some("is still being deleted");
        }
        if matches!(shown, Shown::Lost | Shown::Refused) {
            return None;
        }
        let Some(vm) = self.vms_of(name).find(|vm| !vm.twin) else {
            let has_namesake = |vm: &Vm| vm.machine.is_none() && vm.instance.id == *name;
            let is_excused = life.borrows_id
                || self.vms_of(name).any(|vm| self.is_recorded(vm))
                || self.cloud.vms.iter().any(has_namesake)
                || (life.bereft
                    && (api == Api::Gardener || matches!(blocked, Some(Blocked::Brake(_)))));
            return (!is_excused).then_some("has no VM");
        };
        if !self.is_recorded(vm) {
            Some("has not recorded its VM")
        } else if vm.is_running(self.now) && shown != Shown::Running {
            Some("is not running")
        } else {
            // Gardener asks the cloud nothing about a running Machine. After a restore from backup, a
            // surplus has the old UID, and is only reported.
            let is_provably_surplus = |vm: &Vm| {
                !self.is_recorded(vm) && vm.instance.uid_tag.as_ref() == Some(&machine.meta.uid)
            };
            (api != Api::Gardener && self.vms_of(name).any(is_provably_surplus))
                .then_some("has two VMs")
        }
    }
}
