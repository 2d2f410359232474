//! One listing of the Machines of any API, as their reconciler sees them. Behind these types each
//! command is written once.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use serde_json::Value;
use url::Url;

use super::cache::ObjectCache;
use super::error::ToolError;
use super::session::Session;
use crate::api::cluster_api::ClusterApiReconciler;
use crate::api::gardener::GardenerReconciler;
use crate::api::inspect::{Drifted, Identity, Inspect, Record, Sample, Unread, text};
use crate::api::openshift::OpenshiftReconciler;
use crate::api::{Absence, Input, Lister, Observed, Related};
use crate::fleet::selector::Selector;
use crate::k8s::{KubeError, named};
use crate::lifecycle::{LaunchArgs, Neighbour, Neighbours};
use crate::manager::Choice;
use crate::model::{
    Blocked, Cloud, Instance, InstanceId, Meta, Object, ObjectKey, Place, Resource, Text, Time,
    Wait,
};

/// The kinds of one API, and how to read them.
pub struct Kinds {
    pub machine: Resource,
    pub templates: Vec<Resource>,
    samples: fn(&[Value]) -> Vec<Sample>,
    /// Takes the namespace and the selector that were asked for, and `act_on`.
    parse: fn(&str, Option<&Text>, &Selector, &Selector) -> serde_json::Result<Machine>,
}

impl Kinds {
    pub fn of(session: &Session) -> Self {
        match session.choice {
            Choice::Openshift => Self::new::<OpenshiftReconciler>(),
            Choice::Gardener => Self::new::<GardenerReconciler>(),
            Choice::ClusterApiV1beta1 => Self::new::<ClusterApiReconciler<1>>(),
            Choice::ClusterApiV1beta2 => Self::new::<ClusterApiReconciler<2>>(),
        }
    }

    fn new<R: Inspect>() -> Self {
        Self {
            machine: R::Machine::RESOURCE,
            templates: R::templates(),
            samples: R::samples,
            parse: |json, namespace, selector, act_on| {
                let object = R::Machine::parse(json)?;
                let meta = object.meta().clone();
                Ok(Machine {
                    title: format!("{} {}", R::Machine::RESOURCE.kind, meta.key),
                    is_selected: namespace.is_none_or(|it| *it == meta.key.namespace)
                        && selector.matches(R::labels(&object)),
                    is_excluded: !act_on.matches(R::labels(&object)),
                    meta,
                    record: R::record(&object),
                    stored: R::stored_id(&object),
                    reconciler: Box::new(Typed::<R>(object)),
                })
            },
        }
    }
}

pub struct Machine {
    /// Its kind and name, or those of the template that it was made up from.
    pub title: String,
    /// Whether `-n` and `-l` take it in.
    pub is_selected: bool,
    /// Whether `act_on` leaves it out.
    pub is_excluded: bool,
    pub meta: Meta,
    pub record: Record,
    pub stored: Option<(Place, InstanceId)>,
    pub reconciler: Box<dyn Reconciler>,
}

/// A Machine that is made up to try a template with.
pub struct Trial {
    pub machine: Machine,
    pub sample: Sample,
}

/// What a Machine's own reconciler makes of it.
pub trait Reconciler: Send {
    fn identity(&self, view: &View<'_>) -> Result<Identity, Unread>;

    fn launch_args(&self, view: &View<'_>) -> Option<Result<LaunchArgs, Wait>>;

    fn drift(&self, view: &View<'_>) -> Option<Drifted>;

    /// What a controller that has just started finds in the way. The step is not carried out.
    fn first_obstacle(&self, view: &View<'_>) -> Option<Blocked>;
}

struct Typed<R: Inspect>(R::Machine);

impl<R: Inspect> Reconciler for Typed<R> {
    fn identity(&self, view: &View<'_>) -> Result<Identity, Unread> {
        R::identity(&view.around(&self.0))
    }

    fn launch_args(&self, view: &View<'_>) -> Option<Result<LaunchArgs, Wait>> {
        R::launch_args(&view.around(&self.0))
    }

    fn drift(&self, view: &View<'_>) -> Option<Drifted> {
        R::drift(&view.around(&self.0))
    }

    fn first_obstacle(&self, view: &View<'_>) -> Option<Blocked> {
        let at = view.around(&self.0);
        R::default().step(Input::Wake, &at).blocked
    }
}

pub type Identified<'a> = (&'a Machine, Result<Identity, Unread>);

pub struct Snapshot<'a> {
    pub session: &'a Session,
    pub machines: Vec<Machine>,
    /// Those that the controller cannot read either.
    pub unreadable: Vec<ToolError>,
    pub cache: ObjectCache,
    by_name: HashMap<Text, Vec<usize>>,
    by_uid: HashMap<Text, usize>,
}

impl<'a> Snapshot<'a> {
    pub fn new(session: &'a Session, listed: Vec<Result<Machine, ToolError>>) -> Self {
        let (machines, unreadable): (Vec<_>, _) = listed.into_iter().partition_result();
        let names = machines.iter().map(|it| it.meta.key.name.clone());
        let uids = machines.iter().map(|it| it.meta.uid.clone());
        Self {
            session,
            by_name: names.zip(0..).into_group_map(),
            by_uid: uids.zip(0..).collect(),
            machines,
            unreadable,
            cache: ObjectCache::default(),
        }
    }

    /// Those of one namespace or all, and with one name or any. `also` is shown each as it came.
    pub async fn list(
        session: &'a Session,
        namespace: Option<&Text>,
        name: Option<&str>,
        also: impl Fn(&str, &Machine) + Send + 'static,
    ) -> Result<Self, ToolError> {
        let Kinds { machine, parse, .. } = Kinds::of(session);
        let (chosen, selector) = (session.namespace.clone(), session.selector.clone());
        let act_on = session.config.act_on.clone();
        let read = move |json: &str| {
            let parsed =
                parse(json, chosen.as_ref(), &selector, &act_on).inspect(|it| also(json, it));
            Ok(parsed.map_err(|error| {
                let object = serde_json::from_str(json).unwrap_or_default();
                ToolError::Unreadable {
                    object: format!("{} {}", machine.kind, text(&object, "/metadata/name")),
                    cause: error.to_string(),
                }
            }))
        };
        let api = session.api(machine, false, namespace);
        let listed = api.list(named(name), read).await;
        let listed = listed.map_err(|error| ToolError::List(machine.plural, error))?;
        Ok(Self::new(session, listed))
    }

    pub fn selected(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|it| it.is_selected)
    }

    pub fn named(&self, name: &str) -> impl Iterator<Item = &Machine> {
        let indexes = self.by_name.get(name).into_iter().flatten();
        indexes.filter_map(|index| self.machines.get(*index))
    }

    pub fn with_uid(&self, uid: &str) -> Option<&Machine> {
        self.machines.get(*self.by_uid.get(uid)?)
    }

    /// One for each selected template, and what could not be read.
    pub async fn trials(&self) -> (Vec<Trial>, Vec<ToolError>) {
        let (session, mut templates, mut unread) = (self.session, Vec::new(), Vec::new());
        let kinds = Kinds::of(session);
        for resource in kinds.templates {
            match session.templates(resource).await {
                Ok(found) => templates.extend(found),
                Err(KubeError::NotFound(_)) => {}
                Err(error) => unread.push(ToolError::List(resource.plural, error)),
            }
        }
        let samples = (kinds.samples)(&templates).into_iter();
        let trials = samples.filter_map(|it| self.trial(it).map_err(|it| unread.push(it)).ok());
        (trials.filter(|it| it.machine.is_selected).collect(), unread)
    }

    pub fn trial(&self, mut sample: Sample) -> Result<Trial, ToolError> {
        for (resource, object) in &sample.companions {
            self.cache.pretend(*resource, object);
        }
        if let Some(Value::Object(metadata)) = sample.machine.get_mut("metadata") {
            metadata.insert("uid".into(), uuid::Uuid::new_v4().to_string().into());
        }
        let (session, json) = (self.session, sample.machine.to_string());
        let parsed =
            (Kinds::of(session).parse)(&json, None, &session.selector, &session.config.act_on);
        let mut machine = parsed.map_err(|error| ToolError::Unreadable {
            object: sample.origin.clone(),
            cause: sample.faults.first().cloned().unwrap_or(error.to_string()),
        })?;
        machine.title = sample.origin.clone();
        Ok(Trial { machine, sample })
    }

    pub async fn identify<'m>(
        &self,
        all: impl Iterator<Item = &'m Machine>,
    ) -> Vec<Identified<'m>> {
        let all = Vec::from_iter(all);
        let one = |it: &&'m Machine| (*it, it.reconciler.identity(&self.view(&it.meta)));
        self.settle(|| all.iter().map(one).collect()).await
    }

    /// Answers a question that is put to views, once all that they refer to has been read.
    pub async fn settle<T>(&self, question: impl Fn() -> T) -> T {
        self.cache.settle(self.session, question).await
    }

    pub fn view<'v>(&'v self, asker: &'v Meta) -> View<'v> {
        let snapshot = self;
        View { snapshot, asker }
    }
}

/// The cluster as one Machine's reconciler sees it.
pub struct View<'a> {
    pub snapshot: &'a Snapshot<'a>,
    asker: &'a Meta,
}

impl View<'_> {
    fn around<'a, M>(&'a self, machine: &'a M) -> Observed<'a, M, Self> {
        Observed {
            machine,
            confirmed: false,
            lister: self,
            policy: &self.snapshot.session.policy,
            now: self.snapshot.session.clients.now(),
        }
    }
}

impl Lister for View<'_> {
    fn get_as<T: Object>(&self, resource: Resource, key: &ObjectKey) -> Related<T> {
        self.snapshot.cache.get(resource, key)
    }

    fn confirm<T: Object>(&self, key: &ObjectKey, _: Time) -> Related<T> {
        self.get(key)
    }

    fn find<T: Object>(&self, _: impl Fn(&T) -> bool) -> Option<Arc<T>> {
        None
    }

    /// A command deletes nothing, so it confirms no absence.
    fn confirm_all<T: Object>(&self, _: Time) -> Absence {
        Absence::Loading
    }

    fn endpoint(&self, cloud: Cloud) -> Option<Url> {
        self.snapshot.session.config.cloud(cloud).settings.endpoint
    }
}

impl Neighbours for View<'_> {
    fn asker(&self) -> &Meta {
        self.asker
    }

    fn named(&self, name: &Text) -> Vec<Neighbour> {
        Vec::from_iter(self.snapshot.named(name).map(|machine| Neighbour {
            meta: machine.meta.clone(),
            stored: machine.stored.clone(),
        }))
    }

    fn has_machine_with_uid(&self, uid: &str) -> bool {
        self.snapshot.with_uid(uid).is_some()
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
