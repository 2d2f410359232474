use json_patch::merge;
use serde_json::{Value, json};

use super::*;
use crate::api::openshift::machine::{CLUSTER_LABEL, INSTANCE_TYPE_LABEL, Machine};
use crate::api::openshift::{defaults, infrastructure::Infrastructure};
use crate::model::{Fault, Object};

fn aws() -> Value {
    json!({"kind": "AWSMachineProviderConfig", "ami": {"id": "ami-1"}, "instanceType": "m5.xlarge",
        "placement": {"region": "us-east-1", "availabilityZone": "us-east-1a"}, "subnet": {"id": "subnet-1"},
        "securityGroups": [{"id": "sg-1"}, {"filters": [{"name": "tag:Name", "values": ["a", "b"]}]}],
        "blockDevices": [{"ebs": {"volumeSize": 120}}]})
}

fn gcp() -> Value {
    json!({"kind": "GCPMachineProviderSpec", "region": "us-east1", "zone": "us-east1-b",
        "serviceAccounts": [{"email": "a@b", "scopes": ["s", "t"]}],
        "gcpMetadata": [{"key": "token", "value": "hunter2"}]})
}

fn alibaba() -> Value {
    json!({"kind": "AlibabaCloudMachineProviderConfig", "regionId": "cn-hangzhou", "imageId": "m-1",
        "instanceType": "ecs.g6.large", "securityGroups": [{"type": "ID", "id": "sg-1"}],
        "vSwitch": {"type": "ID", "id": "vsw-1"}, "systemDisk": {"size": 120}})
}

fn edited(mut value: Value, edit: &Value) -> Value {
    merge(&mut value, edit);
    value
}

fn manifest(value: Value) -> Value {
    let labels = json!({CLUSTER_LABEL: "shop"});
    json!({"metadata": {"name": "set", "uid": "set"}, "spec": {"selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {"providerSpec": {"value": value}}}}})
}

fn parsed(manifest: &Value) -> MachineSet {
    let set = MachineSet::parse(&manifest.to_string()).unwrap();
    assert_eq!(set.template_faults(), None);
    set
}

/// One that drover's set has made from this providerSpec, with the defaults of a webhook.
fn own(value: Value) -> Value {
    let machine = parsed(&manifest(value)).machine("m");
    let mut machine = defaults::applied(&machine, &Infrastructure::default());
    machine["status"] = json!({"phase": "Running"});
    machine
}

fn incumbents(value: Value) -> Value {
    edited(own(value), &json!({"metadata": {"annotations": null}}))
}

fn fields(machine: &Value, template: Value) -> Vec<String> {
    let machine = Machine::parse(&machine.to_string()).unwrap();
    let differences = parsed(&manifest(template)).differences(&machine);
    assert!(!format!("{differences:?}").contains("hunter2"));
    differences.into_iter().map(|it| it.field).collect()
}

#[test]
fn another_spelling_a_default_and_what_needs_no_new_vm_are_not_drift() {
    let rhcos = json!([{"boot": true, "autoDelete": true, "sizeGb": "128", "type": "pd-standard"}]);
    let off =
        json!({"virtualizedTrustedPlatformModule": "Disabled", "integrityMonitoring": "Disabled"});
    for (value, edit) in [
        (
            aws(),
            json!({"apiVersion": "x", "metadata": {"creationTimestamp": null}, "unknown": 1}),
        ),
        (
            aws(),
            json!({"instanceType": null, "InstanceType": " m5.xlarge", "deviceIndex": 0}),
        ),
        (
            aws(),
            json!({"securityGroups": [{"filters": [{"values": ["b", "a"], "name": "tag:Name"}]}, {"id": "sg-1"}]}),
        ),
        (
            aws(),
            json!({"placement": {"tenancy": "default"}, "marketType": "OnDemand", "networkInterfaceType": "ENA"}),
        ),
        (
            aws(),
            json!({"userDataSecret": {"name": "worker-user-data"}, "credentialsSecret": {"name": "other"}}),
        ),
        (
            edited(
                aws(),
                &json!({"blockDevices": [{"ebs": {"volumeType": "gp3"}}]}),
            ),
            json!({"blockDevices": [{"ebs": {"volumeType": "gp3", "iops": 3000, "throughputMib": 125}}]}),
        ),
        (aws(), json!({"tags": [{"name": "team", "value": "a"}]})),
        (
            edited(aws(), &json!({"spotMarketOptions": {}})),
            json!({"spotMarketOptions": null, "marketType": "Spot"}),
        ),
        (
            gcp(),
            json!({"disks": rhcos, "networkInterfaces": [{"network": "shop-network", "subnetwork": "shop-worker-subnet"}]}),
        ),
        (
            gcp(),
            json!({"labels": {"a": "b"}, "tags": ["web"], "deletionProtection": true}),
        ),
        (
            gcp(),
            json!({"restartPolicy": "Always", "onHostMaintenance": "Migrate", "confidentialCompute": "Disabled"}),
        ),
        (
            gcp(),
            json!({"shieldedInstanceConfig": off, "projectID": "shop"}),
        ),
        (
            gcp(),
            json!({"serviceAccounts": [{"email": "a@b", "scopes": ["t", "s"]}]}),
        ),
        (
            alibaba(),
            json!({"tag": [{"Key": "a", "Value": "b"}], "tenancy": "default"}),
        ),
        (
            alibaba(),
            json!({"securityGroups": null, "securityGroupId": "sg-1", "vSwitch": null, "vSwitchId": "vsw-1", "systemDisk": null, "systemDiskSize": 120}),
        ),
    ] {
        for machine in [own(value.clone()), incumbents(value.clone())] {
            let found = fields(&machine, edited(value.clone(), &edit));
            assert!(found.is_empty(), "{edit}: {found:?}");
        }
    }
}

#[test]
fn what_needs_a_new_vm_is_named_by_its_field() {
    for (value, edit, field) in [
        (aws(), json!({"instanceType": "m6i.xlarge"}), "instanceType"),
        (aws(), json!({"instanceType": null}), "instanceType"),
        (aws(), json!({"ami": {"id": "ami-2"}}), "ami"),
        (
            aws(),
            json!({"blockDevices": [{"ebs": {"volumeSize": 200}}]}),
            "blockDevices[0].ebs.volumeSize",
        ),
        (aws(), json!({"publicIp": false}), "publicIp"),
        (aws(), json!({"spotMarketOptions": {}}), "marketType"),
        (
            aws(),
            json!({"userDataSecret": {"name": "other"}}),
            "userDataSecret",
        ),
        (
            gcp(),
            json!({"machineType": "n2-standard-4"}),
            "machineType",
        ),
        (gcp(), json!({"zone": "us-east1-c"}), "zone"),
        (
            gcp(),
            json!({"disks": [{"boot": true, "autoDelete": true, "sizeGb": 128, "image": "new"}]}),
            "disks[0].image",
        ),
        (
            gcp(),
            json!({"gcpMetadata": [{"key": "token", "value": "hunter22"}]}),
            "gcpMetadata[token]",
        ),
        (
            gcp(),
            json!({"shieldedInstanceConfig": {"secureBoot": "Enabled"}}),
            "shieldedInstanceConfig.secureBoot",
        ),
        (alibaba(), json!({"imageId": "m-2"}), "imageId"),
        (alibaba(), json!({"password": "hunter2"}), "password"),
        (alibaba(), json!({"vSwitch": {"id": "vsw-2"}}), "vSwitch"),
    ] {
        for machine in [own(value.clone()), incumbents(value.clone())] {
            assert_eq!(
                fields(&machine, edited(value.clone(), &edit)),
                [field],
                "{edit}"
            );
        }
    }
}

#[test]
fn an_edit_of_the_machine_changes_nothing_about_what_its_vm_was_made_from() {
    let edit = |machine, fields: &Value| {
        edited(
            machine,
            &json!({"spec": {"providerSpec": {"value": fields}}}),
        )
    };
    let (image, size) = (
        json!({"ami": {"id": "ami-2"}}),
        json!({"instanceType": "m6i.xlarge"}),
    );
    for change in [&image, &size] {
        // As a webhook might, in which case every replacement would differ too.
        assert!(fields(&edit(own(aws()), change), aws()).is_empty());
        assert_eq!(
            fields(&edit(own(aws()), change), edited(aws(), change)).len(),
            1
        );
    }
    let labelled = |machine, name| {
        edited(
            machine,
            &json!({"metadata": {"labels": {INSTANCE_TYPE_LABEL: name}}}),
        )
    };
    let unresized = labelled(edit(incumbents(aws()), &size), "m5.xlarge");
    assert_eq!(fields(&unresized, edited(aws(), &size)), ["instanceType"]);
    let fallen_back = labelled(own(aws()), "m6i.xlarge");
    assert!(fields(&fallen_back, aws()).is_empty());
    assert!(fields(&fallen_back, edited(aws(), &size)).is_empty());
}

/// A change here outdates stored Machines. Undo it, or else raise `HASH_VERSION`.
#[test]
fn the_hashes_that_machines_store_stay_the_same() {
    let stamps = [aws(), gcp(), alibaba()].map(|mut value| {
        value["machineType"] = "n1-standard-4".into();
        own(value)["metadata"]["annotations"][template_hash::HASH_ANNOTATION].take()
    });
    assert_eq!(
        stamps,
        [
            "v1:5e8004a042917a4c:m5.xlarge",
            "v1:1fa44b7ac440c3b9:n1-standard-4",
            "v1:5604e2cd79ad0cc1:ecs.g6.large"
        ]
    );
    let of_later =
        json!({"metadata": {"annotations": {template_hash::HASH_ANNOTATION: "v2:0:other"}}});
    assert!(fields(&edited(own(aws()), &of_later), aws()).is_empty());
}

#[test]
fn a_bad_annotation_is_named_and_rolls_nothing() {
    for (key, value, is_sound) in [
        ("max-surge", " 25 %\n", true),
        ("max-unavailable", "100%", true),
        ("rollout-paused", "True", true),
        ("update-strategy", "rollingupdate", false),
        ("max-surge", "0", false),
        ("max-surge", "-1", false),
        ("max-surge", "1.5", false),
        ("max-surge", "99999999999", false),
        ("max-unavailable", "101%", false),
        ("max-unavailable", "", false),
        ("progress-deadline", "10", false),
        ("rollout-paused", "yes", false),
    ] {
        let mut set = manifest(aws());
        let key = format!("drover.io/{key}");
        set["metadata"]["annotations"] = json!({STRATEGY_ANNOTATION: "RollingUpdate"});
        set["metadata"]["annotations"][&key] = value.into();
        let set = parsed(&set);
        let faults = Fault::list(&set.review_annotations().faults);
        assert_eq!(
            (set.rolling.is_ok(), faults.contains(&key)),
            (is_sound, !is_sound),
            "{value}"
        );
    }
    let mut misplaced = manifest(aws());
    misplaced["metadata"]["annotations"] = json!({"drover.io/maxSurge": "1"});
    misplaced["spec"]["template"]["metadata"]["annotations"] =
        json!({STRATEGY_ANNOTATION: "RollingUpdate"});
    let warnings = Fault::list(&parsed(&misplaced).review_annotations().warnings);
    assert!(warnings.contains("did you mean drover.io/max-surge") && warnings.contains("move it"));
}
