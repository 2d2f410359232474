//! The engine alone, for the benchmarks: real actors and the real OpenShift reconciler over a settled
//! fleet, with a cloud in memory and no API server.

use std::cell::Cell;
use std::error::Error;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{System, SystemRunner};
use async_trait::async_trait;
use tokio::runtime::Handle;

use crate::api::openshift::OpenshiftReconciler;
use crate::api::openshift::machine::Machine;
use crate::api::{Input, Lister, Observed, Reconciler, Step};
use crate::cloud::{Driver, RatePermit};
use crate::config::Config;
use crate::engine::{Clouds, Engine};
use crate::k8s::{Informer, Update};
use crate::manager::{Edges, context};
use crate::model::{Account, Call, CloudError, Cost, Place, Reply, Text, Verb};
use crate::sim::clouds::settled::{settled_instance, settled_machine, settled_node};

const PAGE: usize = 100;

thread_local! {
    static STEPS: Cell<usize> = const { Cell::new(0) };
    static WRITES: Cell<usize> = const { Cell::new(0) };
}

#[derive(Default)]
struct Counted(OpenshiftReconciler);

impl Reconciler for Counted {
    type Machine = Machine;

    fn step<W: Lister>(&mut self, input: Input, at: &Observed<'_, Machine, W>) -> Step {
        let step = self.0.step(input, at);
        STEPS.set(STEPS.get() + 1);
        WRITES.set(WRITES.get() + usize::from(step.write.is_some()));
        step
    }

    fn stored_id(machine: &Machine) -> Option<(Place, Text)> {
        OpenshiftReconciler::stored_id(machine)
    }
}

struct MemoryCloud(usize);

#[async_trait]
impl Driver for MemoryCloud {
    fn cost(&self, _: Verb) -> Cost {
        Cost {
            action: None,
            batch: PAGE,
        }
    }

    async fn call(&self, call: &Call, _: &dyn RatePermit) -> Result<Reply, CloudError> {
        let Call::List(page) = call else {
            return Ok(Reply::Account(Account {
                id: "bench".into(),
                region: "bench".into(),
            }));
        };
        let from = page
            .as_ref()
            .and_then(|page| page.parse().ok())
            .unwrap_or(0);
        let to = self.0.min(from + PAGE);
        Ok(Reply::Instances {
            found: (from..to).map(settled_instance).collect(),
            next_page: (to < self.0).then(|| to.to_string()),
        })
    }
}

pub struct SettledFleet {
    engine: Rc<Engine<Counted>>,
    system: SystemRunner,
}

impl SettledFleet {
    /// Returns once every Machine has its actor and its Node, and is checked against the cloud.
    pub fn start(size: usize) -> Result<Self, Box<dyn Error>> {
        let system = System::new();
        let engine = system.block_on(async {
            let mut config = Config::default();
            config.policy.timeouts.refresh_period = Duration::from_hours(1);
            let context = context(
                kube::Client::new(axum::Router::new(), ""),
                None,
                &config,
                Arc::default(),
                &Edges::real(Handle::current())?,
            );
            let clouds = Clouds::new(
                context.clone(),
                Arc::new(config),
                Box::new(move |_| Ok(Arc::new(MemoryCloud(size)))),
            );
            let engine =
                Engine::<Counted>::start(context.clone(), clouds, Informer::new(), Informer::new());
            for n in 0..size {
                engine
                    .machines
                    .apply(Update::Put(Arc::new(settled_machine(n)?)));
                engine.nodes.apply(Update::Put(Arc::new(settled_node(n)?)));
            }
            engine.nodes.apply(Update::Listed);
            engine.machines.apply(Update::Listed);
            while context.metrics.machines.get() == 0 || context.metrics.unchecked.get() > 0 {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            Ok::<_, Box<dyn Error>>(engine)
        })?;
        Ok(Self { engine, system })
    }

    /// Delivers a new version of every Machine, and returns how long the actors took over them.
    pub fn reconcile_all(&self) -> Duration {
        let newer = |old: &Arc<Machine>| {
            let mut new = Machine::clone(old);
            new.meta.version += 1;
            Arc::new(new)
        };
        let versions: Vec<_> = self.engine.machines.objects().values().map(newer).collect();
        let (goal, began) = (STEPS.get() + versions.len(), Instant::now());
        self.system.block_on(async {
            versions
                .into_iter()
                .for_each(|machine| self.engine.machines.apply(Update::Put(machine)));
            while STEPS.get() < goal {
                tokio::task::yield_now().await;
            }
        });
        began.elapsed()
    }

    /// Steps that wanted a write. If there are any, the fleet is not settled.
    pub fn writes(&self) -> usize {
        WRITES.get()
    }
}
