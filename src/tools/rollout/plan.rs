//! `drover rollout plan`: what a set would do if an edit were applied.

use itertools::Itertools;
use kube::api::PatchParams;
use serde::Serialize;
use serde_json::{Value, json};

use super::change::patch;
use super::{Watches, does_not_roll, key_of, not_found, parse, read, spec_of};
use crate::api::inspect::text;
use crate::api::openshift::machine_set::{MachineSet, Replica};
use crate::fleet::rollout::Halt;
use crate::model::{Difference, Fault, ObjectKey, Text};
use crate::tools::error::ToolError;
use crate::tools::report::{Report, counted, table};
use crate::tools::session::Session;

const LAST_APPLIED: &str =
    "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration";

pub enum Edit<'a> {
    /// Of the set with this name. With no patch, the plan is for the set as it is.
    Patch(&'a str, Option<&'a Value>),
    /// Sets as they are to be applied.
    Manifests(Vec<Value>),
}

#[derive(Serialize)]
pub struct Plans {
    items: Vec<Plan>,
}

#[derive(Default, Serialize)]
struct Plan {
    namespace: Text,
    name: Text,
    /// Otherwise applying it only makes Machines.
    exists: bool,
    /// Those that are not being deleted, and for which something follows.
    machines: Vec<Entry>,
    unchanged: usize,
    /// Null if it does not roll.
    max_surge: Option<usize>,
    max_unavailable: Option<usize>,
    /// Why no Machine would be replaced for now.
    obstacle: Option<String>,
}

#[derive(Serialize)]
struct Entry {
    name: Text,
    /// `replace`, `keep` although it has drifted, or `update` in place.
    action: &'static str,
    differences: Vec<Difference>,
}

pub async fn plan(session: &Session, edit: Edit<'_>) -> Result<Plans, ToolError> {
    let mut edited = Vec::new();
    match edit {
        Edit::Patch(name, change) => {
            let key = key_of(session, name)?;
            let stored = read(session, &key).await?.ok_or_else(|| not_found(&key))?;
            let set = match change {
                Some(change) => {
                    patch(session, &key, change, PatchParams::default().dry_run()).await?
                }
                None => stored,
            };
            edited.push((key, Some(set)));
        }
        Edit::Manifests(manifests) => {
            for manifest in manifests {
                let name = text(&manifest, "/metadata/name");
                let key = match text(&manifest, "/metadata/namespace") {
                    "" => key_of(session, name)?,
                    namespace => ObjectKey::new(namespace, name),
                };
                let stored = read(session, &key).await?;
                edited.push((key, stored.map(|it| applied(it, &manifest))));
            }
        }
    }
    let mut items = Vec::new();
    for (namespace, sets) in edited
        .iter()
        .chunk_by(|(key, _)| &key.namespace)
        .into_iter()
    {
        let watches = Watches::start(session, namespace).await?;
        for (key, set) in sets {
            let mut plan = Plan::default();
            if let Some(set) = set.as_ref().map(|it| parse(key, it)).transpose()? {
                plan = watches.of(&set, session, |all| Plan::of(&set, all, session))?;
            }
            (plan.namespace, plan.name) = (key.namespace.clone(), key.name.clone());
            items.push(plan);
        }
    }
    Ok(Plans { items })
}

/// The set as `kubectl apply` would leave it.
fn applied(mut set: Value, manifest: &Value) -> Value {
    let before = serde_json::from_str(text(&set, LAST_APPLIED)).unwrap_or_default();
    let edits = |it: &Value| {
        let annotations = it.pointer("/metadata/annotations").cloned();
        json!({"metadata": {"annotations": annotations.unwrap_or(json!({}))}, "spec": it.get("spec")})
    };
    merge(&mut set, &edits(&before), &edits(manifest));
    set
}

/// A field that neither manifest has was set by someone else, and stays.
fn merge(stored: &mut Value, before: &Value, wanted: &Value) {
    let (Some(fields), Some(wanted)) = (stored.as_object_mut(), wanted.as_object()) else {
        return wanted.clone_into(stored);
    };
    fields.retain(|key, _| before.get(key).is_none() || wanted.contains_key(key));
    for (key, value) in wanted {
        let before = before.get(key).unwrap_or(&Value::Null);
        merge(fields.entry(key).or_insert(Value::Null), before, value);
    }
}

impl Plan {
    fn of(set: &MachineSet, all: &[Replica<'_>], session: &Session) -> Result<Self, ToolError> {
        let (spec, faults) = (spec_of(set, session)?, set.review_annotations().faults);
        let faults = Some(Fault::list(&faults)).filter(|it| !it.is_empty());
        if let Some(faults) = set.template_faults().or(faults) {
            return Err(ToolError::Set(set.meta.key.clone(), faults));
        }
        let (hold, now) = (session.policy.hold, session.clients.now());
        let rollout = set
            .survey(spec, all.iter().copied(), hold, now)
            .rollout
            .ok()
            .flatten();
        let staying = all.iter().filter(|it| spec.includes(it.member));
        let entry = |it: &Replica<'_>| {
            let differences = set.differences(it.machine);
            let may_change = rollout.is_some() && it.is_replaceable();
            let action = match (differences.is_empty(), may_change) {
                (false, true) => "replace",
                (false, false) => "keep",
                (true, true) => set.update_in_place(it.machine).map(|_| "update")?,
                (true, false) => return None,
            };
            Some(Entry {
                name: it.member.meta.key.name.clone(),
                action,
                differences,
            })
        };
        let machines = Vec::from_iter(staying.clone().filter_map(entry));
        let bounds = rollout.as_ref().map(|it| it.strategy.bounds(spec.replicas));
        let (max_surge, max_unavailable) = bounds.unzip();
        Ok(Self {
            exists: true,
            unchanged: staying.count() - machines.len(),
            machines,
            max_surge,
            max_unavailable,
            obstacle: match rollout.map(|it| it.halt) {
                None => Some(does_not_roll()),
                Some(None) => None,
                Some(Some(Halt::Paused)) => Some("it is paused".to_owned()),
                Some(Some(Halt::Held(what))) => Some(format!("an operator has put {what} on hold")),
            },
            ..Self::default()
        })
    }

    fn lines(&self) -> Vec<String> {
        let title = format!("MachineSet {}/{}", self.namespace, self.name);
        if !self.exists {
            return vec![format!("{title} is new, so it replaces nothing")];
        }
        let details = Vec::from_iter(
            self.machines
                .iter()
                .map(|it| it.differences.iter().join("; ")),
        );
        let rows = self.machines.iter().zip(&details).map(|(it, details)| {
            let details = match details.as_str() {
                "" => "tags, or its Node's labels, annotations or taints",
                details => details,
            };
            [it.name.as_str(), it.action, details]
        });
        let mut lines = table(["MACHINE", "ACTION", "DIFFERENCES"], rows);
        let count = |action| {
            self.machines
                .iter()
                .filter(|it| it.action == action)
                .count()
        };
        let (replaced, kept) = (count("replace"), count("keep"));
        lines.push(format!(
            "{title}: {} to replace, {} to update in place, {kept} drifted and kept, {} unchanged",
            counted(replaced, "Machine"),
            count("update"),
            self.unchanged
        ));
        if let Some((surge, unavailable)) = self
            .max_surge
            .zip(self.max_unavailable)
            .filter(|_| replaced > 0)
        {
            let rounds = counted(replaced.div_ceil((surge + unavailable).max(1)), "round");
            lines.push(format!(
                "That takes about {rounds}, with up to {surge} extra and {unavailable} unavailable."
            ));
        }
        let obstacle = self.obstacle.as_ref().filter(|_| replaced + kept > 0);
        lines.extend(obstacle.map(|it| format!("Nothing is replaced for now, as {it}.")));
        lines
    }
}

impl Report for Plans {
    fn lines(&self) -> Vec<String> {
        Vec::from_iter(self.items.iter().map(Plan::lines)).join(&String::new())
    }

    fn is_clean(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_removes_only_the_fields_that_it_once_had() {
        let set = |value: Value| json!({"spec": {"template": {"value": value}}});
        let (mut stored, before) = (
            set(json!({"a": 1, "b": 1, "spot": {}})),
            set(json!({"a": 1, "b": 1})),
        );
        stored["metadata"]["annotations"] =
            json!({"kubectl.kubernetes.io/last-applied-configuration": before.to_string()});
        let mut expected = stored.clone();
        expected["spec"] = set(json!({"a": 2, "spot": {}}))["spec"].take();
        assert_eq!(applied(stored, &set(json!({"a": 2}))), expected);
    }
}
