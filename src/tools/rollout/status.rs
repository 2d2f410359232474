//! `drover rollout status`: follows a set until its rollout has ended, well or not.

use std::time::Duration;

use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::{Watches, does_not_roll, key_of, not_found, spec_of, watch};
use crate::api::Related;
use crate::api::openshift::machine_set::{MachineSet, Replica};
use crate::fleet::rollout::{Progress, State};
use crate::model::Text;
use crate::tools::error::ToolError;
use crate::tools::report::{Report, counted};
use crate::tools::session::Session;

const PERIOD: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub enum Wait {
    No,
    /// With a limit, if there is one.
    UntilEnd(Option<Duration>),
}

#[derive(Serialize)]
pub struct Status {
    namespace: Text,
    name: Text,
    #[serde(flatten)]
    pub progress: Progress,
    /// Also those that no rollout replaces.
    drifted: usize,
    timed_out: bool,
}

/// `show` is given each status but the last.
pub async fn status(
    session: &Session,
    name: &str,
    wait: Wait,
    mut show: impl FnMut(&Status),
) -> Result<Status, ToolError> {
    let (key, began) = (key_of(session, name)?, Instant::now());
    let sets = watch::<MachineSet>(session, Some(key.namespace.clone())).await?;
    let watches = Watches::start(session, &key.namespace).await?;
    loop {
        let Related::Found(set) = sets.get(&key) else {
            return Err(not_found(&key));
        };
        let mut status = watches.of(&set, session, |all| Status::of(&set, all, session))?;
        let Wait::UntilEnd(limit) = wait else {
            return Ok(status);
        };
        if status.is_done() || status.progress.state == State::Stalled {
            return Ok(status);
        } else if limit.is_some_and(|limit| began.elapsed() >= limit) {
            status.timed_out = true;
            return Ok(status);
        }
        show(&status);
        sleep(PERIOD).await;
    }
}

impl Status {
    fn of(set: &MachineSet, all: &[Replica<'_>], session: &Session) -> Result<Self, ToolError> {
        let (spec, key) = (spec_of(set, session)?, &set.meta.key);
        let (hold, now) = (session.policy.hold, session.clients.now());
        let survey = set.survey(spec, all.iter().copied(), hold, now);
        let drifted = survey.drift.count;
        let rollout = match survey.rollout {
            Ok(Some(rollout)) => Ok(rollout),
            Ok(None) => Err(format!(
                "{} drifted, and {}",
                counted(drifted, "Machine"),
                does_not_roll()
            )),
            Err(refusal) => Err(refusal.message),
        };
        let rollout = rollout.map_err(|problem| ToolError::Set(key.clone(), problem))?;
        let staying = all
            .iter()
            .map(|it| it.member)
            .filter(|it| spec.includes(it));
        Ok(Self {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            progress: rollout.progress(spec, &Vec::from_iter(staying)),
            drifted,
            timed_out: false,
        })
    }

    /// The last old Machine may go before the last new one is made.
    fn is_done(&self) -> bool {
        let Progress {
            starting, lacking, ..
        } = self.progress;
        self.progress.state == State::Complete && starting + lacking == 0
    }

    pub fn line(&self) -> String {
        let (name, progress) = (&self.name, &self.progress);
        let (verb, detail) = match progress.state {
            _ if self.is_done() && self.drifted == 0 => {
                return format!("MachineSet {name} successfully rolled out");
            }
            _ if self.is_done() => {
                let kept = counted(self.drifted, "Machine");
                (
                    "rolled out",
                    format!("{kept} that no rollout replaces still drifted"),
                )
            }
            State::RollingOut | State::Complete => ("is rolling out", progress.counts()),
            State::Paused | State::Held => ("is paused", progress.message.clone()),
            State::Stalled => ("has stalled", progress.message.clone()),
        };
        format!("MachineSet {name} {verb}: {detail}")
    }
}

impl Report for Status {
    fn lines(&self) -> Vec<String> {
        let timeout = self
            .timed_out
            .then(|| "Timed out before the rollout ended".to_owned());
        [self.line()].into_iter().chain(timeout).collect()
    }

    fn is_clean(&self) -> bool {
        !self.timed_out && self.progress.state != State::Stalled
    }
}
