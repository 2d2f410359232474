//! Shadow mode's comparison of each VM with the create that drover would send for it.

use std::rc::Rc;
use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio::time::sleep;

use crate::api::Observed;
use crate::api::inspect::{Identity, Inspect};
use crate::engine::{Engine, View};
use crate::k8s::{Difference, Shadow};
use crate::model::{Few, Lookup, LookupKind, Object, Outcome, Request, Time, drift};

/// They share one sweep and the look-ups of their specs, so this only bounds memory.
const AT_ONCE: usize = 256;

pub async fn compare<F: Inspect>(engine: Rc<Engine<F>>, shadow: Arc<Shadow>) {
    let (context, timeouts) = (&engine.context, &engine.context.policy.timeouts);
    let mut due = Time::EPOCH;
    loop {
        let is_settled = engine.machines.is_synced() && context.metrics.unchecked.get() == 0;
        if is_settled && due <= context.now() {
            let all = Vec::from_iter(engine.machines.objects().values().cloned());
            let each = async |it: Arc<F::Machine>| _ = compare_one(&engine, &it, &shadow).await;
            stream::iter(all).for_each_concurrent(AT_ONCE, each).await;
            due = context.now() + timeouts.refresh_period;
        }
        let count = shadow.count().try_into().unwrap_or(i64::MAX);
        context.metrics.shadow_differences.set(count);
        sleep(timeouts.poll).await;
    }
}

/// `None` if there is no VM or no spec to compare, which the Machine's own actor reports.
async fn compare_one<F: Inspect>(
    engine: &Engine<F>,
    machine: &F::Machine,
    shadow: &Shadow,
) -> Option<()> {
    let (meta, active) = (machine.meta(), engine.context.active());
    let (_, id) = F::stored_id(machine).filter(|_| active.covers(F::labels(machine)))?;
    let at = Observed {
        machine,
        confirmed: false,
        lister: &View::new(engine, meta),
        policy: &active.policy,
        now: engine.context.now(),
    };
    let (Identity { scope, owner, .. }, spec) = (F::identity(&at).ok()?, F::launch(&at)?);
    let ask = |request| engine.clouds.request(scope.clone(), request, &meta.key);
    let lookup = Lookup {
        owner: owner.clone(),
        ids: Few::from_iter([id.clone()]),
        way: LookupKind::Sweep(Time::EPOCH),
    };
    let Ok(Outcome::Seen(seen)) = ask(Request::Exists(lookup)).await else {
        return None;
    };
    let instance = seen.instances.iter().find(|each| each.id == id)?;
    let lines = match ask(Request::Check(spec)).await {
        Ok(Outcome::Resolved(spec)) => drift(&spec, &owner, instance),
        Ok(_) => return None,
        Err(error) => vec![format!("its spec cannot be checked: {error}")],
    };
    for detail in lines {
        shadow.found(Difference {
            object: format!("{} {}", F::Machine::RESOURCE.plural, meta.key),
            action: "create differently".into(),
            detail,
        });
    }
    Some(())
}
