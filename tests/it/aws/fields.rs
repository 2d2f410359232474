//! What OpenShift's fields become on EC2, and what the Machine then shows.

use drover::sim::clouds::aws;
use drover::sim::fleet::Stage;
use drover::sim::simulator::Permissions;
use serde_json::{Value, json};
use toml::Table;

use super::*;
use crate::machine_set::add_set;
use crate::support::{on_each, provider_spec, repository, text, verdict};

#[tokio::test(start_paused = true)]
async fn every_field_reaches_the_launch() {
    let world = ON_OPENSHIFT.world().await;
    let host = world.ec2().add_host();
    let named = |name| json!({"filters": [{"name": "tag:Name", "values": [name]}]});
    let cases = [
        (
            json!({
                "ami": {"filters": [{"name": "name", "values": ["ami-sim*"]}]},
                "keyName": "key", "publicIp": true, "networkInterfaceType": "EFA", "deviceIndex": 0,
                "securityGroups": [named("absent"), named("sg-sim*"), {"id": "sg-sim"}],
                "metadataServiceOptions": {"authentication": "Required"},
                "cpuOptions": {"confidentialCompute": "AMDEncryptedVirtualizationNestedPaging"},
                "placementGroupName": "group", "placementGroupPartition": 3,
            }),
            "ImageId=ami-sim KeyName=key IamInstanceProfile.Name=sim MetadataOptions.HttpTokens=required
             NetworkInterface.1.AssociatePublicIpAddress=true NetworkInterface.1.InterfaceType=efa
             NetworkInterface.1.SubnetId=subnet-sim-a NetworkInterface.1.SecurityGroupId.1=sg-sim
             NetworkInterface.1.SecurityGroupId.2=sg-sim-lb NetworkInterface.1.SecurityGroupId.3=
             CpuOptions.AmdSevSnp=enabled Placement.GroupName=group Placement.PartitionNumber=3
             TagSpecification.2.ResourceType=volume TagSpecification.3.ResourceType= InstanceMarketOptions.MarketType=",
        ),
        (
            json!({"blockDevices": [
                {"ebs": {"volumeType": "gp2", "volumeSize": 120, "iops": 100, "deleteOnTermination": false}},
                {"deviceName": "/dev/sdc"},
                {"deviceName": "/dev/sdb", "ebs": {"volumeType": "gp3", "iops": 4000, "throughputMib": 250, "encrypted": true, "kmsKey": {"id": "", "arn": "key"}}},
            ]}),
            "BlockDeviceMapping.1.DeviceName=/dev/xvda BlockDeviceMapping.1.Ebs.VolumeSize=120
             BlockDeviceMapping.1.Ebs.Iops= BlockDeviceMapping.1.Ebs.DeleteOnTermination=true
             BlockDeviceMapping.2.DeviceName=/dev/sdb BlockDeviceMapping.2.Ebs.Iops=4000
             BlockDeviceMapping.2.Ebs.Throughput=250 BlockDeviceMapping.2.Ebs.KmsKeyId=key",
        ),
        (
            json!({"spotMarketOptions": {"maxPrice": "0.5"}}),
            "InstanceMarketOptions.MarketType=spot InstanceMarketOptions.SpotOptions.MaxPrice=0.5
             InstanceMarketOptions.SpotOptions.SpotInstanceType=one-time",
        ),
        (json!({"marketType": "Spot"}), "InstanceMarketOptions.MarketType=spot InstanceMarketOptions.SpotOptions.MaxPrice="),
        (
            json!({"marketType": "CapacityBlock", "capacityReservationId": "cr-1"}),
            "InstanceMarketOptions.MarketType=capacity-block
             CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId=cr-1",
        ),
        (
            json!({"subnet": {"id": "subnet-sim-w"}, "publicIp": true}),
            "NetworkInterface.1.AssociateCarrierIpAddress=true Placement.AvailabilityZone=",
        ),
        (
            json!({"placement": on_host(json!({"id": host}))}),
            &format!("Placement.Tenancy=host Placement.Affinity=host Placement.HostId={host}"),
        ),
    ];
    for (n, (fields, wanted)) in cases.iter().enumerate() {
        let name = world.add_machine_with(&n.to_string(), fields).await;
        let machine = world.reaches(&name, Stage::Running).await;
        assert_launched_with(&world.vm(&name), wanted);
        let is_spot = machine["metadata"]["labels"]
            .get("machine.openshift.io/interruptible-instance")
            .is_some();
        assert_eq!(is_spot, wanted.contains("=spot"));
        world.remove(&name).await;
    }
    assert_eq!(world.ec2().hosts(), [host], "a user's own host stays");
}

#[tokio::test(start_paused = true)]
async fn a_machine_shows_what_openshifts_controller_would() {
    let platform = json!({"ipFamily": "DualStackIPv6Primary"});
    let world = in_cluster(ON_OPENSHIFT.setup(Table::new()), platform).await;
    world
        .ec2()
        .options(|it| it.domain_name = Some("corp.example ec2.internal".into()));
    world.start_controller();
    let name = world
        .add_machine_with("a", &json!({"publicIp": true}))
        .await;
    let (machine, vm) = (world.reaches(&name, Stage::Running).await, world.vm(&name));
    assert_launched_with(
        &vm,
        "NetworkInterface.1.PrimaryIpv6=true MetadataOptions.HttpProtocolIpv6=enabled PrivateDnsNameOptions.EnableResourceNameDnsAAAARecord=true",
    );
    assert_eq!(
        text(&machine, "/spec/providerID"),
        format!("aws:///us-east-1a/{}", vm.id)
    );
    assert_eq!(
        machine["metadata"]["labels"]["machine.openshift.io/zone"],
        aws::ZONE
    );
    let status = &machine["status"]["providerStatus"];
    assert_eq!(
        (&status["instanceId"], &status["instanceState"]),
        (&json!(vm.id), &json!("running"))
    );
    assert_eq!(
        verdict(&json!({"status": status}), "MachineCreation").0,
        "True"
    );
    let addresses = machine["status"]["addresses"].as_array().unwrap().iter();
    let (kinds, values): (Vec<_>, Vec<_>) = addresses
        .map(|it| (text(it, "/type"), text(it, "/address")))
        .unzip();
    assert_eq!(
        kinds.join(" "),
        "InternalIP InternalIP ExternalIP InternalDNS Hostname InternalDNS ExternalDNS"
    );
    assert!(values[0].starts_with("2001:db8:"), "{values:?}");
    assert_eq!(
        values[3..6],
        ["ec2.internal", "ec2.internal", "corp.example"].map(|it| format!("{}.{it}", vm.id))
    );
}

#[tokio::test(start_paused = true)]
async fn tags_follow_the_spec_and_the_cluster() {
    let tag = |key, value| json!({"key": key, "value": value});
    let platform = json!({"resourceTags": [tag("team", "outranked"), tag("cost", "1"), tag("Name", "dropped")]});
    let world = in_cluster(ON_OPENSHIFT.setup(Table::new()), platform).await;
    world.start_controller();
    let name = world.add_running_machine("a").await;
    let (vm, has) = (world.vm(&name), |key, value| {
        world.cloud().vms()[0]
            .tags
            .get(key)
            .is_some_and(|it| it == value)
    });
    assert!(
        has("team", "platform") && has("cost", "1") && has("kubernetes.io/cluster/sample", "owned")
    );
    assert_eq!(world.cloud().count("CreateTags"), 0);

    let clusters = crate::support::Objects::new(
        &world.client,
        "config.openshift.io/v1",
        "Infrastructure",
        None,
    );
    let more = json!({"status": {"platformStatus": {"aws": {"resourceTags": [tag("cost", "2")]}}}});
    clusters.patch("cluster", &more).await.unwrap();
    let own = json!({"spec": {"providerSpec": {"value": {"tags": [{"name": "team", "value": "a <&> b"}]}}}});
    world.machines().patch(&name, &own).await.unwrap();
    world
        .cloud()
        .edit(&vm.id, |vm| vm.tags.retain(|key, _| key != "Name"));
    let is_current = || has("cost", "2") && has("team", "a <&> b") && has("Name", &name);
    world.until_true("the tags are current", is_current).await;
    world.idle(4).await;
    let calls = world.cloud().count("CreateTags");
    world.idle(6).await;
    assert_eq!(world.cloud().count("CreateTags"), calls);
}

#[tokio::test(start_paused = true)]
async fn a_set_tells_the_autoscaler_its_size_and_architecture() {
    let world = ON_OPENSHIFT.world().await;
    for (kind, wanted) in [
        ("m6g.large", "2 8192 0 arm64"),
        ("g4dn.12xlarge", "48 196608 4 amd64"),
    ] {
        let set = add_set(&world, kind, 0, |set| {
            provider_spec(set)["instanceType"] = kind.into()
        })
        .await;
        let sets = world.scenario.objects(&world.client, "MachineSet");
        let read = async || {
            let all = sets.get(&set).await.unwrap()?["metadata"]["annotations"].take();
            let size = ["vCPU", "memoryMb", "GPU"]
                .map(|key| all[format!("machine.openshift.io/{key}")].as_str());
            let labels = all["capacity.cluster-autoscaler.kubernetes.io/labels"].as_str()?;
            Some(format!(
                "{} {}",
                size.map(Option::unwrap).join(" "),
                labels.strip_prefix("kubernetes.io/arch=")?
            ))
        };
        assert_eq!(world.until("the set has its size", read).await, wanted);
    }
}

/// The actions of the page's policy for this API.
fn documented(statement: &str) -> Permissions {
    let page = std::fs::read_to_string(repository("docs/reference/aws.md")).unwrap();
    let policy: Value = page
        .split("```json")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap()
        .parse()
        .unwrap();
    let statements = policy["Statement"].as_array().unwrap().iter();
    let own = statements.filter(|it| it["Sid"] == "Always" || it["Sid"] == statement);
    let actions = own
        .flat_map(|it| it["Action"].as_array().unwrap())
        .map(|it| it.as_str().unwrap());
    Permissions::only(Vec::from_iter(actions).join(" ").leak())
}

#[tokio::test(start_paused = true)]
async fn the_documented_policy_is_enough_for_every_feature() {
    on_each([ON_OPENSHIFT, ON_GARDENER], async |pair| {
        let world = World::prepare(pair.setup(Table::new())).await;
        let interface = json!({"subnetID": aws::SUBNET, "securityGroupIDs": [aws::SECURITY_GROUP], "ipv6PrefixCount": 1});
        let (statement, fields) = match pair.is_gardener() {
            true => ("Gardener", json!({"srcAndDstChecksEnabled": false, "networkInterfaces": [interface]})),
            false => ("OpenShift", json!({"loadBalancers": balancers(), "placement": on_dynamic_host(), "publicIp": true})),
        };
        world.cloud().permit(documented(statement));
        world.add_machine_with("all", &fields).await;
        world.add_machines(3).await;
        if !pair.is_gardener() {
            add_set(&world, "set", 0, |_| {}).await;
        }
        world.start_controller();
        world.all_running(4).await;
        world.machines().delete_all().await.unwrap();
        world.all_running(0).await;
        assert_eq!((world.made_and_left(), world.ec2().hosts(), world.ec2().targets()), ((4, 0), vec![], vec![]));
        let calls = world.cloud().calls();
        let refused = calls.iter().filter(|it| format!("{:?}", it.outcome).contains("Refused"));
        assert_eq!(Vec::from_iter(refused.map(|it| &it.action)), [""; 0]);
    })
    .await;
}
