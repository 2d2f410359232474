//! Reads of instances. An unknown ID would fail a whole call, so IDs go in a filter.

use itertools::Itertools;
use serde_json::{Value, json};

use super::batch;
use super::client::{Client, MAX_FILTER_VALUES, filter};
use super::wire::{Ec2Instance, Reservation};
use crate::cloud::wire::Page;
use crate::model::{Action, CloudResult, InstanceId, NAME_TAG, Owner};
use crate::providers::aws::spec::UID_TAG;

pub const DESCRIBE: Action = "DescribeInstances";
/// Half of what EC2 allows, as a page is some megabytes of XML.
pub const PAGE_SIZE: usize = 500;
const EXISTING: [&str; 5] = ["pending", "running", "shutting-down", "stopping", "stopped"];
/// Each takes two filter values.
pub const OWNERS_PER_SEARCH: usize = (MAX_FILTER_VALUES - EXISTING.len()) / 2;

fn existing() -> Value {
    filter("instance-state-name", EXISTING)
}

fn flatten(reservations: Vec<Reservation<Ec2Instance>>) -> Vec<Ec2Instance> {
    reservations
        .into_iter()
        .flat_map(|it| it.instances_set.item)
        .collect()
}

pub async fn page(ec2: &Client<'_>, cursor: Option<String>) -> CloudResult<Page<Ec2Instance>> {
    let parameters = json!({"Filter": [existing()], "MaxResults": PAGE_SIZE});
    let (reservations, next) = ec2.page(DESCRIBE, parameters, cursor).await?;
    Ok((flatten(reservations), next))
}

/// Terminated ones too.
pub async fn by_id(ec2: &Client<'_>, ids: &[InstanceId]) -> CloudResult<Vec<Ec2Instance>> {
    let mut found = Vec::new();
    for ids in ids.chunks(MAX_FILTER_VALUES) {
        found.extend(flatten(
            ec2.all(DESCRIBE, &[filter("instance-id", ids)]).await?,
        ));
    }
    Ok(found)
}

/// Those that exist and pass these filters.
pub async fn matching(ec2: &Client<'_>, filters: &[Value]) -> CloudResult<Vec<Ec2Instance>> {
    Ok(flatten(
        ec2.all(DESCRIBE, &[filters, &[existing()]].concat())
            .await?,
    ))
}

/// By name and by UID, as the VM of a batch has no name at first.
pub async fn search(ec2: &Client<'_>, owners: &[Owner]) -> CloudResult<Vec<Ec2Instance>> {
    let names = owners
        .iter()
        .filter(|it| !it.name.is_empty())
        .map(|it| it.name.to_string());
    let uids = owners.iter().map(|it| &it.uid).filter(|it| !it.is_empty());
    // The installation may follow a UID, and others surround it in a batch's tag.
    let patterns = uids.flat_map(|uid| {
        [
            Some(format!("{uid}*")),
            batch::pack(uid).map(|it| format!("*{it}*")),
        ]
    });
    let mut found = Vec::new();
    for (tag, values) in [
        (NAME_TAG, names.collect_vec()),
        (UID_TAG, patterns.flatten().collect()),
    ] {
        if !values.is_empty() {
            found.extend(matching(ec2, &[filter(&format!("tag:{tag}"), values)]).await?);
        }
    }
    Ok(found
        .into_iter()
        .rev()
        .unique_by(|it| it.instance_id.clone())
        .collect())
}
