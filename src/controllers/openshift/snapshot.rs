//! The Machines and Nodes, as one pass sees them.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use itertools::Itertools;

use crate::api::openshift::OpenshiftReconciler;
use crate::engine::{ActiveConfig, Engine};
use crate::fleet::member::Member;
use crate::model::{Meta, ObjectKey, Text, Time};
use crate::node::Node;

/// By namespace and the UID of their controller.
type Members = HashMap<(Text, Option<Text>), Vec<Member>>;

pub struct Snapshot<'a> {
    pub engine: &'a Rc<Engine<OpenshiftReconciler>>,
    pub now: Time,
    pub active: Rc<ActiveConfig>,
    arrivals: HashSet<ObjectKey>,
    /// Made once in a pass, and only if an object asks.
    members: OnceCell<Members>,
}

impl<'a> Snapshot<'a> {
    pub fn new(engine: &'a Rc<Engine<OpenshiftReconciler>>, arrivals: HashSet<ObjectKey>) -> Self {
        Self {
            engine,
            now: engine.context.now(),
            active: engine.context.active(),
            arrivals,
            members: OnceCell::new(),
        }
    }

    pub fn machines_in(&self, namespace: &Text) -> impl Iterator<Item = &Member> {
        let own = self.members().iter().filter(|(key, _)| key.0 == *namespace);
        own.flat_map(|(_, members)| members)
    }

    /// The Machines that `owner` controls, and those that nothing does.
    pub fn own_and_orphaned(&self, owner: &Meta) -> impl Iterator<Item = &Member> {
        let keys = [Some(owner.uid.clone()), None].map(|uid| (owner.key.namespace.clone(), uid));
        keys.map(|key| self.members().get(&key))
            .into_iter()
            .flatten()
            .flatten()
    }

    /// Whether the watch shows this Machine, or has since the last pass.
    pub fn has_shown(&self, key: &ObjectKey) -> bool {
        self.arrivals.contains(key) || self.engine.machines.objects().contains_key(key)
    }

    /// When to look again, if a stale watch forbids deletes for now.
    pub fn blind_until(&self) -> Option<Time> {
        let context = &self.engine.context;
        (context.is_blind()).then(|| self.now + context.policy.timeouts.poll)
    }

    fn members(&self) -> &Members {
        self.members.get_or_init(|| {
            let (machines, act_on) = (self.engine.machines.objects(), &self.active.act_on);
            let members = machines
                .values()
                .map(|it| Member::from(&**it).within(act_on));
            members.into_group_map_by(|it| (it.meta.key.namespace.clone(), it.controller.clone()))
        })
    }
}

pub fn node_of<'n>(machine: &Member, nodes: &'n HashMap<ObjectKey, Arc<Node>>) -> Option<&'n Node> {
    Some(nodes.get(&ObjectKey::new("", machine.node.clone()?))?)
}
