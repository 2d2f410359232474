//! Keeps each MachineSet at its size, and its status current.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use http::Method;
use tracing::info;

use super::reconcile_loop::{Controller, Plan};
use super::snapshot::{Snapshot, node_of};
use crate::api::openshift::machine::Machine;
use crate::api::openshift::machine_set::{MachineSet, SOURCE};
use crate::engine::context::Context;
use crate::fleet::machine_set::SetSpec;
use crate::fleet::member::Member;
use crate::fleet::scaler::{Scaler, Step};
use crate::fleet::selector::Selector;
use crate::k8s::{Client, KubeError, Lane, path};
use crate::model::{Controllers, Holds, Meta, Object, ObjectKey, Tags, Text};

/// Creates and deletes make more work, so they leave room for the Machines already under way. The
/// lane also bounds how many of a step's requests are in flight.
const LANE: Lane = Lane::Intake;

pub struct Sets;

#[derive(Default)]
pub struct Memory {
    scaler: Scaler,
    generation: i64,
}

pub enum Done {
    Adopted(Meta),
    /// The UID of the orphan, and the problem.
    NotAdopted(Text, String),
    /// The members, by the spec of this generation.
    Counted(i64, Vec<Text>),
    Created(Text),
    Deleted(Text),
    /// Who goes, by the spec of this generation.
    Surveyed(i64, Vec<Text>),
}

type Outcome = Result<Done, String>;

impl Controller for Sets {
    type Object = MachineSet;
    type Memory = Memory;
    type Report = Vec<Outcome>;
    const FAILURE: (&'static str, &'static str) = (SOURCE, "ReconcileError");

    fn is_on(jobs: Controllers) -> bool {
        jobs.machine_set
    }

    fn labels(set: &MachineSet) -> Option<&Tags> {
        Some(set.template_labels())
    }

    fn review(
        &mut self,
        set: &Arc<MachineSet>,
        memory: &mut Memory,
        snapshot: &Snapshot<'_>,
        may_work: bool,
    ) -> Plan<Self::Report> {
        let (key, now, scaler) = (&set.meta.key, snapshot.now, &mut memory.scaler);
        scaler.saw(|name| snapshot.has_shown(&ObjectKey::new(key.namespace.clone(), name.clone())));
        if std::mem::replace(&mut memory.generation, set.generation) != set.generation {
            scaler.reprieve();
            if set.is_foreign() {
                info!(set = %key, "left alone: its providerSpec is for no cloud that drover drives");
            }
        }
        let spec = match &set.spec {
            _ if set.is_foreign() => return Plan::only(None),
            Ok(spec) if !set.is_paused() => spec,
            _ => return Plan::only(set.status_write(None, now)),
        };
        let candidates = snapshot.own_and_orphaned(&key.namespace, &spec.uid);
        let members: Vec<&Member> = candidates
            .filter(|machine| spec.includes(machine))
            .collect();
        let nodes = snapshot.engine.nodes.objects();
        let ready_since = |member: &Member| {
            let node = node_of(member, &nodes).filter(|node| node.is_ready())?;
            Some(node.condition("Ready")?.since.unwrap_or(node.meta.created))
        };
        let tally = spec.tally(&members, ready_since, now);
        let mut random = fastrand::Rng::new();
        let step =
            may_work.then(|| scaler.next(spec, &members, now, || set.machine_name(&mut random)));
        let shrinks = |step: &Step| matches!(step, Step::Survey | Step::Delete(_));
        let context = &snapshot.engine.context;
        let blind = context
            .is_blind()
            .then(|| now + context.policy.timeouts.poll);
        let on_hold = snapshot.active.policy.hold.deletes || blind.is_some();
        Plan {
            write: set.status_write(Some(tally), now),
            work: step
                .flatten()
                .filter(|step| !(on_hold && shrinks(step)))
                .map(|step| join_all(requests(step, set, spec, snapshot)).boxed()),
            wake: [tally.changes_at, scaler.deadline(), blind]
                .into_iter()
                .flatten()
                .min(),
        }
    }

    fn hear(outcomes: Vec<Outcome>, memory: &mut Memory, context: &Context) -> Result<(), String> {
        let (scaler, mut verdict) = (&mut memory.scaler, Ok(()));
        for outcome in outcomes {
            match outcome {
                Ok(Done::Adopted(orphan)) => scaler.adopted(orphan.uid, orphan.version),
                Ok(Done::Created(name)) => scaler.created(&name, context.now()),
                Ok(Done::Deleted(uid)) => scaler.deleted(uid),
                Ok(Done::Surveyed(generation, uids)) if generation == memory.generation => {
                    scaler.condemn(uids, context.now())
                }
                Ok(Done::Counted(generation, uids)) if generation == memory.generation => {
                    scaler.expect(uids, context.now())
                }
                Ok(Done::Surveyed(..) | Done::Counted(..)) => {}
                Ok(Done::NotAdopted(uid, problem)) => {
                    scaler.adoption_failed(uid, context.now());
                    verdict = verdict.and(Err(problem));
                }
                Err(problem) => verdict = verdict.and(Err(problem)),
            }
        }
        verdict.inspect_err(|_| scaler.failed())
    }
}

fn requests(
    step: Step,
    set: &Arc<MachineSet>,
    spec: &SetSpec,
    snapshot: &Snapshot<'_>,
) -> Vec<BoxFuture<'static, Outcome>> {
    let cluster = || snapshot.engine.context.cluster.clone();
    let machines = snapshot.engine.machines.objects();
    match step {
        Step::Create(names) => Vec::from_iter(
            names
                .into_iter()
                .map(|name| create(cluster(), set.clone(), name).boxed()),
        ),
        Step::Delete(doomed) => Vec::from_iter(
            doomed
                .into_iter()
                .map(|member| delete(cluster(), set.clone(), member.meta).boxed()),
        ),
        Step::Adopt(orphans) => (orphans
            .iter()
            .filter_map(|orphan| machines.get(&orphan.meta.key)))
        .map(|orphan| adopt(cluster(), set.clone(), orphan.clone()).boxed())
        .collect(),
        Step::RollCall => vec![roll_call(cluster(), set.clone(), spec.clone()).boxed()],
        Step::Survey => vec![
            survey(
                cluster(),
                set.clone(),
                spec.clone(),
                snapshot.active.act_on.clone(),
            )
            .boxed(),
        ],
    }
}

fn collection(set: &MachineSet) -> String {
    path(
        Machine::RESOURCE,
        &ObjectKey::new(set.meta.key.namespace.clone(), ""),
        None,
    )
}

async fn create(cluster: Client, set: Arc<MachineSet>, name: Text) -> Outcome {
    match cluster
        .send(
            LANE,
            Method::POST,
            collection(&set),
            Some(&set.machine(&name)),
        )
        .await
    {
        Ok(_) => info!(set = %set.meta.key, "created Machine {name}"),
        Err(KubeError::Conflict(_)) => {}
        Err(error) => return Err(format!("cannot create Machine {name}: {error}")),
    }
    Ok(Done::Created(name))
}

async fn delete(cluster: Client, set: Arc<MachineSet>, machine: Meta) -> Outcome {
    let name = &machine.key.name;
    let cluster = cluster.stopped_by(Holds::on_deletes);
    let deleted = cluster.delete(LANE, Machine::RESOURCE, &machine).await;
    deleted.map_err(|error| format!("cannot delete Machine {name}: {error}"))?;
    info!(set = %set.meta.key, "deleted Machine {name}");
    Ok(Done::Deleted(machine.uid))
}

async fn adopt(cluster: Client, set: Arc<MachineSet>, orphan: Arc<Machine>) -> Outcome {
    let key = &orphan.meta.key;
    match cluster
        .patch::<Machine>(LANE, key, false, &set.adoption(&orphan))
        .await
    {
        Ok(_) => info!(set = %set.meta.key, "adopted Machine {}", key.name),
        Err(KubeError::Conflict(_) | KubeError::NotFound(_)) => {}
        Err(error) => {
            let problem = format!("cannot adopt Machine {}: {error}", key.name);
            return Ok(Done::NotAdopted(orphan.meta.uid.clone(), problem));
        }
    }
    Ok(Done::Adopted(orphan.meta.clone()))
}

async fn survey(cluster: Client, set: Arc<MachineSet>, spec: SetSpec, act_on: Selector) -> Outcome {
    let live = list(&cluster, &set, &spec).await?;
    let live = Vec::from_iter(live.into_iter().map(|member| member.within(&act_on)));
    Ok(Done::Surveyed(set.generation, spec.surplus(&live)))
}

async fn roll_call(cluster: Client, set: Arc<MachineSet>, spec: SetSpec) -> Outcome {
    let live = list(&cluster, &set, &spec).await?;
    let members = live.into_iter().filter(|machine| spec.includes(machine));
    let uids = members.map(|member| member.meta.uid).collect();
    Ok(Done::Counted(set.generation, uids))
}

async fn list(cluster: &Client, set: &MachineSet, spec: &SetSpec) -> Result<Vec<Member>, String> {
    let (url, selector) = (collection(set), spec.selector.to_string());
    let project = |json: &str| Machine::parse(json).map(|machine| Member::from(&machine));
    let live = cluster.list_labelled(LANE, &url, &selector, project).await;
    live.map_err(|error| format!("cannot list its Machines: {error}"))
}
