//! What the controller's own state machine concludes about a Machine's VM, if it may only look.

use std::sync::Arc;

use super::family::Machine;
use super::session::Session;
use super::snapshot::View;
use crate::api::inspect::Identity;
use crate::lifecycle::{Goal, History, Next, Presence, Subject, Vm};
use crate::model::{
    Answer, Blocked, Instance, InstanceId, Lookup, Outcome, Request, Scope, Tags, Text, Time, Way,
};
use crate::node::{Claim, Clues, NodeRef, Wish, internal_ips};

/// A sweep, a check of the account and a direct look come well within this.
const MAX_LOOKS: usize = 8;

#[derive(Clone, Default)]
pub struct Survey {
    pub instance: Option<Arc<Instance>>,
    pub duplicates: Vec<InstanceId>,
    /// The Machine has had a VM, and a direct look in the right account missed it.
    pub missing: bool,
    /// Why no more can be said, or why the VM is not the Machine's.
    pub blocked: Option<Blocked>,
}

impl Survey {
    /// Why finding no VM would prove nothing.
    pub fn doubt(&self) -> Option<&Blocked> {
        let is_doubt = |it: &&Blocked| matches!(it, Blocked::Lookup(_) | Blocked::WrongAccount(_));
        self.blocked.as_ref().filter(is_doubt)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    /// Share one listing of the scope with every other Machine.
    Sweep,
    Direct,
}

pub async fn survey(identity: &Identity, view: &View<'_>, manner: Manner) -> Survey {
    let session = view.session;
    let subject = Subject {
        owner: &identity.owner,
        stored_id: identity.stored_id.as_ref(),
        provisioned: identity.provisioned,
        intent: identity.intent.as_ref(),
        scope: Ok(&identity.scope),
        spec: identity.spec.as_ref(),
        groups: &[],
        confirmed: false,
        hold: Default::default(),
        neighbours: view,
        timeouts: &session.policy.timeouts,
        // Time stands still, so whatever it would do later is left undone.
        now: session.visit.now(),
    };
    let history = match manner {
        Manner::Sweep => History::Fresh,
        Manner::Direct => History::Settled,
    };
    let no_recipe = Blocked::Missing(String::new());
    let mut vm = Vm::new(history, subject.timeouts, subject.now);
    for _ in 0..MAX_LOOKS {
        let goal = Goal::Run {
            recipe: Err(no_recipe.clone()),
            may_create: false,
            repair: Tags::new(),
        };
        let answer = match vm.advance(goal, &subject) {
            Next::Ask(Request::Exists(lookup)) if manner == Manner::Direct => {
                look_directly(session, &identity.scope, lookup).await
            }
            Next::Ask(request @ (Request::Exists(_) | Request::Check(_))) => {
                session.ask(&identity.scope, request).await
            }
            _ => break,
        };
        vm.hear(answer, &subject);
    }
    Survey {
        instance: vm.instance().cloned(),
        duplicates: vm.duplicates().cloned().collect(),
        missing: matches!(vm.presence(), Presence::Missing { .. }),
        blocked: vm.blocked().filter(|it| **it != no_recipe).cloned(),
    }
}

/// Two calls in place of a sweep, which finds VMs both by ID and by name.
async fn look_directly(session: &Session, scope: &Scope, lookup: Lookup) -> Answer {
    let look = |way| {
        session.ask(
            scope,
            Request::Exists(Lookup {
                way,
                ..lookup.clone()
            }),
        )
    };
    match lookup.way {
        Way::ById | Way::ByName => look(lookup.way).await,
        _ if lookup.ids.is_empty() => look(Way::ByName).await,
        _ => match tokio::try_join!(look(Way::ById), look(Way::ByName))? {
            (Outcome::Seen(mut both), Outcome::Seen(named)) => {
                both.instances.extend(named.instances);
                both.knows_cluster |= named.knows_cluster;
                Ok(Outcome::Seen(both))
            }
            (other, _) => Ok(other),
        },
    }
}

/// How the Machine's Node is found, for [`Links`](crate::node::Links).
pub fn claim(machine: &Machine, instance: Option<&Instance>) -> Arc<Claim> {
    let record = &machine.record;
    let stated = Some(&record.provider_id).filter(|id| !id.is_empty());
    let provider_id = stated.or(instance.map(|instance| &instance.id));
    Arc::new(Claim {
        machine: machine.meta.key.to_string().into(),
        held: record.node.clone().map(|name| NodeRef {
            name,
            uid: Text::default(),
        }),
        clues: provider_id.map(|id| Clues {
            provider_id: id.clone(),
            internal_ips: internal_ips(instance.map_or(&[], |instance| &instance.addresses)),
            vm_created: instance.map_or(Time::EPOCH, |instance| instance.created),
            verified: instance.is_some(),
        }),
        wish: Wish::Nothing,
    })
}
