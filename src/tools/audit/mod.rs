//! `drover audit`: gathers Machines, VMs and Nodes, and reports where they disagree.

mod findings;
mod places;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use serde::Serialize;

use self::findings::{Evidence, Finding, Marked};
use super::family::Roster;
use super::samples::{Identified, identify, trials};
use super::session::{Session, ToolError};
use super::snapshot::Snapshot;
use super::survey::{Manner, survey};
use super::{Report, counted, table};
use crate::api::inspect::{Identity, Unread};
use crate::config::Api;
use crate::model::{Lookup, Object, Outcome, Request, Scope, Text, Time, Way};
use crate::node::Node;

#[derive(Default, Serialize)]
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
    complete: bool,
    /// What could not be seen.
    gaps: Vec<String>,
}

/// What could not be looked at, by cause, so that a fleet with one bad Secret takes one line.
#[derive(Default)]
struct Gaps(BTreeMap<String, Vec<String>>);

impl Gaps {
    fn add(&mut self, cause: impl ToString, what: Option<&String>) {
        self.0
            .entry(cause.to_string())
            .or_default()
            .extend(what.cloned());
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
    let (snapshot, mut gaps) = (Snapshot::new(session), Gaps::default());
    let (roster, sees_all) = everyone(session).await?;
    roster
        .unreadable
        .iter()
        .for_each(|problem| gaps.add(problem, None));
    // A set that is scaled to zero may have left VMs where no Machine would lead us.
    let (trials, unread) = trials(session, &snapshot).await;
    unread.iter().for_each(|problem| gaps.add(problem, None));
    let (real, made_up) = identify(session, &snapshot, &roster, trials.iter()).await;

    let stored = places::stored(session, &snapshot, &roster).await;
    let stored = stored.unwrap_or_else(|error| {
        gaps.add(format!("cannot list the stored places: {error}"), None);
        Vec::new()
    });

    let all = || real.iter().chain(&made_up);
    if stored.is_empty() && all().all(|it| matches!(it.identity, Err(Unread::Foreign))) {
        let place = session.whereabouts();
        let cause = format!("no Machine or template in {place} names a cloud to search");
        gaps.add(cause, None);
    }
    let named = all().flat_map(|it| &it.identity);
    let (marked, failed) = census(session, named.chain(&stored)).await;
    for cause in stored.iter().filter_map(|it| failed.get(&it.scope)) {
        gaps.add(cause, None);
    }
    for Identified {
        title, identity, ..
    } in all()
    {
        let cause = match identity {
            Ok(identity) => failed.get(&identity.scope),
            Err(Unread::Waits(wait)) => Some(&wait.message),
            Err(Unread::Foreign) => None,
        };
        cause.inspect(|cause| gaps.add(cause, Some(title)));
    }
    let looks = real.iter().map(async |it| {
        let identity = it
            .identity
            .as_ref()
            .ok()
            .filter(|own| !failed.contains_key(&own.scope))?;
        let view = snapshot.view(&roster, it.machine);
        Some((
            it,
            identity.scope.place.clone(),
            survey(identity, &view, Manner::Sweep).await,
        ))
    });
    let mut surveys = HashMap::new();
    for (it, place, survey) in join_all(looks).await.into_iter().flatten() {
        survey
            .doubt()
            .inspect(|cause| gaps.add(cause, Some(&it.title)));
        surveys.insert(it.machine.meta.uid.clone(), (place, survey));
    }
    let mut evidence = Evidence {
        chosen: real.iter().map(|it| it.machine.meta.uid.clone()).collect(),
        surveys,
        marked,
        nodes: Vec::new(),
        stuck_after,
        now: session.visit.now(),
    };

    let (vms, mut nodes) = (evidence.vm_count(), None);
    // What has no Machine has none of its labels either.
    if !session.selector.is_empty() {
        evidence.marked.clear();
    } else if session.sees_nodes {
        let parse = |json: &str| Node::parse(json).map(Arc::new);
        match session
            .list((Node::RESOURCE, true), None, None, parse)
            .await
        {
            Ok(found) => (nodes, evidence.nodes) = (Some(found.len()), found),
            Err(error) => gaps.add(format!("cannot list Nodes: {error}"), None),
        }
    }
    evidence.marked = still_there(session, evidence.unclaimed(&roster)).await;
    let mut findings = evidence.findings(&roster);
    if !findings.is_empty() {
        // Machines came and went while the cloud was read, so only what holds at both ends counts.
        let later: HashSet<_> = evidence
            .findings(&everyone(session).await?.0)
            .iter()
            .map(Finding::key)
            .collect();
        findings.retain(|finding| later.contains(&finding.key()));
    }
    if !sees_all && findings.iter().any(|finding| finding.machine.is_none()) {
        gaps.add(
            "other namespaces cannot be listed, and their Machines may own what is reported",
            None,
        );
    }
    Ok(Audit {
        namespace: session.namespace.clone(),
        machines: real.len(),
        skipped: real
            .iter()
            .filter(|it| matches!(it.identity, Err(Unread::Foreign)))
            .count(),
        vms,
        nodes,
        findings,
        complete: gaps.0.is_empty(),
        gaps: gaps.lines(),
    })
}

/// Every Machine that may own a VM or a Node here, or failing that those of the namespace alone.
async fn everyone(session: &Session) -> Result<(Roster, bool), ToolError> {
    let own = session.namespace.as_ref();
    let is_whole = own.is_none() || session.family.api == Api::Gardener;
    if !is_whole && let Ok(all) = Roster::list(session, None, None, |_, _| {}).await {
        return Ok((all, true));
    }
    Ok((Roster::list(session, own, None, |_, _| {}).await?, is_whole))
}

/// One sweep of each scope. Returns the VMs with a cluster's tags, and why any scope failed.
async fn census<'a>(
    session: &Session,
    identities: impl Iterator<Item = &'a Identity>,
) -> (Vec<Marked>, HashMap<Scope, String>) {
    let searches: HashMap<_, _> = identities
        .map(|it| ((&it.scope, &it.owner.marks), it))
        .collect();
    let asked = searches.into_values().map(async |it| {
        let request = Request::Census(it.owner.marks.clone(), Time::EPOCH);
        (it, session.ask(&it.scope, request).await)
    });
    let (mut marked, mut failed) = (BTreeMap::new(), HashMap::new());
    for (Identity { scope, owner, .. }, answer) in join_all(asked).await {
        match answer {
            // Two credentials may show the same VM.
            Ok(Outcome::Seen(sighting)) => {
                marked.extend(sighting.instances.into_iter().map(|instance| {
                    let (scope, owner) = (scope.clone(), owner.clone());
                    (
                        findings::vm_key(&instance),
                        Marked {
                            scope,
                            owner,
                            instance,
                        },
                    )
                }))
            }
            Ok(_) => {}
            Err(error) => {
                let cause = format!("cannot list the VMs in {}: {error}", scope.place.location);
                failed.insert(scope.clone(), cause);
            }
        }
    }
    (marked.into_values().collect(), failed)
}

/// A sweep takes time, and may show a VM that has since gone with its Machine.
async fn still_there(session: &Session, suspects: Vec<Marked>) -> Vec<Marked> {
    let looks = suspects.into_iter().map(async |vm| {
        let lookup = Lookup {
            owner: vm.owner.clone(),
            ids: vec![vm.instance.id.clone()],
            way: Way::ById,
        };
        match session.ask(&vm.scope, Request::Exists(lookup)).await {
            Ok(Outcome::Seen(sighting)) if sighting.instances.is_empty() => None,
            _ => Some(vm),
        }
    });
    join_all(looks).await.into_iter().flatten().collect()
}

impl Report for Audit {
    fn lines(&self) -> Vec<String> {
        let rows = self.findings.iter().map(Finding::row);
        let mut lines = table(["FINDING", "MACHINE", "VM", "NODE", "DETAIL"], rows);
        lines.extend(self.gaps.iter().map(|gap| format!("not seen: {gap}")));
        let skipped = match self.skipped {
            0 => String::new(),
            count => format!(" ({count} left to other controllers)"),
        };
        let place = self
            .namespace
            .as_ref()
            .map(|name| format!("namespace {name}"));
        lines.push(format!(
            "{}{skipped} in {}, {}, {}: {}{}",
            counted(self.machines, "Machine"),
            place.as_deref().unwrap_or("all namespaces"),
            counted(self.vms, "VM"),
            self.nodes
                .map_or("Nodes not compared".into(), |count| counted(count, "Node")),
            counted(self.findings.len(), "finding"),
            if self.complete {
                ""
            } else {
                "; the view was incomplete, so there may be more"
            },
        ));
        lines
    }

    fn is_clean(&self) -> bool {
        self.findings.is_empty() && self.complete
    }
}
