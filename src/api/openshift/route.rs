//! The endpoints and CAs with which an OpenShift cluster says that its cloud is reached.

use serde::Deserialize;

use super::infrastructure::Infrastructure;
use super::provider::{CaConfigMap, Provider};
use crate::api::reconciler::Unready;
use crate::model::{
    Meta, Metadata, Object, ObjectKey, Related, Resource, Route, Shared, Tags, Text,
};

/// The ConfigMap in which OpenShift keeps the cloud's CA bundle.
pub struct CloudConfig {
    meta: Meta,
    ca_bundle: Text,
}

impl Object for CloudConfig {
    const RESOURCE: Resource = Resource::new("v1", "ConfigMap", "configmaps");
    const BY_NAME: bool = true;

    fn parse(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Wire {
            metadata: Metadata,
            #[serde(default)]
            data: Tags,
        }
        let Wire { metadata, mut data } = serde_json::from_str(json)?;
        let ca_bundle = data.remove("ca-bundle.pem").unwrap_or_default();
        Ok(Self {
            meta: metadata.meta(),
            ca_bundle,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// `None` for the usual way. Each function looks an object of its kind up.
pub fn route(
    cloud: &dyn Provider,
    infrastructure: impl FnOnce(&ObjectKey) -> Related<Infrastructure>,
    config: impl FnOnce(&ObjectKey) -> Related<CloudConfig>,
) -> Result<Option<Shared<Route>>, Unready> {
    let Some(endpoints) = cloud.info().endpoints else {
        return Ok(None);
    };
    let key = ObjectKey::new("", Infrastructure::NAME);
    let Some(cluster) = infrastructure(&key).if_any(format_args!("Infrastructure {key}"))? else {
        return Ok(None);
    };
    let CaConfigMap { namespace, name } = cloud.info().ca_config_map;
    let ca_bundle = match config(&ObjectKey::new(namespace, name)) {
        Related::Loading => return Err(Unready::Loading),
        Related::Found(config) => config.ca_bundle.trim().into(),
        // Few clusters have a bundle, and where one is needed the TLS error says so.
        Related::Missing | Related::Unreadable(_) => Text::default(),
    };
    let route = Route {
        endpoints: endpoints(&cluster.platform),
        ca_bundle,
    };
    Ok((route != Route::default()).then(|| Shared::new(route)))
}
