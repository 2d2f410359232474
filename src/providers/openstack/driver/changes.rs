//! Changes to servers that exist.

use serde_json::{Value, json};

use super::client::Api;
use super::resolve::{self, NETWORKS};
use super::wire::Port;
use super::{paging, ports, servers};
use crate::cloud::errors::optional;
use crate::model::{CloudError, CloudResult, ErrorClass, InstanceId, Reply, Tags, Text};
use crate::providers::openstack::spec::Spec;

/// A cloud may only soft-delete a server, which then keeps its ports and volumes. So the delete is
/// followed, and the call is sent again to see which it was.
pub async fn delete(api: &Api<'_>, id: &InstanceId) -> CloudResult<Reply> {
    let Some(server) = servers::get(api, id).await? else {
        return Ok(Reply::CHANGED);
    };
    if server.uid().is_none() {
        ports::adopt(api, &server).await?;
    }
    let (request, operation) = match server.is_soft_deleted() {
        true => {
            let request = api.request("servers.forceDelete", &[id, "action"])?;
            (request.body(&json!({"forceDelete": null})), PURGE)
        }
        false => (api.request("servers.delete", &[id])?, DELETE),
    };
    api.memory.moving.note(id);
    Ok(match optional(request.send().await)? {
        Some(()) => Reply::Preparing(format!("{operation}/{id}").into()),
        None => Reply::CHANGED,
    })
}

/// The operation that ends when its server has gone or is soft-deleted.
pub const DELETE: &str = "delete";
/// The one that ends only when it has gone.
pub const PURGE: &str = "purge";

pub async fn stop(api: &Api<'_>, id: &InstanceId) -> CloudResult<Reply> {
    let request = api.request("servers.stop", &[id, "action"])?;
    optional(request.body(&json!({"os-stop": null})).send().await)?;
    Ok(Reply::CHANGED)
}

/// One with no value is a tag, and any other is metadata.
pub async fn tag(api: &Api<'_>, id: &InstanceId, tags: &Tags) -> CloudResult<Reply> {
    let (bare, metadata): (Tags, Tags) = tags.clone().into_iter().partition(|it| it.1.is_empty());
    if !metadata.is_empty() {
        let request = api.request("servers.metadata", &[id, "metadata"])?;
        request
            .body(&json!({ "metadata": metadata }))
            .send()
            .await?;
    }
    for tag in bare.keys() {
        api.request("servers.tag", &[id, "tags", tag])?
            .send()
            .await?;
    }
    Ok(Reply::CHANGED)
}

/// Lets each port in a pod network send from every pod CIDR. `spec` is not resolved.
pub async fn allow_pods(api: &Api<'_>, spec: &Spec, ids: &[InstanceId]) -> CloudResult<Reply> {
    let mut networks = Vec::new();
    let stated = spec
        .networks
        .iter()
        .chain(spec.ports.iter().map(|it| &it.network));
    for network in stated.filter(|it| it.has_pods) {
        networks.push(match network.filter.id() {
            "" => resolve::one(api, NETWORKS, &network.filter).await?.id,
            id => id.into(),
        });
    }
    let devices = Vec::from_iter(ids.iter().map(Text::as_str));
    let all: Vec<Port> = paging::any_of(api, "ports.list", "device_id", &devices).await?;
    let mut refused = Vec::new();
    for id in ids {
        let own = Vec::from_iter(all.iter().filter(|it| it.device_id == *id));
        if own.is_empty() {
            let lost =
                CloudError::new(ErrorClass::Unrecognised, "NoPort", "the server has no port");
            refused.push((id.clone(), lost));
        }
        for port in own.iter().filter(|it| networks.contains(&it.network_id)) {
            let Some(pairs) = pairs_with_pods(port, spec) else {
                continue;
            };
            match ports::update(api, port, json!({ "allowed_address_pairs": pairs })).await {
                // The rest would fare no better, and what is done is not sent again.
                Err(error) if error.is_throttled() => return Err(error),
                Err(error) => refused.push((id.clone(), error)),
                Ok(()) => {}
            }
        }
    }
    Ok(Reply::Changed { refused })
}

/// An update replaces the whole list. `None` if the port needs none.
fn pairs_with_pods(port: &Port, spec: &Spec) -> Option<Vec<Value>> {
    let present = &port.allowed_address_pairs;
    let is_present = |cidr: &str| {
        present
            .iter()
            .any(|it| it.get("ip_address") == Some(&cidr.into()))
    };
    let lacking = spec.pod_cidrs.iter().filter(|it| !is_present(it));
    let lacking = Vec::from_iter(lacking.map(|it| json!({ "ip_address": it })));
    let is_filtered = port.port_security_enabled != Some(false);
    (is_filtered && !lacking.is_empty()).then(|| [present.clone(), lacking].concat())
}
