//! Lists a kind of object, watches it from there, and says when it no longer can.
//!
//! A watch that is quiet looks like one that is stuck. So each is asked to end after a short
//! period: that it does, on time, proves that nothing is held up on the way, and the next one
//! proves the permission. Now and then a listing of one object checks the API server's own cache.
//! After anything else the kind is listed again, since etcd may have been restored meanwhile.

mod items;
mod named;
mod position;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use axum::body::Body;
use futures::{AsyncBufReadExt, FutureExt, StreamExt, TryStreamExt};
use kube::core::params::WatchParams;
use tokio::sync::{SemaphorePermit, mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tracing::field::display;
use tracing::{debug, info, warn};

use self::items::Items;
pub use self::named::{Budget, Named};
use self::position::{Position, Sample};
use super::api::urls;
use super::client::Effect;
use super::error::unreadable;
use super::fields::named;
use super::raw::{Event, EventType, Head, Page, Update, project};
use super::{Client, KubeError, Lane, ListParams};
use crate::model::{Backoff, Object, Resource, Text, Time};

/// How long after its period a watch may end.
const MARGIN: Duration = Duration::from_secs(10);
/// An older etcd goes through all that is left for each page.
const LARGE_PAGE: u32 = 1000;
const PERIODS_PER_SAMPLE: u64 = 3;
/// After a listing comes a pause of this, or of `PAUSE_FACTOR` times as long as it took.
const MIN_PAUSE: Duration = Duration::from_millis(500);
const PAUSE_FACTOR: u32 = 3;
const RETRY: Backoff = Backoff {
    min: MIN_PAUSE,
    max: Duration::from_secs(15),
};
/// So many retries skip the line of routine polls, which can be minutes long.
const PROMPT_RETRIES: u32 = 4;

/// Why a watch cannot go on.
#[derive(Debug, thiserror::Error)]
enum Break {
    /// Routine, as when an API server restarts.
    #[error("the watch was cut off")]
    Cut,
    #[error("its events come late, or not at all")]
    Late,
    #[error("resourceVersions went back, as when etcd is restored")]
    Restored,
    #[error(transparent)]
    Failed(#[from] KubeError),
}

pub struct Watch<T> {
    pub resource: Resource,
    pub cluster: Client,
    /// Empty for all.
    pub namespace: Text,
    pub only: Option<Named>,
    /// How long each request lasts.
    pub period: Duration,
    pub clock: Box<dyn Fn() -> Time + Send + Sync>,
    /// A listing is wanted that began at this time or later.
    pub wanted: watch::Receiver<Time>,
    /// While it is full, nothing is read.
    pub updates: mpsc::Sender<Update<T>>,
}

/// What has gone wrong since a watch last ran its whole period.
#[derive(Default)]
struct Trouble {
    failures: u32,
    /// Being accepted then says nothing for the next watch.
    late: bool,
    logged: Option<String>,
}

impl Trouble {
    fn next_retry(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        RETRY.after(self.failures)
    }
}

impl<T: Object> Watch<T> {
    /// Runs until the receiver of `updates`, or the sender of `wanted`, is dropped.
    pub async fn run(self) {
        let (mut trouble, mut wanted) = (Trouble::default(), self.wanted.clone());
        let watching = async {
            while !self.updates.is_closed() {
                self.list_and_watch(&mut trouble).await;
            }
        };
        tokio::select! {
            biased;
            _ = wanted.wait_for(|_| false).map(drop) => {}
            () = watching => {}
        }
    }

    /// Returns when the next listing is due.
    async fn list_and_watch(&self, trouble: &mut Trouble) {
        let (began, timer) = ((self.clock)(), Instant::now());
        self.send(Update::Listing(began)).await;
        let listed = self.list().await;
        let pause = MIN_PAUSE.max(timer.elapsed() * PAUSE_FACTOR);
        let rested = Instant::now() + pause;
        let position = match listed {
            Ok(position) => Some(position),
            Err(KubeError::NotFound(_)) if T::OPTIONAL => None,
            Err(error) => {
                self.report(error.clone().into(), trouble).await;
                self.send(Update::ListingFailed(error.to_string())).await;
                let pause = trouble.next_retry().max(pause.min(RETRY.max));
                return match self.place() {
                    Err(budget) if trouble.failures > PROMPT_RETRIES => {
                        budget.await_poll(pause).await
                    }
                    _place => sleep(pause).await,
                };
            }
        };
        self.send(Update::Listed).await;
        let asked = async {
            let mut wanted = self.wanted.clone();
            let _ = wanted.wait_for(|since| *since > began).await;
            sleep_until(rested).await;
        };
        let broken = async {
            match (position, self.place()) {
                (Some(position), Ok(_place)) => {
                    let Err(reason) = self.follow(position, trouble).await;
                    self.report(reason, trouble).await;
                }
                (Some(_), Err(budget)) => {
                    *trouble = Trouble::default();
                    self.send(Update::Current).await;
                    return budget.await_poll(self.period).await;
                }
                (None, _) => self.send(Update::Current).await,
            }
            sleep_until(rested.max(Instant::now() + trouble.next_retry())).await;
        };
        tokio::select! {
            // Listings in quick succession keep up too, and leave no watch the time to prove it.
            () = asked => trouble.late = false,
            () = broken => {}
        }
    }

    async fn report(&self, reason: Break, trouble: &mut Trouble) {
        let (plural, cause) = (self.resource.plural, reason.to_string());
        trouble.late |= matches!(reason, Break::Late);
        if matches!(reason, Break::Cut) && trouble.failures == 0 {
            debug!("listing {plural} again: {cause}");
        } else if trouble.logged.replace(cause.clone()).as_ref() != Some(&cause) {
            let name = self.only.as_ref().map(|it| display(&it.name));
            warn!(name, "cannot watch {plural}, and will keep trying: {cause}");
        }
        self.send(Update::Stale).await;
    }

    /// With no `resourceVersion`, so that it shows all that was stored before it began.
    async fn list(&self) -> Result<Position, KubeError> {
        let (mut objects, mut only) = (0, self.selector().limit(LARGE_PAGE));
        loop {
            let (request, mut items) = (self.urls().list(&only), Items::default());
            let body = match self.only {
                // Thousands of new Machines may each have a Secret.
                Some(_) => self
                    .cluster
                    .request(Lane::Intake, Effect::Read, Box::new(|| request))
                    .await?
                    .into(),
                None => Body::new(self.cluster.open(request).await?),
            };
            let (mut chunks, overdue) = (body.into_data_stream(), self.cluster.deadline());
            while let Some(chunk) = timeout_at(overdue, chunks.next()).await? {
                items.push(&chunk.map_err(unreadable)?);
                while let Some(item) = items.next()? {
                    objects += 1;
                    self.send(project(item)?).await;
                }
            }
            let metadata = items.finish()?;
            let version = metadata.version()?;
            only.continue_token = metadata.next();
            if only.continue_token.is_none() {
                return Ok(Position { version, objects });
            }
        }
    }

    async fn sample(&self, position: Position) -> Result<Sample, Break> {
        let one = self.urls().list(&self.selector().limit(1));
        let body = self.cluster.send_now(one).await?;
        let page: Page<'_> = serde_json::from_str(&body).map_err(KubeError::from)?;
        let (rest, Page { metadata, items }) = (page.metadata.next().is_none().then_some(0), page);
        let first = items.first().map(|item| Head::of(item)?.version());
        let rest = rest.or(metadata.remaining_item_count);
        let sample = Sample {
            revision: metadata.version()?,
            version: first.transpose()?.unwrap_or_default(),
            objects: rest.map(|rest| rest.saturating_add(items.len())),
        };
        match sample.shows_restore(position) {
            true => Err(Break::Restored),
            false => Ok(sample),
        }
    }

    /// One watch after another, for as long as all is well.
    async fn follow(
        &self,
        mut position: Position,
        trouble: &mut Trouble,
    ) -> Result<Infallible, Break> {
        let mut round = 0;
        loop {
            round += 1;
            let before = position;
            let sample = match round % PERIODS_PER_SAMPLE == 0 {
                true => Some(self.sample(before).await?),
                false => None,
            };
            let opens = round == 1 && !trouble.late;
            self.watch_for_period(&mut position, opens).await?;
            if sample.is_some_and(|sample| sample.shows_loss(before, position)) {
                return Err(Break::Late);
            }
            let Trouble { late, logged, .. } = std::mem::take(trouble);
            if logged.is_some() {
                info!("watching {} again", self.resource.plural);
            }
            if late {
                self.send(Update::Current).await;
            }
        }
    }

    /// `opens` is whether being accepted makes the informer current.
    async fn watch_for_period(
        &self,
        position: &mut Position,
        mut opens: bool,
    ) -> Result<(), Break> {
        // The API server times the period by a clock of its own.
        let end = Instant::now() + self.period.mul_f64(0.9);
        loop {
            let before = *position;
            self.watch(position, std::mem::take(&mut opens)).await?;
            if Instant::now() >= end {
                return Ok(());
            }
            if *position == before {
                return Err(Break::Cut);
            }
            // In a burst the API server ends a watch whose reader lags. A listing would add to
            // the load, and a sample shows that it is still the same store.
            self.sample(*position).await?;
        }
    }

    async fn watch(&self, position: &mut Position, opens: bool) -> Result<(), Break> {
        let timeout = self.period.as_secs().try_into().unwrap_or_default();
        let mut params = WatchParams::default().timeout(timeout);
        params.field_selector = self.selector().field_selector;
        let request = self.urls().watch(&params, &position.version.to_string());
        let body = Body::new(self.cluster.open(request).await?);
        let overdue = Instant::now() + self.period + MARGIN.min(self.period);
        if opens {
            self.send(Update::Current).await;
        }
        let chunks = body.into_data_stream().map_err(io::Error::other);
        let mut lines = chunks.into_async_read().lines();
        let late = |_| Break::Late;
        while let Some(line) = timeout_at(overdue, lines.next()).await.map_err(late)? {
            // A stream that is cut may end in the middle of a line.
            let line = line.or(Err(Break::Cut))?;
            let event = serde_json::from_str(&line).or(Err(Break::Cut))?;
            self.take(event, position).await?;
        }
        Ok(())
    }

    async fn take(&self, event: Event<'_>, position: &mut Position) -> Result<(), Break> {
        if event.r#type == EventType::Error {
            let status: kube::core::Status =
                serde_json::from_str(event.object.get()).map_err(KubeError::from)?;
            return Err(match status.code {
                410 => Break::Cut,
                _ => KubeError::Refused(status.message).into(),
            });
        }
        let head = Head::of(event.object)?;
        let version = head.version()?;
        position.version = position.version.max(version);
        let (update, added) = match event.r#type {
            EventType::Bookmark | EventType::Error => return Ok(()),
            _ if version < position.version => return Err(Break::Restored),
            EventType::Added => (project(event.object)?, 1),
            EventType::Modified => (project(event.object)?, 0),
            EventType::Deleted => (head.removed(), -1),
        };
        position.objects = position.objects.saturating_add_signed(added);
        self.send(update).await;
        Ok(())
    }

    /// A watch on one object needs a place in its budget.
    fn place(&self) -> Result<Option<SemaphorePermit<'_>>, &Budget> {
        let budget = self.only.as_ref().map(|it| &*it.budget);
        budget.map(|it| it.try_watch().ok_or(it)).transpose()
    }

    fn selector(&self) -> ListParams {
        named(self.only.as_ref().map(|it| it.name.as_str()))
    }

    fn urls(&self) -> kube::core::Request {
        let resource = self.resource;
        urls(resource.api_version, resource.plural, &self.namespace)
    }

    async fn send(&self, update: Update<T>) {
        let _ = self.updates.send(update).await;
    }
}
