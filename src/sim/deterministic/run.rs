//! The course of one history: trouble, calm, and the deletion of all that is left.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;

use super::actions::{play, tear_down};
use super::event::Event;
use super::history::{Action, History};
use super::invariants::Judge;
use super::report::{Counts, Outcome, Promise, Verdict};
use super::timeline::Timeline;
use super::trace::Tracer;
use super::world::World;
use crate::sim::Result;
use crate::sim::apiserver::Kinds;
use crate::system;

const START: Timestamp = Timestamp::constant(1_767_225_600, 0);
/// Of a history's least length, the fleet's deletion gets this much.
const TEAR_DOWN: Duration = Duration::from_mins(5);
/// For this long drover must ask for no change.
const QUIET: Duration = Duration::from_mins(10);
/// With no change for this long, a Machine is stuck: the brake's window and a health timeout.
const STALL: Duration = Duration::from_mins(45);
/// The same for a spare VM: `orphans.min_age`, the brake's window and two searches.
const COLLECTION: Duration = Duration::from_mins(100);
const PATIENCE: Duration = Duration::from_hours(8);
/// A loop that never waits would keep the clock from moving.
const MOST_STEPS: u64 = 200_000;

/// It is broken off at `limit`.
pub async fn run(
    history: &History,
    kinds: Arc<Kinds>,
    mut tracer: Option<Tracer<'_>>,
    limit: Option<Duration>,
) -> Result<Outcome> {
    system::simulate(START);
    let (timeline, mut received) = Timeline::new(tracer.is_some());
    let log = tracer.as_ref().map(|it| it.filter.clone());
    let world = World::new(history, kinds, timeline, log)?;
    let (judge, mut counts) = (RefCell::new(Judge::new(&world, history)), Counts::default());
    let mut print = || {
        if let Some(tracer) = &mut tracer {
            world
                .timeline
                .take_lines()
                .into_iter()
                .for_each(&mut tracer.print);
        }
    };
    let watch = async {
        while let Some((at, event)) = received.recv().await {
            print();
            counts.steps += 1;
            if counts.steps > MOST_STEPS {
                return Err(Promise::Converges.broken("the requests never stop".into()));
            }
            counts.crashes += u64::from(
                matches!(event, Event::Step(step, _) if matches!(step.action, Action::Crash(_))),
            );
            world.observe(&event, at);
            judge.borrow_mut().observe(at, &event)?;
        }
        Ok(())
    };
    let course = async {
        play(&world, &history.steps).await;
        let patience = history.patience.map(|it| Duration::from_mins(it.into()));
        let length = Duration::from_mins(history.minutes.into());
        settle(
            &world,
            &judge,
            patience,
            length.saturating_sub(TEAR_DOWN),
            QUIET,
        )
        .await?;
        tear_down(&world);
        settle(&world, &judge, patience, length, Duration::ZERO).await?;
        match judge.borrow().machines_left() {
            0 => Ok(()),
            left => {
                Err(Promise::Converges.broken(format!("{left} Machines outlive their deletion")))
            }
        }
    };
    let parts = async {
        tokio::select! {
            verdict = watch => Ok(verdict),
            verdict = course => Ok(verdict),
            outcome = world.replicas.run() => outcome.map(Ok),
            () = world.timeline.until(limit.unwrap_or_default()), if limit.is_some() => Ok(Ok(())),
            () = world.run_stand_ins() => Ok(Ok(())),
        }
    };
    let breach = parts.await?.err();
    print();
    let cloud = world.scenario.cloud();
    let counts = Counts {
        seeds: 1,
        machines: judge.borrow().machines_ever() as u64,
        vms: cloud.ever_made() as u64,
        faults: world.state.lock().faults_met + cloud.faults_met(),
        simulated: world.timeline.now(),
        ..counts
    };
    Ok(Outcome { counts, breach })
}

/// Returns at `earliest` or later, once all is well and drover has changed nothing for `quiet`.
async fn settle(
    world: &World,
    judge: &RefCell<Judge<'_>>,
    patience: Option<Duration>,
    earliest: Duration,
    quiet: Duration,
) -> Verdict {
    let asked = world.timeline.now();
    let deadline = asked + PATIENCE;
    world.timeline.until(earliest).await;
    loop {
        sleep(Duration::from_secs(10)).await;
        let now = world.timeline.now();
        let last_change = judge.borrow().last_change;
        let is_quiet = last_change + quiet <= now;
        let breach = match judge.borrow().is_settled() {
            Ok(()) if is_quiet => return Ok(()),
            Ok(()) if now < deadline => continue,
            Ok(()) => Promise::Converges.broken("the writes never stop".into()),
            Err(breach) => breach,
        };
        let stall = patience.unwrap_or(match breach.promise {
            Promise::Converges => STALL,
            _ => COLLECTION,
        });
        if now >= deadline.min(last_change.max(asked) + stall) {
            return Err(breach);
        }
    }
}
