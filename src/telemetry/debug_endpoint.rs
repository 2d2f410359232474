//! `GET /machines/<namespace>/<name>`: what one Machine's actor is doing. It changes nothing.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::{Json, http::StatusCode};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use crate::model::{ObjectKey, Queued, Text, Time, Wait};

/// Further questions are turned away, so that no client can swamp the actors.
const MAX_WAITING: usize = 64;
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActorState {
    pub uid: Text,
    pub duty: Duty,
    pub blocked: Option<Wait>,
    /// Its open request to the cloud.
    pub request: Option<Queued>,
    /// When its timer fires next: for a retry, a poll or a refresh.
    pub next_step: Option<Time>,
    /// Writes of the Machine that have failed in a row.
    pub failed_writes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Duty {
    Acting,
    /// This replica does not have the job.
    Standby,
    /// `act_on` leaves the Machine out.
    Excluded,
}

/// Dropping the sender says that the Machine has no actor.
pub type Question = (ObjectKey, oneshot::Sender<ActorState>);

#[derive(Default)]
pub struct DebugEndpoint(OnceLock<mpsc::Sender<Question>>);

impl DebugEndpoint {
    pub fn open(&self) -> mpsc::Receiver<Question> {
        let (sender, questions) = mpsc::channel(MAX_WAITING);
        let _ = self.0.set(sender);
        questions
    }
}

pub async fn answer(
    State(endpoint): State<Arc<DebugEndpoint>>,
    Path((namespace, name)): Path<(String, String)>,
) -> Result<Json<ActorState>, (StatusCode, &'static str)> {
    let busy = "drover is starting or busy\n";
    let busy = (StatusCode::SERVICE_UNAVAILABLE, busy);
    let (key, (reply, answer)) = (ObjectKey::new(namespace, name), oneshot::channel());
    let questions = endpoint.0.get().ok_or(busy)?;
    questions.try_send((key, reply)).or(Err(busy))?;
    let answer = tokio::time::timeout(PATIENCE, answer).await.or(Err(busy))?;
    (answer.map(Json)).or(Err((StatusCode::NOT_FOUND, "drover has no such Machine\n")))
}
