//! What a GCPMachine's Machine and cluster add to its launch spec.

use super::cluster::ClusterSpec;
use super::template::{lower_case, or};
use crate::api::check::Check;
use crate::api::cluster_api::Template;
use crate::api::cluster_api::{Provider, Role};
use crate::model::{Blocked, Fault, Tags, Text};
use crate::providers::gcp::manifest::{last_of_each_key, resource_tag};
use crate::providers::gcp::spec::{self, Spec};

/// Compute Engine takes 64, and three are drover's.
const MAX_LABELS: usize = 61;

/// The label by which a VM is known as this cluster's.
pub fn marks(cluster: &str) -> Tags {
    [(format!("capg-cluster-{cluster}").into(), "owned".into())].into()
}

pub fn launch(
    own: &Role<'_, impl Provider<ClusterSpec = ClusterSpec>>,
    name: &str,
    template: &Template<Spec>,
) -> Result<Spec, Blocked> {
    let (cluster_name, cluster) = own.infrastructure;
    let role = if own.control_plane {
        "control-plane"
    } else {
        "node"
    };
    let mut spec = template.spec.clone();
    let mut faults = template.faults.clone();
    let name = spec::name_problem(name);
    faults.extend(name.map(|problem| Fault::new("metadata.name", problem)));

    // The cluster's firewall rules select on these.
    let tags: [Text; 2] = [format!("{}-{role}", own.cluster).into(), own.cluster.into()];
    let problems = tags.iter().filter_map(|tag| spec::name_problem(tag));
    let marks = marks(own.cluster);
    let mut problems = problems.chain(marks.keys().filter_map(|key| spec::label_problem(key, "")));
    faults.extend(
        problems
            .next()
            .map(|problem| Fault::new("the Cluster's name", problem)),
    );
    spec.network_tags.extend(tags);

    let shared = lower_case(&cluster.additional_labels);
    let root = format!("GCPCluster {cluster_name}: spec");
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
            match usual_image(own.version, &cluster.project) {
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

fn usual_image(version: &str, project: &str) -> Option<Text> {
    let mut numbers = version
        .trim()
        .trim_start_matches('v')
        .split('.')
        .map(str::parse::<u16>);
    let (major, minor) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    Some(
        format!("projects/{project}/global/images/family/capi-ubuntu-1804-k8s-v{major}-{minor}")
            .into(),
    )
}
