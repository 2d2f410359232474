//! drover and another controller of OpenShift Machines on Alibaba take over from each other.
//!
//! `DROVER_OTHER_CONTROLLER` is the other's command line, as for `drover loadtest --controller`.
//! Without it, the other is a second drover.

use drover::sim::fleet::{Controller, OtherController, merge};
use drover::sim::process::Scratch;
use drover::sim::simulator::{Fault, VmState};
use futures::FutureExt;
use serde_json::Value;
use toml::toml;

use crate::support::{Setup, World, drover, eventually, on_each, text};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Successor {
    Drover,
    Other,
}

/// A world in which one of the two controllers runs at a time.
struct Rivals {
    other: Option<OtherController>,
    command: String,
    world: World,
    _scratch: Scratch,
}

impl Rivals {
    async fn prepare() -> Self {
        let world = World::prepare(Setup {
            config: toml! { timeouts.lag_window = "1h" },
            ..Setup::default().real()
        })
        .await;
        let (scratch, mut config) = (Scratch::new().unwrap(), world.config.clone());
        merge(&mut config, toml! { metrics.address = "127.0.0.1:0" });
        let file = scratch.write("drover.toml", config.to_string()).unwrap();
        let (program, file) = (drover().display(), file.display());
        let second_drover = format!("exec '{program}' run --config '{file}'");
        Self {
            other: None,
            command: std::env::var("DROVER_OTHER_CONTROLLER").unwrap_or(second_drover),
            world,
            _scratch: scratch,
        }
    }

    /// Kills the controller that runs, and starts the one named.
    fn run(&mut self, drover: bool) {
        let world = &self.world;
        self.other = None;
        world.kill_controller();
        if drover {
            world.start_controller();
        } else {
            let other = OtherController::start(&self.command, &world.scenario, world.kubeconfig());
            self.other = Some(other.unwrap());
        }
    }

    async fn until<T>(&mut self, what: &str, probe: impl AsyncFn(&World) -> Option<T>) -> T {
        eventually(what, async || {
            match &mut self.other {
                Some(other) => other.process.check_running().unwrap(),
                None => self.world.controller().check_running().unwrap(),
            }
            assert_eq!(self.world.failed().await, [""; 0]);
            probe(&self.world).await
        })
        .await
    }

    /// The other controller need not link Nodes, so Provisioned is enough.
    async fn provisioned(&mut self, name: &str) -> Value {
        let has_vm =
            |machine: &Value| ["Provisioned", "Running"].contains(&text(machine, "/status/phase"));
        let probe = async |world: &World| Some(world.machine(name).await).filter(has_vm);
        let machine = self.until("a Machine is Provisioned", probe).await;
        assert!(self.world.points_at_its_vm(&machine), "{machine:#}");
        machine
    }

    async fn gone(&mut self, name: &str) {
        let probe = async |world: &World| (!world.exists(name).await).then_some(());
        self.until("a Machine is gone", probe).await;
    }
}

impl Drop for Rivals {
    fn drop(&mut self) {
        if let Some(other) = self.other.as_ref().filter(|_| std::thread::panicking()) {
            eprintln!("--- log of the other ---\n{}", other.process.log());
        }
    }
}

/// The first controller is killed when `action` has taken effect and before it hears so.
async fn hand_over(successor: Successor, action: &str) {
    let mut rivals = Rivals::prepare().await;
    rivals.run(successor == Successor::Other);
    let settled = rivals.world.add_machine("settled").await;
    let moving = rivals.world.name("moving");
    let is_create = action == "RunInstances";
    if !is_create {
        rivals.world.add_machine("moving").await;
        rivals.provisioned(&moving).await;
    }
    rivals.provisioned(&settled).await;
    let vm = rivals.world.vm(&settled);

    let gate = rivals.world.hold(action, Fault::HangAfterEffect);
    if is_create {
        rivals.world.add_machine("moving").await;
    } else {
        rivals.world.machines().delete(&moving).await.unwrap();
    }
    let arrived = async |_: &World| gate.reached(1).now_or_never();
    rivals.until("the call is at the gate", arrived).await;
    if successor == Successor::Other && action == "StopInstances" {
        // The Go controller cannot delete a stopped VM, whoever stopped it.
        let stopped = rivals.world.vm(&moving).id;
        rivals.world.cloud().set_state(&stopped, VmState::Running);
    }
    rivals.world.cloud().mark_unread();
    rivals.run(successor == Successor::Drover);
    gate.release();

    if is_create {
        rivals.provisioned(&moving).await;
    } else {
        rivals.gone(&moving).await;
    }
    let all_seen = async |world: &World| (world.cloud().unread() == 0).then_some(());
    rivals
        .until("the successor has seen every VM", all_seen)
        .await;
    rivals.provisioned(&settled).await;
    assert_eq!(rivals.world.vm(&settled), vm);
    assert_eq!(
        rivals.world.made_and_left(),
        (2, 1 + usize::from(is_create))
    );

    rivals.world.machines().delete_all().await.unwrap();
    for name in [settled, moving] {
        rivals.gone(&name).await;
    }
    assert_eq!(rivals.world.made_and_left(), (2, 0));
}

const MOMENTS: [&str; 3] = ["RunInstances", "StopInstances", "DeleteInstances"];

#[tokio::test]
async fn takeover_in_the_middle_of_a_create_or_delete_makes_and_loses_no_vm() {
    on_each(MOMENTS, async |at| hand_over(Successor::Drover, at).await).await;
}

#[tokio::test]
async fn rollback_in_the_middle_of_a_create_or_delete_makes_and_loses_no_vm() {
    on_each(MOMENTS, async |at| hand_over(Successor::Other, at).await).await;
}

#[tokio::test]
async fn a_shadow_reports_nothing_on_the_other_controllers_settled_fleet() {
    let mut rivals = Rivals::prepare().await;
    // A Node would be left unlinked, which is a difference.
    rivals.world.kubelets.allow_joining(false);
    rivals.run(false);
    for name in rivals.world.add_machines(3).await {
        rivals.provisioned(&name).await;
    }
    let world = &rivals.world;
    let shadow = Controller::start_with(drover(), world.kubeconfig(), &world.config, |run| {
        run.args(["--shadow", "--output", "json"])
    });
    let shadow = shadow.unwrap();
    let reports = || {
        Vec::from_iter(
            shadow
                .log()
                .lines()
                .filter_map(|line| line.parse::<Value>().ok()),
        )
    };
    let looks = world.cloud().count("DescribeInstances");
    let has_looked = async || (world.cloud().count("DescribeInstances") > looks + 12).then_some(());
    eventually("the shadow has looked", has_looked).await;
    assert_eq!(reports(), [] as [Value; 0]);

    // Its silence was not for want of sight.
    let vm = world.cloud().vms().remove(0);
    world
        .cloud()
        .edit(&vm.id, |vm| vm.zone = "elsewhere".into());
    eventually("the shadow reports", async || reports().pop()).await;
}
