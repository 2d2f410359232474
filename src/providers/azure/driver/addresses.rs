//! A VM's addresses, which only its interfaces and their public addresses show.

use super::client::Arm;
use super::kind::Kind;
use super::wire::{Link, Resource, key};
use crate::model::AddressKind::{ExternalDns, ExternalIp, Hostname, InternalDns, InternalIp};
use crate::model::{Address, AddressKind, CloudResult, HashMap, HashSet, Text};
use crate::providers::azure::names;

/// What an interface or a public address adds to a VM's addresses.
#[derive(Clone, Default)]
struct Wiring {
    addresses: Vec<(AddressKind, Text)>,
    domain: Text,
    /// The names of an interface's public addresses.
    public: Vec<Text>,
}

type Part = (Kind, Text);

impl Wiring {
    /// `None` while it waits for an address.
    fn of(kind: Kind, part: &Resource) -> Option<Self> {
        let it = &part.properties;
        let configurations = || it.ip_configurations.iter().map(|each| &each.properties);
        let mut addresses = match kind {
            Kind::Interface => {
                Vec::from_iter(configurations().map(|each| (InternalIp, each.private.clone())))
            }
            _ => vec![(ExternalIp, it.ip_address.clone())],
        };
        if addresses.is_empty() || addresses.iter().any(|(_, address)| address.is_empty()) {
            return None;
        }
        addresses.push((ExternalDns, it.dns_settings.fqdn.clone()));
        let public = configurations()
            .map(|each| each.public.name())
            .filter(|name| !name.is_empty());
        Some(Self {
            addresses,
            domain: it.dns_settings.internal_domain_name_suffix.clone(),
            public: public.map(key).collect(),
        })
    }
}

/// The interfaces and public addresses that one sweep or look-up has read.
#[derive(Default)]
pub struct Directory {
    parts: HashMap<Part, Wiring>,
    /// Those that did not come from Resource Graph, which lags.
    current: HashSet<Part>,
    listed: HashSet<Kind>,
    gets: usize,
}

impl Directory {
    pub fn add(&mut self, kind: Kind, part: &Resource, is_current: bool) {
        let name = (kind, key(&part.name));
        match Wiring::of(kind, part) {
            Some(wiring) => drop(self.parts.insert(name.clone(), wiring)),
            None => drop(self.parts.remove(&name)),
        }
        self.current.extend(is_current.then_some(name));
    }

    /// `expected` says how many more VMs may need theirs read. An error leaves no VM without
    /// addresses that it has.
    pub async fn addresses(
        &mut self,
        arm: &Arm<'_>,
        vm: &Resource,
        expected: usize,
    ) -> CloudResult<Box<[Address]>> {
        let known = arm.memory().of(vm).addresses.clone();
        let interfaces = interfaces(arm, vm);
        if known.is_none() {
            self.take_noted(arm, &interfaces);
        }
        let (shown, is_whole) = self.assemble(vm, &interfaces);
        match known {
            Some(known) if !is_whole || known == shown => return Ok(known),
            None if is_whole => return Ok(remember(arm, vm, shown)),
            _ => {}
        }
        if let Err(error) = self.read(arm, vm, &interfaces, expected).await {
            return known.ok_or(error);
        }
        Ok(match self.assemble(vm, &interfaces) {
            (read, true) => remember(arm, vm, read),
            (some, false) => known.unwrap_or(some),
        })
    }

    /// A create has seen the parts that it made.
    fn take_noted(&mut self, arm: &Arm<'_>, interfaces: &[Text]) {
        let mut memory = arm.memory();
        for kind in [Kind::Interface, Kind::Address] {
            for name in self.names(kind, interfaces) {
                if let Some(part) = memory.noted(kind, &name) {
                    self.add(kind, part, Wiring::of(kind, part).is_some());
                }
                memory.forget(kind, &name);
            }
        }
    }

    async fn read(
        &mut self,
        arm: &Arm<'_>,
        vm: &Resource,
        interfaces: &[Text],
        expected: usize,
    ) -> CloudResult<()> {
        // Gardener makes no public address, so its role need not read those of strangers.
        let needs_public = names::openshift_cluster(&vm.tags()).is_some();
        for kind in [Kind::Interface, Kind::Address] {
            for name in self.names(kind, interfaces) {
                let part = (kind, name);
                let is_cheaper = arm.prefers(&[kind.calls().list], self.gets + expected);
                if !self.current.contains(&part) && is_cheaper && self.listed.insert(kind) {
                    let add = |it: Resource| self.add(kind, &it, true);
                    let listed = arm.each(kind.calls().list, arm.list_url(kind)?, add);
                    arm.denials.if_permitted(kind.calls().list, listed).await?;
                }
                if !self.current.contains(&part) {
                    self.gets += 1;
                    let read = arm.get(kind, &part.1);
                    let read = match kind {
                        Kind::Address if !needs_public => arm
                            .denials
                            .if_permitted(kind.calls().get, read)
                            .await?
                            .flatten(),
                        _ => read.await?,
                    };
                    match read {
                        Some(found) => self.add(kind, &found, true),
                        None => drop(self.parts.remove(&part)),
                    }
                }
            }
        }
        Ok(())
    }

    /// Of these interfaces, or of their public addresses.
    fn names(&self, kind: Kind, interfaces: &[Text]) -> Vec<Text> {
        let wirings = interfaces
            .iter()
            .filter_map(|it| self.parts.get(&(Kind::Interface, it.clone())));
        match kind {
            Kind::Interface => interfaces.to_vec(),
            _ => wirings.flat_map(|it| it.public.clone()).collect(),
        }
    }

    /// With whether every part was there.
    fn assemble(&self, vm: &Resource, interfaces: &[Text]) -> (Box<[Address]>, bool) {
        let named = |kind| {
            self.names(kind, interfaces)
                .into_iter()
                .map(move |name| (kind, name))
        };
        let parts = named(Kind::Interface).chain(named(Kind::Address));
        let wirings = Vec::from_iter(parts.map(|part| self.parts.get(&part)));
        let host = &vm.properties.os_profile.computer_name;
        let host = if host.is_empty() { &vm.name } else { host };
        let domains = wirings.iter().flatten().filter(|it| !it.domain.is_empty());
        let all = itertools::chain!(
            wirings.iter().flatten().flat_map(|it| it.addresses.clone()),
            [(Hostname, host.clone()), (InternalDns, host.clone())],
            domains.map(|it| (InternalDns, format!("{host}.{}", it.domain).into())),
        );
        let all = all.filter(|(_, address)| !address.is_empty());
        let all = all.map(|(kind, address)| Address { kind, address });
        (all.collect(), wirings.iter().all(Option::is_some))
    }
}

/// Those in the scope's group, as the credentials may reach no other.
fn interfaces(arm: &Arm<'_>, vm: &Resource) -> Vec<Text> {
    let all = vm.properties.network_profile.network_interfaces.iter();
    let own = all.filter(|it| arm.is_under(&it.id, Kind::Interface, it.name()));
    own.map(Link::name).map(key).collect()
}

fn remember(arm: &Arm<'_>, vm: &Resource, addresses: Box<[Address]>) -> Box<[Address]> {
    arm.memory().of(vm).addresses.insert(addresses).clone()
}
