//! Some Machines have no conditions, so Events are the only place for a cloud's refusal.

use std::collections::HashMap;

use itertools::Itertools;
use serde::Deserialize;

use crate::k8s::{EVENTS, ListParams};
use crate::model::{Meta, Metadata, Text, Time, Wait};
use crate::tools::session::Session;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    metadata: Metadata,
    involved_object: Metadata,
    r#type: Text,
    message: Text,
    first_timestamp: Option<Time>,
    last_timestamp: Option<Time>,
}

/// The last Event of each object, by its UID.
#[derive(Default)]
pub struct LastEvents(HashMap<Text, Event>);

impl LastEvents {
    /// Empty for a user who may not list Events.
    pub async fn list(session: &Session, namespace: Option<&Text>, only: ListParams) -> Self {
        let api = session.api(EVENTS, false, namespace);
        let events = api.list(only, |it| serde_json::from_str::<Event>(it)).await;
        let events = events.unwrap_or_default().into_iter();
        let by_object = events.into_grouping_map_by(|it| it.involved_object.meta().uid);
        Self(by_object.max_by_key(|_, it| (it.last_timestamp, it.metadata.meta().version)))
    }

    pub fn warning(&self, machine: &Meta) -> Option<Wait> {
        let last = self.0.get(&machine.uid)?;
        let is_current = last.r#type == "Warning" && last.first_timestamp >= machine.deleted;
        is_current.then(|| Wait::new("Warning", last.message.clone()).since(last.first_timestamp))
    }
}
