//! How Gardener spells a VM, its Node and a cloud's refusal.

use crate::api::gce;
use crate::model::{Cloud, CloudError, ErrorClass, Instance, InstanceId, Place, Text, alibaba};

/// Gardener's own controller destroys a VM whose ID differs from this by one character.
pub fn provider_id(cloud: Cloud, place: &Place, instance: &Instance) -> Text {
    let Instance { id, project, .. } = instance;
    match cloud {
        Cloud::Alibaba => format!("{}.{id}", place.location).into(),
        Cloud::Gcp => format!("gce:///{project}/{}/{id}", place.location).into(),
    }
}

pub fn parse_provider_id(id: &str) -> Option<(Place, InstanceId)> {
    let id = id.trim();
    gce::parse_provider_id(id).or_else(|| {
        let bare = id.strip_prefix("alicloud://").unwrap_or(id);
        let (region, instance) = bare.split_once('.')?;
        let serial = instance.strip_prefix("i-")?;
        let plain = |b: u8| b.is_ascii_alphanumeric() || b == b'-';
        let sound = !serial.is_empty() && serial.bytes().all(plain);
        Some((alibaba::place(region).filter(|_| sound)?, instance.into()))
    })
}

/// On ECS this is the default host name, in lower case.
pub fn node_name(cloud: Cloud, machine_name: &str, id: &InstanceId) -> Text {
    match cloud {
        Cloud::Alibaba => format!("{}z", id.replacen('-', "z", 1).to_lowercase()).into(),
        Cloud::Gcp => machine_name.into(),
    }
}

/// For `lastOperation.errorCode`. On `ResourceExhausted` the autoscaler turns to another pool.
pub fn error_code(cloud: Cloud, error: &CloudError) -> &'static str {
    let not_offered = cloud == Cloud::Gcp && error.message.contains("does not exist in zone");
    match error.class {
        ErrorClass::Capacity | ErrorClass::Quota => "ResourceExhausted",
        ErrorClass::Throttled(_) | ErrorClass::Busy | ErrorClass::OutcomeUnknown => "Unavailable",
        _ if not_offered || (cloud == Cloud::Gcp && error.code.contains("QUOTA")) => {
            "ResourceExhausted"
        }
        _ => "Internal",
    }
}
