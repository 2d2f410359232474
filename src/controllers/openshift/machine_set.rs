//! Keeps each MachineSet at its size, and its status current.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::join_all;
use itertools::chain;
use tracing::info;

use super::reconcile_loop::{Action, Controller, Failure};
use super::snapshot::{Snapshot, node_of};
use crate::api::openshift::OpenshiftReconciler;
use crate::api::openshift::machine::Machine;
use crate::api::openshift::machine_set::{MachineSet, SOURCE};
use crate::engine::Engine;
use crate::fleet::machine_set::SetSpec;
use crate::fleet::member::Member;
use crate::fleet::scaler::{Scaler, Step};
use crate::k8s::{KubeApi, KubeError, Lane, ListParams};
use crate::model::{Controllers, Holds, Object, ObjectKey, Text};

/// Creates and deletes make more work, so they leave room for the Machines already under way. The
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

    fn reconcile(
        &mut self,
        set: &Arc<MachineSet>,
        state: &Rc<RefCell<State>>,
        snapshot: &Snapshot<'_>,
        may_work: bool,
    ) -> Action {
        if !snapshot.active.covers(set.template_labels()) {
            return Action::default();
        }
        let (key, now) = (&set.meta.key, snapshot.now);
        let State { scaler, generation } = &mut *state.borrow_mut();
        scaler.saw(|name| snapshot.has_shown(&ObjectKey::new(key.namespace.clone(), name.clone())));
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
        let candidates = snapshot.own_and_orphaned(&set.meta);
        let members = Vec::from_iter(candidates.filter(|machine| spec.includes(machine)));
        let nodes = snapshot.engine.nodes.objects();
        let ready_since = |member: &Member| {
            let node = node_of(member, &nodes).filter(|node| node.is_ready())?;
            Some(node.condition("Ready")?.since.unwrap_or(node.meta.created))
        };
        let tally = spec.tally(&members, ready_since, now);
        let (mut random, blind) = (fastrand::Rng::new(), snapshot.blind_until());
        let may_shrink = !snapshot.active.policy.hold.deletes && blind.is_none();
        let step =
            may_work.then(|| scaler.next(spec, &members, now, || set.machine_name(&mut random)));
        let step = step
            .flatten()
            .filter(|it| may_shrink || !matches!(it, Step::ListSurplus | Step::Delete(_)));
        let job = || Job {
            engine: snapshot.engine.clone(),
            machines: (snapshot.engine.context.cluster).api(
                LANE,
                Machine::RESOURCE,
                &key.namespace,
            ),
            set: set.clone(),
            state: state.clone(),
        };
        Action {
            write: set.status_write(Some(tally), now),
            work: step.map(|step| job().run(step, spec.clone()).boxed_local()),
            requeue_at: chain!(tally.changes_at, scaler.deadline(), blind).min(),
        }
    }
}

/// Carries out one step, and tells the scaler of each result.
struct Job {
    engine: Rc<Engine<OpenshiftReconciler>>,
    machines: KubeApi,
    set: Arc<MachineSet>,
    state: Rc<RefCell<State>>,
}

impl Job {
    async fn run(self, step: Step, spec: SetSpec) -> Result<(), Failure> {
        let results = match &step {
            Step::Create(names) => join_all(names.iter().map(|it| self.create(it))).await,
            Step::Delete(surplus) => join_all(surplus.iter().map(|it| self.delete(it))).await,
            Step::Adopt(orphans) => join_all(orphans.iter().map(|it| self.adopt(it))).await,
            Step::ListMembers | Step::ListSurplus => vec![self.list(&step, &spec).await],
        };
        Result::from_iter(results).inspect_err(|_| self.scaler().failed())
    }

    fn scaler(&self) -> RefMut<'_, Scaler> {
        RefMut::map(self.state.borrow_mut(), |state| &mut state.scaler)
    }

    async fn create(&self, name: &Text) -> Result<(), Failure> {
        match self.machines.create(&self.set.machine(name)).await {
            Ok(_) => info!(set = %self.set.meta.key, "created Machine {name}"),
            Err(KubeError::Conflict(_)) => {}
            Err(error) => return Err(Failure::new(format!("cannot create Machine {name}"), error)),
        }
        self.scaler().created(name, self.engine.context.now());
        Ok(())
    }

    async fn delete(&self, Member { meta, .. }: &Member) -> Result<(), Failure> {
        let (cluster, name) = (
            self.engine.context.cluster.stopped_by(Holds::on_deletes),
            &meta.key.name,
        );
        let deleted = cluster.delete(LANE, Machine::RESOURCE, meta).await;
        deleted.map_err(|error| Failure::new(format!("cannot delete Machine {name}"), error))?;
        info!(set = %self.set.meta.key, "deleted Machine {name}");
        self.scaler().deleted(meta.uid.clone());
        Ok(())
    }

    async fn adopt(&self, Member { meta, .. }: &Member) -> Result<(), Failure> {
        let (name, uid) = (&meta.key.name, meta.uid.clone());
        // One that has changed since the pass may no longer be an orphan.
        let orphan = self.engine.machines.objects().get(&meta.key).cloned();
        if let Some(orphan) = orphan.filter(|it| it.meta == *meta) {
            match self
                .machines
                .patch(name, false, &self.set.adoption(&orphan))
                .await
            {
                Ok(_) => info!(set = %self.set.meta.key, "adopted Machine {name}"),
                Err(KubeError::Conflict(_) | KubeError::NotFound(_)) => {}
                Err(error) => {
                    self.scaler()
                        .adoption_failed(uid, self.engine.context.now());
                    return Err(Failure::new(format!("cannot adopt Machine {name}"), error));
                }
            }
        }
        self.scaler().adopted(uid, meta.version);
        Ok(())
    }

    async fn list(&self, step: &Step, spec: &SetSpec) -> Result<(), Failure> {
        let (context, only) = (
            &self.engine.context,
            ListParams::default().labels(&spec.selector.to_string()),
        );
        let act_on = context.active().act_on.clone();
        let project = move |json: &str| Ok(Member::from(&Machine::parse(json)?).within(&act_on));
        let live = self.machines.list(only, project).await;
        let live = live.map_err(|error| Failure::new("cannot list its Machines", error))?;
        let members = live.iter().filter(|machine| spec.includes(machine));
        let uids = members.map(|member| member.meta.uid.clone());
        let State { scaler, generation } = &mut *self.state.borrow_mut();
        match step {
            _ if *generation != self.set.generation => {}
            Step::ListSurplus => scaler.set_surplus(spec.surplus(&live), context.now()),
            _ => scaler.expect(uids.collect(), context.now()),
        }
        Ok(())
    }
}
