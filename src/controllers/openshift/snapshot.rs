//! The Machines and Nodes, as one pass sees them.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use itertools::chain;

use crate::api::openshift::OpenshiftReconciler;
use crate::api::openshift::machine::Machine;
use crate::engine::{self, ActiveConfig};
use crate::fleet::member::Member;
use crate::k8s::Store;
use crate::model::{HashMap, HashSet, Meta, ObjectKey, Text, Time, grouped};
use crate::node::Node;

pub type Engine = engine::Engine<OpenshiftReconciler>;

/// By namespace and the UID of their controller.
type Members = HashMap<(Text, Option<Text>), Vec<Member>>;

pub struct Snapshot {
    pub engine: Rc<Engine>,
    pub now: Time,
    pub active: Rc<ActiveConfig>,
    arrivals: HashSet<ObjectKey>,
    /// Made once in a pass, and only if an object asks.
    members: OnceCell<Members>,
}

impl Snapshot {
    pub fn new(engine: Rc<Engine>, arrivals: HashSet<ObjectKey>) -> Self {
        Self {
            now: engine.context.now(),
            active: engine.context.active(),
            engine,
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
        let of = |uid| self.members().get(&(owner.key.namespace.clone(), uid));
        chain(of(Some(owner.uid.clone())), of(None)).flatten()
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
            let member = |it: &Arc<Machine>| Member::from(&**it).within(&self.active.act_on);
            let machines = self.engine.machines.objects();
            let members = machines.values().map(member);
            grouped(members.map(|it| ((it.meta.key.namespace.clone(), it.controller.clone()), it)))
        })
    }
}

pub fn node_of<'n>(machine: &Member, nodes: &'n Store<Node>) -> Option<&'n Node> {
    Some(nodes.get(&ObjectKey::new("", machine.node.clone()?))?)
}
