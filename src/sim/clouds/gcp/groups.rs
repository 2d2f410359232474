//! Instance groups, target pools and backend services. One member that is already so fails a
//! whole change, which is the stricter of the behaviours that Google leaves open.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::fields::tidy;
use super::insert::check_name;
use super::instances::status;
use super::route::{
    Answer, Asked, already_exists, fingerprint, invalid, items, last, link, not_found,
    stale_fingerprint, text, unlink,
};
use super::service::State;
use crate::sim::cloud::{Refusal, Store, VmState};

pub fn insert(state: &mut State, _: &mut Store, asked: &Asked) -> Answer {
    let name = text(asked.body(), "/name");
    check_name("resource.name", name)?;
    let path = format!("{}/{name}", asked.resource);
    if state.groups.contains_key(&path) {
        return Err(already_exists(&path));
    }
    state.groups.insert(path.clone(), BTreeSet::new());
    accept(state, asked, &path)
}

pub fn get(state: &mut State, store: &mut Store, asked: &Asked) -> Answer {
    let size = members(state, asked)?.iter().filter_map(|id| store.get(id));
    let (path, size) = (&asked.resource, size.count());
    Ok(json!({"name": last(path), "selfLink": link(path), "size": size}))
}

pub fn get_pool(state: &mut State, _: &mut Store, asked: &Asked) -> Answer {
    let links = Value::from_iter(members(state, asked)?.iter().map(|id| link(id)));
    let path = &asked.resource;
    Ok(tidy(
        json!({"name": last(path), "selfLink": link(path), "instances": links}),
    ))
}

pub fn list(state: &mut State, store: &mut Store, asked: &Asked) -> Answer {
    let only_running = text(asked.body(), "/instanceState") == "RUNNING";
    let ids = members(state, asked)?.iter();
    let rest = ids
        .filter(|id| id.as_str() > asked.parameter("pageToken"))
        .filter_map(|id| Some((id.clone(), store.get(id)?)))
        .filter(|(_, vm)| !only_running || vm.state == VmState::Running);
    state.page(
        asked,
        rest,
        |vm| json!({"instance": link(&vm.id), "status": status(vm)}),
    )
}

pub fn add(state: &mut State, store: &mut Store, asked: &Asked) -> Answer {
    let held = members(state, asked)?;
    for id in named(asked) {
        let vm = store.get(id).ok_or_else(|| not_found(id))?;
        if vm.region != asked.region || !(asked.zone.is_empty() || vm.zone == asked.zone) {
            return Err(invalid("resource.instances", id));
        }
        if held.contains(id) {
            let message = format!("'{id}' is already a member of '{}'", asked.resource);
            return Err(Refusal::new(400, "memberAlreadyExists", message));
        }
    }
    let held = state.groups.entry(asked.resource.clone()).or_default();
    held.extend(named(asked).map(String::from));
    accept(state, asked, &asked.resource)
}

pub fn remove(state: &mut State, _: &mut Store, asked: &Asked) -> Answer {
    let held = members(state, asked)?;
    if let Some(id) = named(asked).find(|id| !held.contains(*id)) {
        let message = format!("'{id}' is not a member of '{}'", asked.resource);
        return Err(Refusal::new(400, "memberNotFound", message));
    }
    let held = state.groups.entry(asked.resource.clone()).or_default();
    held.retain(|member| !named(asked).any(|id| id == member));
    accept(state, asked, &asked.resource)
}

pub fn get_service(state: &mut State, _: &mut Store, asked: &Asked) -> Answer {
    let path = &asked.resource;
    let backends = state.backends.get(path).ok_or_else(|| not_found(path))?;
    let fingerprint = fingerprint(backends);
    Ok(tidy(
        json!({"name": last(path), "backends": backends, "fingerprint": fingerprint}),
    ))
}

pub fn patch_service(state: &mut State, _: &mut Store, asked: &Asked) -> Answer {
    let path = &asked.resource;
    let backends = state
        .backends
        .get_mut(path)
        .ok_or_else(|| not_found(path))?;
    if text(asked.body(), "/fingerprint") != fingerprint(backends) {
        return Err(stale_fingerprint());
    }
    let sent = items(asked.body(), "/backends");
    let mut groups = sent.iter().map(|backend| unlink(text(backend, "/group")));
    if let Some(missing) = groups.find(|group| !state.groups.contains_key(*group)) {
        return Err(not_found(missing));
    }
    *backends = sent.to_vec();
    accept(state, asked, path)
}

fn members<'a>(state: &'a State, asked: &Asked) -> Result<&'a BTreeSet<String>, Refusal> {
    let members = state.groups.get(&asked.resource);
    members.ok_or_else(|| not_found(&asked.resource))
}

fn named(asked: &Asked) -> impl Iterator<Item = &str> {
    let references = items(asked.body(), "/instances").iter();
    references.map(|reference| unlink(text(reference, "/instance")))
}

fn accept(state: &mut State, asked: &Asked, target: &str) -> Answer {
    let lasts = state.options.operation_time;
    state.operations.begin(asked, target, lasts, None)
}
