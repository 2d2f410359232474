//! The rules of a providerSpec, what a cluster adds to it, user data, and providerIDs.

use itertools::Itertools;
use serde_json::{Value, json};

use super::Openstack;
use crate::api::openshift::provider::{Identity, Provider, ROOT, VmFields, recognise};
use crate::api::schema::with;
use crate::model::{Meta, ObjectKey, Secret, Sensitive, Tags};
use crate::providers::openstack::spec::{Filter, Spec};

fn value(more: Value) -> Value {
    let sound = json!({
        "cloudsSecret": {"name": "keys"},
        "cloudName": "openstack",
        "flavor": "m1.large",
        "image": "rhcos",
        "networks": [{"uuid": "n-1"}],
    });
    with(sound, more)
}

fn launched_in(platform: Value, more: Value) -> Spec {
    let platform = json!({ "openstack": platform });
    let launch = Openstack
        .parse(&value(more))
        .launch_in("c", &platform, &Tags::new());
    launch.unwrap().get::<Spec>().unwrap().clone()
}

#[test]
fn each_fault_names_its_field() {
    let device = |more| json!({"additionalBlockDevices": [with(json!({"name": "etcd", "sizeGiB": 1, "storage": {"type": "Local"}}), more)]});
    let port = |more| json!({"ports": [with(json!({"networkID": "n-1"}), more)]});
    let local = json!({"name": "a", "sizeGiB": 1, "storage": {"type": "Local"}});
    let cases = json!([
        [{"flavor": " "}, "flavor"],
        [{"image": "", "rootVolume": {"diskSize": 20}}, "image"],
        [{"cloudName": ""}, "cloudName"],
        [{"cloudsSecret": {"name": ""}}, "cloudsSecret.name"],
        [{"userDataSecret": {}}, "userDataSecret.name"],
        [{"networks": []}, "networks"],
        [{"networks": [{"uuid": "n-1"}, {"filter": {}}]}, "networks[1]"],
        [{"networks": [{"uuid": "n", "portTags": ["a,b"]}]}, "networks[0].portTags[0]"],
        [{"tags": ["a/b"]}, "tags[0]"],
        [{"tags": ["a".repeat(61)]}, "tags[0]"],
        [{"tags": ["drover-uid=other"]}, "tags[0]"],
        [{"tags": (0..48).map(|n| n.to_string()).collect_vec()}, "tags"],
        [{"tags": {"a": "b"}}, "tags"],
        [{"serverMetadata": {"a/b": "c"}}, "serverMetadata[\"a/b\"]"],
        [{"serverMetadata": {"a": "c".repeat(256)}}, "serverMetadata[\"a\"]"],
        [{"floatingIP": "mine"}, "floatingIP"],
        [{"rootVolume": {"diskSize": "20Gi"}}, "rootVolume.diskSize"],
        [port(json!({"networkID": ""})), "ports[0].networkID"],
        [port(json!({"nameSuffix": "0"})), "ports"],
        [port(json!({"fixedIPs": [{}]})), "ports[0].fixedIPs[0]"],
        [port(json!({"fixedIPs": [{"ipAddress": "10.0.0"}]})), "ports[0].fixedIPs[0].ipAddress"],
        [port(json!({"allowedAddressPairs": [{"ipAddress": "10.0.0.0/33"}]})), "ports[0].allowedAddressPairs[0].ipAddress"],
        [port(json!({"securityGroups": [""]})), "ports[0].securityGroups[0]"],
        [device(json!({"name": "root"})), "additionalBlockDevices[0].name"],
        [device(json!({"sizeGiB": 0})), "additionalBlockDevices[0].sizeGiB"],
        [device(json!({"storage": {"type": "Tape"}})), "additionalBlockDevices[0].storage.type"],
        [{"additionalBlockDevices": [local, local]}, "additionalBlockDevices[1].name"],
    ]);
    for case in cases.as_array().unwrap() {
        let faults = Openstack.parse(&value(case[0].clone())).launch.unwrap_err();
        let fields = faults.iter().map(|it| it.field.clone()).collect_vec();
        assert_eq!(fields, [format!("{ROOT}.{}", case[1].as_str().unwrap())]);
    }
}

#[test]
fn a_security_group_that_would_match_every_group_is_refused() {
    for blank in [json!({}), json!({"name": " "}), json!({"filter": {}})] {
        let groups = json!({"securityGroups": [{"filter": {"tags": "a"}}, blank]});
        let faults = Openstack.parse(&value(groups)).launch.unwrap_err();
        let fields = faults.iter().map(|it| it.field.clone()).collect_vec();
        assert_eq!(fields, [format!("{ROOT}.securityGroups[1]")]);
    }
}

#[test]
fn a_broken_spec_still_says_where_its_server_is() {
    let secret = json!({"name": "keys", "namespace": "other"});
    let broken = value(json!({"networks": 7, "cloudsSecret": secret}));
    let spec = recognise(&broken).unwrap().parse(&broken);
    assert!(spec.launch.is_err());
    assert_eq!(spec.credentials_secret.unwrap(), "other/keys");
    assert_eq!(spec.place.unwrap().project, "openstack");
}

#[test]
fn ports_are_made_and_numbered_as_the_go_controller_does() {
    let subnets =
        json!([{"UUID": "s-1", "portTags": ["one"]}, {"filter": {"name": "two", "ipVersion": 6}}]);
    let networks =
        json!([{"filter": {}, "subnets": subnets}, {"filter": {"name": "n"}, "subnets": subnets}]);
    let ports = json!([{"networkID": "n-2", "nameSuffix": "sriov"}, {"networkID": "n-3"}]);
    let spec = launched_in(json!({}), json!({"networks": networks, "ports": ports}));
    let shapes =
        (spec.ports.iter()).map(|it| (it.suffix.as_str(), it.fixed_ips.len(), it.tags.len()));
    let wanted = [
        ("-0", 1, 1),
        ("-1", 1, 0),
        ("-2", 2, 1),
        ("-sriov", 0, 0),
        ("-4", 0, 0),
    ];
    assert_eq!(shapes.collect_vec(), wanted);
    let second = Filter::new([("name", "two"), ("ip_version", "6")]);
    assert_eq!(spec.ports[1].fixed_ips[0].subnet, Some(second));
}

#[test]
fn the_clusters_addresses_are_allowed_unless_something_forbids_it() {
    let more = json!({
        "networks": [{"uuid": "a"}, {"uuid": "b", "noAllowedAddressPairs": true}, {"uuid": "c", "portSecurity": false}],
        "ports": [{"networkID": "d", "allowedAddressPairs": [{"ipAddress": "10.9.0.0/16"}]}],
    });
    let pairs = |platform| {
        let ports = launched_in(platform, more.clone()).ports.into_iter();
        ports
            .map(|it| it.pairs.iter().map(|it| &it.ip_address).join(" "))
            .collect_vec()
    };
    let vips = json!({"apiServerInternalIPs": ["10.0.0.5", "fd00::5"], "apiServerInternalIP": "10.0.0.5", "ingressIPs": ["10.0.0.7"]});
    assert_eq!(
        pairs(vips.clone()),
        ["10.0.0.5 fd00::5 10.0.0.7", "", "", "10.9.0.0/16"]
    );
    let managed = with(vips, json!({"loadBalancer": {"type": "UserManaged"}}));
    assert_eq!(pairs(managed), [""; 4]);
}

#[test]
fn the_image_outranks_a_root_volumes_source() {
    let image = |name| {
        let more = json!({"image": name, "rootVolume": {"diskSize": 20, "sourceUUID": "older"}});
        launched_in(json!({}), more).image.name
    };
    assert_eq!([image("newer"), image("")], ["newer", "older"]);
}

#[test]
fn only_what_a_server_cannot_take_later_changes_its_hash() {
    let hash = |more| VmFields::of(&Openstack, &value(more), "c").hash;
    let usual = hash(json!({}));
    assert_eq!(usual, "19858a9ee7df26c4", "Machines store it");
    let alike = json!([
        {"flavor": "other"}, {"tags": ["a"]}, {"serverMetadata": {"a": "b"}}, {"sshUserName": "core"},
        {"networks": [{"filter": {"id": "n-1"}, "vnicType": "normal"}]}, {"rootVolume": {"diskSize": 0}},
    ]);
    for more in alike.as_array().unwrap() {
        assert_eq!(hash(more.clone()), usual, "{more}");
    }
    let others = json!([
        {}, {"image": "b"}, {"cloudName": "b"}, {"availabilityZone": "b"}, {"keyName": "b"}, {"trunk": true},
        {"configDrive": true}, {"serverGroupID": "b"}, {"serverGroupName": "b"}, {"floatingIP": "10.0.0.1"},
        {"networks": [{"uuid": "b"}]}, {"networks": [{"uuid": "n-1", "portSecurity": false}]},
        {"networks": [{"uuid": "n-1", "subnets": [{"uuid": "b"}]}]}, {"ports": [{"networkID": "b"}]},
        {"securityGroups": [{"name": "b"}]}, {"rootVolume": {"diskSize": 20}}, {"userDataSecret": {"name": "b"}},
        {"additionalBlockDevices": [{"name": "b", "sizeGiB": 1, "storage": {"type": "Local"}}]},
    ]);
    assert!(
        others
            .as_array()
            .unwrap()
            .iter()
            .cloned()
            .map(hash)
            .all_unique()
    );
}

fn rendered(template: &[u8], other_keys: &[&str]) -> Result<Vec<u8>, String> {
    let data = other_keys
        .iter()
        .map(|&key| (key.into(), Sensitive::new("ct")));
    let secret = Secret {
        key: ObjectKey::new("ns", "boot"),
        data: data.collect(),
    };
    let meta = Meta {
        key: ObjectKey::new("ns", "m-1"),
        uid: "u-1".into(),
        ..Meta::default()
    };
    let labels = &Tags::from([
        ("a/role".into(), "worker".into()),
        ("team".into(), "x".into()),
    ]);
    let done = Openstack.user_data(
        &secret,
        &Sensitive::new(template),
        &Identity {
            meta: &meta,
            labels,
        },
    );
    done.map(|it| it.expose().to_vec())
}

#[test]
fn user_data_gets_its_machines_identity() {
    let template = br#"{{ .Machine.Name }}.{{.Machine.ObjectMeta.Namespace}} {{- .Machine.UID -}}
        {{ index .Machine.Labels "a/role" }} {{ .Machine.Labels.team }} {"a":{"b":1}}"#;
    assert_eq!(
        rendered(template, &[]).unwrap(),
        br#"m-1.nsu-1worker x {"a":{"b":1}}"#
    );
    for (untouched, keys) in [
        (&b"{{ v1.hostname }}"[..], &["disableTemplating"][..]),
        (b"\x1f\x8b{{", &[]),
    ] {
        assert_eq!(rendered(untouched, keys).unwrap(), untouched);
    }
}

#[test]
fn any_other_template_is_refused_with_its_line_and_none_of_its_text() {
    for template in [
        "a\n{{ if hunter2 }}",
        "{{ .Machine.Name }}\n{{ hunter2",
        "\n{{ .MachineSpec.hunter2 }}\n",
    ] {
        let problem = rendered(template.as_bytes(), &[]).unwrap_err();
        assert!(
            problem.contains("line 2") && problem.contains("disableTemplating"),
            "{problem}"
        );
        assert!(!problem.contains("hunter2"));
    }
    assert!(
        rendered(b"a", &["postprocessor"])
            .unwrap_err()
            .contains("transpile")
    );
}

#[test]
fn every_form_of_provider_id_is_read_and_none_reaches_another_path() {
    let id = |text| Some(Openstack.parse_provider_id(text)?.1);
    for text in [
        "openstack:///a-1",
        "openstack://RegionOne/a-1",
        "openstack:///RegionOne/a-1",
        "openstack://a-1",
    ] {
        assert_eq!(id(text).unwrap(), "a-1");
    }
    for text in [
        "openstack:///",
        "openstack:///r/port/a",
        "openstack:///..",
        "openstack:///a?b",
        "aws:///z/a",
    ] {
        assert_eq!(id(text), None, "{text}");
    }
}
