//! What the APIs have in common when they describe a Compute Engine instance.

mod fields;
pub mod rules;

pub use self::fields::*;
use super::spec;
use crate::model::{Instance, InstanceId, Place, Text};

pub fn provider_id(instance: &Instance) -> Text {
    let (project, zone) = (&instance.project, &instance.zone);
    format!("gce://{project}/{zone}/{}", instance.id).into()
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
