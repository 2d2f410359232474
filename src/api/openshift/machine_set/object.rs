//! The MachineSet object, and the Machines that are made from it.

use std::time::Duration;

use itertools::chain;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::strategy::{self, Rolling};
use super::template_hash::{self, HASH_ANNOTATION};
use crate::api::check::Check;
use crate::api::decode::from_json;
use crate::api::fallback::{Fallbacks, Promised};
use crate::api::openshift::capacity;
use crate::api::openshift::condition::Conditions;
use crate::api::openshift::machine::{
    API_VERSION, Machine, SURGE_ANNOTATION, cluster_in, node_template_in,
};
use crate::api::openshift::provider::{ProviderSpec, VmFields};
use crate::api::openshift::set_options::SetOptions;
use crate::api::validation::Review;
use crate::fleet::machine_set::{DeletePolicy, SetSpec};
use crate::fleet::selector::{LabelSelector, Selector};
use crate::model::{
    Fault, Meta, Metadata, Object, Outcome, OwnerReference, Parts, Resource, Tags, Text, Write,
};
use crate::node::NodeTemplate;

pub const SOURCE: &str = "machineset_controller";
/// Those that Kubernetes uses in generated names, as they spell no words.
const NAME_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

pub struct MachineSet {
    pub meta: Meta,
    pub generation: i64,
    pub spec: Result<SetSpec, Vec<Fault>>,
    /// Of the template, as its Machines will be read. `None` for a cloud that drover does not drive.
    pub provider: Option<ProviderSpec>,
    /// `None` for a set that asks for no rolling updates.
    pub rolling: Result<Option<Rolling>, Vec<Fault>>,
    /// Of the template, if a VM can be made from it.
    pub(super) vm_fields: Option<VmFields>,
    pub(super) node_template: NodeTemplate,
    pub(super) options: SetOptions,
    pub(super) annotations: Tags,
    pub(super) template: Template,
    /// The API that is in charge, where the cluster has that notion.
    pub(super) authority: Option<Text>,
    pub(super) status: Status,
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
pub(super) struct Template {
    pub metadata: Metadata,
    pub spec: Value,
}

impl Template {
    pub fn provider_spec(&self) -> Option<&Value> {
        self.spec.pointer("/providerSpec/value")
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub replicas: i64,
    pub fully_labeled_replicas: i64,
    pub ready_replicas: i64,
    pub available_replicas: i64,
    pub observed_generation: i64,
    /// Older CRDs prune it, so it is written along with the rest but never on its own account.
    #[serde(skip_deserializing, skip_serializing_if = "String::is_empty")]
    pub label_selector: String,
    pub error_reason: Option<Text>,
    pub error_message: Option<String>,
    pub conditions: Conditions,
    #[serde(rename = "authoritativeAPI", skip_serializing_if = "Option::is_none")]
    pub authoritative_api: Option<Text>,
}

impl Object for MachineSet {
    const RESOURCE: Resource = Resource::new(API_VERSION, "MachineSet", "machinesets");

    fn parse(json: &str) -> serde_json::Result<Self> {
        let mut set: Parts<Spec, Status> = read_as_go(json)?;
        let (meta, stated) = (set.metadata.meta(), set.spec.template.provider_spec());
        let cluster = cluster_in(&set.spec.template.metadata.labels).map_or("", Text::as_str);
        let mut authorities = chain(&set.status.authoritative_api, &set.spec.authoritative_api);
        let provider = stated.and_then(|value| ProviderSpec::parse_new(value, None, cluster));
        let sound = provider.as_ref().filter(|it| it.launch.is_ok()).zip(stated);
        Ok(Self {
            authority: authorities.find(|api| !api.is_empty()).cloned(),
            vm_fields: sound.map(|(spec, value)| VmFields::of(spec.cloud, value, cluster)),
            provider,
            node_template: node_template_in(&set.spec.template.spec),
            rolling: strategy::read(&set.metadata.annotations),
            options: SetOptions::of(&set.metadata),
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
pub fn read_as_go<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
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
        self.new_machine(name, false)
    }

    /// With `is_surge` for one that a rollout adds beyond the replicas.
    pub fn new_machine(&self, name: &str, is_surge: bool) -> Value {
        let mut annotations = self.template.metadata.annotations.clone();
        // A template that was copied from a Machine has these too.
        annotations.retain(|key, _| key != HASH_ANNOTATION && key != SURGE_ANNOTATION);
        let stamp = self.vm_fields.as_ref().map(template_hash::stamp);
        annotations.extend(stamp.map(|it| (HASH_ANNOTATION.into(), it.into())));
        annotations.extend(is_surge.then(|| (SURGE_ANNOTATION.into(), "true".into())));
        json!({
            "apiVersion": API_VERSION,
            "kind": Machine::RESOURCE.kind,
            "metadata": {
                "name": name,
                "namespace": self.meta.key.namespace,
                "generateName": format!("{}-", self.meta.key.name),
                "labels": self.template.metadata.labels,
                "annotations": annotations,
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

    /// `None` if it lists none, or makes no VM.
    pub fn fallbacks(&self) -> Option<Result<Fallbacks, Fault>> {
        let (stated, provider) = self
            .options
            .fallbacks
            .as_ref()
            .zip(self.provider.as_ref())?;
        let (cloud, spec) = (provider.cloud.info().cloud, provider.launch.as_ref().ok()?);
        Some(Fallbacks::read(stated, cloud, spec))
    }

    pub fn promised(&self) -> Promised {
        capacity::promised(&self.annotations, self.attached_gpus())
    }

    fn attached_gpus(&self) -> u32 {
        self.provider
            .as_ref()
            .map_or(0, ProviderSpec::attached_gpus)
    }

    /// Of drover's annotations on it.
    pub fn review_annotations(&self) -> Review {
        let mut review = strategy::ignored(&self.annotations, &self.template.metadata.annotations);
        match &self.rolling {
            Ok(rolling) => review.faults.extend(rolling.and(self.never_rolls())),
            Err(faults) => review.faults.extend(faults.clone()),
        }
        if let Some(list) = self.fallbacks() {
            review.extend(Fallbacks::review(list, self.promised()));
        }
        review
    }

    /// Whether it is one of the set's Machines, or was until it was deleted.
    pub fn controls(&self, machine: &Machine) -> bool {
        let is_free = machine
            .controller()
            .is_none_or(|it| it.uid == self.meta.uid);
        let selects = |spec: &SetSpec| spec.selector.matches(&machine.labels);
        machine.meta.key.namespace == self.meta.key.namespace
            && is_free
            && self.spec.as_ref().is_ok_and(selects)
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
                let semantics = self.provider.as_ref()?.cloud.info().cloud.semantics();
                let gpus = semantics.counts_gpus.then(|| self.attached_gpus());
                let changes = capacity::changes(&self.annotations, size, gpus)?;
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
