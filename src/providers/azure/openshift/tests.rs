use serde_json::json;

use super::*;
use crate::api::schema::with;
use crate::model::{Fault, ObjectKey, Route, Secret, Sensitive, Tags};
use crate::providers::azure::spec::Grouping;

fn value(over: Value) -> Value {
    let sound = json!({
        "kind": "AzureMachineProviderSpec", "location": "eastus", "resourceGroup": "Cluster-RG", "vmSize": "Standard_D4s_v3",
        "vnet": "net", "subnet": "sub", "image": {"resourceID": "/resourceGroups/g/images/i"}, "osDisk": {"diskSizeGB": 128},
        "userDataSecret": {"name": "data"}, "credentialsSecret": {"name": "keys", "namespace": "other"},
    });
    with(sound, over)
}

fn provider(over: Value) -> ProviderSpec {
    ProviderSpec::parse(&value(over), None).unwrap()
}

fn spec(over: Value) -> Spec {
    provider(over)
        .launch
        .unwrap()
        .get::<Spec>()
        .unwrap()
        .clone()
}

fn fields(faults: &[Fault]) -> Vec<String> {
    faults
        .iter()
        .map(|it| it.field.replace(&format!("{ROOT}."), ""))
        .collect()
}

#[test]
fn what_azure_would_refuse_is_named_and_never_hides_where_the_vm_is() {
    let disk = json!({"nameSuffix": "a", "diskSizeGB": 4, "deletionPolicy": "Delete"});
    let disks = |over| json!({"dataDisks": [disk, with(with(disk.clone(), json!({"nameSuffix": "b", "lun": 1})), over)]});
    let os_disk = |over| json!({"osDisk": with(json!({"diskSizeGB": 1}), over)});
    let sealed = os_disk(
        json!({"managedDisk": {"securityProfile": {"securityEncryptionType": "VMGuestStateOnly"}}}),
    );
    let security = |settings| json!({"securityProfile": {"settings": settings}});
    let confidential = with(
        sealed.clone(),
        security(json!({"securityType": "ConfidentialVM"})),
    );
    let cases = [
        (json!({"vmSize": ""}), "vmSize"),
        (json!({"vnet": ""}), "vnet"),
        (json!({"subnet": "a/b"}), "subnet"),
        (json!({"image": {}}), "image"),
        (
            json!({"image": {"publisher": "p", "offer": "o", "sku": "s"}}),
            "image.version",
        ),
        (os_disk(json!({"diskSizeGB": 32_768})), "osDisk.diskSizeGB"),
        (
            os_disk(json!({"diskSettings": {"ephemeralStorageLocation": "Local"}})),
            "osDisk.cachingType",
        ),
        (disks(json!({"nameSuffix": "A"})), "dataDisks[1].nameSuffix"),
        (
            disks(json!({"nameSuffix": "b,"})),
            "dataDisks[1].nameSuffix",
        ),
        (
            disks(json!({"nameSuffix": "osdisk"})),
            "dataDisks[1].nameSuffix",
        ),
        (disks(json!({"lun": 0})), "dataDisks[1].lun"),
        (disks(json!({"diskSizeGB": 3})), "dataDisks[1].diskSizeGB"),
        (
            disks(json!({"deletionPolicy": ""})),
            "dataDisks[1].deletionPolicy",
        ),
        (
            disks(
                json!({"cachingType": "ReadOnly", "managedDisk": {"storageAccountType": "UltraSSD_LRS"}}),
            ),
            "dataDisks[1].cachingType",
        ),
        (json!({"ultraSSDCapability": "Yes"}), "ultraSSDCapability"),
        (json!({"sshPublicKey": "ssh-rsa AAAA"}), "sshPublicKey"),
        (
            json!({"spotVMOptions": {"maxPrice": "cheap"}}),
            "spotVMOptions.maxPrice",
        ),
        (json!({"natRule": -1}), "natRule"),
        (json!({"tags": {"a/b": "c"}}), "tags[\"a/b\"]"),
        (json!({"tags": {"A": "", "a": ""}}), "tags[\"a\"]"),
        (
            json!({"capacityReservationGroupID": "group"}),
            "capacityReservationGroupID",
        ),
        (
            json!({"diagnostics": {"boot": {"storageAccountType": "CustomerManaged"}}}),
            "diagnostics.boot.customerManaged.storageAccountURI",
        ),
        (sealed, "securityProfile.settings.securityType"),
        (
            confidential,
            "securityProfile.settings.confidentialVM.uefiSettings.virtualizedTrustedPlatformModule",
        ),
        (
            security(json!({"securityType": "TrustedLaunch"})),
            "securityProfile.settings.trustedLaunch",
        ),
        (
            security(json!({"trustedLaunch": {"uefiSettings": {"secureBoot": "Enabled"}}})),
            "securityProfile.settings.securityType",
        ),
    ];
    for (over, field) in cases {
        let read = provider(over);
        assert_eq!(fields(&read.launch.unwrap_err()), [field]);
        assert_eq!(read.place, names::place("cluster-rg", "eastus"));
        assert_eq!(read.credentials_secret.unwrap(), "other/keys");
    }
}

#[test]
fn a_price_is_read_in_each_spelling_of_a_quantity() {
    for (stated, read) in [
        (json!("12300u"), "0.0123"),
        (json!("50m"), "0.05"),
        (json!(0.5), "0.5"),
        (json!(-1), "-1"),
    ] {
        let spot = spec(json!({"spotVMOptions": {"maxPrice": stated}}))
            .spot
            .unwrap();
        assert_eq!(spot.max_price.unwrap(), read);
    }
    assert!(spec(json!({"spotVMOptions": {}})).spot.is_some());
}

#[test]
fn the_defaults_make_a_spec_that_the_webhook_admits_and_are_given_once() {
    let bare = json!({"kind": "AzureMachineProviderSpec", "osDisk": {"diskSizeGB": 128}, "image": {"offer": ""}});
    let whole = with(
        bare.clone(),
        Azure.defaults(&bare, "my-id", &Value::Null).into(),
    );
    assert_eq!(
        (&whole["vnet"], &whole["subnet"]),
        (&json!("my-id-vnet"), &json!("my-id-worker-subnet"))
    );
    assert_eq!(whole["image"]["offer"], "aro4");
    assert_eq!(
        whole["credentialsSecret"],
        json!({"name": "azure-cloud-credentials", "namespace": "openshift-machine-api"})
    );
    assert_eq!(Azure.admission_rules(&whole).faults, []);
    assert!(
        Azure.parse(&whole).launch.is_ok()
            && Azure.defaults(&whole, "my-id", &Value::Null).is_empty()
    );

    let secure = Azure.defaults(
        &json!({"securityProfile": {}, "vnet": "own"}),
        "my-id",
        &Value::Null,
    );
    assert!(
        secure["image"]["resourceID"]
            .as_str()
            .unwrap()
            .ends_with("gallery_my_id/images/my-id-gen2/versions/latest")
    );
    assert!(!secure.contains_key("subnet"));
}

#[test]
fn a_secret_with_no_namespace_stays_beside_its_machine_where_no_webhook_runs() {
    let stated = value(json!({"credentialsSecret": {"name": "keys"}}));
    let read = ProviderSpec::parse_new(&stated, None, "id").unwrap();
    assert_eq!(read.credentials(|_| false).unwrap(), "keys");
    assert_eq!(
        read.defaults_patch(read.credentials_secret.as_ref(), true),
        None
    );
}

#[test]
fn the_webhook_refuses_what_openshifts_would() {
    let cases = [
        (
            json!({"image": {"resourceID": "/i", "sku": "s"}}),
            "image.resourceID",
        ),
        (json!({"userDataSecret": null}), "userDataSecret"),
        (
            json!({"credentialsSecret": {"name": "keys"}}),
            "credentialsSecret.namespace",
        ),
        (
            json!({"diagnostics": {"boot": {"storageAccountType": "AzureManaged", "customerManaged": {}}}}),
            "diagnostics.boot.customerManaged",
        ),
    ];
    for (over, field) in cases {
        assert_eq!(fields(&Azure.admission_rules(&value(over)).faults), [field]);
    }
}

#[test]
fn the_place_comes_from_the_secret_and_else_from_the_cluster() {
    let read = provider(json!({"location": "", "resourceGroup": null}));
    let inherited = |keys: &[(&str, &str)]| {
        let data = keys
            .iter()
            .map(|&(key, it)| (key.into(), Sensitive::new(it)))
            .collect();
        let endpoints = cluster::route(&json!({"azure": {"resourceGroupName": "of-cluster"}}));
        let scope = Scope {
            place: read.place.clone().unwrap(),
            credentials: Some(
                Secret {
                    key: ObjectKey::default(),
                    data,
                }
                .into(),
            ),
            route: Some(
                Route {
                    endpoints,
                    ..Route::default()
                }
                .into(),
            ),
        };
        Value::from(Azure.inherited(&read, &scope))
    };
    assert_eq!(
        inherited(&[("azure_region", "westus"), ("azure_resourcegroup", "Own")]),
        json!({"location": "westus", "resourceGroup": "Own", "networkResourceGroup": "Own"})
    );
    assert_eq!(
        inherited(&[]),
        json!({"resourceGroup": "of-cluster", "networkResourceGroup": "of-cluster"})
    );
}

#[test]
fn the_cluster_adds_its_tags_and_names_the_availability_set() {
    let platform = json!({"azure": {"resourceTags": [{"key": "Team", "value": "theirs"}, {"key": "cost", "value": "7"}]}});
    let complete = |over, set: &str| {
        let labels = Tags::from([(
            "machine.openshift.io/cluster-api-machineset".into(),
            set.into(),
        )]);
        provider(over)
            .launch_in("id", &platform, &labels)
            .map(|it| it.get::<Spec>().unwrap().clone())
    };
    assert_eq!(
        json!(complete(json!({"tags": {"team": "own"}}), "").unwrap().tags),
        json!({"cost": "7", "team": "own"})
    );
    let crowded = Value::from_iter((0..44).map(|n| (n.to_string(), "")));
    assert_eq!(
        fields(&complete(json!({ "tags": crowded }), "").unwrap_err()),
        ["tags"]
    );
    let long = "x".repeat(90);
    for (set, name) in [
        ("id-a", "id-a-as".into()),
        ("b", "id_b-as".into()),
        (&long, format!("id_{long:.74}-as")),
    ] {
        assert_eq!(
            complete(json!({}), set).unwrap().grouping,
            Grouping::Own {
                name: name.into(),
                fault_domains: 0
            }
        );
    }
    assert_eq!(
        complete(json!({"spotVMOptions": {}}), "a")
            .unwrap()
            .grouping,
        Grouping::None
    );
}

#[test]
fn every_form_of_a_provider_id_is_read() {
    let read = |id| {
        names::parse_provider_id(id).map(|(at, id)| format!("{}:{}:{id}", at.project, at.location))
    };
    let vms = "providers/Microsoft.Compute/virtualMachines";
    let sound = [
        (format!("azure:///subscriptions/s/resourceGroups/My-RG/{vms}/a"), Some("my-rg::a")),
        (format!("azure://subscriptions/s/resourcegroups/g/{vms}/A"), Some("g::a")),
        ("azure:///westeurope/a".into(), Some(":westeurope:a")),
        (format!("azure:///subscriptions/s/resourceGroups//{vms}/a"), None),
        (format!("azure:///subscriptions/s/resourceGroups/g/{vms}/.."), None),
        ("azure:///subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachineScaleSets/a/virtualMachines/0".into(), None),
        ("azure:///a".into(), None),
        ("aws:///westeurope/a".into(), None),
    ];
    for (id, expected) in &sound {
        assert_eq!(read(id).as_deref(), *expected, "{id}");
    }
}

#[test]
fn a_name_must_suit_the_vm_and_its_disks() {
    let faults = |over, length| provider(over).name_faults(&"a".repeat(length)).len();
    let windows = json!({"osDisk": {"diskSizeGB": 128, "osType": "Windows"}});
    let disk = json!({"dataDisks": [{"nameSuffix": "d".repeat(30), "diskSizeGB": 4, "deletionPolicy": "Detach"}]});
    for (over, longest) in [(json!({}), 64), (windows, 15), (disk, 49)] {
        assert_eq!(
            (faults(over.clone(), longest), faults(over, longest + 1)),
            (0, 1)
        );
    }
}

#[test]
fn only_a_change_of_meaning_needs_a_new_vm() {
    let of = |over| VmFields::of(&Azure, &value(over), "id");
    let plain = of(json!({}));
    assert_eq!(plain.hash, "fa12ba89ce320349", "Machines store it");
    let alike = json!({"resourceGroup": "cluster-rg", "vmSize": "Standard_D4s_V3", "tags": {"a": "b"}, "publicIP": false, "natRule": null});
    assert_eq!(of(alike), plain);
    assert_eq!(
        of(json!({"networkResourceGroup": "g"})).differences(&of(json!({"location": ""}))),
        []
    );
    let changes = json!({
        "location": "westus", "resourceGroup": "g", "zone": "2", "availabilitySet": "s", "vnet": "v", "subnet": "s",
        "image": {"resourceID": "/other"}, "osDisk": {"diskSizeGB": 64}, "ultraSSDCapability": "Enabled",
        "dataDisks": [{"nameSuffix": "a"}], "securityGroup": "g", "applicationSecurityGroups": ["g"],
        "acceleratedNetworking": true, "publicLoadBalancer": "b", "internalLoadBalancer": "b", "publicIP": true,
        "managedIdentity": "i", "sshPublicKey": "a2V5", "spotVMOptions": {}, "securityProfile": {"encryptionAtHost": true},
        "diagnostics": {"boot": {"storageAccountType": "AzureManaged"}}, "capacityReservationGroupID": "/g",
    });
    for (field, changed) in changes.as_object().unwrap() {
        let differences = of(json!({ field: changed })).differences(&plain);
        assert!(
            differences
                .first()
                .is_some_and(|it| it.field.starts_with(field)),
            "{field}: {differences:?}"
        );
    }
}

#[test]
fn a_fault_that_openshifts_webhook_admits_is_named_and_still_admitted() {
    let ultra = json!({"nameSuffix": "a", "diskSizeGB": 4, "deletionPolicy": "Delete", "managedDisk": {"storageAccountType": "UltraSSD_LRS"}});
    let cases = [
        (
            json!({"managedIdentity": "subscriptions/s/i"}),
            "managedIdentity",
        ),
        (
            json!({"managedIdentity": "/resourceGroups/g/i"}),
            "managedIdentity",
        ),
        (json!({"zone": "eastus-1"}), "zone"),
        (json!({"zone": "1", "availabilitySet": "s"}), "zone"),
        (
            json!({"ultraSSDCapability": "Disabled", "dataDisks": [ultra]}),
            "ultraSSDCapability",
        ),
    ];
    for (over, field) in cases {
        assert_eq!(fields(&provider(over.clone()).launch.unwrap_err()), [field]);
        assert_eq!(Azure.admission_rules(&value(over)).faults, []);
        assert!(
            admission::tolerates(&field.to_lowercase(), false),
            "{field}"
        );
    }
    let unknown = value(json!({"ultraSSDCapability": "Yes"}));
    assert_eq!(
        fields(&Azure.admission_rules(&unknown).faults),
        ["ultraSSDCapability"]
    );
    for identity in ["a-name", "/subscriptions/s/i"] {
        assert_eq!(
            spec(json!({ "managedIdentity": identity })).identity,
            identity
        );
    }
}
