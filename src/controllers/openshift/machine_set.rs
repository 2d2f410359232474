//! Keeps each MachineSet at its size, rolls it if it asks for that, and keeps its status current.

use std::cell::RefMut;
use std::rc::Rc;

use futures::FutureExt;
use futures::future::join_all;
use itertools::chain;
use serde_json::json;
use tracing::{info, warn};

use super::reconcile_loop::{Action, Controller, Failure, Target};
use super::snapshot::{Snapshot, node_of};
use crate::api::openshift::machine::Machine;
use crate::api::openshift::machine_set::{
    MachineSet, Observation, PAUSE_ANNOTATION, Pruned, Replica, SOURCE, Survey,
};
use crate::fleet::machine_set::SetSpec;
use crate::fleet::member::Member;
use crate::fleet::rollout;
use crate::fleet::scaler::{Scaler, Step};
use crate::k8s::{KubeApi, KubeError, Lane, ListParams};
use crate::model::{Controllers, Event, HashSet, Holds, Meta, Object, ObjectKey, Text, Write};
use crate::node::Node;
use crate::telemetry::metrics::SetSample;

/// Creates make more work, so they leave room for the Machines already under way. The
/// lane also bounds how many of a step's requests are in flight.
const LANE: Lane = Lane::Intake;

#[derive(Default)]
pub struct Sets {
    samples: Vec<SetSample>,
    /// How many sets are rolling out: so far in this pass, and in the last.
    rolling: usize,
    rolled: usize,
}

#[derive(Default)]
pub struct State {
    scaler: Scaler,
    generation: i64,
    pruned: Pruned,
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
        let State {
            scaler,
            generation,
            pruned,
        } = &mut *target.state.borrow_mut();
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
            _ => return Action::write(set.status_write(None, pruned, now)),
        };
        let candidates = Vec::from_iter(at.own_and_orphaned(&set.meta));
        let members = Vec::from_iter(candidates.iter().copied().filter(|it| spec.includes(it)));
        let (machines, nodes) = (at.engine.machines.objects(), at.engine.nodes.objects());
        let tally = spec.tally(&members, |it| node_of(it, &nodes)?.ready_since(), now);
        let replicas = candidates.iter().filter_map(|&member| {
            let machine = machines
                .get(&member.meta.key)
                .filter(|it| set.controls(it))?;
            let unlinked = || set.unlinked_node(machine, nodes.values().map(|it| &**it));
            let node = node_of(member, &nodes).or_else(unlinked);
            Some(Replica {
                member,
                machine,
                node,
            })
        });
        let Survey { drift, rollout } = set.survey(spec, replicas, at.active.policy.hold, now);
        let (mut random, blind) = (fastrand::Rng::new(), at.blind_until());
        let (name, rolling) = (
            || set.machine_name(&mut random),
            rollout.iter().flatten().next(),
        );
        let step = may_work.then(|| scaler.next(spec, &members, rolling, now, name));
        let may_shrink = !at.active.policy.hold.deletes && blind.is_none();
        let work = match step.flatten() {
            Some(Step::ListSurplus | Step::ListForRollout | Step::Delete(_)) if !may_shrink => None,
            step => step.map(|step| target.clone().run(step, spec.clone()).boxed_local()),
        };
        let rollout = rollout.map(|it| it.map(|it| it.progress(spec, &members)));
        let progress = rollout.iter().flatten().next();
        self.samples.push(SetSample {
            key: key.clone(),
            drifted: drift.count,
            is_stalled: progress.is_some_and(|it| it.state == rollout::State::Stalled),
        });
        self.rolling +=
            usize::from(progress.is_some_and(|it| it.state == rollout::State::RollingOut));
        let deadline = progress.and_then(|it| it.changes_at);
        let seen = Observation {
            tally,
            // No other controller writes these conditions, so a shadow would report every set.
            drift: at.engine.context.gate.shadow().is_none().then_some(drift),
            rollout,
        };
        Action {
            write: set.status_write(Some(seen), pruned, now),
            work,
            requeue_at: chain!(tally.changes_at, deadline, scaler.deadline(), blind).min(),
        }
    }

    fn end_pass(&mut self, at: &Snapshot) {
        let samples = std::mem::take(&mut self.samples);
        at.engine.context.metrics.sample_sets(samples);
        self.rolled = std::mem::take(&mut self.rolling);
    }

    fn is_urgent(&self) -> bool {
        self.rolled > 0
    }

    fn stored(state: &mut State, write: &Write, set: &MachineSet) {
        state.pruned.note(write, set);
    }
}

impl Target<Sets> {
    /// Carries out one step, and tells the scaler of each result.
    async fn run(self: Rc<Self>, step: Step, spec: SetSpec) -> Result<(), Failure> {
        let results = match &step {
            Step::Create(names) => join_all(names.iter().map(|it| self.create(it, false))).await,
            Step::Surge(names) => join_all(names.iter().map(|it| self.create(it, true))).await,
            Step::Delete(surplus) => join_all(surplus.iter().map(|it| self.delete(&it.meta))).await,
            Step::Patch(members) => join_all(members.iter().map(|it| self.patch(&it.meta))).await,
            Step::PauseRollout => vec![self.pause().await],
            Step::ListMembers | Step::ListSurplus | Step::ListForRollout => {
                vec![self.list(&step, &spec).await]
            }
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

    async fn create(&self, name: &Text, is_surge: bool) -> Result<(), Failure> {
        let machine = self.object.new_machine(name, is_surge);
        match self.machines(LANE).create(&machine).await {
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

    async fn patch(&self, meta: &Meta) -> Result<(), Failure> {
        let (context, name, uid) = (&self.engine.context, &meta.key.name, meta.uid.clone());
        // One that has changed since the pass may no longer need it.
        let machine = self.engine.machines.objects().get(&meta.key).cloned();
        let change = machine
            .filter(|it| it.meta == *meta)
            .and_then(|it| match it.controller() {
                None => Some((self.object.adoption(&it), "adopt", "adopted")),
                Some(_) => Some((self.object.update_in_place(&it)?, "update", "updated")),
            });
        if let Some((patch, verb, done)) = change {
            match (self
                .engine
                .patch_machine(&context.cluster, LANE, &uid, patch))
            .await
            {
                Ok(()) => info!(set = %self.object.meta.key, "{done} Machine {name}"),
                Err(error) if error.is_outdated() => {}
                Err(error) => {
                    self.scaler().patch_failed(uid, context.now());
                    return Err(Failure::new(format!("cannot {verb} Machine {name}"), error));
                }
            }
        }
        self.scaler().patched(uid, meta.version);
        Ok(())
    }

    async fn pause(&self) -> Result<(), Failure> {
        let (context, meta) = (&self.engine.context, &self.object.meta);
        let patch = json!({"metadata": {"annotations": {PAUSE_ANNOTATION: "true"}}});
        let paused = (context.cluster).patch::<MachineSet>(Lane::State, &meta.key, false, &patch);
        paused
            .await
            .map_err(|error| Failure::new("cannot pause its rollout", error))?;
        let message = "The autoscaler has given up on a new Machine, and each further try would cost a working one; mend the cause, then run `drover rollout resume`";
        warn!(set = %meta.key, "paused the rollout: {message}");
        let event = Event::warning(SOURCE, "RolloutPaused", message);
        context.emit(MachineSet::RESOURCE, meta, event);
        Ok(())
    }

    async fn list(&self, step: &Step, spec: &SetSpec) -> Result<(), Failure> {
        let only = ListParams::default().labels(&spec.selector.to_string());
        let act_on = self.engine.context.active().act_on.clone();
        let project = move |json: &str| Ok(Member::from(&Machine::parse(json)?).within(&act_on));
        let lane = match step {
            Step::ListMembers => LANE,
            _ => Lane::ScaleDown,
        };
        // One that the watch shows only later may be newer than the list.
        let mut watched = match step {
            Step::ListForRollout => self.watched(),
            _ => HashSet::default(),
        };
        let live = self.machines(lane).list(only, project).await;
        let live = live.map_err(|error| Failure::new("cannot list its Machines", error))?;
        let members = live.iter().filter(|machine| spec.includes(machine));
        let uid = |member: &Member| member.meta.uid.clone();
        let (state, now) = (&mut *self.state.borrow_mut(), self.engine.context.now());
        match step {
            _ if state.generation != self.object.generation => {}
            Step::ListSurplus => {
                let nodes = self.engine.nodes.objects();
                let is_ready = |it: &Member| node_of(it, &nodes).is_some_and(Node::is_ready);
                state.scaler.set_surplus(spec.surplus(&live, is_ready), now)
            }
            Step::ListForRollout => {
                members
                    .clone()
                    .for_each(|it| _ = watched.remove(&it.meta.uid));
                let marked = members.filter(|it| it.marked).map(uid).collect();
                state
                    .scaler
                    .set_listing(marked, Vec::from_iter(watched), now)
            }
            _ => state.scaler.expect(members.map(uid).collect(), now),
        }
        Ok(())
    }

    /// The UIDs of the set's Machines, as the watch shows them.
    fn watched(&self) -> HashSet<Text> {
        let machines = self.engine.machines.objects();
        let own = machines.values().filter(|it| self.object.controls(it));
        own.map(|it| it.meta.uid.clone()).collect()
    }
}
