//! What a load test runs: a control plane, a cloud, a watch on the Machines and the controller.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::chaos::Chaos;
use super::controller::ControllerProcess;
use super::plan::{Plan, Stage, machine_name};
use super::plane::{ApiServerChoice, CONTROLLER, Plane};
use super::quotas;
use super::report::Sample;
use super::scrape::Scrape;
use super::tracker::{Tracker, resource_of};
use super::usage::ProcessTree;
use super::vm_times::VmTimes;
use crate::sim::envtest::{ADMIN, Relay};
use crate::sim::fleet::{self, Scenario};
use crate::sim::objects::create_all;
use crate::sim::process::Scratch;
use crate::sim::{Error, Result};

/// For this long after a CRD is established, the API server holds up each create of its kind.
const CRD_HOLD: Duration = Duration::from_millis(5500);
const POLL: Duration = Duration::from_millis(100);
const SETUP_TIMEOUT: Duration = Duration::from_mins(10);

pub struct Harness<'a> {
    // Fields drop in this order: the clients go before their server.
    pub controller: Option<ControllerProcess>,
    /// False for the floor, where the load test makes the Machines whatever the plan.
    pub had_controller: bool,
    pub chaos: Option<Chaos>,
    pub tracker: Tracker,
    pub vm_times: Arc<Mutex<VmTimes>>,
    pub client: Client,
    pub scenario: Arc<Scenario>,
    pub plane: Plane,
    pub plan: &'a Plan,
    pub samples: Vec<Sample>,
    /// When the first stage began.
    origin: Option<Instant>,
    /// The controller's.
    kubeconfig: PathBuf,
    _scratch: Scratch,
}

impl<'a> Harness<'a> {
    pub async fn start(plan: &'a Plan, api_server: &ApiServerChoice) -> Result<Self> {
        let plane = Plane::start(api_server, &fleet::crds(plan.api)).await?;
        let client = plane.client(ADMIN).await?;
        let hold = sleep(plane.real().map_or(Duration::ZERO, |_| CRD_HOLD));
        let namespace = fleet::usual_namespace(plan.api);
        let scenario = Arc::new(Scenario::start(
            plan.api,
            plan.cloud,
            namespace,
            plan.settings.clone(),
        )?);
        quotas::impose(scenario.cloud(), &plan.limits, None);
        scenario.install(&client).await?;
        let tracker = Tracker::start(&client, scenario.clone());
        hold.await;
        let owners = (0..plan.machines).filter_map(|number| scenario.owner(&machine_name(number)));
        create_all(&client, owners).await?;
        let scratch = Scratch::new()?;
        let (kubeconfig, chaos) = if plan.chaos {
            let relay = Relay::start(plane.real()?, CONTROLLER, namespace, Duration::ZERO).await?;
            (relay.kubeconfig.clone(), Some(Chaos::new(relay)))
        } else {
            (plane.kubeconfig(namespace)?, None)
        };
        let mut harness = Self {
            chaos,
            vm_times: VmTimes::follow(scenario.cloud()),
            kubeconfig: scratch.write("kubeconfig", kubeconfig)?,
            _scratch: scratch,
            controller: None,
            had_controller: false,
            tracker,
            client,
            scenario,
            plane,
            plan,
            samples: Vec::new(),
            origin: None,
        };
        harness
            .until("the first list of Machines", async |harness| {
                Ok(harness.tracker.timeline.lock().listed)
            })
            .await?;
        Ok(harness)
    }

    pub fn start_controller(&mut self) -> Result<()> {
        self.controller = Some(ControllerProcess::start(
            self.plan,
            &self.scenario,
            &self.kubeconfig,
        )?);
        self.had_controller = true;
        Ok(())
    }

    /// Returns once the controller watches Machines, so that its start is in no stage's time.
    pub async fn ensure_controller(&mut self) -> Result<()> {
        if self.controller.is_some() {
            return Ok(());
        }
        let before = self.watchers().await?;
        self.start_controller()?;
        self.until("the controller to watch Machines", async |harness| {
            Ok(harness.watchers().await? > before)
        })
        .await?;
        // Its other caches may still be filling.
        sleep(Duration::from_millis(500)).await;
        Ok(())
    }

    pub async fn stop_controller(&mut self) -> Result<()> {
        let Some(controller) = self.controller.take() else {
            return Ok(());
        };
        controller.stop().await;
        // Calls that it had sent still take effect.
        sleep(self.plan.settings.latency + POLL).await;
        self.check_running()
    }

    pub fn check_running(&mut self) -> Result<()> {
        self.plane.check_running()?;
        let Some(process) = self.controller.as_mut().map(ControllerProcess::process) else {
            return Ok(());
        };
        process
            .check_running()
            .map_err(|error| Error(format!("the controller ended: {error}")))
    }

    /// Waits for something that is not measured.
    pub async fn until(
        &mut self,
        what: &str,
        ready: impl AsyncFn(&Self) -> Result<bool>,
    ) -> Result<()> {
        self.within(SETUP_TIMEOUT, what, ready).await
    }

    pub async fn within(
        &mut self,
        timeout: Duration,
        what: &str,
        ready: impl AsyncFn(&Self) -> Result<bool>,
    ) -> Result<()> {
        let deadline = Instant::now() + timeout;
        while !ready(self).await? {
            self.check_running()?;
            if Instant::now() > deadline {
                return Err(Error(format!("gave up waiting for {what}")));
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    /// drover's own metrics, if it is the controller.
    pub async fn metrics(&self) -> Option<Scrape> {
        self.controller.as_ref()?.metrics().await
    }

    /// A scrape costs CPU, of which an idle controller uses little else.
    pub async fn metrics_in(&self, stage: Stage) -> Option<Scrape> {
        match stage {
            Stage::Idle => None,
            _ => self.metrics().await,
        }
    }

    pub fn process_tree(&mut self) -> Option<ProcessTree> {
        self.controller.as_mut()?.process_tree()
    }

    /// Seconds since the first stage began.
    pub fn clock(&mut self) -> f64 {
        let begin = || {
            let cloud = self.scenario.cloud();
            quotas::impose(cloud, &self.plan.limits, Some(cloud.age()));
            Instant::now()
        };
        self.origin
            .get_or_insert_with(begin)
            .elapsed()
            .as_secs_f64()
    }

    pub fn sample(&mut self, queue_depth: Option<f64>) {
        let counts = self.scenario.cloud().counts();
        let throttled: usize = counts.values().map(|count| count.throttled).sum();
        let calls = counts
            .into_iter()
            .map(|(action, count)| (action, count.calls));
        let calls = calls
            .chain((throttled > 0).then(|| ("throttled".into(), throttled)))
            .collect();
        let phases = self
            .tracker
            .timeline
            .lock()
            .phases
            .iter()
            .map(|(phase, &count)| (format!("{phase:?}"), count))
            .collect();
        let at = self.clock();
        self.samples.push(Sample {
            at,
            phases,
            calls,
            queue_depth,
        });
    }

    /// The watches on Machines, of which the tracker has one.
    pub async fn watchers(&self) -> Result<usize> {
        let plural = resource_of(&self.scenario.machine("")).plural;
        Ok(Scrape::of_api_server(&self.client)
            .await?
            .watches_of(&plural))
    }
}
