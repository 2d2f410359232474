//! A Secret, as the API server sends it.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde::Deserialize;

use super::{Meta, Metadata, Object, Resource, Secret, Sensitive, Shared, Text};

pub struct SecretObject {
    pub meta: Meta,
    pub finalizers: Vec<Text>,
    pub secret: Shared<Secret>,
}

impl Object for SecretObject {
    const RESOURCE: Resource = Resource::new("v1", "Secret", "secrets");
    const BY_NAME: bool = true;

    fn parse(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Wire {
            metadata: Metadata,
            #[serde(default)]
            data: BTreeMap<Text, Option<ByteString>>,
        }
        let Wire { metadata, data } = serde_json::from_str(json)?;
        let meta = metadata.meta();
        let data = data
            .into_iter()
            .map(|(key, bytes)| (key, Sensitive::new(bytes.unwrap_or_default().0)));
        Ok(Self {
            secret: Shared::new(Secret {
                key: meta.key.clone(),
                data: data.collect(),
            }),
            finalizers: metadata.finalizers,
            meta,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
