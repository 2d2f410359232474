//! The sidecar's series for its work queues. drover has none: the nearest thing to a queue is the
//! actors' mailboxes and timers, and to a piece of work, one step of an actor or pass of a loop.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use smart_default::SmartDefault;
use tokio::time::Instant;

use crate::telemetry::page::{Labels, Page};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    Machine,
    Termination,
    Class,
    Node,
    ApiCheck,
}

impl Queue {
    pub fn of_machine(is_deleted: bool) -> Self {
        if is_deleted {
            Self::Termination
        } else {
            Self::Machine
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Machine => "machine",
            Self::Termination => "machinetermination",
            Self::Class => "machineclass",
            Self::Node => "node",
            Self::ApiCheck => "machinesafetyapiserver",
        }
    }
}

fn histogram() -> Histogram {
    Histogram::new(exponential_buckets(1e-8, 10.0, 10))
}

#[derive(SmartDefault)]
pub struct WorkQueues {
    adds: Family<Labels<1>, Counter>,
    retries: Family<Labels<1>, Counter>,
    depth: Family<Labels<1>, Gauge>,
    #[default(Family::new_with_constructor(histogram))]
    waited: Family<Labels<1>, Histogram>,
    #[default(Family::new_with_constructor(histogram))]
    worked: Family<Labels<1>, Histogram>,
    /// When each queue's work began, while there is any. None does two things at once.
    running: Mutex<Vec<(Queue, Option<Instant>)>>,
}

/// In a mailbox until it is dropped.
pub struct Queued(Arc<WorkQueues>, Queue, Instant);

/// Under way until it is dropped.
pub struct Work(Arc<WorkQueues>, Queue, Instant);

impl Drop for Queued {
    fn drop(&mut self) {
        let Self(queues, queue, since) = self;
        queues.depth.get_or_create(&labels(*queue)).dec();
        queues.note_wait(*queue, since.elapsed());
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        let Self(queues, queue, since) = self;
        queues.set_running(*queue, None);
        let took = since.elapsed().as_secs_f64();
        queues.worked.get_or_create(&labels(*queue)).observe(took);
    }
}

fn labels(queue: Queue) -> Labels<1> {
    [("name", queue.name())]
}

impl WorkQueues {
    pub fn enqueue(self: &Arc<Self>, queue: Queue) -> Queued {
        self.depth.get_or_create(&labels(queue)).inc();
        Queued(self.clone(), queue, Instant::now())
    }

    /// Go counts all work that was put off until later as a retry.
    pub fn timer_fired(&self, queue: Queue, late_by: Duration) {
        self.retries.get_or_create(&labels(queue)).inc();
        self.note_wait(queue, late_by);
    }

    pub fn begin(self: &Arc<Self>, queue: Queue) -> Work {
        let now = Instant::now();
        self.adds.get_or_create(&labels(queue)).inc();
        self.set_running(queue, Some(now));
        Work(self.clone(), queue, now)
    }

    fn note_wait(&self, queue: Queue, waited: Duration) {
        (self.waited.get_or_create(&labels(queue))).observe(waited.as_secs_f64());
    }

    fn set_running(&self, queue: Queue, since: Option<Instant>) {
        let mut running = self.running.lock();
        if let Some(known) = running.iter_mut().find(|it| it.0 == queue) {
            known.1 = since;
        } else {
            running.push((queue, since));
            // A queue's series appear together, at zero.
            drop(self.depth.get_or_create(&labels(queue)));
            drop(self.retries.get_or_create(&labels(queue)));
            drop(self.waited.get_or_create(&labels(queue)));
        }
    }

    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        let running = self.running.lock().clone();
        let ages = running.iter().map(|(queue, since)| {
            let age = since.map_or(0.0, |since| since.elapsed().as_secs_f64());
            (labels(*queue), age)
        });
        page.help("Steps of Machines' actors, or passes of a loop.")
            .kept("mcm_workqueue_adds", &self.adds)?;
        page.help("Steps that a Machine's timer began, for a retry or a deadline.")
            .kept("mcm_workqueue_retries", &self.retries)?;
        page.help("Changes to Machines that their actors have not yet taken in.")
            .kept("mcm_workqueue_depth", &self.depth)?;
        page.help("How long such a change waited, or how late a timer was.")
            .kept("mcm_workqueue_queue_duration_seconds", &self.waited)?;
        page.help("How long a step or pass took. A step waits for no reply.")
            .kept("mcm_workqueue_work_duration_seconds", &self.worked)?;
        page.help("Age of the step or pass that is under way.")
            .gauges("mcm_workqueue_unfinished_work_seconds", ages.clone())?;
        page.help("The same, as only one is under way at a time.")
            .gauges("mcm_workqueue_longest_running_processor_seconds", ages)
    }
}
