//! The spec of a GCPCluster.

use serde::Deserialize;
use url::Url;

use crate::api::cluster_api::Reference;
use crate::model::{Tags, Text};
use crate::providers::gcp::manifest::ResourceTag;

const GOOGLE_HOSTS: [&str; 2] = ["compute.googleapis.com", "www.googleapis.com"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterSpec {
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

pub fn is_trusted(endpoint: &str, configured: Option<Url>) -> bool {
    Url::parse(endpoint).is_ok_and(|url| {
        let origin = url.origin().ascii_serialization();
        let host = origin.strip_prefix("https://").unwrap_or_default();
        GOOGLE_HOSTS.contains(&host)
            || configured.is_some_and(|known| known.origin() == url.origin())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_googles_endpoint_and_the_configured_one_are_trusted() {
        let trusted = |endpoint| is_trusted(endpoint, Url::parse("https://gce.example:8443").ok());
        assert!(trusted("https://compute.googleapis.com/compute/v1/"));
        assert!(trusted("https://GCE.example:8443/compute/v1/"));
        for other in [
            "http://compute.googleapis.com",
            "https://compute.googleapis.com.example",
            "https://compute.googleapis.com@gce.example",
            "compute.googleapis.com",
        ] {
            assert!(!trusted(other), "{other}");
        }
    }
}
