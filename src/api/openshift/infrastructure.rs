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
    const RESOURCE: Resource = Resource::new(
        "config.openshift.io/v1",
        "Infrastructure",
        "infrastructures",
    );
    const OPTIONAL: bool = true;

    fn parse(json: &str) -> serde_json::Result<Self> {
        let (metadata, _, status) = Parts::<IgnoredAny, Value>::read(json)?;
        let platform = status.get("platformStatus").cloned().unwrap_or_default();
        let meta = metadata.meta();
        Ok(Self { meta, platform })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
