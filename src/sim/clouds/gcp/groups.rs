//! Instance groups, target pools and backend services. One member that is already so fails a
//! whole change, and a change shows only when its operation ends. These are the stricter of the
//! behaviours that Google leaves open.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::fields::{select, tidy};
use super::insert::check_name;
use super::instances::status;
use super::request::{
    Answer, ApiCall, already_exists, fingerprint, invalid, items, last, link, not_found,
    stale_fingerprint, text, unlink,
};
use super::state::State;
use crate::sim::simulator::{Refusal, Store, VmState};

pub fn insert(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let name = text(call.body(), "/name");
    check_name("resource.name", name)?;
    let path = format!("{}/{name}", call.resource);
    if state.groups.contains_key(&path) {
        return Err(already_exists(&path));
    }
    state.groups.insert(path.clone(), BTreeSet::new());
    accept(state, call, &path)
}

pub fn get(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let size = members(state, call)?.iter().filter_map(|id| store.get(id));
    let (path, size) = (&call.resource, size.count());
    Ok(json!({"name": last(path), "selfLink": link(path), "size": size}))
}

pub fn get_pool(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let links = Value::from_iter(members(state, call)?.iter().map(|id| link(id)));
    let path = &call.resource;
    Ok(tidy(
        json!({"name": last(path), "selfLink": link(path), "instances": links}),
    ))
}

pub fn list(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let only_running = text(call.body(), "/instanceState") == "RUNNING";
    let ids = members(state, call)?.iter();
    let rest = ids
        .filter(|id| id.as_str() > call.parameter("pageToken"))
        .filter_map(|id| Some((id.clone(), store.get(id)?)))
        .filter(|(_, vm)| !only_running || vm.state == VmState::Running);
    state.page(call, rest, |vm, mask| {
        select(
            json!({"instance": link(&vm.id), "status": status(vm)}),
            mask,
        )
    })
}

pub fn add(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let held = members(state, call)?;
    for id in named(call) {
        let vm = store.get(id).ok_or_else(|| not_found(id))?;
        if vm.region != call.region || !(call.zone.is_empty() || vm.zone == call.zone) {
            return Err(invalid("resource.instances", id));
        }
        if held.contains(id) {
            let message = format!("'{id}' is already a member of '{}'", call.resource);
            return Err(Refusal::new(400, "memberAlreadyExists", message));
        }
    }
    let ids = Vec::from_iter(named(call).map(String::from));
    accept_change(state, call, |state, path| {
        state.groups.entry(path).or_default().extend(ids)
    })
}

pub fn remove(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let held = members(state, call)?;
    if let Some(id) = named(call).find(|id| !held.contains(*id)) {
        let message = format!("'{id}' is not a member of '{}'", call.resource);
        return Err(Refusal::new(400, "memberNotFound", message));
    }
    let ids = Vec::from_iter(named(call).map(String::from));
    accept_change(state, call, move |state, path| {
        let held = state.groups.entry(path).or_default();
        held.retain(|member| !ids.contains(member));
    })
}

pub fn get_service(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let path = &call.resource;
    let backends = state.backends.get(path).ok_or_else(|| not_found(path))?;
    let fingerprint = fingerprint(backends);
    Ok(tidy(
        json!({"name": last(path), "backends": backends, "fingerprint": fingerprint}),
    ))
}

pub fn patch_service(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let path = &call.resource;
    let backends = state.backends.get(path).ok_or_else(|| not_found(path))?;
    if state.operations.is_busy_with(path) {
        let message = format!("The resource '{path}' is not ready");
        return Err(Refusal::new(400, "resourceNotReady", message));
    }
    if text(call.body(), "/fingerprint") != fingerprint(backends) {
        return Err(stale_fingerprint());
    }
    let sent = items(call.body(), "/backends");
    let mut groups = sent.iter().map(|backend| unlink(text(backend, "/group")));
    if let Some(missing) = groups.find(|group| !state.groups.contains_key(*group)) {
        return Err(not_found(missing));
    }
    let sent = sent.to_vec();
    accept_change(state, call, |state, path| {
        drop(state.backends.insert(path, sent))
    })
}

fn members<'a>(state: &'a State, call: &ApiCall) -> Result<&'a BTreeSet<String>, Refusal> {
    let members = state.groups.get(&call.resource);
    members.ok_or_else(|| not_found(&call.resource))
}

fn named(call: &ApiCall) -> impl Iterator<Item = &str> {
    let references = items(call.body(), "/instances").iter();
    references.map(|reference| unlink(text(reference, "/instance")))
}

fn accept(state: &mut State, call: &ApiCall, target: &str) -> Answer {
    let lasts = state.options.operation_time;
    state.operations.begin(call, target, lasts, None)
}

fn accept_change(
    state: &mut State,
    call: &ApiCall,
    change: impl FnOnce(&mut State, String) + Send + 'static,
) -> Answer {
    let (due, path) = (
        Instant::now() + state.options.operation_time,
        call.resource.clone(),
    );
    state
        .pending
        .push((due, Box::new(move |state| change(state, path))));
    accept(state, call, &call.resource)
}
