//! Every VM of a scope, as the sweeps saw it.

use std::sync::Arc;

use itertools::chain;

use crate::model::{HashMap, Instance, InstanceId, Lookup, Tags, Text};

#[derive(Default)]
pub struct Inventory {
    /// Each with the number of the sweep that last saw it. Updated in place, so that a sweep does
    /// not hold the fleet twice.
    by_id: HashMap<InstanceId, (Arc<Instance>, u32)>,
    /// Sorted by each name or UID under which an owner may look for the VM.
    by_name: Vec<(Text, Arc<Instance>)>,
    sweep: u32,
}

impl Inventory {
    pub fn begin(&mut self) {
        self.sweep = self.sweep.wrapping_add(1);
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn add(&mut self, page: Vec<Instance>) {
        for vm in page {
            match self.by_id.get_mut(&vm.id) {
                Some((known, seen)) if **known == vm => *seen = self.sweep,
                _ => drop(self.by_id.insert(vm.id.clone(), (vm.into(), self.sweep))),
            }
        }
    }

    pub fn complete(&mut self) {
        self.by_id.retain(|_, (_, seen)| *seen == self.sweep);
        self.by_id.shrink_to(self.by_id.len() * 2);
        self.by_name = Vec::with_capacity(self.by_id.len());
        for (vm, _) in self.by_id.values() {
            let other_name = vm.name_tag.as_ref().filter(|tag| **tag != vm.name);
            let keys = chain!([&vm.name], other_name, &vm.uid_tag);
            self.by_name.extend(keys.map(|it| (it.clone(), vm.clone())));
        }
        self.by_name.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    }

    pub fn matches(&self, Lookup { owner, ids, .. }: &Lookup) -> Vec<Arc<Instance>> {
        let by_id = ids.iter().filter_map(|id| Some(&self.by_id.get(id)?.0));
        let by_name = self.named(&owner.name).chain(self.named(&owner.uid));
        let answering = by_name.filter(|vm| vm.answers_to(owner));
        let mut found: Vec<_> = by_id.chain(answering).cloned().collect();
        found.sort_by(|one, other| one.id.cmp(&other.id));
        found.dedup_by(|one, other| one.id == other.id);
        found.shrink_to_fit();
        found
    }

    pub fn marked(&self, marks: &Tags) -> Vec<Arc<Instance>> {
        let all = self.by_id.values().map(|(instance, _)| instance);
        all.filter(|each| each.has_marks(marks)).cloned().collect()
    }

    fn named<'a>(&'a self, name: &'a Text) -> impl Iterator<Item = &'a Arc<Instance>> {
        let start = self.by_name.partition_point(|(key, _)| key < name);
        let from_start = self.by_name.get(start..).unwrap_or_default().iter();
        from_start.map_while(move |(key, vm)| (key == name).then_some(vm))
    }
}
