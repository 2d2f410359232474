//! Starts mutations, and learns how they ended.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::client::{Request, Zone};
use super::effect::{Effect, Seen};
use super::errors;
use super::wire::last_segment;
use crate::cloud::errors::optional;
use crate::cloud::wire::MAX_PAGES;
use crate::model::ErrorClass::{OutcomeUnknown, Unrecognised};
use crate::model::{CloudError, CloudResult, InstanceId, OperationId, Origin, Reply, Text};
use crate::system;

const FIELDS: &str = "name,status,operationType,targetLink,error/errors(code,message)";
/// Each may have taken a whole timeout, so after this many in one poll the rest wait for the next.
const MAX_UNANSWERED: usize = 3;
/// How long an effect is waited for. Nothing else tells that an unreadable operation has failed.
const EFFECT_SECONDS: i64 = 120;

type Ending = CloudResult<InstanceId>;

/// An operation under the region. Its ID is this as JSON, so the driver has nothing to keep.
#[derive(Serialize, Deserialize)]
struct Regional {
    name: Text,
    effect: Effect,
    /// When its effect must have shown, in Unix time.
    due: i64,
}

impl Regional {
    fn of(id: &str) -> Option<Self> {
        serde_json::from_str(id).ok()
    }
}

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
    start_once(request, system::random_id()).await
}

/// A repeat with the same `token` gets the first operation again.
pub async fn start_once(request: Request<'_>, token: Uuid) -> CloudResult<Reply> {
    send(request, token).await.map(Reply::Accepted)
}

/// As [`start`], for a resource under the region.
pub async fn start_regional(request: Request<'_>, effect: Effect) -> CloudResult<Reply> {
    let name = send(request, system::random_id()).await?;
    let due = system::now().as_second() + EFFECT_SECONDS;
    let id = serde_json::json!(Regional { name, effect, due }).to_string();
    Ok(Reply::Accepted(id.into()))
}

/// Returns the name of the operation.
async fn send(request: Request<'_>, token: Uuid) -> CloudResult<Text> {
    let operation: Operation = request.query("requestId", token.to_string()).send().await?;
    operation.ending().transpose()?;
    Ok(operation.name)
}

pub async fn follow(zone: &Zone<'_>, ids: &[OperationId]) -> CloudResult<Vec<(Text, Ending)>> {
    let ids = ids.iter().map(OperationId::as_str);
    let (regional, mut unseen): (BTreeSet<&str>, _) =
        ids.partition(|id| Regional::of(id).is_some());
    let (mut ended, mut token) = (Vec::new(), None);
    // A zone keeps up to two weeks of operations, and those in flight are among the newest.
    for read in 1..=MAX_PAGES {
        // Never spend more pages than the gets that they could save.
        if unseen.len() <= read || (read > 1 && token.is_none()) {
            break;
        }
        let action = "zoneOperations.list";
        let request = zone.request(action, "")?;
        let request = request.query("orderBy", "creationTimestamp desc");
        let page = request.page::<Operation>(token, FIELDS);
        // Listing is a permission of its own, which the incumbents never needed.
        let (listed, next) = match zone.denials.if_permitted(action, page).await {
            Ok(Some(page)) => page,
            Ok(None) => break,
            Err(error) if !error.is_transient() => break,
            Err(_) if !ended.is_empty() => return Ok(ended),
            Err(error) => return Err(error),
        };
        let wanted = listed.iter().filter(|each| unseen.remove(&*each.name));
        ended.extend(wanted.filter_map(|each| Some((each.name.clone(), each.ending()?))));
        token = next;
    }
    let (mut unanswered, mut seen) = (0, Seen::default());
    for id in unseen.into_iter().chain(regional) {
        match ask(zone, id, &mut seen).await {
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

async fn ask(zone: &Zone<'_>, id: &str, seen: &mut Seen) -> CloudResult<Option<Ending>> {
    let Some(Regional { name, effect, due }) = Regional::of(id) else {
        return read(zone.request("zoneOperations.get", id)?).await;
    };
    let action = "regionOperations.get";
    let asked = read(zone.request(action, &name)?);
    if let Some(ending) = zone.denials.if_permitted(action, asked).await? {
        return Ok(ending);
    }
    if effect.shows(zone, seen).await? {
        return Ok(Some(Ok(last_segment(&effect.member).into())));
    }
    if system::now().as_second() <= due {
        return Ok(None);
    }
    zone.denials.forget();
    let message = "Compute Engine accepted a change to a load balancer, and it has not shown; \
                   to see why, grant compute.regionOperations.get";
    Ok(Some(Err(CloudError {
        origin: Origin::Operation,
        ..CloudError::new(Unrecognised, "OperationUnconfirmed", message)
    })))
}

async fn read(request: Request<'_>) -> CloudResult<Option<Ending>> {
    let message = "Compute Engine no longer has the operation";
    let vanished = || CloudError {
        // Its request ID would only lead back to it.
        origin: Origin::Operation,
        ..CloudError::new(OutcomeUnknown, "OperationVanished", message)
    };
    let found = optional(request.send::<Operation>().await)?;
    Ok(found.map_or_else(|| Some(Err(vanished())), |it| it.ending()))
}
