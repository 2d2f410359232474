//! Gardener's classes on EC2.

use std::time::Duration;

use drover::sim::clouds::aws;
use drover::sim::fleet::{Stage, gardener};
use drover::sim::kubelet;
use drover::sim::simulator::{Fault, Permissions, Refusal, Vm};
use serde_json::json;
use tokio::time::Instant;
use toml::{Table, toml};

use super::served;
use super::*;
use crate::support::{phase, says, text};

fn interface(more: Value) -> Value {
    let mut interface = json!({"subnetID": aws::SUBNET, "securityGroupIDs": [aws::SECURITY_GROUP]});
    interface
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    interface
}

#[tokio::test(start_paused = true)]
async fn every_field_reaches_the_launch() {
    let world = ON_GARDENER.world().await;
    let cases = [
        (
            json!({
                "iam": {"arn": "profile"}, "ebsOptimized": true, "monitoring": true, "spotPrice": "",
                "instanceMetadataOptions": {"httpEndpoint": "enabled", "httpTokens": "required", "httpPutResponseHopLimit": 2, "httpProtocolIpv6": "disabled"},
                "cpuOptions": {"coreCount": 1, "threadsPerCore": 2, "amdSevSnp": "disabled"},
                "placement": {"groupId": "pg-1", "partitionNumber": 2, "tenancy": "dedicated"},
                "capacityReservation": {"capacityReservationPreference": "none"},
            }),
            "IamInstanceProfile.Arn=profile EbsOptimized=true Monitoring.Enabled=true KeyName=sample
             InstanceMarketOptions.MarketType=spot InstanceMarketOptions.SpotOptions.MaxPrice=
             MetadataOptions.HttpPutResponseHopLimit=2 MetadataOptions.HttpProtocolIpv6=disabled
             CpuOptions.CoreCount=1 CpuOptions.ThreadsPerCore=2 Placement.GroupId=pg-1 Placement.Tenancy=dedicated
             CapacityReservationSpecification.CapacityReservationPreference=none
             BlockDeviceMapping.1.DeviceName=/dev/xvda TagSpecification.3.ResourceType=network-interface",
        ),
        (
            json!({
                "spotPrice": "1", "instanceMarketOptions": {"marketType": "capacity-block"},
                "capacityReservation": {"capacityReservationResourceGroupArn": "group"},
                "networkInterfaces": [
                    interface(json!({"ipv6AddressCount": 1, "description": "first"})),
                    interface(json!({"interfaceType": "efa", "networkCardIndex": 1, "deleteOnTermination": false})),
                ],
                "blockDevices": [
                    {"deviceName": "/dev/sdb", "ebs": {"volumeType": "gp3", "volumeSize": 9, "throughput": 200, "snapshotID": "snap-1", "deleteOnTermination": false, "kmsKeyID": "unused"}},
                    {"deviceName": "/root", "ebs": {"volumeType": "io1", "volumeSize": 20, "iops": 100, "encrypted": true, "kmsKeyID": "key"}},
                ],
            }),
            "InstanceMarketOptions.MarketType=capacity-block InstanceMarketOptions.SpotOptions.MaxPrice=
             CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationResourceGroupArn=group
             NetworkInterface.1.PrimaryIpv6=true NetworkInterface.1.Description=first NetworkInterface.1.DeleteOnTermination=true
             NetworkInterface.2.DeviceIndex=1 NetworkInterface.2.NetworkCardIndex=1 NetworkInterface.2.DeleteOnTermination=false
             BlockDeviceMapping.1.Ebs.SnapshotId=snap-1 BlockDeviceMapping.1.Ebs.DeleteOnTermination=false
             BlockDeviceMapping.1.Ebs.Throughput=200 BlockDeviceMapping.1.Ebs.KmsKeyId=
             BlockDeviceMapping.2.DeviceName=/dev/xvda BlockDeviceMapping.2.Ebs.KmsKeyId=key",
        ),
    ];
    for (n, (fields, wanted)) in cases.iter().enumerate() {
        let name = world.add_machine_with(&n.to_string(), fields).await;
        let (machine, vm) = (world.reaches(&name, Stage::Running).await, world.vm(&name));
        assert_launched_with(&vm, wanted);
        assert_eq!(
            text(&machine, "/spec/providerID"),
            format!("aws:///us-east-1/{}", vm.id)
        );
        assert_eq!(text(&machine, "/metadata/labels/node"), vm.host_name);
    }
}

#[tokio::test(start_paused = true)]
async fn a_machines_annotation_places_it_if_its_class_does_not() {
    let world = ON_GARDENER.world().await;
    let add = async |suffix, placement: &str| {
        let annotations = json!({"machine.sapcloud.io/awsPlacement": placement});
        world
            .add_edited_machine(suffix, |it| {
                it["spec"]["nodeTemplate"]["metadata"]["annotations"] = annotations
            })
            .await
    };
    let name = add("a", r#"{"Tenancy": "dedicated", "groupName": "g"}"#).await;
    world.reaches(&name, Stage::Running).await;
    assert_launched_with(
        &world.vm(&name),
        "Placement.Tenancy=dedicated Placement.GroupName=g",
    );
    world
        .tells(&add("b", "dedicated").await, "must be JSON such as")
        .await;
    assert_eq!(world.cloud().ever_made(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_vm_is_initialized_between_its_provider_id_and_pending_also_across_a_crash() {
    let world = ON_GARDENER.world().await;
    world
        .cloud()
        .permit(Permissions::default().without("ec2:ModifyNetworkInterfaceAttribute"));
    let interfaces = [
        interface(json!({"ipv6PrefixCount": 2})),
        interface(json!({"interfaceType": "efa"})),
        interface(json!({})),
    ];
    let fields = json!({"srcAndDstChecksEnabled": false, "networkInterfaces": interfaces});
    let name = world.add_machine_with("a", &fields).await;
    world.tells(&name, "Uninitialized").await;
    let machine = world.machine(&name).await;
    let operation = &machine["status"]["lastOperation"];
    assert_eq!(
        (text(operation, "/type"), text(operation, "/state")),
        ("Create", "Failed")
    );
    assert!(
        text(operation, "/description").ends_with("Initialize VM Instance"),
        "{operation}"
    );
    assert!(world.points_at_its_vm(&machine));

    let gate = world.hold("AssignIpv6Addresses", Fault::HangAfterEffect);
    world.cloud().permit(Permissions::default());
    world.until_held(&gate, 1).await;
    assert_eq!(phase(&world.machine(&name).await), "CrashLoopBackOff");
    world.start_controller();
    world.reaches(&name, Stage::Running).await;
    let wanted = "NetworkInterface.1.SourceDestCheck=false NetworkInterface.1.Ipv6PrefixCount=2
                  NetworkInterface.2.SourceDestCheck= NetworkInterface.3.SourceDestCheck=false";
    assert_launched_with(&world.vm(&name), wanted);
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_name_has_passed_to_another_vm_is_left_alone() {
    let world = ON_GARDENER.world().await;
    let name = world.add_running_machine("a").await;
    let Vm {
        id, ip, host_name, ..
    } = world.vm(&name);
    world.kill_controller();
    world.cloud().remove(&id);
    world
        .nodes()
        .patch(&host_name, &json!({"metadata": {"finalizers": null}}))
        .await
        .unwrap();
    world.nodes().delete(&host_name).await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    let successor = Vm {
        ip,
        host_name: host_name.clone(),
        ..aws::instance("successor")
    };
    let before = world
        .nodes()
        .create(&kubelet::node(&successor))
        .await
        .unwrap();
    world.start_controller();
    world.idle(2).await;
    world.remove(&name).await;
    assert_eq!(world.node(&host_name).await, before);
}

#[tokio::test(start_paused = true)]
async fn a_lost_node_label_is_read_from_the_vm_again() {
    let world = ON_GARDENER
        .world_with(toml! { gardener.health_timeout = "5s" })
        .await;
    let name = world.add_running_machine("a").await;
    world
        .machines()
        .patch(&name, &json!({"metadata": {"labels": {"node": null}}}))
        .await
        .unwrap();
    world.idle(20).await;
    let machine = world.machine(&name).await;
    assert_eq!(
        (phase(&machine), text(&machine, "/metadata/labels/node")),
        ("Running", &*world.node_of(&name))
    );
}

#[tokio::test(start_paused = true)]
async fn a_namesake_that_is_shutting_down_is_not_adopted() {
    let world = World::prepare(ON_GARDENER.setup(toml! { timeouts.lag_window = "5m" })).await;
    world
        .cloud()
        .configure(|it| it.timing.delete = Duration::from_secs(60));
    let old = world
        .cloud()
        .plant(gardener::vm(&world.scenario, &world.name("a")));
    world.cloud().store(|store| store.delete(&old.id));
    world.start_controller();
    let name = world.add_running_machine("a").await;
    assert!(world.vm(&name).id != old.id && world.points_at_its_vm(&world.machine(&name).await));
}

#[tokio::test(start_paused = true)]
async fn each_machine_has_a_launch_of_its_own() {
    let world = World::prepare(ON_GARDENER.setup(Table::new())).await;
    world.add_machines(30).await;
    world.start_controller();
    world.all_running(30).await;
    assert_eq!((served(&world, RUN), served(&world, "CreateTags")), (30, 0));
    assert!(world.cloud().count(RUN) <= 32);
}

#[tokio::test(start_paused = true)]
async fn a_vm_that_cannot_be_initialized_fails_its_machine_at_the_creation_timeout() {
    let world = ON_GARDENER
        .world_with(toml! { gardener.creation_timeout = "1m" })
        .await;
    world.kubelets.allow_joining(false);
    let refusal = Refusal::new(
        400,
        "InsufficientCidrBlocks",
        "The subnet has no free prefix.",
    );
    world
        .cloud()
        .script("AssignIpv6Addresses", usize::MAX, Fault::Refuse(refusal));
    let fields = json!({"networkInterfaces": [interface(json!({"ipv6PrefixCount": 1}))]});
    let (began, name) = (Instant::now(), world.add_machine_with("a", &fields).await);
    let machine = world.reaches(&name, Stage::Failed).await;
    assert!(says(&machine, "InsufficientCidrBlocks"), "{machine:#}");
    assert!(began.elapsed() >= Duration::from_secs(59));
    world.remove(&name).await;
    assert_eq!(world.made_and_left(), (1, 0));
}
