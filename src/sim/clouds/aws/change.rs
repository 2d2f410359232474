//! The actions that change instances, their volumes and their interfaces.

use super::describe::{Terminated, interface_count, set, show_state, volumes, whole_of};
use super::request::{Answer, Context, refuse};
use super::xml::{items, text};
use crate::sim::simulator::{Refusal, Store, Vm};

const MAX_IDS: usize = 1000;

fn ids<'a>(context: &Context<'a>, name: &str) -> Result<Vec<&'a str>, Refusal> {
    context.form.require(&format!("{name}.1"))?;
    match context.form.list(name, "") {
        ids if ids.len() > MAX_IDS => refuse("InvalidParameterValue", "A call takes 1000 IDs."),
        ids => Ok(ids),
    }
}

/// One unknown ID stops all, and a protected instance those in its zone.
pub fn terminate_instances(
    context: &Context,
    store: &mut Store,
    has_ended: impl Fn(&str) -> bool,
) -> Answer {
    let ids = ids(context, "InstanceId")?;
    if let Some(id) = ids
        .iter()
        .find(|id| context.instance(store, id).is_none() && !has_ended(id))
    {
        return refuse(
            "InvalidInstanceID.NotFound",
            format!("The instance ID '{id}' does not exist"),
        );
    }
    let vms = Vec::from_iter(ids.iter().filter_map(|id| store.get(id)).cloned());
    let protected = Vec::from_iter(vms.iter().filter(|vm| vm.protected));
    let mut changes = Vec::new();
    for vm in vms
        .iter()
        .filter(|vm| protected.iter().all(|it| it.zone != vm.zone))
    {
        store.delete(&vm.id);
        let current = store
            .get(&vm.id)
            .map(|it| show_state("currentState", it, false));
        changes.push(
            [
                text("instanceId", &vm.id),
                current.unwrap_or_default(),
                show_state("previousState", vm, false),
            ]
            .concat(),
        );
    }
    match protected.first() {
        Some(vm) => refuse(
            "OperationNotPermitted",
            format!(
                "The instance '{}' may not be terminated. Modify its 'disableApiTermination' instance attribute and try again.",
                vm.id
            ),
        ),
        None => Ok(items("instancesSet", changes)),
    }
}

/// Of a volume's tags only `Name` is kept, as its instance's parameter `<volume>.Name`.
pub fn create_tags(context: &Context, store: &mut Store, terminated: &Terminated) -> Answer {
    let (ids, tags) = (ids(context, "ResourceId")?, context.form.tags("Tag")?);
    let mut targets = Vec::new();
    for id in ids.into_iter().filter(|id| terminated.get(id).is_none()) {
        let whole = whole_of(id).filter(|_| id.starts_with("vol-"));
        let vm = context.instance(store, whole.as_ref().map_or(id, |it| &it.0));
        match (vm, whole) {
            (Some(vm), None)
                if vm.tags.len() + tags.keys().filter(|it| !vm.tags.contains_key(*it)).count()
                    > 50 =>
            {
                return refuse("TagLimitExceeded", "A resource takes 50 tags.");
            }
            (Some(vm), None) => targets.push((vm.id.clone(), None)),
            (Some(vm), Some(_)) if volumes(vm).iter().any(|it| it.1 == id) => {
                targets.push((vm.id.clone(), Some(id)))
            }
            (_, Some(_)) => {
                return refuse(
                    "InvalidVolume.NotFound",
                    format!("The volume '{id}' does not exist."),
                );
            }
            (None, None) => {
                return refuse(
                    "InvalidInstanceID.NotFound",
                    format!("The instance ID '{id}' does not exist"),
                );
            }
        }
    }
    for (id, volume) in targets {
        store.edit(&id, |vm| match (volume, tags.get("Name")) {
            (Some(volume), Some(name)) => set(vm, &format!("{volume}.Name"), name),
            (Some(_), None) => {}
            (None, name) => {
                vm.name = name.unwrap_or(&vm.name).clone();
                vm.tags.extend(tags.clone());
            }
        });
    }
    Ok(text("return", true))
}

/// The instance of the interface that the call names, and the start of that interface's parameters.
fn interface<'s>(context: &Context, store: &'s Store) -> Result<(&'s Vm, String), Refusal> {
    let id = context.form.require("NetworkInterfaceId")?;
    let found = whole_of(id).and_then(|(vm, n)| Some((context.instance(store, &vm)?, n)));
    match found.filter(|(vm, n)| id.starts_with("eni-") && *n <= interface_count(vm)) {
        Some((vm, n)) => Ok((vm, format!("NetworkInterface.{n}."))),
        None => refuse(
            "InvalidNetworkInterfaceID.NotFound",
            format!("The networkInterface ID '{id}' does not exist"),
        ),
    }
}

pub fn modify_interface(context: &Context, store: &mut Store) -> Answer {
    let ((vm, stem), value) = (
        interface(context, store)?,
        context.form.require("SourceDestCheck.Value")?,
    );
    if vm
        .parameter(&format!("{stem}InterfaceType"))
        .is_some_and(|it| it.starts_with("efa"))
    {
        return refuse(
            "InvalidParameterCombination",
            "An EFA interface has no such attribute.",
        );
    }
    let id = vm.id.clone();
    store.edit(&id, |vm| set(vm, &format!("{stem}SourceDestCheck"), value));
    Ok(text("return", true))
}

/// Each call adds prefixes to those that there are.
pub fn assign_ipv6(context: &Context, store: &mut Store) -> Answer {
    let ((vm, stem), more) = (
        interface(context, store)?,
        context.form.number("Ipv6PrefixCount")?,
    );
    let (id, name) = (vm.id.clone(), format!("{stem}Ipv6PrefixCount"));
    let count = vm
        .parameter(&name)
        .and_then(|it| it.parse().ok())
        .unwrap_or(0_usize);
    store.edit(&id, |vm| {
        set(vm, &name, count.saturating_add(more.unwrap_or(0)).min(100))
    });
    Ok(text(
        "networkInterfaceId",
        context.form.require("NetworkInterfaceId")?,
    ))
}
