//! Reads, changes and removes ports. A trunk counts as part of its parent port.

use serde_json::{Value, json};

use super::client::{Api, Request};
use super::errors::busy;
use super::paging::{self, Query};
use super::part::{Part, cluster_marks};
use super::servers;
use super::stamp::Stamp;
use super::wire::{Port, Server, Trunk};
use crate::cloud::errors::optional;
use crate::model::{Action, CloudResult, Instance, Power};

pub async fn get(api: &Api<'_>, id: &str) -> CloudResult<Option<Port>> {
    optional(api.request("ports.get", &[id])?.field("port").await)
}

/// An administrator would see every project's.
pub fn in_project<'a>(api: &'a Api<'_>, query: Query<'a>) -> Vec<(&'a str, &'a str)> {
    [query, &[("project_id", &api.session.project)]].concat()
}

pub async fn list(api: &Api<'_>, query: Query<'_>) -> CloudResult<Vec<Port>> {
    paging::all(api, "ports.list", &in_project(api, query)).await
}

/// When two builds race for a port, the one that fails may unbind it from the other, which goes on
/// showing its address. That server can never join, so it is shown as failed too.
pub async fn fail_portless(api: &Api<'_>, servers: &mut [Instance]) -> CloudResult<()> {
    let failed = servers.iter().filter(|it| it.power == Power::Failed);
    (failed.flat_map(|it| &it.uid_tag)).for_each(|uid| api.memory.failed.note(uid));
    let is_suspect = |it: &&mut Instance| {
        it.power == Power::Running && it.uid_tag.iter().any(|uid| api.memory.failed.has(uid))
    };
    let suspects = Vec::from_iter(servers.iter_mut().filter(is_suspect));
    let ids = Vec::from_iter(suspects.iter().map(|it| it.id.as_str()));
    let ports: Vec<Port> = paging::any_of(api, "ports.list", "device_id", &ids).await?;
    for server in suspects {
        if ports.iter().all(|it| it.device_id != server.id) {
            (server.power, server.state) = (Power::Failed, "ACTIVE, with no port".into());
        }
    }
    Ok(())
}

/// A change that Neutron refuses if the port is no longer as it was read.
fn unless_changed<'a>(api: &'a Api<'_>, action: Action, port: &Port) -> CloudResult<Request<'a>> {
    let request = api.request(action, &[&port.id])?;
    Ok(match port.revision_number {
        Some(number) => request.header("If-Match", &format!("revision_number={number}")),
        None => request,
    })
}

pub async fn update(api: &Api<'_>, port: &Port, fields: Value) -> CloudResult<()> {
    let request = unless_changed(api, "ports.update", port)?;
    request.body(&json!({ "port": fields })).send().await
}

pub async fn stamp(api: &Api<'_>, port: &Port, stamp: &Stamp) -> CloudResult<()> {
    update(
        api,
        port,
        json!({"description": stamp.on(&port.description)}),
    )
    .await
}

/// Once a server has gone, nothing says which ports it had. So those that others made for it, and
/// that do not name both it and its cluster, are stamped first. Nova's own go by themselves.
pub async fn adopt(api: &Api<'_>, server: &Server) -> CloudResult<()> {
    let own = Stamp::adopted_by(&server.name, cluster_marks(&server.all_tags()));
    for port in list(api, &[("device_id", &server.id)]).await? {
        let suffix = port.name.strip_prefix(server.name.as_str());
        let is_its = suffix.is_some_and(|it| it.is_empty() || it.starts_with('-'))
            || port.tags.iter().any(|it| server.tags.contains(it));
        let is_stamped = Stamp::read(&port.description).is_some();
        let is_told =
            |it: Part| it.machine == server.name && (is_stamped || it.carries(&own.marks));
        if port.device_id == server.id && is_its && !Part::of_port(&port).is_some_and(is_told) {
            optional(stamp(api, &port, &own).await)?;
        }
    }
    Ok(())
}

/// Neutron would delete it from under a running server, so it is read just before.
pub async fn remove(api: &Api<'_>, id: &str) -> CloudResult<()> {
    let Some(port) = unheld(api, id).await? else {
        return Ok(());
    };
    if port.trunk_details.is_none() {
        match delete(api, &port).await {
            Err(error) if error.code.starts_with("PortInUseAs") => {}
            other => return other,
        }
    }
    leave_trunks(api, &port).await?;
    match unheld(api, id).await? {
        Some(port) => delete(api, &port).await,
        None => Ok(()),
    }
}

async fn unheld(api: &Api<'_>, id: &str) -> CloudResult<Option<Port>> {
    let Some(port) = get(api, id).await? else {
        return Ok(None);
    };
    let holder = &port.device_id;
    if Part::of_port(&port).is_none()
        || (!holder.is_empty() && servers::get(api, holder).await?.is_some())
    {
        return Err(busy("PortInUse", format!("port {id} is in use again")));
    }
    Ok(Some(port))
}

async fn delete(api: &Api<'_>, port: &Port) -> CloudResult<()> {
    optional(unless_changed(api, "ports.delete", port)?.send().await).map(drop)
}

pub async fn trunk_of(api: &Api<'_>, port: &Port) -> CloudResult<Option<Trunk>> {
    let trunks: Vec<Trunk> = paging::all(api, "trunks.list", &[("port_id", &port.id)]).await?;
    Ok(trunks.into_iter().find(|it| it.port_id == port.id))
}

async fn leave_trunks(api: &Api<'_>, port: &Port) -> CloudResult<()> {
    if let Some(trunk) = trunk_of(api, port).await? {
        return remove_trunk(api, &trunk, port).await;
    }
    // It is a subport, of a trunk whose removal broke off.
    let all: Vec<Trunk> = paging::all(api, "trunks.list", &in_project(api, &[])).await?;
    let has_it = |it: &&Trunk| it.sub_ports.iter().any(|it| it.port_id == port.id);
    match all.iter().find(has_it) {
        Some(trunk) => release(api, trunk, &[&port.id]).await,
        None => Ok(()),
    }
}

/// With its subports. They are stamped while the trunk still names them, so none is lost in a crash.
async fn remove_trunk(api: &Api<'_>, trunk: &Trunk, parent: &Port) -> CloudResult<()> {
    let ids = Vec::from_iter(trunk.sub_ports.iter().map(|it| it.port_id.as_str()));
    let adopted = || Some(Part::of_port(parent)?.stamp());
    if let Some(own) = Stamp::read(&parent.description).or_else(adopted) {
        let subports: Vec<Port> = paging::any_of(api, "ports.list", "id", &ids).await?;
        for port in subports.iter().filter(|it| ids.contains(&it.id.as_str())) {
            if Stamp::read(&port.description).is_none() {
                optional(stamp(api, port, &own).await)?;
            }
        }
    }
    if !ids.is_empty() {
        release(api, trunk, &ids).await?;
    }
    for id in ids {
        optional(api.request("ports.delete", &[id])?.send().await)?;
    }
    match optional(api.request("trunks.delete", &[&trunk.id])?.send().await) {
        Err(error) if error.code == "TrunkInUse" => Err(error.prefixed(&format!(
            "Nova has left the port bound; have an administrator run `openstack port unset --host {}`:",
            parent.id
        ))),
        other => other.map(drop),
    }
}

async fn release(api: &Api<'_>, trunk: &Trunk, subports: &[&str]) -> CloudResult<()> {
    let subports = Value::from_iter(subports.iter().map(|id| json!({ "port_id": id })));
    let request = api.request("trunks.removeSubports", &[&trunk.id, "remove_subports"])?;
    request.body(&json!({ "sub_ports": subports })).send().await
}
