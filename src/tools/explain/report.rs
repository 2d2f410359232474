//! What `drover explain` prints.

use std::sync::Arc;

use serde::Serialize;

use super::controller::Controller;
use super::release::release;
use crate::model::{Instance, Text, Time, Wait};
use crate::node::{Node, internal_ips};
use crate::telemetry::debug_endpoint::{ActorState, Duty};
use crate::tools::family::Machine;
use crate::tools::session::Session;
use crate::tools::survey::Survey;
use crate::tools::{Report, age, table};

#[derive(Serialize)]
#[serde(untagged)]
pub enum Explanations {
    One(Box<Explanation>),
    Many { items: Vec<Explanation> },
}

#[derive(Serialize)]
pub struct Explanation {
    #[serde(skip)]
    now: Time,
    namespace: Text,
    deleted: Option<Time>,
    machine: Column,
    vm: Seen<Column>,
    duplicates: Vec<Text>,
    node: Seen<Column>,
    waits: Vec<Entry>,
    controller: Controller,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Seen<T> {
    Found(T),
    Absent,
    /// With why.
    Unknown(String),
}

/// What the three have in common.
#[derive(Default, Serialize)]
struct Column {
    name: Text,
    state: String,
    /// A providerID, or the cloud's own ID.
    id: Text,
    address: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    instance_type: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    zone: Option<Text>,
    created: Option<Time>,
}

#[derive(Serialize)]
struct Entry {
    #[serde(flatten)]
    wait: Wait,
    /// Where it was learned.
    source: &'static str,
    release: String,
}

impl Explanations {
    pub fn new(mut items: Vec<Explanation>, by_name: bool) -> Self {
        let only = items.pop_if(|_| by_name);
        only.map_or(Self::Many { items }, |only| Self::One(only.into()))
    }
}

impl Explanation {
    pub fn new(
        session: &Session,
        machine: &Machine,
        survey: &Result<Survey, String>,
        node: &Seen<Arc<Node>>,
        controller: Controller,
    ) -> Self {
        let (meta, record) = (&machine.meta, &machine.record);
        let vm = match survey.as_ref().map(|it| (&it.instance, it.doubt())) {
            Ok((Some(instance), _)) => Seen::Found(Column::of_vm(instance)),
            Ok((None, Some(cause))) => Seen::Unknown(cause.to_string()),
            Ok((None, _)) => Seen::Absent,
            Err(cause) => Seen::Unknown(cause.clone()),
        };
        Self {
            now: session.visit.now(),
            namespace: meta.key.namespace.clone(),
            deleted: meta.deleted,
            machine: Column {
                name: meta.key.name.clone(),
                state: record.phase.to_string(),
                id: record.provider_id.clone(),
                created: Some(meta.created),
                ..Column::default()
            },
            vm,
            duplicates: survey.iter().flat_map(|it| it.duplicates.clone()).collect(),
            node: match node {
                Seen::Found(node) => Seen::Found(Column::of_node(node)),
                Seen::Absent => Seen::Absent,
                Seen::Unknown(cause) => Seen::Unknown(cause.clone()),
            },
            waits: Vec::new(),
            controller,
        }
    }

    /// A wait that is already listed keeps its place, and takes the earlier time.
    pub fn add(&mut self, source: &'static str, waits: impl IntoIterator<Item = Wait>) {
        for wait in waits {
            let is_same = |known: &Wait| {
                let (one, other) = (&known.message, &wait.message);
                !one.is_empty() && !other.is_empty() && (one.contains(other) || other.contains(one))
            };
            match self.waits.iter_mut().find(|entry| is_same(&entry.wait)) {
                Some(known) => known.wait.since = Time::earliest(known.wait.since, wait.since),
                None => self.waits.push(Entry {
                    release: release(&wait),
                    wait,
                    source,
                }),
            }
        }
    }

    /// What only a deletion waits for has held it up from its start, unless a later time is known.
    pub fn date_deletion(&mut self) {
        let of_deletion = [
            "LifecycleHook",
            "Drain",
            "DisruptionBudget",
            "DeletionProtection",
            "Finalizer",
        ];
        let waits = self.waits.iter_mut().map(|entry| &mut entry.wait);
        for wait in waits.filter(|wait| of_deletion.contains(&wait.reason.as_str())) {
            wait.since = wait.since.or(self.deleted);
        }
    }

    fn moment(&self, time: Time) -> String {
        match time > self.now {
            true => format!("{time} (in {})", age(time - self.now)),
            false => format!("{time} ({} ago)", age(self.now - time)),
        }
    }

    fn lines(&self) -> Vec<String> {
        let cells = |seen: &Seen<Column>| match seen {
            Seen::Found(column) => column.cells(self.now),
            Seen::Absent => Column::named("(none)").cells(self.now),
            Seen::Unknown(_) => Column::named("(unknown)").cells(self.now),
        };
        let columns = self
            .machine
            .cells(self.now)
            .into_iter()
            .zip(cells(&self.vm))
            .zip(cells(&self.node));
        let rows = Column::ROWS.into_iter().zip(columns);
        let rows = rows.map(|(row, ((machine, vm), node))| [row.to_owned(), machine, vm, node]);
        let mut lines = table(["", "MACHINE", "VM", "NODE"], rows);
        lines.push(String::new());
        lines.extend(
            self.deleted
                .map(|time| format!("Deleted at {}.", self.moment(time))),
        );
        for (what, seen) in [("VM", &self.vm), ("Node", &self.node)] {
            if let Seen::Unknown(cause) = seen {
                lines.push(format!("The {what} is unknown: {cause}"));
            }
        }
        if !self.duplicates.is_empty() {
            lines.push(format!(
                "More VMs carry its name: {}",
                self.duplicates.join(", ")
            ));
        }
        for Entry { wait, release, .. } in &self.waits {
            lines.push(format!("Waits for {}: {}", wait.reason, wait.message));
            lines.extend(
                wait.since
                    .map(|time| format!("  since:       {}", self.moment(time))),
            );
            lines.push(format!("  released by: {release}"));
        }
        if self.waits.is_empty() {
            lines.push("Nothing is known to hold it back.".to_owned());
        }
        lines.push(String::new());
        let Controller {
            leases,
            actor,
            unreached,
        } = &self.controller;
        lines.extend(
            leases
                .iter()
                .map(|it| format!("Lease {} {}.", it.lease, it.holder)),
        );
        lines.extend(
            unreached
                .iter()
                .map(|cause| format!("No word from the controller: {cause}.")),
        );
        lines.extend(actor.iter().flat_map(|actor| self.activity(actor)));
        lines
    }

    fn activity(&self, actor: &ActorState) -> Vec<String> {
        let duty = match actor.duty {
            Duty::Acting => "The controller is acting on it.",
            Duty::Standby => "The controller that answered is on standby; ask the leader.",
            Duty::Excluded => "The controller watches it, and changes nothing.",
        };
        let request = actor.request.as_ref().map(|it| {
            let place = it
                .place
                .map(|place| format!(", number {place} in the queue"));
            format!(
                "  waiting for: {}{}, since {}",
                it.action,
                place.unwrap_or_default(),
                self.moment(it.since)
            )
        });
        let next = actor
            .next_step
            .map(|time| format!("  next step:   {}", self.moment(time)));
        [Some(duty.to_owned()), request, next]
            .into_iter()
            .flatten()
            .collect()
    }
}

impl Column {
    const ROWS: [&str; 7] = [
        "Name", "State", "Instance", "Address", "Type", "Zone", "Age",
    ];

    fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    fn of_vm(instance: &Instance) -> Self {
        let protected = if instance.deletion_protected {
            ", protected"
        } else {
            ""
        };
        Self {
            name: instance.name.clone(),
            state: format!("{}{protected}", instance.state),
            id: instance.id.clone(),
            address: internal_ips(&instance.addresses).first().cloned(),
            instance_type: Some(instance.instance_type.clone()),
            zone: Some(instance.zone.clone()),
            created: Some(instance.created),
        }
    }

    fn of_node(node: &Node) -> Self {
        let ready = if node.is_ready() { "Ready" } else { "NotReady" };
        Self {
            name: node.meta.key.name.clone(),
            state: format!("{ready}{}", if node.cordoned { ", cordoned" } else { "" }),
            id: node.provider_id.clone(),
            address: node.internal_ips.first().cloned(),
            created: Some(node.meta.created),
            ..Self::default()
        }
    }

    fn cells(&self, now: Time) -> [String; 7] {
        let age = self.created.map(|created| age(now - created));
        [
            Some(self.name.as_str()),
            Some(&self.state),
            Some(&crate::node::instance_in(&self.id)),
            self.address.as_deref(),
            self.instance_type.as_deref(),
            self.zone.as_deref(),
            age.as_deref(),
        ]
        .map(|cell| cell.filter(|it| !it.is_empty()).unwrap_or("-").to_owned())
    }
}

impl Report for Explanations {
    fn lines(&self) -> Vec<String> {
        match self {
            Self::One(only) => only.lines(),
            Self::Many { items } => {
                Vec::from_iter(items.iter().map(Explanation::lines)).join(&String::new())
            }
        }
    }

    /// A Machine that waits is an answer, not a failure.
    fn is_clean(&self) -> bool {
        true
    }
}
