use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::{KIND, dialect};
use crate::api::openshift::provider::{ProviderSpec, parse_provider_id};
use crate::model::{Fault, Instance, Owner, Shared, Tags};
use crate::providers::alibaba::spec::{Reference, Spec};

fn parse(more: Value) -> ProviderSpec {
    let mut value = json!({"kind": KIND, "regionId": "cn-hangzhou", "instanceType": "ecs.g6.large",
        "imageId": "m-1", "securityGroupId": "sg-1", "vSwitchId": "vsw-1",
        "credentialsSecret": {"name": "keys"}});
    value
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    ProviderSpec::parse(&value, None).unwrap()
}

fn spec(provider: &ProviderSpec) -> &Spec {
    match provider.launch.as_deref() {
        Ok(spec) => spec.get().unwrap(),
        other => panic!("{other:?}"),
    }
}

fn faulty_fields(provider: ProviderSpec) -> Vec<String> {
    let short = |fault: Fault| {
        fault
            .field
            .strip_prefix("spec.providerSpec.value.")
            .unwrap()
            .to_owned()
    };
    provider
        .launch
        .unwrap_err()
        .into_iter()
        .map(short)
        .collect()
}

#[test]
fn the_generation_follows_the_shape_and_not_the_api_version() {
    for (more, dialect) in [
        (
            json!({"apiVersion": "machine.openshift.io/v1"}),
            dialect::V1ALPHA1,
        ),
        (json!({"publicIp": true, "zoneId": "z"}), dialect::V1ALPHA1),
        (json!({"zoneId": "z"}), dialect::V1BETA1),
        (json!({"vSwitch": {"id": "vsw-2"}}), dialect::V1BETA1),
        (
            json!({"vSwitch": {"type": "ID", "id": "vsw-2"}}),
            dialect::V1,
        ),
        (json!({"systemDisk": {}, "publicIp": true}), dialect::V1),
    ] {
        assert_eq!(parse(more.clone()).dialect, dialect, "{more}");
    }
}

#[test]
fn mixed_generations_join_lists_and_prefer_the_newer_field() {
    let provider = parse(json!({"systemDisk": {"size": 80}, "systemDiskSize": 40,
        "systemDiskCategory": "cloud_ssd", "securityGroups": [{"name": "web"}]}));
    let Spec {
        system_disk,
        network,
        ..
    } = spec(&provider);
    assert_eq!(
        (system_disk.size_gib, system_disk.category.as_str()),
        (80, "cloud_ssd")
    );
    assert_eq!(
        network.security_groups,
        [Reference::Id("sg-1".into()), Reference::Name("web".into())]
    );
}

#[test]
fn a_broken_spec_lists_every_fault_and_keeps_its_identity() {
    let provider = parse(
        json!({"imageId": [7], "instanceType": null, "tenancy": "shared",
        "password": [31337], "hostName": "a--b", "tag": [{"Key": "acs:x"}],
        "securityGroups": [{"type": "Tags"}, {}], "vSwitch": {"type": "ID"}}),
    );
    assert_eq!(provider.place.as_ref().unwrap().location, "cn-hangzhou");
    assert_eq!(provider.credentials_secret.as_deref(), Some("keys"));
    assert!(!format!("{provider:?}").contains("31337"));
    assert_eq!(
        faulty_fields(provider).join(" "),
        "imageId tenancy password instanceType hostName tag[0] securityGroups[0].tags securityGroups[1] vSwitch.id"
    );
}

#[test]
fn a_region_that_is_no_host_label_is_no_place() {
    let provider = parse(json!({"regionId": "example.test/x"}));
    assert_eq!(provider.place, None);
    assert_eq!(faulty_fields(provider), ["regionId"]);
    assert_eq!(
        parse(json!({"regionId": " CN-Hangzhou\n"})),
        parse(json!({}))
    );
}

#[test]
fn another_kind_is_ours_only_when_claimed() {
    let value = json!({"kind": "VSphereMachineProviderSpec"});
    assert_eq!(ProviderSpec::parse(&value, None), None);
    let claimed =
        ProviderSpec::parse(&value, Some(crate::providers::alibaba::spec::CLOUD)).unwrap();
    assert_eq!(faulty_fields(claimed)[0], "kind");
}

#[test]
fn users_cannot_set_the_tags_that_name_an_owner() {
    let tags = [
        "Name",
        "kubernetes.io/cluster/other",
        "drover.io/machine-uid",
        "team",
        "GISV",
    ];
    let provider = parse(json!({"tag": tags.map(|key| json!({"Key": key, "Value": "mine"}))}));
    let tags = &spec(&provider).tags;
    let users: Vec<_> = tags.keys().filter(|key| tags[*key] == "mine").collect();
    assert_eq!(users, ["GISV", "team"]);
    assert_eq!(
        tags["kubernetes-sigs/cluster-api"],
        "cluster-api-provider-alibaba"
    );
}

#[test]
fn extra_tags_give_way_before_a_spec_has_too_many() {
    let with = |count: u32| {
        let tags: Vec<_> = (0..count)
            .map(|n| json!({"Key": format!("k{n}")}))
            .collect();
        parse(json!({"tag": tags}))
    };
    assert_eq!(spec(&with(15)).tags.len(), 17);
    assert_eq!(faulty_fields(with(18)), ["tag"]);
}

#[test]
fn a_machine_name_must_fit_only_where_it_is_used() {
    for name in ["worker-0.a", "a--b", &"a".repeat(128)] {
        assert_eq!(parse(json!({})).name_faults(name), []);
    }
    assert_eq!(parse(json!({})).name_faults("a").len(), 1);
    assert_eq!(parse(json!({"instanceName": "fixed"})).name_faults("a"), []);
}

#[test]
fn a_number_names_a_secret_as_it_does_a_tag() {
    let provider = parse(json!({"kind": null, "credentialsSecret": {"name": 7},
        "tag": [{"Key": "cost-center", "Value": 4711}]}));
    assert_eq!(provider.credentials_secret.as_deref(), Some("7"));
    assert_eq!(spec(&provider).tags["cost-center"], "4711");
}

#[test]
fn every_form_of_provider_id_names_the_same_vm() {
    for id in [
        "alicloud://cn-hangzhou.i-abc",
        "cn-hangzhou.i-abc",
        "alibabacloud:///cn-hangzhou/cn-hangzhou-b/i-abc",
        "alibabacloud:///rg-1/cn-hangzhou/cn-hangzhou-b/i-abc",
    ] {
        let (place, instance) = parse_provider_id(id).unwrap();
        assert_eq!(
            (place.location.as_str(), instance.as_str()),
            ("cn-hangzhou", "i-abc")
        );
    }
    for id in [
        "",
        "aws:///us/us-a/i-abc",
        "alicloud://cn.",
        "a.b.i-1",
        "node.local",
    ] {
        assert_eq!(parse_provider_id(id), None, "{id}");
    }
}

#[test]
fn only_lacking_tags_are_repaired() {
    let v1 = ProviderSpec {
        dialect: dialect::V1,
        ..parse(json!({}))
    };
    let owner = Owner {
        name: "worker".into(),
        uid: "u".into(),
        naming: v1.naming(),
        marks: Shared::new(v1.marks("ns", "c")),
    };
    let mut tags = v1.repair_tags(&owner, &Instance::default(), Tags::new());
    let keys: Vec<_> = tags.keys().collect();
    assert_eq!(
        keys,
        [
            "Name",
            "kubernetes-sigs/cluster-api",
            "kubernetes.io/cluster/c"
        ]
    );
    let repaired = Instance {
        name_tag: tags.remove("Name"),
        tags: Shared::new(tags),
        ..Instance::default()
    };
    assert!(repaired.answers_to(&owner));
    assert_eq!(v1.repair_tags(&owner, &repaired, Tags::new()), Tags::new());
}

#[test]
#[ignore = "needs DROVER_UPSTREAM"]
fn upstream_manifests_parse_as_their_generation() {
    let upstream = std::env::var("DROVER_UPSTREAM").unwrap();
    for (file, dialect) in [
        ("v1-machineset", dialect::V1),
        ("v1beta1-machineset", dialect::V1BETA1),
        ("v1alpha1-machine", dialect::V1ALPHA1),
    ] {
        let path = format!("{upstream}/manifests/openshift/alibaba-{file}.yaml");
        let text = std::fs::read_to_string(path).unwrap();
        let filled = text
            .replace("${OPENSHIFT_WORKLOAD_NODE_VOLUME_SIZE}", "40")
            .replace("${CLUSTER_REGION}", "cn-hangzhou")
            .replace("FILLIN", "\"40\"");
        let object: Value = serde_saphyr::from_str(&filled).unwrap();
        let machine = object.pointer("/spec/template").unwrap_or(&object);
        let provider =
            ProviderSpec::parse(&machine["spec"]["providerSpec"]["value"], None).unwrap();
        assert_eq!(
            (provider.dialect, spec(&provider).system_disk.size_gib),
            (dialect, 40)
        );
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        ".{0,8}".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        let entries = prop::collection::vec(("type|id|tags|Key|Size|name", inner.clone()), 0..3);
        prop_oneof![
            prop::collection::vec(inner, 0..3).prop_map(Value::from),
            entries.prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_launch_field_can_spoil_the_identity(
        key in "tag|vSwitch|securityGroups|dataDisk|systemDisk|resourceGroup|tenancy|userData",
        junk in any_json(),
    ) {
        let provider = parse(json!({key.clone(): junk}));
        prop_assert_eq!(&provider.place, &parse(json!({})).place);
        prop_assert_eq!(provider.credentials_secret.as_deref(), Some("keys"));
        for fault in provider.launch.err().into_iter().flatten() {
            prop_assert!(fault.field.contains(&key), "{}", fault);
        }
    }
}
