use serde_json::{Value, json};

use super::{Client, KEY, Signature, launch, owner, simulator, spec};
use crate::model::{Call, ErrorClass, Launch, LaunchSpec, Naming, Owner, Shared};
use crate::providers::alibaba::spec::{HostName, MAX_USER_DATA_BYTES};
use crate::sim::clouds::alibaba::{self, AccessKey, SecurityGroup, VSwitch};
use crate::sim::simulator::{Fault, Refusal};

/// Creates a VM and checks `Name=value` pairs, apart by white space, against the request.
async fn assert_sends(more: Value, expected: &str) {
    let sim = simulator();
    Client::with(&sim, KEY)
        .create(&launch(spec(more), b""))
        .await
        .unwrap();
    let call = sim.calls_of("RunInstances").remove(0);
    for pair in expected.split_whitespace() {
        let (name, value) = pair.split_once('=').unwrap();
        assert_eq!(call.parameter(name).unwrap_or_default(), value, "{name}");
    }
}

#[tokio::test]
async fn every_v1_field_reaches_the_request() {
    let by_tag = |id| json!({"type": "Tags", "tags": [{"Key": "Name", "Value": id}]});
    let fields = json!({
        "securityGroupId": null, "securityGroups": [by_tag("sg-sim")], "vSwitch": by_tag("vsw-sim-b"),
        "vpcId": alibaba::VPC, "zoneId": "cn-hangzhou-b", "ramRoleName": "role", "tenancy": "host",
        "resourceGroup": {"type": "Name", "name": "sim"}, "tag": [{"Key": "A", "Value": "é*&~"}],
        "bandwidth": {"internetMaxBandwidthIn": 5, "internetMaxBandwidthOut": 7},
        "systemDisk": {"category": "cloud_essd", "size": 120, "name": "root", "performanceLevel": "PL1"},
        "dataDisk": [{"Name": "data", "Size": 50, "Category": "cloud_essd", "PerformanceLevel": "PL2",
            "SnapshotID": "s-1", "KMSKeyID": "k-1", "DiskEncryption": "encrypted",
            "DiskPreservation": "PreserveDisk"}],
    });
    let expected =
        "RegionId=cn-hangzhou InstanceType=ecs.g6.large ImageId=m-sim InstanceName=worker-0
        HostName=worker-0 SecurityGroupIds.1=sg-sim VSwitchId=vsw-sim-b ZoneId=cn-hangzhou-b
        RamRoleName=role Tenancy=host ResourceGroupId=rg-sim Tag.1.Key=A Tag.1.Value=é*&~
        Tag.2.Key=GISV InternetMaxBandwidthIn=5 InternetMaxBandwidthOut=7
        SystemDisk.Category=cloud_essd SystemDisk.Size=120 SystemDisk.DiskName=root
        SystemDisk.PerformanceLevel=PL1 DataDisk.1.DiskName=data DataDisk.1.Size=50
        DataDisk.1.Category=cloud_essd DataDisk.1.PerformanceLevel=PL2 DataDisk.1.SnapshotId=s-1
        DataDisk.1.KMSKeyId=k-1 DataDisk.1.Encrypted=true DataDisk.1.DeleteWithInstance=false";
    assert_sends(fields, expected).await;
}

#[tokio::test]
async fn every_v1beta1_field_reaches_the_request() {
    let fields = json!({
        "instanceName": "vm", "hostName": "host", "description": "text", "password": "Pass-w0rd",
        "userData": "IyEv", "resourceGroupId": "rg-sim", "dedicatedHostId": "dh-1", "affinity": "host",
        "ioOptimized": "optimized", "securityEnhancementStrategy": "Active",
        "internetMaxBandwidthIn": 5, "internetMaxBandwidthOut": "7", "systemDiskPerformanceLevel": "PL1",
        "internetChargeType": "PayByTraffic", "instanceChargeType": "PrePaid", "spotStrategy": "NoSpot",
        "period": 2, "periodUnit": "Month", "autoRenew": true, "autoRenewPeriod": 3,
        "dataDisk": [{"DiskName": "data", "Size": 50, "Encrypted": "true"}],
    });
    let expected = "InstanceName=vm HostName=host Description=text Password=Pass-w0rd UserData=IyEv
        ResourceGroupId=rg-sim DedicatedHostId=dh-1 Affinity=host IoOptimized=optimized
        SecurityEnhancementStrategy=Active InternetMaxBandwidthIn=5 InternetMaxBandwidthOut=7
        SystemDisk.PerformanceLevel=PL1 InternetChargeType=PayByTraffic InstanceChargeType=PrePaid
        SpotStrategy=NoSpot Period=2 PeriodUnit=Month AutoRenew=true AutoRenewPeriod=3
        DataDisk.1.DiskName=data DataDisk.1.Encrypted=true";
    assert_sends(fields, expected).await;
}

#[tokio::test]
async fn every_v1alpha1_field_reaches_the_request() {
    let fields = json!({
        "publicIp": true, "keyPairName": "pair", "deletionProtection": true,
        "tags": [{"key": "A", "value": "b"}], "systemDiskCategory": "cloud_ssd", "systemDiskSize": 40,
        "systemDiskDiskName": "root", "systemDiskDescription": "boot",
        "dataDisks": [{"size": 20}, {"category": "cloud_ssd", "size": 30, "diskName": "data",
            "description": "logs", "device": "/dev/xvdc", "encrypted": true, "snapshotId": "s-1",
            "deleteWithInstance": false}],
    });
    let expected = "SecurityGroupIds.1=sg-sim VSwitchId=vsw-sim-a InternetMaxBandwidthOut=100
        KeyPairName=pair DeletionProtection=true Tag.1.Key=A Tag.1.Value=b
        SystemDisk.Category=cloud_ssd SystemDisk.Size=40 SystemDisk.DiskName=root
        SystemDisk.Description=boot DataDisk.1.Size=20 DataDisk.1.DeleteWithInstance=
        DataDisk.2.Category=cloud_ssd DataDisk.2.Size=30 DataDisk.2.DiskName=data
        DataDisk.2.Description=logs DataDisk.2.Device=/dev/xvdc DataDisk.2.Encrypted=true
        DataDisk.2.SnapshotId=s-1 DataDisk.2.DeleteWithInstance=false";
    assert_sends(fields, expected).await;
}

#[tokio::test]
async fn the_v_switch_decides_the_zone() {
    assert_sends(
        json!({"zoneId": "cn-hangzhou-c"}),
        "VSwitchId=vsw-sim-a ZoneId=",
    )
    .await;
}

#[tokio::test]
async fn a_vm_known_by_instance_name_can_leave_its_host_name_to_ecs() {
    let sim = simulator();
    let client = Client::with(&sim, KEY);
    let mut spec = spec(json!({"dataDisks": [{"name": "kubelet", "size": 20}]}))
        .get::<crate::providers::alibaba::spec::Spec>()
        .unwrap()
        .clone();
    spec.host_name = HostName::Generated;
    spec.data_disks_named_after_machine = true;
    let owner = Owner {
        naming: Naming::InstanceName,
        ..owner()
    };
    let usual = launch(Shared::new(LaunchSpec::new(spec)), b"");
    client
        .create(
            &Launch {
                owner: owner.clone(),
                ..Launch::clone(&usual)
            }
            .into(),
        )
        .await
        .unwrap();
    let vm = sim.vms().remove(0);
    assert_eq!(vm.parameter("HostName"), None);
    assert_eq!(
        vm.parameter("DataDisk.1.DiskName"),
        Some("worker-0-kubelet-data-disk")
    );
    assert_eq!(
        client.instances(Call::Search(vec![owner])).await[0].id,
        vm.id
    );
}

#[tokio::test]
async fn a_resend_after_a_lost_reply_makes_no_second_vm() {
    let sim = simulator();
    let tags = json!({"tags": [{"key": "pool", "value": "a"}]});
    sim.options(|options| {
        for n in 0..60 {
            let tags = [("pool".to_owned(), "a".to_owned())].into();
            options.catalog.vswitches.push(VSwitch {
                tags,
                ..VSwitch::new(&format!("vsw-{n:02}"), "a")
            });
        }
        for id in ["sg-2", "sg-1"] {
            let tags = [("pool".to_owned(), "a".to_owned())].into();
            options.catalog.security_groups.push(SecurityGroup {
                tags,
                ..SecurityGroup::new(id)
            });
        }
    });
    let client = Client::with(&sim, KEY);
    let launch = launch(
        spec(json!({"vSwitch": tags, "securityGroups": [tags]})),
        b"#!/bin/sh",
    );
    sim.script("RunInstances", 1, Fault::DropReply);
    let lost = client.create(&launch).await.unwrap_err();
    assert_eq!(lost.class, ErrorClass::OutcomeUnknown);
    assert!(!lost.message.contains("UserData"), "{lost}");
    sim.options(|options| {
        options.catalog.vswitches.reverse();
        options.catalog.security_groups.reverse();
    });
    client.create(&launch).await.unwrap();
    assert_eq!(sim.ever_made(), 1);
    assert_eq!(sim.vms()[0].parameter("SecurityGroupIds.3"), Some("sg-2"));
    let found = client.instances(Call::Search(vec![owner()])).await;
    assert!(found[0].was_made_for(&owner()) && found[0].has_marks(&owner().marks));
    assert_eq!(client.waits.lock().len(), sim.calls().len());
    assert_eq!(client.reports.lock().len(), sim.calls().len());
}

#[tokio::test]
async fn user_data_is_sent_up_to_the_limit_and_refused_past_it_without_a_call() {
    let sim = simulator();
    for signature in [Signature::V3, Signature::HmacSha1] {
        let client = Client::connect(&sim.endpoint(), signature, KEY, &[]).unwrap();
        // The second is all slashes in base64, and too long for a URL once those are escaped.
        for byte in [b'a', 0xff] {
            client
                .create(&launch(spec(json!({})), &vec![byte; MAX_USER_DATA_BYTES]))
                .await
                .unwrap();
        }
    }
    let (client, calls) = (Client::with(&sim, KEY), sim.calls().len());
    let launch = launch(spec(json!({})), &vec![b'a'; MAX_USER_DATA_BYTES + 1]);
    let error = client
        .call(Call::Create(launch.clone(), launch.spec.clone()))
        .await
        .unwrap_err();
    assert_eq!(
        (error.class, sim.calls().len(), sim.ever_made()),
        (ErrorClass::InvalidConfig, calls, 4)
    );
}

#[tokio::test]
async fn a_reference_to_nothing_is_named_but_a_lack_of_permission_is_not_the_specs_fault() {
    let sim = simulator();
    let client = Client::with(&sim, KEY);
    for more in [
        json!({"imageId": "nowhere"}),
        json!({"vSwitchId": "nowhere"}),
        json!({"securityGroupId": "nowhere"}),
        json!({"vSwitch": {"tags": [{"key": "Name", "value": "nowhere"}]}}),
        json!({"resourceGroup": {"name": "nowhere"}}),
    ] {
        let resolve = || client.call(Call::Resolve(spec(more.clone())));
        let error = resolve().await.unwrap_err();
        assert_eq!(error.class, ErrorClass::InvalidConfig);
        assert!(error.message.contains("nowhere"), "{error}");
        sim.script_matching("*", "DryRun", 1, Fault::code(403, "Forbidden.RAM"));
        assert_eq!(resolve().await.unwrap_err().class, ErrorClass::Auth);
    }
}

#[tokio::test]
async fn community_and_marketplace_images_are_found() {
    let sim = simulator();
    for listed_by in [("IsPublic", "true"), ("ImageOwnerAlias", "marketplace")] {
        sim.options(|options| options.catalog.images[0].listed_by = Some(listed_by));
        let resolved = Client::with(&sim, KEY)
            .call(Call::Resolve(spec(json!({}))))
            .await;
        assert!(resolved.is_ok(), "{resolved:?}");
    }
}

#[tokio::test]
async fn security_groups_are_paged_by_token() {
    let sim = simulator();
    let group = |n| alibaba::SecurityGroup {
        id: format!("sg-{n}"),
        ..alibaba::SecurityGroup::new("many")
    };
    sim.options(|options| options.catalog.security_groups.extend((0..100).map(group)));
    let tagged = json!({"securityGroups": [{"tags": [{"key": "Name", "value": "many"}]}], "securityGroupId": null});
    let resolved = Client::with(&sim, KEY)
        .call(Call::Resolve(spec(tagged)))
        .await;
    assert!(format!("{:?}", resolved.unwrap()).contains("sg-99"));
    assert_eq!(sim.count("DescribeSecurityGroups"), 2);
}

#[tokio::test]
async fn a_look_up_that_fails_for_now_is_neither_a_bad_spec_nor_a_lost_create() {
    let sim = simulator();
    let client = Client::with(&sim, KEY);
    let class = || async {
        client
            .call(Call::Resolve(spec(json!({}))))
            .await
            .unwrap_err()
            .class
    };
    sim.script("DescribeVSwitches", 1, Fault::DropReply);
    assert_eq!(class().await, ErrorClass::Busy);
    sim.options(|options| options.catalog.images[0].available = false);
    assert_eq!(class().await, ErrorClass::Busy);
    sim.add_key(AccessKey {
        permitted: false,
        ..AccessKey::new(alibaba::KEY_ID, alibaba::KEY_SECRET, alibaba::ACCOUNT)
    });
    assert_eq!(class().await, ErrorClass::Auth);
}

#[tokio::test]
async fn a_message_that_echoes_the_request_gives_no_secret_away() {
    let sim = simulator();
    let launch = launch(spec(json!({"password": "Pass w0rd"})), b"join-token");
    for code in ["SignatureDoesNotMatch", "InvalidParameter"] {
        let echo = Refusal::new(
            400,
            code,
            "Password%3DPass%2520w0rd&UserData=am9pbi10b2tlbg%3D%3D",
        );
        sim.script("RunInstances", 1, Fault::Refuse(echo));
        let error = Client::with(&sim, KEY).create(&launch).await.unwrap_err();
        assert_eq!(error.code, code);
        assert!(
            !error.message.contains("w0rd") && !error.message.contains("am9p"),
            "{error}"
        );
    }
}
