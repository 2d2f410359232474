//! Shows on a MachineSet what is wrong with its fallback types, or what the cloud has against them.

use std::rc::Rc;

use super::reconcile_loop::{Action, Controller, Failure, Target};
use super::snapshot::Snapshot;
use super::template_lookup::{driven, scope_of};
use crate::api::fallback::{Fallbacks, Sizes};
use crate::api::openshift::machine_set::{MachineSet, Pruned, SOURCE};
use crate::controllers::instance_types::measure;
use crate::model::{Controllers, Write};

pub struct FallbackTypes;

#[derive(Default)]
pub struct State {
    measured: Option<(Fallbacks, Sizes)>,
    pruned: Pruned,
}

impl Controller for FallbackTypes {
    type Object = MachineSet;
    type State = State;
    const FAILURE: (&'static str, &'static str) = (SOURCE, "FallbackTypes");
    const IS_ON: fn(Controllers) -> bool = |jobs| jobs.machine;

    fn reconcile(&mut self, target: Rc<Target<Self>>, at: &Snapshot, may_work: bool) -> Action {
        let (set, state) = (&target.object, target.state.borrow());
        if driven(set, at).is_none() {
            return Action::default();
        }
        let show = |verdict| Action::write(set.fallbacks_write(verdict, &state.pruned, at.now));
        let list = match (set.fallbacks(), &state.measured) {
            (None, _) => return show(None),
            (Some(Err(fault)), _) => return show(Some(Err(fault))),
            (Some(Ok(list)), Some((asked, sizes))) if list == *asked => {
                return show(Some(Ok(list.warnings(set.promised(), sizes))));
            }
            (Some(Ok(list)), _) => list,
        };
        let (Some(scope), true) = (scope_of(set, at), may_work) else {
            return Action::requeue(at.now + at.engine.context.policy.timeouts.poll);
        };
        let target = target.clone();
        Action::work(async move {
            let sizes = measure(
                &target.engine.clouds,
                &scope,
                &list,
                &target.object.meta.key,
            )
            .await;
            let sizes = sizes.map_err(|it| Failure::new("cannot check the fallback types", it))?;
            target.state.borrow_mut().measured = Some((list, sizes));
            Ok(())
        })
    }

    fn stored(state: &mut State, write: &Write, set: &MachineSet) {
        state.pruned.note(write, set);
    }
}
