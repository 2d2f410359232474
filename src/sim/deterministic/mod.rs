//! The deterministic simulation: the real reconcilers, dispatcher, limiter, Node links and brake, on
//! simulated time, in a hostile world. A seed decides everything, so it replays exactly.
//!
//! ```text
//! users ─▶ store ─watch─▶ process ─▶ machine (Reconciler) ─▶ calls (Dispatcher) ─▶ cloud ─▶ kubelets
//!            ▲───────────────writes────────┘               oracle: sees all, after every step
//! ```

mod calls;
mod cloud;
mod kubelets;
mod machine;
mod oracle;
mod plan;
mod process;
mod report;
mod run;
mod sabotage;
mod samples;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod truth;
mod users;
mod view;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use parking_lot::Mutex;

use self::plan::Plan;
pub use self::plan::Sabotage;
pub use self::report::{Breach, Report};
use self::report::{Counts, Promise, Tracer};
use self::run::Run;
use self::samples::Samples;
use super::Result;
use super::fleet::Api;
use crate::api::cluster_api::ClusterApiReconciler;
use crate::api::gardener::GardenerReconciler;
use crate::api::openshift::OpenshiftReconciler;

pub struct Simulation {
    samples: Vec<Samples>,
    sabotage: Option<Sabotage>,
}

impl Simulation {
    pub fn new(sabotage: Option<Sabotage>) -> Result<Self> {
        let samples = Samples::all()?;
        Ok(Self { samples, sabotage })
    }

    /// The report is the same for any number of threads.
    pub fn run_all(&self, seeds: Range<u64>, threads: usize, progress: impl Fn() + Sync) -> Report {
        let (seeds, total) = (Mutex::new(seeds), Mutex::new(Report::default()));
        let next = || seeds.lock().next();
        std::thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| {
                    while let Some(seed) = next() {
                        let report = self.run(seed, None);
                        total.lock().add(report);
                        progress();
                    }
                });
            }
        });
        let mut total = total.into_inner();
        total.breaches.sort_by_key(|breach| breach.seed);
        total
    }

    pub fn run(&self, seed: u64, tracer: Option<Tracer>) -> Report {
        let plan = Plan::new(seed, self.sabotage);
        let mut samples = self.samples.iter();
        let Some(samples) = samples.find(|each| (each.api, each.cloud) == (plan.api, plan.cloud))
        else {
            return Report::default();
        };
        let samples = samples.clone();
        let run = AssertUnwindSafe(|| match plan.api {
            Api::Openshift => Run::<OpenshiftReconciler>::new(plan, samples, tracer).run(),
            Api::Gardener => Run::<GardenerReconciler>::new(plan, samples, tracer).run(),
            Api::ClusterApi => Run::<ClusterApiReconciler<2>>::new(plan, samples, tracer).run(),
        });
        catch_unwind(run).unwrap_or_else(|_| Report {
            counts: Counts {
                seeds: 1,
                ..Counts::default()
            },
            breaches: vec![Breach {
                seed,
                promise: Promise::Converges,
                detail: "a step panicked".into(),
            }],
        })
    }
}
