//! Reads of VMs, and changes to those that exist.

use std::sync::Arc;

use serde_json::{Value, json};

use super::id::Kind;
use super::options::has;
use super::request::{Answer, ApiCall, Reply, merged, not_found, part, require, text, tidy};
use super::state::State;
use super::{checks, create, paging, view};
use crate::sim::simulator::{Key, Store, Vm, VmState};

pub fn get(_: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let vm = store.get(&call.id.key()).filter(|vm| store.visible(vm));
    let vm = vm.ok_or_else(|| not_found(call))?;
    let is_status = call.path.len() > 8;
    let shown = match call.parameter("$expand") {
        _ if is_status => view::instance_view(vm),
        "instanceView" => with_status(&view::model(vm, &call.id), vm),
        _ => view::model(vm, &call.id),
    };
    store.note_read(vm.serial);
    Ok(Reply::new(200, &shown))
}

fn with_status(shown: &Value, vm: &Vm) -> Value {
    let status = json!({ "properties": { "instanceView": view::instance_view(vm) } });
    merged(shown, &status)
}

/// A group's VMs or the subscription's. Only the latter come with `statusOnly`, and then with no
/// tags, size or interfaces.
pub fn list(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let is_plain = call.parameter("$expand").is_empty() && call.parameter("$filter").is_empty();
    let message = "$expand and $filter are supported only for the VMs of a scale set.";
    require(is_plain, 400, "BadRequest", message)?;
    let status_only =
        call.group.is_empty() && call.parameter("statusOnly").eq_ignore_ascii_case("true");
    let within = if call.group.is_empty() {
        String::new()
    } else {
        call.id.key()
    };
    let (keys, may_read) = ([Key::Account(&call.subscription)], call.may_read(Kind::Vm));
    let rest = store.find(&keys, paging::cursor(call).parse().unwrap_or(0));
    let rest = rest.filter(|vm| vm.id.starts_with(&within));
    let (options, mut read) = (&state.options, Vec::new());
    let page = paging::page(
        options,
        call,
        rest.map(|vm| (vm.serial.to_string(), vm)),
        |vm| {
            if !may_read || !store.visible(vm) || has(&options.unlisted, &vm.zone) {
                return None;
            }
            read.push(vm.serial);
            let id = view::id_of(vm).with_upper_case_group();
            match status_only {
                // The store keeps one form of a VM, and this is the cheaper to make again.
                true => serde_json::value::to_raw_value(&with_status(&view::heading(vm, &id), vm))
                    .ok()
                    .map(Arc::from),
                false => store.show(vm, "model", || view::model(vm, &id)),
            }
        },
    );
    read.into_iter().for_each(|serial| store.note_read(serial));
    Ok(page)
}

/// Tags and lists are replaced whole.
pub fn patch(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let (old, sent) = (
        store.get(&call.id.key()).ok_or_else(|| not_found(call))?,
        call.body(),
    );
    let message = "The VM is in a failed state, and can only be deleted.";
    require(
        old.state != VmState::Failed,
        409,
        "OperationNotAllowed",
        message,
    )?;
    let is_current = ["", "*", &view::etag(old)].contains(&call.header("if-match"));
    require(
        is_current,
        412,
        "PreconditionFailed",
        "The etag is not the current one.",
    )?;
    let change = tidy(json!({ "properties": part(sent, "/properties") }));
    checks::links(&change)?;
    let mut new = old.clone();
    new.parameters = merged(&old.parameters, &change).into();
    if !part(sent, "/tags").is_null() {
        new.tags = checks::tags(sent)?;
    }
    if let Some(size) = part(sent, "/properties/hardwareProfile/vmSize").as_str() {
        new.instance_type = size.into();
    }
    create::check_change(old, &new)?;
    create::check_attachments(state, &new)?;
    create::update(state, store, call, new)
}

pub fn delete(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let Some(vm) = store.get(&call.id.key()).cloned() else {
        return Ok(Reply::empty(204));
    };
    let message = format!(
        "The scope '{}' cannot perform delete operation because it is locked.",
        call.id
    );
    require(!vm.protected, 409, "ScopeLocked", &message)?;
    if matches!(vm.state, VmState::Pending | VmState::Starting) {
        state.operations.preempt(&vm.id);
    }
    store.delete(&vm.id);
    let (location, lasts) = (&vm.region, store.timing().delete);
    state.accept(call, location, lasts)
}

pub fn deallocate(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let vm = store
        .get(&call.id.key())
        .ok_or_else(|| not_found(call))?
        .clone();
    let has_host = matches!(
        vm.state,
        VmState::Running | VmState::Stopping | VmState::Stopped
    );
    let message = "Operation 'deallocate' is not allowed on the VM in its present state.";
    require(has_host, 409, "OperationNotAllowed", message)?;
    if vm.state == VmState::Running {
        store.stop(&vm.id);
    }
    let (location, lasts) = (&vm.region, store.timing().stop);
    state.accept(call, location, lasts)
}

/// Takes a spot VM back, as its eviction policy says.
pub fn evict(store: &mut Store, id: &str) -> bool {
    let policy = |vm: &Vm| text(&vm.parameters, "/properties/evictionPolicy") == "Deallocate";
    match store.get(id).is_some_and(policy) {
        true => store.stop(id),
        false => store.delete(id),
    }
}
