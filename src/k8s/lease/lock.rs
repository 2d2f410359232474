//! Reading and writing one Lease.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use super::record::{Holder, Sighting, held_by, identity};
use crate::k8s::connect::root_cause;
use crate::model::Election;

/// Where the Leases are, and who asks for them.
pub struct Desk {
    pub api: kube::Api<Lease>,
    pub me: String,
    pub election: Election,
}

/// What is known of one Lease.
pub struct LeaseLock {
    pub name: &'static str,
    lease: Option<Lease>,
    sighting: Option<Sighting>,
    /// `None` if the last read failed.
    pub holder: Option<Holder>,
    /// When the latest write that made or kept it ours was sent.
    pub renewed: Option<Instant>,
    /// The last thing logged about it.
    said: String,
}

impl LeaseLock {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            lease: None,
            sighting: None,
            holder: None,
            renewed: None,
            said: String::new(),
        }
    }

    pub fn identity(&self) -> Option<String> {
        Some(identity(self.lease.as_ref()?.spec.as_ref()?).to_owned())
    }

    /// A renewal that is late still counts if nobody has written in between.
    pub async fn renew(&mut self, desk: &Desk) {
        if !self.write(&desk.me, desk).await {
            self.read(desk).await;
            if self.holder == Some(Holder::Me) {
                self.write(&desk.me, desk).await;
            }
        }
    }

    pub async fn read(&mut self, desk: &Desk) {
        self.holder = None;
        match desk.ask(desk.api.get_opt(self.name)).await {
            Ok(lease) => self.note(lease, desk),
            Err(cause) => self.say(
                format!(
                    "cannot read Lease {}: {}",
                    self.name,
                    cause.unwrap_or_default()
                ),
                true,
            ),
        }
    }

    /// Conditional on the version that was last seen. After a conflict the holder is unknown.
    pub async fn write(&mut self, holder: &str, desk: &Desk) -> bool {
        let (sent, options) = (Instant::now(), PostParams::default());
        let mut lease = self.lease.clone().unwrap_or_default();
        let (old, now) = (
            lease.spec.take().unwrap_or_default(),
            MicroTime(k8s_openapi::jiff::Timestamp::now()),
        );
        lease.metadata.name = Some(self.name.to_owned());
        lease.spec = Some(held_by(holder, old, desk.election.lease_duration, now));
        let stored = match self.lease {
            Some(_) => {
                desk.ask(desk.api.replace(self.name, &options, &lease))
                    .await
            }
            None => desk.ask(desk.api.create(&options, &lease)).await,
        };
        match stored {
            Ok(lease) => {
                self.note(Some(lease), desk);
                self.renewed = (holder == desk.me).then_some(sent);
                let verb = if holder == desk.me {
                    "holding"
                } else {
                    "handed over"
                };
                self.say(format!("{verb} Lease {}", self.name), false);
                return true;
            }
            Err(None) => self.holder = None,
            Err(Some(cause)) => {
                self.say(format!("cannot write Lease {}: {cause}", self.name), true)
            }
        }
        false
    }

    fn note(&mut self, lease: Option<Lease>, desk: &Desk) {
        let spec = match &lease {
            Some(lease) => lease.spec.clone(),
            None => self.sighting.as_ref().and_then(|it| it.remains(&desk.me)),
        };
        let now = Instant::now();
        let sighting = Sighting::after(self.sighting.take(), spec.unwrap_or_default(), now);
        self.holder = Some(sighting.holder(&desk.me, desk.election.lease_duration, now));
        (self.lease, self.sighting) = (lease, Some(sighting));
    }

    /// Logs a line unless it only repeats the last. Reads and writes that fail by turns are one trouble.
    pub fn say(&mut self, line: String, is_trouble: bool) {
        let is_failure = |line: &str| line.starts_with("cannot");
        if line != self.said && !(is_failure(&line) && is_failure(&self.said)) {
            match is_trouble {
                true => warn!("{line}"),
                false => info!("{line}"),
            }
            self.said = line;
        }
    }
}

impl Desk {
    /// Fails with the cause, or with none after a conflict. A hung request leaves time for another.
    async fn ask<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Option<String>> {
        match timeout(self.election.renew_deadline() / 2, request).await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => Err(None),
            Ok(Err(error)) => Err(Some(root_cause(&error))),
            Err(_) => Err(Some("the API server did not answer in time".to_owned())),
        }
    }
}
