//! Begins the first sweep of a large fleet while its Machines are still being listed. Each takes
//! long, and neither needs the other to be complete.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::api::Observed;
use crate::api::inspect::Inspect;
use crate::engine::{Engine, Receipt, View};
use crate::k8s::Change;
use crate::model::{HashSet, Object, Request, Scope, Shared, Time};

/// Fewer Machines than this are soon listed.
const LARGE: usize = 500;
/// A scope that a sample misses has few VMs, or shows in the next.
const SAMPLE: usize = 20;
const FAILED_LISTINGS: u32 = 3;
const BETWEEN_SAMPLES: Duration = Duration::from_millis(100);

pub async fn begin<F: Inspect>(engine: Rc<Engine<F>>) {
    let (context, mut begun) = (&engine.context, HashSet::default());
    let (mut skipped, mut receipts, failures) = (0, Vec::new(), Rc::new(Cell::new(0_u32)));
    let failed = failures.clone();
    engine.machines.listen(move |change| {
        failed.update(|so_far| so_far.saturating_add(matches!(change, Change::Failing).into()));
    });
    while !engine.machines.is_synced() {
        // A replica that cannot list must not keep the Lease from one that can.
        if failures.get() >= FAILED_LISTINGS {
            receipts.iter().for_each(Receipt::revoke);
            return context.clouds_in_use.send_modify(|it| it.clouds.clear());
        }
        for machine in sample(&engine, &mut skipped) {
            F::cloud(&machine).inspect(|cloud| context.use_cloud(*cloud));
            if let Some(scope) = scope_of(&engine, &machine)
                && begun.insert(scope.clone())
            {
                // No VM has no marks, so this only waits for a sweep.
                let nothing = Request::Census(Shared::default(), Time::EPOCH);
                receipts.push(
                    engine
                        .clouds
                        .request_revocably(scope, nothing, &machine.meta().key)
                        .0,
                );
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
