//! The deterministic simulation: two real drovers on one thread and a paused clock, with an API
//! server and a cloud in memory. Time, randomness and hash order come from the history, so it
//! replays exactly.
//!
//! ```text
//! seed ─▶ history ─▶ actions ─▶ API server ◀─ network ─▶ replicas ◀─ network ─▶ cloud
//!            ▲                    ▲    └─────────── events ─▶ invariants ◀──────┘
//!          shrink             stand-ins
//! ```

mod actions;
mod event;
mod generate;
mod history;
mod invariants;
mod network;
mod objects;
mod panics;
mod replicas;
mod report;
mod run;
mod shrink;
mod stand_ins;
mod timeline;
mod trace;
mod world;

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::task::LocalSet;

pub use self::generate::history;
pub use self::history::History;
pub use self::report::{Breach, Counts, Outcome, Promise};
pub use self::trace::Tracer;
use super::apiserver::Kinds;
use super::fleet::{self, Api};
use super::replica::only_when_woken;
use super::{Context, Result};
pub use crate::model::Sabotage;

/// What all histories share.
pub struct Simulation {
    kinds: Vec<(Api, Arc<Kinds>)>,
}

impl Default for Simulation {
    fn default() -> Self {
        let mut apis = Vec::from_iter(fleet::pairs().into_iter().map(|(api, _)| api));
        apis.dedup();
        let kinds = |api| (api, Arc::new(Kinds::new(&fleet::crds(api))));
        let kinds = apis.into_iter().map(kinds).collect();
        Self { kinds }
    }
}

impl Simulation {
    pub fn run(&self, history: &History, tracer: Option<Tracer>) -> Result<Outcome> {
        self.run_until(history, tracer, None)
    }

    /// A history that is broken off at `limit` has kept its promises until then.
    pub fn run_until(
        &self,
        history: &History,
        tracer: Option<Tracer>,
        limit: Option<Duration>,
    ) -> Result<Outcome> {
        let (api, _) = history.api_and_cloud()?;
        let kinds = self.kinds.iter().find(|(it, _)| *it == api);
        let (_, kinds) = kinds.ok_or("it has no CRDs").cannot("simulate this API")?;
        let runtime = runtime(history.chance)?;
        fastrand::seed(history.chance.into());
        Sabotage::set(history.sabotage);
        let course = only_when_woken(run::run(history, kinds.clone(), tracer, limit));
        let running = || LocalSet::new().block_on(&runtime, course);
        let outcome = panics::none_in(running);
        Sabotage::set(None);
        outcome.unwrap_or_else(|panic| {
            let breach = Some(Promise::NoCrash.broken(panic));
            let counts = Counts {
                seeds: 1,
                ..Counts::default()
            };
            Ok(Outcome { counts, breach })
        })
    }

    /// A short history that breaks the same promise.
    pub fn shrink(&self, history: History, promise: Promise) -> History {
        // A shorter history that has not failed by about the same time is of no use.
        let limit = Cell::new(None);
        let fails = |candidate: &History| {
            let outcome = self
                .run_until(candidate, None, limit.get())
                .unwrap_or_default();
            let fails = outcome.breach.is_some_and(|it| it.promise == promise);
            if fails {
                limit.set(Some(outcome.counts.simulated + Duration::from_mins(2)));
            }
            fails
        };
        fails(&history);
        shrink::shrink(history, fails)
    }
}

#[cfg(tokio_unstable)]
fn runtime(chance: u32) -> Result<Runtime> {
    let seed = tokio::runtime::RngSeed::from_bytes(&chance.to_be_bytes());
    let mut builder = Builder::new_current_thread();
    let builder = builder.enable_time().start_paused(true).rng_seed(seed);
    builder.build().cannot("start a runtime")
}

#[cfg(not(tokio_unstable))]
fn runtime(_: u32) -> Result<Runtime> {
    Err("RUSTFLAGS has overridden .cargo/config.toml; build with --cfg tokio_unstable")
        .cannot("seed tokio")
}
