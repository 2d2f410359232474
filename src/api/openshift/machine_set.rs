//! The MachineSet object, and what is written for it.

use std::time::Duration;

use itertools::chain;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::capacity;
use super::condition::{Conditions, Wanted};
use super::machine::{API_VERSION, Machine, cluster_in};
use super::provider::ProviderSpec;
use crate::api::check::Check;
use crate::api::decode::from_json;
use crate::fleet::machine_set::{DeletePolicy, SetSpec, Tally};
use crate::fleet::selector::{LabelSelector, Selector};
use crate::model::{
    Event, Fault, Meta, Metadata, Object, Outcome, OwnerReference, Parts, Resource, Tags, Text,
    Time, Write,
};

pub const SOURCE: &str = "machineset_controller";
/// Those that Kubernetes uses in generated names, as they spell no words.
const NAME_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

pub struct MachineSet {
    pub meta: Meta,
    pub generation: i64,
    pub spec: Result<SetSpec, Vec<Fault>>,
    /// Of the template, as its Machines will be read. `None` for a cloud that drover does not drive.
    pub provider: Option<ProviderSpec>,
    annotations: Tags,
    template: Template,
    /// The API that is in charge, where the cluster has that notion.
    authority: Option<Text>,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: Option<i64>,
    min_ready_seconds: i64,
    delete_policy: Text,
    selector: LabelSelector,
    template: Template,
    #[serde(rename = "authoritativeAPI")]
    authoritative_api: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Metadata,
    spec: Value,
}

impl Template {
    fn provider_spec(&self) -> Option<&Value> {
        self.spec.pointer("/providerSpec/value")
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    replicas: i64,
    fully_labeled_replicas: i64,
    ready_replicas: i64,
    available_replicas: i64,
    observed_generation: i64,
    /// Older CRDs prune it, so it is written along with the rest but never on its own account.
    #[serde(skip_deserializing, skip_serializing_if = "String::is_empty")]
    label_selector: String,
    error_reason: Option<Text>,
    error_message: Option<String>,
    conditions: Conditions,
    #[serde(rename = "authoritativeAPI", skip_serializing_if = "Option::is_none")]
    authoritative_api: Option<Text>,
}

impl Object for MachineSet {
    const RESOURCE: Resource = Resource::new(API_VERSION, "MachineSet", "machinesets");

    fn parse(json: &str) -> serde_json::Result<Self> {
        let mut set: Parts<Spec, Status> = read_as_go(json)?;
        let (meta, provider) = (set.metadata.meta(), set.spec.template.provider_spec());
        let cluster = cluster_in(&set.spec.template.metadata.labels).map_or("", Text::as_str);
        let mut authorities = chain(&set.status.authoritative_api, &set.spec.authoritative_api);
        Ok(Self {
            authority: authorities.find(|api| !api.is_empty()).cloned(),
            provider: provider.and_then(|value| ProviderSpec::parse_new(value, None, cluster)),
            spec: check(&mut set.spec, &meta),
            meta,
            generation: set.metadata.generation,
            annotations: set.metadata.annotations,
            template: set.spec.template,
            status: set.status,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// Reads a field that is null as one that is absent. A providerSpec is kept as it is.
pub(super) fn read_as_go<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    fn drop_nulls(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(drop_nulls),
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                let typed = fields.iter_mut().filter(|(key, _)| *key != "value");
                typed.for_each(|(_, field)| drop_nulls(field));
            }
            _ => {}
        }
    }
    let mut object = from_json(json)?;
    drop_nulls(&mut object);
    serde_json::from_value(object)
}

fn check(spec: &mut Spec, meta: &Meta) -> Result<SetSpec, Vec<Fault>> {
    let mut check = Check::new("spec");
    let labels = &spec.template.metadata.labels;
    let selector = Selector::new(std::mem::take(&mut spec.selector), "spec.selector");
    if let Ok(selector) = &selector {
        let empty = "is empty and would claim every Machine; select the template's labels";
        check.refuse("selector", selector.is_empty(), empty);
        let astray = "does not match spec.template.metadata.labels; make the two agree";
        check.refuse("selector", !selector.matches(labels), astray);
    }
    let replicas = usize::try_from(spec.replicas.unwrap_or(1));
    check.refuse("replicas", replicas.is_err(), "must be 0 or more");
    let delete_policy = match spec.delete_policy.as_str() {
        "" | "Random" => Ok(DeletePolicy::Random),
        "Oldest" => Ok(DeletePolicy::Oldest),
        "Newest" => Ok(DeletePolicy::Newest),
        _ => Err("must be Random, Oldest or Newest"),
    };
    check.note("deletePolicy", delete_policy.err());
    let is_bare = spec.template.provider_spec().is_none();
    let problem = "is missing; describe the instances there";
    check.refuse("template.spec.providerSpec.value", is_bare, problem);
    let id = spec.template.spec.get("providerID").filter(|id| *id != "");
    let problem = "would give every Machine the same instance; remove it";
    check.refuse("template.spec.providerID", id.is_some(), problem);
    let selector = selector.map_err(|fault| check.faults.push(fault));
    check.verdict(SetSpec {
        uid: meta.uid.clone(),
        replicas: replicas.unwrap_or_default(),
        selector: selector.unwrap_or_default(),
        labels: labels.clone(),
        min_ready: Duration::from_secs(spec.min_ready_seconds.try_into().unwrap_or(0)),
        delete_policy: delete_policy.unwrap_or_default(),
    })
}

impl MachineSet {
    pub fn template_labels(&self) -> &Tags {
        &self.template.metadata.labels
    }

    pub fn is_paused(&self) -> bool {
        self.authority.iter().any(|api| api != "MachineAPI")
    }

    pub fn is_foreign(&self) -> bool {
        self.provider.is_none() && self.template.provider_spec().is_some()
    }

    /// A name for a new Machine, short enough to be a host name.
    pub fn machine_name(&self, random: &mut fastrand::Rng) -> Text {
        let stem: String = self.meta.key.name.chars().take(57).collect();
        let letters = (0..5).filter_map(|_| random.choice(NAME_LETTERS));
        let suffix = String::from_iter(letters.map(|letter| char::from(*letter)));
        format!("{}-{suffix}", stem.trim_end_matches(['.', '-'])).into()
    }

    pub fn machine(&self, name: &str) -> Value {
        json!({
            "apiVersion": API_VERSION,
            "kind": Machine::RESOURCE.kind,
            "metadata": {
                "name": name,
                "namespace": self.meta.key.namespace,
                "generateName": format!("{}-", self.meta.key.name),
                "labels": self.template.metadata.labels,
                "annotations": self.template.metadata.annotations,
                "ownerReferences": [self.as_controller()],
            },
            "spec": self.template.spec,
        })
    }

    /// The list is replaced whole, so the version protects an owner that someone else has added.
    pub fn adoption(&self, orphan: &Machine) -> Value {
        let others = orphan.owners.iter().filter(|it| it.uid != self.meta.uid);
        let owners = Vec::from_iter(others.cloned().chain([self.as_controller()]));
        json!({"metadata": {"resourceVersion": orphan.meta.version.to_string(), "ownerReferences": owners}})
    }

    fn as_controller(&self) -> OwnerReference {
        OwnerReference {
            api_version: API_VERSION.into(),
            kind: Self::RESOURCE.kind.into(),
            name: self.meta.key.name.clone(),
            uid: self.meta.uid.clone(),
            controller: true,
            block_owner_deletion: true,
        }
    }

    /// `tally` is `None` for a set that is paused or invalid.
    pub fn status_write(&self, tally: Option<Tally>, now: Time) -> Option<Write> {
        let (mut status, mut events) = (self.status.clone(), Vec::new());
        if let Some(api) = &self.authority {
            let (paused, severity, reason) = match self.is_paused() {
                true => ("True", "", "AuthoritativeAPINotMachineAPI"),
                false => ("False", "Info", "AuthoritativeAPIMachineAPI"),
            };
            let message = format!("The authoritative API is {api}");
            let mut wanted = Wanted::because(paused, reason, &message);
            wanted.severity = severity;
            status.conditions.set("Paused", wanted, now);
            status.authoritative_api = Some(api.clone());
        }
        if !self.is_paused() {
            let problem = self.spec.as_ref().err().map(|faults| Fault::list(faults));
            let news = problem.as_ref().filter(|_| problem != status.error_message);
            events.extend(news.map(|problem| Event::warning(SOURCE, "ReconcileError", problem)));
            status.error_reason = problem.as_ref().map(|_| "InvalidConfiguration".into());
            status.error_message = problem;
            status.observed_generation = self.generation;
        }
        if let Some(tally) = tally {
            status.replicas = tally.replicas as i64;
            status.fully_labeled_replicas = tally.fully_labeled as i64;
            status.ready_replicas = tally.ready as i64;
            status.available_replicas = tally.available as i64;
        }
        if status == self.status {
            return None;
        }
        status.label_selector = self.spec.iter().map(|it| it.selector.to_string()).collect();
        Some(Write {
            to_status: true,
            patch: json!({"status": status}),
            events,
        })
    }

    /// What follows from the cloud's answer to a question about the template: shielding is turned off
    /// if the spec was resolved that way, and a size is annotated for an autoscaler to scale from zero.
    pub fn template_write(&self, answer: &Outcome) -> Option<Write> {
        let patch = match answer {
            Outcome::Resolved(resolved) => {
                let spec = self.provider.as_ref()?.shielding_off(Some(resolved))?;
                json!({"spec": {"template": {"spec": spec}}})
            }
            Outcome::Measured(size) => {
                let attached = self
                    .provider
                    .as_ref()
                    .map_or(0, ProviderSpec::attached_gpus);
                let changes = capacity::changes(&self.annotations, size, attached)?;
                json!({"metadata": {"annotations": changes}})
            }
            _ => return None,
        };
        Some(Write {
            to_status: false,
            patch,
            events: Vec::new(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(edit: impl FnOnce(&mut Value)) -> MachineSet {
        let mut set = json!({"metadata": {"name": "s".repeat(100)}, "spec": {
            "selector": {"matchLabels": {"a": "b"}},
            "template": {"metadata": {"labels": {"a": "b"}}, "spec": {"providerSpec": {"value": {}}}}}});
        edit(&mut set);
        MachineSet::parse(&set.to_string()).unwrap()
    }

    #[test]
    fn every_fault_of_a_set_is_named() {
        assert_eq!(set(|_| {}).spec.unwrap().replicas, 1);
        let broken = set(|set| {
            set["spec"]["selector"] = json!({});
            set["spec"]["replicas"] = json!(-1);
            set["spec"]["deletePolicy"] = json!("Largest");
        });
        let fields = Vec::from_iter(
            broken
                .spec
                .unwrap_err()
                .into_iter()
                .map(|fault| fault.field),
        );
        assert_eq!(
            fields,
            ["spec.selector", "spec.replicas", "spec.deletePolicy"]
        );
    }

    #[test]
    fn a_long_set_name_still_gives_host_names() {
        let name = |set: MachineSet| set.machine_name(&mut fastrand::Rng::with_seed(1));
        assert_eq!(name(set(|_| {})).len(), 63);
        let long = "prod-shanghai-payment-x7k2p-worker-gpu-inference-highmem-cn-shanghai-b";
        assert!(!name(set(|set| set["metadata"]["name"] = json!(long))).contains("--"));
    }

    #[test]
    fn what_is_null_is_absent() {
        let nulls = set(|set| {
            for field in ["replicas", "minReadySeconds", "deletePolicy"] {
                set["spec"][field] = Value::Null;
            }
            set["spec"]["selector"]["matchExpressions"] = Value::Null;
            set["spec"]["template"]["metadata"]["annotations"] = Value::Null;
            set["spec"]["template"]["spec"]["providerID"] = Value::Null;
            set["status"] = Value::Null;
        });
        assert_eq!(nulls.spec.unwrap(), set(|_| {}).spec.unwrap());
    }

    #[test]
    fn a_paused_set_says_so_once() {
        let paused = set(|set| set["spec"]["authoritativeAPI"] = json!("ClusterAPI"));
        let status = paused.status_write(None, Time::EPOCH).unwrap().patch["status"].take();
        assert_eq!(
            status["conditions"][0]["reason"],
            "AuthoritativeAPINotMachineAPI"
        );
        let stored = set(|set| set["status"] = status);
        assert!(stored.is_paused() && stored.status_write(None, Time::EPOCH).is_none());
    }
}
