//! Each rule of each kind of class.

use serde_json::{Value, json};

use super::*;
use crate::api::gardener::provider::parse_provider_id;
use crate::model::{CloudError, ErrorClass, Instance, Secret, Sensitive};
use crate::providers::alibaba::spec as alibaba;
use crate::providers::gcp::driver::errors::immediate;
use crate::providers::gcp::spec as compute;

fn kind_of(cloud: &str) -> ClassKind {
    ClassKind::named(&format!("{cloud}MachineClass")).unwrap()
}

fn spec(kind: ClassKind) -> Value {
    let slashed =
        json!({"kubernetes.io/cluster/c": "1", "kubernetes.io/role/node": "1", "team": "a"});
    let dotted = json!({"kubernetes.io-cluster-c": "1", "kubernetes.io-role-node": "1"});
    let mut spec = match kind.name() {
        "MachineClass" | "AlicloudMachineClass" => json!({
            "imageID": "m-1", "instanceType": "ecs.g6.large", "region": "cn-hangzhou", "zoneID": "cn-hangzhou-a",
            "vSwitchID": "vsw-1", "securityGroupID": "sg-1", "keyPairName": "k", "IoOptimized": "optimized", "tags": slashed,
            "dataDisks": [
                {"name": "one", "size": 20, "category": "cloud_ssd"},
                {"name": "two", "size": 32768, "category": "cloud_ssd", "deleteWithInstance": false},
            ],
        }),
        "GCPMachineClass" => json!({
            "machineType": "n2-standard-2", "region": "europe-west1", "zone": "europe-west1-b",
            "disks": [
                {"boot": true, "image": "i", "sizeGb": 20, "type": "pd-ssd", "interface": "SCSI"},
                {"sizeGb": 375, "type": "SCRATCH", "interface": "NVME"},
            ],
            "networkInterfaces": [{"network": "n", "ipCidrRange": "/24"}],
            "scheduling": {"onHostMaintenance": "MIGRATE"}, "metadata": [{"key": "k", "value": "v"}],
            "serviceAccounts": [{"email": "a@p.iam.gserviceaccount.com"}],
            "tags": ["kubernetes-io-cluster-c", "kubernetes-io-role-node", "web"],
        }),
        "AWSMachineClass" => json!({
            "ami": "a", "region": "eu-west-1", "machineType": "t", "iam": {"name": "i"}, "keyName": "k", "tags": slashed,
            "networkInterfaces": [{"subnetID": "s", "securityGroupIDs": ["g"]}],
            "blockDevices": [
                {"deviceName": "/root", "ebs": {"volumeType": "gp2", "volumeSize": 1}},
                {"deviceName": "/dev/xvdca", "ebs": {"volumeType": "io1", "volumeSize": 1, "iops": 1}},
            ],
        }),
        "AzureMachineClass" => json!({
            "location": "l", "resourceGroup": "g", "subnetInfo": {"vnetName": "v", "subnetName": "s"}, "tags": dotted,
            "properties": {
                "zone": 1, "hardwareProfile": {"vmSize": "s"}, "osProfile": {"adminUsername": "u"},
                "storageProfile": {
                    "imageReference": {"urn": "a:b:c:d"}, "osDisk": {"diskSizeGB": 1, "createOption": "FromImage"},
                    "dataDisks": ([0, 63].map(|lun| json!({"lun": lun, "diskSizeGB": 1, "storageAccountType": "t"}))),
                },
            },
        }),
        "OpenStackMachineClass" => json!({
            "imageName": "i", "region": "r", "flavorName": "f", "availabilityZone": "z", "keyName": "k",
            "podNetworkCidr": "10.0.0.0/8", "networks": [{"id": "n"}], "tags": dotted,
        }),
        _ => json!({
            "OS": "o", "machineType": "t", "projectID": "p", "facility": ["f"],
            "tags": ["kubernetes.io/cluster/c", "kubernetes.io/role/node"],
        }),
    };
    spec["secretRef"] = json!({"name": "boot", "namespace": "n"});
    spec["credentialsSecretRef"] = json!({"name": "keys", "namespace": "n"});
    spec
}

fn parse(kind: ClassKind, mut object: Value) -> Class {
    object["metadata"] = json!({"name": "c", "namespace": "n"});
    Class::parse(kind, &object.to_string()).unwrap()
}

fn legacy(kind: ClassKind, spec: Value) -> Class {
    parse(kind, json!({ "spec": spec }))
}

fn current(provider: &str, spec: Value) -> Class {
    let refs = (
        spec["secretRef"].clone(),
        spec["credentialsSecretRef"].clone(),
    );
    let object = json!({"provider": provider, "providerSpec": spec, "secretRef": refs.0, "credentialsSecretRef": refs.1});
    parse(ClassKind::MACHINE_CLASS, object)
}

fn driven(class: &Class) -> &Driven {
    match &class.provider {
        ClassProvider::Driven(driven) => driven,
        other => panic!("{other:?}"),
    }
}

fn faulty(class: &Class) -> Vec<String> {
    let faults = match &class.provider {
        ClassProvider::NoDriver { faults, .. } => faults.clone(),
        _ => driven(class).launch.clone().err().unwrap_or_default(),
    };
    faults.into_iter().map(|fault| fault.field).collect()
}

/// Sets the field at a path such as `a[0].b`.
fn with(mut spec: Value, path: &str, value: Value) -> Value {
    let steps = path.split(['.', '[', ']']).filter(|step| !step.is_empty());
    *steps.fold(&mut spec, |at, step| match step.parse::<usize>() {
        Ok(index) => &mut at[index],
        Err(_) => &mut at[step],
    }) = value;
    spec
}

/// A sound class has no fault, and each edit has exactly one. An edit is a required field's path,
/// `path=json`, or `path=json>the path of its fault`.
fn holds(kind: ClassKind, edits: &str) {
    assert_eq!(faulty(&legacy(kind, spec(kind))), [""; 0]);
    let common = "secretRef.name secretRef.namespace secretRef.namespace=\"a/b\" tags";
    for edit in edits.split_whitespace().chain(common.split(' ')) {
        let (path, rest) = edit.split_once('=').unwrap_or((edit, "null"));
        let (value, blamed) = rest.split_once('>').unwrap_or((rest, path));
        let edited = with(spec(kind), path, serde_json::from_str(value).unwrap());
        assert_eq!(
            faulty(&legacy(kind, edited)),
            [format!("spec.{blamed}")],
            "{edit}"
        );
    }
}

#[test]
fn an_alicloud_class_is_held_to_each_rule() {
    let long = "a".repeat(65);
    holds(
        kind_of("Alicloud"),
        &format!(
            r#"
        imageID region region="cn.evil/" zoneID instanceType vSwitchID keyPairName
        dataDisks[0].name dataDisks[0].name="1a" dataDisks[0].name="a" dataDisks[0].name="a/b" dataDisks[0].name="{long}"
        dataDisks[1].name="one" dataDisks[0].size=19 dataDisks[0].size=32769 dataDisks[0].size="20Gi" dataDisks[0].category
        tags={{"kubernetes.io/cluster/c":"1"}} tags={{"kubernetes.io/role/r":"1"}} tags.aliyun="x">tags["aliyun"]"#
        ),
    );
}

#[test]
fn a_gcp_class_is_held_to_each_rule() {
    holds(
        kind_of("GCP"),
        r#"
        machineType region zone zone="a/b" disks disks[0].image disks[0].sizeGb=19 disks[0].type="pd-balanced"
        disks[1].interface="IDE" disks[0].encryption={}>disks[0].encryption.kmsKeyName
        networkInterfaces networkInterfaces[0]={}
        networkInterfaces[0]={"network":"\u0020"} metadata[0].key="user-data"
        scheduling.onHostMaintenance scheduling.onHostMaintenance="WAIT"
        gpu={"acceleratorType":"t","count":1}>scheduling.onHostMaintenance
        serviceAccounts serviceAccounts[0].email serviceAccounts[0].email="a@b" serviceAccounts[0].email="a@b@c.de"
        tags=["kubernetes-io-cluster-c"] tags=["kubernetes-io-role-r"] tags[2]="Web" labels={"A":""}>labels["A"]"#,
    );
}

#[test]
fn an_aws_class_is_held_to_each_rule() {
    holds(
        kind_of("AWS"),
        r#"
        ami region region="evil.example/" machineType iam.name keyName networkInterfaces networkInterfaces[0].subnetID
        networkInterfaces[0].securityGroupIDs networkInterfaces[0].securityGroupIDs=[""]
        blockDevices[0].ebs.volumeType="gp9" blockDevices[0].ebs.volumeSize=0 blockDevices[1].ebs.iops
        blockDevices[1].deviceName="/dev/xvdd" blockDevices[1].deviceName="/root"
        blockDevices[0].deviceName="/dev/sdb">blockDevices"#,
    );
}

#[test]
fn an_azure_class_is_held_to_each_rule() {
    let edits = r#"
        location resourceGroup subnetInfo.vnetName subnetInfo.subnetName properties.hardwareProfile.vmSize
        properties.osProfile.adminUsername properties.zone=null>properties properties.availabilitySet={}>properties
        @imageReference={} @imageReference={"id":"i","urn":"a:b:c:d"} @imageReference.urn="a:b:c" @imageReference.urn="a::c:d"
        @osDisk.diskSizeGB @osDisk.createOption @dataDisks[0].lun @dataDisks[0].lun=64 @dataDisks[0].lun=-1
        @dataDisks[1].lun=0 @dataDisks[0].diskSizeGB @dataDisks[0].storageAccountType"#;
    holds(
        kind_of("Azure"),
        &edits.replace('@', "properties.storageProfile."),
    );

    let faults = |spec| faulty(&legacy(kind_of("Azure"), spec));
    let zoneless = with(spec(kind_of("Azure")), "properties.zone", Value::Null);
    let in_set = |kind| with(zoneless.clone(), "properties.machineSet.kind", json!(kind));
    assert_eq!(faults(in_set("vmo")), [""; 0]);
    assert_eq!(faults(in_set("pool")), ["spec.properties.machineSet.kind"]);
    let disks = (0..65).map(|lun| json!({"lun": lun, "diskSizeGB": 1, "storageAccountType": "t"}));
    let path = "properties.storageProfile.dataDisks";
    assert_eq!(
        faults(with(spec(kind_of("Azure")), path, disks.collect())),
        [format!("spec.{path}")]
    );
}

#[test]
fn openstack_and_packet_classes_are_held_to_each_rule() {
    holds(
        kind_of("OpenStack"),
        r#"
        imageName region flavorName availabilityZone keyName podNetworkCidr rootDiskSize=-1
        networks networkID="n">networks networks[0]={} networks[0]={"id":"a","name":"b"}"#,
    );
    holds(
        kind_of("Packet"),
        r#"OS machineType projectID facility tags=["kubernetes.io/cluster/c"]"#,
    );
}

#[test]
fn every_fault_is_named_at_once_and_the_place_survives_them() {
    let class = legacy(
        kind_of("Alicloud"),
        json!({"region": "cn-hangzhou", "tags": {"kubernetes.io/role/r": "1"}}),
    );
    assert_eq!(faulty(&class).len(), 8, "{:?}", faulty(&class));
    assert_eq!(
        driven(&class).place.as_ref().unwrap().location,
        "cn-hangzhou"
    );
    assert!(
        driven(&class).marks.is_empty(),
        "a role alone matches other clusters' VMs"
    );
}

#[test]
fn a_machine_class_is_spared_the_legacy_rules() {
    let ecs = with(spec(kind_of("Alicloud")), "keyPairName", Value::Null);
    let gce = with(spec(kind_of("GCP")), "disks[0].type", json!("pd-balanced"));
    assert_eq!(faulty(&current("Alicloud", ecs)), [""; 0]);
    assert_eq!(faulty(&current("gcp", gce.clone())), [""; 0]);
    assert_eq!(
        faulty(&current("GCP", with(gce, "zone", Value::Null))),
        ["providerSpec.zone"]
    );
    assert_eq!(faulty(&current("Packet", json!({}))), [""; 0]);
    assert!(matches!(
        current("vSphere", json!({})).provider,
        ClassProvider::Foreign
    ));
}

#[test]
fn a_node_template_must_be_whole_and_gives_the_virtual_capacity() {
    let template = json!({"instanceType": "t", "region": "r", "capacity": {"cpu": 2, "gpu": 0}, "virtualCapacity": {"a/b": 2, "c/d": "1Gi"}});
    let class = parse(
        ClassKind::MACHINE_CLASS,
        json!({"provider": "Packet", "nodeTemplate": template}),
    );
    assert_eq!(
        faulty(&class),
        ["nodeTemplate.zone", "nodeTemplate.capacity.memory"]
    );
    assert_eq!(
        json!(class.virtual_capacity),
        json!({"a/b": "2", "c/d": "1Gi"})
    );
}

#[test]
fn an_alicloud_class_launches_as_gardener_would() {
    let class = current("Alicloud", spec(kind_of("Alicloud")));
    let Some(launch) = driven(&class)
        .launch
        .as_ref()
        .unwrap()
        .get::<alibaba::Spec>()
    else {
        panic!()
    };
    assert_eq!(
        (&launch.host_name, &*launch.io_optimized),
        (&alibaba::HostName::Generated, "optimized")
    );
    let fates = launch
        .data_disks
        .iter()
        .map(|disk| disk.delete_with_instance);
    assert_eq!(Vec::from_iter(fates), [Some(true), Some(false)]);
    assert_eq!(
        (json!(launch.tags), driven(&class).marks.len()),
        (json!({"team": "a"}), 2)
    );
}

#[test]
fn a_gcp_class_launches_as_gardener_would() {
    let launch = |spec| match current("GCP", spec).provider {
        ClassProvider::Driven(Driven {
            launch: Ok(launch), ..
        }) => launch.get::<compute::Spec>().unwrap().clone(),
        other => panic!("{other:?}"),
    };
    let plain = launch(spec(kind_of("GCP")));
    assert!(
        plain.disks[0].auto_delete && plain.disks[0].interface.is_empty() && plain.disks[1].scratch
    );
    assert!(plain.interfaces[0].public_ip && plain.interfaces[0].alias_ranges.is_empty());
    assert_eq!(plain.boot_script, compute::BootScript::ByContent);
    let aliased = launch(with(
        spec(kind_of("GCP")),
        "networkInterfaces[0].useAliasIPs",
        json!(true),
    ));
    assert_eq!(aliased.interfaces[0].alias_ranges[0].cidr, "/24");
}

fn secret(name: &str, data: &[(&str, &str)]) -> Secret {
    let data = data
        .iter()
        .map(|(key, value)| ((*key).into(), Sensitive::new(value)));
    Secret {
        key: ObjectKey::new("n", name),
        data: data.collect(),
    }
}

#[test]
fn the_credentials_secret_wins_and_user_data_is_no_part_of_the_credentials() {
    let class = current("Alicloud", spec(kind_of("Alicloud")));
    let keys = secret(
        "keys",
        &[("accessKeyID", "new\r\n"), ("AccessKeySecret", "s")],
    );
    let merge = |script| {
        let boot = secret("boot", &[("userData", script), ("accessKeyID", "old")]);
        class.merge_secrets(Some(&boot), Some(&keys))
    };
    let clean = secret("keys", &[("accessKeyID", "new"), ("accessKeySecret", "s")]);
    assert_eq!(*merge("one").credentials.unwrap(), clean);
    assert_eq!(*merge("two").credentials.unwrap(), clean);
    assert_eq!(merge("two\n").user_data.unwrap().expose(), b"two\n");
}

#[test]
fn each_missing_key_is_named_with_the_secret_that_is_absent() {
    let (boot, counts) = (secret("boot", &[("userData", " ")]), [2, 2, 4, 1, 4, 1]);
    for (kind, count) in ClassKind::all().skip(1).zip(counts) {
        let merged = legacy(kind, spec(kind)).merge_secrets(Some(&boot), None);
        assert_eq!(merged.credentials.unwrap_err().len(), count, "{kind:?}");
        let problem = merged.user_data.unwrap_err().problem;
        assert_eq!(
            problem,
            "needs the key userData in secret n/boot or secret n/keys (which does not exist)"
        );
    }
}

#[test]
fn only_a_legacy_class_needs_both_of_its_secrets() {
    let boot = secret("boot", &[("serviceAccountJSON", "{}")]);
    let works = |class: Class| class.merge_secrets(Some(&boot), None).credentials.is_ok();
    assert!(works(current("GCP", spec(kind_of("GCP")))));
    assert!(!works(legacy(kind_of("GCP"), spec(kind_of("GCP")))));
}

#[test]
fn provider_ids_and_node_names_are_gardeners_to_the_character() {
    for (text, node) in [
        ("cn-hangzhou.i-abc", "izabcz"),
        ("gce:///shop/europe-west1-b/m", "m"),
    ] {
        let (place, id) = parse_provider_id(text).unwrap();
        let driver = crate::api::gardener::driven(place.cloud).unwrap();
        assert_eq!(driver.node_name.of("m", &id, None).unwrap(), node);
        let instance = Instance {
            id,
            project: place.project.clone(),
            ..Instance::default()
        };
        assert_eq!((driver.provider_id)(&place, &instance), text);
    }
    for text in [
        "",
        "vsphere://abc",
        "cn-hangzhou.i-",
        "a/b.i-abc",
        "gce:///p/z/../m",
    ] {
        assert_eq!(parse_provider_id(text), None, "{text}");
    }
}

#[test]
fn only_a_lack_of_stock_or_quota_is_resource_exhausted() {
    let code = |class, message| error_code(&CloudError::new(class, "Code", message));
    let absent = "Machine type with name 'x' does not exist in zone 'z'.";
    let body = json!({"error": {"message": absent, "errors": [{"reason": "invalid"}]}});
    assert_eq!(code(ErrorClass::Capacity, ""), "ResourceExhausted");
    assert_eq!(code(ErrorClass::Quota, ""), "ResourceExhausted");
    assert_eq!(
        error_code(&immediate(400, body.to_string().as_bytes())),
        "ResourceExhausted"
    );
    assert_eq!(code(ErrorClass::InvalidConfig, "no image"), "Internal");
    assert_eq!(code(ErrorClass::Throttled(None), ""), "Unavailable");
}
