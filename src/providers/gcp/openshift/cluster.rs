//! What a Machine's cluster adds to its launch spec.

use serde::Deserialize;
use serde_json::Value;

use super::config::{Entry, ResourceTag};
use crate::api::decode::decode;
use crate::api::openshift::provider::Placement;
use crate::api::openshift::provider::fault;
use crate::model::{Fault, Tags, Text};
use crate::providers::gcp::manifest::{last_of_each_key, resource_tag};
use crate::providers::gcp::spec::{self, BootScript, Spec};

const OS_LABEL: &str = "machine.openshift.io/os-id";
const MAX_LABELS: usize = 32;
const MAX_RESOURCE_TAGS: usize = 50;
const INFRASTRUCTURE: &str = "Infrastructure cluster: status.platformStatus.gcp";

/// The labels and resource tags that the Infrastructure object asks for on every VM.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Platform {
    resource_labels: Vec<Entry>,
    resource_tags: Vec<ResourceTag>,
}

pub fn cluster_label(cluster_id: &str) -> (Text, Text) {
    (
        format!("kubernetes-io-cluster-{cluster_id}").into(),
        "owned".into(),
    )
}

/// The spec's own labels and tags outrank the Infrastructure's, and the cluster's label outranks both.
pub fn complete(spec: &Spec, placement: &Placement<'_>) -> Result<Spec, Vec<Fault>> {
    // The API server has already checked the object against its schema.
    let platform = placement.platform.get("gcp").unwrap_or(&Value::Null);
    let platform: Platform = decode(platform, INFRASTRUCTURE).0;
    let mut spec = spec.clone();
    let mut faults = Vec::new();
    let (mark, owned) = cluster_label(placement.cluster_id);
    let field = "metadata.labels[\"machine.openshift.io/cluster-api-cluster\"]";
    faults.extend(spec::label_problem(&mark, &owned).map(|problem| Fault::new(field, problem)));

    let shared = platform.resource_labels.iter();
    let shared: Tags = shared
        .map(|each| (each.key.clone(), each.value.clone()))
        .collect();
    let problems = shared
        .iter()
        .filter_map(|(key, value)| spec::label_problem(key, value));
    faults.extend(problems.map(|p| Fault::new(format!("{INFRASTRUCTURE}.resourceLabels"), p)));
    let disks = spec.disks.iter_mut().enumerate();
    let disks = disks.map(|(index, disk)| (format!("disks[{index}].labels"), &mut disk.labels));
    for (path, labels) in [("labels".to_owned(), &mut spec.labels)]
        .into_iter()
        .chain(disks)
    {
        *labels = shared.clone().into_iter().chain(labels.clone()).collect();
        labels.remove(&mark);
        faults.extend(too_many(&path, labels.len(), MAX_LABELS));
        labels.insert(mark.clone(), owned.clone());
    }

    let tags = platform.resource_tags.iter().map(resource_tag);
    spec.resource_tags = last_of_each_key(tags.chain(spec.resource_tags));
    faults.extend(too_many(
        "resourceManagerTags",
        spec.resource_tags.len(),
        MAX_RESOURCE_TAGS,
    ));

    if placement
        .labels
        .get(OS_LABEL)
        .is_some_and(|os| os == "Windows")
    {
        spec.boot_script = BootScript::Windows;
    }
    if faults.is_empty() {
        Ok(spec)
    } else {
        Err(faults)
    }
}

fn too_many(path: &str, count: usize, most: usize) -> Option<Fault> {
    let problem =
        format!("has {count} entries with the Infrastructure's; at most {most} are allowed");
    (count > most).then(|| fault(path, problem))
}
