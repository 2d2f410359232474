//! Creates one Machine and deletes another during a restart's first sweep, and times the controller.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::harness::Harness;
use super::plan::machine_name;
use super::report::DuringSweep;
use super::scrape::Scrape;
use crate::sim::objects::{Objects, create_all};
use crate::sim::simulator::{Key, VmState};
use crate::sim::{Context, Error, Result, kubelet};

const POLL: Duration = Duration::from_millis(5);

pub struct Probe {
    new: String,
    /// The last of the fleet, which a sweep comes to last.
    old: String,
    task: JoinSet<Result<Asked>>,
    /// Cancelled once the controller has listed the Machines.
    listing: CancellationToken,
    began: Instant,
}

struct Asked {
    at: Instant,
    vms_unread: usize,
}

impl Probe {
    /// Acts as soon as a reply has shown the controller one of the `vms` that are marked unread, and it
    /// has listed the Machines.
    pub fn start(harness: &Harness, vms: usize) -> Self {
        let count = harness.plan.machines;
        let (new, old) = (machine_name(count), machine_name(count.saturating_sub(1)));
        let (scenario, client) = (harness.scenario.clone(), harness.client.clone());
        let (names, mut task) = ((new.clone(), old.clone()), JoinSet::new());
        harness.tracker.timeline.lock().expect_to_go(&old);
        let listing = CancellationToken::new();
        let listed = listing.clone().cancelled_owned();
        task.spawn(async move {
            let ((new, old), machines) = (names, scenario.objects(&client, "Machine"));
            let manifest = scenario.machine(&new);
            create_all(&client, scenario.owner(&new)).await?;
            listed.await;
            while scenario.cloud().unread() >= vms {
                sleep(POLL).await;
            }
            let (at, vms_unread) = (Instant::now(), scenario.cloud().unread());
            tokio::try_join!(machines.create(&manifest), machines.delete(&old))?;
            Ok(Asked { at, vms_unread })
        });
        Self {
            new,
            old,
            task,
            listing,
            began: Instant::now(),
        }
    }

    /// Only drover tells whether it has listed the Machines.
    pub async fn check_listing(&self, harness: &Harness<'_>) {
        let has_listed = |metrics: Scrape| metrics.sum("drover_machines") > Some(0.0);
        if !self.listing.is_cancelled() && harness.metrics().await.is_none_or(has_listed) {
            self.listing.cancel();
        }
    }

    /// Waits until the one Machine is Provisioned and the other has gone.
    pub async fn finish(&mut self, harness: &mut Harness<'_>) -> Result<DuringSweep> {
        self.listing.cancel();
        let asked = self.task.join_next().await;
        let asked = asked.ok_or_else(|| Error("the sweep was not probed".into()))?;
        let Asked { at, vms_unread } = asked.cannot("change Machines during the sweep")??;
        let done =
            async |harness: &Harness| {
                let machines = &harness.tracker.timeline.lock().machines;
                let (new, old) = (machines.get(&self.new), machines.get(&self.old));
                Ok(new.is_some_and(|it| it.provisioned.is_some())
                    && old.is_some_and(|it| !it.exists()))
            };
        let what = "the Machines that were created and deleted during the sweep";
        (harness.within(harness.plan.stall_timeout, what, done)).await?;
        let (times, since) = (harness.vm_times.lock(), |then: &Instant| {
            (*then - at).as_secs_f64()
        });
        Ok(DuringSweep {
            asked_seconds: Some((at - self.began).as_secs_f64()),
            create_seconds: times.made.iter().find(|made| **made >= at).map(since),
            delete_seconds: times.ended.get(&self.old).map(since),
            vms_unread,
        })
    }

    /// Brings the new Machine to Running, so that later stages have a settled fleet. An existing
    /// fleet has no kubelets to do that.
    pub async fn settle(&self, harness: &mut Harness<'_>) -> Result<()> {
        let booted = |harness: &Harness| {
            harness.scenario.cloud().store(|store| {
                let name = [Key::Name(&self.new)];
                let vm = store.find(&name, 0).find(|vm| vm.state == VmState::Running);
                vm.map(kubelet::node)
            })
        };
        let has_booted = async |harness: &Harness| Ok(booted(harness).is_some());
        harness.until("the new VM to boot", has_booted).await?;
        let Some(node) = booted(harness).filter(|_| harness.plan.nodes) else {
            return Ok(());
        };
        Objects::like(&harness.client, &node).ensure(&node).await?;
        let runs = async |harness: &Harness| {
            let machines = &harness.tracker.timeline.lock().machines;
            Ok(machines
                .get(&self.new)
                .is_some_and(|it| it.running.is_some()))
        };
        harness.until("the new Machine to run", runs).await
    }
}
