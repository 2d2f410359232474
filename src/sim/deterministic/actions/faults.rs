//! What goes wrong around drover, and what its operators do to it.

use std::time::Duration;

use jiff::SignedDuration;
use serde_json::{Value, json};
use toml::toml;

use super::machines::{for_a_while, with_values};
use super::undo::{Undo, switch, undo};
use crate::sim::deterministic::event::Event;
use crate::sim::deterministic::history::{Credentials, Fault, Harm, Hold, Kind, Who};
use crate::sim::deterministic::objects::name;
use crate::sim::deterministic::replicas::USERS;
use crate::sim::deterministic::world::{World, deployment};
use crate::sim::fleet::{CREDENTIALS, Edit};
use crate::sim::simulator::{FaultRates, VmState};

pub fn harm(world: &World, first: u8, count: u8, how: Harm) -> Option<Undo<'_>> {
    let (cloud, machines) = (
        world.scenario.cloud(),
        Vec::from_iter(world.nth_machines(first).take(count.into())),
    );
    let mut vms = cloud.vms();
    vms.retain(|vm| vm.state == VmState::Running && machines.iter().any(|it| name(it) == vm.name));
    let mut each = vms.iter().map(|vm| &vm.id);
    let _ = match how {
        Harm::StopVm => each.all(|id| cloud.store(|store| store.stop(id))),
        Harm::RemoveVm => each.all(|id| cloud.remove(id)),
        Harm::TakeBackVm => each.all(|id| world.scenario.take_back(id)),
        _ => {
            return switch(move |on| {
                let mut kubelets = world.kubelets.borrow_mut();
                for vm in &vms {
                    kubelets.harm(vm, on.then_some(how), world.timeline.now());
                }
            });
        }
    };
    None
}

pub fn hold(world: &World, hold: Hold) -> Option<Undo<'_>> {
    switch(move |on| {
        let held = Vec::from_iter(on.then(|| format!("{hold:?}").to_lowercase()));
        world.replicas.reconfigure(toml! { hold = held });
    })
}

pub fn hibernate(world: &World) -> Option<Undo<'_>> {
    let patch = json!({ "spec": { "replicas": 0 } });
    for_a_while(
        world,
        Edit {
            object: deployment(),
            patch,
        },
    )
}

pub fn credentials(world: &World, how: Credentials) -> Option<Undo<'_>> {
    let (object, scenario) = (world.sample(CREDENTIALS)?, &world.scenario);
    let patch = match how {
        Credentials::Broken => with_values(&object, |_| "broken".into()),
        Credentials::OfAnotherAccount => match scenario
            .simulator
            .credentials_of_another_account(scenario.api)
        {
            Value::Null => return None,
            keys => {
                world.owners.borrow_mut().has_switched_account = true;
                json!({ "stringData": keys })
            }
        },
    };
    for_a_while(world, Edit { object, patch })
}

pub fn rates(kind: Fault, percent: u8) -> FaultRates {
    let mut rates = FaultRates::default();
    *match kind {
        Fault::Throttle => &mut rates.throttle,
        Fault::Error => &mut rates.error,
        Fault::LostReply => &mut rates.lost_reply,
        Fault::Hang => &mut rates.hang,
        Fault::Repeat => &mut rates.repeat,
        Fault::UnknownCode => &mut rates.unknown_code,
    } = f64::from(percent) / 100.0;
    rates
}

pub fn api_faults(world: &World, kind: Fault, percent: u8) -> Option<Undo<'_>> {
    // An API server's 404 or 409 is true.
    let kind = if kind == Fault::UnknownCode {
        Fault::Error
    } else {
        kind
    };
    switch(move |on| world.state.lock().api_faults = on.then(|| rates(kind, percent)))
}

fn users(world: &World, who: Who) -> Vec<&'static str> {
    world.replicas.of(who).iter().map(|pod| pod.user).collect()
}

pub fn cut_off(world: &World, who: Who) -> Option<Undo<'_>> {
    let users = users(world, who);
    users.iter().for_each(|user| world.server.cut_watches(user));
    world.state.lock().cut_off = users;
    undo(|| world.state.lock().cut_off.clear())
}

fn plural(world: &World, of: Kind) -> String {
    match of {
        Kind::Machines => format!("{}s", world.scenario.machine_type().1),
        other => format!("{other:?}"),
    }
    .to_lowercase()
}

pub fn late_watch(world: &World, who: Who, of: Kind, delay: Duration) -> Option<Undo<'_>> {
    let (users, plural) = (users(world, who), plural(world, of));
    switch(move |on| {
        for user in &users {
            world
                .server
                .delay_watches(user, Some(&plural), delay * u32::from(on));
        }
    })
}

pub fn refuse_watch(world: &World, of: Kind, and_list: bool) -> Option<Undo<'_>> {
    let plural = plural(world, of);
    switch(move |on| {
        for user in USERS {
            world.server.forbid(user, "watch", &plural, on);
            world.server.forbid(user, "list", &plural, on && and_list);
        }
    })
}

pub fn compact(world: &World) -> Option<Undo<'_>> {
    world.server.compact();
    USERS.iter().for_each(|user| world.server.cut_watches(user));
    None
}

pub fn restore(world: &World) -> Option<Undo<'_>> {
    let backup = world.server.backup();
    undo(move || {
        world.server.restore(&backup);
        world.kubelets.borrow_mut().restart();
        world.owners.borrow_mut().has_restored = true;
        let kinds = [
            ("v1", "Node"),
            ("v1", "Pod"),
            ("apps/v1", "Deployment"),
            ("coordination.k8s.io/v1", "Lease"),
            ("machine.openshift.io/v1beta1", "MachineSet"),
        ];
        let others = kinds
            .into_iter()
            .flat_map(|(version, kind)| world.server.list(version, kind));
        world
            .timeline
            .tell(Event::Restored(others.chain(world.machines()).collect()));
    })
}

pub fn crash(world: &World, who: Who, until: Duration) -> Option<Undo<'_>> {
    for pod in world.replicas.of(who) {
        pod.down_until.update(|earlier| earlier.max(until));
        pod.replica().inspect(|it| it.kill());
    }
    None
}

pub fn freeze(world: &World, who: Who) -> Option<Undo<'_>> {
    let frozen = Vec::from_iter(
        world
            .replicas
            .of(who)
            .into_iter()
            .filter_map(|pod| pod.replica()),
    );
    switch(move |on| frozen.iter().for_each(|it| it.pause(on)))
}

pub fn restart(world: &World, who: Who, skew: i16) -> Option<Undo<'_>> {
    for pod in world.replicas.of(who) {
        pod.skew.set(SignedDuration::from_secs(skew.into()));
        pod.replica().inspect(|it| it.stop());
    }
    None
}
