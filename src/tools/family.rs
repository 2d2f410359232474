//! The Machines of any API behind one type, so that each command is written once.

use std::collections::HashMap;

use serde_json::Value;

use super::session::{Session, ToolError};
use super::snapshot::View;
use crate::api::cluster_api::ClusterApiReconciler;
use crate::api::gardener::GardenerReconciler;
use crate::api::inspect::{Identity, Inspect, Record, Sample, Unread, text};
use crate::api::openshift::OpenshiftReconciler;
use crate::api::{Input, Situation};
use crate::config::Api;
use crate::lifecycle::{Neighbour, Neighbours, Recipe};
use crate::manager::Choice;
use crate::model::{
    Blocked, Instance, InstanceId, Meta, Object, Place, Resource, Tags, Text, Wait,
};

pub struct Family {
    pub api: Api,
    pub resource: Resource,
    pub templates: Vec<Resource>,
    pub samples: fn(&[Value]) -> Vec<Sample>,
    pub parse: fn(&str) -> serde_json::Result<Machine>,
}

impl Family {
    pub fn of(choice: &Choice) -> Self {
        match choice {
            Choice::Openshift => Self::new::<OpenshiftReconciler>(choice),
            Choice::Gardener => Self::new::<GardenerReconciler>(choice),
            Choice::ClusterApiV1beta1 => Self::new::<ClusterApiReconciler<1>>(choice),
            Choice::ClusterApiV1beta2 => Self::new::<ClusterApiReconciler<2>>(choice),
        }
    }

    fn new<F: Inspect>(choice: &Choice) -> Self {
        Self {
            api: choice.api(),
            resource: F::Machine::RESOURCE,
            templates: F::templates(),
            samples: F::samples,
            parse: |json| {
                let machine = F::Machine::parse(json)?;
                Ok(Machine {
                    meta: machine.meta().clone(),
                    record: F::record(&machine),
                    stored: F::stored_id(&machine),
                    reconciler: Box::new(Of::<F>(machine)),
                })
            },
        }
    }
}

pub struct Machine {
    pub meta: Meta,
    pub record: Record,
    pub stored: Option<(Place, InstanceId)>,
    pub reconciler: Box<dyn Reader>,
}

/// What a Machine's own reconciler makes of it.
pub trait Reader {
    fn labels(&self) -> &Tags;

    fn identity(&self, view: &View<'_>) -> Result<Identity, Unread>;

    fn recipe(&self, view: &View<'_>) -> Option<Result<Recipe, Wait>>;

    /// What a controller that has just started finds in the way. The step is not carried out.
    fn first_obstacle(&self, view: &View<'_>) -> Option<Blocked>;
}

struct Of<F: Inspect>(F::Machine);

impl<F: Inspect> Of<F> {
    fn at<'a, 'v>(&'a self, world: &'a View<'v>) -> Situation<'a, F::Machine, View<'v>> {
        Situation {
            machine: &self.0,
            confirmed: false,
            world,
            policy: &world.session.policy,
            now: world.session.visit.now(),
        }
    }
}

impl<F: Inspect> Reader for Of<F> {
    fn labels(&self) -> &Tags {
        F::labels(&self.0)
    }

    fn identity(&self, view: &View<'_>) -> Result<Identity, Unread> {
        F::identity(&self.at(view))
    }

    fn recipe(&self, view: &View<'_>) -> Option<Result<Recipe, Wait>> {
        F::recipe(&self.at(view))
    }

    fn first_obstacle(&self, view: &View<'_>) -> Option<Blocked> {
        F::default().step(Input::Wake, &self.at(view)).blocked
    }
}

/// The Machines of one listing.
#[derive(Default)]
pub struct Roster {
    pub machines: Vec<Machine>,
    /// A line for each that the controller cannot read either.
    pub unreadable: Vec<String>,
    by_name: HashMap<Text, Vec<usize>>,
    by_uid: HashMap<Text, usize>,
}

impl Roster {
    pub fn new(machines: Vec<Machine>, unreadable: Vec<String>) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (index, machine) in machines.iter().enumerate() {
            by_name
                .entry(machine.meta.key.name.clone())
                .or_default()
                .push(index);
        }
        let by_uid = machines
            .iter()
            .map(|each| each.meta.uid.clone())
            .zip(0..)
            .collect();
        Self {
            machines,
            unreadable,
            by_name,
            by_uid,
        }
    }

    /// Those of one namespace or all, and with one name or any. `also` is shown each as it came.
    pub async fn list(
        session: &Session,
        namespace: Option<&Text>,
        name: Option<&str>,
        also: impl Fn(&str, &Machine),
    ) -> Result<Self, ToolError> {
        let Family {
            resource, parse, ..
        } = session.family;
        let read = |json: &str| {
            let unreadable = |error| {
                let object = serde_json::from_str(json).unwrap_or_default();
                format!(
                    "{} {} cannot be read: {error}",
                    resource.kind,
                    text(&object, "/metadata/name")
                )
            };
            Ok(parse(json)
                .inspect(|machine| also(json, machine))
                .map_err(unreadable))
        };
        let only = name.map(|name| ("metadata.name", name));
        let listed = session.list((resource, false), namespace, only, read).await;
        let failed = |error| ToolError::Failed(format!("cannot list {}: {error}", resource.plural));
        let (mut machines, mut unreadable) = (Vec::new(), Vec::new());
        for each in listed.map_err(failed)? {
            match each {
                Ok(machine) => machines.push(machine),
                Err(problem) => unreadable.push(problem),
            }
        }
        Ok(Self::new(machines, unreadable))
    }

    pub fn named(&self, name: &str) -> impl Iterator<Item = &Machine> {
        let indexes = self.by_name.get(name).into_iter().flatten();
        indexes.filter_map(|index| self.machines.get(*index))
    }

    pub fn with_uid(&self, uid: &str) -> Option<&Machine> {
        self.machines.get(*self.by_uid.get(uid)?)
    }
}

impl Neighbours for View<'_> {
    fn asker(&self) -> &Meta {
        self.asker
    }

    fn named(&self, name: &Text) -> Vec<Neighbour> {
        Vec::from_iter(self.roster.named(name).map(|machine| Neighbour {
            meta: machine.meta.clone(),
            stored: machine.stored.clone(),
        }))
    }

    fn has_machine_with_uid(&self, uid: &str) -> bool {
        self.roster.with_uid(uid).is_some()
    }

    /// A command lists the other namespaces instead.
    fn machine_of_node_on(&self, _: &Instance) -> Option<Text> {
        None
    }

    /// So no duplicate is ever picked for removal.
    fn has_node_on(&self, _: &Instance) -> bool {
        true
    }
}
