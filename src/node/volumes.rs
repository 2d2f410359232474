//! What a paced drain reads: pods with their claims, volumes' attachments, and budgets.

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
        Ok(Self {
            priority: number(&spec, "priority"),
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

impl Object for Budget {
    const RESOURCE: Resource =
        Resource::new("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");

    fn parse(json: &str) -> serde_json::Result<Self> {
        let (metadata, _, status) = Parts::<IgnoredAny, Value>::read(json)?;
        let count = |field| number(&status, field);
        Ok(Self {
            never_allows: count("observedGeneration") == metadata.generation
                && (1..=count("currentHealthy")).contains(&count("expectedPods"))
                && count("disruptionsAllowed") == 0,
            meta: metadata.meta(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
