//! What kube-apiserver does for particular built-in kinds, as far as drover could notice.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::json::{at, drop_empty, field, items, set, set_default, slot, take, text};
use super::kinds::Kind;

/// Runs on every write.
pub fn apply_defaults(kind: &Kind, object: &mut Value) {
    match kind.built_in() {
        "Secret" => {
            if let Some(Value::Object(plain)) = take(object, "stringData") {
                for (key, value) in plain {
                    let encoded = BASE64_STANDARD.encode(value.as_str().unwrap_or_default());
                    *field(slot(object, "data"), &key) = encoded.into();
                }
            }
            set_default(object, "type", "Opaque");
            drop_if_empty(object, "data");
        }
        "ConfigMap" => drop_if_empty(object, "data"),
        "Namespace" => {
            let name = at(object, "metadata.name").clone();
            *field(
                slot(object, "metadata.labels"),
                "kubernetes.io/metadata.name",
            ) = name;
        }
        "Node" => {
            for part in ["spec", "status"] {
                set_default(object, part, json!({}));
                drop_empty(object, part);
            }
        }
        "Lease" => set_default(object, "spec", json!({})),
        "Pod" => {
            set_default(object, "spec.terminationGracePeriodSeconds", 30);
            drop_empty(object, "spec");
        }
        "Deployment" => set_default(object, "spec.replicas", 1),
        _ => {}
    }
}

fn drop_if_empty(object: &mut Value, key: &str) {
    if at(object, key).as_object().is_some_and(|it| it.is_empty()) {
        take(object, key);
    }
}

pub fn prepare_for_create(kind: &Kind, object: &mut Value) {
    let status = match kind.built_in() {
        // A kubelet registers its Node with a status.
        "Node" => return,
        _ if !kind.has_status => return,
        "" => return drop(take(object, "status")),
        "Namespace" => {
            set(object, "spec.finalizers", ["kubernetes"]);
            json!({ "phase": "Active" })
        }
        "Pod" => json!({ "phase": "Pending" }),
        "PersistentVolume" => protect(object, "kubernetes.io/pv-protection"),
        "PersistentVolumeClaim" => protect(object, "kubernetes.io/pvc-protection"),
        "PodDisruptionBudget" => {
            json!({ "currentHealthy": 0, "desiredHealthy": 0, "disruptionsAllowed": 0, "expectedPods": 0 })
        }
        "VolumeAttachment" => json!({ "attached": false }),
        _ => json!({}),
    };
    set(object, "status", status);
}

/// Returns the first status of a volume or a claim.
fn protect(object: &mut Value, finalizer: &str) -> Value {
    add_finalizer(object, finalizer);
    json!({ "phase": "Pending" })
}

pub fn add_finalizer(object: &mut Value, finalizer: &str) {
    let mut all = items(object, "metadata.finalizers").to_vec();
    if !all.iter().any(|it| it == finalizer) {
        all.push(finalizer.into());
        set(object, "metadata.finalizers", all);
    }
}

pub fn has_finalizers(kind: &Kind, object: &Value) -> bool {
    !items(object, "metadata.finalizers").is_empty()
        || kind.built_in() == "Namespace" && !items(object, "spec.finalizers").is_empty()
}

pub fn is_created_by_update(kind: &Kind) -> bool {
    matches!(kind.built_in(), "Lease" | "Event")
}

pub fn update_needs_version(kind: &Kind) -> bool {
    matches!(
        kind.built_in(),
        "" | "Lease" | "PodDisruptionBudget" | "VolumeAttachment"
    )
}

/// The others answer with a `Status`.
pub fn delete_returns_object(kind: &Kind) -> bool {
    matches!(
        kind.built_in(),
        "Pod"
            | "PersistentVolume"
            | "PersistentVolumeClaim"
            | "ServiceAccount"
            | "VolumeAttachment"
    )
}

pub fn has_finished(pod: &Value) -> bool {
    matches!(text(pod, "status.phase"), "Succeeded" | "Failed")
}
