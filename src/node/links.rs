//! Which Node is which Machine's. Each change touches only the Machines that it can concern.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use itertools::{Itertools, chain};

use super::{Claim, LinkedNode, Node, NodeIntent, instance_in, internal_ips};
use crate::model::{HashMap, Instance, ObjectKey, Text, Time};

/// How long after a Machine has gone a Node of its VM is still looked out for.
const LINGER: Duration = Duration::from_mins(5);
/// How long after that a registration that was under way may still be stored.
const LAST_REGISTRATION: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Links {
    nodes: HashMap<Text, Arc<Node>>,
    /// Node names by instance and by IP address.
    nodes_by_clue: Index,
    /// By Machine UID, with the name of the linked Node.
    claims: HashMap<Text, (Arc<Claim>, Option<Text>)>,
    /// The UIDs of Machines that have no Node, by each thing that would lead to one.
    seekers: Index,
    /// Machine UIDs by Node name.
    holders: HashMap<Text, Text>,
    /// When each claim that has outlived its Machine ends, soonest first.
    lingering: VecDeque<(Time, Text)>,
}

impl Links {
    /// Returns the Machines whose Node may have changed, as do `release`, `put` and `remove`.
    pub fn claim(&mut self, uid: &Text, claim: Arc<Claim>) -> Vec<Text> {
        let before = self.node_of(uid).cloned();
        self.unlink(uid);
        self.claims.insert(uid.clone(), (claim, None));
        self.link(uid);
        let freed = before.filter(|node| !self.is_linked(node));
        let mut concerned = freed.map(|node| self.relink(&node)).unwrap_or_default();
        concerned.push(uid.clone());
        concerned
    }

    pub fn release(&mut self, uid: &Text) -> Vec<Text> {
        let freed = self.node_of(uid).cloned();
        self.unlink(uid);
        self.claims.remove(uid);
        freed.map(|node| self.relink(&node)).unwrap_or_default()
    }

    /// As `release`, but a Node that is registered or shown just after its VM went is still removed.
    pub fn withdraw(&mut self, uid: &Text, now: Time) -> Vec<Text> {
        let is_unmet = |claim: &&Arc<Claim>| {
            let knows_vm = claim.clues.as_ref().is_some_and(|clues| clues.verified);
            claim.wish == NodeIntent::Remove && claim.held.is_none() && knows_vm
        };
        let Some(claim) = self.claim_of(uid).filter(is_unmet) else {
            return self.release(uid);
        };
        let late = Claim {
            wish: NodeIntent::RemoveLate(now),
            ..Claim::clone(claim)
        };
        self.lingering.push_back((now + LINGER, uid.clone()));
        self.claim(uid, Arc::new(late))
    }

    /// A claim that has lingered for long enough, and is now to be withdrawn.
    pub fn expired(&mut self, now: Time) -> Option<Text> {
        loop {
            let (_, uid) = self.lingering.pop_front_if(|(until, _)| *until <= now)?;
            if self.claim_of(&uid).is_some_and(|it| it.is_lingering()) {
                return Some(uid);
            }
        }
    }

    pub fn put(&mut self, node: Arc<Node>) -> Vec<Text> {
        let name = &node.meta.key.name;
        if let Some(old) = self.nodes.insert(name.clone(), node.clone()) {
            node_clues(&old).for_each(|clue| self.nodes_by_clue.remove(&clue, name));
        }
        node_clues(&node).for_each(|clue| self.nodes_by_clue.insert(clue, name));
        self.relink(&node)
    }

    pub fn remove(&mut self, name: &Text) -> Vec<Text> {
        let Some(old) = self.nodes.remove(name) else {
            return Vec::new();
        };
        node_clues(&old).for_each(|clue| self.nodes_by_clue.remove(&clue, name));
        self.relink(&old)
    }

    pub fn claim_of(&self, uid: &Text) -> Option<&Arc<Claim>> {
        Some(&self.claims.get(uid)?.0)
    }

    pub fn node_of(&self, uid: &Text) -> Option<&Arc<Node>> {
        self.nodes.get(self.claims.get(uid)?.1.as_ref()?)
    }

    pub fn named(&self, name: &Text) -> Option<&Arc<Node>> {
        self.nodes.get(name)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.values()
    }

    pub fn has_node_on(&self, instance: &Instance) -> bool {
        self.near(instance).next().is_some()
    }

    /// The Nodes that lose their VM with this Machine: its own, and any other on these VMs.
    pub fn at_stake(&self, uid: &Text, instances: &[Arc<Instance>]) -> Vec<LinkedNode> {
        let mut nodes = Vec::from_iter(self.node_of(uid).map(|node| node.linked()));
        for instance in instances {
            for node in self.near(instance).filter(|node| node.is_on(instance)) {
                // An address alone does not outweigh another Machine's link.
                let is_anothers = node.provider_id.is_empty() && self.is_linked(node);
                if !is_anothers && nodes.iter().all(|known| known.uid != node.meta.uid) {
                    nodes.push(node.linked());
                }
            }
        }
        nodes
    }

    /// The Nodes with this VM's ID or one of its addresses.
    fn near(&self, instance: &Instance) -> impl Iterator<Item = &Arc<Node>> {
        let clues = chain(internal_ips(&instance.addresses), [instance.id.clone()]);
        clues.flat_map(|clue| self.with_clue(&clue))
    }

    fn with_clue<'a>(&'a self, clue: &Text) -> impl Iterator<Item = &'a Arc<Node>> + use<'a> {
        let names = self.nodes_by_clue.get(clue);
        names.filter_map(|name| self.nodes.get(name))
    }

    fn is_linked(&self, node: &Node) -> bool {
        self.holders.contains_key(&node.meta.key.name)
    }

    /// The Machine that the VM's Node names.
    pub fn machine_on(&self, instance: &Instance) -> Option<ObjectKey> {
        let nodes = self.with_clue(&instance.id);
        let mut nodes = nodes.filter(|node| node.is_newer_than(instance.created));
        nodes.find_map(|node| node.machine.clone())
    }

    fn relink(&mut self, node: &Node) -> Vec<Text> {
        let name = &node.meta.key.name;
        let clues = node_clues(node).chain([name.clone()]);
        let seekers = clues.flat_map(|clue| self.seekers.get(&clue));
        let concerned = Vec::from_iter(chain(self.holders.get(name), seekers).unique().cloned());
        for uid in &concerned {
            self.unlink(uid);
            self.link(uid);
        }
        concerned
    }

    fn unlink(&mut self, uid: &Text) {
        let Some((claim, linked)) = self.claims.get_mut(uid) else {
            return;
        };
        match linked.take() {
            Some(name) => drop(self.holders.remove(&name)),
            None => claim_clues(claim).for_each(|clue| self.seekers.remove(&clue, uid)),
        }
    }

    fn link(&mut self, uid: &Text) {
        let Some(claim) = self.claim_of(uid).cloned() else {
            return;
        };
        let name = self.find(&claim).map(|node| node.meta.key.name.clone());
        match &name {
            Some(name) => drop(self.holders.insert(name.clone(), uid.clone())),
            None => claim_clues(&claim).for_each(|clue| self.seekers.insert(clue, uid)),
        }
        self.claims.insert(uid.clone(), (claim, name));
    }

    fn find(&self, claim: &Claim) -> Option<&Arc<Node>> {
        let free = |node: &&Arc<Node>| !self.is_linked(node);
        let unmarked = |node: &&Arc<Node>| node.machine.iter().all(|it| *it == claim.machine);
        let held = claim.held.as_ref().and_then(|held| {
            let node = self.nodes.get(&held.name);
            node.filter(|node| held.uid.is_empty() || node.meta.uid == held.uid)
        });
        if let Some(node) = held.filter(free).filter(unmarked) {
            return Some(node);
        }
        let clues = claim.clues.as_ref()?;
        // Until the VM is seen, its age is a guess, and wrong for a Machine restored from a backup.
        let vouched_for = |node: &Node| {
            !clues.verified
                && !clues.provider_id.is_empty()
                && node.provider_id == clues.provider_id
                && node.machine.as_ref() == Some(&claim.machine)
        };
        let candidates = |clue: &Text| {
            let nodes = self.with_clue(clue).filter(free);
            nodes.filter(|node| node.is_newer_than(clues.vm_created) || vouched_for(node))
        };
        let instance = instance_in(&clues.provider_id);
        if let NodeIntent::RemoveLate(gone) = claim.wish {
            // The address may be another VM's by now, and so may an ID that is a Machine's name.
            let is_the_vms = |node: &&Arc<Node>| {
                node.meta.created <= gone + LAST_REGISTRATION
                    && (!claim.is_named(&instance) || node.provider_id == clues.provider_id)
            };
            let node = only(candidates(&instance).filter(unmarked).filter(is_the_vms));
            return node.filter(|_| !self.has_live_machine_named(&instance));
        }
        // Where a name is an ID, a VM that was made again takes over the Node of the Machine's first.
        let by_id = self.with_clue(&instance).filter(free).filter(|node| {
            let is_recent = node.is_newer_than(clues.vm_created.min(clues.machine_created));
            node.provider_id == clues.provider_id && (is_recent || vouched_for(node))
        });
        // Addresses are recycled, so one counts only while nothing says that the Node is another's.
        let by_ip = clues.internal_ips.iter().flat_map(candidates);
        let may_be_its = |node: &&Arc<Node>| match instance_in(&node.provider_id) {
            named if named.is_empty() || instance.is_empty() => claim.held.is_none(),
            named => named == instance,
        };
        only(by_id.filter(|node| clues.verified || unmarked(node)))
            .or_else(|| only(by_ip.filter(unmarked).filter(may_be_its)))
    }

    fn has_live_machine_named(&self, name: &str) -> bool {
        let mut claims = self.claims.values();
        claims.any(|(claim, _)| !claim.is_lingering() && claim.is_named(name))
    }
}

/// Several matches are no match.
fn only<'a>(mut nodes: impl Iterator<Item = &'a Arc<Node>>) -> Option<&'a Arc<Node>> {
    let first = nodes.next();
    first.filter(|first| nodes.all(|other| Arc::ptr_eq(first, other)))
}

fn clues(provider_id: &str, ips: &[Text]) -> impl Iterator<Item = Text> {
    chain([instance_in(provider_id)], ips.iter().cloned()).filter(|clue| !clue.is_empty())
}

fn node_clues(node: &Node) -> impl Iterator<Item = Text> {
    clues(&node.provider_id, &node.internal_ips)
}

fn claim_clues(claim: &Claim) -> impl Iterator<Item = Text> {
    let held = claim.held.iter().map(|held| held.name.clone());
    let others = claim
        .clues
        .iter()
        .flat_map(|it| clues(&it.provider_id, &it.internal_ips));
    held.filter(|name| !name.is_empty()).chain(others)
}

/// A map from one text to a few. Nearly every key has one, which then needs no list.
#[derive(Default)]
struct Index {
    first: HashMap<Text, Text>,
    rest: HashMap<Text, Vec<Text>>,
}

impl Index {
    fn get<'a>(&'a self, key: &Text) -> impl Iterator<Item = &'a Text> + use<'a> {
        let rest = self.rest.get(key).into_iter().flatten();
        chain(self.first.get(key), rest)
    }

    fn insert(&mut self, key: Text, value: &Text) {
        self.first
            .entry(key.clone())
            .or_insert_with(|| value.clone());
        if !self.get(&key).contains(value) {
            self.rest.entry(key).or_default().push(value.clone());
        }
    }

    fn remove(&mut self, key: &Text, value: &Text) {
        let all = chain(
            self.first.remove(key),
            self.rest.remove(key).unwrap_or_default(),
        );
        let mut others = all.filter(|each| each != value);
        self.first.extend(others.next().map(|it| (key.clone(), it)));
        let rest = Some(Vec::from_iter(others)).filter(|it| !it.is_empty());
        self.rest.extend(rest.map(|it| (key.clone(), it)));
    }
}
