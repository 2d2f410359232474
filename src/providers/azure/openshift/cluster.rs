//! What a Machine's cluster and credentials add to its spec, and how it reaches Azure.

use serde::Deserialize;
use serde_json::Value;

use super::launch::{MAX_USER_TAGS, is_settable};
use crate::api::check::Check;
use crate::api::decode::{decode, text};
use crate::api::openshift::provider::{Fields, Placement, ROOT};
use crate::cloud::fields;
use crate::model::{Fault, Place, Scope, Tags, Text};
use crate::providers::azure::names::{self, ARM_ENDPOINT, CLOUD_NAME, CLUSTER_GROUP};
use crate::providers::azure::spec::{Grouping, Spec};

const SET_LABEL: &str = "machine.openshift.io/cluster-api-machineset";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Platform {
    resource_tags: Vec<ResourceTag>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResourceTag {
    key: Text,
    value: Text,
}

fn platform(status: &Value) -> &Value {
    status.get("azure").unwrap_or(&Value::Null)
}

pub fn route(status: &Value) -> Tags {
    let words = [CLOUD_NAME, ARM_ENDPOINT, CLUSTER_GROUP]
        .map(|key| (key.into(), text(platform(status), key)));
    words
        .into_iter()
        .filter(|(_, word)| !word.is_empty())
        .collect()
}

/// What the spec leaves to the Secret, or else to the Infrastructure object.
pub fn inherited(place: &Place, spec: &Spec, scope: &Scope) -> Fields {
    let secret = scope.credentials.as_deref().map(fields::Fields::of_secret);
    let key = |name| secret.as_ref()?.get(name);
    let of_cluster = || Some(scope.route.as_ref()?.endpoints.get(CLUSTER_GROUP)?.as_str());
    let group = key(names::GROUP_KEY)
        .or_else(of_cluster)
        .filter(|it| names::is_name(it));
    let region = key(names::REGION_KEY).filter(|it| names::is_location(&names::location(it)));
    let fields = [
        ("location", &place.location, region),
        ("resourceGroup", &place.project, group),
        ("networkResourceGroup", &spec.network.group, group),
    ];
    let blank = fields
        .into_iter()
        .filter(|(_, stated, _)| stated.is_empty());
    blank
        .filter_map(|(name, _, value)| Some((name.into(), value?.into())))
        .collect()
}

/// The spec's own tags outrank the Infrastructure's.
pub fn complete(spec: &Spec, placement: &Placement<'_>) -> Result<Spec, Vec<Fault>> {
    // The API server has already checked the object against its schema.
    let shared = decode::<Platform>(platform(placement.platform), "")
        .0
        .resource_tags;
    let (mut spec, mut check) = (spec.clone(), Check::new(ROOT));
    for ResourceTag { key, value } in shared {
        if is_settable(&key) && !spec.tags.keys().any(|own| own.eq_ignore_ascii_case(&key)) {
            spec.tags.insert(key, value);
        }
    }
    let count = spec.tags.len();
    let problem =
        format!("has {count} entries with the Infrastructure's; keep at most {MAX_USER_TAGS}");
    check.refuse("tags", count > MAX_USER_TAGS, problem);
    let may_group = spec.grouping == Grouping::None && spec.spot.is_none() && spec.zone.is_empty();
    if let Some(set) = placement.labels.get(SET_LABEL).filter(|_| may_group) {
        spec.grouping = Grouping::Own {
            name: names::availability_set(placement.cluster_id, set),
            fault_domains: 0,
        };
    }
    check.verdict(spec)
}
