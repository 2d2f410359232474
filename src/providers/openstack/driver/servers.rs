//! Reads servers. Nova has no multi-get, so one list stands in for many reads.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use itertools::Itertools;

use super::client::Api;
use super::paging;
use super::wire::Server;
use crate::cloud::errors::optional;
use crate::model::{CloudResult, HashSet, InstanceId, Owner, Power};
use crate::providers::openstack::spec::UID_TAG;

/// How far Nova's clock may be behind ours. More only costs a read of each server that is missed.
const SKEW: Duration = Duration::from_secs(10);

pub async fn get(api: &Api<'_>, id: &str) -> CloudResult<Option<Server>> {
    if api.memory.gone.has(id) {
        return Ok(None);
    }
    let read = api.request("servers.get", &[id])?.field("server").await;
    let server = optional(read)?.filter(|it: &Server| !it.is_deleted());
    Ok(server.inspect(|it| note(api, it)))
}

/// Those of `ids` that lists show, deleted ones too, where that is cheaper than reading each. A
/// list leaves out the servers of a cell that is down, so the rest must be read.
pub async fn listed(api: &Api<'_>, ids: &[&InstanceId]) -> CloudResult<Vec<Server>> {
    let open = ids.iter().copied().filter(|id| !api.memory.gone.has(id));
    let (mut open, mut found) = (HashSet::from_iter(open), Vec::new());
    let changes = Vec::from_iter(open.iter().filter_map(|id| api.memory.moving.get(id)));
    if let Some(earliest) = changes.iter().min().filter(|_| changes.len() > 1) {
        let since = format!("{:.0}", earliest.checked_sub(SKEW).unwrap_or(*earliest));
        found = paging::all(api, "servers.list", &[("changes-since", &since)]).await?;
        found.retain(|it: &Server| open.remove(&it.id));
    }
    // A page takes Nova far longer than one server.
    if open.len() > 2 * pages(api) {
        let all: Vec<Server> = paging::all(api, "servers.list", &[]).await?;
        found.extend(all.into_iter().filter(|it| open.contains(&it.id)));
    }
    found.iter().for_each(|it| note(api, it));
    Ok(found)
}

/// Those with an owner's UID, and those with its name.
pub async fn search(api: &Api<'_>, owners: &[Owner]) -> CloudResult<Vec<Server>> {
    let mut found: Vec<Server> =
        paging::all(api, "servers.list", &[("tags-any", &uid_tags(owners))]).await?;
    let names = Vec::from_iter(owners.iter().map(|it| it.name.as_str()).unique());
    // Nova escapes a `|`, so many names are asked for by how they all begin.
    let patterns = match names.len() > pages(api) {
        true => vec![format!("^{}", pattern(&common_start(&names)))],
        false => Vec::from_iter(names.iter().map(|it| format!("^{}$", pattern(it)))),
    };
    for pattern in patterns {
        found.extend(paging::all(api, "servers.list", &[("name", &pattern)]).await?);
    }
    let is_wanted = |it: &Server| {
        let is_its = |owner: &Owner| it.name == owner.name || it.uid() == Some(&owner.uid);
        !it.is_deleted() && owners.iter().any(is_its)
    };
    let found = found.into_iter().filter(is_wanted);
    Ok(found.unique_by(|it| it.id.clone()).collect())
}

/// For the filter `tags-any`.
pub fn uid_tags(owners: &[Owner]) -> String {
    owners
        .iter()
        .map(|it| format!("{UID_TAG}{}", it.uid))
        .join(",")
}

fn pages(api: &Api<'_>) -> usize {
    api.memory.pages.load(Relaxed).max(1)
}

fn note(api: &Api<'_>, server: &Server) {
    let updated = server.updated.as_ref().and_then(|it| it.parse().ok());
    match (server.power(), updated) {
        (Power::Starting | Power::Stopping, Some(at)) => api.memory.moving.set(&server.id, at),
        _ => api.memory.moving.forget(&server.id),
    }
}

/// Each database has its own escapes, so any special character stands for any character.
fn pattern(name: &str) -> String {
    name.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', ".")
}

fn common_start(names: &[&str]) -> String {
    let (first, last) = names.iter().minmax().into_option().unwrap_or((&"", &""));
    let pairs = first.chars().zip(last.chars());
    pairs
        .map_while(|(one, other)| (one == other).then_some(one))
        .collect()
}
