//! The dedicated host of one Machine. Its token follows from the Machine's UID alone, so every
//! attempt gets the same host, and a host can be found again by credentials that may not list any.

use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use super::client::{Client, filter};
use super::errors::{classify, message};
use super::resolve;
use super::wire::Set;
use crate::cloud::errors::{optional, unreadable};
use crate::cloud::form::tag_list;
use crate::cloud::own_spec;
use crate::model::ErrorClass::{Capacity, InvalidConfig, Quota, TokenMismatch, Unrecognised};
use crate::model::{
    CloudError, CloudResult, INSTALLATION_TAG, OwnHost, Owner, Tags, Text, take_uid,
};
use crate::providers::aws::spec::{Spec, UID_TAG, identity};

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

/// `spec` must be resolved.
pub async fn allocate(ec2: &Client<'_>, owner: &Owner, spec: &Spec) -> CloudResult<Text> {
    let mut tags = spec.own_host.clone().unwrap_or_default();
    tags.extend(Tags::clone(&owner.marks).into_iter().chain(identity(owner)));
    // Only a create knows the installation, and a release must be able to repeat this call.
    let uid = take_uid(&mut tags, UID_TAG).unwrap_or_default();
    tags.remove(INSTALLATION_TAG);
    let token = Uuid::new_v5(
        &Uuid::NAMESPACE_URL,
        format!("drover.io/host/{uid}").as_bytes(),
    );
    tags.insert(UID_TAG.into(), uid);
    let parameters = json!({
        "ClientToken": token.to_string(),
        "AvailabilityZone": spec.zone,
        "InstanceType": spec.instance_type,
        "Quantity": 1,
        "TagSpecification": [{"ResourceType": "dedicated-host", "Tag": tag_list(&tags)}],
    });
    let allocated = ec2.send::<Allocated>("AllocateHosts", parameters).await;
    let allocated = allocated.map_err(|error| match error.class {
        TokenMismatch => {
            let problem = "the spec has changed since this Machine's dedicated host was allocated; change it back";
            CloudError::new(Unrecognised, error.code, problem)
        }
        _ => error,
    });
    let id = allocated?.host_id_set.item.into_iter().next();
    id.ok_or_else(|| unreadable("names no new host"))
}

pub async fn release(ec2: &Client<'_>, host: &OwnHost) -> CloudResult<()> {
    let ids = match &host.id {
        Some(id) => vec![id.clone()],
        None => find(ec2, host).await?,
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
async fn find(ec2: &Client<'_>, OwnHost { owner, spec, .. }: &OwnHost) -> CloudResult<Vec<Text>> {
    let tagged = [filter(&format!("tag:{UID_TAG}"), [&owner.uid])];
    let listed = ec2.if_permitted("DescribeHosts", ec2.all::<Host>("DescribeHosts", &tagged));
    if let Some(hosts) = listed.await? {
        let held = hosts
            .into_iter()
            .filter(|it| !it.state.starts_with("released"));
        return Ok(held.map(|it| it.host_id).collect());
    }
    let again = async {
        let broken = || CloudError::new(Unrecognised, "BrokenSpec", "the spec cannot be read");
        let mut spec = own_spec::<Spec>(spec.as_ref().ok_or_else(broken)?)?.clone();
        resolve::subnets(ec2, &mut spec).await?;
        allocate(ec2, owner, &spec).await
    };
    match again.await {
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
