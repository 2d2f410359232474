//! What a GCPMachine's Machine and cluster add to its launch spec.

use super::cluster::GcpCluster;
use super::gcp_machine::GcpMachine;
use super::template::{lower_case, or};
use crate::api::gce::{Check, last_of_each_key, resource_tag};
use crate::model::gcp::{self, Spec};
use crate::model::{Blocked, Fault, Group, Place, Tags, Text};

/// Compute Engine takes 64, and three are drover's.
const MAX_LABELS: usize = 61;

/// A GCPMachine's part in its cluster.
pub struct Role<'a> {
    pub cluster: &'a str,
    pub infrastructure: &'a GcpCluster,
    pub control_plane: bool,
    /// Of Kubernetes.
    pub version: &'a str,
}

impl Role<'_> {
    /// The label by which a VM is known as this cluster's.
    pub fn marks(&self) -> Tags {
        [(
            format!("capg-cluster-{}", self.cluster).into(),
            "owned".into(),
        )]
        .into()
    }

    /// The API server's load balancer sends traffic to this group.
    pub fn group(&self, place: &Place) -> Option<Group> {
        let tag = &self
            .infrastructure
            .spec
            .load_balancer
            .api_server_instance_group_tag_override;
        self.control_plane.then(|| Group::Instances {
            name: format!(
                "{}-{}-{}",
                self.cluster,
                or(tag, "apiserver"),
                place.location
            )
            .into(),
            backend_service: None,
        })
    }

    /// A fault of the GCPCluster alone is waited out, as that object can be mended.
    pub fn launch(&self, machine: &GcpMachine) -> Result<Spec, Blocked> {
        let cluster = &self.infrastructure.spec;
        let role = if self.control_plane {
            "control-plane"
        } else {
            "node"
        };
        let mut spec = machine.template.spec.clone();
        let mut faults = machine.template.faults.clone();
        let name = gcp::name_problem(&machine.meta.key.name);
        faults.extend(name.map(|problem| Fault::new("metadata.name", problem)));

        // The cluster's firewall rules select on these.
        let tags: [Text; 2] = [
            format!("{}-{role}", self.cluster).into(),
            self.cluster.into(),
        ];
        let problems = tags.iter().filter_map(|tag| gcp::name_problem(tag));
        let marks = self.marks();
        let mut problems =
            problems.chain(marks.keys().filter_map(|key| gcp::label_problem(key, "")));
        faults.extend(
            problems
                .next()
                .map(|problem| Fault::new("the Cluster's name", problem)),
        );
        spec.network_tags.extend(tags);

        let shared = lower_case(&cluster.additional_labels);
        let root = format!("GCPCluster {}: spec", self.infrastructure.meta.key.name);
        let mut check = Check::new(root, Vec::new());
        check.labels("additionalLabels", &shared);
        check.resource_tags(&cluster.resource_manager_tags);
        spec.labels = shared.into_iter().chain(spec.labels).collect();
        if spec.labels.len() > MAX_LABELS {
            let problem = format!("takes at most {MAX_LABELS} entries, with the GCPCluster's");
            faults.push(Fault::new("spec.additionalLabels", problem));
        }
        for disk in spec.disks.iter_mut().filter(|disk| disk.boot) {
            disk.labels = spec.labels.clone();
            if disk.image.is_empty() {
                match self.usual_image() {
                    Some(image) => disk.image = image,
                    None => faults.push(Fault::new(
                        "spec.image",
                        "is required, or imageFamily, when the Machine has no spec.version",
                    )),
                }
            }
        }
        spec.labels.insert("capg-role".into(), role.into());
        for interface in &mut spec.interfaces {
            interface.project = cluster.network.host_project.clone();
            interface.network = or(&cluster.network.name, "default");
        }
        let tags = cluster.resource_manager_tags.iter().map(resource_tag);
        spec.resource_tags = last_of_each_key(tags.chain(spec.resource_tags));

        match (faults.is_empty(), check.faults.is_empty()) {
            (true, true) => Ok(spec),
            (true, false) => Err(Blocked::Missing(Fault::list(&check.faults))),
            (false, _) => Err(Blocked::Invalid(Fault::list(
                &[faults, check.faults].concat(),
            ))),
        }
    }

    fn usual_image(&self) -> Option<Text> {
        let mut numbers = self
            .version
            .trim()
            .trim_start_matches('v')
            .split('.')
            .map(str::parse::<u16>);
        let (major, minor) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
        let project = &self.infrastructure.spec.project;
        Some(
            format!(
                "projects/{project}/global/images/family/capi-ubuntu-1804-k8s-v{major}-{minor}"
            )
            .into(),
        )
    }
}
