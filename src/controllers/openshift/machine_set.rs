//! Keeps each MachineSet at its size, and its status current.

use std::cell::RefMut;
use std::rc::Rc;

use futures::FutureExt;
use futures::future::join_all;
use itertools::chain;
use tracing::info;

use super::reconcile_loop::{Action, Controller, Failure, Target};
use super::snapshot::{Snapshot, node_of};
use crate::api::openshift::machine::Machine;
use crate::api::openshift::machine_set::{MachineSet, SOURCE};
use crate::fleet::machine_set::SetSpec;
use crate::fleet::member::Member;
use crate::fleet::scaler::{Scaler, Step};
use crate::k8s::{KubeApi, KubeError, Lane, ListParams};
use crate::model::{Controllers, Holds, Meta, Object, ObjectKey, Text};

/// Creates make more work, so they leave room for the Machines already under way. The
/// lane also bounds how many of a step's requests are in flight.
const LANE: Lane = Lane::Intake;

pub struct Sets;

#[derive(Default)]
pub struct State {
    scaler: Scaler,
    generation: i64,
}

impl Controller for Sets {
    type Object = MachineSet;
    type State = State;
    const FAILURE: (&'static str, &'static str) = (SOURCE, "ReconcileError");
    const IS_ON: fn(Controllers) -> bool = |jobs| jobs.machine_set;

    fn reconcile(&mut self, target: Rc<Target<Self>>, at: &Snapshot, may_work: bool) -> Action {
        let (set, key, now) = (&target.object, &target.object.meta.key, at.now);
        if !at.active.covers(set.template_labels()) {
            return Action::default();
        }
        let State { scaler, generation } = &mut *target.state.borrow_mut();
        scaler.saw(|name| at.has_shown(&ObjectKey::new(key.namespace.clone(), name.clone())));
        if std::mem::replace(generation, set.generation) != set.generation {
            scaler.forget_surplus();
            if set.is_foreign() {
                info!(set = %key, "left alone: its providerSpec is for no cloud that drover drives");
            }
        }
        let spec = match &set.spec {
            _ if set.is_foreign() => return Action::default(),
            Ok(spec) if !set.is_paused() => spec,
            _ => return Action::write(set.status_write(None, now)),
        };
        let candidates = at.own_and_orphaned(&set.meta);
        let members = Vec::from_iter(candidates.filter(|machine| spec.includes(machine)));
        let nodes = at.engine.nodes.objects();
        let ready_since = |member: &Member| {
            let node = node_of(member, &nodes).filter(|node| node.is_ready())?;
            Some(node.condition("Ready")?.since.unwrap_or(node.meta.created))
        };
        let tally = spec.tally(&members, ready_since, now);
        let (mut random, blind) = (fastrand::Rng::new(), at.blind_until());
        let name = || set.machine_name(&mut random);
        let step = may_work.then(|| scaler.next(spec, &members, now, name));
        let may_shrink = !at.active.policy.hold.deletes && blind.is_none();
        let work = match step.flatten() {
            Some(Step::ListSurplus | Step::Delete(_)) if !may_shrink => None,
            step => step.map(|step| target.clone().run(step, spec.clone()).boxed_local()),
        };
        Action {
            write: set.status_write(Some(tally), now),
            work,
            requeue_at: chain!(tally.changes_at, scaler.deadline(), blind).min(),
        }
    }
}

impl Target<Sets> {
    /// Carries out one step, and tells the scaler of each result.
    async fn run(self: Rc<Self>, step: Step, spec: SetSpec) -> Result<(), Failure> {
        let results = match &step {
            Step::Create(names) => join_all(names.iter().map(|it| self.create(it))).await,
            Step::Delete(surplus) => join_all(surplus.iter().map(|it| self.delete(&it.meta))).await,
            Step::Adopt(orphans) => join_all(orphans.iter().map(|it| self.adopt(&it.meta))).await,
            Step::ListMembers | Step::ListSurplus => vec![self.list(&step, &spec).await],
        };
        Result::from_iter(results).inspect_err(|_| self.scaler().failed())
    }

    fn scaler(&self) -> RefMut<'_, Scaler> {
        RefMut::map(self.state.borrow_mut(), |state| &mut state.scaler)
    }

    fn machines(&self, lane: Lane) -> KubeApi {
        let namespace = &self.object.meta.key.namespace;
        (self.engine.context.cluster).api(lane, Machine::RESOURCE, namespace)
    }

    async fn create(&self, name: &Text) -> Result<(), Failure> {
        match self.machines(LANE).create(&self.object.machine(name)).await {
            Ok(_) => info!(set = %self.object.meta.key, "created Machine {name}"),
            Err(KubeError::Conflict(_)) => {}
            Err(error) => return Err(Failure::new(format!("cannot create Machine {name}"), error)),
        }
        self.scaler().created(name, self.engine.context.now());
        Ok(())
    }

    async fn delete(&self, meta: &Meta) -> Result<(), Failure> {
        let cluster = self.engine.context.cluster.stopped_by(Holds::on_deletes);
        let name = &meta.key.name;
        let deleted = cluster
            .delete(Lane::ScaleDown, Machine::RESOURCE, meta)
            .await;
        deleted.map_err(|error| Failure::new(format!("cannot delete Machine {name}"), error))?;
        info!(set = %self.object.meta.key, "deleted Machine {name}");
        self.scaler()
            .deleted(meta.uid.clone(), self.engine.context.now());
        Ok(())
    }

    async fn adopt(&self, meta: &Meta) -> Result<(), Failure> {
        let (context, name, uid) = (&self.engine.context, &meta.key.name, meta.uid.clone());
        // One that has changed since the pass may no longer be an orphan.
        let orphan = self.engine.machines.objects().get(&meta.key).cloned();
        let orphan = orphan.filter(|it| it.meta == *meta);
        if let Some(patch) = orphan.map(|it| self.object.adoption(&it)) {
            let adoption = self
                .engine
                .patch_machine(&context.cluster, LANE, &uid, patch);
            match adoption.await {
                Ok(()) => info!(set = %self.object.meta.key, "adopted Machine {name}"),
                Err(error) if error.is_outdated() => {}
                Err(error) => {
                    self.scaler().adoption_failed(uid, context.now());
                    return Err(Failure::new(format!("cannot adopt Machine {name}"), error));
                }
            }
        }
        self.scaler().adopted(uid, meta.version);
        Ok(())
    }

    async fn list(&self, step: &Step, spec: &SetSpec) -> Result<(), Failure> {
        let only = ListParams::default().labels(&spec.selector.to_string());
        let act_on = self.engine.context.active().act_on.clone();
        let project = move |json: &str| Ok(Member::from(&Machine::parse(json)?).within(&act_on));
        let lane = match step {
            Step::ListSurplus => Lane::ScaleDown,
            _ => LANE,
        };
        let live = self.machines(lane).list(only, project).await;
        let live = live.map_err(|error| Failure::new("cannot list its Machines", error))?;
        let members = live.iter().filter(|machine| spec.includes(machine));
        let uids = members.map(|member| member.meta.uid.clone());
        let (state, now) = (&mut *self.state.borrow_mut(), self.engine.context.now());
        match step {
            _ if state.generation != self.object.generation => {}
            Step::ListSurplus => state.scaler.set_surplus(spec.surplus(&live), now),
            _ => state.scaler.expect(uids.collect(), now),
        }
        Ok(())
    }
}
