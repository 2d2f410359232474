//! A crash or a lost reply at each call of a create and of a delete.

use drover::sim::fleet::Stage;
use drover::sim::simulator::{Fault, Gate};
use futures::FutureExt;

use super::*;
use crate::support::on_each;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    /// drover dies, and the call takes effect a little later.
    CrashBefore,
    CrashAfter,
    LostReply,
    LostRequest,
}

const MISHAPS: [Mishap; 4] = [
    Mishap::CrashBefore,
    Mishap::CrashAfter,
    Mishap::LostReply,
    Mishap::LostRequest,
];

/// Befalls the next call of an action.
struct Trap {
    gate: Gate,
    mishap: Mishap,
    faults: u64,
}

impl Trap {
    fn set(world: &World, action: &str, mishap: Mishap) -> Self {
        let (gate, faults) = (Gate::default(), world.cloud().faults_met());
        let fault = match mishap {
            Mishap::CrashBefore => Fault::HangBeforeEffect(gate.clone()),
            Mishap::CrashAfter => Fault::HangAfterEffect(gate.clone()),
            Mishap::LostReply => Fault::DropReply,
            Mishap::LostRequest => Fault::DropRequest,
        };
        world.cloud().script(action, 1, fault);
        Self {
            gate,
            mishap,
            faults,
        }
    }

    /// `meanwhile` comes before drover can act again.
    async fn spring(self, world: &World, meanwhile: impl Future) {
        let is_crash = matches!(self.mishap, Mishap::CrashBefore | Mishap::CrashAfter);
        let has_sprung = || match is_crash {
            true => self.gate.reached(1).now_or_never().is_some(),
            false => world.cloud().faults_met() > self.faults,
        };
        world.until_true("the call has come", has_sprung).await;
        if is_crash {
            world.kill_controller();
        }
        meanwhile.await;
        if is_crash {
            world.start_controller();
            world.idle(1).await;
            self.gate.release();
        }
    }
}

/// Each pair with each of its actions and each mishap.
fn cases(
    common: &'static str,
    openshift: &'static str,
    gardener: &'static str,
) -> Vec<(Pair, &'static str, Mishap)> {
    let actions = [(ON_OPENSHIFT, openshift), (ON_GARDENER, gardener)]
        .into_iter()
        .flat_map(|(pair, own)| {
            common
                .split_whitespace()
                .chain(own.split_whitespace())
                .map(move |it| (pair, it))
        });
    actions
        .flat_map(|(pair, action)| MISHAPS.map(|it| (pair, action, it)))
        .collect()
}

fn steps_of_a_create() -> Vec<(Pair, &'static str, Mishap)> {
    let common = "networkInterfaces.get networkInterfaces.put networkOperations.get virtualMachines.put operations.get";
    cases(common, "publicIPAddresses.put", "disks.put")
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_create_ends_with_one_vm_and_one_of_each_part() {
    on_each(steps_of_a_create(), async |(pair, action, mishap)| {
        let world = start(pair).await;
        world.arm().options(|it| it.ignore_if_none_match = true);
        let trap = Trap::set(&world, action, mishap);
        let name = world.add_machine_with("a", &with_all_parts(&world)).await;
        trap.spring(&world, async {}).await;
        world.reaches(&name, Stage::Running).await;
        assert_eq!(
            (world.made_and_left(), resources(&world).len()),
            ((1, 1), 4)
        );
        remove_whole(&world, &name).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_is_deleted_at_any_step_of_its_create_leaves_nothing() {
    on_each(steps_of_a_create(), async |(pair, action, mishap)| {
        let world = start(pair).await;
        let trap = Trap::set(&world, action, mishap);
        let name = world.add_machine_with("a", &with_all_parts(&world)).await;
        trap.spring(&world, async {
            world.machines().delete(&name).await.unwrap()
        })
        .await;
        world.gone(&name).await;
        for _ in 0..2 {
            assert_eq!(
                (world.cloud().vm_count(), resources(&world)),
                (0, Vec::new())
            );
            world.idle(10).await;
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_delete_leaves_nothing_though_parts_outlive_the_vm() {
    let common = "virtualMachines.delete operations.get networkInterfaces.get disks.delete networkInterfaces.delete networkOperations.get";
    on_each(
        cases(common, "publicIPAddresses.delete", "disks.list"),
        async |(pair, action, mishap)| {
            let world = start(pair).await;
            let name = world.add_machine_with("a", &with_all_parts(&world)).await;
            world.reaches(&name, Stage::Running).await;
            // OpenShift's role cannot read a data disk, so its option stays, as on a Go controller's VM.
            world.cloud().edit(&world.vm(&name).id, |vm| {
                let body = vm
                    .parameters
                    .to_string()
                    .replace(r#""deleteOption":"Delete""#, r#""deleteOption":"Detach""#);
                let mut body: Value = serde_json::from_str(&body).unwrap();
                if !pair.is_gardener() {
                    body["properties"]["storageProfile"]["dataDisks"][0]["deleteOption"] =
                        json!("Delete");
                }
                vm.parameters = body.into();
            });
            let trap = Trap::set(&world, action, mishap);
            world.machines().delete(&name).await.unwrap();
            trap.spring(&world, async {}).await;
            world.gone(&name).await;
            assert_eq!(
                (world.made_and_left(), resources(&world)),
                ((1, 0), Vec::new())
            );
        },
    )
    .await;
}
