//! OpenStack has no operations, so the resource is read. An operation's ID is `<what>/<its ID>`.

use super::changes::DELETE;
use super::client::Api;
use super::part::VOLUME;
use super::wire::{Server, Volume};
use super::{paging, servers, volumes};
use crate::model::{CloudResult, InstanceId, OperationId, Reply};

/// Up to this many volumes are read one by one.
const FEW: usize = 2;

/// Each ends well. The call that is then sent again sees how it went.
pub async fn follow(api: &Api<'_>, operations: &[OperationId]) -> CloudResult<Reply> {
    let all = operations
        .iter()
        .filter_map(|it| Some((it, it.split_once('/')?)));
    let all = Vec::from_iter(all.map(|(it, (what, id))| (it, what, InstanceId::from(id))));
    let (of_volumes, of_servers): (Vec<_>, Vec<_>) = all.iter().partition(|it| it.1 == VOLUME);
    let ids = Vec::from_iter(of_servers.iter().map(|it| &it.2));
    let servers = servers::listed(api, &ids).await?;
    let volumes = match of_volumes.len() > FEW {
        true => paging::all(api, "volumes.list", &[]).await?,
        false => Vec::new(),
    };
    let mut ended = Vec::new();
    for (operation, what, id) in all {
        let has_ended = match what {
            VOLUME => is_made(api, &id, &volumes).await,
            _ => has_gone(api, &id, what == DELETE, &servers).await,
        };
        match has_ended {
            Ok(false) => {}
            Ok(true) => ended.push((operation.clone(), Ok(id))),
            Err(error) if error.is_throttled() && ended.is_empty() => return Err(error),
            Err(error) if error.is_throttled() => break,
            Err(error) => ended.push((operation.clone(), Err(error))),
        }
    }
    Ok(Reply::Finished(ended))
}

async fn is_made(api: &Api<'_>, id: &InstanceId, listed: &[Volume]) -> CloudResult<bool> {
    Ok(match listed.iter().find(|it| it.id == *id) {
        Some(volume) => !volume.is_coming(),
        None => volumes::get(api, id)
            .await?
            .is_none_or(|it| !it.is_coming()),
    })
}

async fn has_gone(
    api: &Api<'_>,
    id: &InstanceId,
    may_stay: bool,
    listed: &[Server],
) -> CloudResult<bool> {
    let read;
    let server = match listed.iter().find(|it| it.id == *id) {
        Some(server) => Some(server).filter(|it| !it.is_deleted()),
        None => {
            read = servers::get(api, id).await?;
            read.as_ref()
        }
    };
    if server.is_none() {
        api.memory.gone.note(id);
    }
    Ok(server.is_none_or(|it| may_stay && it.is_soft_deleted()))
}
