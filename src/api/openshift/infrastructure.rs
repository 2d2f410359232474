//! The Infrastructure object, which names the cluster and says what each of its VMs must carry.

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::api::decode::text;
use crate::model::{Meta, Object, Parts, Resource, Text};

/// The default one stands for a cluster that has none.
#[derive(Default)]
pub struct Infrastructure {
    meta: Meta,
    /// `status.infrastructureName`.
    pub cluster_id: Text,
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
        Ok(Self {
            meta,
            cluster_id: text(&status, "infrastructureName"),
            platform,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
