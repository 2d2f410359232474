//! The Infrastructure object, which says what every VM of the cluster must carry.

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::model::{Meta, Object, Parts, Resource};

pub struct Infrastructure {
    meta: Meta,
    /// `status.platformStatus`.
    pub platform: Value,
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
            platform: parts
                .status
                .get("platformStatus")
                .cloned()
                .unwrap_or_default(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
