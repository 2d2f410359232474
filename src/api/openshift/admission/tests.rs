use super::*;
use crate::api::openshift::machine::{API_VERSION, CLUSTER_LABEL, Machine};

fn cluster() -> Infrastructure {
    let status = json!({"infrastructureName": "shop", "platformStatus": {"type": "GCP"}});
    Infrastructure::parse(&json!({"metadata": {}, "status": status}).to_string()).unwrap()
}

fn gce(over: Value) -> Value {
    let accounts = json!([{"email": "a@b", "scopes": ["s"]}]);
    let least = json!({"region": "us-east1", "zone": "us-east1-b", "serviceAccounts": accounts});
    with(least, over)
}

fn ecs(over: Value) -> Value {
    let least = json!({"regionId": "cn-hangzhou", "instanceType": "t", "imageId": "m",
        "securityGroups": [{"id": "sg"}], "vSwitch": {"id": "v"}});
    with(least, over)
}

fn machine(value: Value) -> Value {
    json!({"apiVersion": API_VERSION, "kind": "Machine", "metadata": {"name": "m1"},
        "spec": {"providerSpec": {"value": value}}})
}

fn set(value: Value) -> Value {
    let template =
        json!({"metadata": {"labels": {"a": "b"}}, "spec": {"providerSpec": {"value": value}}});
    json!({"apiVersion": API_VERSION, "kind": "MachineSet", "metadata": {"name": "s1"},
        "spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template}})
}

fn request(old: &Value, new: &Value) -> Request {
    let operation = if old.is_null() { "CREATE" } else { "UPDATE" };
    let request = json!({"uid": "u", "operation": operation, "namespace": "ns", "object": new, "oldObject": old});
    Request::parse(&json!({ "request": request }).to_string()).unwrap()
}

/// As the API server would store it after the defaulting webhook.
fn defaulted(mut object: Value) -> Value {
    for operation in request(&Value::Null, &object).mutate(&cluster()).patch {
        let (parent, key) = operation["path"]
            .as_str()
            .unwrap()
            .rsplit_once('/')
            .unwrap();
        object.pointer_mut(parent).unwrap()[key] = operation["value"].clone();
    }
    assert!(
        request(&Value::Null, &object)
            .mutate(&cluster())
            .patch
            .is_empty()
    );
    object
}

/// The fields that are refused, and those that are warned of.
fn verdict(old: &Value, new: &Value) -> [Vec<String>; 2] {
    let response = request(old, new).validate(&cluster());
    let short = |it: &Fault| {
        it.field
            .rsplit("providerSpec.value.")
            .next()
            .unwrap()
            .to_owned()
    };
    [response.refusals, response.warnings].map(|all| all.iter().map(short).collect())
}

fn edited(object: &Value, edit: impl FnOnce(&mut Value)) -> Value {
    let mut object = object.clone();
    edit(&mut object);
    object
}

fn value(machine: &mut Value) -> &mut Value {
    &mut machine["spec"]["providerSpec"]["value"]
}

const SILENT: [[&str; 0]; 2] = [[], []];

#[test]
fn a_spec_that_only_says_where_is_completed_for_the_clusters_platform() {
    let bare = json!({"region": "us-east1", "zone": "us-east1-b", "mine": 1});
    let mut stored = defaulted(machine(bare.clone()));
    assert_eq!(stored["metadata"]["labels"], json!({CLUSTER_LABEL: "shop"}));
    assert_eq!(
        verdict(&Value::Null, &stored),
        [vec![], vec!["serviceAccounts", "mine"]]
    );
    let spec = value(&mut stored);
    assert_eq!(spec["userDataSecret"]["name"], "worker-user-data");
    assert_eq!(spec["credentialsSecret"]["name"], "gcp-cloud-credentials");
    assert_eq!(spec["tags"], json!(["shop-worker"]));
    let interface = json!([{"network": "shop-network", "subnetwork": "shop-worker-subnet"}]);
    assert_eq!(spec["networkInterfaces"], interface);
    assert_eq!(
        (&spec["disks"][0]["sizeGb"], &spec["mine"]),
        (&json!(128), &json!(1))
    );
    let template = defaulted(set(bare))["spec"]["template"].take();
    assert_eq!(template["spec"]["providerSpec"]["value"], *spec);
    assert_eq!(template["metadata"]["labels"], json!({"a": "b"}));
}

#[test]
fn defaults_keep_what_is_stated_and_its_spelling() {
    let stated = gce(
        json!({"Tags": [], "MACHINETYPE": "n1-standard-8", "userDataSecret": {"name": "own"},
        "disks": [{"Boot": true, "Image": "", "x": 1}, {"type": "pd-ssd"}], "GPUs": [{"type": "t4", "Count": 0}]}),
    );
    let labelled = edited(&machine(stated), |it| {
        it["metadata"]["labels"] = json!({CLUSTER_LABEL: "other"})
    });
    let mut stored = defaulted(labelled);
    assert_eq!(stored["metadata"]["labels"][CLUSTER_LABEL], "other");
    let spec = value(&mut stored);
    assert!(
        ["tags", "machineType", "gpus"]
            .iter()
            .all(|key| spec.get(key).is_none())
    );
    assert_eq!(spec["Tags"], json!(["shop-worker"]));
    assert_eq!(spec["userDataSecret"]["name"], "own");
    assert_eq!(spec["GPUs"], json!([{"type": "t4", "Count": 1}]));
    let boot = &spec["disks"][0];
    assert!(
        text(boot, "image").contains("rhcos") && boot["type"] == "pd-standard" && boot["x"] == 1
    );
    assert_eq!(spec["disks"][1], json!({"type": "pd-ssd"}));
}

#[test]
fn the_controller_applies_the_same_defaults_but_only_to_a_new_machine() {
    let mut bare = machine(gce(json!({})));
    bare["metadata"] = json!({"name": "m1", "uid": "u", "labels": {CLUSTER_LABEL: "shop"}});
    let read = |machine: &Value| {
        Machine::parse(&machine.to_string())
            .unwrap()
            .provider
            .unwrap()
    };
    let own = read(&bare);
    let patch = own
        .defaults_patch(own.credentials(|_| false), true)
        .unwrap();
    let mut stored = defaulted(bare.clone());
    assert_eq!(with(gce(json!({})), patch.into()), *value(&mut stored));
    assert!(own.launch.is_ok() && own.launch == read(&stored).launch);
    assert_eq!(
        read(&stored).defaults_patch(own.credentials(|_| false), true),
        None
    );

    // Credentials from the environment, and a script in the spec, go on working.
    assert_eq!(own.credentials(|_| true), None);
    assert!(
        !own.defaults_patch(None, true)
            .unwrap()
            .contains_key(CREDENTIALS_SECRET)
    );
    let script = json!([{"key": "startup-script", "value": "join"}]);
    assert_eq!(
        read(&edited(&bare, |it| value(it)["gcpMetadata"] = script)).user_data_secret,
        None
    );

    let sent = json!({"drover.io/create-intent": r#"{"uid": "u", "attempt": 1}"#});
    let owners = json!([{"apiVersion": "machine.openshift.io/v1", "kind": "ControlPlaneMachineSet", "name": "cluster", "uid": "c"}]);
    for begun in [
        edited(&bare, |it| {
            it["spec"]["providerID"] = json!("gce://p/us-east1-b/m1")
        }),
        edited(&bare, |it| it["status"]["phase"] = json!("Provisioning")),
        edited(&bare, |it| it["metadata"]["annotations"] = sent),
        edited(&bare, |it| it["metadata"]["ownerReferences"] = owners),
        edited(&bare, |it| {
            it["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z")
        }),
    ] {
        let spec = read(&begun);
        assert_eq!(
            (spec.credentials(|_| false), spec.defaults_patch(None, true)),
            (None, None)
        );
    }
}

#[test]
fn what_openshift_refuses_or_could_not_run_is_refused() {
    let disk = |over| json!({"disks": [with(json!({"boot": true}), over)]});
    let account = json!({"email": "a@b", "scopes": ["s"]});
    let sev = |machine_type, maintenance| json!({"confidentialCompute": "Enabled", "machineType": machine_type, "onHostMaintenance": maintenance});
    for (spec, field) in [
        (gce(json!({"region": ""})), "region"),
        (gce(json!({"zone": "europe-west1-b"})), "zone"),
        (gce(json!({"restartPolicy": "Often"})), "restartPolicy"),
        (
            gce(json!({"preemptible": true, "restartPolicy": "Always"})),
            "restartPolicy",
        ),
        (gce(json!({"targetPools": 7})), "targetPools"),
        (
            gce(
                json!({"gpus": [{"type": "t4"}], "machineType": "n1-standard-4", "onHostMaintenance": "Migrate"}),
            ),
            "onHostMaintenance",
        ),
        (gce(json!({"userDataSecret": {}})), "userDataSecret.name"),
        (gce(json!({"tags": ["Web"]})), "tags[0]"),
        (
            gce(json!({"networkInterfaces": [{"network": "n"}]})),
            "networkInterfaces[0].subnetwork",
        ),
        (gce(disk(json!({"sizeGb": 15}))), "disks[0].sizeGb"),
        (gce(disk(json!({"sizeGb": 65_537}))), "disks[0].sizeGb"),
        (gce(disk(json!({"type": "floppy"}))), "disks[0].type"),
        (
            gce(json!({"serviceAccounts": [account, account]})),
            "serviceAccounts",
        ),
        (
            gce(json!({"serviceAccounts": [{"email": "a@b"}]})),
            "serviceAccounts[0].scopes",
        ),
        (
            gce(json!({"machineType": "n1-standard-4", "gpus": [{"type": "nvidia-tesla-a100"}]})),
            "gpus[0].type",
        ),
        (
            gce(json!({"machineType": "a2-highgpu-1g", "onHostMaintenance": "Migrate"})),
            "onHostMaintenance",
        ),
        (gce(sev("n2-standard-4", "Terminate")), "machineType"),
        (gce(sev("n2d-standard-4", "")), "onHostMaintenance"),
        (ecs(json!({"imageId": ""})), "imageId"),
        (ecs(json!({"regionId": "?"})), "regionId"),
    ] {
        for object in [machine(spec.clone()), set(spec)] {
            assert_eq!(
                verdict(&Value::Null, &object),
                [vec![field], vec![]],
                "{object}"
            );
        }
    }
    assert_eq!(verdict(&Value::Null, &machine(Value::Null))[0], [ROOT]);
}

#[test]
fn what_a_go_controller_may_run_is_admitted() {
    for spec in [gce(json!({})), ecs(json!({}))] {
        assert_eq!(verdict(&Value::Null, &machine(spec.clone())), SILENT);
        assert_eq!(verdict(&Value::Null, &set(spec)), SILENT);
    }
    for (spec, warning) in [
        (gce(json!({"targetPools": ["a/b"]})), "targetPools[0]"),
        (
            gce(json!({"provisioningModel": "Standard"})),
            "provisioningModel",
        ),
        (
            gce(json!({"provisioningModel": "Cheap"})),
            "provisioningModel",
        ),
        (
            gce(json!({"provisioningModel": "Spot", "preemptible": true})),
            "provisioningModel",
        ),
        (
            gce(json!({"provisioningModel": "Spot", "restartPolicy": "Always"})),
            "restartPolicy",
        ),
        (
            gce(json!({"provisioningModel": "Spot", "onHostMaintenance": "Migrate"})),
            "onHostMaintenance",
        ),
        (ecs(json!({"hostName": "-"})), "hostName"),
        (
            json!({"kind": "VSphereMachineProviderSpec", "tags": 7}),
            "kind",
        ),
    ] {
        let object = machine(spec.clone());
        assert_eq!(verdict(&Value::Null, &object), [vec![], vec![warning]]);
    }
    let foreign = json!({"kind": "VSphereMachineProviderSpec"});
    assert_eq!(*value(&mut defaulted(machine(foreign.clone()))), foreign);
    // With no Infrastructure to name the cluster, the label and what follows from it come later.
    let unnamed =
        request(&Value::Null, &machine(gce(json!({})))).validate(&Infrastructure::default());
    assert!(unnamed.refusals.is_empty() && unnamed.warnings[0].field == "metadata.labels");
}

#[test]
fn a_machine_from_a_backup_is_admitted_as_it_was() {
    let spec = gce(json!({"region": ""}));
    let restored = edited(&machine(spec.clone()), |it| {
        it["spec"]["providerID"] = json!("gce://p/us-east1-b/m1")
    });
    let mut stored = defaulted(restored);
    let [refused, warned] = verdict(&Value::Null, &stored);
    assert!(refused.is_empty() && warned.contains(&"region".to_owned()));
    assert_eq!(*value(&mut stored), spec);
}

#[test]
fn an_update_answers_only_for_what_it_breaks() {
    let mut old = defaulted(machine(gce(json!({"region": "", "mine": 1}))));
    old["metadata"]["finalizers"] = json!(["a"]);
    old["spec"]["providerID"] = json!("gce://p/us-east1-b/m1");
    let after = |edit: fn(&mut Value)| verdict(&old, &edited(&old, edit));
    assert_eq!(after(|it| it["metadata"]["finalizers"] = json!([])), SILENT);
    assert_eq!(
        after(|it| value(it)["machineType"] = json!("e2-small")),
        SILENT
    );
    assert_eq!(
        after(|it| value(it)["tags"] = json!(["Web"])),
        [vec![], vec!["tags[0]"]]
    );
    assert_eq!(
        after(|it| value(it)["disks"][0]["boot"] = json!(false)),
        [vec![], vec!["disks"]]
    );
    assert_eq!(after(|it| value(it)["disks"] = json!([]))[0], ["disks"]);
    assert_eq!(
        after(|it| value(it)["restartPolicy"] = json!("Often"))[0],
        ["restartPolicy"]
    );
    assert_eq!(
        after(|it| value(it)[CREDENTIALS_SECRET] = Value::Null)[0],
        [CREDENTIALS_SECRET]
    );
    assert!(
        request(&old, &edited(&old, |it| value(it)["tags"] = Value::Null))
            .mutate(&cluster())
            .patch
            .is_empty()
    );

    let old = set(ecs(json!({"imageId": ""})));
    let after = |edit: fn(&mut Value)| verdict(&old, &edited(&old, edit));
    assert_eq!(after(|it| it["spec"]["replicas"] = json!(0)), SILENT);
    assert_eq!(
        after(|it| it["spec"]["selector"]["matchExpressions"] = json!([])),
        SILENT
    );
    assert_eq!(
        after(|it| it["spec"]["template"]["metadata"]["labels"]["a"] = json!("c"))[0],
        ["spec.selector"]
    );
    let moved = |it: &mut Value| {
        it["spec"]["template"]["metadata"]["labels"]["a"] = json!("c");
        it["spec"]["selector"]["matchLabels"]["a"] = json!("c");
    };
    assert_eq!(after(moved)[0], ["spec.selector"]);
}

#[test]
fn a_deleting_machine_can_only_lose_hooks() {
    let hook = |name, owner| json!({"name": name, "owner": owner});
    let mut old = machine(json!({"kind": "VSphereMachineProviderSpec"}));
    old["spec"]["lifecycleHooks"] = json!({"preDrain": [hook("a", "x"), hook("b", "x")]});
    let with_hooks =
        |old: &Value, hooks| verdict(old, &edited(old, |it| it["spec"]["lifecycleHooks"] = hooks));
    let changed = json!({"preDrain": [hook("a", "y")], "preTerminate": [hook("b", "x")]});
    assert_eq!(with_hooks(&old, changed.clone()), SILENT);
    old["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    assert_eq!(
        with_hooks(&old, json!({"preDrain": [hook("b", "x")]})),
        SILENT
    );
    let both = [
        "spec.lifecycleHooks.preDrain",
        "spec.lifecycleHooks.preTerminate",
    ];
    assert_eq!(with_hooks(&old, changed)[0], both);
}

#[test]
fn a_secret_is_looked_for_only_when_it_comes_to_be_named() {
    let looked_for = |old: &Value, new: &Value| {
        let secrets = request(old, new).validate(&cluster()).secrets;
        Vec::from_iter(secrets.iter().map(|(_, key)| key.to_string()))
    };
    let old = defaulted(machine(gce(json!({}))));
    assert_eq!(
        looked_for(&Value::Null, &old),
        ["ns/gcp-cloud-credentials", "ns/worker-user-data"]
    );
    let new = edited(&old, |it| {
        value(it)[USER_DATA_SECRET]["name"] = json!("next")
    });
    assert_eq!(looked_for(&old, &new), ["ns/next"]);
}

#[test]
fn a_bad_annotation_of_a_set_is_refused_and_blocks_no_other_edit_once_stored() {
    let plain = defaulted(set(gce(json!({"machineType": "n2-standard-4"}))));
    let annotated = |key: &str, value: &str| {
        edited(&plain, |it| {
            it["metadata"]["annotations"] = json!({"drover.io/update-strategy": "RollingUpdate"});
            it["metadata"]["annotations"][format!("drover.io/{key}")] = json!(value);
        })
    };
    for (key, good, bad) in [
        ("update-strategy", "RollingUpdate", "Rolling"),
        ("max-surge", "10%", "ten"),
        ("max-unavailable", "2", "-1"),
        ("fallback-instance-types", "e2-standard-4", "t2a-standard-4"),
    ] {
        assert_eq!(verdict(&plain, &annotated(key, good)), SILENT);
        let stored = annotated(key, bad);
        for old in [&Value::Null, &plain] {
            let [refused, _] = verdict(old, &stored);
            assert!(
                refused.len() == 1 && refused[0].contains(key),
                "{refused:?}"
            );
        }
        let scaled = edited(&stored, |it| it["spec"]["replicas"] = json!(3));
        assert!(verdict(&stored, &scaled)[0].is_empty(), "{key}");
    }
}
