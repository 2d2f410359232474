//! Which Leases to take, and which jobs those that are held amount to.
//!
//! Where each cloud has a Lease, only those of the clouds in use are taken, so two drovers need not
//! meet on one. Each therefore takes its own first and then looks at all the others, and begins the
//! job only if none names another drover. Of two that do so at once, at least one sees the other.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::{OptionFuture, join_all};
use tokio::sync::watch;
use tokio::time::sleep;

use super::lock::{JobLease, LeaseApi, LeaseLock};
use super::record::{Holder, SUCCESSOR};
use crate::k8s::gate::Gate;
use crate::model::{Cloud, Controllers};

/// How often a standby looks that cannot watch, so that it follows a clean stop within a second.
const STANDBY_POLL: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct CloudsInUse {
    /// Once it is complete, it only grows.
    pub clouds: BTreeSet<Cloud>,
    /// Every Machine has been counted. Before that, a cloud's Lease allows only its first sweep.
    pub is_complete: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Leadership {
    pub jobs: Controllers,
    /// The clouds that the Machine job must leave alone, for want of their Lease.
    pub unleased: Vec<Cloud>,
    /// Each wanted Lease, whether it is ours, and whether something other than a drover holds it.
    pub leases: Vec<(&'static str, bool, bool)>,
    /// A Lease that was ours has passed on. There is no way back from this.
    pub lost: Option<&'static str>,
}

impl Leadership {
    pub fn of(jobs: Controllers) -> Self {
        Self {
            jobs,
            unleased: Vec::new(),
            leases: Vec::new(),
            lost: None,
        }
    }
}

pub struct Candidate {
    pub api: LeaseApi,
    pub locks: Vec<LeaseLock>,
    pub in_use: watch::Receiver<CloudsInUse>,
    /// It holds a cloud's Lease, and has seen since that no other drover holds any.
    pub is_alone: bool,
    /// It has read the Lease of every cloud that the Machines name.
    pub knows_clouds: bool,
    pub gate: Gate,
    pub news: watch::Sender<Leadership>,
}

impl Candidate {
    /// Returns when a Lease is lost.
    pub async fn contend(&mut self) {
        loop {
            let mut pause = self.api.election.retry_period();
            let is_due =
                |lock: &&mut LeaseLock| lock.renewed.is_some_and(|at| at.elapsed() >= pause / 2);
            join_all(
                self.locks
                    .iter_mut()
                    .filter(is_due)
                    .map(|lock| lock.renew(&self.api)),
            )
            .await;
            if !self.publish() {
                return;
            }
            let was_held = self.gate.holds_all();
            let stands_by = !self.acquire().await;
            if stands_by || self.awaits_go_controller() {
                pause = pause.min(STANDBY_POLL);
            }
            self.publish();
            let lifted = async {
                while self.gate.holds_all() {
                    sleep(STANDBY_POLL).await;
                }
            };
            let is_watched = stands_by && !self.locks.iter().any(LeaseLock::is_held);
            let is_leaders = |it: &&mut LeaseLock| matches!(it.holder, Some(Holder::Drover(_)));
            let leaders = self
                .locks
                .iter_mut()
                .find(is_leaders)
                .filter(|_| is_watched);
            let news = async {
                let ended = leaders.map(|lock| lock.outlast_holder(&self.api));
                if OptionFuture::from(ended).await != Some(true) {
                    sleep(pause).await;
                }
            };
            tokio::select! {
                () = news => {}
                () = lifted, if was_held => {}
                Ok(()) = self.in_use.changed() => {}
            }
        }
    }

    /// Takes what is wanted and free. Returns false if another drover leads, as the jobs stay
    /// together.
    async fn acquire(&mut self) -> bool {
        let in_use = self.in_use.borrow_and_update().clone();
        for lock in &mut self.locks {
            let is_used = |cloud| in_use.clouds.contains(&cloud);
            lock.is_wanted = lock.lease.cloud.is_none_or(is_used);
        }
        // It was taken for a first sweep, and the listing has failed.
        for lock in self
            .locks
            .iter_mut()
            .filter(|it| it.is_held() && !it.is_wanted)
        {
            lock.write(SUCCESSOR, &self.api).await;
            self.is_alone = false;
        }
        if let Some(verdict) = self.survey().await {
            return verdict;
        }
        // The `fallen` shortcut holds only if that drover can no longer renew the Lease that ran out.
        for lock in self.locks.iter_mut().filter(|lock| !lock.is_wanted) {
            let has_fallen = lock.holder == Some(Holder::Nobody) && lock.drover().is_some();
            if has_fallen && !lock.clear(&self.api).await {
                return false;
            }
        }
        let of_clouds = || self.locks.iter().filter(|it| it.lease.cloud.is_some());
        self.knows_clouds = in_use.is_complete || of_clouds().next().is_none();
        // A Go controller's cloud may yet turn out to be in use.
        if !self.knows_clouds && (in_use.clouds.is_empty() || of_clouds().any(|it| it.was_foreign))
        {
            return true;
        }
        let may_be_rival = |it: &LeaseLock| matches!(it.holder, None | Some(Holder::Drover(_)));
        let must_wait = self.is_displaced() || (!self.is_alone && of_clouds().any(may_be_rival));
        let is_first = must_wait || self.take(|lease| lease.cloud.is_some()).await;
        if !self.stand_alone().await || !is_first {
            return false;
        }
        !self.knows_clouds || self.take(|lease| lease.cloud.is_none()).await
    }

    /// Then drover must see the Lease run out before that controller's own standby does.
    fn awaits_go_controller(&self) -> bool {
        !self.gate.holds_all() && self.locks.iter().any(|it| it.is_wanted && it.was_foreign)
    }

    /// A Go controller reconciles every Machine of its namespace, whatever the cloud. So one whose
    /// cloud is in use keeps drover from the whole Machine job.
    fn is_displaced(&self) -> bool {
        let mut in_use = self.locks.iter().filter(|it| it.is_wanted);
        in_use.any(|it| it.lease.cloud.is_some() && it.was_foreign)
    }

    /// Reads the Leases that are not ours. Returns early with what `acquire` is to say.
    async fn survey(&mut self) -> Option<bool> {
        let leads = self.locks.iter().any(LeaseLock::is_held);
        let matters = |lock: &&mut LeaseLock| !lock.is_held() && (lock.is_wanted || !self.is_alone);
        // A drover stops all its jobs when one Lease runs out, so its others need not be waited for.
        let mut fallen = Vec::new();
        for lock in self.locks.iter_mut().filter(matters) {
            lock.read(&self.api).await;
            let name = lock.lease.name;
            match &lock.holder {
                Some(Holder::Nobody) => fallen.extend(lock.drover().map(str::to_owned)),
                Some(Holder::Drover(other)) if fallen.contains(other) => {
                    lock.holder = Some(Holder::Nobody);
                }
                Some(Holder::Drover(other)) if !leads => {
                    lock.say(format!("standing by: {other} holds Lease {name}"), false);
                    return Some(false);
                }
                Some(Holder::Foreign(_)) if !lock.is_wanted => {}
                Some(Holder::Drover(other) | Holder::Foreign(other)) => {
                    let line = format!(
                        "{other} holds Lease {name}, so drover leaves that job alone; stop that controller to let drover take over"
                    );
                    lock.say(line, true);
                }
                // Without a first look, another drover may be leading.
                None if !leads => return Some(true),
                _ => {}
            }
        }
        None
    }

    /// Returns false if another replica was quicker.
    async fn take(&mut self, pick: fn(&JobLease) -> bool) -> bool {
        for lock in self.locks.iter_mut().filter(|lock| pick(&lock.lease)) {
            let is_free = matches!(lock.holder, Some(Holder::Nobody | Holder::Me));
            // A held drover must neither displace a Go controller, nor let one back in by restarting.
            let may_take = !self.gate.holds_all() || lock.was_drovers();
            if lock.is_wanted && is_free && may_take && !lock.is_held() {
                lock.write(&self.api.me, &self.api).await;
                if lock.holder.is_none() {
                    return false;
                }
            }
        }
        true
    }

    /// Follows the first win of a cloud's Lease. If another drover may hold another's, ours are
    /// given up unused, and this returns false.
    async fn stand_alone(&mut self) -> bool {
        let of_clouds = self.locks.iter_mut().filter(|it| it.lease.cloud.is_some());
        let (held, others): (Vec<_>, _) = of_clouds.partition(|lock| lock.is_held());
        if self.is_alone || held.is_empty() {
            return true;
        }
        let cleared = join_all(others.into_iter().map(|lock| lock.clear(&self.api))).await;
        self.is_alone = !cleared.contains(&false);
        for lock in held.into_iter().filter(|_| !self.is_alone) {
            lock.write(SUCCESSOR, &self.api).await;
        }
        self.is_alone
    }

    /// Sets the gate, and tells the engine. Returns false if a Lease is lost.
    fn publish(&self) -> bool {
        let (all, was_open) = (|| self.locks.iter(), self.gate.is_leading());
        let is_anothers = |lock: &&LeaseLock| !matches!(lock.holder, None | Some(Holder::Me));
        let lost = all().filter(|lock| lock.is_held()).find(is_anothers);
        let deadline = self.api.election.renew_deadline();
        match (lost, all().filter_map(|lock| lock.renewed).min()) {
            (Some(_), _) => self.gate.close(),
            (None, Some(oldest)) => self.gate.lease_until(oldest + deadline),
            (None, None) => {}
        }
        let is_open = self.gate.is_leading();
        let mut new = Leadership::of(Controllers::NONE);
        new.lost = lost.map(|lock| lock.lease.name);
        let has_machines = self.is_alone && self.knows_clouds && !self.is_displaced();
        for lock in all() {
            let JobLease { name, jobs, cloud } = lock.lease;
            match lock.is_held() && (has_machines || cloud.is_none()) {
                true => new.jobs = new.jobs.or(jobs),
                false => new.unleased.extend(cloud),
            }
            let standing = (name, lock.is_held() && is_open, lock.was_foreign);
            new.leases.extend(lock.is_wanted.then_some(standing));
        }
        // Work that the gate has stopped must hear that it has opened.
        if new != *self.news.borrow() || (is_open && !was_open) {
            self.news.send_replace(new);
        }
        lost.is_none()
    }

    /// The first Lease goes last, as that is the one that a standby watches.
    pub async fn hand_over(&mut self) {
        self.gate.close();
        for lock in self.locks.iter_mut().rev().filter(|lock| lock.is_wanted) {
            // A write may have been cut off in flight.
            lock.read(&self.api).await;
            if lock.holder == Some(Holder::Me) {
                lock.write(SUCCESSOR, &self.api).await;
            }
        }
    }
}
