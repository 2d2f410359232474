//! Nova's reads of servers.

use std::sync::Arc;

use jiff::Timestamp;
use regex::{Regex, RegexBuilder};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::defaults::{metadata, tag_key, tags};
use super::request::{Answer, ApiCall, bad_query, fault, reply, require};
use super::show;
use super::state::{Server, State};
use crate::sim::simulator::{Key, Refusal, Store, Vm};

const STATUSES: &str = "ACTIVE BUILD DELETED ERROR HARD_REBOOT MIGRATING PASSWORD PAUSED REBOOT \
    REBUILD RESCUE RESIZE REVERT_RESIZE SHELVED SHELVED_OFFLOADED SHUTOFF SOFT_DELETED SUSPENDED \
    VERIFY_RESIZE";

/// From 2.75 Nova refuses a parameter that it has never heard of.
const PARAMETERS: &str = "limit marker sort_key sort_dir name status image flavor ip ip6 uuid \
    metadata changes-since changes-before deleted all_tenants reservation_id locked hostname \
    availability_zone key_name project_id user_id tags tags-any not-tags not-tags-any";

/// The server in the call's path, whatever the read lag.
pub fn named<'a>(
    state: &'a State,
    store: &'a Store,
    call: &ApiCall,
) -> Result<(&'a Vm, &'a Server), Refusal> {
    let is_here = |vm: &&Vm| vm.account == call.project && vm.region == call.region;
    let vm = store.get(call.id()).filter(is_here);
    vm.zip(state.servers.get(call.id()))
        .ok_or_else(|| missing(call))
}

fn missing(call: &ApiCall) -> Refusal {
    fault(404, format!("Instance {} could not be found.", call.id()))
}

pub fn get(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let (vm, server) = named(state, store, call)?;
    require(store.visible(vm), || missing(call))?;
    let (serial, shown) = (vm.serial, show::detailed(state, vm, server, call));
    store.note_read(serial);
    reply(200, json!({ "server": shown }))
}

pub fn get_tags(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    reply(200, json!({ "tags": tags(named(state, store, call)?.0) }))
}

pub fn get_metadata(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    reply(
        200,
        json!({ "metadata": metadata(named(state, store, call)?.0) }),
    )
}

pub fn get_interfaces(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let (vm, server) = named(state, store, call)?;
    let shown = show::bound_ports(state, vm, server).map(|port| {
        json!({
            "port_id": port.id(), "net_id": port.text("/network_id"),
            "mac_addr": port.text("/mac_address"), "port_state": port.text("/status"),
            "fixed_ips": port.body.get("fixed_ips"),
        })
    });
    reply(
        200,
        json!({ "interfaceAttachments": Value::from_iter(shown) }),
    )
}

/// The filters that a member may use. Any other, such as `uuid` or `metadata`, is dropped.
struct Filters<'a> {
    call: &'a ApiCall,
    /// If the pattern is one whole name, which the index has.
    name: Option<String>,
    pattern: Option<Regex>,
    since: Option<Timestamp>,
    /// The keys of `tags`, `tags-any`, `not-tags` and `not-tags-any`.
    tags: [Vec<String>; 4],
}

impl<'a> Filters<'a> {
    fn read(call: &'a ApiCall) -> Result<Self, Refusal> {
        for (name, _) in call.query.iter().filter(|_| call.version >= 75) {
            require(PARAMETERS.split(' ').any(|it| it == name), || {
                fault(
                    400,
                    format!("'{name}' does not match any of the regexes: '^_'"),
                )
            })?;
        }
        let is_known = |it: &str| {
            STATUSES
                .split(' ')
                .any(|known| known.eq_ignore_ascii_case(it))
        };
        require(call.values("status").all(is_known), || {
            fault(400, "Invalid status value")
        })?;
        require(
            !call
                .values("status")
                .any(|it| it.eq_ignore_ascii_case("deleted")),
            || fault(403, "Only administrators may list deleted instances"),
        )?;
        let name = call.value("name").and_then(whole_name);
        // On MySQL case does not count, and Nova escapes the bar.
        let compile = |pattern: &str| {
            let built = RegexBuilder::new(&pattern.replace('|', r"\|"))
                .case_insensitive(true)
                .build();
            built.map_err(|_| bad_query("name", pattern, "is not a 'regex'"))
        };
        let parse = |time: &str| {
            (time.parse()).map_err(|_| bad_query("changes-since", time, "is not a 'date-time'"))
        };
        let listed = |filter| {
            let list = call.value(filter).filter(|_| call.version >= 26);
            Vec::from_iter(list.into_iter().flat_map(|it| it.split(',')).map(tag_key))
        };
        Ok(Self {
            call,
            pattern: call
                .value("name")
                .filter(|_| name.is_none())
                .map(compile)
                .transpose()?,
            name,
            since: call.value("changes-since").map(parse).transpose()?,
            tags: ["tags", "tags-any", "not-tags", "not-tags-any"].map(listed),
        })
    }

    fn keys(&self) -> Vec<Key<'_>> {
        let [all, ..] = &self.tags;
        let place = [
            Key::Account(&self.call.project),
            Key::Region(&self.call.region),
        ];
        let tags = all.iter().map(|key| Key::Tag(key, ""));
        place
            .into_iter()
            .chain(self.name.as_deref().map(Key::Name))
            .chain(tags)
            .collect()
    }

    /// Apart from its [`keys`](Self::keys).
    fn fit(&self, vm: &Vm, server: &Server) -> bool {
        let [_, any, not_all, not_any] = &self.tags;
        let has = |key: &String| vm.tags.contains_key(key);
        let status = show::status(vm, server);
        let mut statuses = self.call.values("status").peekable();
        (any.is_empty() || any.iter().any(has))
            && (not_all.is_empty() || !not_all.iter().all(has))
            && !not_any.iter().any(has)
            && (statuses.peek().is_none() || statuses.any(|it| it.eq_ignore_ascii_case(status)))
            && self.pattern.as_ref().is_none_or(|it| it.is_match(&vm.name))
            && self
                .since
                .map_or(!server.is_soft_deleted(), |it| server.updated >= it)
    }

    /// A deleted server has lost its tags.
    fn fit_deleted(&self, vm: &Vm) -> bool {
        let [all, any, ..] = &self.tags;
        (vm.account == self.call.project && vm.region == self.call.region)
            && self.name.as_ref().is_none_or(|it| *it == vm.name)
            && all.is_empty()
            && any.is_empty()
    }
}

fn whole_name(pattern: &str) -> Option<String> {
    let inner = pattern.strip_prefix('^')?.strip_suffix('$')?;
    let name = inner.replace('\\', "");
    let is_literal = [regex::escape(&name), name.replace('.', r"\.")].contains(&inner.into());
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_.".contains(it);
    (is_literal && name.chars().all(is_plain)).then_some(name)
}

/// Newest first, so a walk through the pages misses what is made meanwhile.
pub fn list(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let (filters, limit) = (Filters::read(call)?, call.limit(state.options.page_size)?);
    let (keys, before) = (filters.keys(), marker(state, store, call)?);
    let living = store.find(&keys, 0).take_while(|vm| vm.serial < before);
    let living = living.filter(|vm| store.visible(vm));
    let mut all = Vec::from_iter(living.filter_map(|vm| Some((vm, state.servers.get(&vm.id)?))));
    if filters.since.is_some() {
        let deleted = state
            .deleted
            .range(..before)
            .map(|(_, (vm, server))| (&**vm, server));
        all.extend(deleted.filter(|(vm, _)| filters.fit_deleted(vm)));
        all.sort_by_key(|(vm, _)| vm.serial);
    }
    let is_reached = |vm: &Vm| !state.options.unlisted.contains(&vm.zone);
    let shows_stubs = call.version >= 69 && call.query.is_empty();
    let wanted = (all.into_iter().rev())
        .filter(|(vm, server)| (shows_stubs || is_reached(vm)) && filters.fit(vm, server));
    let page = Vec::from_iter(wanted.take(limit));

    let is_detailed = call.path().ends_with("/detail");
    let written = |shown: Value| Arc::<RawValue>::from(to_raw_value(&shown).unwrap_or_default());
    let shown = Vec::from_iter(page.iter().map(|(vm, server)| {
        let form = format!("{} {} {}", call.root, call.version, server.revision);
        let detailed = || show::detailed(state, vm, server, call);
        match (is_reached(vm), is_detailed) {
            (false, _) => written(show::stub(vm, call)),
            (true, false) => written(show::brief(vm, call)),
            (true, true) => store
                .show(vm, &form, detailed)
                .unwrap_or_else(|| written(detailed())),
        }
    }));
    let answer = call.page(
        "servers",
        &shown,
        page.get(limit - 1).map(|(vm, _)| &*vm.id),
    );
    let read = Vec::from_iter(page.iter().map(|(vm, _)| vm.serial));
    read.into_iter().for_each(|serial| store.note_read(serial));
    answer
}

/// The serial below which the page begins.
fn marker(state: &State, store: &Store, call: &ApiCall) -> Result<u64, Refusal> {
    let Some(id) = call.value("marker") else {
        return Ok(u64::MAX);
    };
    let is_kept = state.options.keeps_markers || call.value("changes-since").is_some();
    let mut deleted = state.deleted.values().map(|(vm, _)| &**vm);
    let vm = store
        .get(id)
        .or_else(|| deleted.find(|vm| is_kept && vm.id == id));
    let vm = vm.ok_or_else(|| fault(400, format!("marker [{id}] not found")))?;
    Ok(vm.serial)
}
