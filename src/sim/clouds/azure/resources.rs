//! The methods of interfaces, public addresses, disks and availability sets.

use std::ops::Bound;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::id::{Id, Kind};
use super::operations::Course;
use super::request::{Answer, ApiCall, Reply, busy, merged, not_found, part, require, text, valid};
use super::resource::{Provisioning, Resource};
use super::state::State;
use super::{catalog, checks, create, network, paging, view};
use crate::sim::simulator::descriptor::CLUSTER;
use crate::sim::simulator::{Refusal, Store};

pub fn get(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let resource = state
        .inventory
        .get(&call.id)
        .ok_or_else(|| not_found(call))?;
    Ok(Reply::new(200, &show(store, resource)))
}

pub fn show(store: &Store, resource: &Resource) -> Value {
    if resource.id.kind != Kind::AvailabilitySet {
        return resource.show();
    }
    let vms =
        Value::from_iter(members(store, &resource.id).map(|it| json!({ "id": it.to_string() })));
    merged(
        &resource.show(),
        &json!({ "properties": { "virtualMachines": vms } }),
    )
}

fn members<'a>(store: &'a Store, set: &Id) -> impl Iterator<Item = Id> + use<'a> {
    let (key, field) = (set.key(), "/properties/availabilitySet/id");
    let vms = store
        .iter()
        .filter(move |vm| text(&vm.parameters, field).eq_ignore_ascii_case(&key));
    vms.map(|vm| view::id_of(vm).with_upper_case_group())
}

/// A new resource is missing for the read lag.
pub fn list(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let within = match call.group.as_str() {
        "" => format!("/subscriptions/{}/", call.subscription),
        _ => call.id.key(),
    };
    let after = Bound::Excluded(paging::cursor(call).max(&within));
    let rest = state
        .inventory
        .all
        .range::<str, _>((after, Bound::Unbounded));
    let rest = rest.take_while(|(key, _)| key.starts_with(&within));
    let rest = rest
        .filter(|(_, it)| it.id.kind == call.id.kind)
        .map(|(key, it)| (key.clone(), it));
    let (lag, may_read) = (store.timing().read_lag, call.may_read(call.id.kind));
    Ok(paging::page(&state.options, call, rest, |it| {
        let is_shown = may_read && it.born.is_none_or(|born| born.elapsed() >= lag);
        is_shown.then(|| show(store, it))
    }))
}

/// It replaces all that an earlier one said.
pub fn put(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let (id, now, location) = (&call.id, Instant::now(), call.location());
    check(state, call)?;
    let old = state.inventory.get(id).cloned();
    if let Some(old) = &old {
        let message = format!(
            "The resource '{}' already exists in location '{}'.",
            id.name, old.location
        );
        require(
            old.location == location,
            409,
            "InvalidResourceLocation",
            &message,
        )?;
        if matches!(old.state, Provisioning::Updating | Provisioning::Deleting) {
            return Err(busy(id));
        }
        for (address, _) in old.addresses() {
            state
                .inventory
                .edit(Some(now), &address, |it| it.holder = None);
        }
    }
    let status = match id.kind {
        Kind::Disk => 202,
        Kind::Interface | Kind::Address if old.is_none() => 201,
        _ => 200,
    };
    let mut new = old.unwrap_or_else(|| Resource {
        born: Some(now),
        machine: machine_of(state, id),
        ..Resource::new(id.clone(), &location, Value::Null)
    });
    new.body = call.body().clone();
    for (address, _) in new.addresses() {
        let user = (Some(id.clone()), new.machine.clone());
        state
            .inventory
            .edit(Some(now), &address, |it| (it.holder, it.machine) = user);
    }
    if id.kind == Kind::AvailabilitySet {
        let reply = Reply::new(status, &show(store, &new));
        state.inventory.put(Some(now), new);
        return Ok(reply);
    }
    new.state = Provisioning::Updating;
    let accepted = new.show();
    state.inventory.put(Some(now), new);
    let fails = id.kind == Kind::Interface && state.options.failing_interfaces > 0;
    state.options.failing_interfaces -= usize::from(fails);
    let lasts = time_of(state, store.timing().boot);
    state.inventory.finish_in(id, lasts, fails);
    let shown = state
        .inventory
        .get(id)
        .filter(|_| !fails)
        .map_or(accepted, Resource::show);
    let failure = fails.then(|| Refusal::new(500, "InternalServerError", "An error occurred."));
    state.begin(
        call,
        Course {
            location: &location,
            lasts,
            failure,
        },
        Reply::new(status, &shown),
    )
}

fn time_of(state: &State, of_vm: Duration) -> Duration {
    state.options.part_time.unwrap_or(of_vm / 20)
}

fn check(state: &State, call: &ApiCall) -> Result<(), Refusal> {
    let body = call.body();
    checks::name(&call.id.name, 80)?;
    catalog::check_location(&call.location())?;
    checks::tags(body)?;
    let source = part(body, "/properties/creationData");
    match call.id.kind {
        Kind::Interface => {
            checks::links(part(body, "/properties"))?;
            network::check_interface(state, call)
        }
        Kind::Address => network::check_address(body),
        Kind::Disk if text(source, "/createOption") == "FromImage" => {
            let reference = source
                .get("galleryImageReference")
                .or(source.get("imageReference"));
            create::find_image(&state.options, reference.unwrap_or(&Value::Null)).map(drop)
        }
        Kind::Disk => valid(source.get("createOption").is_some(), "creationData"),
        Kind::Vm | Kind::AvailabilitySet => {
            let domains = part(body, "/properties/platformFaultDomainCount").as_u64();
            valid(
                domains.is_some_and(|it| (1..=2).contains(&it)),
                "platformFaultDomainCount",
            )?;
            // Any other cannot hold a VM with managed disks.
            valid(text(body, "/sku/name") == "Aligned", "sku.name")
        }
    }
}

/// By the names that the Go controllers give. What comes to hold the resource says for certain.
fn machine_of(state: &State, id: &Id) -> Option<String> {
    let name = id.name.as_str();
    let machine = match id.kind {
        Kind::Interface => name.strip_suffix("-nic").unwrap_or(name),
        Kind::Address => name.strip_prefix(&format!("{CLUSTER}-")).unwrap_or(name),
        Kind::Disk => {
            let (stem, _lun) = name.strip_suffix("-data-disk")?.rsplit_once('-')?;
            let interface = id.beside(Kind::Interface, &format!("{stem}-nic"));
            let shorter = stem
                .rsplit_once('-')
                .filter(|_| state.inventory.get(&interface).is_none());
            shorter.map_or(stem, |(machine, _disk)| machine)
        }
        Kind::Vm | Kind::AvailabilitySet => return None,
    };
    Some(machine.into())
}

/// It replaces the tags, and nothing else.
pub fn patch(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let tags = json!({ "tags": checks::tags(call.body())? });
    state.inventory.edit(Some(Instant::now()), &call.id, |it| {
        it.body = merged(&merged(&it.body, &json!({ "tags": null })), &tags);
    });
    get(state, store, call)
}

pub fn delete(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let (id, now) = (&call.id, Instant::now());
    let Some(old) = state.inventory.get(id).cloned() else {
        return Ok(Reply::empty(204));
    };
    if let Some(user) = old.holder.clone().or_else(|| set_member(store, id)) {
        let (status, code) = match id.kind {
            Kind::Interface => (400, "NicInUse"),
            Kind::Address => (400, "PublicIPAddressCannotBeDeleted"),
            _ => (409, "OperationNotAllowed"),
        };
        let message = format!("{id} cannot be deleted, as it is attached to {user}.");
        return Err(Refusal::new(status, code, message));
    }
    let message =
        format!("Nic(s) in request is reserved for another Virtual Machine for 180 seconds: {id}.");
    let is_free = old.reserved_until.is_none_or(|until| until <= now);
    require(is_free, 400, "NicReservedForAnotherVm", &message)?;
    let lasts = time_of(state, store.timing().delete);
    match (id.kind, old.state) {
        (Kind::AvailabilitySet, _) => {
            state.inventory.remove(Some(now), id);
            return Ok(Reply::empty(200));
        }
        (_, Provisioning::Updating) => return Err(busy(id)),
        _ => state
            .inventory
            .edit(Some(now), id, |it| it.state = Provisioning::Deleting),
    }
    state.inventory.finish_in(id, lasts, false);
    let location = &old.location;
    state.accept(call, location, lasts)
}

fn set_member(store: &Store, id: &Id) -> Option<Id> {
    (id.kind == Kind::AvailabilitySet).then(|| members(store, id).next())?
}
