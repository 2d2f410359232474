//! Starts mutations, and learns how they ended: from their status, or from their effect where that
//! is cheaper or the status may not be read.

use std::time::Duration;

use http::StatusCode;
use itertools::Itertools;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::time::Instant;

use super::client::{Answer, Arm};
use super::errors::{Refusal, is_denial};
use super::kind::Kind;
use super::memory::{Goal, Operation};
use super::refusals::refused;
use super::wire::{Resource, key};
use crate::cloud::errors::optional;
use crate::model::ErrorClass::{Auth, NotFound, OutcomeUnknown, Unrecognised};
use crate::model::{
    CloudError, CloudResult, HashMap, HashSet, InstanceId, OperationId, Origin, Text,
};
use crate::system;

/// Each may have taken a whole timeout, so after this many in one poll the rest wait for the next.
const MAX_UNANSWERED: usize = 3;
/// Asked after singly in one poll. It ends then, so that those which have ended meanwhile go on.
const MAX_SINGLES: usize = 25;
/// Where Azure asks for none, a pause grows with the operation's age.
const PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(15)];
const LONGEST_HINT: Duration = Duration::from_mins(2);
/// How long a resource may stay unseen that an unreadable operation is making.
const UNSEEN: Duration = Duration::from_mins(2);

/// `None` while it goes on.
type Progress = Option<CloudResult<()>>;

#[derive(Deserialize)]
struct Status {
    status: Text,
    #[serde(default)]
    error: Refusal,
}

/// `None` if the answer says that all is done.
pub fn begin(
    arm: &Arm<'_>,
    kind: Kind,
    name: &str,
    goal: Goal,
    answer: Answer<Option<Resource>>,
) -> Option<OperationId> {
    let is_done = match &answer.body {
        _ if answer.status == StatusCode::ACCEPTED => false,
        // A kind that is made at once has no state.
        Some(made) if goal != Goal::Gone => made.is("Succeeded") || kind == Kind::Set,
        _ => answer.operation.is_none() && !matches!(goal, Goal::Made(_)),
    };
    let link = answer.operation.as_ref().or(answer.location.as_ref());
    let operation = Operation {
        link: link.and_then(|it| arm.endpoints.link(it)),
        has_status: answer.operation.is_some(),
        pause: answer.retry_after,
        ..unlinked(kind, name, goal)
    };
    (!is_done).then(|| add(arm, operation))
}

/// For one that another process began.
pub fn await_effect(arm: &Arm<'_>, kind: Kind, name: &str, goal: Goal) -> OperationId {
    add(arm, unlinked(kind, name, goal))
}

/// `None` if it has gone.
pub async fn delete(arm: &Arm<'_>, kind: Kind, name: &str) -> CloudResult<Option<OperationId>> {
    arm.memory().forget(kind, name);
    let answer = optional(
        arm.request(kind.calls().delete, arm.url_of(kind, name)?)
            .send()
            .await,
    )?;
    Ok(answer.and_then(|it| begin(arm, kind, name, Goal::Gone, it)))
}

fn unlinked(kind: Kind, name: &str, goal: Goal) -> Operation {
    let now = Instant::now();
    Operation {
        kind,
        name: name.into(),
        goal,
        link: None,
        has_status: false,
        began: now,
        pause: None,
        due: now,
    }
}

fn add(arm: &Arm<'_>, mut operation: Operation) -> OperationId {
    postpone(&mut operation);
    let id = OperationId::from(system::random_id().to_string());
    arm.memory().operations.insert(id.clone(), operation);
    id
}

fn postpone(operation: &mut Operation) {
    let [shortest, longest] = PAUSES;
    let own = (operation.began.elapsed() / 3).clamp(shortest, longest);
    operation.due = Instant::now() + operation.pause.map_or(own, |it| it.min(LONGEST_HINT));
}

pub async fn follow(
    arm: &Arm<'_>,
    ids: &[OperationId],
) -> Vec<(OperationId, CloudResult<InstanceId>)> {
    let (mut ended, mut open) = (Vec::new(), Vec::new());
    for id in ids {
        match arm.memory().operations.get(id) {
            Some(operation) => open.push((id.clone(), operation.clone())),
            None => ended.push((
                id.clone(),
                Err(lost("drover no longer knows the operation")),
            )),
        }
    }
    let mut settle = |id: OperationId, mut operation: Operation, progress: Progress| match progress
    {
        Some(end) => {
            arm.memory().operations.remove(&id);
            ended.push((id, end.map(|()| operation.name)));
        }
        None => {
            postpone(&mut operation);
            arm.memory().operations.insert(id, operation);
        }
    };
    let mut singles = Vec::new();
    open.sort_by_key(|(_, it)| it.kind);
    for alike in open.chunk_by(|a, b| a.1.kind == b.1.kind) {
        let (listed, now) = (list(arm, alike).await, Instant::now());
        for (id, operation) in alike.iter().cloned() {
            match listed
                .as_ref()
                .and_then(|all| shown(arm, &operation, all.get(&key(&operation.name))))
            {
                Some(progress) => settle(id, operation, progress),
                None if operation.due <= now => singles.push((id, operation)),
                None => {}
            }
        }
    }
    let (mut unread, mut unanswered) = (Vec::new(), 0);
    for (id, mut operation) in singles
        .into_iter()
        .sorted_by_key(|(_, it)| it.due)
        .take(MAX_SINGLES)
    {
        match ask(arm, &mut operation).await {
            Ok(progress) => settle(id, operation, progress),
            Err(error) if error.is_throttled() => break,
            Err(error) => {
                unanswered += usize::from(error.is_transient());
                unread.push((id, Err(error)));
            }
        }
        if unanswered >= MAX_UNANSWERED {
            break;
        }
    }
    ended.into_iter().chain(unread).collect()
}

/// The resources of these operations, if so many are due that a list is cheaper, and it succeeds.
async fn list(
    arm: &Arm<'_>,
    alike: &[(OperationId, Operation)],
) -> Option<HashMap<Text, Resource>> {
    let (kind, now) = (alike.first()?.1.kind, Instant::now());
    let due = alike
        .iter()
        .filter(|(_, it)| it.due <= now && it.goal != Goal::Changed);
    // A list of disks may be empty only because they may not be read.
    if kind == Kind::Disk || !arm.prefers(&[kind.calls().list], due.count()) {
        return None;
    }
    let names = HashSet::<Text>::from_iter(alike.iter().map(|(_, it)| key(&it.name)));
    let listed = arm
        .list(kind, |it| names.contains(&key(&it.name)))
        .await
        .ok()?;
    Some(listed.into_iter().map(|it| (key(&it.name), it)).collect())
}

/// `None` if this sight of its resource does not say how an operation stands.
fn shown(arm: &Arm<'_>, operation: &Operation, resource: Option<&Resource>) -> Option<Progress> {
    match (operation.goal, resource) {
        (Goal::Made(_), Some(it)) if it.is("Succeeded") => {
            Some(Some(succeeded(arm, operation, Some(it))))
        }
        (Goal::Made(_), Some(it)) if it.is("Creating") || it.is("Updating") => Some(None),
        (Goal::Gone, Some(it)) if it.is("Deleting") => Some(None),
        // A search follows every delete, and proves it.
        (Goal::Gone, None) => Some(Some(Ok(()))),
        _ => None,
    }
}

fn succeeded(arm: &Arm<'_>, operation: &Operation, resource: Option<&Resource>) -> CloudResult<()> {
    if let (Goal::Made(token), false) = (operation.goal, operation.kind == Kind::Vm) {
        arm.memory().note(
            operation.kind,
            &operation.name,
            Some(token),
            resource.cloned(),
        );
    }
    Ok(())
}

/// An error says only that it could not be read.
async fn ask(arm: &Arm<'_>, operation: &mut Operation) -> CloudResult<Progress> {
    match status(arm, operation).await? {
        Some(None) => Ok(None),
        Some(Some(Ok(()))) => Ok(Some(succeeded(arm, operation, None))),
        Some(Some(Err(error))) => failed(arm, operation, error).await.map(Some),
        None => {
            operation.link = None;
            effect(arm, operation).await
        }
    }
}

/// `None` if Azure does not show it.
async fn status(arm: &Arm<'_>, operation: &mut Operation) -> CloudResult<Option<Progress>> {
    let Some(link) = operation.link.clone() else {
        return Ok(None);
    };
    let (action, has_status) = (operation.kind.calls().poll, operation.has_status);
    let read = async {
        let request = arm.request(action, link);
        if has_status {
            let Answer {
                body: Status { status, error },
                retry_after,
                ..
            } = request.send().await?;
            let progress = match &*status.to_lowercase() {
                "succeeded" => Some(Ok(())),
                "failed" | "canceled" => Some(Err(error.late())),
                _ => None,
            };
            return Ok((progress, retry_after));
        }
        match request.send::<IgnoredAny>().await {
            Ok(answer) => Ok((
                (answer.status != StatusCode::ACCEPTED).then_some(Ok(())),
                answer.retry_after,
            )),
            Err(error) if error.is_transient() || matches!(error.class, Auth | NotFound) => {
                Err(error)
            }
            Err(error) => Ok((
                Some(Err(CloudError {
                    origin: Origin::Operation,
                    ..error
                })),
                None,
            )),
        }
    };
    let read = match arm.denials.if_permitted(action, read).await {
        Err(error) if !error.is_transient() && (error.class != Auth || is_denial(&error)) => None,
        read => read?,
    };
    Ok(read.map(|(progress, pause)| {
        operation.pause = pause;
        progress
    }))
}

async fn effect(arm: &Arm<'_>, operation: &Operation) -> CloudResult<Progress> {
    let (kind, name) = (operation.kind, &operation.name);
    // Its delete is sent again, until Azure says that there is no such disk.
    let Some(resource) = arm.get_if_permitted(kind, name).await? else {
        return Ok(Some(Ok(())));
    };
    if let Some(progress) = shown(arm, operation, resource.as_ref()) {
        return Ok(progress);
    }
    let is_overdue = operation.began.elapsed() > UNSEEN;
    Ok(match resource {
        Some(it)
            if it.is("Failed") && kind == Kind::Vm && matches!(operation.goal, Goal::Made(_)) =>
        {
            Some(Ok(()))
        }
        Some(it) if it.is("Failed") => Some(Err(CloudError {
            origin: Origin::Operation,
            ..CloudError::new(
                Unrecognised,
                "ProvisioningFailed",
                format!("{} {name} is in the state Failed", kind.noun()),
            )
        })),
        Some(it) if it.is("Succeeded") && operation.goal == Goal::Changed => Some(Ok(())),
        _ => is_overdue.then(|| {
            Err(lost(
                "Azure accepted a request, and shows neither its operation nor its effect",
            ))
        }),
    })
}

/// A create that fails may leave its VM. That is then the outcome, and is shown as `Failed`.
async fn failed(
    arm: &Arm<'_>,
    operation: &Operation,
    error: CloudError,
) -> CloudResult<CloudResult<()>> {
    let name = &operation.name;
    match (operation.goal, operation.kind) {
        (Goal::Made(_), Kind::Vm) => {
            let error = refused(arm, operation.kind, name, error);
            arm.memory().named(name).failure = Some(error.clone().into());
            Ok(arm.get(Kind::Vm, name).await?.map(drop).ok_or(error))
        }
        (Goal::Made(_), _) => Ok(Err(refused(arm, operation.kind, name, error))),
        (Goal::Gone, _) if error.class == NotFound => Ok(Ok(())),
        _ => Ok(Err(error)),
    }
}

fn lost(message: &str) -> CloudError {
    CloudError {
        origin: Origin::Operation,
        ..CloudError::new(OutcomeUnknown, "OperationVanished", message)
    }
}
