//! What a Machine's cluster adds to its launch spec.

use serde::Deserialize;
use serde_json::Value;

use crate::api::check::Check;
use crate::api::decode::decode;
use crate::api::openshift::provider::{Placement, ROOT};
use crate::model::{Fault, Tags, Text};
use crate::providers::gcp::manifest::{Entry, ResourceTag, add_resource_tags};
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
    let (mut spec, mut check) = (spec.clone(), Check::new(ROOT));
    let (mark, owned) = cluster_label(placement.cluster_id);
    let field = "metadata.labels[\"machine.openshift.io/cluster-api-cluster\"]";
    let problem = spec::label_problem(&mark, &owned);
    check.faults.extend(problem.map(|it| Fault::new(field, it)));

    let shared = platform.resource_labels.into_iter();
    let shared = Tags::from_iter(shared.map(|it| (it.key, it.value)));
    let problems = shared
        .iter()
        .filter_map(|(key, value)| spec::label_problem(key, value));
    let field = format!("{INFRASTRUCTURE}.resourceLabels");
    check
        .faults
        .extend(problems.map(|it| Fault::new(&field, it)));
    let add_labels = |check: &mut Check, labels: &mut Tags| {
        *labels = shared.clone().into_iter().chain(labels.clone()).collect();
        labels.remove(&mark);
        limit(check, "labels", labels.len(), MAX_LABELS);
        labels.insert(mark.clone(), owned.clone());
    };
    add_labels(&mut check, &mut spec.labels);
    check.each("disks", &mut spec.disks, |check, disk| {
        add_labels(check, &mut disk.labels)
    });

    add_resource_tags(&mut spec, &platform.resource_tags);
    let count = spec.resource_tags.len();
    limit(&mut check, "resourceManagerTags", count, MAX_RESOURCE_TAGS);
    if placement.labels.get(OS_LABEL) == Some(&"Windows".into()) {
        spec.boot_script = BootScript::Windows;
    }
    check.verdict(spec)
}

fn limit(check: &mut Check, path: &str, count: usize, most: usize) {
    let problem =
        || format!("has {count} entries with the Infrastructure's; at most {most} are allowed");
    check.note(path, (count > most).then(problem));
}
