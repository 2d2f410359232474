//! What a GCPMachine's Machine and cluster add to its launch spec.

use super::cluster::ClusterSpec;
use super::template::lower_case;
use crate::api::check::Check;
use crate::api::cluster_api::{Provider, Role, Template};
use crate::api::decode::or;
use crate::model::{Blocked, Fault, Tags, Text};
use crate::providers::gcp::manifest::{add_resource_tags, rules};
use crate::providers::gcp::spec::{self, Spec};

const ROLE_LABEL: &str = "capg-role";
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
    let role = match own.control_plane {
        true => "control-plane",
        false => "node",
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
    let problem = problems.next();
    faults.extend(problem.map(|it| Fault::new("the Cluster's name", it)));
    spec.network_tags.extend(tags);

    let mut shared = lower_case(&cluster.additional_labels);
    shared.retain(|key, _| !spec.labels.contains_key(key));
    let root = format!("GCPCluster {cluster_name}: spec");
    let mut check = Check::new(root);
    rules::labels(&mut check, "additionalLabels", &shared);
    rules::resource_tags(&mut check, &cluster.resource_manager_tags);
    spec.labels = shared.into_iter().chain(spec.labels).collect();
    let is_added = |key: &&Text| *key != ROLE_LABEL && !marks.contains_key(*key);
    if spec.labels.keys().filter(is_added).count() > MAX_LABELS {
        let problem = format!("takes at most {MAX_LABELS} entries, with the GCPCluster's");
        faults.push(Fault::new("spec.additionalLabels", problem));
    }
    for disk in spec.disks.iter_mut().filter(|disk| disk.boot) {
        disk.labels = spec.labels.clone();
        if disk.image.is_empty() {
            disk.image = usual_image(own.version, &cluster.project).unwrap_or_default();
            let problem = "is required, or imageFamily, when the Machine has no spec.version";
            faults.extend((disk.image.is_empty()).then(|| Fault::new("spec.image", problem)));
        }
    }
    spec.labels.insert(ROLE_LABEL.into(), role.into());
    for interface in &mut spec.interfaces {
        interface.project = cluster.network.host_project.clone();
        interface.network = or(&cluster.network.name, "default");
    }
    add_resource_tags(&mut spec, &cluster.resource_manager_tags);

    let blocked = match (faults.is_empty(), check.faults.is_empty()) {
        (true, true) => return Ok(spec),
        (true, false) => Blocked::Missing,
        (false, _) => Blocked::Invalid,
    };
    Err(blocked(Fault::list(&[faults, check.faults].concat())))
}

fn usual_image(version: &str, project: &str) -> Option<Text> {
    let parts = version.trim().trim_start_matches('v').split('.');
    let mut numbers = parts.map(str::parse::<u16>);
    let (major, minor) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    let family = format!("capi-ubuntu-1804-k8s-v{major}-{minor}");
    Some(format!("projects/{project}/global/images/family/{family}").into())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::providers::gcp::cluster_api::{Capg, template};

    fn labels(of_cluster: Value, own: Value) -> Result<Tags, Blocked> {
        let cluster = serde_json::from_value(json!({"additionalLabels": of_cluster})).unwrap();
        let role = Role::<Capg> {
            cluster: "a",
            infrastructure: ("a", &cluster),
            control_plane: false,
            version: "v1.34.0",
        };
        let spec = json!({"instanceType": "n2-standard-2", "additionalLabels": own});
        launch(&role, "a", &template::parse(&spec)).map(|spec| spec.labels)
    }

    #[test]
    fn a_label_that_is_replaced_is_neither_judged_nor_counted() {
        let bad = || json!({"team": "a/b"});
        assert!(matches!(labels(bad(), json!({})), Err(Blocked::Missing(_))));
        assert_eq!(labels(bad(), json!({"team": "c"})).unwrap()["team"], "c");

        let full = || Value::from_iter((0..MAX_LABELS).map(|n| (format!("k{n}"), "")));
        let fixed = json!({"capg-role": "other", "capg-cluster-a": "owned"});
        assert_eq!(labels(full(), fixed).unwrap()[ROLE_LABEL], "node");
        let crowded = labels(full(), json!({"more": ""}));
        assert!(matches!(crowded, Err(Blocked::Invalid(_))));
    }
}
