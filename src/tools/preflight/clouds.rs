//! Whether the Secrets are there, the credentials work, and each template would make a VM.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures::future::join_all;
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{Check, Verdict};
use crate::api::inspect::{Identity, Sample, Unread};
use crate::cloud::NO_DRY_RUN;
use crate::lifecycle::Recipe;
use crate::model::{Launch, Lookup, Outcome, Request, Scope, Text, Wait, Way};
use crate::tools::family::{Machine, Roster};
use crate::tools::samples::{Identified, Trial, identify, trials};
use crate::tools::session::Session;
use crate::tools::snapshot::Snapshot;

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Template,
    NewMachine,
    /// Its spec may be too old to make another VM, which stops nothing.
    ProvisionedMachine,
}

/// Also returns the namespaces that Secrets are read in.
pub async fn check(session: &Session) -> (Vec<Check>, BTreeSet<Text>) {
    let snapshot = Snapshot::new(session);
    let (trials, unread) = trials(session, &snapshot).await;
    let unread = unread
        .iter()
        .map(|it| Verdict::Warning.on("template", "not checked", it));
    let mut checks: Vec<Check> = unread.collect();
    let faulty = trials.iter().filter(|it| !it.faults.is_empty());
    checks
        .extend(faulty.map(|it| Verdict::Failed.on("template", &it.origin, it.faults.join("; "))));
    let (roster, copies) = machines(session, &snapshot).await;
    let unreadable = roster.unreadable.iter();
    checks.extend(unreadable.map(|it| Verdict::Failed.on("template", "Machines", it)));
    let trials = trials.into_iter().map(|trial| (trial, Source::Template));
    let trials: Vec<(Trial, Source)> = trials.chain(copies).collect();

    let (real, made_up) =
        identify(session, &snapshot, &roster, trials.iter().map(|it| &it.0)).await;
    checks.extend(scopes(session, made_up.iter().chain(&real)).await);

    let cook = |(it, _): &(Trial, Source)| {
        (!it.is_bare).then(|| {
            it.machine
                .reconciler
                .recipe(&snapshot.view(&roster, &it.machine))
        })?
    };
    let recipes: Vec<_> = snapshot.settle(|| trials.iter().map(cook).collect()).await;
    let (mut tried, mut told, mut rehearsals) = (HashSet::new(), HashSet::new(), Vec::new());
    for (((_, source), made_up), recipe) in trials.iter().zip(&made_up).zip(recipes) {
        let at_worst = match source {
            Source::Template | Source::NewMachine => Verdict::Failed,
            Source::ProvisionedMachine => Verdict::Warning,
        };
        // Every template has its line. A Machine has one only if it adds something.
        let (title, is_template) = (&made_up.title, *source == Source::Template);
        match (&made_up.identity, recipe) {
            (Ok(_), Some(Err(wait))) if told.insert(wait.message.clone()) || is_template => {
                checks.push(unmet(title, &wait, at_worst));
            }
            (Ok(it), Some(Ok(recipe)))
                if tried.insert((&it.scope, recipe.spec.clone())) || is_template =>
            {
                rehearsals.push(dry_run(session, title, it, recipe, at_worst));
            }
            _ => {}
        }
    }
    checks.extend(join_all(rehearsals).await);
    (checks, snapshot.namespaces_of_secrets())
}

/// One check for each credential in each place, and for each cause of having none.
async fn scopes<'a>(
    session: &Session,
    all: impl Iterator<Item = &'a Identified<'a>>,
) -> Vec<Check> {
    let (mut scopes, mut stuck) = (IndexMap::<&Scope, &Identity>::new(), IndexMap::new());
    for Identified {
        title, identity, ..
    } in all
    {
        match identity {
            // A VM that should be there is the best test of the account.
            Ok(it) if it.stored_id.is_some() => _ = scopes.insert(&it.scope, it),
            Ok(it) => _ = scopes.entry(&it.scope).or_insert(it),
            Err(Unread::Waits(wait)) => {
                stuck
                    .entry(&wait.message)
                    .or_insert_with(|| unmet(title, wait, Verdict::Failed));
            }
            Err(Unread::Foreign) => {}
        }
    }
    let mut checks: Vec<Check> = stuck.into_values().collect();
    checks.extend(join_all(scopes.values().map(|it| credentials(session, it))).await);
    if checks.is_empty() {
        let place = session.whereabouts();
        let detail =
            format!("found no Machine or template in {place} for a cloud that drover drives");
        checks.push(Verdict::Warning.on("cloud", "not checked", detail));
    }
    checks
}

/// The Machines, and a copy of one for each distinct spec.
async fn machines(session: &Session, snapshot: &Snapshot<'_>) -> (Roster, Vec<(Trial, Source)>) {
    let copies = RefCell::new(IndexMap::new());
    let copy = |json: &str, machine: &Machine| {
        let mut object: Value = serde_json::from_str(json).unwrap_or_default();
        let mut part = |key| object.get_mut(key).map(Value::take).unwrap_or(json!({}));
        let (mut metadata, mut spec) = (part("metadata"), part("spec"));
        spec.as_object_mut().map(|spec| spec.remove("providerID"));
        metadata
            .as_object_mut()
            .map(|metadata| metadata.remove("annotations"));
        if machine.meta.deleted.is_none() && session.is_about(machine) {
            let key = (
                machine.meta.key.namespace.clone(),
                spec.to_string(),
                machine.record.provisioned,
            );
            let kind = session.family.resource.kind;
            copies
                .borrow_mut()
                .entry(key)
                .or_insert(json!({ "kind": kind, "metadata": metadata, "spec": spec }));
        }
    };
    let roster = Roster::list(session, session.namespace.as_ref(), None, copy).await;
    let roster = roster.unwrap_or_else(|error| Roster::new(Vec::new(), vec![error.to_string()]));
    let trial = |((.., provisioned), copy): ((Text, String, bool), Value)| {
        let trial = Trial::new(Sample::new(&copy, copy.clone()), session, snapshot).ok()?;
        let source = if provisioned {
            Source::ProvisionedMachine
        } else {
            Source::NewMachine
        };
        Some((trial, source))
    };
    let mut copies: Vec<_> = copies.into_inner().into_iter().filter_map(trial).collect();
    // Of two with one spec the first is tried, and that must be the one that can fail.
    copies.sort_by_key(|(_, source)| *source == Source::ProvisionedMachine);
    (roster, copies)
}

fn unmet(origin: &str, wait: &Wait, at_worst: Verdict) -> Check {
    let about_secret = wait.message.to_lowercase().contains("secret ");
    let check = if about_secret { "secret" } else { "template" };
    match wait.reason.as_str() {
        "ClusterApi" => {
            Verdict::Warning.on(check, origin, format!("not checked, as {}", wait.message))
        }
        _ => at_worst.on(check, origin, &wait.message),
    }
}

async fn credentials(session: &Session, identity: &Identity) -> Check {
    let Scope { place, credentials } = &identity.scope;
    let source = credentials
        .as_ref()
        .map(|secret| format!("Secret {}", secret.key));
    let subject = format!("{} {}", place.cloud, place.location);
    let source = source.as_deref().unwrap_or("this process's environment");
    let lookup = Lookup {
        owner: identity.owner.clone(),
        ids: Vec::from_iter(identity.stored_id.clone()),
        way: if identity.stored_id.is_some() {
            Way::ById
        } else {
            Way::ByName
        },
    };
    match (
        session.ask(&identity.scope, Request::Exists(lookup)).await,
        &identity.stored_id,
    ) {
        (Ok(Outcome::Seen(seen)), Some(id)) if seen.instances.is_empty() => {
            let (account, name) = (seen.account, &identity.owner.name);
            let detail = format!(
                "{source} is for account {account}, which lacks {name}'s VM {id}; run drover audit"
            );
            Verdict::Warning.on("cloud", subject, detail)
        }
        (Ok(Outcome::Seen(seen)), _) => Verdict::Ok.on(
            "cloud",
            subject,
            format!("{source} may read the VMs of account {}", seen.account),
        ),
        (Ok(_), _) => Verdict::Warning.on("cloud", subject, "not checked"),
        (Err(error), _) => Verdict::Failed.on("cloud", subject, format!("{source}: {error}")),
    }
}

async fn dry_run(
    session: &Session,
    origin: &str,
    identity: &Identity,
    recipe: Recipe,
    at_worst: Verdict,
) -> Check {
    let launch = Launch {
        owner: identity.owner.clone(),
        spec: recipe.spec,
        user_data: recipe.user_data,
        token: uuid::Uuid::new_v4(),
    };
    match session
        .ask(&identity.scope, Request::Create(Arc::new(launch)))
        .await
    {
        Ok(_) => Verdict::Ok.on("template", origin, "a dry run of its create passed"),
        Err(error) if error.code == NO_DRY_RUN => Verdict::Ok.on(
            "template",
            origin,
            format!("its spec and Secrets are sound; {}", error.message),
        ),
        Err(error) => at_worst.on("template", origin, format!("a create would fail: {error}")),
    }
}
