//! The actions that change a batch of instances: stop, delete and tag.

use serde_json::json;

use super::context::Context;
use super::describe::status;
use super::parameters::{Answer, MAX_TAGS, invalid, missing, not_found, too_many_tags};
use crate::sim::simulator::{Refusal, Store, Vm, VmState};

const DRY_RUN_PASSED: &str = "DRYRUN.SUCCESS";

pub fn stop_instances(context: &Context, store: &mut Store) -> Answer {
    let check = |store: &Store, id| match context.instance(store, id) {
        None => Err(not_found("InstanceId", id)),
        Some(vm) if vm.state == VmState::Running => Ok(()),
        Some(vm) => Err(wrong_status("IncorrectInstanceStatus", vm)),
    };
    let ids = context.parameters.batch("InstanceId", 100)?;
    if context.parameters.get("BatchOptimization") != Some("SuccessFirst") {
        ids.iter().try_for_each(|id| check(store, id))?;
    }
    context.stop_if_dry_run(DRY_RUN_PASSED)?;
    let stop = |id| match check(store, id) {
        Ok(()) => {
            store.stop(id);
            json!({
                "InstanceId": id, "Code": "200", "Message": "success",
                "PreviousStatus": "Running", "CurrentStatus": "Stopping",
            })
        }
        Err(refusal) => json!({"InstanceId": id, "Code": refusal.code, "Message": refusal.message}),
    };
    let results: Vec<_> = ids.into_iter().map(stop).collect();
    Ok(json!({"InstanceResponses": {"InstanceResponse": results}}))
}

pub fn delete_instances(context: &Context, store: &mut Store) -> Answer {
    let check = |vm: &Vm| match vm.state {
        _ if vm.protected => {
            let message = format!("The instance {} has deletion protection.", vm.id);
            Err(Refusal::new(
                403,
                "InvalidOperation.DeletionProtection",
                message,
            ))
        }
        VmState::Stopped => Ok(()),
        VmState::Running if context.parameters.flag("Force") => Ok(()),
        VmState::Pending | VmState::Starting => {
            Err(wrong_status("IncorrectInstanceStatus.Initializing", vm))
        }
        _ => Err(wrong_status("IncorrectInstanceStatus", vm)),
    };
    in_batch(context, store, ("InstanceId", 100), check, Store::delete)
}

pub fn tag_resources(context: &Context, store: &mut Store) -> Answer {
    if context.parameters.require("ResourceType")? != "instance" {
        return Err(invalid("ResourceType", "must be instance"));
    }
    let tags = context.parameters.tags()?;
    if tags.is_empty() {
        return Err(missing("Tag"));
    }
    let check = |vm: &Vm| {
        let added = tags
            .keys()
            .filter(|key| !vm.tags.contains_key(*key))
            .count();
        if vm.tags.len() + added > MAX_TAGS {
            Err(too_many_tags())
        } else {
            Ok(())
        }
    };
    let tag = |store: &mut Store, id: &str| store.edit(id, |vm| vm.tags.extend(tags.clone()));
    in_batch(context, store, ("ResourceId", 50), check, tag)
}

/// A batch with no result per member: its first bad member fails the call.
fn in_batch(
    context: &Context,
    store: &mut Store,
    (list, most): (&str, usize),
    check: impl Fn(&Vm) -> Result<(), Refusal>,
    apply: impl Fn(&mut Store, &str) -> bool,
) -> Answer {
    let (mut good, mut failure) = (Vec::new(), None);
    for id in context.parameters.batch(list, most)? {
        match context
            .instance(store, id)
            .ok_or_else(|| not_found(list, id))
            .and_then(&check)
        {
            Ok(()) => good.push(id),
            Err(refusal) => failure = failure.or(Some(refusal)),
        }
    }
    if !context.parameters.flag("DryRun") && (failure.is_none() || context.options.partial_batches)
    {
        for id in good {
            apply(store, id);
        }
    }
    failure.map_or_else(|| context.stop_if_dry_run(DRY_RUN_PASSED), Err)?;
    Ok(json!({}))
}

fn wrong_status(code: &str, vm: &Vm) -> Refusal {
    Refusal::new(
        403,
        code,
        format!("The instance {} is {}.", vm.id, status(vm)),
    )
}
