//! Starts mutations, and learns how they ended.

use std::collections::BTreeSet;

use serde::Deserialize;
use uuid::Uuid;

use super::client::{Request, Zone};
use super::errors::{self, optional};
use super::wire::{Page, last_segment};
use crate::model::{CloudError, ErrorClass, InstanceId, OperationId, Origin, Reply, Text};

pub const UNCHANGED: Reply = Reply::Changed {
    refused: Vec::new(),
};

/// Marks the ID of an operation that lives under the region, not the zone.
const REGIONAL: &str = "regional/";
const FIELDS: &str = "name,status,operationType,targetLink,error/errors(code,message)";
/// A zone keeps up to two weeks of operations, and those in flight are among the newest.
const MAX_PAGES: usize = 20;
/// Each may have taken a whole timeout, so after this many in one poll the rest wait for the next.
const MAX_UNANSWERED: usize = 3;

type Ending = Result<InstanceId, CloudError>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Operation {
    name: Text,
    #[serde(default)]
    status: Text,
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
        (self.status == "DONE").then(|| match &self.error {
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
pub async fn start(request: Request<'_>) -> Result<Reply, CloudError> {
    start_once(request, Uuid::new_v4()).await
}

/// A repeat with the same `token` gets the first operation again.
pub async fn start_once(request: Request<'_>, token: Uuid) -> Result<Reply, CloudError> {
    let prefix = if request.is_regional() { REGIONAL } else { "" };
    let request = request.query("requestId", &token.to_string());
    let operation: Operation = request.send().await?;
    operation.ending().transpose()?;
    Ok(Reply::Accepted(
        format!("{prefix}{}", operation.name).into(),
    ))
}

/// For a change decided from a read: if another writer came between, it is read again.
pub fn lost_race(error: CloudError) -> CloudError {
    match error.code.as_str() {
        "conditionNotMet" | "memberAlreadyExists" | "memberNotFound" | "alreadyExists" => {
            CloudError {
                class: ErrorClass::Busy,
                ..error
            }
        }
        _ => error,
    }
}

pub async fn follow(
    zone: &Zone<'_>,
    ids: &[OperationId],
) -> Result<Vec<(OperationId, Ending)>, CloudError> {
    let ids = ids.iter().map(OperationId::as_str);
    let (regional, mut unseen): (BTreeSet<&str>, _) = ids.partition(|id| id.starts_with(REGIONAL));
    let mut ended = Vec::new();
    let mut token = None;
    for read in 0..MAX_PAGES {
        // Never spend more pages than the gets that they could save.
        if unseen.len() <= read + 1 {
            break;
        }
        let request = zone.get("zoneOperations.list", &zone.zonal(["operations"])?);
        let request = request.query("orderBy", "creationTimestamp desc");
        let page: Page<Operation> = match request.page(token.as_deref(), FIELDS).send().await {
            // Listing is a permission of its own, which the incumbents never needed.
            Err(error) if !is_passing(&error) => break,
            Err(_) if !ended.is_empty() => return Ok(ended),
            page => page?,
        };
        let wanted = page.items.iter().filter(|each| unseen.remove(&*each.name));
        ended.extend(wanted.filter_map(|each| Some((each.name.clone(), each.ending()?))));
        token = page.next();
        if token.is_none() {
            break;
        }
    }
    let mut unanswered = 0;
    for id in unseen.into_iter().chain(regional) {
        match ask(zone, id).await {
            Ok(ending) => ended.extend(ending.map(|ending| (id.into(), ending))),
            // What is known is kept; the rest is asked after again.
            Err(error) if matches!(error.class, ErrorClass::Throttled(_)) => break,
            Err(error) => {
                unanswered += usize::from(is_passing(&error));
                ended.push((id.into(), Err(error)));
            }
        }
        if unanswered >= MAX_UNANSWERED {
            break;
        }
    }
    Ok(ended)
}

fn is_passing(error: &CloudError) -> bool {
    matches!(
        error.class,
        ErrorClass::Throttled(_) | ErrorClass::OutcomeUnknown | ErrorClass::Busy
    )
}

async fn ask(zone: &Zone<'_>, id: &str) -> Result<Option<Ending>, CloudError> {
    let request = match id.strip_prefix(REGIONAL) {
        Some(name) => zone.get(
            "regionOperations.get",
            &zone.regional(["operations", name])?,
        ),
        None => zone.get("zoneOperations.get", &zone.zonal(["operations", id])?),
    };
    Ok(match optional(request.send::<Operation>().await)? {
        Some(operation) => operation.ending(),
        None => Some(Err(CloudError::new(
            ErrorClass::OutcomeUnknown,
            "OperationVanished",
            "Compute Engine no longer has the operation",
        ))),
    })
}
