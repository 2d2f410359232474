//! `drover explain`: one Machine beside its VM and its Node, and all that it waits for.

mod controller;
mod events;
mod objects;
mod pods;
mod report;
mod stuck;
mod waits;
mod way_out;

use std::time::Duration;

use futures::future::{TryFutureExt, join_all};
use url::Url;

use self::controller::Controller;
use self::events::LastEvents;
use self::objects::{Findings, Owners};
use self::report::{Column, Explanation, Explanations, Seen};
use self::waits::Waits;
use super::error::ToolError;
use super::session::Session;
use super::snapshot::{Kinds, Machine, Snapshot};
use super::vm::{self, VmStatus};
use crate::api::inspect::{Identity, Unread};
use crate::k8s::having;
use crate::lifecycle::History;
use crate::model::{Blocked, Obstacle, Power, Wait};

/// Each costs several calls.
const MAX_MACHINES: usize = 50;

pub struct Question<'a> {
    /// With none, every Machine that the selector matches; with no selector either, the stuck ones.
    pub name: Option<&'a str>,
    pub controller: Option<&'a Url>,
    /// For the controller. The kubeconfig's own is never sent there.
    pub token: Option<&'a str>,
    pub ask_cloud: bool,
    pub stuck_after: Duration,
}

pub async fn explain(session: &Session, asked: Question<'_>) -> Result<Explanations, ToolError> {
    let namespace = session.namespace.as_ref();
    let mut snapshot = Snapshot::list(session, namespace, asked.name, |_, _| {}).await?;
    let (kind, place) = (Kinds::of(session).machine.kind, session.place());
    match (asked.name, snapshot.selected().count()) {
        (Some(_), 0) if !snapshot.unreadable.is_empty() => Err(snapshot.unreadable.remove(0)),
        (Some(name), 0) => Err(ToolError::NotFound(kind, name.into(), place)),
        (None, _) if session.selector.is_empty() => Ok(Explanations::Stuck(
            stuck::list(&snapshot, asked.stuck_after).await,
        )),
        (None, 0) => Err(ToolError::NoMatch { kind, place }),
        (Some(name), count @ 2..) => Err(ToolError::Ambiguous(count, kind, name.into())),
        (_, count) if count > MAX_MACHINES => Err(ToolError::TooMany(count, MAX_MACHINES)),
        (name, _) => {
            let each = snapshot.selected().map(|it| one(&snapshot, it, &asked));
            let mut items = join_all(each).await;
            Ok(match items.pop_if(|_| name.is_some()) {
                Some(only) => Explanations::One(only.into()),
                None => Explanations::Many { items },
            })
        }
    }
}

async fn one(snapshot: &Snapshot<'_>, machine: &Machine, asked: &Question<'_>) -> Explanation {
    let (session, meta, record) = (snapshot.session, &machine.meta, &machine.record);
    let findings = snapshot
        .settle(|| Findings::read(snapshot, machine, true))
        .await;
    let (identity, owners) = (&findings.identity, Owners::of(snapshot));
    let looking = async {
        match identity {
            Ok(identity) if asked.ask_cloud => find_vm(snapshot, machine, identity).await,
            _ => VmStatus::default(),
        }
    };
    let asking = controller::ask(session, asked.controller, asked.token, meta);
    let cloud = identity.as_ref().ok().map(|it| it.scope.place.cloud);
    let (vm, actor, leases) =
        tokio::join!(looking, asking, controller::leases(session, meta, cloud));
    let controller = Controller {
        leases,
        unreached: actor.as_ref().err().map(ToString::to_string),
        actor: actor.ok(),
    };
    let why_unknown = match identity {
        Ok(_) if asked.ask_cloud => vm.why_unknown().map(Blocked::to_string),
        Ok(_) => Some("--no-cloud was given".to_owned()),
        Err(Unread::Foreign) => Some("the Machine is for another controller".to_owned()),
        Err(Unread::Waits(wait)) => Some(wait.message.clone()),
    };

    // What knows best comes first, as a repeat only adds its time.
    let mut waits = Waits::default();
    waits.add("controller", controller.waits());
    waits.add("settings", objects::of_settings(snapshot, machine));
    waits.add("objects", findings.waits());
    waits.add("cloud", in_cloud(&vm, meta.deleted.is_some()));
    let owner = owners.draining(machine);
    let node = find_node(session, machine, &vm, owner.is_some(), &mut waits).await;
    waits.add("objects", objects::finalizers(machine));
    waits.add("status", record.stated.clone());
    waits.add("status", owner.map(|it| it.wait()));
    if record.stated.is_none() && (objects::is_new(machine) || meta.deleted.is_some() || vm.missing)
    {
        let only = having("involvedObject.uid", &meta.uid);
        let events = LastEvents::list(session, Some(&meta.key.namespace), only).await;
        waits.add("event", events.warning(meta));
    }
    let drift = snapshot.settle(|| machine.reconciler.drift(&snapshot.view(meta)));
    Explanation {
        drift: drift.await,
        now: session.clients.now(),
        namespace: meta.key.namespace.clone(),
        deleted: meta.deleted,
        machine: Column::of_machine(machine),
        vm: match &vm.instance {
            Some(instance) => Seen::Found(Column::of_vm(instance)),
            None => why_unknown.map_or(Seen::Absent, Seen::Unknown),
        },
        duplicates: vm.duplicates,
        node,
        waits: owners.finish(snapshot, machine, waits),
        controller,
    }
}

/// Other Machines are read only if the VM was not made for this one, and so may be one of theirs.
async fn find_vm(snapshot: &Snapshot<'_>, machine: &Machine, identity: &Identity) -> VmStatus {
    let (meta, owner) = (&machine.meta, &identity.owner);
    let first = vm::find(identity, &snapshot.view(meta), History::Settled).await;
    let Some(vm) = first.instance.as_ref().filter(|it| !it.was_made_for(owner)) else {
        return first;
    };
    let name = Some(vm.machine_name(owner.naming).unwrap_or(&vm.name).as_str());
    let list = |namespace| Snapshot::list(snapshot.session, namespace, name, |_, _| {});
    let listing = list(None).or_else(|_| list(Some(&meta.key.namespace)));
    match listing.await {
        Ok(namesakes) if namesakes.machines.iter().any(|it| it.meta.uid != meta.uid) => {
            vm::find(identity, &namesakes.view(meta), History::Settled).await
        }
        _ => first,
    }
}

fn in_cloud(vm: &VmStatus, deleting: bool) -> Option<Wait> {
    Some(match (&vm.blocked, &vm.instance) {
        // The report has it, and the fault may be this computer's alone.
        (Some(Blocked::Lookup(_)), _) => return None,
        (Some(blocked), _) => blocked.into(),
        (_, Some(vm)) if deleting && vm.deletion_protected => {
            (&Blocked::Protected(vm.id.clone())).into()
        }
        (_, Some(vm)) if !deleting && vm.power != Power::Running => {
            Wait::new("NotRunning", format!("instance {} is {}", vm.id, vm.state))
        }
        _ if vm.missing && !deleting => Wait::new("MissingInstance", "its VM no longer exists"),
        _ => return None,
    })
}

/// Also adds what the Node, or the lack of one, keeps the Machine waiting for.
/// `is_drained_by_owner` is for a drain that is not drover's.
async fn find_node(
    session: &Session,
    machine: &Machine,
    vm: &VmStatus,
    is_drained_by_owner: bool,
    waits: &mut Waits,
) -> Seen {
    let (record, instance) = (&machine.record, vm.instance.as_deref());
    let has_no_clue = record.node.is_none() && record.provider_id.is_empty() && instance.is_none();
    let nodes = match session.sees_nodes {
        true if has_no_clue => Ok(Vec::new()),
        true => session.nodes(record.node.as_deref()).await,
        false => Err(ToolError::NoTarget),
    };
    let node = match nodes {
        Ok(nodes) => vm::nodes_of([(machine, instance)], &nodes).pop(),
        Err(error) => return Seen::Unknown(error.to_string()),
    };
    let deleted = machine.meta.deleted;
    let is_draining = is_drained_by_owner
        || (deleted.is_some() && !record.drained)
        || (deleted.is_none()
            && record
                .stated
                .iter()
                .any(|it| it.obstacle() == Obstacle::Drain));
    match (&node, deleted) {
        (Some(node), _) if is_draining => pods::add_waits(session, node, deleted, waits).await,
        (None, None) if record.provisioned && !vm.missing => {
            let wait = Wait::new("NoNode", "no Node has registered for its VM");
            waits.add("objects", [wait.since(instance.map(|it| it.started))]);
        }
        _ => {}
    }
    node.map_or(Seen::Absent, |node| Seen::Found(Column::of_node(&node)))
}
