//! What a set that rolls gives its Machines without replacing them: tags, and a Node's labels,
//! annotations and taints. As on a Node, these are added and changed, and never removed.

use itertools::chain;
use serde_json::{Map, Value, json};

use super::MachineSet;
use crate::api::decode::field;
use crate::api::openshift::machine::{Machine, SYNC_TAGS_ANNOTATION};
use crate::api::openshift::provider::ProviderSpec;
use crate::api::schema::with;
use crate::model::Tags;

impl MachineSet {
    /// The merge patch for a Machine that has not drifted, if it lacks anything.
    pub fn update_in_place(&self, machine: &Machine) -> Option<Value> {
        let (wanted, own, mut spec) = (&self.node_template, &machine.node_template, Map::new());
        let labels = lacking(&wanted.labels, &own.labels);
        let annotations = lacking(&wanted.annotations, &own.annotations);
        if !labels.is_empty() || !annotations.is_empty() {
            let metadata = json!({"labels": labels, "annotations": annotations});
            spec.insert("metadata".into(), metadata);
        }
        // The other kind would evict the whole pool's pods at once, past every budget.
        let taints = wanted.taints.iter().filter(|it| it.effect != "NoExecute");
        if !taints.clone().all(|it| own.taints.contains(it)) {
            let others = own.taints.iter();
            let others = others.filter(|own| !taints.clone().any(|it| it.is_like(own)));
            let all = Vec::from_iter(chain(taints.clone(), others));
            spec.insert("taints".into(), json!(all));
        }
        let mut metadata = json!({"resourceVersion": machine.meta.version.to_string()});
        if let Some(tags) = self.new_tags(machine) {
            spec.insert("providerSpec".into(), json!({ "value": tags }));
            metadata = with(
                metadata,
                json!({"annotations": {SYNC_TAGS_ANNOTATION: "true"}}),
            );
        }
        (!spec.is_empty()).then(|| json!({"metadata": metadata, "spec": spec}))
    }

    fn new_tags(&self, machine: &Machine) -> Option<Value> {
        let (wanted, own) = (self.provider.as_ref()?, machine.provider.as_ref()?);
        let tags = |it: &ProviderSpec| Some(it.cloud.tags(it.launch.as_ref().ok()?));
        let stated = self.template.provider_spec()?;
        let copy = |name: &&'static str| (*name, field(stated, name).cloned().unwrap_or_default());
        let fields = wanted.cloud.info().tag_fields.iter().map(copy);
        (!lacking(&tags(wanted)?, &tags(own)?).is_empty()).then(|| Value::from_iter(fields))
    }
}

fn lacking(wanted: &Tags, own: &Tags) -> Tags {
    let lacking = wanted
        .iter()
        .filter(|(key, value)| own.get(*key) != Some(value));
    Tags::from_iter(lacking.map(|(key, value)| (key.clone(), value.clone())))
}
