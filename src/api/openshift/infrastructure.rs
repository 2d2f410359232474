//! The Infrastructure object, which says what every VM of the cluster must carry.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::provider::Platform;
use crate::api::{Object, Parts, Resource};
use crate::model::Meta;

pub struct Infrastructure {
    meta: Meta,
    pub platform: Platform,
}

impl Infrastructure {
    /// There is only one.
    pub const NAME: &str = "cluster";
}

impl Object for Infrastructure {
    const RESOURCE: Resource = Resource {
        api_version: "config.openshift.io/v1",
        kind: "Infrastructure",
        plural: "infrastructures",
    };
    const OPTIONAL: bool = true;

    fn parse(json: &str) -> serde_json::Result<Self> {
        let parts: Parts<IgnoredAny, Value> = serde_json::from_str(json)?;
        Ok(Self {
            meta: parts.metadata.meta(),
            platform: Platform::parse(&parts.status),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
