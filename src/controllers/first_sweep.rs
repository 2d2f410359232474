//! Begins the first sweep of a large fleet while its Machines are still being listed. Each takes
//! long, and neither needs the other to be complete.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::api::Observed;
use crate::api::inspect::Inspect;
use crate::engine::{Engine, View};
use crate::model::{HashSet, Object, Request, Scope, Shared, Time};

/// Fewer Machines than this are soon listed.
const LARGE: usize = 500;
/// A scope that a sample misses has few VMs, or shows in the next.
const SAMPLE: usize = 20;
const BETWEEN_SAMPLES: Duration = Duration::from_millis(100);

pub async fn begin<F: Inspect>(engine: Rc<Engine<F>>) {
    let (context, mut begun) = (&engine.context, HashSet::default());
    let mut skipped = 0;
    while !engine.machines.is_synced() {
        for machine in sample(&engine, &mut skipped) {
            F::cloud(&machine).inspect(|cloud| context.use_cloud(*cloud));
            if let Some(scope) = scope_of(&engine, &machine)
                && begun.insert(scope.clone())
            {
                // No VM has no marks, so this only waits for a sweep.
                let nothing = Request::Census(Shared::default(), Time::EPOCH);
                drop(engine.clouds.request(scope, nothing, &machine.meta().key));
            }
        }
        sleep(BETWEEN_SAMPLES).await;
    }
}

/// Others each time.
fn sample<F: Inspect>(engine: &Engine<F>, skipped: &mut usize) -> Vec<Arc<F::Machine>> {
    let listed = engine.machines.objects();
    *skipped = (*skipped + SAMPLE) % LARGE;
    let sample = listed.values().skip(*skipped).take(SAMPLE);
    sample
        .filter(|_| listed.values().len() >= LARGE)
        .cloned()
        .collect()
}

/// Where its VM is, if this process is going to check that.
fn scope_of<F: Inspect>(engine: &Engine<F>, machine: &F::Machine) -> Option<Scope> {
    let context = &engine.context;
    let is_ours = context.gate.is_open() && context.active().act_on.matches(F::labels(machine));
    F::stored_id(machine).filter(|_| is_ours)?;
    let at = Observed {
        machine,
        confirmed: false,
        lister: &View::new(engine, machine.meta()),
        policy: &context.policy,
        now: context.now(),
    };
    F::subject(&at).ok()?.scope.ok()
}
