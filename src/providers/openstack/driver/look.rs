//! Direct looks at servers, and at the parts that none holds.

use itertools::{Itertools, chain};

use super::client::Api;
use super::part::{Holder, PORT, Part, VOLUME};
use super::wire::{Port, Server, Volume};
use super::{paging, ports, servers, volumes};
use crate::model::{CloudResult, ErrorClass, Instance, InstanceId, Owner, Reply};

pub fn leftover(api: &Api<'_>, part: Part) -> Instance {
    part.leftover(&api.session.project, &api.session.catalog.region)
}

pub async fn find(api: &Api<'_>, ids: &[InstanceId]) -> CloudResult<Reply> {
    let of_servers = Vec::from_iter(ids.iter().filter(|it| !it.contains('/')));
    let servers = servers::listed(api, &of_servers).await?;
    let of_ports = ids.iter().filter_map(|it| it.split_once('/'));
    let of_ports = Vec::from_iter(of_ports.filter(|it| it.0 == PORT).map(|it| it.1));
    let ports = paging::any_of(api, "ports.list", "id", &of_ports).await?;
    let (mut found, mut unsettled, mut failure) = (Vec::new(), Vec::new(), None);
    for id in ids {
        let is_listed = servers.iter().any(|it| it.id == *id);
        if failure.is_none() || is_listed {
            match one(api, id, &servers, &ports).await {
                Ok(instance) => found.extend(instance),
                Err(error) => (failure, _) = (Some(error), unsettled.push(id.clone())),
            }
        } else {
            unsettled.push(id.clone());
        }
    }
    ports::fail_portless(api, &mut found).await?;
    match failure {
        None => Ok(Reply::complete(found)),
        Some(error) if ids.len() == 1 => Err(error),
        Some(error) => Ok(Reply::Partly {
            found,
            unsettled,
            error,
        }),
    }
}

/// From the lists if they tell, and else by a call of its own.
async fn one(
    api: &Api<'_>,
    id: &InstanceId,
    servers: &[Server],
    ports: &[Port],
) -> CloudResult<Option<Instance>> {
    let part = match (id.split_once('/'), servers.iter().find(|it| it.id == *id)) {
        (None, Some(it)) => return Ok((!it.is_deleted()).then(|| it.instance(&api.session))),
        (None, None) => {
            return Ok(servers::get(api, id)
                .await?
                .map(|it| it.instance(&api.session)));
        }
        (Some((PORT, id)), _) => ports.iter().find(|it| it.id == id).and_then(Part::of_port),
        (Some((VOLUME, id)), _) => volumes::get(api, id)
            .await?
            .and_then(|it| Part::of_volume(&it)),
        (Some(_), _) => None,
    };
    Ok(match part {
        Some(part) if holder(api, &part).await?.is_none() => Some(leftover(api, part)),
        _ => None,
    })
}

async fn holder(api: &Api<'_>, part: &Part) -> CloudResult<Option<Server>> {
    match &part.holder {
        Holder::Server(id) => servers::get(api, id).await,
        Holder::Nobody | Holder::Unknown => Ok(None),
    }
}

/// It costs the same few lists for any number of owners.
pub async fn search(api: &Api<'_>, owners: &[Owner]) -> CloudResult<Reply> {
    let (mut servers, mut leftovers) = (servers::search(api, owners).await?, Vec::new());
    for part in parts(api, owners).await? {
        let Some(owner) = owners.iter().find(|it| part.answers_to(it)) else {
            continue;
        };
        let is_held = servers.iter().any(|server| match &part.holder {
            Holder::Nobody => false,
            Holder::Server(id) => server.id == *id,
            Holder::Unknown => server.name == owner.name,
        });
        if !is_held {
            match holder(api, &part).await? {
                // No list has it if it is soft-deleted.
                Some(server) => servers.push(server),
                None => leftovers.push(leftover(api, part.marked_as(owner))),
            }
        }
    }
    let mut found = Vec::from_iter(servers.iter().map(|it| it.instance(&api.session)));
    ports::fail_portless(api, &mut found).await?;
    found.extend(leftovers);
    Ok(Reply::complete(found))
}

/// All that may be left over. An owner does not say what its parts are called, and Neutron and
/// Cinder match no name by its start.
async fn parts(api: &Api<'_>, owners: &[Owner]) -> CloudResult<Vec<Part>> {
    let unbound = ports::list(api, &[("device_id", "")]).await?;
    // Nova may fail to unbind the port of a server that it deletes. On a dead host it stays up.
    let down = ports::list(api, &[("status", "DOWN")]).await?;
    let tagged = match ports::list(api, &[("tags-any", &servers::uid_tags(owners))]).await {
        // This Neutron has no tags.
        Err(error) if error.class == ErrorClass::InvalidConfig => Vec::new(),
        other => other?,
    };
    let volumes = paging::all::<Volume>(api, "volumes.list", &[]);
    let volumes = volumes::if_usable(api, volumes).await?;
    let ports = chain!(&unbound, &down, &tagged).unique_by(|it| &it.id);
    Ok(ports
        .filter_map(Part::of_port)
        .chain(volumes.iter().filter_map(Part::of_volume))
        .collect())
}
