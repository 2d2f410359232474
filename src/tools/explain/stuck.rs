//! `drover explain` with no name: every Machine that is stuck. It lists each kind once, and asks no
//! cloud, so its calls do not grow with the fleet.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::join_all;
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use super::controller;
use super::events::LastEvents;
use super::objects::{self, Findings, Owners, is_new, is_settled};
use super::waits::{Entry, Waits};
use crate::api::inspect::Unread;
use crate::config::Api;
use crate::k8s::ListParams;
use crate::model::{Obstacle, Text, Time, Wait};
use crate::tools::report::{age, counted, table};
use crate::tools::snapshot::{Kinds, Machine, Snapshot};

#[derive(Serialize)]
pub struct Stuck {
    #[serde(skip)]
    now: Time,
    #[serde(skip)]
    place: String,
    /// How many were looked at.
    machines: usize,
    items: Vec<Item>,
    /// Those that the controller cannot read either.
    unreadable: Vec<String>,
}

#[derive(Serialize)]
struct Item {
    namespace: Text,
    name: Text,
    state: Text,
    deleted: Option<Time>,
    waits: Vec<Entry>,
}

/// A Machine that only takes its time is stuck once that is longer than `patience`.
pub async fn list(snapshot: &Snapshot<'_>, patience: Duration) -> Stuck {
    let session = snapshot.session;
    let (api, now) = (session.choice.api(), session.clients.now());
    let read = |it| (it, Findings::read(snapshot, it, !is_settled(it, api)));
    let mut all = snapshot
        .settle(|| Vec::from_iter(snapshot.selected().map(read)))
        .await;
    let machines = all.len();
    all.retain(|(machine, findings)| {
        let is_paused = machine
            .record
            .stated
            .iter()
            .any(|it| it.obstacle() == Obstacle::Paused);
        !is_paused && !matches!(findings.identity, Err(Unread::Foreign))
    });
    let unsettled = all.iter().map(|it| it.0).filter(|it| !is_settled(it, api));
    let (leaderless, events) = tokio::join!(
        leaderless(snapshot, unsettled.clone()),
        warnings(snapshot, unsettled.clone().any(is_silent)),
    );
    let owners = Owners::of(snapshot);
    let item = |(machine, findings): &(&Machine, Findings)| {
        let (meta, record, mut waits) = (&machine.meta, &machine.record, Waits::default());
        let began = (!is_settled(machine, api)).then(|| meta.deleted.unwrap_or(meta.created));
        let is_overdue = |since: Option<Time>| since.is_some_and(|it| now - it >= patience);
        waits.add("settings", objects::of_settings(snapshot, machine));
        waits.add(
            "objects",
            began.and(leaderless.get(&meta.key.namespace)).cloned(),
        );
        waits.add("objects", findings.waits());
        waits.add("status", record.stated.clone());
        waits.add("status", owners.draining(machine).map(|it| it.wait()));
        waits.add("event", events.warning(meta).filter(|_| is_silent(machine)));
        waits.add("objects", objects::finalizers(machine));
        waits.retain(|it| !it.obstacle().is_routine() || is_overdue(it.since.or(began)));
        if waits.is_empty() && is_overdue(began) {
            waits.add("objects", [overdue(machine, api).since(began)]);
        }
        (!waits.is_empty()).then(|| Item {
            namespace: meta.key.namespace.clone(),
            name: meta.key.name.clone(),
            state: record.phase.clone(),
            deleted: meta.deleted,
            waits: owners.finish(snapshot, machine, waits),
        })
    };
    Stuck {
        now,
        place: session.place(),
        machines,
        items: all.iter().filter_map(item).collect(),
        unreadable: snapshot
            .unreadable
            .iter()
            .map(ToString::to_string)
            .collect(),
    }
}

/// It is on its way in or out, and its status names no obstacle.
fn is_silent(machine: &Machine) -> bool {
    machine.record.stated.is_none() && (is_new(machine) || machine.meta.deleted.is_some())
}

fn overdue(machine: &Machine, api: Api) -> Wait {
    match () {
        _ if machine.meta.deleted.is_some() => {
            Wait::new("InProgress", "its deletion has not ended")
        }
        _ if is_new(machine) => Wait::new("InProgress", "it has no VM yet"),
        _ if api == Api::ClusterApi => Wait::new("InProgress", "its VM is not ready"),
        _ => Wait::new("NoNode", "no Node has registered for its VM"),
    }
}

/// The namespaces of these Machines that no controller leads.
async fn leaderless<'a>(
    snapshot: &Snapshot<'_>,
    machines: impl Iterator<Item = &'a Machine>,
) -> HashMap<Text, Wait> {
    let ask = async |Machine { meta, .. }: &Machine| {
        let leases = controller::leases(snapshot.session, meta, None).await;
        Some((meta.key.namespace.clone(), controller::no_leader(&leases)?))
    };
    let each = machines
        .unique_by(|it| it.meta.key.namespace.clone())
        .map(ask);
    join_all(each).await.into_iter().flatten().collect()
}

async fn warnings(snapshot: &Snapshot<'_>, are_needed: bool) -> LastEvents {
    let (session, kind) = (snapshot.session, Kinds::of(snapshot.session).machine.kind);
    let only = ListParams::default().fields(&format!("type=Warning,involvedObject.kind={kind}"));
    match are_needed {
        true => LastEvents::list(session, session.namespace.as_ref(), only).await,
        false => LastEvents::default(),
    }
}

impl Stuck {
    pub fn lines(&self) -> Vec<String> {
        let each = || {
            self.items
                .iter()
                .flat_map(|item| item.waits.iter().map(move |it| (item, it)))
        };
        let ages = each().map(|(_, it)| it.wait.since.map_or("-".into(), |it| age(self.now - it)));
        let ages: Vec<String> = ages.collect();
        let rows = each().zip(&ages).map(|((item, Entry { wait, .. }), age)| {
            let state = Some(item.state.as_str()).filter(|it| !it.is_empty());
            [
                &*item.namespace,
                &*item.name,
                state.unwrap_or("-"),
                &**age,
                &*wait.reason,
                &*wait.message,
            ]
        });
        let mut lines = table(
            ["NAMESPACE", "NAME", "STATE", "FOR", "REASON", "MESSAGE"],
            rows,
        );
        let mut sorts = IndexMap::new();
        for (item, entry) in each() {
            let sort = (&entry.wait.reason, entry.wait.obstacle());
            sorts.entry(sort).or_insert((item, entry, 0)).2 += 1;
        }
        for (item, Entry { wait, way_out, .. }, count) in sorts.into_values() {
            let others = (count > 1).then(|| format!(" and {} more", count - 1));
            let heading = format!(
                "{} ({}{})",
                wait.reason,
                item.name,
                others.unwrap_or_default()
            );
            lines.extend([String::new(), heading]);
            lines.extend(way_out.lines());
        }
        if !self.items.is_empty() {
            let hint = "drover explain NAME adds a Machine's VM, its Node, and the budgets that hold its drain.";
            lines.extend([String::new(), hint.to_owned()]);
        }
        lines.extend(self.unreadable.iter().cloned());
        let (all, place) = (counted(self.machines, "Machine"), &self.place);
        lines.push(format!("Stuck: {} of {all} in {place}.", self.items.len()));
        lines
    }
}
