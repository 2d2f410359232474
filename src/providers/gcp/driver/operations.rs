//! Starts mutations, and learns how they ended.

use std::collections::BTreeSet;

use serde::Deserialize;
use uuid::Uuid;

use super::client::{Request, Zone, is_regional};
use super::errors;
use super::wire::last_segment;
use crate::cloud::errors::optional;
use crate::cloud::wire::MAX_PAGES;
use crate::model::ErrorClass::OutcomeUnknown;
use crate::model::{CloudError, CloudResult, InstanceId, OperationId, Origin, Reply, Text};

/// Marks the ID of an operation that lives under the region, not the zone.
const REGIONAL: &str = "regional/";
const FIELDS: &str = "name,status,operationType,targetLink,error/errors(code,message)";
/// Each may have taken a whole timeout, so after this many in one poll the rest wait for the next.
const MAX_UNANSWERED: usize = 3;

type Ending = CloudResult<InstanceId>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Operation {
    name: Text,
    status: Option<Text>,
    #[serde(default)]
    operation_type: Text,
    #[serde(default)]
    target_link: String,
    error: Option<Failure>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Failure {
    errors: Vec<Cause>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cause {
    code: Text,
    message: String,
}

impl Operation {
    fn ending(&self) -> Option<Ending> {
        (self.status.as_deref() == Some("DONE")).then(|| match &self.error {
            None => Ok(last_segment(&self.target_link).into()),
            Some(failure) => {
                let cause = failure.errors.first();
                let (code, message) = cause.map_or(("UNKNOWN", ""), |c| (&c.code, &c.message));
                Err(CloudError {
                    origin: Origin::Operation,
                    ..errors::late(&self.operation_type, code, message)
                })
            }
        })
    }
}

/// For a change that is harmless to repeat. Each send is a new attempt with a request ID of its
/// own, because a used one would replay the operation that failed.
pub async fn start(request: Request<'_>) -> CloudResult<Reply> {
    start_once(request, Uuid::new_v4()).await
}

/// A repeat with the same `token` gets the first operation again.
pub async fn start_once(request: Request<'_>, token: Uuid) -> CloudResult<Reply> {
    let prefix = is_regional(request.action).then_some(REGIONAL);
    let operation: Operation = request.query("requestId", token.to_string()).send().await?;
    operation.ending().transpose()?;
    let id = format!("{}{}", prefix.unwrap_or_default(), operation.name);
    Ok(Reply::Accepted(id.into()))
}

pub async fn follow(zone: &Zone<'_>, ids: &[OperationId]) -> CloudResult<Vec<(Text, Ending)>> {
    let ids = ids.iter().map(OperationId::as_str);
    let (regional, mut unseen): (BTreeSet<&str>, _) = ids.partition(|id| id.starts_with(REGIONAL));
    let (mut ended, mut token) = (Vec::new(), None);
    // A zone keeps up to two weeks of operations, and those in flight are among the newest.
    for read in 1..=MAX_PAGES {
        // Never spend more pages than the gets that they could save.
        if unseen.len() <= read || (read > 1 && token.is_none()) {
            break;
        }
        let request = zone.request("zoneOperations.list", "")?;
        let request = request.query("orderBy", "creationTimestamp desc");
        let (listed, next) = match request.page::<Operation>(token, FIELDS).await {
            // Listing is a permission of its own, which the incumbents never needed.
            Err(error) if !error.is_transient() => break,
            Err(_) if !ended.is_empty() => return Ok(ended),
            page => page?,
        };
        let wanted = listed.iter().filter(|each| unseen.remove(&*each.name));
        ended.extend(wanted.filter_map(|each| Some((each.name.clone(), each.ending()?))));
        token = next;
    }
    let mut unanswered = 0;
    for id in unseen.into_iter().chain(regional) {
        match ask(zone, id).await {
            Ok(ending) => ended.extend(ending.map(|ending| (id.into(), ending))),
            // What is known is kept; the rest is asked after again.
            Err(error) if error.is_throttled() => break,
            Err(error) => {
                unanswered += usize::from(error.is_transient());
                ended.push((id.into(), Err(error)));
            }
        }
        if unanswered >= MAX_UNANSWERED {
            break;
        }
    }
    Ok(ended)
}

async fn ask(zone: &Zone<'_>, id: &str) -> CloudResult<Option<Ending>> {
    let request = match id.strip_prefix(REGIONAL) {
        Some(name) => zone.request("regionOperations.get", name)?,
        None => zone.request("zoneOperations.get", id)?,
    };
    let message = "Compute Engine no longer has the operation";
    let vanished = || CloudError::new(OutcomeUnknown, "OperationVanished", message);
    let found = optional(request.send::<Operation>().await)?;
    Ok(found.map_or_else(|| Some(Err(vanished())), |it| it.ending()))
}
