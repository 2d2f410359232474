//! What a Machine's cluster adds to its launch spec, and how it reaches AWS.

use serde::Deserialize;
use serde_json::Value;

use crate::api::check::Check;
use crate::api::decode::decode;
use crate::api::openshift::provider::ROOT;
use crate::model::{Fault, Tags, Text};
use crate::providers::aws::spec::{self, MAX_TAGS, Spec};

pub const CLUSTER_TAG_PREFIX: &str = "kubernetes.io/cluster/";

/// The Infrastructure object's `status.platformStatus.aws`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Platform {
    pub region: Text,
    service_endpoints: Vec<Endpoint>,
    resource_tags: Vec<ResourceTag>,
    ip_family: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Endpoint {
    name: Text,
    url: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResourceTag {
    key: Text,
    value: Text,
}

impl Platform {
    /// The API server has already checked the object against its schema.
    pub fn of(status: &Value) -> Self {
        decode(status.get("aws").unwrap_or(&Value::Null), "").0
    }
}

pub fn endpoints(status: &Value) -> Tags {
    let all = Platform::of(status).service_endpoints.into_iter();
    all.map(|it| (it.name, it.url)).collect()
}

/// Whether a user may set this tag.
pub fn is_settable(key: &str) -> bool {
    !key.starts_with(CLUSTER_TAG_PREFIX) && !spec::is_own_tag(key)
}

/// The spec's own tags outrank the Infrastructure's.
pub fn complete(spec: &Spec, status: &Value) -> Result<Spec, Vec<Fault>> {
    let (platform, mut spec, mut check) = (Platform::of(status), spec.clone(), Check::new(ROOT));
    for ResourceTag { key, value } in platform
        .resource_tags
        .iter()
        .filter(|it| is_settable(&it.key))
    {
        for tags in spec.own_host.iter_mut().chain([&mut spec.tags]) {
            tags.entry(key.clone()).or_insert(value.clone());
        }
    }
    limit_tags(&spec, " with the Infrastructure's", &mut check);
    if platform.ip_family.starts_with("DualStack") {
        spec.dual_stack = true;
        spec.metadata.http_protocol_ipv6 = Some("enabled".into());
    }
    if platform.ip_family == "DualStackIPv6Primary" {
        for interface in &mut spec.interfaces {
            (interface.primary_ipv6, interface.ipv6_address_count) = (Some(true), Some(1));
        }
    }
    check.verdict(spec)
}

/// `counted` says which other tags are among them.
pub fn limit_tags(spec: &Spec, counted: &str, check: &mut Check) {
    let most = MAX_TAGS - 1 - spec.reserved_tags();
    let host = "placement.host.dedicatedHost.dynamicHostAllocation.tags";
    for (path, tags) in [("tags", Some(&spec.tags)), (host, spec.own_host.as_ref())] {
        let count = tags.map_or(0, Tags::len);
        let problem =
            || format!("has {count} entries{counted}; keep at most {most}, as drover adds its own");
        check.note(path, (count > most).then(problem));
    }
}
