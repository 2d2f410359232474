//! What `drover explain` prints.

use serde::Serialize;

use super::controller::Controller;
use super::stuck::Stuck;
use super::waits::Entry;
use crate::api::inspect::Drifted;
use crate::model::{Instance, Text, Time};
use crate::node::{Node, instance_in, internal_ips};
use crate::telemetry::debug_endpoint::{ActorState, Duty};
use crate::tools::report::{Report, age, only_if, table};
use crate::tools::snapshot::Machine;
use crate::tools::vm::readiness;

#[derive(Serialize)]
#[serde(untagged)]
pub enum Explanations {
    One(Box<Explanation>),
    Many { items: Vec<Explanation> },
    Stuck(Stuck),
}

#[derive(Serialize)]
pub struct Explanation {
    #[serde(skip)]
    pub now: Time,
    pub namespace: Text,
    pub deleted: Option<Time>,
    pub machine: Column,
    pub vm: Seen,
    pub duplicates: Vec<Text>,
    pub node: Seen,
    pub drift: Option<Drifted>,
    pub waits: Vec<Entry>,
    pub controller: Controller,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Seen {
    Found(Column),
    Absent,
    /// With why.
    Unknown(String),
}

/// What a Machine, a VM and a Node have in common.
#[derive(Default, Serialize)]
pub struct Column {
    name: Text,
    state: String,
    /// A providerID, or the cloud's own ID.
    id: Text,
    address: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    instance_type: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    zone: Option<Text>,
    created: Time,
}

impl Column {
    pub fn of_machine(Machine { meta, record, .. }: &Machine) -> Self {
        Self {
            name: meta.key.name.clone(),
            state: record.phase.to_string(),
            id: record.provider_id.clone(),
            created: meta.created,
            ..Self::default()
        }
    }

    pub fn of_vm(vm: &Instance) -> Self {
        Self {
            name: vm.name.clone(),
            state: vm.state.to_string() + only_if(vm.deletion_protected, ", protected"),
            id: vm.id.clone(),
            address: internal_ips(&vm.addresses).first().cloned(),
            instance_type: Some(vm.instance_type.clone()),
            zone: Some(vm.zone.clone()),
            created: vm.created,
        }
    }

    pub fn of_node(node: &Node) -> Self {
        Self {
            name: node.meta.key.name.clone(),
            state: readiness(node).to_owned() + only_if(node.cordoned, ", cordoned"),
            id: node.provider_id.clone(),
            address: node.internal_ips.first().cloned(),
            created: node.meta.created,
            ..Self::default()
        }
    }

    fn cells(&self, now: Time) -> Vec<Text> {
        let (name, id) = (self.name.clone(), instance_in(&self.id));
        let optional = [&self.address, &self.instance_type, &self.zone];
        let mut cells = vec![name, Text::new(&self.state), id];
        cells.extend(optional.map(|it| it.clone().unwrap_or_default()));
        cells.push(age(now - self.created).into());
        cells
    }
}

impl Explanation {
    fn moment(&self, time: Time) -> String {
        match time > self.now {
            true => format!("{time} (in {})", age(time - self.now)),
            false => format!("{time} ({} ago)", age(self.now - time)),
        }
    }

    fn table(&self) -> Vec<String> {
        let [vm, node] = [&self.vm, &self.node].map(|seen| match seen {
            Seen::Found(column) => column.cells(self.now),
            Seen::Absent => vec!["(none)".into()],
            Seen::Unknown(_) => vec!["(unknown)".into()],
        });
        let machine = self.machine.cells(self.now);
        let rows = "Name State Instance Address Type Zone Age".split(' ');
        let rows = rows.enumerate().map(|(row, label)| {
            let cells = [&machine, &vm, &node].map(|it| it.get(row).filter(|it| !it.is_empty()));
            let [machine, vm, node] = cells.map(|cell| cell.map_or("-", Text::as_str));
            [label, machine, vm, node]
        });
        table(["", "MACHINE", "VM", "NODE"], rows)
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = self.table();
        lines.push(String::new());
        let deleted = self.deleted.map(|time| self.moment(time));
        lines.extend(deleted.map(|time| format!("Deleted at {time}.")));
        for (what, seen) in [("VM", &self.vm), ("Node", &self.node)] {
            if let Seen::Unknown(cause) = seen {
                lines.push(format!("The {what} is unknown: {cause}"));
            }
        }
        if !self.duplicates.is_empty() {
            let ids = self.duplicates.join(", ");
            lines.push(format!("More VMs carry its name: {ids}"));
        }
        if let Some(Drifted {
            set,
            rolls,
            differences,
        }) = &self.drift
        {
            let verb = if *rolls {
                "replaces"
            } else {
                "does not replace"
            };
            lines.push(format!(
                "It has drifted from MachineSet {set}, which {verb} it for that:"
            ));
            lines.extend(differences.iter().map(|it| format!("  {it}")));
        }
        for Entry { wait, way_out, .. } in &self.waits {
            lines.push(format!("Waits for {}: {}", wait.reason, wait.message));
            let since = wait.since.map(|time| self.moment(time));
            lines.extend(since.map(|time| format!("  since:       {time}")));
            lines.extend(way_out.lines());
        }
        if self.waits.is_empty() {
            lines.push("Nothing is known to hold it back.".to_owned());
        }
        lines.push(String::new());
        for status in &self.controller.leases {
            lines.push(format!("Lease {} {}.", status.lease, status.holder));
        }
        let unreached = self.controller.unreached.iter();
        lines.extend(unreached.map(|cause| format!("No word from the controller: {cause}.")));
        lines.extend(self.controller.actor.iter().flat_map(|it| self.actor(it)));
        lines
    }

    fn actor(&self, actor: &ActorState) -> Vec<String> {
        let duty = match actor.duty {
            Duty::Acting => "The controller is acting on it.",
            Duty::Standby => "The controller that answered is on standby; ask the leader.",
            Duty::Excluded => "The controller watches it, and changes nothing.",
        };
        let mut lines = vec![duty.to_owned()];
        if let Some(request) = &actor.request {
            let place = request
                .place
                .map(|it| format!(", number {it} in the queue"));
            let what = format!("{}{}", request.action, place.unwrap_or_default());
            let since = self.moment(request.since);
            lines.push(format!("  waiting for: {what}, since {since}"));
        }
        let next = actor.next_step.map(|time| self.moment(time));
        lines.extend(next.map(|time| format!("  next step:   {time}")));
        lines
    }
}

impl Report for Explanations {
    fn lines(&self) -> Vec<String> {
        match self {
            Self::One(only) => only.lines(),
            Self::Stuck(stuck) => stuck.lines(),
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
