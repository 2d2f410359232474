//! `drover rollout pause`, `resume` and `restart`: one patch of the set each.

use std::time::UNIX_EPOCH;

use kube::api::{Patch, PatchParams};
use serde::Serialize;
use serde_json::{Value, json};

use super::{does_not_roll, key_of, not_found, parse, read};
use crate::api::openshift::machine_set::{MachineSet, PAUSE_ANNOTATION, RESTART_ANNOTATION};
use crate::model::{Fault, Object, ObjectKey, Text, Time};
use crate::tools::error::ToolError;
use crate::tools::report::Report;
use crate::tools::session::Session;

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Pause,
    Resume,
    Restart,
}

#[derive(Serialize)]
pub struct Changed {
    namespace: Text,
    name: Text,
    result: &'static str,
}

pub async fn change(session: &Session, name: &str, change: Change) -> Result<Changed, ToolError> {
    let key = key_of(session, name)?;
    let stored = read(session, &key).await?.ok_or_else(|| not_found(&key))?;
    let pointer = format!(
        "/metadata/annotations/{}",
        PAUSE_ANNOTATION.replace('/', "~1")
    );
    let (set, pause) = (parse(&key, &stored)?, stored.pointer(&pointer));
    let annotate = |key: &str, value: Value| json!({"metadata": {"annotations": {key: value}}});
    let refuse = |problem: String| Err(ToolError::Set(key.clone(), problem));
    let (change, result) = match (change, &set.rolling) {
        // A set may be paused before it asks to roll, and whatever else is wrong with it.
        (Change::Pause, _) if pause.is_some_and(|it| it == "true") => (None, "already paused"),
        (Change::Pause, _) => (Some(annotate(PAUSE_ANNOTATION, "true".into())), "paused"),
        (Change::Resume, _) if pause.is_none() => (None, "not paused"),
        (Change::Resume, _) => (Some(annotate(PAUSE_ANNOTATION, Value::Null)), "resumed"),
        (Change::Restart, Err(faults)) => return refuse(Fault::list(faults)),
        (Change::Restart, Ok(None)) => return refuse(does_not_roll()),
        (Change::Restart, Ok(Some(it))) if it.is_paused => {
            return refuse("it is paused; run `drover rollout resume` first".to_owned());
        }
        (Change::Restart, _) if let Some(fault) = set.never_rolls() => {
            return refuse(fault.to_string());
        }
        (Change::Restart, _) => {
            // With its fraction, so that two restarts in one second differ.
            let now = humantime::format_rfc3339_millis(
                UNIX_EPOCH + (session.clients.now() - Time::EPOCH),
            );
            let template = annotate(RESTART_ANNOTATION, now.to_string().into());
            (Some(json!({"spec": {"template": template}})), "restarted")
        }
    };
    if let Some(change) = change {
        patch(session, &key, &change, PatchParams::default()).await?;
    }
    Ok(Changed {
        namespace: key.namespace,
        name: key.name,
        result,
    })
}

/// Returns the set as that leaves it.
pub(super) async fn patch(
    session: &Session,
    key: &ObjectKey,
    change: &Value,
    how: PatchParams,
) -> Result<Value, ToolError> {
    let api = Session::dynamic_api(&session.kube, MachineSet::RESOURCE, Some(&key.namespace));
    let (change, patience) = (
        Patch::Merge(change),
        session.policy.timeouts.kubernetes_call,
    );
    let problem = match tokio::time::timeout(patience, api.patch(&key.name, &how, &change)).await {
        Ok(Ok(patched)) => return Ok(json!(patched)),
        Ok(Err(kube::Error::Api(refusal))) => format!("the patch was refused: {}", refusal.message),
        Ok(Err(error)) => format!("the patch failed: {error}"),
        Err(_) => "the API server did not answer the patch in time".to_owned(),
    };
    Err(ToolError::Set(key.clone(), problem))
}

impl Report for Changed {
    fn lines(&self) -> Vec<String> {
        vec![format!(
            "machineset.machine.openshift.io/{} {}",
            self.name, self.result
        )]
    }

    fn is_clean(&self) -> bool {
        true
    }
}
