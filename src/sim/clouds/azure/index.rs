//! Resource Graph's copy of the resources, which is behind them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::defaults::TENANT;
use super::id::Id;
use super::request::{merged, part, text};
use super::resource::Resource;
use super::view;
use crate::sim::simulator::Vm;

pub enum Source {
    Vm(Arc<Vm>),
    Other(Arc<Resource>),
}

pub struct Row {
    pub id: Id,
    pub source: Source,
    columns: OnceLock<Value>,
}

#[derive(Default)]
pub struct Index {
    pub rows: BTreeMap<String, Row>,
    /// Changes that it has yet to hear of, oldest first.
    pending: VecDeque<(Instant, Id, Option<Source>)>,
}

impl Index {
    /// With no source the resource has gone. With no time the change shows at once.
    pub fn note(&mut self, at: Option<Instant>, id: Id, source: Option<Source>) {
        match at {
            Some(at) => self.pending.push_back((at, id, source)),
            None => {
                let name = &id.name;
                (self.pending).retain(|(_, it, _)| it.name != *name || it.key() != id.key());
                self.apply(id, source);
            }
        }
    }

    pub fn catch_up(&mut self, lag: Duration) {
        let is_due = |(at, ..): &mut (Instant, _, _)| at.elapsed() >= lag;
        while let Some((_, id, source)) = self.pending.pop_front_if(is_due) {
            self.apply(id, source);
        }
    }

    fn apply(&mut self, id: Id, source: Option<Source>) {
        let (key, columns) = (id.key(), OnceLock::new());
        match source {
            Some(source) => self.rows.insert(
                key,
                Row {
                    id,
                    source,
                    columns,
                },
            ),
            None => self.rows.remove(&key),
        };
    }
}

impl Row {
    pub fn columns(&self) -> &Value {
        self.columns.get_or_init(|| {
            let shown = match &self.source {
                Source::Other(resource) => resource.show(),
                Source::Vm(vm) => {
                    let extended = json!({ "instanceView": { "powerState": view::power(vm) } });
                    let model = view::model(vm, &self.id.clone().with_upper_case_group());
                    merged(&model, &json!({ "properties": { "extended": extended } }))
                }
            };
            let own = [
                "id",
                "name",
                "location",
                "sku",
                "plan",
                "properties",
                "tags",
                "identity",
                "zones",
            ];
            let own = own.map(|name| (name, part(&shown, &format!("/{name}")).clone()));
            let added = [
                ("type", self.id.kind.full_name().to_lowercase()),
                ("tenantId", TENANT.into()),
                ("kind", String::new()),
                ("resourceGroup", self.id.group.to_lowercase()),
                ("subscriptionId", self.id.subscription.clone()),
                ("managedBy", text(&shown, "/managedBy").into()),
            ];
            own.into_iter()
                .chain(added.map(|(name, it)| (name, it.into())))
                .collect()
        })
    }
}
