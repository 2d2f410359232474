//! Every field reaches the cloud, and the Machine says what the Go controller's would.

use base64::prelude::{BASE64_STANDARD, Engine};
use drover::sim::fleet::{CLUSTER, Stage, gardener};

use super::*;
use crate::machine_set::add_set;
use crate::support::{Crds, open_crd, provider_spec, text, upstream_file, yaml};

/// `wanted` is a part of `whole`. A list must have as many items.
#[track_caller]
fn assert_has(whole: &Value, wanted: &Value) {
    match wanted {
        Value::Object(fields) => fields.iter().for_each(|(key, it)| {
            assert!(
                it.is_null() || !whole[key].is_null(),
                "no {key} in {whole:#}"
            );
            assert_has(&whole[key], it)
        }),
        Value::Array(items) => {
            assert_eq!(
                whole.as_array().map(Vec::len),
                Some(items.len()),
                "{whole:#}"
            );
            items
                .iter()
                .enumerate()
                .for_each(|(at, it)| assert_has(&whole[at], it));
        }
        _ => assert_eq!(whole, wanted),
    }
}

fn link(rest: &str) -> Value {
    json!({ "id": azure::resource_id(rest) })
}

#[tokio::test(start_paused = true)]
async fn every_field_of_openshifts_reaches_the_cloud() {
    let world = start(ON_OPENSHIFT).await;
    let (keys, reservation) = (
        link("Microsoft.Compute/diskEncryptionSets/k"),
        link("Microsoft.Compute/capacityReservationGroups/r"),
    );
    let uefi = json!({"uefiSettings": {"secureBoot": "Enabled", "virtualizedTrustedPlatformModule": "Enabled"}});
    let security = json!({"securityEncryptionType": "VMGuestStateOnly", "diskEncryptionSet": keys});
    let fields = json!({
        "zone": "2", "vmSize": "Standard_DC4as_v5", "networkResourceGroup": azure::NETWORK_GROUP,
        "subnet": azure::DUAL_STACK_SUBNET, "securityGroup": azure::SECURITY_GROUP,
        "applicationSecurityGroups": [azure::APPLICATION_GROUP], "acceleratedNetworking": true,
        "publicLoadBalancer": azure::DUAL_STACK_BALANCER, "internalLoadBalancer": azure::INTERNAL_BALANCER,
        "natRule": 1, "publicIP": true, "sshPublicKey": BASE64_STANDARD.encode(azure::SSH_KEY),
        "osDisk": {"osType": "Linux", "diskSizeGB": 99, "cachingType": "ReadWrite", "managedDisk": {
            "storageAccountType": "Premium_LRS", "diskEncryptionSet": keys, "securityProfile": security,
        }},
        "dataDisks": [
            {"nameSuffix": "tmp", "lun": 3, "diskSizeGB": 4, "deletionPolicy": "Delete", "managedDisk": {"storageAccountType": "UltraSSD_LRS"}},
            {"nameSuffix": "own", "lun": 4, "diskSizeGB": 8, "deletionPolicy": "Detach", "cachingType": "ReadOnly", "managedDisk": {"diskEncryptionSet": keys}},
        ],
        "spotVMOptions": {"maxPrice": "50m"}, "capacityReservationGroupID": reservation["id"],
        "securityProfile": {"encryptionAtHost": true, "settings": {"securityType": "ConfidentialVM", "confidentialVM": uefi}},
        "diagnostics": {"boot": {"storageAccountType": "CustomerManaged", "customerManaged": {"storageAccountURI": "https://logs.invalid/"}}},
    });
    let name = world.add_machine_with("a", &fields).await;
    let (machine, vm) = (world.reaches(&name, Stage::Running).await, world.vm(&name));
    let identity =
        azure::resource_id("Microsoft.ManagedIdentity/userAssignedIdentities/sample-identity");
    let tags = json!({"team": "platform", "kubernetes.io_cluster.sample": "owned", "drover-machine-uid": machine["metadata"]["uid"]});
    assert_has(
        &vm.parameters,
        &json!({
            "location": azure::LOCATION, "zones": ["2"], "tags": tags, "identity": {"userAssignedIdentities": {identity: {}}},
            "properties": {
                "hardwareProfile": {"vmSize": "Standard_DC4as_v5"},
                "storageProfile": {
                    "imageReference": link("Microsoft.Compute/galleries/gallery_sample/images/rhcos/versions/latest"),
                    "osDisk": {"name": format!("{name}_OSDisk"), "diskSizeGB": 99, "caching": "ReadWrite", "deleteOption": "Delete", "managedDisk": fields["osDisk"]["managedDisk"]},
                    "dataDisks": [
                        {"name": format!("{name}_tmp"), "lun": 3, "diskSizeGB": 4, "deleteOption": "Delete", "managedDisk": {"storageAccountType": "UltraSSD_LRS"}},
                        {"name": format!("{name}_own"), "caching": "ReadOnly", "deleteOption": "Detach", "managedDisk": {"diskEncryptionSet": keys}},
                    ],
                },
                "osProfile": {"computerName": name, "adminUsername": "capi", "linuxConfiguration": {"ssh": {"publicKeys": [{"keyData": azure::SSH_KEY}]}}},
                "additionalCapabilities": {"ultraSSDEnabled": true},
                "priority": "Spot", "evictionPolicy": "Delete", "billingProfile": {"maxPrice": 0.05},
                "capacityReservation": {"capacityReservationGroup": reservation},
                "securityProfile": {"encryptionAtHost": true, "securityType": "ConfidentialVM", "uefiSettings": {"secureBootEnabled": true, "vTpmEnabled": true}},
                "diagnosticsProfile": {"bootDiagnostics": {"enabled": true, "storageUri": "https://logs.invalid/"}},
            },
        }),
    );
    assert!(!text(&vm.parameters, "/properties/osProfile/customData").is_empty());
    let balancer =
        |name: &str, rest: &str| link(&format!("Microsoft.Network/loadBalancers/{name}/{rest}"));
    let pool = |name: &str, end: &str| balancer(name, &format!("backendAddressPools/{name}{end}"));
    let interface = world
        .arm()
        .resource(Kind::Interface, &format!("{name}-nic"))
        .unwrap();
    assert_has(
        &interface,
        &json!({"tags": tags, "properties": {
            "enableAcceleratedNetworking": true,
            "networkSecurityGroup": link("Microsoft.Network/networkSecurityGroups/sample-nsg"),
            "ipConfigurations": [
                {"name": "pipConfig", "properties": {
                    "applicationSecurityGroups": [link("Microsoft.Network/applicationSecurityGroups/sample-asg")],
                    "loadBalancerBackendAddressPools": [pool(azure::DUAL_STACK_BALANCER, ""), pool(azure::INTERNAL_BALANCER, "")],
                    "loadBalancerInboundNatRules": [balancer(azure::DUAL_STACK_BALANCER, "inboundNatRules/ssh-1")],
                }},
                {"name": "pipConfig-v6", "properties": {"loadBalancerBackendAddressPools": [pool(azure::DUAL_STACK_BALANCER, "-v6")]}},
            ],
        }}),
    );
    assert!(
        text(
            &interface,
            "/properties/ipConfigurations/0/properties/subnet/id"
        )
        .contains(azure::NETWORK_GROUP)
    );

    let id = azure::resource_id(&format!("Microsoft.Compute/virtualMachines/{name}"));
    let kinds = [
        "Hostname",
        "InternalDNS",
        "InternalDNS",
        "InternalIP",
        "InternalIP",
        "ExternalIP",
        "ExternalDNS",
    ];
    assert_has(
        &machine,
        &json!({
            "metadata": {"labels": {
                "machine.openshift.io/region": azure::LOCATION, "machine.openshift.io/zone": "2",
                "machine.openshift.io/instance-type": "Standard_DC4as_v5", "machine.openshift.io/interruptible-instance": "",
            }},
            "spec": {"providerID": format!("azure://{id}")},
            "status": {"providerStatus": {"vmId": id, "vmState": "Running"}, "addresses": kinds.map(|it| json!({ "type": it }))},
        }),
    );
    world.remove(&name).await;
    assert_eq!(resources(&world), [format!("{name}_own")]);
}

#[tokio::test(start_paused = true)]
async fn a_windows_vm_runs_its_user_data_and_its_password_is_told_to_nobody() {
    let world = start(ON_OPENSHIFT).await;
    let fields = json!({
        "image": {"publisher": "p", "offer": "aro4", "sku": "s", "version": "latest"},
        "osDisk": {"osType": "Windows", "diskSizeGB": 99, "cachingType": "ReadOnly", "diskSettings": {"ephemeralStorageLocation": "Local"}},
        "securityProfile": {"settings": {"securityType": "TrustedLaunch", "trustedLaunch": {"uefiSettings": {"secureBoot": "Enabled"}}}},
        "diagnostics": {"boot": {"storageAccountType": "AzureManaged"}},
    });
    let mut manifest = world.scenario.machine("windows-a");
    *provider_spec(&mut manifest) = merged(&world, &fields);
    provider_spec(&mut manifest)["image"] = fields["image"].clone();
    world.create(&manifest).await;
    let machine = world.reaches("windows-a", Stage::Running).await;
    let sent = world.vm("windows-a").parameters;
    let steps = ["AutoLogon", "FirstLogonCommands"].map(|it| json!({ "settingName": it }));
    assert_has(
        &sent["properties"],
        &json!({
            "storageProfile": {"imageReference": fields["image"], "osDisk": {"diffDiskSettings": {"option": "Local"}}},
            "osProfile": {"linuxConfiguration": null, "windowsConfiguration": {"additionalUnattendContent": steps}},
            "securityProfile": {"securityType": "TrustedLaunch", "uefiSettings": {"secureBootEnabled": true, "vTpmEnabled": false}},
            "diagnosticsProfile": {"bootDiagnostics": {"enabled": true, "storageUri": null}},
        }),
    );
    let password = text(&sent, "/properties/osProfile/adminPassword");
    assert!(!format!("{machine} {}", world.controller().log()).contains(password));
    remove_whole(&world, "windows-a").await;
}

#[tokio::test(start_paused = true)]
async fn what_a_spec_leaves_out_comes_from_the_secret_and_the_cluster_and_is_stored() {
    let crd = open_crd("config.openshift.io", "Infrastructure", "Cluster");
    let world = prepare_with(Setup {
        more_crds: vec![crd],
        ..ON_OPENSHIFT.setup(Table::new())
    })
    .await;
    let platform = json!({"cloudName": "AzureUSGovernmentCloud", "resourceTags": [{"key": "cost", "value": "7"}]});
    let cluster = json!({
        "apiVersion": "config.openshift.io/v1", "kind": "Infrastructure", "metadata": {"name": "cluster"},
        "status": {"platformStatus": {"type": "Azure", "azure": platform}},
    });
    world.create(&cluster).await;
    world.start_controller();
    let blank = json!({"location": "", "resourceGroup": "", "networkResourceGroup": "", "vnet": "", "subnet": "", "vmSize": ""});
    let name = world.add_machine_with("a", &blank).await;
    let mut machine = world.reaches(&name, Stage::Running).await;
    assert_has(
        provider_spec(&mut machine),
        &json!({
            "location": azure::LOCATION, "resourceGroup": azure::GROUP, "networkResourceGroup": azure::GROUP, "vnet": azure::VNET,
        }),
    );
    assert_eq!(world.vm(&name).tags["cost"], "7");
    assert!(
        world
            .cloud()
            .calls_of("token")
            .iter()
            .all(|it| it.parameters.to_string().contains("usgovcloudapi"))
    );
    remove_whole(&world, &name).await;
}

#[tokio::test(start_paused = true)]
async fn a_set_tells_the_autoscaler_its_size() {
    let world = start(ON_OPENSHIFT).await;
    let gpus = |set: &mut Value| provider_spec(set)["vmSize"] = json!("Standard_NC4as_T4_v3");
    add_set(&world, "gpus", 0, gpus).await;
    let sets = world.scenario.objects(&world.client, "MachineSet");
    let sized = async || {
        let annotations = sets.list().await.unwrap().remove(0)["metadata"]["annotations"].clone();
        annotations
            .get("machine.openshift.io/vCPU")
            .is_some()
            .then_some(annotations)
    };
    let wanted = json!({"machine.openshift.io/vCPU": "4", "machine.openshift.io/memoryMb": "28672", "machine.openshift.io/GPU": "1"});
    assert_has(&world.until("the set is sized", sized).await, &wanted);
}

#[tokio::test(start_paused = true)]
async fn every_field_of_gardeners_reaches_the_cloud() {
    let world = start(ON_GARDENER).await;
    world.cloud().permit(
        azure::permissions::gardener()
            .with("Microsoft.Compute/capacityReservationGroups/deploy/action"),
    );
    let (set, reservation) = (
        link("Microsoft.Compute/virtualMachineScaleSets/s"),
        link("Microsoft.Compute/capacityReservationGroups/r"),
    );
    let identity = azure::resource_id("Microsoft.ManagedIdentity/userAssignedIdentities/i");
    let managed = json!({"storageAccountType": "Premium_LRS", "securityProfile": {"securityEncryptionType": "VMGuestStateOnly"}});
    let fields = json!({"subnetInfo": {"vnetResourceGroup": azure::NETWORK_GROUP}, "tags": {"pool": "a"}, "properties": {
        "zone": null, "virtualMachineScaleSet": set, "identityID": identity,
        "networkProfile": {"acceleratedNetworking": true},
        "osProfile": {"linuxConfiguration": {"ssh": {"publicKeys": {"keyData": ""}}}},
        "storageProfile": {
            "imageReference": {"communityGalleryImageID": null, "urn": "sap:gardenlinux:greatest:184.0.0"},
            "diskControllerType": "NVMe", "osDisk": {"managedDisk": managed},
            "dataDisks": [
                {"lun": 0, "diskSizeGB": 4, "storageAccountType": "Standard_LRS", "caching": "ReadOnly"},
                {"name": "seed", "lun": 1, "diskSizeGB": 9, "storageAccountType": "Premium_LRS", "imageRef": {"urn": "p:rhcos:s:1.0.0"}},
            ],
        },
        "diagnosticsProfile": {"enabled": true, "storageURI": "https://logs.invalid/"},
        "securityProfile": {"securityType": "ConfidentialVM", "uefiSettings": {"vtpmEnabled": true, "secureBootEnabled": false}},
        "capacityReservation": {"capacityReservationGroupID": reservation["id"]},
    }});
    let mut whole = merged(&world, &fields);
    whole["properties"] = fields["properties"].clone();
    let name = world.add_machine_with("a", &whole).await;
    let machine = world.reaches(&name, Stage::Running).await;
    let tags = json!({"pool": "a", format!("kubernetes.io-cluster-{CLUSTER}"): "1", "kubernetes.io-role-node": "1"});
    let seed = format!("{name}-seed-1-data-disk");
    assert_has(
        &world.vm(&name).parameters,
        &json!({
            "zones": null, "tags": tags, "identity": {"userAssignedIdentities": {identity: {}}},
            "plan": {"publisher": "sap", "product": "gardenlinux", "name": "greatest"},
            "properties": {
                "virtualMachineScaleSet": set, "capacityReservation": {"capacityReservationGroup": reservation},
                "osProfile": {"adminUsername": "core", "adminPassword": null, "linuxConfiguration": {"disablePasswordAuthentication": true}},
                "networkProfile": {"networkInterfaces": [{"properties": {"deleteOption": "Delete"}}]},
                "storageProfile": {
                    "imageReference": {"offer": "gardenlinux", "version": "184.0.0"}, "diskControllerType": "NVMe",
                    "osDisk": {"name": format!("{name}-os-disk"), "diskSizeGB": 50, "caching": "None", "managedDisk": managed},
                    "dataDisks": [
                        {"name": format!("{name}-0-data-disk"), "createOption": "Empty", "caching": "ReadOnly", "deleteOption": "Delete"},
                        {"name": seed, "createOption": "Attach", "caching": "None", "deleteOption": "Delete"},
                    ],
                },
                "diagnosticsProfile": {"bootDiagnostics": {"enabled": true, "storageUri": "https://logs.invalid/"}},
                "securityProfile": {"securityType": "ConfidentialVM", "uefiSettings": {"vTpmEnabled": true, "secureBootEnabled": false}},
            },
        }),
    );
    let resource = |kind, name: &str| world.arm().resource(kind, name).unwrap();
    assert_has(
        &resource(Kind::Disk, &seed),
        &json!({"tags": tags, "sku": {"name": "Premium_LRS"}, "properties": {"diskSizeGB": 9}}),
    );
    let interface = json!({"tags": tags, "properties": {"enableIPForwarding": true, "enableAcceleratedNetworking": true}});
    assert_has(
        &resource(Kind::Interface, &format!("{name}-nic")),
        &interface,
    );
    assert_eq!(
        text(&machine, "/spec/providerID"),
        format!("azure:///westeurope/{name}")
    );
    remove_whole(&world, &name).await;
}

/// Makes a Machine of a class, runs it and removes it.
async fn come_and_go(world: &World, class: &Value, suffix: &str) {
    world.create(class).await;
    let reference = json!({"kind": class["kind"], "name": class["metadata"]["name"]});
    let name = world
        .add_edited_machine(suffix, |it| it["spec"]["class"] = reference)
        .await;
    world.reaches(&name, Stage::Running).await;
    remove_whole(world, &name).await;
}

#[tokio::test(start_paused = true)]
async fn a_legacy_class_makes_vms() {
    let world = prepare_with(Setup {
        crds: Crds::OwnLegacy,
        ..ON_GARDENER.setup(Table::new())
    })
    .await;
    world.start_controller();
    come_and_go(
        &world,
        &gardener::legacy_class(&world.scenario, "legacy"),
        "a",
    )
    .await;
}

#[tokio::test(start_paused = true)]
#[ignore = "needs DROVER_UPSTREAM"]
async fn gardeners_samples_run_once_their_placeholders_are_filled_and_one_of_each_choice_is_left() {
    let world = prepare_with(Setup {
        crds: Crds::OwnLegacy,
        ..ON_GARDENER.setup(Table::new())
    })
    .await;
    world.start_controller();
    let (sample, own) = (
        merged(&world, &json!({})),
        gardener::class(&world.scenario, "any"),
    );
    let filled = json!({"location": sample["location"], "resourceGroup": azure::GROUP, "subnetInfo": sample["subnetInfo"], "properties": {
        "machineSet": null, "availabilitySet": null, "identityID": null, "networkProfile": {"acceleratedNetworking": true},
        "hardwareProfile": {"vmSize": "Standard_DS2_v2"}, "osProfile": sample["properties"]["osProfile"],
        "storageProfile": {
            "imageReference": {"id": null, "urn": "sap:gardenlinux:greatest:184.0.0"},
            "osDisk": {"managedDisk": {"storageAccountType": "Standard_LRS"}},
        },
    }});
    let secrets =
        json!({"secretRef": own["secretRef"], "credentialsSecretRef": own["credentialsSecretRef"]});
    for (folder, spec, holder) in [
        ("gardener", "/providerSpec", ""),
        ("gardener-legacy", "/spec", "/spec"),
    ] {
        let file = upstream_file(&format!("manifests/{folder}/azure-machineclass.yaml"));
        let mut class = yaml(&file.replace("<name>", CLUSTER));
        class["metadata"] = json!({"name": folder, "namespace": world.namespace});
        json_patch::merge(class.pointer_mut(spec).unwrap(), &filled);
        json_patch::merge(class.pointer_mut(holder).unwrap(), &secrets);
        come_and_go(&world, &class, folder).await;
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs DROVER_UPSTREAM"]
async fn openshifts_sample_runs_once_its_placeholders_are_filled() {
    let world = start(ON_OPENSHIFT).await;
    world.scenario.simulator.prepare_for_sandbox();
    let values = [
        (
            "${MACHINESET_METADATA_LABEL_PREFIX}",
            "machine.openshift.io",
        ),
        ("${CLUSTER_NAME}", CLUSTER),
        (
            "${RESOURCE_ID}",
            "/resourceGroups/sample-rg/providers/Microsoft.Compute/images/rhcos",
        ),
        ("${AZURE_LOCATION}", azure::LOCATION),
        ("${OPENSHIFT_WORKLOAD_NODE_VOLUME_SIZE}", "128"),
        ("${OPENSHIFT_WORKLOAD_NODE_VOLUME_TYPE}", "Premium_LRS"),
        ("${OPENSHIFT_WORKLOAD_NODE_VM_SIZE}", azure::SIZE),
        ("openshift-machine-api", &world.namespace),
        ("azure-cloud-credentials", drover::sim::fleet::CREDENTIALS),
    ];
    let file = upstream_file("manifests/openshift/azure-machineset.yaml");
    let set = world
        .create(&yaml(
            &values
                .iter()
                .fold(file, |text, (old, new)| text.replace(old, new)),
        ))
        .await;
    let name = crate::support::name(&world.all_running(1).await[0]).to_owned();
    let sets = world.scenario.objects(&world.client, "MachineSet");
    sets.patch(
        crate::support::name(&set),
        &json!({"spec": {"replicas": 0}}),
    )
    .await
    .unwrap();
    world.gone(&name).await;
    assert_eq!(
        (world.made_and_left(), resources(&world)),
        ((1, 0), Vec::new())
    );
}
