//! The troubles: what people, other controllers and bad luck do, at any moment of the storm.

use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};

use super::cloud::{ELSEWHERE, HOME, Moment, RETIRED, Vm};
use super::plan::{Trouble, seconds};
use super::run::{Run, STORM};
use super::samples::{Edit, key};
use super::store::{SECRET, Stored};
use super::truth::Life;
use crate::api::Reconciler;
use crate::lifecycle::Intent;
use crate::model::{ErrorClass, Holds, Owner, Tags, Text, Time};
use crate::sim::fleet::{Api, CLUSTER, CREDENTIALS};
use crate::sim::objects::text;

/// Small enough that the brake's allowance is its minimum.
const MAX_MACHINES: usize = 7;
pub const OTHERS_FINALIZER: &str = "example.com/another";

impl<F: Reconciler> Run<F> {
    pub fn populate(&mut self) {
        for manifest in self.samples.prerequisites.clone().iter() {
            let key = key(text(manifest, "/metadata/name"));
            drop(self.store.create(&key, manifest.clone(), self.now));
        }
        self.set_key(HOME);
        for _ in 0..self.dice.one_of([1, 2, 4]) {
            self.create(&json!({}), false);
        }
        for _ in 0..self.dice.one_of([4, 10, 20]) {
            let delay = self.dice.up_to(STORM);
            self.after(delay, |run| {
                let names = run.machines().map(|each| each.meta.key.name.clone());
                let name = run.dice.pick(Vec::from_iter(names));
                run.make_trouble(&name.unwrap_or_default());
            });
        }
    }

    /// The moments just after a write or a mutation are the dangerous ones, and too short to be hit
    /// by chance.
    pub fn ambush(&mut self, name: &Text) {
        if self.stormy && self.lives.contains_key(name) && self.dice.chance(self.plan.ambushes) {
            let longest = self.dice.one_of([Duration::from_millis(50), seconds(3)]);
            let (delay, name) = (self.dice.up_to(longest), name.clone());
            self.after(delay, move |run| _ = run.make_trouble(&name));
        }
    }

    pub fn machines(&self) -> impl Iterator<Item = &Rc<Stored>> {
        self.store.all(self.samples.machine_kind())
    }

    pub fn machine(&self, name: &str) -> Option<Rc<Stored>> {
        self.machines()
            .find(|each| each.meta.key.name == name)
            .cloned()
    }

    fn make_trouble(&mut self, name: &Text) -> Option<()> {
        let troubles = self.plan.troubles.iter().filter(|_| self.stormy);
        let trouble = *self.dice.pick(troubles)?;
        self.trace(|_| format!("trouble: {trouble:?} ({name})"));
        let lasts = self.dice.up_to(seconds(90));
        let until = self.now + lasts;
        match trouble {
            Trouble::Create => drop(self.create(&json!({}), true)),
            Trouble::Inherit | Trouble::Namesake => self.plant(trouble == Trouble::Inherit)?,
            Trouble::RotateKey => self.set_key(HOME),
            Trouble::SwapKey => {
                let account = self.dice.one_of([HOME, ELSEWHERE, ELSEWHERE]);
                self.set_key(account);
            }
            Trouble::RemoveKey => {
                self.store.erase(SECRET, &key(CREDENTIALS));
                self.after(lasts, |run| {
                    if run.stormy {
                        run.set_key(HOME);
                    }
                });
            }
            Trouble::LoseVm => self.lose_vms(|owner| owner == name),
            Trouble::LoseAllVms => self.lose_vms(|_| true),
            Trouble::CloudOutage => {
                use ErrorClass::{Auth, Capacity, OutcomeUnknown, Throttled};
                let class = self
                    .dice
                    .pick([Auth, Capacity, OutcomeUnknown, Throttled(None)])?;
                self.cloud.outage = Some((class, until));
            }
            Trouble::ApiOutage => self.api_returns = until,
            Trouble::StallWatch => {
                let any = self.dice.pick(self.samples.kinds())?;
                let kind = self.dice.one_of([any, self.samples.machine_kind()]);
                self.stall(kind, lasts);
            }
            Trouble::Hold => {
                let (creates, deletes) = (self.dice.chance(0.5), self.dice.chance(0.5));
                self.set_holds(Holds {
                    creates,
                    deletes,
                    ..Holds::default()
                });
                self.after(lasts, |run| run.set_holds(Holds::default()));
            }
            Trouble::Crash => self.crash(),
            _ => self.trouble_machine(trouble, self.machine(name)?, lasts)?,
        }
        Some(())
    }

    fn trouble_machine(
        &mut self,
        trouble: Trouble,
        machine: Rc<Stored>,
        lasts: Duration,
    ) -> Option<()> {
        let (kind, meta, now) = (machine.kind, &machine.meta, self.now);
        let name = &meta.key.name;
        let has_own_vm = self.vms_of(name).any(|vm| self.is_recorded(vm));
        let is_established = has_own_vm && meta.deleted.is_none();
        match trouble {
            Trouble::Delete => drop(self.store.delete(kind, &meta.key, &meta.uid, now)),
            Trouble::Edit => self.set_others_finalizer(&machine, true),
            Trouble::Copy => {
                let mut manifest = machine.json.clone();
                json_patch::merge(&mut manifest, &json!({"status": null}));
                let spoilt = self.lives.get(name)?.spoilt;
                let copy = self.create(&manifest, false)?;
                let life = self.lives.get_mut(&copy)?;
                (life.borrows_id, life.spoilt) = (!machine.provider_id().is_empty(), spoilt);
            }
            Trouble::Relocate => self.spoil(self.samples.relocate(name)),
            Trouble::Spoil => {
                let instance_type = self.dice.one_of([None, Some(""), Some(RETIRED)]);
                self.spoil(self.samples.retype(name, instance_type));
            }
            Trouble::Strip if !self.lives.get(name)?.borrows_id => {
                let metadata = json!({"annotations": {Intent::ANNOTATION: null}});
                self.edit((
                    kind,
                    name,
                    json!({"metadata": metadata, "spec": {"providerID": null}}),
                ));
            }
            Trouble::Restore if is_established => {
                let mut manifest = machine.json.clone();
                json_patch::merge(&mut manifest, &json!({"status": null}));
                self.store.erase(kind, &meta.key);
                self.store.changes.pop();
                self.store.create(&meta.key, manifest, now).ok()?;
            }
            Trouble::Pause => {
                self.edit((kind, name, self.samples.pause(true)));
                let name = name.clone();
                self.after(lasts, move |run| {
                    run.edit((kind, &name, run.samples.pause(false)))
                });
            }
            Trouble::PauseUnseen => {
                drop(self.store.delete(kind, &meta.key, &meta.uid, now));
                self.cloud.outage = Some((ErrorClass::Throttled(None), now + lasts / 2));
                self.after(lasts / 10, move |run| {
                    run.stall(kind, lasts);
                    run.trouble_machine(Trouble::Pause, machine, lasts);
                });
            }
            Trouble::StopVm => {
                let mut vms = self.cloud.vms.iter_mut().filter(|vm| vm.is_running(now));
                vms.find(|vm| vm.machine.as_ref() == Some(name))?.stops = Some(now);
            }
            Trouble::Twin if is_established && !self.plan.behaviour().name_is_id => {
                // Nothing would be left to tell the two apart by.
                if self.plan.api == Api::Gardener && self.plan.troubles.contains(&Trouble::Strip) {
                    return None;
                }
                let made_by_drover = |vm: &&Vm| vm.instance.uid_tag.as_ref() == Some(&meta.uid);
                let mut twin = self.vms_of(name).find(made_by_drover)?.clone();
                twin.instance.id = format!("i-{:03}", self.cloud.vms.len()).into();
                twin.instance.addresses = Box::default();
                (twin.twin, twin.node, twin.steady) = (true, None, now);
                self.cloud.vms.push(twin);
            }
            Trouble::Partition => self.lives.get_mut(name)?.cut_off = now + lasts * 2,
            Trouble::RewindWatch => {
                let shown = self.process.watches.get(kind)?.objects.get(&meta.key)?;
                let versions = self.lives.get(name)?.versions.iter();
                let older = versions.filter(|old| {
                    old.meta.uid == shown.meta.uid && old.meta.version <= shown.meta.version
                });
                let old = self.dice.pick(older)?.clone();
                self.apply(kind, meta.key.clone(), Some(old));
                self.stall(kind, lasts / 10);
            }
            Trouble::Panic if self.process.actors.contains_key(&meta.uid) => {
                let shown = self
                    .process
                    .watches
                    .get(kind)?
                    .objects
                    .get(&meta.key)?
                    .clone();
                self.retire(&meta.uid);
                self.spawn(shown, true);
            }
            _ => {}
        }
        Some(())
    }

    /// The sample with these changes, perhaps under the name of a Machine that has gone.
    fn create(&mut self, changes: &Value, may_reuse: bool) -> Option<Text> {
        if self.machines().count() >= MAX_MACHINES {
            return None;
        }
        let unused = Text::from(format!("m{}", self.lives.len()));
        let gone = self
            .lives
            .keys()
            .filter(|name| may_reuse && self.machine(name).is_none());
        let name = self
            .dice
            .pick(Vec::from_iter(gone.cloned().chain([unused])))?;
        let mut manifest = Value::clone(&self.samples.machine);
        json_patch::merge(&mut manifest, changes);
        if let Some(owner) = &self.samples.owner {
            drop(
                self.store
                    .create(&key(&name), Value::clone(owner), self.now),
            );
            *manifest.pointer_mut("/metadata/ownerReferences/0/name")? = json!(name);
        }
        self.store.create(&key(&name), manifest, self.now).ok()?;
        self.lives.insert(name.clone(), Life::default());
        self.counts.machines += 1;
        // Other controllers act on a new Machine just when drover does.
        if self.plan.troubles.contains(&Trouble::Edit) && self.dice.chance(0.3) {
            let (delay, name) = (self.dice.up_to(seconds(2)), name.clone());
            self.after(delay, move |run| {
                let machine = run.machine(&name).filter(|_| run.stormy);
                machine.inspect(|machine| run.set_others_finalizer(machine, true));
            });
        }
        Some(name)
    }

    /// A new Machine, and a VM of its name that drover did not make.
    fn plant(&mut self, is_ours: bool) -> Option<()> {
        let pattern = self.cloud.pattern.clone()?;
        let changes = if is_ours {
            self.samples.begun_by_another()
        } else {
            json!({})
        };
        let name = self.create(&changes, false)?;
        let cluster = if is_ours { CLUSTER } else { "strangers" };
        let marks = pattern.marks.iter();
        let marks: Tags = marks
            .map(|(key, value)| (key.replace(CLUSTER, cluster).into(), value.clone()))
            .collect();
        let owner = Owner {
            name,
            marks: marks.into(),
            ..pattern
        };
        let [here, _] = self.samples.locations();
        let mut moment = Moment {
            now: self.now,
            dice: &mut self.dice,
            mishaps: 0.0,
        };
        let mut vm = self
            .cloud
            .draw_up((HOME.into(), here.into()), &owner, &mut moment);
        vm.machine.take_if(|_| !is_ours);
        if !is_ours && self.dice.chance(0.5) {
            vm.site.0 = ELSEWHERE.into();
            if self.plan.behaviour().has_projects {
                vm.instance.project = ELSEWHERE.into();
            }
        }
        self.cloud.vms.push(vm);
        Some(())
    }

    fn lose_vms(&mut self, is_hit: impl Fn(&Text) -> bool) {
        for vm in self.cloud.vms.iter_mut().filter(|vm| vm.ends.is_none()) {
            let name = vm.machine.as_ref().filter(|name| is_hit(name));
            if let Some(life) = name.and_then(|name| self.lives.get_mut(name)) {
                (vm.ends, life.bereft) = (Some(self.now), true);
            }
        }
    }

    fn edit(&mut self, (kind, name, patch): Edit<'_>) {
        drop(self.store.patch(kind, &key(name), &patch));
    }

    fn spoil(&mut self, edit: Edit<'_>) {
        self.lives
            .get_mut(edit.1)
            .into_iter()
            .for_each(|life| life.spoilt = true);
        self.edit(edit);
    }

    fn set_others_finalizer(&mut self, machine: &Stored, present: bool) {
        let mut finalizers = machine.finalizers();
        finalizers.retain(|each| *each != OTHERS_FINALIZER);
        finalizers.extend(present.then_some(OTHERS_FINALIZER));
        let patch = json!({"metadata": {"finalizers": finalizers}});
        self.edit((machine.kind, &machine.meta.key.name, patch));
    }

    pub fn set_key(&mut self, account: &str) {
        let value = json!(format!("{account}/{}", self.serial()));
        let mut all = self.samples.prerequisites.iter();
        let sample = all.find(|each| text(each, "/metadata/name") == CREDENTIALS);
        let fields = sample.and_then(|sample| sample.get("stringData")?.as_object());
        let data = fields
            .into_iter()
            .flatten()
            .map(|(field, _)| (field, value.clone()));
        let secret = json!({"kind": SECRET, "stringData": Value::from_iter(data)});
        if self
            .store
            .patch(SECRET, &key(CREDENTIALS), &secret)
            .is_err()
        {
            drop(self.store.create(&key(CREDENTIALS), secret, self.now));
        }
    }

    /// Ends the troubles that would not end by themselves.
    pub fn make_amends(&mut self) {
        self.set_key(HOME);
        (self.cloud.outage, self.api_returns) = (None, Time::EPOCH);
        for machine in Vec::from_iter(self.machines().cloned()) {
            self.set_others_finalizer(&machine, false);
            // A copy keeps the original's pause.
            if self.samples.is_paused(&machine) {
                self.edit((
                    machine.kind,
                    &machine.meta.key.name,
                    self.samples.pause(false),
                ));
            }
        }
        if self.plan.api == Api::Gardener {
            self.edit(self.samples.retype("", None));
        }
    }

    pub fn delete_all(&mut self) {
        for machine in Vec::from_iter(self.machines().cloned()) {
            drop(
                self.store
                    .delete(machine.kind, &machine.meta.key, &machine.meta.uid, self.now),
            );
        }
    }
}
