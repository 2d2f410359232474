//! Carries out the steps of a history.

mod faults;
mod machines;
mod pools;
mod undo;

use std::cell::RefCell;
use std::mem::discriminant;

use futures::future::join_all;

use self::undo::{Undo, switch};
use super::event::Event;
use super::history::{Action, Step, Types, seconds};
use super::stand_ins::POOLS;
use super::world::World;

/// Returns when the trouble is over.
pub async fn play(world: &World, steps: &[Step]) {
    let (in_force, ended) = (RefCell::new(Vec::new()), RefCell::new(Vec::new()));
    let play = async |step: &Step| {
        world.timeline.until(seconds(step.at)).await;
        world.after(step.after).await;
        let (now, action) = (world.timeline.now(), step.action);
        if now >= world.calm || in_force.borrow().iter().any(|it| clash(*it, action)) {
            return;
        }
        let end = (now + seconds(step.lasts)).min(world.calm);
        world.timeline.tell(Event::Step(*step, end));
        let Some(undo) = begin(world, action, end) else {
            return;
        };
        in_force.borrow_mut().push(action);
        world.timeline.until(end).await;
        undo();
        world.changed.notify_one();
        in_force.borrow_mut().retain(|it| *it != action);
        ended
            .borrow_mut()
            .extend((action != Action::Restore).then_some(undo));
    };
    join_all(steps.iter().map(play)).await;
    world.timeline.until(world.calm).await;
    // A restore may have brought an edit back.
    ended.take().into_iter().for_each(|undo| undo());
}

/// Whether the end of one would be the end of the other.
fn clash(one: Action, other: Action) -> bool {
    match one {
        Action::Edit { .. } | Action::Harm { .. } | Action::Pods(_) | Action::EditPool { .. } => {
            one == other
        }
        _ => discriminant(&one) == discriminant(&other),
    }
}

fn begin(world: &World, action: Action, end: std::time::Duration) -> Option<Undo<'_>> {
    match action {
        Action::Create(special) => machines::create(world, special),
        Action::Scale { pool, replicas } => {
            machines::scale(world, usize::from(pool) % POOLS, replicas)
        }
        Action::BreakTemplate { pool } => {
            machines::break_template(world, usize::from(pool) % POOLS)
        }
        Action::Roll {
            pool,
            surge,
            unavailable,
        } => pools::roll(world, pool, surge, unavailable),
        Action::EditPool { pool, how } => pools::edit(world, pool, how),
        Action::Fallbacks { pool, types } => pools::fallbacks(world, pool, types),
        Action::Edit { machine, how } => machines::edit(world, machine, how),
        Action::Harm {
            machine,
            count,
            how,
        } => faults::harm(world, machine, count, how),
        Action::Hold(hold) => faults::hold(world, hold),
        Action::Hibernate => faults::hibernate(world),
        Action::Credentials(how) => faults::credentials(world, how),
        Action::Pods(kind) => switch(move |on| {
            let kinds = &mut world.kubelets.borrow_mut().pods;
            kinds.retain(|it| *it != kind);
            kinds.extend(on.then_some(kind));
        }),
        Action::NodesJoinLate => switch(|on| world.kubelets.borrow_mut().join_late = on),
        Action::CloudFaults { kind, percent } => switch(move |on| {
            let rates = faults::rates(kind, if on { percent } else { 0 });
            world
                .scenario
                .cloud()
                .configure(|it| it.fault_rates = rates);
        }),
        Action::CloudDown => switch(|on| world.replicas.cut_off_cloud(on)),
        Action::StockOut => switch(|on| world.scenario.simulator.set_stock_out(on)),
        Action::SoldOut(types) => switch(move |on| {
            let types = if on { types } else { Types::None };
            let scenario = &world.scenario;
            (scenario.simulator).set_sold_out(&types.on(scenario.descriptor));
        }),
        Action::ReadLag { seconds: lag } => switch(move |on| {
            let lag = seconds(if on { lag } else { 0 });
            world
                .scenario
                .cloud()
                .configure(|it| it.timing.read_lag = lag);
        }),
        Action::EmptyListings => switch(|on| world.scenario.simulator.set_lists_nothing(on)),
        Action::StuckOperations => switch(|on| world.scenario.simulator.set_operations_stick(on)),
        Action::ApiFaults { kind, percent } => faults::api_faults(world, kind, percent),
        Action::CutOff(who) => faults::cut_off(world, who),
        Action::LateWatch {
            who,
            of,
            seconds: delay,
        } => faults::late_watch(world, who, of, seconds(delay)),
        Action::RefuseWatch { of, and_list } => faults::refuse_watch(world, of, and_list),
        Action::Compact => faults::compact(world),
        Action::Restore => faults::restore(world),
        Action::Crash(who) => faults::crash(world, who, end),
        Action::Freeze(who) => faults::freeze(world, who),
        Action::Restart { who, skew } => faults::restart(world, who, skew),
    }
}

/// Asks for every Machine to go.
pub fn tear_down(world: &World) {
    for pool in 0..POOLS {
        machines::scale(world, pool, 0);
    }
    for machine in world.machines() {
        let _ = world.server.delete(&machine, None);
    }
}
