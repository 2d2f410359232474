//! What the APIs have in common when they describe a Compute Engine instance.

mod check;
mod fields;

use std::collections::BTreeMap;

pub use self::fields::*;
use super::spec;
use crate::model::{Instance, InstanceId, Place, Text};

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
        [project, zone, name] if spec::is_name(name) => {
            Some((place(project, zone)?, (*name).into()))
        }
        _ => None,
    }
}

pub fn place(project: &str, zone: &str) -> Option<Place> {
    let (project, zone) = (project.to_ascii_lowercase(), zone.to_ascii_lowercase());
    let sound = spec::is_name(&zone) && (project.is_empty() || spec::is_project(&project));
    sound.then(|| Place {
        cloud: crate::providers::gcp::spec::CLOUD,
        location: zone.into(),
        project: project.into(),
    })
}

/// A VM takes one value for each key.
pub fn last_of_each_key(tags: impl Iterator<Item = spec::ResourceTag>) -> Vec<spec::ResourceTag> {
    let by_key = tags.map(|tag| match &tag {
        spec::ResourceTag::Named { parent, key, .. } => (format!("{parent}/{key}"), tag),
        spec::ResourceTag::Ids { key, .. } => (key.to_string(), tag),
    });
    BTreeMap::from_iter(by_key).into_values().collect()
}
