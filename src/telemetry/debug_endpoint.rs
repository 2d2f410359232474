//! `GET /machines/<namespace>/<name>`: what one Machine's actor is doing. It changes nothing.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::Metrics;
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

type Question = (ObjectKey, oneshot::Sender<ActorState>);

#[derive(Debug, Default)]
pub struct Desk(OnceLock<mpsc::Sender<Question>>);

impl Desk {
    pub fn open(&self) -> mpsc::Receiver<Question> {
        let (sender, questions) = mpsc::channel(MAX_WAITING);
        let _ = self.0.set(sender);
        questions
    }

    async fn ask(&self, key: ObjectKey) -> Result<ActorState, (StatusCode, &'static str)> {
        let busy = (
            StatusCode::SERVICE_UNAVAILABLE,
            "drover is starting or busy\n",
        );
        let (reply, answer) = oneshot::channel();
        self.0
            .get()
            .ok_or(busy)?
            .try_send((key, reply))
            .or(Err(busy))?;
        let answer = tokio::time::timeout(PATIENCE, answer).await.or(Err(busy))?;
        answer.or(Err((StatusCode::NOT_FOUND, "drover has no such Machine\n")))
    }
}

pub fn route(metrics: &Arc<Metrics>) -> Router {
    let metrics = metrics.clone();
    let answer = async move |Path((namespace, name)): Path<(String, String)>| {
        metrics
            .desk
            .ask(ObjectKey::new(namespace, name))
            .await
            .map(Json)
    };
    Router::new().route("/machines/{namespace}/{name}", get(answer))
}
