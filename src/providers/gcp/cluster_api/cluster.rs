//! The spec of a GCPCluster.

use serde::Deserialize;
use url::Url;

use crate::api::cluster_api::Reference;
use crate::model::{Tags, Text};
use crate::providers::gcp::driver::Universe;
use crate::providers::gcp::manifest::ResourceTag;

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

pub fn is_trusted(endpoint: &str, universe: &Universe, configured: Option<Url>) -> bool {
    Url::parse(endpoint).is_ok_and(|url| {
        let origin = url.origin().ascii_serialization();
        let host = origin.strip_prefix("https://").unwrap_or_default();
        matches!(universe.service_of(host), Some("compute" | "www"))
            || configured.is_some_and(|known| known.origin() == url.origin())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_googles_endpoint_and_the_configured_one_are_trusted() {
        let configured = || Url::parse("https://gce.example:8443").ok();
        let trusted = |endpoint| is_trusted(endpoint, &Universe::default(), configured());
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

    #[test]
    fn googles_endpoint_is_that_of_drovers_universe() {
        let sovereign = Universe::parse("", Some(&"sovereign.invalid".into()));
        let sovereign = sovereign.unwrap().unwrap();
        let own = "https://compute.sovereign.invalid/compute/v1/";
        assert!(is_trusted(own, &sovereign, None));
        assert!(!is_trusted(own, &Universe::default(), None));
        let public = "https://compute.googleapis.com/compute/v1/";
        assert!(!is_trusted(public, &sovereign, None));
    }
}
