//! Resources of one kind as their service shows them, indexed so that no look-up scans them all.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use serde_json::Value;

use super::request::{ApiCall, items, texts};
use crate::sim::objects::text;

const INDEXED: [&str; 4] = ["name", "device_id", "port_id", "floating_ip_address"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Port,
    Trunk,
    FloatingIp,
    Volume,
    ServerGroup,
}

impl Kind {
    /// The key of one in a body.
    pub fn key(self) -> &'static str {
        match self {
            Self::Port => "port",
            Self::Trunk => "trunk",
            Self::FloatingIp => "floatingip",
            Self::Volume => "volume",
            Self::ServerGroup => "server_group",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub place: String,
    pub body: Value,
    /// The ID of the server that has asked for it, which may not have it yet.
    pub holder: Option<String>,
    /// The name of the last such server.
    pub machine: Option<String>,
    /// It is no Machine's, whatever holds it.
    pub is_foreign: bool,
}

impl Row {
    pub fn new(place: &str, body: Value) -> Self {
        Self {
            place: place.into(),
            body,
            ..Self::default()
        }
    }

    pub fn id(&self) -> &str {
        self.text("/id")
    }

    pub fn text(&self, pointer: &str) -> &str {
        text(&self.body, pointer)
    }

    fn keys(&self) -> Vec<String> {
        let fields = INDEXED.map(|name| Some((name, self.body.get(name)?.as_str()?)));
        let tags = texts(&self.body, "/tags").map(|tag| ("tags", tag));
        let addresses = items(&self.body, "/fixed_ips").iter();
        let addresses = addresses.map(|it| ("ip_address", text(it, "/ip_address")));
        let all = fields.into_iter().flatten().chain(tags).chain(addresses);
        let keys = all.map(|(field, value)| key(&self.place, field, value));
        keys.chain([self.place.clone()]).collect()
    }
}

fn key(place: &str, field: &str, value: &str) -> String {
    format!("{place} {field}={value}")
}

#[derive(Default)]
pub struct Table {
    rows: BTreeMap<String, Row>,
    index: BTreeMap<String, BTreeSet<String>>,
}

impl Table {
    pub fn insert(&mut self, row: Row) {
        for key in row.keys() {
            self.index.entry(key).or_default().insert(row.id().into());
        }
        self.rows.insert(row.id().into(), row);
    }

    pub fn remove(&mut self, id: &str) -> Option<Row> {
        let row = self.rows.remove(id)?;
        for key in row.keys() {
            let ids = self.index.entry(key.clone()).or_default();
            ids.remove(id);
            if ids.is_empty() {
                self.index.remove(&key);
            }
        }
        Some(row)
    }

    pub fn edit(&mut self, id: &str, change: impl FnOnce(&mut Row)) -> Option<&Row> {
        let mut row = self.remove(id)?;
        change(&mut row);
        self.insert(row);
        self.rows.get(id)
    }

    pub fn get(&self, id: &str) -> Option<&Row> {
        self.rows.get(id)
    }

    pub fn get_in(&self, place: &str, id: &str) -> Option<&Row> {
        self.get(id).filter(|row| row.place == place)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Row> {
        self.rows.values()
    }

    pub fn count(&self, place: &str) -> usize {
        self.index.get(place).map_or(0, BTreeSet::len)
    }

    /// Whether a quota allows one more.
    pub fn has_room(&self, place: &str, quota: Option<usize>) -> bool {
        quota.is_none_or(|most| self.count(place) < most)
    }

    /// `field` must be an indexed one.
    pub fn having(&self, place: &str, field: &str, value: &str) -> Vec<&Row> {
        let ids = self.index.get(&key(place, field, value));
        Vec::from_iter(ids.into_iter().flatten().filter_map(|id| self.get(id)))
    }

    /// Those after the call's marker that may fit its filters, by ID.
    pub fn candidates<'a>(&'a self, call: &'a ApiCall) -> Box<dyn Iterator<Item = &'a Value> + 'a> {
        let (place, marker) = (call.place(), call.value("marker").unwrap_or_default());
        let named = |field: &'a str| match field {
            "id" => Vec::from_iter(call.values(field).filter_map(|id| self.get_in(&place, id))),
            _ => Vec::from_iter((call.values(field)).flat_map(|it| self.having(&place, field, it))),
        };
        let mut fields = ["id"].into_iter().chain(INDEXED);
        if let Some(mut rows) = fields.find(|it| call.value(it).is_some()).map(named) {
            rows.retain(|row| row.id() > marker);
            rows.sort_by_key(|row| row.id());
            rows.dedup_by_key(|row| row.id());
            return Box::new(rows.into_iter().map(|row| &row.body));
        }
        let tags = call.values("tags").flat_map(|list| list.split(','));
        let keys = tags.map(|tag| key(&place, "tags", tag));
        let sets = keys.chain([place.clone()]).map(|key| self.index.get(&key));
        let smallest = sets.min_by_key(|set| set.map_or(0, BTreeSet::len));
        let ids = (smallest.flatten().into_iter())
            .flat_map(move |ids| ids.range::<str, _>((Excluded(marker), Unbounded)));
        Box::new(ids.filter_map(|id| Some(&self.get(id)?.body)))
    }
}

/// Whether a resource fits the call's filters of these names. A repeated field is any of its values.
pub fn fits(item: &Value, call: &ApiCall, names: &[&str]) -> bool {
    names.iter().all(|&name| {
        let has = |tag: &str| texts(item, "/tags").any(|held| held == tag);
        let mut listed = call.values(name).flat_map(|list| list.split(','));
        let mut values = call.values(name);
        match (name, item.get(name)) {
            _ if call.value(name).is_none() => true,
            ("tags", _) => listed.all(has),
            ("tags-any", _) => listed.any(has),
            ("not-tags", _) => !listed.all(has),
            ("not-tags-any", _) => !listed.any(has),
            ("fixed_ips", _) => values.all(|wanted| {
                let (field, value) = wanted.split_once('=').unwrap_or_default();
                let mut held = items(item, "/fixed_ips").iter();
                held.any(|it| it.get(field).is_some_and(|it| it == value))
            }),
            (_, Some(Value::String(held))) => values.any(|it| it == held),
            (_, held) => held.is_some_and(|held| {
                let held = held.to_string();
                values.any(|it| it.eq_ignore_ascii_case(&held))
            }),
        }
    })
}
