//! When each Machine came to each point, as a watch shows it.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::{Stream, StreamExt};
use kube::api::{Api, ApiResource, GroupVersionKind, ObjectMeta};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Client, Resource};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::sim::fleet::{Scenario, Stage as Phase};
use crate::sim::objects::text;

/// A Machine's name and status. Parsing no more keeps the harness off the controller's cores.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire")]
pub struct MachineStatus {
    pub metadata: ObjectMeta,
    pub status: Value,
}

#[derive(Deserialize)]
struct Wire {
    metadata: WireMetadata,
    #[serde(default)]
    status: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireMetadata {
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
}

impl From<Wire> for MachineStatus {
    fn from(wire: Wire) -> Self {
        let WireMetadata {
            name,
            uid,
            resource_version,
        } = wire.metadata;
        Self {
            metadata: ObjectMeta {
                name,
                uid,
                resource_version,
                ..ObjectMeta::default()
            },
            status: wire.status,
        }
    }
}

impl Resource for MachineStatus {
    type DynamicType = ApiResource;
    type Scope = kube::core::DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

pub fn resource_of(manifest: &Value) -> ApiResource {
    let api_version = text(manifest, "/apiVersion");
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    ApiResource::from_gvk(&GroupVersionKind::gvk(
        group,
        version,
        text(manifest, "/kind"),
    ))
}

/// Never ends: a broken watch is resumed.
pub fn watch(
    client: &Client,
    scenario: &Scenario,
) -> impl Stream<Item = Event<MachineStatus>> + use<> {
    let api = Api::namespaced_with(
        client.clone(),
        &scenario.namespace,
        &resource_of(&scenario.machine("")),
    );
    let events = watcher(api, watcher::Config::default()).default_backoff();
    events.filter_map(|event| std::future::ready(event.ok()))
}

/// What has been seen of one Machine. It is kept after the Machine has gone.
#[derive(Default)]
pub struct History {
    /// When the load test last asked for it to be created or deleted.
    pub asked: Option<Instant>,
    pub provisioned: Option<Instant>,
    pub running: Option<Instant>,
    pub gone: Option<Instant>,
    /// It is deleted before the delete stage, so its VM is not lost.
    pub may_go: bool,
    failed: bool,
    /// Unset unless it exists.
    phase: Option<Phase>,
    /// The last full list that it was in, or came after.
    list: usize,
}

impl History {
    pub fn exists(&self) -> bool {
        self.phase.is_some()
    }
}

/// How many Machines have ever come to each point.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub provisioned: usize,
    pub running: usize,
    pub failed: usize,
    /// Those of `failed` that were never Provisioned.
    pub failed_early: usize,
    pub gone: usize,
}

#[derive(Default)]
pub struct Timeline {
    pub machines: HashMap<String, History>,
    pub phases: BTreeMap<Phase, usize>,
    pub totals: Totals,
    /// The most that existed at once, since this was last set.
    pub most_existing: usize,
    /// When the set was last scaled or edited.
    pub all_asked: Option<Instant>,
    pub listed: bool,
    list: usize,
}

impl Timeline {
    pub fn existing(&self) -> usize {
        self.phases.values().sum()
    }

    pub fn ask(&mut self, name: &str) {
        self.machines.entry(name.into()).or_default().asked = Some(Instant::now());
    }

    pub fn expect_to_go(&mut self, name: &str) {
        self.machines.entry(name.into()).or_default().may_go = true;
    }

    /// Every Machine that exists now is to be replaced.
    pub fn expect_all_to_go(&mut self) {
        self.most_existing = self.existing();
        for history in self.machines.values_mut() {
            history.may_go = true;
        }
    }

    fn apply(&mut self, event: Event<MachineStatus>, scenario: &Scenario) {
        // Until a list ends, Machines that have gone may still be counted.
        let is_listing = matches!(event, Event::Init | Event::InitApply(_));
        match event {
            Event::Init => self.list += 1,
            Event::Apply(machine) | Event::InitApply(machine) => {
                self.note(
                    machine.metadata.name.unwrap_or_default(),
                    Some(scenario.stage(&machine.status)),
                );
            }
            Event::Delete(machine) => self.note(machine.metadata.name.unwrap_or_default(), None),
            Event::InitDone => {
                let missed = self
                    .machines
                    .iter()
                    .filter(|(_, seen)| seen.exists() && seen.list < self.list);
                for name in Vec::from_iter(missed.map(|(name, _)| name.clone())) {
                    self.note(name, None);
                }
                self.listed = true;
            }
        }
        if !is_listing {
            self.most_existing = self.most_existing.max(self.existing());
        }
    }

    fn note(&mut self, name: String, phase: Option<Phase>) {
        let (history, totals) = (self.machines.entry(name).or_default(), &mut self.totals);
        history.list = self.list;
        if let Some(phase) = phase {
            *self.phases.entry(phase).or_default() += 1;
        }
        if let Some(old) = std::mem::replace(&mut history.phase, phase) {
            self.phases.entry(old).and_modify(|count| *count -= 1);
        }
        let reach = |when: &mut Option<Instant>, total: &mut usize| {
            *total += usize::from(when.is_none());
            when.get_or_insert_with(Instant::now);
        };
        match phase {
            Some(Phase::Provisioned) => reach(&mut history.provisioned, &mut totals.provisioned),
            Some(Phase::Running) => {
                reach(&mut history.provisioned, &mut totals.provisioned);
                reach(&mut history.running, &mut totals.running);
            }
            Some(Phase::Failed) if !history.failed => {
                history.failed = true;
                totals.failed += 1;
                totals.failed_early += usize::from(history.provisioned.is_none());
            }
            None => reach(&mut history.gone, &mut totals.gone),
            Some(_) => {}
        }
    }
}

/// Stops watching when dropped.
pub struct Tracker {
    pub timeline: Arc<Mutex<Timeline>>,
    _watch: JoinSet<()>,
}

impl Tracker {
    pub fn start(client: &Client, scenario: Arc<Scenario>) -> Self {
        let timeline = Arc::<Mutex<Timeline>>::default();
        let (shared, mut task) = (timeline.clone(), JoinSet::new());
        task.spawn(watch(client, &scenario).for_each(move |event| {
            shared.lock().apply(event, &scenario);
            std::future::ready(())
        }));
        Self {
            timeline,
            _watch: task,
        }
    }

    pub fn totals(&self) -> Totals {
        self.timeline.lock().totals
    }
}
