//! The resources other than VMs, and how they follow the VMs that hold them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::defaults::interface_properties;
use super::id::{Id, Kind};
use super::index::{Index, Source};
use super::request::{part, text, tidy};
use super::resource::{Provisioning, Resource};
use super::view::{self, Attachment};
use crate::sim::simulator::descriptor::CLUSTER;
use crate::sim::simulator::{Vm, VmChange};

#[derive(Default)]
pub struct Inventory {
    /// By key, so a group's resources of one kind lie together.
    pub all: BTreeMap<String, Arc<Resource>>,
    pub index: Index,
    /// When each operation ends, its resource's key and serial, and whether it fails.
    timers: BTreeSet<(Instant, String, u64, bool)>,
}

impl Inventory {
    pub fn get(&self, id: &Id) -> Option<&Resource> {
        self.all.get(&id.key()).map(|it| &**it)
    }

    /// Adds or replaces a resource. With no time, Resource Graph has it at once.
    pub fn put(&mut self, at: Option<Instant>, resource: Resource) {
        let (id, resource) = (resource.id.clone(), Arc::new(resource));
        self.all.insert(id.key(), resource.clone());
        self.index.note(at, id, Some(Source::Other(resource)));
    }

    pub fn edit(&mut self, at: Option<Instant>, id: &Id, change: impl FnOnce(&mut Resource)) {
        if let Some(mut resource) = self.get(id).cloned() {
            change(&mut resource);
            self.put(at, resource);
        }
    }

    /// An interface lets go of its addresses.
    pub fn remove(&mut self, at: Option<Instant>, id: &Id) {
        let Some(old) = self.all.remove(&id.key()) else {
            return;
        };
        self.index.note(at, id.clone(), None);
        for (address, _) in old.addresses() {
            self.edit(at, &address, |it| it.holder = None);
        }
    }

    /// Ends the resource's `Updating` or `Deleting` after this long.
    pub fn finish_in(&mut self, id: &Id, lasts: Duration, fails: bool) {
        let serial = self.get(id).map_or(0, |it| it.serial);
        let timer = (Instant::now() + lasts, id.key(), serial, fails);
        self.timers.insert(timer);
        self.advance();
    }

    pub fn advance(&mut self) {
        let now = Instant::now();
        while self.timers.first().is_some_and(|(due, ..)| *due <= now)
            && let Some((due, key, serial, fails)) = self.timers.pop_first()
        {
            let Some(it) = self.all.get(&key).filter(|it| it.serial == serial).cloned() else {
                continue;
            };
            match (it.state, fails) {
                (Provisioning::Deleting, _) => self.remove(Some(due), &it.id),
                (_, true) => self.edit(Some(due), &it.id, |it| it.state = Provisioning::Failed),
                _ => self.edit(Some(due), &it.id, |it| it.state = Provisioning::Succeeded),
            }
        }
    }

    /// Makes, attaches, detaches and deletes what the VM's body names.
    pub fn follow(&mut self, at: Instant, change: VmChange) {
        let VmChange { old, new, by_call } = change;
        let Some(id) = new.as_deref().or(old.as_deref()).map(view::id_of) else {
            return;
        };
        let is_planted = old.is_none() && !by_call;
        let at = (!is_planted).then_some(at);
        self.index.note(at, id, new.clone().map(Source::Vm));
        if let (Some(old), Some(new)) = (&old, &new)
            && Arc::ptr_eq(&old.parameters, &new.parameters)
        {
            return;
        }
        for held in old.as_deref().map(view::attachments).unwrap_or_default() {
            match held.goes && new.is_none() {
                true => self.cascade(at, &held.id),
                false => self.edit(at, &held.id, |it| it.holder = None),
            }
        }
        if let Some(vm) = &new {
            for held in view::attachments(vm) {
                self.attach(at, vm, &held);
            }
        }
    }

    fn cascade(&mut self, at: Option<Instant>, id: &Id) {
        let addresses = self.get(id).map(Resource::addresses).unwrap_or_default();
        self.remove(at, id);
        for (address, _) in addresses.iter().filter(|(_, goes)| *goes) {
            self.remove(at, address);
        }
    }

    fn attach(&mut self, at: Option<Instant>, vm: &Vm, held: &Attachment) {
        let mut resource = match (self.get(&held.id), held.id.kind) {
            (Some(existing), _) => existing.clone(),
            (None, Kind::Interface) => self.interface_of_planted(vm, &held.id),
            (None, _) => Resource {
                born: at,
                ..Resource::new(held.id.clone(), &vm.region, disk_body(vm, held.sent))
            },
        };
        // A data disk that does not go with its VM is a user's, or a PersistentVolume's.
        let is_own = held.goes || held.sent.get("lun").is_none();
        resource.machine = is_own.then(|| vm.name.clone());
        resource.holder = Some(view::id_of(vm));
        self.put(at, resource);
    }

    /// With the public address that OpenShift's controller would have made, if the VM has one.
    fn interface_of_planted(&mut self, vm: &Vm, id: &Id) -> Resource {
        let address = vm.public_ip.map(|ip| {
            let address = id.beside(Kind::Address, &format!("{CLUSTER}-{}", vm.name));
            let dns = json!({ "dnsSettings": { "domainNameLabel": address.name } });
            let body = json!({ "tags": vm.tags, "properties": dns });
            let resource = Resource {
                ip,
                holder: Some(id.clone()),
                machine: Some(vm.name.clone()),
                ..Resource::new(address.clone(), &vm.region, body)
            };
            self.put(None, resource);
            address
        });
        let body = json!({ "tags": vm.tags, "properties": interface_properties(address.as_ref()) });
        Resource {
            ip: vm.ip,
            ..Resource::new(id.clone(), &vm.region, tidy(body))
        }
    }
}

/// A disk that a VM makes gets the tags that the VM then has.
fn disk_body(vm: &Vm, sent: &Value) -> Value {
    let class = sent.pointer("/managedDisk/storageAccountType");
    let is_os_disk = sent.get("lun").is_none();
    let os = Some(text(sent, "/osType")).filter(|it| !it.is_empty());
    tidy(json!({
        "tags": vm.tags,
        "zones": (!vm.zone.is_empty()).then_some([&vm.zone]),
        "sku": class.map(|name| json!({ "name": name })),
        "properties": {
            "osType": is_os_disk.then_some(os.unwrap_or("Linux")),
            "diskSizeGB": part(sent, "/diskSizeGB"),
            "creationData": { "createOption": part(sent, "/createOption") },
        },
    }))
}
