//! What users do to Machines and pools. A request that the API server refuses is simply not made.

use serde_json::{Map, Value, json};

use super::undo::{Undo, switch, undo};
use crate::api::cluster_api::{Infra, Provider};
use crate::api::{gardener, openshift};
use crate::sim::deterministic::history::{Edit, Special};
use crate::sim::deterministic::objects::*;
use crate::sim::deterministic::stand_ins::{POOLS, pool_name};
use crate::sim::deterministic::world::World;
use crate::sim::fleet::{self, Api, USER_DATA, keeps_sets};
use crate::sim::simulator::descriptor::ClusterApiSamples;

pub fn create(world: &World, special: Special) -> Option<Undo<'_>> {
    let (scenario, name) = (&world.scenario, world.owners.borrow_mut().name("lone"));
    let (machine, plain) = (scenario.machine(&name), json!({}));
    match special {
        Special::Plain => world.add_machine(machine, &plain),
        Special::Overtaken => {
            world.owners.borrow_mut().overtaken.insert(name);
            world.add_machine(machine, &plain);
        }
        // Gardener's Machines share one class.
        Special::Invalid if scenario.api == Api::Gardener => {}
        Special::Invalid => world.add_machine(scenario.break_image(&name).applied(), &plain),
        Special::Balanced => {
            let edit = scenario.join_balancer(&name)?;
            let machine = match kind(&edit.object) == kind(&machine) {
                true => edit.applied(),
                false => world.server.create(edit.applied()).map(|_| machine).ok()?,
            };
            world.add_machine(
                machine,
                &json!({ "metadata": { "labels": { BALANCED: "true" } } }),
            );
        }
        Special::HalfMade => {
            let samples = scenario.descriptor;
            let (vm, finalizer) = match scenario.api {
                Api::Openshift => ((samples.openshift.vm)(&name), openshift::machine::FINALIZER),
                Api::Gardener => (
                    (samples.gardener.vm)(&name),
                    gardener::machine::MACHINE_FINALIZER,
                ),
                Api::ClusterApi => (Infra::vm(&name), Infra::FINALIZER),
            };
            world.add_machine(
                machine,
                &json!({ "metadata": { "finalizers": [finalizer] } }),
            );
            let vm = scenario.cloud().plant(vm);
            world.owners.borrow_mut().half_made.push(vm);
        }
    }
    None
}

pub fn scale(world: &World, pool: usize, replicas: u8) -> Option<Undo<'_>> {
    *world.owners.borrow_mut().replicas.get_mut(pool)? = replicas;
    let (server, title) = (&world.server, pool_name(pool));
    let mut set = keeps_sets(world.scenario.api)
        .then(|| world.scenario.machine_set(&title, replicas.into()))?;
    if server
        .patch(&set, &json!({ "spec": { "replicas": replicas } }))
        .is_ok()
    {
        return None;
    }
    let labels = json!({ "spec": { "template": { "metadata": { "labels": { POOL: title } } } } });
    json_patch::merge(&mut set, &labels);
    server.create(set).ok()?;
    let mut check = world
        .scenario
        .health_check(&title)
        .filter(|_| pool < POOLS - 1)?;
    let unready =
        ["False", "Unknown"].map(|it| json!({ "type": "Ready", "status": it, "timeout": "2m" }));
    json_patch::merge(
        &mut check,
        &json!({ "spec": { "unhealthyConditions": unready } }),
    );
    server.create(check).ok()?;
    None
}

pub fn break_template(world: &World, pool: usize) -> Option<Undo<'_>> {
    let edit = world.scenario.break_image("");
    match world.scenario.api {
        Api::Gardener => for_a_while(world, edit),
        Api::Openshift => {
            let object = world.scenario.machine_set(&pool_name(pool), 0);
            let patch = json!({ "spec": { "template": edit.patch } });
            for_a_while(world, fleet::Edit { object, patch })
        }
        Api::ClusterApi => switch(move |on| {
            let broken = &mut world.owners.borrow_mut().broken;
            broken.remove(&pool);
            broken.extend(on.then_some(pool));
        }),
    }
}

pub fn edit(world: &World, nth: u8, how: Edit) -> Option<Undo<'_>> {
    let (server, scenario, machine) = (
        &world.server,
        &world.scenario,
        world.nth_machines(nth).next()?,
    );
    let object = scenario.machine(name(&machine));
    let annotation = |key: &str| json!({ "metadata": { "annotations": { key: "true" } } });
    let hook = |list: &str| json!({ "spec": { "lifecycleHooks": { list: [{ "name": "Hook", "owner": "user" }] } } });
    let meanwhile = |patch| {
        let object = object.clone();
        for_a_while(world, fleet::Edit { object, patch })
    };
    // The API server takes no finalizer then, and OpenShift's webhook no hook.
    let is_open = !is_deleting(&machine);
    let _ = match (how, scenario.api) {
        (Edit::Delete, _) => server.delete(&machine, None).ok(),
        (Edit::ForceDelete, _) => {
            world.force_delete(&machine);
            None
        }
        (Edit::Copy, _) => copy(world, &machine),
        (Edit::AddFinalizer, _) if is_open => {
            return switch(move |on| set_finalizer(world, &machine, on));
        }
        (Edit::PreDrainHook, Api::Openshift) if is_open => return meanwhile(hook("preDrain")),
        (Edit::PreTerminateHook, Api::Openshift) if is_open => {
            return meanwhile(hook("preTerminate"));
        }
        (Edit::Pause, Api::ClusterApi) => return meanwhile(annotation(PAUSED)),
        (Edit::Pause, Api::Openshift) => {
            return switch(move |on| {
                let api = if on { "ClusterAPI" } else { "MachineAPI" };
                let _ =
                    server.patch_status(&object, &json!({ "status": { "authoritativeAPI": api } }));
            });
        }
        (Edit::Relocate, _) => return for_a_while(world, scenario.relocate(name(&machine))),
        (Edit::UserData, _) => {
            let secret = world.sample(USER_DATA)?;
            let spaces = " ".repeat(fastrand::usize(1..99));
            let longer = |old: &str| format!("{old}{spaces}");
            server
                .patch(&secret, &with_values(&secret, longer))
                .map(drop)
                .ok()
        }
        (Edit::Mark, Api::Openshift) => server.patch(&machine, &annotation(MARK)).map(drop).ok(),
        (Edit::ReleaseBrake, _) => server.patch(&machine, &annotation(RELEASE)).map(drop).ok(),
        (Edit::LimitDrain, Api::Gardener) => {
            let limit = format!("{}s", DRAIN_LIMIT.as_secs());
            server
                .patch(&machine, &json!({ "spec": { "drainTimeout": limit } }))
                .map(drop)
                .ok()
        }
        _ => None,
    };
    None
}

/// A patch that rewrites each value of a sample Secret.
pub fn with_values(secret: &Value, rewrite: impl Fn(&str) -> String) -> Value {
    let all = field(secret, &["stringData"])
        .as_object()
        .into_iter()
        .flatten();
    let all = all.map(|(key, old)| (key.clone(), rewrite(word(old, &[])).into()));
    json!({ "stringData": Map::from_iter(all) })
}

fn copy(world: &World, original: &Value) -> Option<()> {
    has_provider_id(original).then_some(())?;
    let mut copy = world
        .scenario
        .machine(&world.owners.borrow_mut().name("copy"));
    let (spec, annotations) = (
        field(original, &["spec"]),
        field(original, &["metadata", "annotations"]),
    );
    json_patch::merge(
        &mut copy,
        &json!({ "metadata": { "annotations": annotations }, "spec": spec }),
    );
    let undone = json!({ "metadata": { "annotations": { COPY: "true", PAUSED: null } }, "spec": { "lifecycleHooks": null } });
    world.add_machine(copy, &undone);
    Some(())
}

fn set_finalizer(world: &World, machine: &Value, on: bool) {
    if let Some(machine) = world.server.get(machine) {
        let others = finalizers(&machine).filter(|it| *it != OTHERS_FINALIZER);
        let all = Vec::from_iter(others.chain(on.then_some(OTHERS_FINALIZER)));
        let _ = world
            .server
            .patch(&machine, &json!({ "metadata": { "finalizers": all } }));
    }
}

/// Afterwards the fields are as in the sample.
pub fn for_a_while(world: &World, fleet::Edit { object, patch }: fleet::Edit) -> Option<Undo<'_>> {
    world.server.patch(&object, &patch).ok()?;
    let back = inverse(&object, &patch);
    undo(move || drop(world.server.patch(&object, &back)))
}

fn inverse(object: &Value, patch: &Value) -> Value {
    let Value::Object(fields) = patch else {
        return object.clone();
    };
    let back = |(key, it): (&String, _)| (key.clone(), inverse(field(object, &[key]), it));
    Map::from_iter(fields.iter().map(back)).into()
}
