//! Which ports and volumes are whose.

use serde_json::{Value, from_value, json};

use super::{Script, call};
use crate::api::schema::with;
use crate::model::{Call, Change, Naming, Owner, Shared, Tags};
use crate::providers::openstack::driver::part::Part;
use crate::providers::openstack::driver::stamp::Stamp;
use crate::providers::openstack::driver::volumes::candidates;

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
    let text = odd.on(&Stamp::adopted_by(&"other".into(), Tags::new()).on("For the radio"));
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

#[test]
fn a_restored_backup_or_a_clone_is_no_part_though_it_has_the_name_and_marks() {
    let is_part = |volume: Value| Part::of_volume(&from_value(volume).unwrap()).is_some();
    for own in [
        json!({"name": "m-root", "description": Stamp::of(&owner("m", OPENSHIFT)).on("")}),
        json!({"name": "m-etcd", "description": "Additional block device for m"}),
        json!({"name": "m", "metadata": *owner("m", GARDENER).marks}),
    ] {
        let mut own = with(json!({"id": "v", "status": "available"}), own);
        (own["snapshot_id"], own["source_volid"]) = (Value::Null, Value::Null);
        let mut copies = [own.clone(), own.clone(), own.clone()];
        copies[0]["metadata"]["src_backup_id"] = json!("b");
        copies[1]["snapshot_id"] = json!("s");
        copies[2]["source_volid"] = json!("o");
        assert!(is_part(own));
        assert_eq!(copies.map(is_part), [false; 3]);
    }
}

/// Deletes the server `m`, and returns whether its port was stamped, and the part that is left.
async fn left_by(server: Value, port: Value) -> (bool, Part) {
    let server = with(json!({"id": "s", "name": "m", "status": "ACTIVE"}), server);
    let mut port = with(json!({"id": "p", "device_id": "s"}), port);
    let (cloud, reply) = (Script::new(), json!({"server": server, "ports": [port]}));
    cloud.answer(move |url| (!url.path().ends_with("/tokens")).then(|| (200, reply.clone())));
    let delete = Call::Change(Change::Delete, vec!["s".into()]);
    call(&cloud.driver(), delete).await.unwrap();
    let sent = cloud.sent.lock();
    let stamp = sent.iter().find_map(|it| it.1.pointer("/port/description"));
    if let Some(stamp) = stamp {
        port["description"] = stamp.clone();
    }
    (
        stamp.is_some(),
        Part::of_port(&from_value(port).unwrap()).unwrap(),
    )
}

#[tokio::test]
async fn the_port_of_an_installer_that_uses_cluster_api_goes_with_its_machine() {
    let tags = ["openshiftClusterID=c-1"];
    let description = GO.replace("ns-c", "openshift-cluster-api-guests-c-1");
    let port = json!({"name": "m-0", "description": description, "tags": tags});
    let (_, part) = left_by(json!({ "tags": tags }), port).await;
    assert!(part.answers_to(&owner("m", &[("openshift-machine-api-c-1", "")])));
    assert!(!part.answers_to(&owner("m", &[("openshift-machine-api-c-2", "")])));
}

#[tokio::test]
async fn a_port_that_names_its_server_and_cluster_is_not_stamped() {
    let server =
        json!({"tags": ["cluster-api-provider-openstack", "ns-c", "openshiftClusterID=c-1"]});
    let stamp = Stamp::adopted_by(&"m".into(), Tags::new()).on("");
    for description in [GO, &stamp] {
        let port = json!({"name": "m-0", "description": description});
        let (is_stamped, part) = left_by(server.clone(), port).await;
        assert!(!is_stamped && part.answers_to(&owner("m", OPENSHIFT)));
    }
}

#[tokio::test]
async fn an_adopted_port_and_its_subports_answer_only_to_their_own_cluster() {
    for (server, marks) in [
        (json!({"tags": ["team-a", "ns-c"]}), OPENSHIFT),
        (json!({"metadata": *owner("m", GARDENER).marks}), GARDENER),
    ] {
        let (_, part) = left_by(server, json!({"name": "m-sriov-a"})).await;
        let subport = json!({"id": "sub", "description": part.stamp().on("")});
        let subport = Part::of_port(&from_value(subport).unwrap()).unwrap();
        for part in [part, subport] {
            assert!(part.answers_to(&owner("m", marks)));
            assert!(!part.answers_to(&owner("m", &[("ns-other", "")])));
        }
    }
}

#[tokio::test]
async fn an_adopted_port_is_found_though_its_servers_marks_do_not_fit_or_are_incomplete() {
    let mut tags = Vec::from_iter((0..40).map(|n| format!("a-{n}")));
    tags.extend((0..9).map(|n| format!("b-{n}")));
    tags.push("ns-c".into());
    let half = json!({"metadata": {"kubernetes.io-role-node": "1"}});
    for (server, marks) in [(json!({ "tags": tags }), OPENSHIFT), (half, GARDENER)] {
        let (_, part) = left_by(server, json!({"name": "m-sriov-a"})).await;
        assert!(part.answers_to(&owner("m", marks)));
    }
}

#[test]
fn a_volume_that_names_no_cluster_is_reused_only_to_finish_another_controllers_create() {
    let owner = owner("m", OPENSHIFT);
    let (go, own) = ("Root volume for m", Stamp::of(&owner).on(""));
    let taken = |descriptions: &[&str], is_first| {
        let volume =
            |it| json!({"id": "v", "name": "m-root", "status": "available", "description": it});
        let all = descriptions
            .iter()
            .map(|it| from_value(volume(it)).unwrap());
        let found = candidates(all.collect(), &owner, is_first);
        Vec::from_iter(found.into_iter().map(|it| it.description))
    };
    assert_eq!(taken(&[go], false), [go]);
    assert!(taken(&[go], true).is_empty());
    for is_first in [false, true] {
        assert_eq!(taken(&[go, &own], is_first), [own.as_str()]);
    }
}
