//! `drover explain`: one Machine beside its VM and its Node, and all that it waits for.

mod controller;
mod pods;
mod release;
mod report;

use std::sync::Arc;

use futures::future::join_all;
use serde_json::Value;
use url::Url;

pub use self::report::Explanations;
use self::report::{Explanation, Seen};
use super::family::{Machine, Roster};
use super::session::{Session, ToolError};
use super::snapshot::{Snapshot, View};
use super::survey::{Manner, Survey, claim, survey};
use crate::api::inspect::{Identity, Unread, text};
use crate::k8s::EVENTS;
use crate::model::{Blocked, Instance, Object, Power, Wait};
use crate::node::{Links, Node};

/// Each costs several calls. More than this is a job for `drover audit`.
const MAX_MACHINES: usize = 50;

pub struct Question {
    /// With none, every Machine that the selector matches.
    pub name: Option<String>,
    pub controller: Option<Url>,
    /// For the controller. The kubeconfig's own is never sent there.
    pub token: Option<String>,
    pub ask_cloud: bool,
}

pub async fn explain(session: &Session, question: &Question) -> Result<Explanations, ToolError> {
    let (name, kind) = (question.name.as_deref(), session.family.resource.kind);
    let roster = Roster::list(session, session.namespace.as_ref(), name, |_, _| {}).await?;
    let chosen = roster.machines.iter().filter(|it| session.is_about(it));
    let chosen: Vec<&Machine> = chosen.collect();
    let (count, place) = (chosen.len(), session.whereabouts());
    let problem = match (name, count, roster.unreadable.first()) {
        (Some(_), 0, Some(problem)) => ToolError::Failed(problem.clone()),
        (Some(name), 0, _) => ToolError::Failed(format!("there is no {kind} {name:?} in {place}")),
        (None, 0, _) => ToolError::Failed(format!("no {kind} in {place} matches the selector")),
        (Some(name), 2.., _) => ToolError::Usage(format!(
            "{count} namespaces have a {kind} {name:?}; choose one with -n"
        )),
        _ if count > MAX_MACHINES => ToolError::Usage(format!(
            "{count} Machines match, and the limit is {MAX_MACHINES}; narrow the selector, or run drover audit"
        )),
        _ => {
            let each = chosen
                .iter()
                .map(|machine| one(session, &roster, machine, question));
            return Ok(Explanations::new(join_all(each).await, name.is_some()));
        }
    };
    Err(problem)
}

async fn one(
    session: &Session,
    roster: &Roster,
    machine: &Machine,
    question: &Question,
) -> Explanation {
    let snapshot = Snapshot::new(session);
    let (view, reconciler, record) = (
        snapshot.view(roster, machine),
        &machine.reconciler,
        &machine.record,
    );
    let is_new = !record.provisioned && machine.meta.deleted.is_none();
    let read = || {
        let recipe = is_new.then(|| reconciler.recipe(&view)?.err()).flatten();
        (
            reconciler.identity(&view),
            reconciler.first_obstacle(&view),
            recipe,
        )
    };
    let (identity, obstacle, recipe) = snapshot.settle(read).await;
    let looking = async {
        match &identity {
            Ok(identity) if question.ask_cloud => {
                Ok(look(identity, machine, &snapshot, &view).await)
            }
            Ok(_) => Err("--no-cloud was given".to_owned()),
            Err(Unread::Foreign) => Err("the Machine is for another controller".to_owned()),
            Err(Unread::Waits(wait)) => Err(wait.message.clone()),
        }
    };
    let (survey, controller) = tokio::join!(looking, controller::find(session, machine, question));
    let instance = survey.as_ref().ok().and_then(|it| it.instance.clone());
    let node = node(session, machine, instance.as_deref()).await;
    let mut report = Explanation::new(session, machine, &survey, &node, controller.clone());

    // What knows best comes first, as a repeat only adds its time.
    report.add("controller", controller.waits());
    report.add("objects", obstacle.as_ref().map(Wait::from));
    report.add(
        "objects",
        match identity {
            Err(Unread::Waits(wait)) => Some(wait),
            Err(Unread::Foreign) => Some(Wait::new(
                "OtherController",
                "it is for no cloud that drover drives",
            )),
            Ok(_) => recipe,
        },
    );
    report.add(
        "cloud",
        survey.iter().flat_map(|survey| in_cloud(machine, survey)),
    );
    match (&node, machine.meta.deleted) {
        (Seen::Found(node), Some(deleted)) if !record.drained => {
            report.add("objects", pods::waits(session, node, deleted).await);
        }
        (Seen::Absent, None)
            if record.provisioned && !survey.as_ref().is_ok_and(|it| it.missing) =>
        {
            let wait = Wait::new("NoNode", "no Node has registered for its VM");
            report.add(
                "objects",
                [wait.since(instance.map(|instance| instance.started))],
            );
        }
        _ => {}
    }
    if machine.meta.deleted.is_some() && !record.foreign_finalizers.is_empty() {
        let message = format!(
            "it has the finalizers {}",
            record.foreign_finalizers.join(", ")
        );
        report.add("objects", [Wait::new("Finalizer", message)]);
    }
    report.add("status", record.stated.clone());
    if record.stated.is_none() && (is_new || machine.meta.deleted.is_some()) {
        report.add("event", last_warning(session, machine).await);
    }
    report.date_deletion();
    report
}

/// Other Machines are read only if the VM was not made for this one, and so may be one of theirs.
async fn look(
    identity: &Identity,
    machine: &Machine,
    snapshot: &Snapshot<'_>,
    view: &View<'_>,
) -> Survey {
    let (owner, first) = (
        &identity.owner,
        survey(identity, view, Manner::Direct).await,
    );
    let Some(vm) = first.instance.as_ref().filter(|it| !it.was_made_for(owner)) else {
        return first;
    };
    let name = Some(vm.machine_name(owner.naming).unwrap_or(&vm.name).as_str());
    for namespace in [None, Some(&machine.meta.key.namespace)] {
        if let Ok(namesakes) = Roster::list(view.session, namespace, name, |_, _| {}).await {
            let has_rival = (namesakes.machines.iter()).any(|it| it.meta.uid != machine.meta.uid);
            if has_rival {
                return survey(
                    identity,
                    &snapshot.view(&namesakes, machine),
                    Manner::Direct,
                )
                .await;
            }
            break;
        }
    }
    first
}

fn in_cloud(machine: &Machine, survey: &Survey) -> Option<Wait> {
    let deleting = machine.meta.deleted.is_some();
    match (&survey.blocked, &survey.instance) {
        // The report has it, and the fault may be this computer's alone.
        (Some(Blocked::Lookup(_)), _) => None,
        (Some(blocked), _) => Some(blocked.into()),
        (_, Some(vm)) if deleting && vm.deletion_protected => {
            Some((&Blocked::Protected(vm.id.clone())).into())
        }
        (_, Some(vm)) if !deleting && vm.power != Power::Running => Some(Wait::new(
            "NotRunning",
            format!("instance {} is {}", vm.id, vm.state),
        )),
        _ => (survey.missing && !deleting)
            .then(|| Wait::new("MissingInstance", "its VM no longer exists")),
    }
}

async fn node(
    session: &Session,
    machine: &Machine,
    instance: Option<&Instance>,
) -> Seen<Arc<Node>> {
    let (claim, uid) = (claim(machine, instance), &machine.meta.uid);
    if !session.sees_nodes {
        return Seen::Unknown(
            "name the cluster that has the Nodes with --target-kubeconfig".into(),
        );
    }
    if claim.held.is_none() && claim.clues.is_none() {
        return Seen::Absent;
    }
    let only = machine
        .record
        .node
        .as_deref()
        .map(|name| ("metadata.name", name));
    let mut links = Links::default();
    match session
        .list((Node::RESOURCE, true), None, only, Node::parse)
        .await
    {
        Ok(nodes) => nodes
            .into_iter()
            .for_each(|node| drop(links.put(Arc::new(node)))),
        Err(error) => return Seen::Unknown(format!("cannot list Nodes: {error}")),
    }
    links.claim(uid, claim);
    links
        .node_of(uid)
        .cloned()
        .map_or(Seen::Absent, Seen::Found)
}

/// A GCPMachine has no conditions, so this is the only place for a cloud's refusal.
async fn last_warning(session: &Session, machine: &Machine) -> Option<Wait> {
    let only = Some(("involvedObject.uid", machine.meta.uid.as_str()));
    let (namespace, parse) = (&machine.meta.key.namespace, |json: &str| {
        serde_json::from_str::<Value>(json)
    });
    let events = session
        .list((EVENTS, false), Some(namespace), only, parse)
        .await
        .ok()?;
    let order = |event: &&Value| {
        let version = text(event, "/metadata/resourceVersion").parse::<u64>().ok();
        (text(event, "/lastTimestamp").to_owned(), version)
    };
    let last = events
        .iter()
        .max_by_key(order)
        .filter(|it| text(it, "/type") == "Warning")?;
    let since = text(last, "/firstTimestamp")
        .parse::<jiff::Timestamp>()
        .ok()
        .map(Into::into);
    let is_current = since >= machine.meta.deleted;
    is_current.then(|| Wait::new("Warning", text(last, "/message")).since(since))
}
