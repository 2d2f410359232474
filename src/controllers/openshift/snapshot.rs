//! The Machines and Nodes, as one round sees them.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use crate::api::openshift::OpenshiftReconciler;
use crate::engine::active_config::ActiveConfig;
use crate::engine::shared::Engine;
use crate::fleet::member::Member;
use crate::model::{ObjectKey, Text, Time};
use crate::node::Node;

/// By the UID of their controller.
type Families = HashMap<Option<Text>, Vec<Member>>;

pub struct Snapshot<'a> {
    pub engine: &'a Engine<OpenshiftReconciler>,
    pub now: Time,
    pub active: Rc<ActiveConfig>,
    arrivals: HashSet<ObjectKey>,
    /// Made once for all the objects of a round, and only if one asks.
    namespaces: OnceCell<HashMap<Text, Families>>,
}

impl<'a> Snapshot<'a> {
    pub fn new(engine: &'a Engine<OpenshiftReconciler>, arrivals: HashSet<ObjectKey>) -> Self {
        Self {
            engine,
            now: engine.context.now(),
            active: engine.context.active(),
            arrivals,
            namespaces: OnceCell::new(),
        }
    }

    pub fn machines_in(&self, namespace: &str) -> impl Iterator<Item = &Member> {
        self.families(namespace)
            .into_iter()
            .flat_map(Families::values)
            .flatten()
    }

    /// The Machines that `owner` controls, and those that nothing does.
    pub fn own_and_orphaned(&self, namespace: &str, owner: &Text) -> impl Iterator<Item = &Member> {
        let families = self.families(namespace);
        let controllers = [Some(owner.clone()), None].into_iter();
        controllers
            .filter_map(move |controller| families?.get(&controller))
            .flatten()
    }

    /// Whether the watch shows this Machine, or has since the last round.
    pub fn has_shown(&self, key: &ObjectKey) -> bool {
        self.arrivals.contains(key) || self.engine.machines.objects().contains_key(key)
    }

    fn families(&self, namespace: &str) -> Option<&Families> {
        let namespaces = self.namespaces.get_or_init(|| {
            let mut namespaces = HashMap::<Text, Families>::new();
            for machine in self.engine.machines.objects().values() {
                let member = Member::from(&**machine).within(&self.active.act_on);
                let families = namespaces
                    .entry(member.meta.key.namespace.clone())
                    .or_default();
                families
                    .entry(member.controller.clone())
                    .or_default()
                    .push(member);
            }
            namespaces
        });
        namespaces.get(namespace)
    }
}

pub fn node_of<'n>(machine: &Member, nodes: &'n HashMap<ObjectKey, Arc<Node>>) -> Option<&'n Node> {
    nodes
        .get(&ObjectKey::new("", machine.node.clone()?))
        .map(Arc::as_ref)
}
