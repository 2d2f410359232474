//! What the APIs have in common when they describe a Compute Engine instance.

mod check;
mod fields;

use std::collections::BTreeMap;

pub use super::check::Check;
pub use fields::*;

use crate::model::{Cloud, Instance, InstanceId, Place, Text, gcp};

pub fn provider_id(instance: &Instance) -> Text {
    format!(
        "gce://{}/{}/{}",
        instance.project, instance.zone, instance.id
    )
    .into()
}

/// Reads `gce://<project>/<zone>/<name>`, with two slashes or three.
pub fn parse_provider_id(id: &str) -> Option<(Place, InstanceId)> {
    let path = id.strip_prefix("gce://")?.trim_start_matches('/');
    match path.split('/').collect::<Vec<_>>().as_slice() {
        [project, zone, name] if gcp::is_name(name) => {
            Some((place(project, zone)?, (*name).into()))
        }
        _ => None,
    }
}

pub fn place(project: &str, zone: &str) -> Option<Place> {
    let (project, zone) = (project.to_ascii_lowercase(), zone.to_ascii_lowercase());
    let sound = gcp::is_name(&zone) && (project.is_empty() || gcp::is_project(&project));
    sound.then(|| Place {
        cloud: Cloud::Gcp,
        location: zone.into(),
        project: project.into(),
    })
}

/// A VM takes one value for each key.
pub fn last_of_each_key(tags: impl Iterator<Item = gcp::ResourceTag>) -> Vec<gcp::ResourceTag> {
    let by_key = tags.map(|tag| match &tag {
        gcp::ResourceTag::Named { parent, key, .. } => (format!("{parent}/{key}"), tag),
        gcp::ResourceTag::Ids { key, .. } => (key.to_string(), tag),
    });
    BTreeMap::from_iter(by_key).into_values().collect()
}
