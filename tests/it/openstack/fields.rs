//! Every field of a spec reaches the cloud, and every kind of credential signs in.

use drover::sim::fleet::CREDENTIALS;

use super::*;
use crate::machine_set::{add_set, sets, until_set};
use crate::rollout::{STRATEGY, annotate};
use crate::support::{Crds, open_crd};

fn sent(world: &World, name: &str) -> Value {
    Value::clone(&world.vm(name).parameters)
}

#[tokio::test(start_paused = true)]
async fn every_field_of_a_provider_spec_reaches_the_cloud() {
    let more_crds = vec![open_crd("config.openshift.io", "Infrastructure", "Cluster")];
    let world = prepare(Setup {
        more_crds,
        ..setup(ON_OPENSHIFT, Table::new())
    })
    .await;
    let platform = json!({"apiServerInternalIPs": ["10.0.0.5"], "ingressIPs": ["10.0.0.7"]});
    world.create(&json!({
        "apiVersion": "config.openshift.io/v1", "kind": "Infrastructure", "metadata": {"name": "cluster"},
        "status": {"platformStatus": {"type": "OpenStack", "openstack": platform}},
    })).await;
    world
        .create(
            &world
                .scenario
                .secret("boot", "userData", "{{ .Machine.Labels.x }}!"),
        )
        .await;
    let address = json!({"floating_ip_address": "192.0.2.9"});
    stack(&world).add(Kind::FloatingIp, None, address);
    world.start_controller();
    let second = sim::SECOND_NETWORK_ID;
    let fields = json!({
        "flavor": "d1.large", "image": sim::IMAGE_ID, "keyName": sim::KEY_NAME, "availabilityZone": "az2",
        "configDrive": true, "trunk": true, "tags": ["one"], "serverGroupName": "workers", "floatingIP": "192.0.2.9",
        "userDataSecret": {"name": "boot", "namespace": world.namespace},
        "networks": [
            {"subnets": [{"filter": {"cidr": "10.0.0.0/8"}, "portTags": ["sub"]}], "portTags": ["net"]},
            {
                "filter": {"name": sim::SECOND_NETWORK}, "portSecurity": false, "vnicType": "direct",
                "subnets": [{"uuid": sim::SECOND_SUBNET_ID}, {"filter": {"ipVersion": 6}}],
                "profile": {"trusted": "true", "capabilities": "[\"switchdev\"]", "other": "x"},
            },
        ],
        "ports": [{
            "networkID": second, "nameSuffix": "radio", "description": "Mine", "adminStateUp": false, "trunk": false,
            "macAddress": "fa:16:3e:00:00:01", "fixedIPs": [{"subnetID": sim::SECOND_SUBNET_ID, "ipAddress": "172.16.9.9"}],
            "securityGroups": [sim::DEFAULT_GROUP_ID], "tags": ["own"],
            "allowedAddressPairs": [{"ipAddress": "172.17.0.0/16", "macAddress": "fa:16:3e:00:00:02"}],
        }],
        "rootVolume": {"diskSize": 30, "volumeType": sim::VOLUME_TYPE, "availabilityZone": "az3"},
        "additionalBlockDevices": [
            {"name": "etcd", "sizeGiB": 10, "storage": {"type": "Volume", "volume": {"type": sim::VOLUME_TYPE}}},
            {"name": "scratch", "sizeGiB": 5, "storage": {"type": "Local"}},
        ],
    });
    let name = &world
        .add_edited_machine("a", |machine| {
            json_patch::merge(provider_spec(machine), &fields);
            machine["metadata"]["labels"]["x"] = json!("hi");
        })
        .await;
    let machine = world.reaches(name, Stage::Running).await;

    let [ports, trunks, volumes, groups] =
        [Kind::Port, Kind::Trunk, Kind::Volume, Kind::ServerGroup]
            .map(|it| json!(stack(&world).all(it)));
    let uid = format!("drover-uid={}", text(&machine, "/metadata/uid"));
    let (capo, mark) = (
        "cluster-api-provider-openstack",
        format!("{}-sample", world.namespace),
    );
    let tags = |more: &[&str]| {
        json!(std::collections::BTreeSet::from_iter(
            [&[capo, &uid, &mark, "one"], more].concat()
        ))
    };
    assert_has(
        &sent(&world, name),
        json!({
            "os:scheduler_hints": {"group": groups[0]["id"]},
            "server": {
                "flavorRef": "7", "imageRef": null, "key_name": sim::KEY_NAME, "availability_zone": "az2", "config_drive": true,
                "user_data": "aGkh", "tags": tags(&[]), "metadata": {"team": "platform"},
                "networks": [{"port": ports[0]["id"]}, {"port": ports[1]["id"]}, {"port": ports[2]["id"]}],
                "block_device_mapping_v2": [
                    {"uuid": volumes[1]["id"], "boot_index": 0, "delete_on_termination": true},
                    {"uuid": volumes[0]["id"], "boot_index": -1, "tag": "etcd", "delete_on_termination": true},
                    {"source_type": "blank", "destination_type": "local", "volume_size": 5, "tag": "scratch"},
                ],
            },
        }),
    );
    assert_has(
        &ports,
        json!([
            {
                "name": format!("{name}-0"), "network_id": sim::NETWORK_ID, "fixed_ips": [{"subnet_id": sim::SUBNET_ID}],
                "security_groups": [sim::SECURITY_GROUP_ID], "tags": tags(&["net", "sub"]),
                "allowed_address_pairs": [{"ip_address": "10.0.0.5"}, {"ip_address": "10.0.0.7"}],
            },
            {
                "name": format!("{name}-1"), "port_security_enabled": false, "security_groups": [], "allowed_address_pairs": [],
                "fixed_ips": [{"subnet_id": sim::SECOND_SUBNET_ID}, {"subnet_id": sim::IPV6_SUBNET_ID}],
                "binding:vnic_type": "direct", "binding:profile": {"trusted": true, "capabilities": ["switchdev"], "other": null},
            },
            {
                "name": format!("{name}-radio"), "admin_state_up": false, "mac_address": "fa:16:3e:00:00:01", "tags": tags(&["own"]),
                "fixed_ips": [{"ip_address": "172.16.9.9"}], "security_groups": [sim::DEFAULT_GROUP_ID],
                "allowed_address_pairs": [{"ip_address": "172.17.0.0/16", "mac_address": "fa:16:3e:00:00:02"}],
            },
        ]),
    );
    assert!(text(&ports, "/2/description").starts_with("Mine drover?uid="));
    assert_has(
        &trunks,
        json!([{"port_id": ports[0]["id"], "tags": tags(&["net", "sub"])}, {"name": ports[1]["name"]}]),
    );
    assert_has(
        &volumes,
        json!([
            {"name": format!("{name}-etcd"), "size": 10, "volume_type": sim::VOLUME_TYPE, "availability_zone": "az2"},
            {"name": format!("{name}-root"), "size": 30, "availability_zone": "az3", "volume_image_metadata": {"image_id": sim::IMAGE_ID}},
        ]),
    );
    assert_has(
        &groups,
        json!([{"name": "workers", "policy": "soft-anti-affinity"}]),
    );

    let (id, key) = (world.vm(name).id, |name| {
        format!("machine.openshift.io/{name}")
    });
    let address = |kind, address: &Value| json!({"type": kind, "address": address});
    assert_has(
        &machine,
        json!({
            "metadata": {
                "annotations": {"openstack-resourceId": id, key("instance-state"): "ACTIVE"},
                "labels": {key("region"): sim::REGION, key("zone"): "az2", key("instance-type"): "d1.large"},
            },
            "spec": {"providerID": format!("openstack:///{id}")},
            "status": {"providerStatus": null, "addresses": [
                address("InternalIP", &ports[0]["fixed_ips"][0]["ip_address"]),
                address("ExternalIP", &json!("192.0.2.9")),
                address("InternalIP", &ports[1]["fixed_ips"][0]["ip_address"]),
                address("InternalIP", &json!("172.16.9.9")),
                address("InternalIP", &ports[1]["fixed_ips"][1]["ip_address"]),
                address("Hostname", &json!(name)),
                address("InternalDNS", &json!(name)),
            ]},
        }),
    );
    remove_and_find_nothing(&world, name).await;
    assert_has(
        &json!(stack(&world).all(Kind::FloatingIp)),
        json!([{"port_id": null}]),
    );
    assert!(
        !world.controller().log().contains("simulated-"),
        "a secret is in the log"
    );
}

#[tokio::test(start_paused = true)]
async fn every_field_of_a_class_reaches_the_cloud() {
    let world = start(ON_GARDENER).await;
    let group = stack(&world).add(Kind::ServerGroup, None, json!({"name": "g"}));
    let fields = json!({
        "imageName": "other", "imageID": sim::IMAGE_ID, "useConfigDrive": true, "serverGroupID": group, "tags": {"team": "a"},
        "networkID": sim::SECOND_NETWORK_ID, "subnetID": sim::SECOND_SUBNET_ID, "subnetIDs": [sim::IPV6_SUBNET_ID],
        "podNetworkCIDRs": ["100.96.0.0/11", "fd01::/64"], "rootDiskSize": 20, "rootDiskType": sim::VOLUME_TYPE,
    });
    let name = &add(&world, "a", &fields).await;
    let machine = world.reaches(name, Stage::Running).await;
    assert_eq!(
        machine["spec"]["providerID"],
        format!("openstack:///{}/{}", sim::REGION, world.vm(name).id)
    );
    let marks = ["kubernetes.io-cluster-sample", "kubernetes.io-role-node"];
    let metadata = json!({marks[0]: "1", marks[1]: "1", "team": "a"});
    let uid = format!("drover-uid={}", text(&machine, "/metadata/uid"));
    assert_has(
        &sent(&world, name),
        json!({
            "os:scheduler_hints": {"group": group},
            "server": {"flavorRef": sim::FLAVOR_ID, "key_name": sim::KEY_NAME, "availability_zone": sim::ZONE, "config_drive": true, "metadata": metadata, "tags": [uid]},
        }),
    );
    assert_has(
        &json!(stack(&world).all(Kind::Port)),
        json!([{
            "name": name, "tags": [uid, marks[0], marks[1]], "security_groups": [sim::SECURITY_GROUP_ID],
            "fixed_ips": [{"subnet_id": sim::SECOND_SUBNET_ID}, {"subnet_id": sim::IPV6_SUBNET_ID}],
            "allowed_address_pairs": [{"ip_address": "100.96.0.0/11"}, {"ip_address": "fd01::/64"}],
        }]),
    );
    let volume = json!({"name": name, "size": 20, "volume_type": sim::VOLUME_TYPE, "metadata": metadata, "bootable": "true"});
    assert_has(&json!(stack(&world).all(Kind::Volume)), json!([volume]));
    assert_eq!(world.cloud().count("ports.update"), 0);
    remove_and_find_nothing(&world, name).await;
}

#[tokio::test(start_paused = true)]
async fn novas_ports_in_a_pod_network_get_every_cidr_and_keep_their_pairs() {
    let world = start(ON_GARDENER).await;
    let networks =
        json!([{"name": sim::NETWORK, "podNetwork": true}, {"id": sim::SECOND_NETWORK_ID}]);
    let fields = json!({"networkID": "", "networks": networks, "podNetworkCIDRs": ["fd01::/64"], "rootDiskSize": 20});
    let gate = world.hold("ports.update", Fault::HangBeforeEffect);
    let name = &add(&world, "a", &fields).await;
    world.until_held(&gate, 1).await;
    let port_in = |network: &str| {
        let mut ports = stack(&world).all(Kind::Port).into_iter();
        ports.find(|it| it["network_id"] == network).unwrap()
    };
    // Another writer comes between drover's read and its update.
    let theirs =
        json!({"allowed_address_pairs": [{"ip_address": "10.9.9.9"}], "revision_number": 99});
    stack(&world).amend(Kind::Port, text(&port_in(sim::NETWORK_ID), "/id"), theirs);
    gate.release();
    world.reaches(name, Stage::Running).await;
    let pairs = ["10.9.9.9", "100.96.0.0/11", "fd01::/64"].map(|it| json!({"ip_address": it}));
    let wanted =
        json!({"allowed_address_pairs": pairs, "security_groups": [sim::SECURITY_GROUP_ID]});
    assert_has(&port_in(sim::NETWORK_ID), wanted);
    assert_has(
        &port_in(sim::SECOND_NETWORK_ID),
        json!({"allowed_address_pairs": []}),
    );
    assert_eq!(
        (left(&world), world.cloud().count("ports.create")),
        ([1, 2, 0, 1], 0)
    );
    remove_and_find_nothing(&world, name).await;
}

#[tokio::test(start_paused = true)]
async fn a_legacy_class_makes_a_server() {
    let world = prepare(Setup {
        crds: Crds::Legacy,
        ..setup(ON_GARDENER, Table::new())
    })
    .await;
    world.start_controller();
    let class = world
        .create(&gardener::legacy_class(&world.scenario, "old"))
        .await;
    let of_class = json!({"kind": class["kind"], "name": "old"});
    let name = world
        .add_edited_machine("a", |it| it["spec"]["class"] = of_class)
        .await;
    world.reaches(&name, Stage::Running).await;
    assert_eq!(left(&world), [1, 1, 0, 0]);
    remove_and_find_nothing(&world, &name).await;
}

#[tokio::test(start_paused = true)]
async fn an_application_credential_signs_in_and_a_revoked_token_costs_one_more() {
    on_each(BOTH, async |pair| {
        let world = prepare(setup(pair, Table::new())).await;
        let (url, id, secret) = (stack(&world).auth_url(), sim::CREDENTIAL_ID, sim::CREDENTIAL_SECRET);
        let auth = json!({"auth_url": url, "application_credential_id": id, "application_credential_secret": secret});
        let keys = match pair.is_gardener() {
            true => json!({"applicationCredentialName": sim::CREDENTIAL_NAME, "applicationCredentialSecret": secret, "password": ""}),
            false => json!({"clouds.yaml": json!({"clouds": {"openstack": {"auth": auth, "region_name": sim::REGION}}}).to_string()}),
        };
        let secrets = world.core("Secret");
        secrets.patch(CREDENTIALS, &json!({ "stringData": keys })).await.unwrap();
        stack(&world).options(|it| it.password = "changed".into());
        world.start_controller();
        world.add_machines(5).await;
        world.all_running(5).await;
        assert_eq!(world.cloud().count("tokens.create"), 1);
        stack(&world).revoke_tokens();
        world.add_running_machine("late").await;
        assert_eq!(world.cloud().count("tokens.create"), 2);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_name_that_the_project_lacks_fails_the_machine_before_any_part_is_made() {
    let cases = json!([
        [{"flavor": "none"}, "no flavor"],
        [{"image": "none"}, "no image"],
        [{"image": sim::NETWORK_ID}, "no image"],
        [{"keyName": "none"}, "no key pair"],
        [{"availabilityZone": "none"}, "use one of [az1, az2, az3]"],
        [{"serverGroupID": sim::IMAGE_ID}, "no server group"],
        [{"securityGroups": [{"name": "none"}]}, "no security group"],
        [{"networks": [{"filter": {"name": "none"}}]}, "no network"],
        [{"networks": [{"uuid": sim::SECOND_NETWORK_ID, "subnets": [{}]}]}, "has 2 of subnet"],
        [{"networks": [{"uuid": sim::NETWORK_ID, "subnets": [{"uuid": sim::IPV6_SUBNET_ID}]}]}, "no subnet"],
        [{"floatingIP": "192.0.2.1"}, "allocate it first"],
        [{"trunk": true}, "set trunk to false"],
        [{"rootVolume": {"diskSize": 1, "volumeType": "none"}}, "Volume type"],
    ]);
    on_each(cases.as_array().unwrap(), async |case| {
        let world = start(ON_OPENSHIFT).await;
        stack(&world).options(|it| it.trunks = false);
        let name = add(&world, "a", &case[0]).await;
        world.reaches(&name, Stage::Failed).await;
        world.tells(&name, text(case, "/1")).await;
        assert_eq!(left(&world), [0; 4]);
        world.remove(&name).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_set_learns_its_flavors_size_keeps_its_gpus_and_retags_its_servers_in_place() {
    let world = start(ON_OPENSHIFT).await;
    let gpus = "machine.openshift.io/GPU";
    let mut annotations = crate::fallback::autoscaled();
    (annotations[gpus], annotations[STRATEGY]) = (json!("2"), json!("RollingUpdate"));
    let set = add_set(&world, "set", 1, |_| {}).await;
    annotate(&world, &set, annotations).await;
    let is_sized = |it: &Value| it["metadata"]["annotations"]["machine.openshift.io/vCPU"] == "4";
    let sized = until_set(&world, &set, "is sized", is_sized).await;
    assert_has(
        &sized["metadata"]["annotations"],
        json!({"machine.openshift.io/memoryMb": "8192", gpus: "2"}),
    );

    world.all_running(1).await;
    let value = json!({"tags": ["new tag"], "serverMetadata": {"team": "other"}});
    let patch = json!({"spec": {"template": {"spec": {"providerSpec": {"value": value}}}}});
    sets(&world).patch(&set, &patch).await.unwrap();
    let is_retagged =
        |vm| sim::tags(&vm).contains(&"new tag") && sim::metadata(&vm)["team"] == "other";
    world
        .until_true("it is retagged", || {
            world.cloud().vms().into_iter().all(is_retagged)
        })
        .await;
    assert_eq!(world.made_and_left(), (1, 1));
}
