//! A Machine's VM and Node, as the controller's own state machines find them if they may only look.

use std::sync::Arc;

use super::session::Session;
use super::snapshot::{Machine, View};
use crate::api::inspect::Identity;
use crate::lifecycle::{Goal, History, Next, Presence, Vm};
use crate::model::{
    Answer, Blocked, Instance, InstanceId, Lookup, LookupKind, Outcome, Request, Scope, Text, Time,
};
use crate::node::{Claim, Links, Node, NodeHints, NodeIntent, NodeRef, internal_ips};

/// A sweep, a check of the account and a direct look come well within this.
const MAX_LOOKS: usize = 8;

#[derive(Default)]
pub struct VmStatus {
    pub instance: Option<Arc<Instance>>,
    pub duplicates: Vec<InstanceId>,
    /// The Machine has had a VM, and a direct look in the right account missed it.
    pub missing: bool,
    /// Why no more can be said, or why the VM is not the Machine's.
    pub blocked: Option<Blocked>,
}

impl VmStatus {
    /// Why finding no VM would prove nothing.
    pub fn why_unknown(&self) -> Option<&Blocked> {
        let is_unsure = |it: &&Blocked| matches!(it, Blocked::Lookup(_) | Blocked::WrongAccount(_));
        self.blocked.as_ref().filter(is_unsure)
    }
}

/// With a fresh history all Machines share one sweep of a scope. Any other takes a direct look.
pub async fn find(identity: &Identity, view: &View<'_>, history: History) -> VmStatus {
    let session = view.snapshot.session;
    // Time stands still, so whatever it would do later is left undone.
    let subject = identity.subject(view, &session.policy.timeouts, session.clients.now());
    let mut vm = Vm::new(history, subject.timeouts, subject.now);
    for _ in 0..MAX_LOOKS {
        let answer = match vm.advance(Goal::find(), &subject) {
            Next::Ask(Request::Exists(lookup)) if history != History::Fresh => {
                look_directly(session, &identity.scope, lookup).await
            }
            Next::Ask(request @ (Request::Exists(_) | Request::Check(_))) => {
                session.ask(&identity.scope, request).await
            }
            _ => break,
        };
        vm.hear(answer, &subject);
    }
    VmStatus {
        instance: vm.instance().cloned(),
        duplicates: vm.duplicates().cloned().collect(),
        missing: matches!(vm.presence(), Presence::Missing { .. }),
        blocked: vm.blocked().cloned(),
    }
}

/// Two calls in place of a sweep, which finds VMs both by ID and by name.
async fn look_directly(session: &Session, scope: &Scope, lookup: Lookup) -> Answer {
    let look = |way| {
        let lookup = lookup.clone();
        session.ask(scope, Request::Exists(Lookup { way, ..lookup }))
    };
    match lookup.way {
        LookupKind::ById | LookupKind::ByName => look(lookup.way).await,
        _ if lookup.ids.is_empty() => look(LookupKind::ByName).await,
        _ => match tokio::try_join!(look(LookupKind::ById), look(LookupKind::ByName))? {
            (Outcome::Seen(mut both), Outcome::Seen(named)) => {
                both.instances.extend(named.instances);
                both.knows_cluster |= named.knows_cluster;
                Ok(Outcome::Seen(both))
            }
            (other, _) => Ok(other),
        },
    }
}

/// Those of `nodes` that these Machines, each with its VM, would be linked to.
pub fn nodes_of<'a>(
    machines: impl IntoIterator<Item = (&'a Machine, Option<&'a Instance>)>,
    nodes: &[Arc<Node>],
) -> Vec<Arc<Node>> {
    let mut links = Links::default();
    nodes.iter().for_each(|node| drop(links.put(node.clone())));
    let link = |(machine, instance): (&Machine, _)| {
        links.claim(&machine.meta.uid, claim(machine, instance));
        links.node_of(&machine.meta.uid).cloned()
    };
    machines.into_iter().filter_map(link).collect()
}

pub fn readiness(node: &Node) -> &'static str {
    if node.is_ready() { "Ready" } else { "NotReady" }
}

fn claim(machine: &Machine, instance: Option<&Instance>) -> Arc<Claim> {
    let record = &machine.record;
    let stated = Some(&record.provider_id).filter(|id| !id.is_empty());
    let provider_id = stated.or(instance.map(|instance| &instance.id));
    Arc::new(Claim {
        machine: machine.meta.key.clone(),
        held: record.node.clone().map(|name| NodeRef {
            name,
            uid: Text::default(),
        }),
        clues: provider_id.map(|id| NodeHints {
            provider_id: id.clone(),
            internal_ips: internal_ips(instance.map_or(&[], |instance| &instance.addresses)),
            vm_created: instance.map_or(Time::EPOCH, |instance| instance.created),
            machine_created: machine.meta.created,
            verified: instance.is_some(),
        }),
        wish: NodeIntent::Nothing,
    })
}
