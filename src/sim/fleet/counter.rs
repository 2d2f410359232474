//! How many Machines are at each stage, kept current by a watch.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::pin::pin;

use futures::StreamExt;
use kube::api::DynamicObject;
use kube::runtime::watcher::Event;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Client, ResourceExt};
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::scenario::{ApiSamples, Scenario, Stage};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally(BTreeMap<Stage, usize>);

impl Tally {
    pub fn at(&self, stage: Stage) -> usize {
        self.0.get(&stage).copied().unwrap_or(0)
    }

    pub fn total(&self) -> usize {
        self.0.values().sum()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("no Machines");
        }
        let parts = self
            .0
            .iter()
            .map(|(stage, count)| format!("{count} {stage:?}"));
        f.write_str(&parts.collect::<Vec<_>>().join(", "))
    }
}

/// Stops watching when dropped.
pub struct MachineCounter {
    stages: watch::Receiver<Option<HashMap<String, Stage>>>,
    _task: JoinSet<()>,
}

impl MachineCounter {
    /// Returns once the Machines have been listed.
    pub async fn start(scenario: &Scenario, client: &Client) -> Self {
        let machines = scenario.objects(client, "Machine").api().clone();
        let (sender, mut stages) = watch::channel(None);
        let mut task = JoinSet::new();
        task.spawn(follow(machines, scenario.samples, sender));
        let _ = stages.wait_for(Option::is_some).await;
        Self {
            stages,
            _task: task,
        }
    }

    pub fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        for stage in self.stages.borrow().iter().flat_map(HashMap::values) {
            *tally.0.entry(*stage).or_default() += 1;
        }
        tally
    }
}

async fn follow(
    machines: kube::Api<DynamicObject>,
    samples: &dyn ApiSamples,
    stages: watch::Sender<Option<HashMap<String, Stage>>>,
) {
    let stage =
        |machine: &DynamicObject| samples.stage(machine.data.get("status").unwrap_or(&Value::Null));
    let mut events = pin!(watcher(machines, watcher::Config::default()).default_backoff());
    let mut listed = HashMap::new();
    while let Some(event) = events.next().await {
        stages.send_modify(|stages| match (event, stages) {
            (Ok(Event::Init), _) => listed.clear(),
            (Ok(Event::InitApply(machine)), _) => {
                listed.insert(machine.name_any(), stage(&machine));
            }
            (Ok(Event::InitDone), stages) => *stages = Some(std::mem::take(&mut listed)),
            (Ok(Event::Apply(machine)), Some(stages)) => {
                stages.insert(machine.name_any(), stage(&machine));
            }
            (Ok(Event::Delete(machine)), Some(stages)) => {
                stages.remove(&machine.name_any());
            }
            _ => {}
        });
    }
}
