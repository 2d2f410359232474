use serde_json::json;

use super::*;
use crate::model::{ObjectKey, Sensitive};
use crate::providers::azure::spec::Grouping;

fn class(over: Value) -> Driven {
    let mut value = json!({
        "location": "West Europe", "resourceGroup": "Shoot", "subnetInfo": {"vnetName": "v", "subnetName": "s"},
        "tags": {"kubernetes.io-cluster-c": "1", "kubernetes.io-role-node": "1", "Name": "c"},
        "properties": {
            "zone": 1, "hardwareProfile": {"vmSize": "Standard_D2s_v3"}, "osProfile": {"adminUsername": "core"},
            "storageProfile": {"imageReference": {"id": "/i"}, "osDisk": {"diskSizeGB": 50, "createOption": "FromImage"}},
        },
    });
    json_patch::merge(&mut value, &over);
    read(&value, Rules::Current, Check::new(""))
}

#[test]
fn a_broken_class_names_its_field_and_still_says_where_its_vms_are() {
    let vm = |fields| json!({ "properties": fields });
    let storage = |fields| vm(json!({ "storageProfile": fields }));
    let disk = json!({"diskSizeGB": 1, "storageAccountType": "Standard_LRS"});
    let cases = [
        (
            vm(json!({"virtualMachineScaleSet": {"id": "/subscriptions/s"}})),
            "properties",
        ),
        (
            vm(json!({"zone": "", "availabilitySet": {"id": ""}})),
            "properties",
        ),
        (
            vm(json!({"securityProfile": {"securityType": "Safe"}})),
            "properties.securityProfile.securityType",
        ),
        (
            vm(json!({"capacityReservation": {"capacityReservationGroupID": "/subscriptions/s"}})),
            "properties.capacityReservation.capacityReservationGroupID",
        ),
        (
            storage(json!({"imageReference": {"sharedGalleryImageID": "/g"}})),
            "properties.storageProfile.imageReference",
        ),
        (
            storage(json!({"diskControllerType": "IDE"})),
            "properties.storageProfile.diskControllerType",
        ),
        (
            storage(json!({"dataDisks": [disk, disk]})),
            "properties.storageProfile.dataDisks[1].lun",
        ),
        (
            json!({"cloudConfiguration": {"name": "AzureMoon"}}),
            "cloudConfiguration.name",
        ),
        (
            json!({"subnetInfo": {"vnetResourceGroup": "a'b"}}),
            "subnetInfo.vnetResourceGroup",
        ),
    ];
    for (over, field) in cases {
        let driven = class(over);
        let faults = driven.launch.unwrap_err();
        assert_eq!(
            Vec::from_iter(faults.iter().map(|it| it.field.as_str())),
            [format!("providerSpec.{field}")]
        );
        assert_eq!(
            (driven.place, driven.marks.len()),
            (names::place("shoot", "westeurope"), 2)
        );
    }
}

#[test]
fn the_older_machine_set_stands_in_for_the_newer_field_of_its_kind() {
    let grouping = |mut fields: Value| {
        fields["zone"] = json!("");
        class(json!({ "properties": fields }))
            .launch
            .unwrap()
            .get::<Spec>()
            .unwrap()
            .grouping
            .clone()
    };
    let older = json!({"id": "/subscriptions/old", "kind": "vmo"});
    assert_eq!(
        grouping(json!({ "machineSet": older })),
        Grouping::ScaleSet("/subscriptions/old".into())
    );
    let both = json!({"machineSet": older, "virtualMachineScaleSet": {"id": "/subscriptions/new"}});
    assert_eq!(
        grouping(both),
        Grouping::ScaleSet("/subscriptions/new".into())
    );
}

#[test]
fn only_another_cloud_than_the_public_one_is_a_route() {
    let route = |name| class(json!({"cloudConfiguration": {"name": name}})).route;
    assert_eq!(route("AzurePublic"), None);
    assert_eq!(
        route("AzureChina").unwrap().endpoints[names::CLOUD_NAME],
        "AzureChina"
    );
}

#[test]
fn a_secret_has_a_client_secret_or_a_token_file_and_not_both() {
    let problems = |keys: &[&str]| {
        let data = keys
            .iter()
            .map(|&key| (key.into(), Sensitive::new("x")))
            .collect();
        check_credentials(&Secret {
            key: ObjectKey::default(),
            data,
        })
        .len()
    };
    assert_eq!(
        [
            problems(&[TOKEN_FILE]),
            problems(&["azureClientSecret", TOKEN_FILE])
        ],
        [0, 1]
    );
}

#[test]
fn an_id_or_a_zone_that_azure_would_refuse_is_named_with_its_remedy() {
    let cases = [
        (
            json!({"identityID": "subscriptions/s/i"}),
            "identityID",
            "/subscriptions/",
        ),
        (
            json!({"zone": "", "availabilitySet": {"id": "<string>"}}),
            "availabilitySet.id",
            "/subscriptions/",
        ),
        (
            json!({"zone": "", "virtualMachineScaleSet": {"id": "s"}}),
            "virtualMachineScaleSet.id",
            "/subscriptions/",
        ),
        (
            json!({"zone": "", "machineSet": {"id": "/s", "kind": "vmo"}}),
            "machineSet.id",
            "/subscriptions/",
        ),
        (json!({"zone": 0}), "zone", "such as 1"),
    ];
    for (fields, field, remedy) in cases {
        let faults = class(json!({ "properties": fields })).launch.unwrap_err();
        assert_eq!(faults.len(), 1, "{faults:?}");
        assert_eq!(faults[0].field, format!("providerSpec.properties.{field}"));
        assert!(faults[0].problem.contains(remedy), "{faults:?}");
    }
}
