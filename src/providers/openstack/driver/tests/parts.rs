//! Which ports and volumes are whose.

use serde_json::{Value, from_value, json};

use crate::api::schema::with;
use crate::model::{Naming, Owner, Shared};
use crate::providers::openstack::driver::part::Part;
use crate::providers::openstack::driver::stamp::Stamp;

const OPENSHIFT: &[(&str, &str)] = &[("ns-c", "")];
const GARDENER: &[(&str, &str)] = &[
    ("kubernetes.io-cluster-c", "1"),
    ("kubernetes.io-role-node", "yes"),
];
const GO: &str = "Created by cluster-api-provider-openstack cluster ns-c";

fn owner(name: &str, marks: &[(&str, &str)]) -> Owner {
    Owner {
        name: name.into(),
        uid: "0b6f3c52-7d1e-4a58-9c35-2f8d6e1a4b70".into(),
        naming: Naming::InstanceName,
        marks: Shared::new(
            marks
                .iter()
                .map(|&(key, it)| (key.into(), it.into()))
                .collect(),
        ),
    }
}

#[test]
fn a_stamp_keeps_a_users_description_and_always_has_room_for_the_uid() {
    let odd = Stamp::of(&owner("m", &[("kubernetes.io-cluster-a b", "x&y=é")]));
    let text = odd.on(&Stamp::adopted_by(&"other".into()).on("For the radio"));
    assert!(text.starts_with("For the radio drover?uid="), "{text}");
    assert_eq!(Stamp::read(&text), Some(odd));

    for (name, description) in [(1, 255), (63, 100), (253, 0), (253, 255)] {
        let stamp = Stamp::of(&owner(&"m".repeat(name), GARDENER));
        let text = stamp.on(&"é".repeat(description));
        assert!(text.chars().count() <= 255, "{text}");
        assert_eq!(Stamp::read(&text).unwrap().uid, stamp.uid);
    }
}

#[test]
fn a_port_answers_only_to_its_own_machine() {
    let answers = |marks, port: &Value| {
        let port = from_value(with(json!({"id": "p"}), port.clone())).unwrap();
        Part::of_port(&port).is_some_and(|it| it.answers_to(&owner("m", marks)))
    };
    let go_tags = ["cluster-api-provider-openstack", "ns-c"];
    let keys = ["kubernetes.io-cluster-c", "kubernetes.io-role-node"];
    let own = Stamp::of(&owner("renamed", &[])).on("");
    let cases = json!([
        [{"name": "any", "description": own}, true, true],
        [{"name": "m-0", "description": GO}, true, false],
        [{"name": "m-sriov", "description": "mine", "tags": go_tags}, true, false],
        [{"name": "m-1-0", "description": GO, "tags": go_tags}, false, false],
        [{"name": "m-0", "description": format!("{GO}2")}, false, false],
        [{"name": "m-port", "tags": ["openshiftClusterID=c", "ns-c"]}, false, false],
        [{"name": "m", "tags": keys}, false, true],
        [{"name": "m"}, false, true],
        [{"name": "m", "description": "Reserved"}, false, false],
        [{"name": "m", "tags": ["kubernetes.io-cluster-other", keys[1]]}, false, false],
        [{"name": "m", "tags": keys, "device_owner": "Octavia"}, false, false],
    ]);
    for case in cases.as_array().unwrap() {
        let found = [OPENSHIFT, GARDENER].map(|marks| answers(marks, &case[0]));
        assert_eq!(json!(found), json!([case[1], case[2]]), "{}", case[0]);
    }
}

#[test]
fn a_persistent_volume_or_a_copy_is_no_part() {
    let part = |volume: Value| {
        let volume = with(json!({"id": "v", "status": "available"}), volume);
        Some(Part::of_volume(&from_value(volume).unwrap())?.machine)
    };
    let stamp = Stamp::of(&owner("m", OPENSHIFT)).on("");
    let marks = json!(*owner("m", GARDENER).marks);
    for own in [
        json!({"name": "m-root", "description": stamp}),
        json!({"name": "m-etcd-0", "description": "Additional block device for m"}),
        json!({"name": "m", "description": null, "metadata": marks}),
    ] {
        assert_eq!(part(own).unwrap(), "m");
    }
    for other in [
        json!({"name": "copy", "description": stamp}),
        json!({"name": "copy", "description": "Root volume for m"}),
        json!({"name": "m-root"}),
        json!({"name": "pv-1", "metadata": {"kubernetes.io-cluster-c": "1", "cinder.csi.openstack.org/cluster": "c"}}),
    ] {
        assert_eq!(part(other), None);
    }
}
