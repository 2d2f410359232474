//! The rules of a MachineClass and of its Secret. `api::gardener::class` tests the legacy ones.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{DRIVER, PROVIDER, read};
use crate::api::check::Check;
use crate::api::gardener::provider::{Driven, Rules};
use crate::api::schema::with;
use crate::model::{Instance, ObjectKey, Secret, Sensitive};
use crate::providers::openstack::spec::Spec;

fn class(more: Value) -> Driven {
    let sound = json!({
        "region": "eu-1", "availabilityZone": "eu-1a", "flavorName": "f", "keyName": "k", "imageName": "i",
        "networkID": "n", "podNetworkCIDRs": ["100.96.0.0/11"],
        "tags": {"kubernetes.io-cluster-c": "1", "kubernetes.io-role-node": "1", "team": "a"},
    });
    read(
        &json!({"spec": with(sound, more)}),
        Rules::Current,
        Check::new(""),
    )
}

#[test]
fn each_fault_names_its_field_and_leaves_the_class_able_to_delete() {
    let cases = json!([
        [{"podNetworkCIDRs": []}, "podNetworkCidr"],
        [{"podNetworkCidr": "pods"}, "podNetworkCidr"],
        [{"podNetworkCIDRs": ["fd00::/64", "10.0.0.0/40"]}, "podNetworkCIDRs[1]"],
        [{"networks": [{"id": "n"}]}, "networks"],
        [{"imageName": " "}, "imageName"],
        [{"rootDiskSize": -1}, "rootDiskSize"],
        [{"tags": {"kubernetes.io-cluster-c": "1", "kubernetes.io-role-node": "1", "a/b": "c"}}, "tags[\"a/b\"]"],
    ]);
    for case in cases.as_array().unwrap() {
        let driven = class(case[0].clone());
        let fields = driven.launch.unwrap_err().into_iter().map(|it| it.field);
        let wanted = format!("providerSpec.spec.{}", case[1].as_str().unwrap());
        assert_eq!(fields.collect_vec(), [wanted]);
        assert_eq!(
            (driven.place.unwrap().location.as_str(), driven.marks.len()),
            ("eu-1", 2)
        );
    }
    let flat = read(&json!({"region": "eu-1"}), Rules::Current, Check::new(""));
    assert_eq!(flat.launch.unwrap_err()[0].field, "providerSpec.spec");
}

#[test]
fn drover_makes_a_port_only_where_gardeners_controller_would_delete_it() {
    let made = |more| {
        let launch = class(more).launch.unwrap();
        let spec: &Spec = launch.get().unwrap();
        (
            spec.ports.iter().map(|it| it.fixed_ips.len()).collect_vec(),
            spec.networks.len(),
        )
    };
    assert_eq!(made(json!({})), (vec![], 1));
    assert_eq!(
        made(json!({"subnetID": "a", "subnetIDs": ["a", "b"]})),
        (vec![2], 0)
    );
    let networks =
        json!({"networkID": "", "subnetID": "a", "networks": [{"id": "a"}, {"name": "b"}]});
    assert_eq!(made(networks), (vec![], 2));
}

#[test]
fn a_provider_id_names_the_region_and_is_read_back() {
    let (place, id) = (class(json!({})).place.unwrap(), "a-1".into());
    let text = (DRIVER.provider_id)(
        &place,
        &Instance {
            id,
            ..Instance::default()
        },
    );
    assert_eq!(text, "openstack:///eu-1/a-1");
    assert_eq!(
        (DRIVER.parse_provider_id)(&text),
        Some((place, "a-1".into()))
    );
}

#[test]
fn a_secret_that_cannot_sign_in_names_the_key_to_mend() {
    let problems = |more: &str| {
        let all = format!("authURL=https://keystone.invalid domainName=d tenantName=t {more}");
        let pairs = all.split_whitespace().map(|it| it.split_once('=').unwrap());
        let secret = Secret {
            key: ObjectKey::new("ns", "keys"),
            data: pairs
                .map(|(key, it)| (key.into(), Sensitive::new(it)))
                .collect(),
        };
        PROVIDER.check_credentials.unwrap()(&secret).join("; ")
    };
    assert_eq!(problems("username=u password=p insecure=false"), "");
    assert_eq!(
        problems("applicationCredentialID=i applicationCredentialSecret=s"),
        ""
    );
    for (keys, blamed) in [
        ("password=hunter2", "username"),
        (
            "applicationCredentialSecret=hunter2",
            "applicationCredentialID",
        ),
        (
            "applicationCredentialName=n applicationCredentialSecret=hunter2",
            "username",
        ),
        ("username=u password=p authURL=hunter2", "authURL"),
        ("username=u password=p insecure=hunter2", "insecure"),
        ("username=u password=p caCert=/hunter2", "caCert"),
        ("username=u password=p clientKey=-----BEGIN", "clientCert"),
    ] {
        let problem = problems(keys);
        assert!(
            problem.contains(blamed) && !problem.contains("hunter2"),
            "{keys}: {problem}"
        );
    }
}

#[test]
fn each_security_group_of_a_port_stands_for_one_group() {
    let class = class(json!({"subnetID": "s", "securityGroups": ["nodes"]}));
    let launch = class.launch.unwrap();
    assert!(launch.get::<Spec>().unwrap().ports[0].has_exact_groups);
}
