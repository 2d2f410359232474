//! A controller that cannot see its Machines or their VMs fails, makes and deletes nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use drover::sim::clouds::alibaba::{self, AccessKey};
use drover::sim::clouds::aws;
use drover::sim::clouds::{gcp, openstack};
use drover::sim::fleet::{CREDENTIALS, Cloud, Stage, gardener};
use drover::sim::simulator::{Fault, Permissions, Request};
use serde_json::{Value, json};
use toml::toml;

use super::{set_credentials, use_aws_key, use_key};
use crate::support::{PAIRS, Setup, World, on_each};

#[tokio::test(start_paused = true)]
async fn f3_no_vm_is_deleted_while_the_machines_cannot_be_listed() {
    const MACHINES: usize = 3;
    on_each(PAIRS, async |pair| {
        // Neither the brake nor a Node is to be what saves the VMs.
        let config = toml! {
            brake.max_percent = 100
            gardener.orphans = { delete = true, period = "200ms", min_age = "0s" }
        };
        let world = World::start_with(Setup {
            watch_delay: Some(Duration::ZERO),
            ..pair.setup(config)
        })
        .await;
        world.kubelets.allow_joining(false);
        let names = world.add_machines(MACHINES).await;
        for name in &names {
            let has_vm = |machine: &Value| machine["spec"]["providerID"].is_string();
            world.until_machine(name, "has a VM", has_vm).await;
        }
        world.kill_controller();
        world.machines().delete(&names[0]).await.unwrap();
        if pair.is_gardener() {
            let orphan = gardener::vm(&world.scenario, &world.name("orphan"));
            world.cloud().plant(orphan);
        }
        let vms = world.cloud().vms();

        let relay = world.relay();
        for breaks_off in [false, true] {
            let lists = Arc::new(AtomicUsize::new(0));
            let counter = lists.clone();
            let is_list = move |request: &Request| {
                let fits = request.uri().path().ends_with("machines");
                counter.fetch_add(fits.into(), Ordering::Relaxed);
                fits
            };
            if breaks_off {
                relay.cut_replies(is_list);
                relay.drop_requests(|_| false);
            } else {
                relay.drop_requests(is_list);
            }
            world.start_controller();
            let has_tried = || lists.load(Ordering::Relaxed) > 0;
            world.until_true("a list has failed", has_tried).await;
            world.idle(4).await;
            assert_eq!(world.cloud().vms(), vms);
            if pair.is_gardener() {
                let classes = world.scenario.objects(&world.client, "MachineClass");
                let class = classes.get(gardener::CLASS).await.unwrap().unwrap();
                assert!(class["metadata"]["finalizers"].is_array());
            }
        }

        relay.cut_replies(|_| false);
        world.gone(&names[0]).await;
        let is_tidy = || world.cloud().vm_count() < MACHINES;
        world
            .until_true("only the owned VMs are left", is_tidy)
            .await;
        for name in &names[1..] {
            assert!(world.points_at_its_vm(&world.machine(name).await));
        }
    })
    .await;
}

/// Blinds a world that has a settled Machine, one whose create has not been answered, and one that
/// is then deleted. That must cost nothing, even across a restart, and all must go on afterwards.
async fn nothing_is_given_up(world: World, blind: impl AsyncFn(&World, bool)) {
    let kept = world.add_machine("kept").await;
    let deleted = world.add_machine("deleted").await;
    world.all_running(2).await;
    let gate = world.hold(world.pair.create(), Fault::HangAfterEffect);
    let coming = world.add_machine("coming").await;
    world.until_held(&gate, 1).await;
    let (strangers, doomed) = (world.cloud().vm_count() - 3, world.vm(&deleted).id);

    blind(&world, true).await;
    // Longer than the two misses that fail a Machine.
    world.idle(3).await;
    world.kill_controller();
    gate.release();
    world.machines().delete(&deleted).await.unwrap();
    let calls = world.cloud().calls().len();
    world.start_controller();
    let has_tried = || world.cloud().calls().len() > calls + 1;
    world.until_true("the successor has tried", has_tried).await;
    // Longer than the lag window.
    world.idle(6).await;
    assert_eq!(world.failed().await, [""; 0]);
    assert!(world.exists(&deleted).await || world.cloud().vm(&doomed).is_none());
    assert_eq!(world.cloud().ever_made(), 3);

    blind(&world, false).await;
    world.gone(&deleted).await;
    for name in [kept, coming] {
        let machine = world.reaches(&name, Stage::Running).await;
        assert!(world.points_at_its_vm(&machine), "{machine:#}");
    }
    assert_eq!(world.made_and_left(), (3, strangers + 2));
}

/// The brake is not to be what saves the Machines.
async fn on_each_pair(blind: impl AsyncFn(&World, bool)) {
    on_each(PAIRS, async |pair| {
        let world = pair.world_with(toml! { brake.max_percent = 100 }).await;
        nothing_is_given_up(world, &blind).await;
    })
    .await;
}

fn own_key() -> AccessKey {
    AccessKey::new(alibaba::KEY_ID, alibaba::KEY_SECRET, alibaba::ACCOUNT)
}

fn own_aws_key() -> aws::AccessKey {
    aws::AccessKey::new(aws::KEY_ID, aws::KEY_SECRET, aws::ACCOUNT)
}

/// Calls of `action` that have `text` meet `fault` for as long as the world is `blind`.
fn spoil(world: &World, blind: bool, action: &str, text: &str, fault: Fault) {
    world.cloud().clear_faults();
    if blind {
        world
            .cloud()
            .script_matching(action, text, usize::MAX, fault);
    }
}

#[tokio::test(start_paused = true)]
async fn revoked_credentials_cost_no_machine_and_no_vm() {
    on_each_pair(async |world, blind| match world.pair.cloud {
        Cloud::Openstack => panic!("no pair is on OpenStack"),
        Cloud::Alibaba if blind => world.ecs().revoke_key(alibaba::KEY_ID),
        Cloud::Alibaba => world.ecs().add_key(own_key()),
        Cloud::Aws if blind => world.ec2().revoke_key(aws::KEY_ID),
        Cloud::Aws => world.ec2().add_key(own_aws_key()),
        Cloud::Azure => {
            spoil(
                world,
                blind,
                "token",
                "",
                Fault::code(401, "invalid_client"),
            );
            world.arm().revoke_tokens();
        }
        Cloud::Openstack => {
            let password = if blind {
                "changed"
            } else {
                openstack::PASSWORD
            };
            world.stack().options(|all| all.password = password.into());
            world.stack().revoke_tokens();
        }
        Cloud::Gcp => {
            spoil(world, blind, "token", "", Fault::code(400, "invalid_grant"));
            world.gce().revoke_tokens();
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn lost_permissions_cost_no_machine_and_no_vm() {
    on_each_pair(async |world, blind| match world.pair.cloud {
        Cloud::Openstack => panic!("no pair is on OpenStack"),
        Cloud::Alibaba => world.ecs().add_key(AccessKey {
            permitted: !blind,
            ..own_key()
        }),
        Cloud::Aws | Cloud::Azure | Cloud::Openstack if blind => {
            world.cloud().permit(Permissions::only(""))
        }
        Cloud::Aws | Cloud::Azure | Cloud::Openstack => {
            world.cloud().permit(Permissions::default())
        }
        Cloud::Gcp => spoil(world, blind, "*", "/zones/", Fault::code(403, "forbidden")),
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn another_accounts_key_costs_no_machine_and_no_vm() {
    const PROJECT: &str = "other-project";
    on_each_pair(async |world, blind| match world.pair.cloud {
        Cloud::Openstack => panic!("no pair is on OpenStack"),
        Cloud::Alibaba => {
            let stranger = AccessKey::new("LTAIstranger", "stranger-secret", "2000000000000002");
            world.ecs().add_key(stranger.clone());
            use_key(world, &if blind { stranger } else { own_key() }).await;
        }
        Cloud::Aws => {
            let stranger = aws::AccessKey::new("AKIASTRANGER", "stranger-secret", "200000000002");
            world.ec2().add_key(stranger.clone());
            use_aws_key(world, &if blind { stranger } else { own_aws_key() }).await;
        }
        Cloud::Azure | Cloud::Openstack => {
            let (scenario, simulator) = (&world.scenario, &*world.scenario.simulator);
            let keys = match (blind, world.pair.is_gardener()) {
                (true, _) => simulator.credentials_of_another_account(world.pair.api),
                (false, true) => (scenario.descriptor.gardener.credentials)(simulator),
                (false, false) => (scenario.descriptor.openshift.credentials)(simulator),
            };
            let patch = json!({ "stringData": keys });
            world
                .core("Secret")
                .patch(CREDENTIALS, &patch)
                .await
                .unwrap();
        }
        Cloud::Gcp => {
            world.gce().options(|all| all.projects.push(PROJECT.into()));
            let own = format!("projects/{}/", gcp::PROJECT);
            spoil(world, blind, "*", &own, Fault::code(403, "forbidden"));
            let mut key: Value = world.gce().credentials().parse().unwrap();
            key["project_id"] = if blind { PROJECT } else { gcp::PROJECT }.into();
            set_credentials(world, &key.to_string()).await;
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_zone_left_out_of_listings_costs_no_machine_and_no_vm() {
    on_each_pair(async |world, blind| {
        world.scenario.simulator.set_lists_nothing(blind);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_listing_that_breaks_off_costs_no_machine_and_no_vm() {
    on_each(PAIRS, async |pair| {
        let world = World::prepare(pair.setup(toml! { brake.max_percent = 100 })).await;
        world.fill_a_page();
        world.start_controller();
        let cursor = pair.pick([
            r#""NextToken""#,
            r#""pageToken""#,
            r#""NextToken""#,
            "skiptoken",
            r#""marker""#,
        ]);
        nothing_is_given_up(world, async |world, blind| {
            spoil(world, blind, pair.list(), cursor, Fault::DropReply);
        })
        .await;
    })
    .await;
}
