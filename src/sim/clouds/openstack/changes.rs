//! Nova's changes to a server that exists.

use serde_json::{Value, json};

use super::defaults::{is_bare, metadata, tag_key, tags};
use super::request::{Answer, ApiCall, empty, fault, reply, require, texts};
use super::servers::named;
use super::state::{Server, State, Timer};
use super::{schema, show};
use crate::sim::objects::{part, text};
use crate::sim::simulator::{Refusal, Store, Vm, VmState};

type Checked = Result<(), Refusal>;

/// In which tags and metadata can be changed.
const SETTLED: &[&str] = &["active", "paused", "suspended", "stopped"];

fn check_lock(vm: &Vm) -> Checked {
    require(!vm.protected, || {
        fault(409, format!("Instance {} is locked", vm.id))
    })
}

fn conflict(action: &str, vm: &Vm, attribute: &str, value: &str) -> Refusal {
    let id = &vm.id;
    fault(
        409,
        format!("Cannot '{action}' instance {id} while it is in {attribute} {value}"),
    )
}

fn check_state(action: &str, (vm, server): (&Vm, &Server), allowed: &[&str]) -> Checked {
    let state = show::vm_state(show::status(vm, server));
    require(allowed.contains(&&*state), || {
        conflict(action, vm, "vm_state", &state)
    })
}

fn check_idle(action: &str, (vm, server): (&Vm, &Server), allowed: &[&str]) -> Checked {
    check_lock(vm)?;
    check_state(action, (vm, server), allowed)?;
    show::task(vm, server).map_or(Ok(()), |task| Err(conflict(action, vm, "task_state", task)))
}

pub fn delete(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let (vm, server) = named(state, store, call)?;
    check_lock(vm)?;
    let may_return = server.launched.is_some() && vm.state != VmState::Deleting;
    match state.options.soft_delete.filter(|_| may_return) {
        Some(kept) => {
            let mark = |it: &mut Server| it.status = Some("SOFT_DELETED");
            state.servers.entry(call.id().into()).and_modify(mark);
            state.start_timer(kept, Timer::ServerReclaimed, call.id());
            store.set_state(call.id(), VmState::Stopped)
        }
        None => store.delete(call.id()),
    };
    empty(204)
}

/// The name of the call that the body of a POST to `action` makes.
pub fn action_name(body: &Value) -> &'static str {
    match asked(body) {
        "os-stop" => "servers.stop",
        "forceDelete" => "servers.forceDelete",
        _ => "servers.action",
    }
}

fn asked(body: &Value) -> &str {
    let key = body.as_object().and_then(|all| all.keys().next());
    key.map_or("", String::as_str)
}

pub fn act(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let ((vm, server), id) = (named(state, store, call)?, call.id());
    match asked(call.body()) {
        "os-stop" => {
            require(server.is_bound, || {
                fault(409, format!("Instance {id} is not ready"))
            })?;
            check_idle("stop", (vm, server), &["active", "error"])?;
            store.stop(id)
        }
        "os-start" => {
            check_idle("start", (vm, server), &["stopped"])?;
            store.set_state(id, VmState::Running)
        }
        "forceDelete" => {
            check_lock(vm)?;
            store.delete(id)
        }
        verb @ ("lock" | "unlock") => store.edit(id, |vm| vm.protected = verb == "lock"),
        other => return Err(fault(400, format!("There is no such action: {other}"))),
    };
    empty(202)
}

/// A lock does not hold these up.
fn taggable<'a>(state: &'a State, store: &'a Store, call: &ApiCall) -> Result<&'a Vm, Refusal> {
    require(call.version >= 26, || {
        fault(404, "The resource could not be found.")
    })?;
    let (vm, server) = named(state, store, call)?;
    check_state("update tag", (vm, server), SETTLED).map(|()| vm)
}

pub fn replace_tags(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    schema::tags(part(call.body(), "/tags"))?;
    taggable(state, store, call)?;
    store.edit(call.id(), |vm| {
        vm.tags.retain(|key, _| !is_bare(key));
        let keys = texts(call.body(), "/tags").map(tag_key);
        vm.tags.extend(keys.map(|key| (key, String::new())));
    });
    reply(200, call.body().clone())
}

pub fn add_tag(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let (mut all, tag) = (tags(taggable(state, store, call)?), call.last_id());
    if all.contains(&tag) {
        return empty(204);
    }
    all.push(tag);
    schema::tags(&all.into())?;
    store.edit(call.id(), |vm| {
        drop(vm.tags.insert(tag_key(tag), String::new()))
    });
    empty(201)
}

pub fn remove_tag(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let (id, tag) = (call.id(), call.last_id());
    require(tags(taggable(state, store, call)?).contains(&tag), || {
        fault(404, format!("Instance {id} has no tag '{tag}'"))
    })?;
    store.edit(id, |vm| drop(vm.tags.remove(&tag_key(tag))));
    empty(204)
}

pub fn merge_metadata(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let all = write_metadata(state, store, call, part(call.body(), "/metadata"), true)?;
    reply(200, json!({ "metadata": all }))
}

pub fn replace_metadata(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let all = write_metadata(state, store, call, part(call.body(), "/metadata"), false)?;
    reply(200, json!({ "metadata": all }))
}

pub fn set_metadata_item(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let item = part(call.body(), "/meta");
    schema::only("meta", item, &[call.last_id()])?;
    write_metadata(state, store, call, item, true)?;
    reply(200, call.body().clone())
}

pub fn remove_metadata_item(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let ((vm, server), key) = (named(state, store, call)?, call.last_id());
    require(metadata(vm).contains_key(key), || {
        fault(404, "Metadata item was not found")
    })?;
    check_idle("delete metadata", (vm, server), SETTLED)?;
    store.edit(call.id(), |vm| drop(vm.tags.remove(key)));
    empty(204)
}

/// Returns all that the server then has.
fn write_metadata(
    state: &State,
    store: &mut Store,
    call: &ApiCall,
    given: &Value,
    keeps_others: bool,
) -> Result<Value, Refusal> {
    schema::metadata(given)?;
    let (vm, server) = named(state, store, call)?;
    check_idle("update metadata", (vm, server), SETTLED)?;
    let mut changed = vm.clone();
    changed.tags.retain(|key, _| keeps_others || is_bare(key));
    let given = given.as_object().into_iter().flatten();
    (changed.tags).extend(given.map(|(key, value)| (key.clone(), text(value, "").into())));
    schema::metadata_count(metadata(&changed).len())?;
    let all = json!(metadata(&changed));
    store.edit(call.id(), |vm| *vm = changed);
    Ok(all)
}
