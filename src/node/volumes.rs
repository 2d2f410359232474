//! What a paced drain reads: pods with their claims, volumes' attachments, and budgets.

use std::time::Duration;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Attachment, ClaimingPod, Pod};
use crate::model::{Meta, Object, ObjectKey, Parts, Resource, Text};

fn text(value: &Value, pointer: &str) -> Option<Text> {
    value.pointer(pointer)?.as_str().map(Text::new)
}

fn number(value: &Value, field: &str) -> i64 {
    value.get(field).and_then(Value::as_i64).unwrap_or_default()
}

impl Object for ClaimingPod {
    const RESOURCE: Resource = Pod::RESOURCE;

    fn parse(json: &str) -> serde_json::Result<Self> {
        let (_, spec, _) = Parts::<Value, IgnoredAny>::read(json)?;
        let pod = Pod::parse(json)?;
        let volumes = spec.get("volumes").and_then(Value::as_array);
        let claims = (volumes.into_iter().flatten())
            .filter_map(|volume| text(volume, "/persistentVolumeClaim/claimName"))
            .map(|name| ObjectKey::new(pod.meta.key.namespace.clone(), name));
        let grace = number(&spec, "terminationGracePeriodSeconds");
        Ok(Self {
            priority: number(&spec, "priority"),
            grace: Duration::from_secs(grace.try_into().unwrap_or_default()),
            claims: claims.collect(),
            pod,
        })
    }

    fn meta(&self) -> &Meta {
        &self.pod.meta
    }
}

pub struct VolumeClaim {
    meta: Meta,
    pub volume: Option<Text>,
}

impl Object for VolumeClaim {
    const RESOURCE: Resource =
        Resource::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims");

    fn parse(json: &str) -> serde_json::Result<Self> {
        let (metadata, spec, _) = Parts::<Value, IgnoredAny>::read(json)?;
        Ok(Self {
            meta: metadata.meta(),
            volume: text(&spec, "/volumeName"),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Object for Attachment {
    const RESOURCE: Resource =
        Resource::new("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments");

    fn parse(json: &str) -> serde_json::Result<Self> {
        let (metadata, spec, status) = Parts::<Value, Value>::read(json)?;
        Ok(Self {
            meta: metadata.meta(),
            node: text(&spec, "/nodeName").unwrap_or_default(),
            volume: text(&spec, "/source/persistentVolumeName").unwrap_or_default(),
            attached: status.get("attached") == Some(&Value::Bool(true)),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

pub struct Budget {
    meta: Meta,
    /// It allows no disruption though all its pods are healthy, so waiting will not help.
    pub never_allows: bool,
}

impl Budget {
    /// Gardener's extensions look for the last words, and then blame the shoot's owner.
    pub fn misconfigured(key: &ObjectKey) -> String {
        format!("disruption budget {key} is misconfigured and requires zero voluntary evictions")
    }
}

impl Object for Budget {
    const RESOURCE: Resource =
        Resource::new("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");

    fn parse(json: &str) -> serde_json::Result<Self> {
        let (metadata, _, status) = Parts::<IgnoredAny, Value>::read(json)?;
        let count = |field| number(&status, field);
        // A pod that was just evicted still counts as healthy.
        let evicted = status.get("disruptedPods").and_then(Value::as_object);
        Ok(Self {
            never_allows: count("observedGeneration") == metadata.generation
                && (1..=count("currentHealthy")).contains(&count("expectedPods"))
                && evicted.is_none_or(|pods| pods.is_empty())
                && count("disruptionsAllowed") == 0,
            meta: metadata.meta(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_budget_never_allows_only_if_it_is_current_whole_and_has_just_lost_no_pod() {
        for (field, value, never_allows) in [
            ("disruptedPods", json!({}), true),
            ("currentHealthy", json!(3), true),
            ("disruptedPods", json!({"a": "2026-01-01T00:00:00Z"}), false),
            ("currentHealthy", json!(1), false),
            ("expectedPods", json!(0), false),
            ("disruptionsAllowed", json!(1), false),
            ("observedGeneration", json!(4), false),
        ] {
            let mut status =
                json!({"observedGeneration": 5, "expectedPods": 2, "currentHealthy": 2});
            status[field] = value;
            let budget = json!({"metadata": {"generation": 5}, "status": status}).to_string();
            assert_eq!(
                Budget::parse(&budget).unwrap().never_allows,
                never_allows,
                "{budget}"
            );
        }
    }

    #[test]
    fn a_pods_claim_leads_to_its_volume_and_to_where_that_is_attached() {
        let pod = json!({
            "metadata": {"namespace": "apps", "name": "db"},
            "spec": {
                "priority": 7,
                "terminationGracePeriodSeconds": 90,
                "volumes": [{"emptyDir": {}}, {"persistentVolumeClaim": {"claimName": "data"}}],
            },
        });
        let pod = ClaimingPod::parse(&pod.to_string()).unwrap();
        assert_eq!(pod.meta().key, ObjectKey::new("apps", "db"));
        assert_eq!((pod.priority, pod.grace), (7, Duration::from_secs(90)));

        let claim = json!({"metadata": {"namespace": "apps", "name": "data"}, "spec": {"volumeName": "pv"}});
        let claim = VolumeClaim::parse(&claim.to_string()).unwrap();
        assert_eq!(pod.claims, std::slice::from_ref(&claim.meta().key));
        assert_eq!(claim.volume.as_deref(), Some("pv"));

        let attachment = json!({
            "metadata": {"name": "csi-1"},
            "spec": {"nodeName": "here", "source": {"persistentVolumeName": "pv"}},
            "status": {"attached": true},
        });
        let found = Attachment::parse(&attachment.to_string()).unwrap();
        assert_eq!(found.meta().key.name, "csi-1");
        assert_eq!(
            (&*found.node, &*found.volume, found.attached),
            ("here", "pv", true)
        );
    }

    #[test]
    fn a_misconfigured_budget_is_named_in_the_words_that_extensions_look_for() {
        let budget = Budget::parse(r#"{"metadata": {"namespace": "apps", "name": "db"}}"#).unwrap();
        assert_eq!(
            Budget::misconfigured(&budget.meta().key),
            "disruption budget apps/db is misconfigured and requires zero voluntary evictions"
        );
    }
}
