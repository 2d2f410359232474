//! Machines that cannot go on say why, harm no others, and can be deleted.

use drover::sim::clouds::aws;
use drover::sim::clouds::{alibaba, azure, gcp, openstack};
use drover::sim::fleet::{Api, CREDENTIALS, Cloud, Stage};
use serde_json::{Value, json};
use tokio::time::Instant;
use toml::toml;

use crate::support::{PAIRS, Pair, World, name, on_each, says, text};

fn zone_b(pair: Pair) -> Value {
    let (zone, vswitch) = ("cn-hangzhou-b", "vsw-sim-b");
    let on_ecs = match pair.api {
        Api::Gardener => json!({ "zoneID": zone, "vSwitchID": vswitch }),
        _ => json!({ "zoneId": zone, "vSwitch": { "type": "ID", "id": vswitch } }),
    };
    let on_ec2 = match pair.api {
        Api::Gardener => {
            json!({ "networkInterfaces": [{ "subnetID": "subnet-sim-b", "securityGroupIDs": [aws::SECURITY_GROUP] }] })
        }
        _ => json!({ "subnet": { "id": "subnet-sim-b" } }),
    };
    let on_nova = match pair.api {
        Api::Gardener => json!({ "spec": { "availabilityZone": "az2" } }),
        _ => json!({ "availabilityZone": "az2" }),
    };
    let on_azure = match pair.api {
        Api::Gardener => json!({ "properties": { "zone": 2 } }),
        _ => json!({ "zone": "2" }),
    };
    pair.pick([
        on_ecs,
        json!({ "zone": "us-central1-b" }),
        on_ec2,
        on_azure,
        on_nova,
    ])
}

fn set_supply(world: &World, sold_out: bool, quota: Option<usize>) {
    let zone = world.pair.pick([
        alibaba::ZONE,
        gcp::ZONE,
        aws::ZONE,
        azure::ZONE,
        openstack::ZONE,
    ]);
    let supply = (Vec::from_iter(sold_out.then(|| zone.to_owned())), quota);
    match world.pair.cloud {
        Cloud::Alibaba => {
            world
                .ecs()
                .options(|all| (all.sold_out, all.quota) = supply);
        }
        Cloud::Aws => world
            .ec2()
            .options(|all| (all.sold_out, all.quota) = supply),
        Cloud::Openstack => world
            .stack()
            .options(|all| (all.sold_out, all.quotas.instances) = supply),
        Cloud::Azure => world
            .arm()
            .options(|all| (all.sold_out, all.quota) = supply),
        Cloud::Gcp => world.gce().options(|all| {
            (all.sold_out, all.quota) = supply;
            all.operation_time = std::time::Duration::from_millis(200);
        }),
    }
}

#[tokio::test(start_paused = true)]
async fn f8_a_shortage_is_told_in_the_clouds_words_and_spares_other_zones() {
    const STARVED: usize = 3;
    on_each(PAIRS, async |pair| {
        let world = pair.world_with(toml! { timeouts.retry_max = "1s" }).await;
        set_supply(&world, true, None);
        let starved = world.add_machines(STARVED).await;
        let stock = pair.pick([
            "NoStock",
            "ZONE_RESOURCE_POOL_EXHAUSTED",
            "InsufficientInstanceCapacity",
            "AllocationFailed",
            "No valid host",
        ]);
        for name in &starved {
            world.tells(name, stock).await;
        }
        let elsewhere = world.add_machine_with("b", &zone_b(pair)).await;
        world.reaches(&elsewhere, Stage::Running).await;

        // Each makes four tries in its first second or so, and then waits 750 ms at least.
        let (before, began) = (world.cloud().count(pair.create()), Instant::now());
        world.idle(4).await;
        let tries = world.cloud().count(pair.create()) - before;
        let allowed = 4.0 + began.elapsed().as_secs_f64() / 0.75;
        assert!(tries as f64 <= STARVED as f64 * allowed, "{tries}");

        set_supply(&world, false, Some(0));
        let quota = pair.pick([
            "QuotaExceed",
            "QUOTA_EXCEEDED",
            "VcpuLimitExceeded",
            "quota",
            "Quota exceeded",
        ]);
        for name in &starved {
            world.tells(name, quota).await;
            assert_eq!(text(&world.machine(name).await, "/spec/providerID"), "");
        }
        world.remove(&starved[0]).await;
        set_supply(&world, false, None);
        world.all_running(STARVED).await;
        assert_eq!(world.made_and_left(), (STARVED, STARVED));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn f9_a_deletion_waits_for_removed_credentials_and_ends_when_they_return() {
    on_each(PAIRS, async |pair| {
        let world = pair.world().await;
        let names = world.add_machines(2).await;
        world.all_running(2).await;
        let secrets = world.core("Secret");
        let forced_away = async || {
            secrets.delete(CREDENTIALS).await.unwrap();
            let release = json!({ "metadata": { "finalizers": null } });
            let _ = secrets.patch(CREDENTIALS, &release).await;
            let left = secrets.get(CREDENTIALS).await.unwrap();
            left.is_none().then_some(())
        };
        world.until("the Secret is gone", forced_away).await;
        // Secrets and Machines come by separate watches, so see the loss arrive first. A Running
        // Gardener Machine does not show it.
        if pair.is_gardener() {
            world.start_controller();
        } else {
            world.tells(&names[0], CREDENTIALS).await;
        }
        // Said once: a Machine that waits is not written over and over.
        world.settle().await;

        world.machines().delete_all().await.unwrap();
        world.idle(5).await;
        for name in &names {
            world.tells(name, CREDENTIALS).await;
        }
        assert_eq!(world.cloud().vm_count(), 2);
        let mut manifests = world.scenario.prerequisites().into_iter();
        let secret = manifests.find(|each| name(each) == CREDENTIALS);
        world.create(&secret.unwrap()).await;
        world.all_running(0).await;
        assert_eq!(world.cloud().vm_count(), 0);
    })
    .await;
}

/// Fields that name something which does not exist, and that name.
fn never_valid(pair: Pair) -> Vec<(Value, &'static str)> {
    let zone = (json!({ "zone": "us-central1-z" }), "us-central1-z");
    let lost_image = "projects/p/global/images/lost";
    match pair.api {
        Api::Openshift => pair.pick([
            vec![
                (json!({ "imageId": "m-none" }), "m-none"),
                (
                    json!({ "vSwitch": { "type": "ID", "id": "vsw-none" } }),
                    "vsw-none",
                ),
            ],
            vec![zone, (json!({ "projectID": "no-project" }), "no-project")],
            vec![
                (json!({ "ami": { "id": "ami-none" } }), "ami-none"),
                (json!({ "subnet": { "id": "subnet-none" } }), "subnet-none"),
            ],
            vec![
                (json!({ "vmSize": "Standard_N9_v9" }), "Standard_N9_v9"),
                (json!({ "subnet": "lost" }), "lost"),
            ],
            vec![
                (json!({ "flavor": "n9.huge" }), "n9.huge"),
                (json!({ "image": "lost" }), "lost"),
            ],
        ]),
        Api::Gardener => pair.pick([
            vec![
                (json!({ "imageID": "m-none" }), "m-none"),
                (json!({ "vSwitchID": "vsw-none" }), "vsw-none"),
            ],
            vec![zone, (json!({ "machineType": "n9-huge" }), "n9-huge")],
            vec![
                (json!({ "ami": "ami-none" }), "ami-none"),
                (json!({ "machineType": "n9.huge" }), "n9.huge"),
            ],
            vec![
                (
                    json!({ "subnetInfo": { "vnetName": azure::VNET, "subnetName": "lost" } }),
                    "lost",
                ),
                (json!({ "resourceGroup": "no-group" }), "no-group"),
            ],
            vec![(json!({ "spec": { "flavorName": "n9.huge" } }), "n9.huge")],
        ]),
        Api::ClusterApi => vec![zone, (json!({ "image": lost_image }), "lost")],
    }
}

#[tokio::test(start_paused = true)]
async fn f10_a_machine_that_was_never_valid_names_the_value_and_goes_at_once() {
    on_each(PAIRS, async |pair| {
        // A deletion that waited out the lag window would never end.
        let world = pair.world_with(toml! { timeouts.lag_window = "1h" }).await;
        for (n, (fields, bad)) in never_valid(pair).iter().enumerate() {
            let name = world.add_machine_with(&format!("bad{n}"), fields).await;
            let names_it = |machine: &Value| says(machine, bad);
            world.until_machine(&name, bad, names_it).await;
            world.remove(&name).await;
        }
        assert_eq!(world.cloud().ever_made(), 0);
    })
    .await;
}
