//! The sample GCPMachine and GCPCluster, and what the Go controller does for them.

use serde_json::{Value, json};

use super::defaults::{IMAGE, MACHINE_TYPE, PROJECT, REGION, ZONE, instance};
use super::request::text;
use super::{Gce, descriptor};
use crate::providers::gcp::cluster_api::Capg;
use crate::sim::simulator::descriptor::{CLUSTER, CREDENTIALS, ClusterApiSamples};
use crate::sim::simulator::{Simulator, Vm};

/// Each gets the API server's instance group. The last is the failure domain: the upstream GPU
/// sample names it.
const ZONES: [char; 3] = ['a', 'b', 'c'];

impl ClusterApiSamples for Capg {
    fn machine_spec() -> Value {
        json!({
            "instanceType": MACHINE_TYPE,
            "image": image_path(IMAGE),
            "additionalLabels": { "team": "platform" },
        })
    }

    fn image_fields(image: &str) -> Value {
        json!({ "image": image_path(image) })
    }

    fn cluster(namespace: &str) -> Value {
        json!({
            "spec": {
                "project": PROJECT,
                "region": REGION,
                "credentialsRef": { "name": CREDENTIALS, "namespace": namespace },
            },
            "status": ready_in(ZONE),
        })
    }

    fn provision_cluster(simulator: &dyn Simulator, name: &str, infrastructure: &Value) -> Value {
        let region = text(infrastructure, "/spec/region");
        let zones = ZONES.map(|letter| format!("{region}-{letter}"));
        if let Some(gce) = simulator.downcast::<Gce>() {
            for zone in &zones {
                gce.add_instance_group(zone, &format!("{name}-apiserver-{zone}"));
            }
        }
        let [.., failure_domain] = &zones;
        ready_in(failure_domain)
    }

    fn vm(name: &str) -> Vm {
        instance(name).with_tag(&format!("capg-cluster-{CLUSTER}"), "owned")
    }

    fn dns_names(vm: &Vm) -> Vec<String> {
        descriptor::dns_names(vm)
    }
}

fn image_path(image: &str) -> String {
    format!("projects/{PROJECT}/global/images/{image}")
}

fn ready_in(zone: &str) -> Value {
    json!({ "ready": true, "failureDomains": { zone: { "controlPlane": true } } })
}
