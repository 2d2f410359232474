//! Whether the Secrets are there, the credentials work, and each template would make a VM.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures::future::join_all;
use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::check::{Check, Verdict};
use super::limits::{self, InUse};
use crate::api::inspect::{Identity, Sample, Unread};
use crate::api::openshift::provider::CaConfigMap;
use crate::api::openshift::route::CloudConfig;
use crate::cloud::NO_DRY_RUN;
use crate::lifecycle::LaunchArgs;
use crate::model::Object as _;
use crate::model::{Cloud, Launch, Lookup, LookupKind, Outcome, Request, Text, Wait};
use crate::tools::session::Session;
use crate::tools::snapshot::{Identified, Kinds, Machine, Snapshot, Trial};

pub struct Checked {
    pub checks: Vec<Check>,
    /// Where Secrets are read.
    pub namespaces: BTreeSet<Text>,
    /// Those that are read.
    pub ca_config_maps: Vec<CaConfigMap>,
    /// The clouds that Machines and templates name, if that is known of them all.
    pub used: Option<HashSet<Cloud>>,
}

pub async fn check(session: &Session) -> Checked {
    let (snapshot, copies) = machines(session).await;
    let ((templates, unread), mut checks) = (snapshot.trials().await, Vec::new());
    for error in unread {
        checks.push(Verdict::Warning.on("template", "not checked", error));
    }
    for Trial { sample, .. } in templates.iter().filter(|it| !it.sample.faults.is_empty()) {
        checks.push(Verdict::Failed.on("template", &sample.origin, sample.faults.join("; ")));
    }
    for error in &snapshot.unreadable {
        checks.push(Verdict::Failed.on("template", "Machines", error));
    }
    let template_count = templates.len();
    let templates = templates.into_iter().map(|it| (it, Verdict::Failed));
    let (trials, at_worst): (Vec<_>, Vec<_>) = templates.chain(copies).unzip();
    let all = trials.iter().map(|it| &it.machine);
    let identified = snapshot.identify(all.chain(snapshot.selected())).await;
    let ours = identified
        .iter()
        .filter(|it| !matches!(it.1, Err(Unread::Foreign)));
    let used: Option<_> = ours
        .map(|it| Some(it.1.as_ref().ok()?.scope.place.cloud))
        .collect();
    // So far there is a check only for what could not be read.
    let sees_all = checks.is_empty() && session.selector.is_empty();
    let used = used.filter(|it: &HashSet<_>| sees_all && !it.is_empty());
    checks.extend(scopes(session, &identified).await);

    let launch_args = |Trial { machine, sample }: &Trial| {
        (!sample.is_bare).then(|| {
            machine
                .reconciler
                .launch_args(&snapshot.view(&machine.meta))
        })?
    };
    let all_args = || Vec::from_iter(trials.iter().map(launch_args));
    let rows = itertools::izip!(0.., &identified, snapshot.settle(all_args).await, at_worst);
    let (mut tried, mut told, mut dry_runs) = (HashSet::new(), HashSet::new(), Vec::new());
    for (index, (Machine { title, .. }, identity), launch_args, at_worst) in rows {
        // Every template has its line. A Machine has one only if it adds something.
        let is_template = index < template_count;
        match (identity, launch_args) {
            (Ok(_), Some(Err(wait))) if told.insert(wait.message.clone()) || is_template => {
                checks.push(unmet(title, &wait, at_worst));
            }
            (Ok(it), Some(Ok(launch_args)))
                if tried.insert((&it.scope, launch_args.spec.clone())) || is_template =>
            {
                dry_runs.push(dry_run(session, title, it, launch_args, at_worst));
            }
            _ => {}
        }
    }
    checks.extend(join_all(dry_runs).await);
    Checked {
        checks,
        namespaces: snapshot.cache.namespaces_of_secrets(),
        ca_config_maps: [CaConfigMap::MANAGED, CaConfigMap::ORIGINAL]
            .into_iter()
            .filter(|it| snapshot.cache.has_read(CloudConfig::RESOURCE, it.name))
            .collect(),
        used,
    }
}

/// One check for each credential in each place, and for each cause of having none. Then one for
/// each table of limits.
async fn scopes(session: &Session, all: &[Identified<'_>]) -> Vec<Check> {
    let (mut scopes, mut told, mut checks) = (IndexMap::new(), HashSet::new(), Vec::new());
    for (machine, identity) in all {
        match identity {
            // A VM that should be there is the best test of the account.
            Ok(it) if it.stored_id.is_some() => _ = scopes.insert(&it.scope, it),
            Ok(it) => _ = scopes.entry(&it.scope).or_insert(it),
            Err(Unread::Waits(wait)) if told.insert(&wait.message) => {
                checks.push(unmet(&machine.title, wait, Verdict::Failed));
            }
            Err(_) => {}
        }
    }
    let tried = join_all(scopes.values().map(|it| credentials(session, it))).await;
    let (tried, in_use): (Vec<_>, Vec<_>) = tried.into_iter().unzip();
    checks.extend(tried);
    if checks.is_empty() {
        let place = session.place();
        let detail =
            format!("found no Machine or template in {place} for a cloud that drover drives");
        checks.push(Verdict::Warning.on("cloud", "not checked", detail));
    }
    checks.extend(limits::check(&session.config, &in_use));
    checks
}

/// The Machines, and a copy of one for each distinct spec, with the verdict if it would make no VM.
async fn machines(session: &Session) -> (Snapshot<'_>, Vec<(Trial, Verdict)>) {
    let copies = Arc::new(Mutex::new(IndexMap::new()));
    let (found, kind) = (copies.clone(), Kinds::of(session).machine.kind);
    let copy = move |json: &str, machine: &Machine| {
        if machine.meta.deleted.is_some() || !machine.is_selected {
            return;
        }
        let mut object: Value = serde_json::from_str(json).unwrap_or_default();
        let mut without = |part, field| {
            let mut part = object.get_mut(part).map_or(json!({}), Value::take);
            part.as_object_mut().map(|fields| fields.remove(field));
            part
        };
        let metadata = without("metadata", "annotations");
        let spec = without("spec", "providerID");
        let namespace = machine.meta.key.namespace.clone();
        let key = (machine.record.provisioned, namespace, spec.to_string());
        let copy = json!({ "kind": kind, "metadata": metadata, "spec": spec });
        found.lock().entry(key).or_insert(copy);
    };
    let listed = Snapshot::list(session, session.namespace.as_ref(), None, copy).await;
    let snapshot = listed.unwrap_or_else(|error| Snapshot::new(session, vec![Err(error)]));
    let mut copies = std::mem::take(&mut *copies.lock());
    // Of two with one spec the first is tried, and that must be the one that can fail.
    copies.sort_by_key(|(provisioned, ..), _| *provisioned);
    let trials = copies.into_iter().filter_map(|((provisioned, ..), copy)| {
        let trial = snapshot.trial(Sample::new(&copy, copy.clone())).ok()?;
        Some(match provisioned {
            // Its spec may be too old to make another VM, which stops nothing.
            true => (trial, Verdict::Warning),
            false => (trial, Verdict::Failed),
        })
    });
    let trials = trials.collect();
    (snapshot, trials)
}

fn unmet(origin: &str, wait: &Wait, at_worst: Verdict) -> Check {
    let (reason, message) = (&wait.reason, &wait.message);
    let about_secret = message.to_lowercase().contains("secret ");
    let check = if about_secret { "secret" } else { "template" };
    match reason.as_str() {
        "ClusterApi" => Verdict::Warning.on(check, origin, format!("not checked, as {message}")),
        _ => at_worst.on(check, origin, message),
    }
}

async fn credentials(session: &Session, identity: &Identity) -> (Check, InUse) {
    let (scope, stored) = (&identity.scope, identity.stored_id.as_ref());
    let source = match &scope.credentials {
        Some(secret) => format!("Secret {}", secret.key),
        None => "this process's environment".to_owned(),
    };
    let lookup = Lookup {
        owner: identity.owner.clone(),
        ids: stored.into_iter().cloned().collect(),
        way: stored.map_or(LookupKind::ByName, |_| LookupKind::ById),
    };
    let subject = format!("{} {}", scope.place.cloud, scope.place.location);
    let answer = session.ask(scope, Request::Exists(lookup)).await;
    let in_use = InUse {
        cloud: scope.place.cloud,
        account: match &answer {
            Ok(Outcome::Seen(seen)) => Some(seen.account.clone()),
            _ => None,
        },
        region: scope.place.region().into(),
    };
    let check = match (answer, stored) {
        (Ok(Outcome::Seen(seen)), Some(id)) if seen.instances.is_empty() => {
            let (account, name) = (seen.account, &identity.owner.name);
            let detail = format!(
                "{source} is for account {account}, which lacks {name}'s VM {id}; run drover audit"
            );
            Verdict::Warning.on("cloud", subject, detail)
        }
        (Ok(Outcome::Seen(seen)), _) => {
            let detail = format!("{source} may read the VMs of account {}", seen.account);
            Verdict::Ok.on("cloud", subject, detail)
        }
        (Ok(_), _) => Verdict::Warning.on("cloud", subject, "not checked"),
        (Err(error), _) => Verdict::Failed.on("cloud", subject, format!("{source}: {error}")),
    };
    (check, in_use)
}

async fn dry_run(
    session: &Session,
    origin: &str,
    Identity { owner, scope, .. }: &Identity,
    launch_args: LaunchArgs,
    at_worst: Verdict,
) -> Check {
    let launch = Launch {
        owner: owner.clone(),
        spec: launch_args.spec,
        user_data: launch_args.user_data,
        token: uuid::Uuid::new_v4(),
        is_batchable: false,
        may_fall_back: false,
        is_first: false,
    };
    match session.ask(scope, Request::Create(Arc::new(launch))).await {
        Ok(_) => Verdict::Ok.on("template", origin, "a dry run of its create passed"),
        Err(error) if error.code == NO_DRY_RUN => {
            let detail = format!("its spec and Secrets are sound; {}", error.message);
            Verdict::Ok.on("template", origin, detail)
        }
        Err(error) => at_worst.on("template", origin, format!("a create would fail: {error}")),
    }
}
