//! Reading, watching and writing one Lease.

use std::pin::pin;

use futures::TryStreamExt;
use futures::stream::once;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{PostParams, WatchEvent, WatchParams};
use tokio::time::{Instant, timeout, timeout_at};
use tracing::{info, warn};

use super::record::{Holder, PREFIX, SUCCESSOR, Sighting, held_by, identity};
use crate::k8s::error::KubeError;
use crate::model::{Cloud, Controllers, Election};
use crate::system;

/// A Lease, and the jobs that it stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JobLease {
    pub name: &'static str,
    pub jobs: Controllers,
    /// If set, it is good for this cloud alone, and is taken only once the cloud is in use.
    pub cloud: Option<Cloud>,
}

/// Where the Leases are, and who asks for them.
pub struct LeaseApi {
    pub api: kube::Api<Lease>,
    pub me: String,
    pub election: Election,
}

impl LeaseApi {
    /// A hung request leaves time for another.
    async fn ask<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, KubeError> {
        match timeout(self.election.renew_deadline() / 2, request).await? {
            Err(kube::Error::Api(it)) if it.code == 409 => Err(KubeError::Conflict(it.message)),
            reply => Ok(reply?),
        }
    }
}

/// What is known of one Lease.
pub struct LeaseLock {
    pub lease: JobLease,
    pub is_wanted: bool,
    object: Option<Lease>,
    sighting: Option<Sighting>,
    /// `None` if the last read failed, and after a conflict.
    pub holder: Option<Holder>,
    /// Something other than a drover held it at the last read that succeeded.
    pub was_foreign: bool,
    /// When the latest write that made or kept it ours was sent.
    pub renewed: Option<Instant>,
    /// Until a watch is forbidden.
    may_watch: bool,
    /// The last thing logged about it.
    said: String,
}

impl LeaseLock {
    pub fn new(lease: JobLease) -> Self {
        Self {
            lease,
            is_wanted: lease.cloud.is_none(),
            object: None,
            sighting: None,
            holder: None,
            was_foreign: false,
            renewed: None,
            may_watch: true,
            said: String::new(),
        }
    }

    pub fn is_held(&self) -> bool {
        self.renewed.is_some()
    }

    /// The drover that it names, even if it has run out.
    pub fn drover(&self) -> Option<&str> {
        let name = identity(self.object.as_ref()?.spec.as_ref()?);
        (name.starts_with(PREFIX) && name != SUCCESSOR).then_some(name)
    }

    /// Whether a drover was the last to write it.
    pub fn was_drovers(&self) -> bool {
        let spec = self.object.as_ref().and_then(|it| it.spec.as_ref());
        spec.is_some_and(|spec| identity(spec).starts_with(PREFIX))
    }

    /// A renewal that is late still counts if nobody has written in between.
    pub async fn renew(&mut self, api: &LeaseApi) {
        if !self.write(&api.me, api).await {
            self.read(api).await;
            if self.holder == Some(Holder::Me) {
                self.write(&api.me, api).await;
            }
        }
    }

    /// Returns whether no drover holds it, or could go on with a late renewal.
    pub async fn clear(&mut self, api: &LeaseApi) -> bool {
        if self.holder == Some(Holder::Nobody) && self.drover().is_some() {
            return self.write(SUCCESSOR, api).await;
        }
        self.read(api).await;
        matches!(self.holder, Some(Holder::Nobody | Holder::Foreign(_))) && self.drover().is_none()
    }

    pub async fn read(&mut self, api: &LeaseApi) {
        let name = self.lease.name;
        self.holder = None;
        match api.ask(api.api.get_opt(name)).await {
            Ok(object) => self.note(object, api),
            Err(cause) => self.say(format!("cannot read Lease {name}: {cause}"), true),
        }
    }

    /// Watches for as long as its holder renews it. Returns whether it has passed on or run out,
    /// and false if the watch cannot tell. Either way only a read decides what follows.
    pub async fn outlast_holder(&mut self, api: &LeaseApi) -> bool {
        match self.watch(api).await {
            Err(kube::Error::Api(status)) if status.code == 403 => {
                info!(
                    "polling Lease {}, as it may not be watched",
                    self.lease.name
                );
                self.may_watch = false;
                false
            }
            outcome => outcome.unwrap_or(false),
        }
    }

    async fn watch(&mut self, api: &LeaseApi) -> kube::Result<bool> {
        let version = self.object.as_ref().and_then(Lease::resource_version);
        let Some(version) = version.filter(|_| self.may_watch) else {
            return Ok(false);
        };
        let only = WatchParams::default().fields(&format!("metadata.name={}", self.lease.name));
        let mut events = pin!(once(api.api.watch(&only, &version)).try_flatten());
        let holder = self.holder.clone();
        while let Some(sighting) = self.sighting.as_ref().filter(|_| self.holder == holder) {
            let expiry = sighting.expiry(api.election.lease_duration);
            match timeout_at(expiry, events.try_next())
                .await
                .ok()
                .transpose()?
            {
                Some(Some(WatchEvent::Modified(object))) => self.note(Some(object), api),
                Some(Some(WatchEvent::Bookmark(_))) => {}
                Some(_) => return Ok(false),
                None => break,
            }
        }
        Ok(true)
    }

    /// Conditional on the version that was last seen.
    pub async fn write(&mut self, holder: &str, api: &LeaseApi) -> bool {
        let (name, sent, options) = (self.lease.name, Instant::now(), PostParams::default());
        let mut object = self.object.clone().unwrap_or_default();
        let old = object.spec.take().unwrap_or_default();
        // The Kubernetes types have another version of jiff.
        let now = Timestamp::from_microsecond(system::now().as_microsecond());
        let now = MicroTime(now.unwrap_or_default());
        object.metadata.name = Some(name.to_owned());
        object.spec = Some(held_by(holder, old, api.election.lease_duration, now));
        // A Lease that is given up may have gone, whatever the reply says.
        self.renewed.take_if(|_| holder != api.me);
        let stored = match self.object {
            Some(_) => api.ask(api.api.replace(name, &options, &object)).await,
            None => api.ask(api.api.create(&options, &object)).await,
        };
        match stored {
            Ok(object) => {
                self.note(Some(object), api);
                self.renewed = (holder == api.me).then_some(sent);
                let verb = self.renewed.map_or("handed over", |_| "holding");
                self.say(format!("{verb} Lease {name}"), false);
                return true;
            }
            Err(KubeError::Conflict(_)) => self.holder = None,
            Err(cause) => self.say(format!("cannot write Lease {name}: {cause}"), true),
        }
        false
    }

    fn note(&mut self, object: Option<Lease>, api: &LeaseApi) {
        let spec = match &object {
            Some(object) => object.spec.clone(),
            None => self.sighting.as_ref().and_then(|it| it.remains(&api.me)),
        };
        let now = Instant::now();
        let sighting = Sighting::after(self.sighting.take(), spec.unwrap_or_default(), now);
        self.holder = Some(sighting.holder(&api.me, api.election.lease_duration, now));
        self.was_foreign = matches!(self.holder, Some(Holder::Foreign(_)));
        (self.object, self.sighting) = (object, Some(sighting));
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
