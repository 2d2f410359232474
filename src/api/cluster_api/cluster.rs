//! What a GCPMachine belongs to: its Machine, Cluster and GCPCluster.
//!
//! `BETA` is the version of the core API that the cluster serves: 1 for v1beta1, 2 for v1beta2.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{CLUSTER_LABEL, INFRASTRUCTURE};
use crate::api::gce::ResourceTag;
use crate::api::{Object, Parts, Resource};
use crate::model::{Meta, Tags, Text};

const CONTROL_PLANE_LABEL: &str = "cluster.x-k8s.io/control-plane";

const fn core(beta: u8, kind: &'static str, plural: &'static str) -> Resource {
    let api_version = match beta {
        1 => "cluster.x-k8s.io/v1beta1",
        _ => "cluster.x-k8s.io/v1beta2",
    };
    Resource {
        api_version,
        kind,
        plural,
    }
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
        let Parts::<MachineSpec, IgnoredAny> { metadata, spec, .. } = serde_json::from_str(json)?;
        Ok(Self {
            meta: metadata.meta(),
            cluster: metadata
                .labels
                .get(CLUSTER_LABEL)
                .cloned()
                .unwrap_or_default(),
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
    /// The name of its GCPCluster.
    pub infrastructure: Text,
    pub infrastructure_ready: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClusterSpec {
    paused: bool,
    infrastructure_ref: Reference,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub name: Text,
    pub namespace: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClusterStatus {
    /// In v1beta1.
    infrastructure_ready: bool,
    /// In v1beta2.
    initialization: Initialization,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Initialization {
    infrastructure_provisioned: bool,
}

impl<const BETA: u8> Object for Cluster<BETA> {
    const RESOURCE: Resource = core(BETA, "Cluster", "clusters");

    fn parse(json: &str) -> serde_json::Result<Self> {
        let Parts::<ClusterSpec, ClusterStatus> {
            metadata,
            spec,
            status,
        } = serde_json::from_str(json)?;
        Ok(Self {
            meta: metadata.meta(),
            paused: spec.paused,
            infrastructure: spec.infrastructure_ref.name,
            infrastructure_ready: status.infrastructure_ready
                || status.initialization.infrastructure_provisioned,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

pub struct GcpCluster {
    pub meta: Meta,
    pub spec: GcpClusterSpec,
    /// For a Machine that names no failure domain.
    pub first_zone: Option<Text>,
    pub zones: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GcpClusterSpec {
    pub project: Text,
    pub network: Network,
    pub additional_labels: Tags,
    pub resource_manager_tags: Vec<ResourceTag>,
    pub credentials_ref: Option<Reference>,
    pub load_balancer: LoadBalancer,
    pub service_endpoints: Endpoints,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Network {
    pub name: Text,
    pub host_project: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LoadBalancer {
    pub api_server_instance_group_tag_override: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Endpoints {
    pub compute: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GcpClusterStatus {
    failure_domains: BTreeMap<Text, IgnoredAny>,
}

impl Object for GcpCluster {
    const RESOURCE: Resource = Resource {
        api_version: INFRASTRUCTURE,
        kind: "GCPCluster",
        plural: "gcpclusters",
    };

    fn parse(json: &str) -> serde_json::Result<Self> {
        let Parts::<GcpClusterSpec, GcpClusterStatus> {
            metadata,
            spec,
            status,
        } = serde_json::from_str(json)?;
        Ok(Self {
            meta: metadata.meta(),
            spec,
            first_zone: status.failure_domains.keys().next().cloned(),
            zones: status.failure_domains.into_keys().collect(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
