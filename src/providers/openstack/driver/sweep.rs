//! Lists a project: its servers, then its unbound ports, then its volumes. A page's token is
//! `<stage>:<cursor>`, where the stage of the servers is the number of their pages so far.

use std::sync::atomic::Ordering::Relaxed;

use tracing::warn;

use super::client::Api;
use super::look::leftover;
use super::part::{Holder, PORT, Part, VOLUME};
use super::wire::{Port, Server, Volume};
use super::{paging, ports, volumes};
use crate::cloud::wire::Page;
use crate::model::{CloudResult, Instance};

pub async fn page(api: &Api<'_>, token: Option<&str>) -> CloudResult<Page<Instance>> {
    let (stage, cursor) = token.and_then(|it| it.split_once(':')).unwrap_or_default();
    let (parts, next) = match stage {
        PORT => {
            let (parts, next) = or_none(api, PORT, unbound_ports(api, cursor).await)?;
            let next = next.map_or(format!("{VOLUME}:"), |it| format!("{PORT}:{it}"));
            (parts, Some(next))
        }
        VOLUME => {
            let (parts, next) = or_none(api, VOLUME, all_volumes(api, cursor).await)?;
            (parts, next.map(|it| format!("{VOLUME}:{it}")))
        }
        pages => return servers(api, pages.parse().unwrap_or_default(), cursor).await,
    };
    let is_left = |it: &Part| it.is_marked() && it.holder == Holder::Nobody;
    let left = parts.into_iter().filter(is_left);
    Ok((left.map(|it| leftover(api, it)).collect(), next))
}

async fn servers(api: &Api<'_>, before: usize, cursor: &str) -> CloudResult<Page<Instance>> {
    let (servers, next) = paging::page::<Server>(api, "servers.list", &[], cursor).await?;
    let pages = before.saturating_add(1);
    if next.is_none() {
        api.memory.pages.store(pages, Relaxed);
        api.memory.drop_old();
    }
    let found = servers.iter().filter(|it| !it.is_deleted());
    let mut found = Vec::from_iter(found.map(|it| it.instance(&api.session)));
    // A new server is recorded after a direct look, which cannot do without this.
    ports::fail_portless(api, &mut found).await.ok();
    let next = next.map_or(format!("{PORT}:"), |it| format!("{pages}:{it}"));
    Ok((found, Some(next)))
}

async fn unbound_ports(api: &Api<'_>, cursor: &str) -> CloudResult<Page<Part>> {
    let query = ports::in_project(api, &[("device_id", "")]);
    let (ports, next) = paging::page::<Port>(api, "ports.list", &query, cursor).await?;
    Ok((ports.iter().filter_map(Part::of_port).collect(), next))
}

async fn all_volumes(api: &Api<'_>, cursor: &str) -> CloudResult<Page<Part>> {
    let page = paging::page::<Volume>(api, "volumes.list", &[], cursor);
    let (volumes, next) = volumes::if_usable(api, page).await?;
    Ok((volumes.iter().filter_map(Part::of_volume).collect(), next))
}

/// A sweep proves presence only, and every Machine waits for it. So it goes on without the parts
/// while Neutron or Cinder is down.
fn or_none(api: &Api<'_>, kind: &str, page: CloudResult<Page<Part>>) -> CloudResult<Page<Part>> {
    match page {
        Err(error) if !error.is_throttled() => {
            let project = api.session.project.as_str();
            warn!(project, "this sweep misses any leftover {kind}: {error}");
            Ok(Page::default())
        }
        other => other,
    }
}
