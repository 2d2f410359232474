//! What users and the autoscaler do to a pool's template, strategy and fallback types.

use serde_json::{Value, json};

use super::machines::for_a_while;
use super::undo::Undo;
use crate::sim::deterministic::history::{Bound, PoolEdit, Types};
use crate::sim::deterministic::objects::*;
use crate::sim::deterministic::stand_ins::{POOLS, pool_name};
use crate::sim::deterministic::world::World;
use crate::sim::fleet::{Api, Edit, gardener};
use crate::system;

/// What holds a pool's template now. Cluster API's is not drover's to read.
fn holder(world: &World, pool: u8) -> Option<Value> {
    let scenario = &world.scenario;
    let sample = match scenario.api {
        Api::Openshift => scenario.machine_set(&pool_name(usize::from(pool) % POOLS), 0),
        Api::Gardener => gardener::class(scenario, gardener::CLASS),
        Api::ClusterApi => return None,
    };
    world.server.get(&sample).map(|it| Value::clone(&it))
}

fn annotations(all: Value) -> Value {
    json!({ "metadata": { "annotations": all } })
}

fn template(patch: Value) -> Value {
    json!({ "spec": { "template": patch } })
}

fn for_good<'a>(world: &World, object: &Value, patch: &Value) -> Option<Undo<'a>> {
    let _ = world.server.patch(object, patch);
    None
}

pub fn roll(world: &World, pool: u8, surge: Bound, unavailable: Bound) -> Option<Undo<'_>> {
    let set = holder(world, pool).filter(|it| kind(it) == "MachineSet")?;
    let [surge, unavailable] = [surge, unavailable].map(|bound| match bound {
        Bound::Unstated => None,
        Bound::Zero => Some("0"),
        Bound::One => Some("1"),
        Bound::Two => Some("2"),
        Bound::Third => Some("33%"),
        Bound::Whole => Some("100%"),
        Bound::Garbled => Some("a few"),
    });
    let all = json!({ STRATEGY: "RollingUpdate", MAX_SURGE: surge, MAX_UNAVAILABLE: unavailable });
    for_good(world, &set, &annotations(all))
}

pub fn fallbacks(world: &World, pool: u8, types: Types) -> Option<Undo<'_>> {
    let list = Some(types.on(world.scenario.descriptor).join(",")).filter(|it| !it.is_empty());
    let patch = annotations(json!({ FALLBACKS: list }));
    for_good(world, &holder(world, pool)?, &patch)
}

pub fn edit(world: &World, pool: u8, how: PoolEdit) -> Option<Undo<'_>> {
    let (object, cloud) = (holder(world, pool)?, world.scenario.descriptor);
    let ([larger, smaller], is_set) = (cloud.other_types, kind(&object) == "MachineSet");
    let retype = |name| {
        let patch = world.scenario.retype("", name)?.patch;
        Some(if is_set { template(patch) } else { patch })
    };
    let mut members = world.machines();
    members.retain(|it| label(it, POOL) == name(&object) && !is_deleting(it));
    let patch = match how {
        PoolEdit::LargerType => retype(larger)?,
        PoolEdit::SmallerType => retype(smaller)?,
        PoolEdit::SampleType => retype(cloud.instance_type)?,
        _ if !is_set => return None,
        PoolEdit::Restart => template(annotations(json!({ RESTARTED: system::now().to_string() }))),
        PoolEdit::Retag => {
            let team = format!("team-{}", world.timeline.now().as_secs());
            template(json!({ "spec": {
                "providerSpec": { "value": (cloud.openshift.tag_fields)(&team) },
                "metadata": { "labels": { TEAM: team } },
                "taints": [{ "key": TEAM, "value": team, "effect": "PreferNoSchedule" }],
            } }))
        }
        PoolEdit::Pause => {
            let object = world.scenario.machine_set(name(&object), 0);
            let patch = annotations(json!({ ROLLOUT_PAUSED: "true" }));
            return for_a_while(world, Edit { object, patch });
        }
        PoolEdit::StopRolling => annotations(json!({ STRATEGY: null })),
        PoolEdit::Autoscale => annotations(json!({ MIN_SIZE: "0", MAX_SIZE: "9" })),
        PoolEdit::DropNewest => drop_one(world, &object, members.last()?)?,
        PoolEdit::DropOldest => drop_one(world, &object, members.first()?)?,
        PoolEdit::Promote => {
            let object = world.scenario.machine(name(members.first()?));
            let patch = json!({ "metadata": { "labels": { ROLE: "master" } } });
            return for_a_while(world, Edit { object, patch });
        }
    };
    for_good(world, &object, &patch)
}

/// Marks the Machine, and returns the patch for its set.
fn drop_one(world: &World, set: &Value, machine: &Value) -> Option<Value> {
    let (fewer, mark) = (replicas(set).checked_sub(1)?, json!({ MARK: "true" }));
    world.server.patch(machine, &annotations(mark)).ok()?;
    Some(json!({ "spec": { "replicas": fewer } }))
}
