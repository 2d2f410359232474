//! Looks for Gardener's orphan VMs once a period, reports them, and deletes those that may go.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::future::join_all;
use tokio::time::sleep;
use tracing::{info, warn};

use super::classes::Classes;
use super::engine::Engine;
use super::relay;
use crate::api::Related;
use crate::api::core::SecretObject;
use crate::api::gardener::GardenerFlow;
use crate::api::gardener::class::{Class, ClassProvider, node_name, provider_id};
use crate::api::gardener::machine::Machine;
use crate::api::gardener::node::TargetNode;
use crate::api::gardener::orphans::{Claims, Finding, Listed, Orphans};
use crate::cluster::ClusterError;
use crate::model::{
    Instance, Lookup, Naming, ObjectKey, Outcome, Owner, Request, Scope, Shared, Tags, Target,
    Text, Time, Way,
};

pub async fn patrol(classes: &Classes) {
    let (engine, mut memory) = (&classes.engine, Orphans::default());
    let (hub, mut last, mut seconds) = (&engine.hub, Time::EPOCH, HashSet::new());
    loop {
        let Some(searches) = searches(classes) else {
            sleep(hub.policy.timeouts.poll).await;
            continue;
        };
        let all = list(classes, searches, last).await;
        last = hub.now();
        let orphans = confirm(classes, &all, |claims, vm| !claims.cover(vm)).await;
        seconds = report_seconds(&confirm(classes, &all, Claims::is_second).await, &seconds);
        let unused = orphans.len() + seconds.len();
        hub.metrics
            .orphans
            .set(unused.try_into().unwrap_or(i64::MAX));
        let has_node = |vm: &Listed| may_have_node(engine, vm);
        let findings = memory.judge(&all, &orphans, has_node, &hub.policy, hub.now());
        join_all(findings.iter().map(|finding| act(classes, finding))).await;
        sleep(hub.policy.orphans.period).await;
    }
}

type Search = (Scope, Shared<Tags>);

/// Where to look and for which marks. `None` while the view of the cluster is not complete.
fn searches(classes: &Classes) -> Option<HashSet<Search>> {
    let (engine, (known, _)) = (&classes.engine, classes.list());
    let sees_machines = engine.machines.is_synced() && engine.hub.contact.get().is_some();
    if !sees_machines || known.is_empty() {
        return None;
    }
    let secret = |key: &Option<ObjectKey>| match key
        .as_ref()
        .map(|key| engine.related.get::<SecretObject>(key).1)
    {
        Some(Related::Loading) => None,
        Some(Related::Found(found)) => Some(Some(found.secret.clone())),
        _ => Some(None),
    };
    let mut searches = HashSet::new();
    for class in known.iter().map(Arc::as_ref) {
        let Class {
            provider: ClassProvider::Driven(driven),
            ..
        } = class
        else {
            continue;
        };
        let secrets = (secret(&class.secret_ref)?, secret(&class.credentials_ref)?);
        let merged = class.merge_secrets(secrets.0.as_deref(), secrets.1.as_deref());
        if let (Some(place), Ok(credentials)) = (driven.place.clone(), merged.credentials)
            && !driven.marks.is_empty()
        {
            let credentials = Some(credentials);
            searches.insert((Scope { place, credentials }, driven.marks.clone()));
        }
    }
    Some(searches)
}

/// Each VM once, though several classes may show it.
async fn list(classes: &Classes, searches: HashSet<Search>, after: Time) -> Vec<Listed> {
    let each = searches.into_iter().map(async |(scope, marks)| {
        let found = look(classes, &scope, Request::Census(marks.clone(), after)).await;
        found.into_iter().map(move |instance| Listed {
            scope: scope.clone(),
            marks: marks.clone(),
            instance,
        })
    });
    let all = join_all(each).await.into_iter().flatten();
    let by_key: HashMap<_, _> = all.map(|vm| (vm.key(), vm)).collect();
    by_key.into_values().collect()
}

/// The VMs that are `stray`. A sweep may be a minute old, and show VMs that have gone with their
/// Machines, so each is looked at again.
async fn confirm(
    classes: &Classes,
    all: &[Listed],
    stray: fn(&Claims, &Instance) -> bool,
) -> Vec<Listed> {
    let claims = || Claims::of(classes.engine.machines.objects().values().map(Arc::as_ref));
    let before = claims();
    let suspects = all.iter().filter(|vm| stray(&before, &vm.instance));
    let again = suspects.map(async |vm| {
        let owner = Owner {
            name: vm.instance.name.clone(),
            uid: Text::default(),
            naming: Naming::InstanceName,
            marks: vm.marks.clone(),
        };
        let lookup = Lookup {
            owner,
            ids: vec![vm.instance.id.clone()],
            way: Way::ById,
        };
        let instance = look(classes, &vm.scope, Request::Exists(lookup))
            .await
            .pop()?;
        let fresh = Listed {
            instance,
            ..vm.clone()
        };
        (fresh.key() == vm.key() && fresh.instance.has_marks(&vm.marks)).then_some(fresh)
    });
    let (found, after) = (join_all(again).await, claims());
    found
        .into_iter()
        .flatten()
        .filter(|vm| stray(&after, &vm.instance))
        .collect()
}

/// Logs those that are not `known`, and returns all.
fn report_seconds(seconds: &[Listed], known: &HashSet<Text>) -> HashSet<Text> {
    for vm in seconds.iter().filter(|vm| !known.contains(&vm.key())) {
        let (place, name) = (&vm.scope.place, &vm.instance.name);
        let id = provider_id(place.cloud, place, &vm.instance);
        warn!(
            "VM {id} is a second VM of Machine {name:?}; delete it by hand, or it goes with the Machine"
        );
    }
    seconds.iter().map(Listed::key).collect()
}

async fn look(classes: &Classes, scope: &Scope, request: Request) -> Vec<Arc<Instance>> {
    let about = ObjectKey::new(classes.namespace.clone(), "(orphans)");
    match relay::ask(&classes.engine.clouds, scope.clone(), request, &about).await {
        Ok(Outcome::Seen(sighting)) => return sighting.instances,
        Ok(_) => {}
        Err(error) => warn!(
            "cannot look for orphan VMs in {}: {error}",
            scope.place.location
        ),
    }
    Vec::new()
}

fn may_have_node(engine: &Engine<GardenerFlow>, vm: &Listed) -> bool {
    let name = node_name(vm.scope.place.cloud, &vm.instance.name, &vm.instance.id);
    let node = || {
        engine
            .related
            .get::<TargetNode>(&ObjectKey::new("", name))
            .1
    };
    engine.hub.policy.gardener.target != Target::None
        && (engine.hub.contact.get().is_none() || !matches!(node(), Related::Missing))
}

async fn act(classes: &Classes, finding: &Finding<'_>) {
    let (
        Listed {
            scope, instance, ..
        },
        hub,
    ) = (finding.orphan, &classes.engine.hub);
    let id = provider_id(scope.place.cloud, &scope.place, instance);
    let vm = format!("orphan VM {id} ({:?})", instance.name);
    if let Err(kept) = finding.verdict {
        if finding.is_news {
            warn!("{vm} has a class's tags and no Machine; {kept}");
        }
        return;
    }
    let mandate = hub.mandate();
    if mandate.policy.hold.deletes || !mandate.act_on.is_empty() {
        return warn!("{vm} is kept while deletes are on hold or act_on is set");
    }
    // The watch may be behind, or may have skipped a Machine that it could not read.
    let key = ObjectKey::new(classes.namespace.clone(), instance.name.clone());
    let live = hub.read_live::<Machine>(&key).await;
    if !matches!(live, Err(ClusterError::NotFound(_))) {
        return warn!("{vm} is kept, as the API server does not confirm that it has no Machine");
    }
    let request = Request::Delete(instance.id.clone());
    match relay::ask(&classes.engine.clouds, scope.clone(), request, &key).await {
        Ok(Outcome::Revoked) => {}
        Ok(_) => info!("deleted {vm}"),
        Err(error) => warn!("cannot delete {vm}, and will try again: {error}"),
    }
}
