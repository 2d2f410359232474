//! GCPMachines and GCPClusters, as the Cluster API provider for GCP (CAPG) reads and writes them.

mod cluster;
mod launch;
mod template;

use serde_json::Value;
use url::Url;

use self::cluster::{ClusterSpec, is_trusted};
use super::driver::Universe;
use super::manifest;
use super::spec::{self, Spec};
use crate::api::cluster_api::{Provider, Reference, Role, Template};
use crate::api::decode::or;
use crate::model::{
    Address, Blocked, Cloud, Group, Instance, InstanceId, LaunchSpec, Place, Resource, Tags, Text,
};

const VERSION: &str = "infrastructure.cluster.x-k8s.io/v1beta1";

pub struct Capg;

impl Provider for Capg {
    const CLOUD: Cloud = spec::CLOUD;
    const MACHINE: Resource = Resource::new(VERSION, "GCPMachine", "gcpmachines");
    const MACHINE_STATUS: &str = "gcpmachines/status";
    const CLUSTER: Resource = Resource::new(VERSION, "GCPCluster", "gcpclusters");
    const TEMPLATE: Resource = Resource::new(VERSION, "GCPMachineTemplate", "gcpmachinetemplates");
    const FINALIZER: &str = "gcpmachine.infrastructure.cluster.x-k8s.io";
    const EVENT_SOURCE: &str = "gcp-controller";
    const EVENT_REASON: &str = "GCPMachineReconcile";
    const LEASE: &str = "controller-leader-election-capg";
    const FILTERED_LEASE: &str = "controller-leader-filtered-capg";
    const NAMESPACE: &str = "capg-system";
    const CONCURRENCY_FLAG: &str = "gcpmachine-concurrency";
    const RUNNING: &str = "RUNNING";
    const PROVIDER_ID_FORM: &str = "gce://<project>/<zone>/<name>";

    type Spec = Spec;
    type ClusterSpec = ClusterSpec;

    fn shape() -> Value {
        crate::api::shape::of::<template::Config>()
    }

    fn parse(spec: &Value) -> Template<Spec> {
        template::parse(spec)
    }

    fn name_problem(name: &str) -> Option<String> {
        spec::name_problem(name)
    }

    fn provider_id(instance: &Instance) -> Text {
        manifest::provider_id(instance)
    }

    fn parse_provider_id(id: &str) -> Option<(Place, InstanceId)> {
        manifest::parse_provider_id(id)
    }

    fn addresses(instance: &Instance) -> Vec<Address> {
        [&*instance.addresses, &spec::internal_names(instance)].concat()
    }

    fn marks(cluster: &str) -> Tags {
        launch::marks(cluster)
    }

    fn place(name: &str, cluster: &ClusterSpec, zone: &str) -> Result<Place, Blocked> {
        let project = cluster.project.trim();
        let place = manifest::place(project, zone).filter(|_| !project.is_empty());
        place.ok_or_else(|| {
            Blocked::Invalid(format!(
                "there can be no zone {zone:?} in a project {project:?}; check the Machine's spec.failureDomain and GCPCluster {name}'s spec.project"
            ))
        })
    }

    fn credentials(cluster: &ClusterSpec) -> Option<&Reference> {
        cluster.credentials_ref.as_ref()
    }

    fn check_endpoint(
        name: &str,
        cluster: &ClusterSpec,
        configured: Option<Url>,
    ) -> Result<(), Blocked> {
        let endpoint = cluster.service_endpoints.compute.trim();
        if endpoint.is_empty() || is_trusted(endpoint, &Universe::of_process(), configured) {
            return Ok(());
        }
        Err(Blocked::Missing(format!(
            "GCPCluster {name}: spec.serviceEndpoints.compute is neither Google's address nor the one in drover's config; remove it, or set clouds.gcp.endpoint to it"
        )))
    }

    fn control_plane_group(role: &Role<'_, Self>, place: &Place) -> Group {
        let balancer = &role.infrastructure.1.load_balancer;
        let tag = or(
            &balancer.api_server_instance_group_tag_override,
            "apiserver",
        );
        Group::Instances {
            name: format!("{}-{tag}-{}", role.cluster, place.location).into(),
            backend_service: None,
        }
    }

    fn launch(
        role: &Role<'_, Self>,
        name: &str,
        template: &Template<Spec>,
    ) -> Result<LaunchSpec, Blocked> {
        launch::launch(role, name, template).map(LaunchSpec::new)
    }
}
