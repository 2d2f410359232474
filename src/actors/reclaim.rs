//! Deletes the VM of a Machine that the API server dropped in spite of its finalizer.
//!
//! A delete that has read an object without finalizers removes it even if one is stored meanwhile,
//! and both requests succeed (kubernetes/kubernetes#77988). drover may by then have sent the create.

use std::rc::Rc;
use std::sync::Arc;

use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::engine::{Engine, View};
use super::relay;
use crate::api::{Flow, Object};
use crate::cluster::ClusterError;
use crate::lifecycle::{Goal, History, Next, Presence, Subject, Vm};
use crate::model::{Answer, InstanceId, Outcome, Owner, Request, Scope};

/// Where a create was sent, and for whom, until the Machine records its VM.
pub struct Unrecorded {
    pub scope: Scope,
    pub owner: Owner,
}

pub struct Reclaim<F: Flow> {
    pub engine: Rc<Engine<F>>,
    /// As last seen.
    pub machine: Arc<F::Machine>,
    pub create: Unrecorded,
}

/// Whether a Machine of the same name takes the VM, as one restored from a backup would.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Heir {
    No,
    Maybe,
    Yes,
}

impl<F: Flow> Reclaim<F> {
    pub async fn run(self) {
        warn!("removed in spite of its finalizer, so the VM that was asked for is deleted");
        let (retry, mut told) = (&self.engine.hub.policy.timeouts.retry, None);
        for failures in 1..=u32::MAX {
            match self.attempt(&mut told).await {
                Some(end) => return info!("{end}"),
                None => sleep(retry.after(failures)).await,
            }
        }
    }

    /// Says how the matter ended, or gives up at a wait, as nothing is deleted on an old sighting.
    async fn attempt(&self, told: &mut Option<&'static str>) -> Option<&'static str> {
        let hub = &self.engine.hub;
        let view = View::new(&self.engine, self.machine.meta());
        let mut vm = Vm::new(History::Attempted, &hub.policy.timeouts, hub.now());
        while hub.mandate().covers(F::labels(&self.machine)) {
            let next = vm.advance(Goal::Remove { stop_first: false }, &self.subject(&view));
            if *vm.presence() == Presence::Gone {
                return Some("no VM of it is left");
            }
            if let Some(blocked) = vm.blocked()
                && told.replace(blocked.reason()) != Some(blocked.reason())
            {
                warn!("{blocked}");
            }
            match next {
                Next::Ask(request) => {
                    if let Request::Delete(id) = &request {
                        match self.live_heir(id).await.max(self.watched_heir(id)) {
                            Heir::Yes => return Some("its VM is left to the new Machine"),
                            Heir::Maybe => break,
                            Heir::No => {}
                        }
                    }
                    match self.ask(request).await {
                        Ok(Outcome::Revoked) => break,
                        answer => drop(vm.hear(answer, &self.subject(&view))),
                    }
                }
                Next::Sleep(until) => sleep(hub.clock.until(until)).await,
                _ => break,
            }
        }
        None
    }

    fn heir(&self, namesake: &F::Machine, id: &InstanceId) -> Heir {
        let location = &self.create.scope.place.location;
        match F::stored_id(namesake) {
            None => Heir::Maybe,
            Some((place, stored)) if stored == *id && place.location == *location => Heir::Yes,
            Some(_) => Heir::No,
        }
    }

    fn watched_heir(&self, id: &InstanceId) -> Heir {
        let namesakes = self.engine.machines.named(&self.create.owner.name);
        let each = namesakes.iter().map(|namesake| self.heir(namesake, id));
        each.max().unwrap_or(Heir::No)
    }

    async fn live_heir(&self, id: &InstanceId) -> Heir {
        let key = &self.machine.meta().key;
        match self.engine.hub.read_live(key).await {
            Ok(namesake) => self.heir(&namesake, id),
            Err(ClusterError::NotFound(_)) => Heir::No,
            _ => Heir::Maybe,
        }
    }

    async fn ask(&self, request: Request) -> Answer {
        let (engine, Unrecorded { scope, owner }) = (&self.engine, &self.create);
        let key = &self.machine.meta().key;
        let (receipt, mut heard) =
            relay::ask_revocably(&engine.clouds, scope.clone(), request.clone(), key);
        let is_unwanted =
            || matches!(&request, Request::Delete(id) if self.watched_heir(id) != Heir::No);
        let mut answer = loop {
            match timeout(engine.hub.policy.timeouts.poll, &mut heard).await {
                Ok(answer) => break answer,
                Err(_) if is_unwanted() => receipt.revoke(),
                Err(_) => {}
            }
        };
        // Whoever deleted the Machine saw no finalizer, and may count on an older VM staying.
        if let Ok(Outcome::Seen(seen)) = &mut answer {
            seen.instances.retain(|each| each.was_made_for(owner));
        }
        answer
    }

    fn subject<'a>(&'a self, view: &'a View<'a, F>) -> Subject<'a> {
        let hub = &self.engine.hub;
        Subject {
            owner: &self.create.owner,
            stored_id: None,
            provisioned: false,
            intent: None,
            scope: Ok(&self.create.scope),
            spec: None,
            groups: &[],
            // `attempt` makes the live read, before each delete.
            confirmed: true,
            hold: hub.mandate().policy.hold,
            neighbours: view,
            timeouts: &hub.policy.timeouts,
            now: hub.now(),
        }
    }
}
