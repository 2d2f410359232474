//! What the manifest of a new Machine or MachineSet is given where it is silent.

use serde_json::{Value, json};

use super::infrastructure::Infrastructure;
use super::machine::{CLUSTER_LABEL, cluster_in};
use super::machine_set::MachineSet;
use super::provider::{Provider, recognise};
use crate::api::decode::{decode, text};
use crate::model::{Object, Tags, Text};

/// Stands for a cluster ID that is not known, in a manifest that is only judged.
const SOME_CLUSTER: &str = "cluster";

/// A field to set in the object at a JSON pointer.
struct Addition {
    parent: String,
    key: String,
    value: Value,
}

/// The operations of a JSON patch.
pub fn patch(manifest: &Value, cluster: &Infrastructure) -> Vec<Value> {
    let operation = |Addition { parent, key, value }: Addition| json!({"op": "add", "path": format!("{parent}/{key}"), "value": value});
    Vec::from_iter(additions(manifest, cluster, "").into_iter().map(operation))
}

/// The manifest as it will be once a webhook or the controller has seen it.
pub fn applied(manifest: &Value, cluster: &Infrastructure) -> Value {
    let mut whole = manifest.clone();
    for Addition { parent, key, value } in additions(manifest, cluster, SOME_CLUSTER) {
        if let Some(Value::Object(fields)) = whole.pointer_mut(&parent) {
            fields.insert(key, value);
        }
    }
    whole
}

fn additions(manifest: &Value, cluster: &Infrastructure, fallback_id: &str) -> Vec<Addition> {
    let is_set = text(manifest, "kind") == MachineSet::RESOURCE.kind;
    let root = if is_set { "/spec/template" } else { "" };
    let at = |path| {
        manifest
            .pointer(&format!("{root}{path}"))
            .unwrap_or(&Value::Null)
    };
    let (mut labels, unread): (Tags, _) = decode(at("/metadata/labels"), "");
    let own = cluster_in(&labels).cloned();
    let named = Some(cluster.cluster_id.clone()).filter(|it| !it.is_empty());
    let mut all = Vec::new();

    // A label that is there stays even if it is wrong, or the Machine would drop out of its set.
    let lacks_label = !is_set && unread.is_empty() && !labels.contains_key(CLUSTER_LABEL);
    if let Some(id) = own.clone().or(named.clone()).filter(|_| lacks_label) {
        labels.insert(CLUSTER_LABEL.into(), id);
        let (parent, key) = ("/metadata".to_owned(), "labels".to_owned());
        all.push(Addition {
            parent,
            key,
            value: json!(labels),
        });
    }
    // A Machine that is restored from a backup has its VM already.
    let has_vm = !text(at("/spec"), "providerID").is_empty();
    let value = at("/spec/providerSpec/value");
    if let Some(cloud) = cloud_of(value, cluster).filter(|_| !has_vm) {
        let id = named.or(own).unwrap_or_else(|| Text::from(fallback_id));
        all.extend(
            cloud
                .defaults(value, &id, &cluster.platform)
                .into_iter()
                .map(|(key, value)| Addition {
                    parent: format!("{root}/spec/providerSpec/value"),
                    key,
                    value,
                }),
        );
    }
    all
}

/// A spec may leave out all that would tell its cloud, and is then for the cluster's own.
fn cloud_of(value: &Value, cluster: &Infrastructure) -> Option<&'static dyn Provider> {
    let of_cluster = || recognise(&json!({"kind": text(&cluster.platform, "type")}));
    recognise(value).or_else(|| of_cluster().filter(|_| text(value, "kind").is_empty()))
}
