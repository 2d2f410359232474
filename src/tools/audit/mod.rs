//! `drover audit`: gathers Machines, VMs and Nodes, and reports where they disagree.

mod findings;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use futures::future::join_all;
use itertools::Itertools;
use serde::Serialize;

use self::findings::{Evidence, Finding, Tagged, vm_key};
use super::error::ToolError;
use super::report::{Report, counted, only_if, table};
use super::session::Session;
use super::snapshot::{Identified, Machine, Snapshot};
use super::vm;
use crate::api::inspect::{Drifted, Unread};
use crate::api::openshift::orphans::{Entry, Places};
use crate::config::Api;
use crate::k8s::{KubeError, named};
use crate::lifecycle::History;
use crate::model::{
    Few, Lookup, LookupKind, Meta, Object, Outcome, Owner, Request, Scope, Text, Time,
};

#[derive(Serialize)]
pub struct Audit {
    /// Every namespace if null.
    namespace: Option<Text>,
    machines: usize,
    /// Those of the Machines that are for other controllers.
    skipped: usize,
    vms: usize,
    /// Null if Nodes were not compared.
    nodes: Option<usize>,
    findings: Vec<Finding>,
    /// They are no findings, as a set need not replace them.
    drifted: Vec<DriftedMachine>,
    complete: bool,
    /// What could not be seen.
    gaps: Vec<String>,
}

#[derive(Serialize)]
struct DriftedMachine {
    machine: String,
    #[serde(flatten)]
    drift: Drifted,
}

/// What could not be looked at, by cause, so that a fleet with one bad Secret takes one line.
#[derive(Default)]
struct Gaps(BTreeMap<String, Vec<String>>);

impl Gaps {
    fn add(&mut self, cause: impl ToString, machine: Option<&Machine>) {
        let affected = self.0.entry(cause.to_string()).or_default();
        affected.extend(machine.map(|it| it.title.clone()));
    }

    fn lines(self) -> Vec<String> {
        let line = |(cause, affected): (String, Vec<String>)| match affected.as_slice() {
            [] => cause,
            [only] => format!("{only}: {cause}"),
            [first, rest @ ..] => format!("{first} and {} more: {cause}", rest.len()),
        };
        self.0.into_iter().map(line).collect()
    }
}

pub async fn audit(session: &Session, stuck_after: Duration) -> Result<Audit, ToolError> {
    session.require_one_cluster()?;
    let ((snapshot, sees_all), mut gaps) = (all_machines(session).await?, Gaps::default());
    // A set that is scaled to zero may have left VMs where no Machine would lead us.
    let (trials, unread) = snapshot.trials().await;
    for error in snapshot.unreadable.iter().chain(&unread) {
        gaps.add(error, None);
    }
    let made_up = trials.iter().map(|it| &it.machine);
    let mut identified = snapshot.identify(snapshot.selected().chain(made_up)).await;
    let stored = stored_places(&snapshot).await;
    let stored = stored.map_err(|it| gaps.add(it, None)).unwrap_or_default();
    let is_foreign = |it: &Identified<'_>| matches!(it.1, Err(Unread::Foreign));
    if stored.is_empty() && identified.iter().all(is_foreign) {
        let place = session.place();
        let cause = format!("no Machine or template in {place} names a cloud to search");
        gaps.add(cause, None);
    }

    let known = identified.iter().flat_map(|(_, identity)| identity);
    let known = known.map(|it| (it.scope.clone(), it.owner.clone()));
    let (tagged, failed) = sweep(session, known.chain(stored.clone())).await;
    for cause in stored.iter().filter_map(|(scope, _)| failed.get(scope)) {
        gaps.add(cause, None);
    }
    for (machine, identity) in &identified {
        match identity {
            Ok(it) if let Some(cause) = failed.get(&it.scope) => gaps.add(cause, Some(machine)),
            Err(Unread::Waits(wait)) => gaps.add(&wait.message, Some(machine)),
            _ => {}
        }
    }
    identified.truncate(snapshot.selected().count());
    let looks = identified.iter().map(async |(machine, identity)| {
        let identity = identity.as_ref().ok();
        let identity = identity.filter(|it| !failed.contains_key(&it.scope))?;
        let vm = vm::find(identity, &snapshot.view(&machine.meta), History::Fresh).await;
        Some((machine, identity.scope.place.clone(), vm))
    });
    let mut vms = HashMap::new();
    for (machine, place, vm) in join_all(looks).await.into_iter().flatten() {
        vm.why_unknown().inspect(|it| gaps.add(it, Some(machine)));
        vms.insert(machine.meta.uid.clone(), (place, vm));
    }
    let mut evidence = Evidence {
        vms,
        tagged,
        nodes: Vec::new(),
        stuck_after,
        now: session.clients.now(),
    };

    let (vms, mut nodes) = (evidence.vm_count(), None);
    // What has no Machine has none of its labels either.
    if !session.selector.is_empty() {
        evidence.tagged.clear();
    } else if session.sees_nodes {
        match session.nodes(None).await {
            Ok(found) => (nodes, evidence.nodes) = (Some(found.len()), found),
            Err(error) => gaps.add(error, None),
        }
    }
    let suspects = evidence.unclaimed(&snapshot);
    let looks = join_all(suspects.map(|vm| if_still_there(session, vm))).await;
    evidence.tagged = looks.into_iter().flatten().collect();
    let mut findings = evidence.findings(&snapshot);
    if !findings.is_empty() {
        // Machines came and went while the cloud was read, so only what holds at both ends counts.
        let later = evidence.findings(&all_machines(session).await?.0);
        let later: HashSet<_> = later.iter().map(Finding::key).collect();
        findings.retain(|finding| later.contains(&finding.key()));
    }
    if !sees_all && findings.iter().any(|finding| finding.machine.is_none()) {
        let gap = "other namespaces cannot be listed, and their Machines may own what is reported";
        gaps.add(gap, None);
    }
    Ok(Audit {
        namespace: session.namespace.clone(),
        machines: identified.len(),
        skipped: identified.iter().filter(|it| is_foreign(it)).count(),
        vms,
        nodes,
        findings,
        drifted: snapshot.settle(|| drifted(&snapshot)).await,
        complete: gaps.0.is_empty(),
        gaps: gaps.lines(),
    })
}

fn drifted(snapshot: &Snapshot<'_>) -> Vec<DriftedMachine> {
    let staying = snapshot.selected().filter(|it| it.meta.deleted.is_none());
    Vec::from_iter(staying.filter_map(|it| {
        Some(DriftedMachine {
            drift: it.reconciler.drift(&snapshot.view(&it.meta))?,
            machine: it.meta.key.to_string(),
        })
    }))
}

/// Every Machine that may own a VM or a Node here, or failing that those of the namespace alone.
async fn all_machines(session: &Session) -> Result<(Snapshot<'_>, bool), ToolError> {
    let list = |namespace| Snapshot::list(session, namespace, None, |_, _| {});
    let is_whole = session.namespace.is_none() || session.choice.api() == Api::Gardener;
    if !is_whole && let Ok(all) = list(None).await {
        return Ok((all, true));
    }
    Ok((list(session.namespace.as_ref()).await?, is_whole))
}

/// The places that the controller has stored for its own search, and that nothing else may name.
async fn stored_places(snapshot: &Snapshot<'_>) -> Result<Vec<(Scope, Owner)>, ToolError> {
    let (session, nobody) = (snapshot.session, Meta::default());
    if session.choice.api() != Api::Openshift {
        return Ok(Vec::new());
    }
    let api = session.api(Places::RESOURCE, false, session.namespace.as_ref());
    let all = match api.list(named(Some(Places::NAME)), Places::parse).await {
        // A user who may not read them has none.
        Err(KubeError::Refused(_)) => Vec::new(),
        listed => listed.map_err(|error| ToolError::List("the stored places", error))?,
    };
    let view = snapshot.view(&nobody);
    let sites = all.iter().flat_map(|places| {
        let site = |entry: &Entry| entry.site(&places.meta().key.namespace, &view);
        places.entries.iter().flat_map(site)
    });
    let sites = sites.map(|it| (it.scope.clone(), it.owner(Text::default(), Text::default())));
    Ok(snapshot.settle(|| sites.clone().collect()).await)
}

/// One sweep of each scope. Returns the VMs with a cluster's tags, and why any scope failed.
async fn sweep(
    session: &Session,
    owners: impl Iterator<Item = (Scope, Owner)>,
) -> (Vec<Tagged>, HashMap<Scope, String>) {
    let searches = owners.map(|(scope, owner)| ((scope, owner.marks.clone()), owner));
    let searches: HashMap<_, _> = searches.collect();
    let asked = searches.into_iter().map(async |((scope, tags), owner)| {
        let answer = session.ask(&scope, Request::Census(tags, Time::EPOCH));
        (answer.await, scope, owner)
    });
    let (mut tagged, mut failed) = (BTreeMap::new(), HashMap::new());
    for (answer, scope, owner) in join_all(asked).await {
        match answer {
            // Two credentials may show the same VM.
            Ok(Outcome::Seen(seen)) => {
                let vm = |it| (scope.clone(), owner.clone(), it);
                tagged.extend(seen.instances.into_iter().map(|it| (vm_key(&it), vm(it))));
            }
            Ok(_) => {}
            Err(error) => {
                let cause = format!("cannot list the VMs in {}: {error}", scope.place);
                failed.insert(scope, cause);
            }
        }
    }
    (tagged.into_values().collect(), failed)
}

/// A sweep takes time, and may show a VM that has since gone with its Machine.
async fn if_still_there(
    session: &Session,
    vm @ (scope, owner, instance): &Tagged,
) -> Option<Tagged> {
    let lookup = Lookup {
        owner: owner.clone(),
        ids: Few::from_iter([instance.id.clone()]),
        way: LookupKind::ById,
    };
    match session.ask(scope, Request::Exists(lookup)).await {
        Ok(Outcome::Seen(seen)) if seen.instances.is_empty() => None,
        _ => Some(vm.clone()),
    }
}

impl Report for Audit {
    fn lines(&self) -> Vec<String> {
        let rows = self.findings.iter().map(Finding::row);
        let mut lines = table(["FINDING", "MACHINE", "VM", "NODE", "DETAIL"], rows);
        let details = |it: &DriftedMachine| it.drift.differences.iter().join("; ");
        let details = Vec::from_iter(self.drifted.iter().map(details));
        let rows = self.drifted.iter().zip(&details);
        let rows = rows.map(|(it, details)| [&it.machine, &*it.drift.set, details]);
        lines.extend(table(["DRIFTED", "MACHINESET", "DIFFERENCES"], rows));
        lines.extend(self.gaps.iter().map(|gap| format!("not seen: {gap}")));
        let skipped = format!(" ({} left to other controllers)", self.skipped);
        let place = self.namespace.as_ref().map(|it| format!("namespace {it}"));
        let nodes = self.nodes.map(|count| counted(count, "Node"));
        let drifted = format!(", {} drifted", self.drifted.len());
        let caveat = "; the view was incomplete, so there may be more";
        lines.push(format!(
            "{}{} in {}, {}, {}: {}{}{}",
            counted(self.machines, "Machine"),
            only_if(self.skipped > 0, &skipped),
            place.as_deref().unwrap_or("all namespaces"),
            counted(self.vms, "VM"),
            nodes.as_deref().unwrap_or("Nodes not compared"),
            counted(self.findings.len(), "finding"),
            only_if(!self.drifted.is_empty(), &drifted),
            only_if(!self.complete, caveat),
        ));
        lines
    }

    fn is_clean(&self) -> bool {
        self.findings.is_empty() && self.complete
    }
}
