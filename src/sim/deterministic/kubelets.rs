//! Each running VM registers a Node, which is Ready for as long as the VM runs and is in reach.

use serde_json::{Value, json};

use super::cloud::Vm;
use super::plan::seconds;
use super::run::Run;
use super::store::NODE;
use crate::api::Reconciler;
use crate::api::gardener::driven;
use crate::model::{ObjectKey, Time};
use crate::sim::fleet::{Api, keeps_nodes};

impl<F: Reconciler> Run<F> {
    pub fn tend_nodes(&mut self) {
        if !keeps_nodes(self.plan.api) {
            return;
        }
        let mut vms = std::mem::take(&mut self.cloud.vms);
        for vm in vms.iter_mut().filter(|vm| !vm.twin) {
            let life = vm.machine.as_ref().and_then(|name| self.lives.get(name));
            let ready = vm.is_running(self.now) && life.is_some_and(|life| life.cut_off < self.now);
            if ready != vm.node.as_ref().is_some_and(|(_, since)| since.is_some()) {
                self.report(vm, ready);
            }
        }
        self.cloud.vms = vms;
        let delay = self.dice.up_to(seconds(15));
        self.after(delay, Self::tend_nodes);
    }

    fn report(&mut self, vm: &mut Vm, ready: bool) {
        let (instance, cloud) = (&vm.instance, self.plan.cloud.descriptor().cloud);
        let name = match self.plan.api {
            Api::Gardener => driven(cloud).map_or_else(Default::default, |it| {
                (it.node_name)(&instance.name, &instance.id)
            }),
            _ => instance.name.clone(),
        };
        let key = ObjectKey::new("", name);
        let conditions = conditions(ready, self.now);
        if let Some((uid, since)) = &mut vm.node {
            *since = ready.then_some(self.now);
            let patch = json!({"metadata": {"uid": uid}, "status": {"conditions": conditions}});
            return drop(self.store.patch(NODE, &key, &patch));
        }
        let provider_id = (self.plan.behaviour().node_provider_id)(&vm.site.1, instance);
        let manifest = json!({
            "kind": NODE,
            "spec": {"providerID": provider_id},
            "status": {"addresses": instance.addresses, "conditions": conditions},
        });
        // The cloud's own controller has removed the Node of an earlier VM of this name.
        self.store.erase(NODE, &key);
        let node = self.store.create(&key, manifest, self.now).ok();
        vm.node = node.map(|node| (node.meta.uid.clone(), Some(self.now)));
    }
}

fn conditions(ready: bool, since: Time) -> Value {
    let status = if ready { "True" } else { "Unknown" };
    json!([{"type": "Ready", "status": status, "lastTransitionTime": since}])
}
