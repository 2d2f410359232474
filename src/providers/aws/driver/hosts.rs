//! The dedicated host of one Machine. Its token follows from the Machine's UID and its order, so a
//! host can be found again even by credentials that may not list any.

use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use super::client::{Client, filter};
use super::errors::{classify, message};
use super::wire::Set;
use crate::cloud::errors::{optional, unreadable};
use crate::cloud::form::tag_list;
use crate::model::ErrorClass::{Capacity, InvalidConfig, Quota};
use crate::model::{CloudError, CloudResult, HostOrder, OwnHost, Owner, Tags, Text};
use crate::providers::aws::spec::identity;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Allocated {
    host_id_set: Set<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Host {
    host_id: Text,
    state: Text,
}

#[derive(Deserialize)]
struct Released {
    #[serde(default)]
    unsuccessful: Set<Kept>,
}

#[derive(Deserialize)]
struct Kept {
    error: Cause,
}

#[derive(Deserialize)]
struct Cause {
    code: String,
    #[serde(default)]
    message: String,
}

fn token(owner: &Owner, order: &HostOrder) -> String {
    let (zone, kind, tags) = (&order.zone, &order.instance_type, json!(order.tags));
    let name = format!("drover.io/host/{}/{zone}/{kind}/{tags}", owner.uid);
    Uuid::new_v5(&Uuid::NAMESPACE_URL, name.as_bytes()).to_string()
}

pub async fn allocate(ec2: &Client<'_>, owner: &Owner, order: &HostOrder) -> CloudResult<Text> {
    let mut tags = order.tags.clone();
    tags.extend(Tags::clone(&owner.marks).into_iter().chain(identity(owner)));
    let parameters = json!({
        "ClientToken": token(owner, order),
        "AvailabilityZone": order.zone,
        "InstanceType": order.instance_type,
        "Quantity": 1,
        "TagSpecification": [{"ResourceType": "dedicated-host", "Tag": tag_list(&tags)}],
    });
    let allocated: Allocated = ec2.send("AllocateHosts", parameters).await?;
    let id = allocated.host_id_set.item.into_iter().next();
    id.ok_or_else(|| unreadable("names no new host"))
}

pub async fn release(ec2: &Client<'_>, host: &OwnHost) -> CloudResult<()> {
    let ids = match host {
        OwnHost::Allocated(id) => vec![id.clone()],
        OwnHost::Ordered(owner, order) => find(ec2, owner, order).await?,
    };
    for id in ids {
        let released = ec2
            .send::<Released>("ReleaseHosts", json!({"HostId": [id]}))
            .await?;
        for Kept { error } in released.unsuccessful.item {
            let text = format!(
                "dedicated host {id} is not released: {}",
                message(&error.code, &error.message, [])
            );
            optional::<()>(Err(CloudError::new(
                classify(&error.code, false),
                error.code,
                text,
            )))?;
        }
    }
    Ok(())
}

/// OpenShift's credentials may not list hosts. The token then gives the host that there is, or one
/// that is released at once.
async fn find(ec2: &Client<'_>, owner: &Owner, order: &HostOrder) -> CloudResult<Vec<Text>> {
    let own = [filter("client-token", [token(owner, order)])];
    let listed = ec2.if_permitted("DescribeHosts", ec2.all::<Host>("DescribeHosts", &own));
    if let Some(hosts) = listed.await? {
        let held = hosts
            .into_iter()
            .filter(|it| !it.state.starts_with("released"));
        return Ok(held.map(|it| it.host_id).collect());
    }
    match allocate(ec2, owner, order).await {
        Ok(id) => Ok(vec![id]),
        Err(error) if matches!(error.class, Capacity | Quota | InvalidConfig) => Ok(Vec::new()),
        Err(error) if error.is_transient() => Err(error),
        Err(error) => {
            ec2.denials.forget();
            Err(error.prefixed(
                "grant ec2:DescribeHosts to have this Machine's dedicated host found, as",
            ))
        }
    }
}
