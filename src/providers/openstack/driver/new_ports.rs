//! The ports of a server that is about to be made. Each step can be repeated.

use std::collections::BTreeSet;

use itertools::{Itertools, chain};
use serde_json::{Value, json};

use super::client::{Api, stated};
use super::errors::{busy, taken};
use super::part::Part;
use super::stamp::Stamp;
use super::wire::{Named, Port, Trunk};
use super::{paging, ports, servers};
use crate::api::schema::with;
use crate::cloud::errors::invalid;
use crate::model::ErrorClass::{Busy, InvalidConfig, NotFound};
use crate::model::{Action, CloudResult, INSTALLATION_TAG, Launch, Owner, Text};
use crate::providers::openstack::spec::{self, Filter, MAX_TAG_CHARS, PortTags, Spec, UID_TAG};

/// Returns their IDs, in the order of the spec.
pub async fn ensure(api: &Api<'_>, launch: &Launch, spec: &Spec) -> CloudResult<Vec<Text>> {
    let (owner, mut ids) = (&launch.owner, Vec::new());
    let names = spec
        .ports
        .iter()
        .map(|it| format!("{}{}", owner.name, it.suffix));
    let names = Vec::from_iter(names);
    let mut namesakes = Vec::new();
    if !names.is_empty() && (!launch.is_first || api.memory.ports_sent.has(&owner.uid)) {
        let query = Vec::from_iter(names.iter().map(|it| ("name", it.as_str())));
        namesakes = ports::list(api, &query).await?;
    }
    for (wanted, name) in spec.ports.iter().zip(&names) {
        let is_like =
            |it: &mut Port| it.name == *name && it.network_id == wanted.network.filter.id();
        let alike = Vec::from_iter(namesakes.extract_if(.., is_like));
        let tags = tags(owner, spec, wanted);
        let (port, is_new) = match reuse(api, owner, alike, &settings(wanted)).await? {
            Some(port) => (port, false),
            None => (create(api, owner, spec, wanted, &tags).await?, true),
        };
        tag(api, "ports.tag", (&port.id, &port.tags), &tags).await?;
        if wanted.has_trunk {
            let trunk = trunk(api, owner, &port, is_new).await?;
            tag(api, "trunks.tag", (&trunk.id, &trunk.tags), &tags).await?;
        }
        ids.push(port.id);
    }
    // These are on the networks of an earlier spec.
    for port in namesakes.iter().filter(|it| it.device_id.is_empty()) {
        if Part::of_port(port).is_some_and(|it| it.was_made_for(owner)) {
            ports::remove(api, &port.id).await?;
        }
    }
    if let Some(first) = ids.first().filter(|_| !spec.floating_ip.is_empty()) {
        point(api, &spec.floating_ip, first).await?;
    }
    Ok(ids)
}

/// As the Go controllers tag them: with the server's tags, and the keys of Gardener's marks.
fn tags(owner: &Owner, spec: &Spec, port: &spec::Port) -> BTreeSet<Text> {
    let marks = owner.marks.keys().filter(|it| **it != INSTALLATION_TAG);
    let uid = Text::from(format!("{UID_TAG}{}", owner.uid));
    let all = chain!(&spec.tags, &port.tags, marks, [&uid]).cloned();
    let is_taken = spec.resolved.port_tags != PortTags::Never;
    all.filter(|it| is_taken && it.chars().count() <= MAX_TAG_CHARS)
        .collect()
}

/// One of these ports, which have the wanted name and network, unless they are other clusters'. One
/// that was made for an earlier spec is removed.
async fn reuse(
    api: &Api<'_>,
    owner: &Owner,
    alike: Vec<Port>,
    settings: &Value,
) -> CloudResult<Option<Port>> {
    let mut free = Vec::new();
    for port in alike {
        let part = Part::of_port(&port).filter(Part::is_marked);
        let is_ours = |it: &Part| it.was_made_for(owner) || it.is_in_cluster_of(owner);
        match (part, port.device_id.as_str()) {
            (Some(part), _) if !is_ours(&part) => {}
            (Some(_), "") if Stamp::fits(&port.description, settings) == Some(false) => {
                ports::remove(api, &port.id).await?
            }
            (part, "") if port.device_owner.is_empty() || part.is_some() => {
                free.push((part.is_some_and(|it| it.was_made_for(owner)), port))
            }
            (None, _) => {}
            // No list shows a server whose cell is down, and a new port would let a twin be made.
            (Some(_), server) if is_held(api, &port).await? => {
                let message = format!(
                    "server {server} still holds port {}; if that server has gone, delete the port",
                    port.name
                );
                return Err(taken(busy("PortInUse", message)));
            }
            (Some(_), _) => ports::remove(api, &port.id).await?,
        }
    }
    let Some((is_stamped, port)) = free.into_iter().max_by_key(|it| it.0) else {
        return Ok(None);
    };
    if !is_stamped {
        ports::stamp(api, &port, &Stamp::of(owner)).await?;
    }
    Ok(Some(port))
}

/// A port that is up outweighs Nova's word that its server does not exist, unless drover saw it go.
async fn is_held(api: &Api<'_>, port: &Port) -> CloudResult<bool> {
    let is_up = port.status == "ACTIVE" && !api.memory.gone.has(&port.device_id);
    Ok(is_up || servers::get(api, &port.device_id).await?.is_some())
}

async fn create(
    api: &Api<'_>,
    owner: &Owner,
    spec: &Spec,
    port: &spec::Port,
    tags: &BTreeSet<Text>,
) -> CloudResult<Port> {
    let is_tagged = spec.resolved.port_tags == PortTags::AtCreation;
    let settings = settings(port);
    let own = stated(json!({
        "name": format!("{}{}", owner.name, port.suffix),
        "description": Stamp::of(owner).made_with(&settings).on(&port.description),
        "tags": is_tagged.then_some(tags),
    }));
    let body = with(settings, own);
    api.memory.ports_sent.note(&owner.uid);
    let request = api.request("ports.create", &[])?;
    let made = request.body(&json!({ "port": body })).field("port").await;
    made.map_err(|error| error.recast(NotFound, InvalidConfig))
}

fn settings(port: &spec::Port) -> Value {
    let list = |items: Vec<Value>| Some(items).filter(|it| !it.is_empty());
    let fixed_ips = port.fixed_ips.iter().map(|it| {
        stated(json!({"subnet_id": it.subnet.as_ref().map(Filter::id), "ip_address": it.address}))
    });
    let pairs = (port.pairs.iter())
        .map(|it| stated(json!({"ip_address": it.ip_address, "mac_address": it.mac_address})));
    let profile = stated(json!({
        "trusted": port.is_trusted.then_some(true),
        "capabilities": port.has_switchdev.then_some(["switchdev"]),
    }));
    stated(json!({
        "network_id": port.network.filter.id(),
        "fixed_ips": list(fixed_ips.collect()),
        "admin_state_up": port.admin_state_up,
        "mac_address": port.mac_address,
        "security_groups": port.groups.as_ref().map(|it| it.iter().map(Filter::id).collect_vec()),
        "allowed_address_pairs": list(pairs.collect()),
        "port_security_enabled": port.security,
        "binding:vnic_type": port.vnic_type,
        "binding:profile": Some(profile).filter(|it| *it != json!({})),
    }))
}

/// Neutron replaces all the tags, so those that are there are sent too.
async fn tag(
    api: &Api<'_>,
    action: Action,
    (id, present): (&Text, &[Text]),
    wanted: &BTreeSet<Text>,
) -> CloudResult<()> {
    if wanted.iter().all(|it| present.contains(it)) {
        return Ok(());
    }
    let kept = present.iter().filter(|it| !it.starts_with(UID_TAG));
    let body = json!({"tags": BTreeSet::from_iter(chain(kept, wanted))});
    api.request(action, &[id, "tags"])?.body(&body).send().await
}

async fn trunk(api: &Api<'_>, owner: &Owner, port: &Port, is_new: bool) -> CloudResult<Trunk> {
    if !is_new && let Some(trunk) = ports::trunk_of(api, port).await? {
        return Ok(trunk);
    }
    let description = Stamp::of(owner).on("");
    let trunk = json!({"name": port.name, "port_id": port.id, "description": description});
    let request = api
        .request("trunks.create", &[])?
        .body(&json!({ "trunk": trunk }));
    let made = request.field("trunk").await;
    made.map_err(|error| error.recast(NotFound, Busy))
}

/// The address is the user's: it is never allocated, released, or taken from another port.
pub async fn floating_ip(api: &Api<'_>, address: &str) -> CloudResult<Named> {
    let query = ports::in_project(api, &[]);
    let query = [&query[..], &[("floating_ip_address", address)]].concat();
    let found: Vec<Named> = paging::all(api, "floatingIps.list", &query).await?;
    let message =
        format!("floatingIP {address} is not allocated to the project; allocate it first");
    (found.into_iter().exactly_one()).map_err(|_| invalid("FloatingIpNotFound", message))
}

async fn point(api: &Api<'_>, address: &str, port: &Text) -> CloudResult<()> {
    let Named { id, port_id, .. } = floating_ip(api, address).await?;
    match port_id {
        Some(own) if own == *port => Ok(()),
        Some(other) => {
            let message = format!("floatingIP {address} points at port {other}; free it");
            Err(busy("FloatingIpInUse", message))
        }
        None => {
            let body = json!({"floatingip": {"port_id": port}});
            api.request("floatingIps.update", &[&id])?
                .body(&body)
                .send()
                .await
        }
    }
}
