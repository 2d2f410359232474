use serde_json::{Value, json};

use super::*;
use crate::model::{Fault, Tags};
use crate::providers::gcp::manifest::{parse_provider_id, place};
use crate::providers::gcp::spec::{DiskKey, Maintenance, ResourceTag, Shielding, Spec};

fn provider(over: Value) -> ProviderSpec {
    let mut value = json!({
        "kind": KIND, "region": "us-east1", "zone": "us-east1-b", "machineType": "n1-standard-4",
        "disks": [{"boot": true, "image": "rhcos"}], "networkInterfaces": [{"network": "net"}],
    });
    let fields = value.as_object_mut().unwrap();
    fields.extend(over.as_object().unwrap().clone());
    ProviderSpec::parse(&value, None).unwrap()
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
    let short = |fault: &Fault| fault.field.replace(&format!("{ROOT}."), "");
    faults.iter().map(short).collect()
}

#[test]
fn what_compute_engine_would_refuse_is_named() {
    let gpu = json!([{"type": "nvidia-tesla-t4", "count": 1}]);
    for (over, field) in [
        (json!({"zone": "europe-west1-b"}), "zone"),
        (json!({"zone": null}), "zone"),
        (json!({"projectID": "../other"}), "projectID"),
        (json!({"machineType": [4]}), "machineType"),
        (json!({"labels": {"a.b/c": "d"}}), "labels[\"a.b/c\"]"),
        (json!({"tags": ["ok", "Not"]}), "tags[1]"),
        (json!({"targetPools": ["a/b"]}), "targetPools[0]"),
        (json!({"disks": [{"boot": true}]}), "disks[0].image"),
        (json!({"disks": []}), "disks"),
        (
            json!({"gcpMetadata": [{"key": "a"}, {"key": "a"}]}),
            "gcpMetadata[1]",
        ),
        (
            json!({"provisioningModel": "Spot", "restartPolicy": "Always"}),
            "restartPolicy",
        ),
        (
            json!({"gpus": gpu, "onHostMaintenance": "Migrate"}),
            "onHostMaintenance",
        ),
        (json!({"gpus": gpu, "machineType": "a2-highgpu-1g"}), "gpus"),
        (json!({"confidentialCompute": "Yes"}), "confidentialCompute"),
    ] {
        assert_eq!(fields(&provider(over).launch.unwrap_err()), [field]);
    }
}

#[test]
fn a_broken_spec_still_says_where_its_vm_is() {
    let provider = provider(json!({"disks": "none", "ProjectId": "shop", "targetPools": ["api"]}));
    assert!(provider.launch.is_err());
    assert_eq!(provider.place, place("shop", "us-east1-b"));
    assert_eq!(provider.target_pools, ["api"]);
}

#[test]
fn a_name_with_a_dot_is_refused_before_any_call() {
    let faults = provider(json!({})).name_faults("worker.0");
    assert_eq!(fields(&faults), ["metadata.name"]);
}

#[test]
fn unset_fields_get_the_incumbents_defaults() {
    let key = json!({"kmsKey": {"name": "k", "keyRing": "r", "location": "global"}});
    let plain = spec(json!({"disks": [{"boot": true, "image": "i", "encryptionKey": key}]}));
    assert_eq!(plain.shielding, Shielding::ByImage);
    assert!(!plain.disks[0].auto_delete);
    let key = DiskKey::Kms("locations/global/keyRings/r/cryptoKeys/k".into());
    assert_eq!(plain.disks[0].encryption.as_ref().unwrap().key, key);
    let special = spec(json!({
        "shieldedInstanceConfig": {"secureBoot": "Disabled"},
        "gpus": [{"type": "nvidia-tesla-t4", "count": "2"}],
    }));
    assert_eq!(special.shielding, Shielding::USUAL);
    assert_eq!(
        special.scheduling.on_host_maintenance,
        Some(Maintenance::Terminate)
    );
}

#[test]
fn preemptible_outranks_the_provisioning_model() {
    let both = spec(json!({"preemptible": true, "provisioningModel": "Spot"})).scheduling;
    assert!(both.preemptible && both.model.is_none());
}

#[test]
fn a_disk_gets_no_type_that_its_machine_type_cannot_take() {
    for (machine_type, disk_type) in [
        ("", Some("pd-standard")),
        ("e2-small", Some("pd-standard")),
        ("n4-standard-4", None),
    ] {
        for disks in [json!([]), json!([{"boot": true}])] {
            let filled = Gcp.defaults(
                &json!({"machineType": machine_type, "disks": disks}),
                "shop",
                &Value::Null,
            );
            assert_eq!(
                filled["disks"][0].get("type"),
                disk_type.map(Value::from).as_ref()
            );
        }
    }
}

#[test]
fn a_provider_id_gives_project_zone_and_name() {
    let wanted = Some((place("shop", "us-east1-b").unwrap(), "a".into()));
    assert_eq!(parse_provider_id("gce://shop/us-east1-b/a"), wanted);
    assert_eq!(parse_provider_id("gce:///shop/us-east1-b/a"), wanted);
    for id in [
        "gce://shop/a",
        "gce://shop/us-east1-b/..",
        "aws:///shop/us-east1-b/a",
    ] {
        assert_eq!(parse_provider_id(id), None, "{id}");
    }
}

#[test]
fn the_spec_outranks_the_infrastructure_and_the_cluster_label_outranks_both() {
    let tag = |key, value| json!({"parentID": "1", "key": key, "value": value});
    let platform = json!({"gcp": {
        "resourceLabels": [{"key": "team", "value": "all"}, {"key": "cost", "value": "7"}],
        "resourceTags": [tag("env", "test"), tag("tier", "gold")],
    }});
    let placement = Placement {
        cluster_id: "c",
        platform: &platform,
        labels: &Tags::new(),
    };
    let own = spec(json!({
        "labels": {"team": "web", "kubernetes-io-cluster-c": "shared"},
        "resourceManagerTags": [tag("env", "live")],
    }));
    let whole = cluster::complete(&own, &placement).unwrap();
    let labels = |team| {
        let pairs = [
            ("team", team),
            ("cost", "7"),
            ("kubernetes-io-cluster-c", "owned"),
        ];
        Tags::from(pairs.map(|(key, value)| (key.into(), value.into())))
    };
    assert_eq!(
        (&whole.labels, &whole.disks[0].labels),
        (&labels("web"), &labels("all"))
    );
    let tags = [("env", "live"), ("tier", "gold")].map(|(key, value)| ResourceTag::Named {
        parent: "1".into(),
        key: key.into(),
        value: value.into(),
    });
    assert_eq!(whole.resource_tags, tags);

    let labels: serde_json::Map<_, _> = (0..31).map(|n| (format!("l{n}"), json!(""))).collect();
    let crowded = cluster::complete(&spec(json!({"labels": labels})), &placement);
    assert_eq!(fields(&crowded.unwrap_err()), ["labels"]);
}
