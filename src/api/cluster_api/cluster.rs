//! What an infrastructure machine belongs to: its Machine, Cluster and infrastructure cluster.
//!
//! `BETA` is the version of the core API that the cluster serves: 1 for v1beta1, 2 for v1beta2.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Infra, Provider, Reference};
use crate::api::inspect::text;
use crate::model::{Meta, Object, ObjectKey, Parts, Resource, Text};

pub const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
const CONTROL_PLANE_LABEL: &str = "cluster.x-k8s.io/control-plane";

const fn core(beta: u8, kind: &'static str, plural: &'static str) -> Resource {
    let api_version = match beta {
        1 => "cluster.x-k8s.io/v1beta1",
        _ => "cluster.x-k8s.io/v1beta2",
    };
    Resource::new(api_version, kind, plural)
}

pub struct Machine<const BETA: u8> {
    pub meta: Meta,
    pub cluster: Text,
    pub control_plane: bool,
    pub spec: MachineSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineSpec {
    pub bootstrap: Bootstrap,
    pub failure_domain: Text,
    pub version: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Bootstrap {
    pub data_secret_name: Text,
}

impl<const BETA: u8> Object for Machine<BETA> {
    const RESOURCE: Resource = core(BETA, "Machine", "machines");

    fn parse(json: &str) -> serde_json::Result<Self> {
        let (metadata, spec, _) = Parts::<MachineSpec, IgnoredAny>::read(json)?;
        let cluster = metadata.labels.get(CLUSTER_LABEL);
        Ok(Self {
            meta: metadata.meta(),
            cluster: cluster.cloned().unwrap_or_default(),
            control_plane: metadata.labels.contains_key(CONTROL_PLANE_LABEL),
            spec,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

pub struct Cluster<const BETA: u8> {
    pub meta: Meta,
    pub paused: bool,
    /// The name of its infrastructure cluster.
    pub infrastructure: Text,
    pub infrastructure_ready: bool,
}

impl<const BETA: u8> Object for Cluster<BETA> {
    const RESOURCE: Resource = core(BETA, "Cluster", "clusters");

    fn parse(json: &str) -> serde_json::Result<Self> {
        let (metadata, spec, status) = Parts::<Value, Value>::read(json)?;
        let is_set = |part: &Value, field| part.pointer(field) == Some(&Value::Bool(true));
        Ok(Self {
            meta: metadata.meta(),
            paused: is_set(&spec, "/paused"),
            infrastructure: text(&spec, "/infrastructureRef/name").into(),
            // In v1beta1, and in v1beta2.
            infrastructure_ready: is_set(&status, "/infrastructureReady")
                || is_set(&status, "/initialization/infrastructureProvisioned"),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

pub struct InfraCluster {
    pub meta: Meta,
    pub spec: <Infra as Provider>::ClusterSpec,
    /// The first serves a Machine that names no failure domain.
    pub zones: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct InfraClusterStatus {
    failure_domains: BTreeMap<Text, IgnoredAny>,
}

impl Object for InfraCluster {
    const RESOURCE: Resource = Infra::CLUSTER;

    fn parse(json: &str) -> serde_json::Result<Self> {
        let (metadata, spec, status) = Parts::<_, InfraClusterStatus>::read(json)?;
        Ok(Self {
            meta: metadata.meta(),
            spec,
            zones: status.failure_domains.into_keys().collect(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl InfraCluster {
    /// The Secret with its credentials, if it names one.
    pub fn credentials(&self) -> Option<ObjectKey> {
        let Reference { name, namespace } = Infra::credentials(&self.spec)?;
        let named = Some(namespace.trim()).filter(|it| !it.is_empty());
        let namespace = named.unwrap_or(&self.meta.key.namespace);
        Some(ObjectKey::new(namespace, name.clone()))
    }
}
