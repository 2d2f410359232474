//! Contends for the Leases. It has a thread and a connection of its own and skips the rate limit, so
//! no backlog can delay a renewal.

use std::io;
use std::thread::JoinHandle;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use super::lock::{Desk, LeaseLock};
use super::record::{Holder, PREFIX, SUCCESSOR};
use crate::k8s::{ConnectError, Gate, client};
use crate::model::{Controllers, Election, Kubeconfig, Text};

/// The Leases that must all be held before `jobs` are done.
#[derive(Clone, Debug, PartialEq)]
pub struct LeaseGroup {
    pub leases: Vec<&'static str>,
    pub jobs: Controllers,
}

/// How often a standby looks, so that it follows a clean stop within a second.
const STANDBY_POLL: Duration = Duration::from_millis(500);
/// An exit waits no longer than this for an API server that is away.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub struct Leadership {
    pub jobs: Controllers,
    /// Each Lease, whether it is ours, and whether something other than a drover holds it.
    pub leases: Vec<(&'static str, bool, bool)>,
    /// How often the gate has opened.
    pub openings: u32,
    /// A Lease that was ours has passed on. There is no way back from this.
    pub lost: Option<&'static str>,
}

impl Leadership {
    pub fn of(jobs: Controllers) -> Self {
        Self {
            jobs,
            leases: Vec::new(),
            openings: 0,
            lost: None,
        }
    }
}

pub struct Elector {
    pub leadership: watch::Receiver<Leadership>,
    resign: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Elector {
    /// Shuts the gate until a Lease is won.
    pub async fn start(
        cluster: Kubeconfig,
        namespace: Text,
        seats: Vec<LeaseGroup>,
        election: Election,
        gate: Gate,
    ) -> io::Result<Self> {
        gate.lease_until(Instant::now());
        let (news, leadership) = watch::channel(Leadership::of(Controllers::NONE));
        let (resign, resigned) = oneshot::channel();
        let (report, connected) = oneshot::channel::<Result<(), ConnectError>>();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let contend = async move {
            let api = match client(&cluster).await {
                Ok((client, _)) => kube::Api::namespaced(client, &namespace),
                Err(error) => return drop(report.send(Err(error))),
            };
            drop(report.send(Ok(())));
            let host = std::env::var("HOSTNAME").unwrap_or_default();
            let me = format!("{PREFIX}{host}_{}", uuid::Uuid::new_v4());
            info!("contending for Leases in namespace {namespace} as {me}");
            let mut candidate = Candidate {
                slots: seats
                    .iter()
                    .flat_map(|seat| &seat.leases)
                    .map(|name| LeaseLock::new(name))
                    .collect(),
                desk: Desk { api, me, election },
                seats,
                gate,
                news,
            };
            tokio::select! {
                () = candidate.contend() => {}
                _ = resigned => {}
            }
            let _ = timeout(HANDOVER_PATIENCE, candidate.hand_over()).await;
        };
        let thread = std::thread::Builder::new().name("drover-lease".into());
        let thread = thread.spawn(move || runtime.block_on(contend))?;
        connected
            .await
            .map_err(io::Error::other)?
            .map_err(io::Error::other)?;
        Ok(Self {
            leadership,
            resign,
            thread,
        })
    }

    /// Leaves the Leases to the next drover. The gate must be closed by now.
    pub fn resign(self) {
        drop(self.resign);
        let _ = self.thread.join();
    }
}

struct Candidate {
    desk: Desk,
    seats: Vec<LeaseGroup>,
    slots: Vec<LeaseLock>,
    gate: Gate,
    news: watch::Sender<Leadership>,
}

impl Candidate {
    async fn contend(&mut self) {
        loop {
            let held = self.slots.iter_mut().filter(|slot| slot.renewed.is_some());
            join_all(held.map(|slot| slot.renew(&self.desk))).await;
            if !self.publish() {
                return;
            }
            let is_standby = !self.acquire().await;
            self.publish();
            let period = self.desk.election.retry_period();
            sleep(if is_standby {
                period.min(STANDBY_POLL)
            } else {
                period
            })
            .await;
        }
    }

    /// Takes what is free. Returns false if another drover leads, as the jobs stay together.
    async fn acquire(&mut self) -> bool {
        let leads = self.slots.iter().any(|slot| slot.renewed.is_some());
        // A drover stops all its jobs when one Lease runs out, so its others need not be waited for.
        let mut fallen = None;
        for slot in self.slots.iter_mut().filter(|slot| slot.renewed.is_none()) {
            slot.read(&self.desk).await;
            match &slot.holder {
                Some(Holder::Nobody) if fallen.is_none() => fallen = slot.identity(),
                Some(Holder::Drover(name)) if Some(name) == fallen.as_ref() => {
                    slot.holder = Some(Holder::Nobody);
                }
                Some(Holder::Drover(name)) if !leads => {
                    slot.say(format!("standing by: {name} holds Lease {}", slot.name), false);
                    return false;
                }
                Some(Holder::Drover(name) | Holder::Foreign(name)) => slot.say(
                    format!("{name} holds Lease {}, so drover leaves that job alone; stop that controller to let drover take over", slot.name),
                    true,
                ),
                // Without a first look, another drover may be leading.
                None if !leads => return true,
                _ => {}
            }
        }
        for seat in &self.seats {
            let of_seat = self
                .slots
                .iter_mut()
                .filter(|slot| seat.leases.contains(&slot.name));
            for slot in of_seat.filter(|slot| slot.renewed.is_none()) {
                if !matches!(slot.holder, Some(Holder::Nobody | Holder::Me)) {
                    break;
                }
                if !slot.write(&self.desk.me, &self.desk).await && slot.holder.is_none() {
                    // Another replica was quicker.
                    return false;
                }
                if slot.renewed.is_none() {
                    break;
                }
            }
        }
        true
    }

    /// Sets the gate, and tells the engine. Returns false if a Lease is lost.
    fn publish(&self) -> bool {
        let held = || self.slots.iter().filter(|slot| slot.renewed.is_some());
        let lost = held().find(|slot| {
            slot.holder
                .as_ref()
                .is_some_and(|holder| *holder != Holder::Me)
        });
        let was_open = self.gate.is_leading();
        match (lost, held().filter_map(|slot| slot.renewed).min()) {
            (Some(_), _) => self.gate.close(),
            (None, Some(oldest)) => self
                .gate
                .lease_until(oldest + self.desk.election.renew_deadline()),
            (None, None) => {}
        }
        let is_won = |seat: &&LeaseGroup| {
            seat.leases
                .iter()
                .all(|name| held().any(|slot| slot.name == *name))
        };
        let won = self.seats.iter().filter(is_won);
        let jobs = won.fold(Controllers::NONE, |all, seat| all.or(seat.jobs));
        let old = self.news.borrow().clone();
        let new = Leadership {
            jobs,
            leases: Vec::from_iter(self.slots.iter().map(|slot| {
                let foreign = matches!(slot.holder, Some(Holder::Foreign(_)));
                (
                    slot.name,
                    slot.renewed.is_some() && self.gate.is_leading(),
                    foreign,
                )
            })),
            openings: old.openings + u32::from(self.gate.is_leading() && !was_open),
            lost: lost.map(|slot| slot.name),
        };
        if new != old {
            self.news.send_replace(new);
        }
        lost.is_none()
    }

    /// The first Lease goes last, as that is the one that a standby watches.
    async fn hand_over(&mut self) {
        self.gate.close();
        for slot in self.slots.iter_mut().rev() {
            // A write may have been cut off in flight.
            slot.read(&self.desk).await;
            if slot.holder == Some(Holder::Me) {
                slot.write(SUCCESSOR, &self.desk).await;
            }
        }
    }
}
