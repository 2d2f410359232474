//! The Helm chart: held to the overlays, given bad values, and installed.

use base64::prelude::*;
use drover::sim::fleet::{Api, Stage};
use futures::future::join_all;

use super::*;
use crate::support::{Plane, name};

const CHART: &str = "charts/drover";
const NO_CLUSTER: &str = "/dev/null";

async fn helm_program() -> PathBuf {
    Binaries::other("helm", "kubernetes-helm=4").await.unwrap()
}

/// `values` go in by stdin, if there are any.
async fn helm(kubeconfig: &Path, line: &str, values: &Value) -> Result<String, String> {
    let (mut arguments, mut input) = (Vec::from_iter(line.split(' ')), String::new());
    if !values.is_null() {
        arguments.extend([CHART, "--values", "-"]);
        input = values.to_string();
    }
    client(helm_program().await, kubeconfig, &arguments, &input).await
}

async fn template(namespace: &str, values: &Value) -> Result<Vec<Value>, String> {
    let line = format!("template drover --namespace {namespace}");
    let rendered = helm(Path::new(NO_CLUSTER), &line, values).await?;
    Ok(objects(&rendered))
}

/// The least that `api` needs, with `more` on top.
fn values(api: &str, more: Value) -> Value {
    let mut values = json!({
        "api": api,
        "image": {"repository": "registry.example.com/drover"},
        "gardener": {"kubeconfigSecret": "generic-token-kubeconfig"},
    });
    let more = more.as_object().unwrap().clone();
    values.as_object_mut().unwrap().extend(more);
    values
}

/// Each overlay, the namespace that it is for, and the values that stand for it.
fn releases() -> [(&'static str, &'static str, Value); 5] {
    let of_api = |api, namespace| (api, namespace, values(api, json!({})));
    let of_mode = |mode, namespace| (mode, namespace, json!({"mode": mode}));
    [
        of_api("openshift", "openshift-machine-api"),
        of_api("gardener", "shoot--project--name"),
        of_api("cluster-api", "capg-system"),
        of_mode("gardener-target", "kube-system"),
        of_mode("settings", "capg-system"),
    ]
}

/// Without what only Helm adds, and without differences of spelling or order.
fn comparable(mut objects: Vec<Value>, namespace: &str) -> Vec<Value> {
    fn tidy(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.remove("app.kubernetes.io/instance");
                fields.remove("app.kubernetes.io/managed-by");
                fields.values_mut().for_each(tidy);
            }
            Value::Array(entries) => {
                entries.iter_mut().for_each(tidy);
                entries.sort_by_key(|entry| text(entry, "/name").to_owned());
            }
            _ => {}
        }
    }
    for object in &mut objects {
        if let Some(file) = object["data"]["drover.toml"].as_str() {
            let encoded = BASE64_STANDARD.decode(file.replace('\n', "")).ok();
            let file = encoded.map_or(file.into(), |bytes| String::from_utf8(bytes).unwrap());
            object["data"]["drover.toml"] = json!(file.parse::<Table>().unwrap());
            // Helm's order to keep the settings Secret.
            object["metadata"]["annotations"] = Value::Null;
        }
        if object["metadata"]["namespace"] == namespace {
            object["metadata"]
                .as_object_mut()
                .unwrap()
                .remove("namespace");
        }
        tidy(object);
    }
    objects.sort_by_key(|object| format!("{} {}", object["kind"], name(object)));
    objects
}

fn assert_same(chart: Vec<Value>, overlay: Vec<Value>, namespace: &str) {
    let (chart, overlay) = (comparable(chart, namespace), comparable(overlay, namespace));
    for (ours, theirs) in chart.iter().zip(&overlay) {
        assert!(ours == theirs, "chart: {ours:#}\noverlay: {theirs:#}");
    }
    assert_eq!(chart.len(), overlay.len());
}

#[tokio::test]
async fn the_chart_passes_lint_and_renders_what_each_overlay_does() {
    let folders = std::fs::read_dir(repository("config/overlays")).unwrap();
    assert_eq!(
        folders.count(),
        releases().len(),
        "an overlay has no release"
    );
    let checks = releases().map(async |(overlay, namespace, mut values)| {
        let mut expected = objects(&render(&format!("overlays/{overlay}")).await);
        if overlay == "gardener" {
            values["monitoring"] = json!({"prometheus": true, "grafana": true});
            expected.extend(objects(&render("prometheus").await));
            expected.extend(objects(&render("grafana").await));
        }
        let rendered = template(namespace, &values).await.unwrap();
        for object in &rendered {
            let is_namespaced = !text(object, "/kind").starts_with("Cluster");
            assert_eq!(object["metadata"]["namespace"].is_string(), is_namespaced);
        }
        assert_same(rendered, expected, namespace);
        let linted = helm(Path::new(NO_CLUSTER), "lint --strict", &values).await;
        linted.unwrap();
    });
    join_all(checks).await;
    let chart = crate::support::yaml(&read("charts/drover/Chart.yaml"));
    assert_eq!(chart["appVersion"], env!("CARGO_PKG_VERSION"));
}

#[tokio::test]
async fn values_reach_the_pod_and_the_settings_as_they_were_given() {
    let odd = "{{ .Release.Name }} <no value> \"a\": 'b' \\ # é\n---\nkind: Pod\n";
    let limit = json!({"per_second": 0.5, "burst": 1_000_000, "accounts": {"a.b c": {"burst": 3}}});
    let config = json!({
        "hold": [], "act_on": "pool in (a, b)", "metrics": {"cert_dir": odd},
        "leader_election": {"namespace": "leases"}, "clouds": {"gcp": {"rate_limit": limit}},
    });
    let annotations = json!({"odd": odd, "octal": "0123", "float": "1e3", "bool": "no"});
    let given = json!({
        "config": config,
        "image": {"repository": "localhost:5000/drover", "tag": "1.10"},
        "podAnnotations": annotations,
        "pod": {"volumes": [{"name": "more", "emptyDir": {}}], "priorityClassName": null},
        "container": {"env": [{"name": "ODD", "value": odd}], "resources": {"limits": {"memory": "1Gi"}}},
        "openshift": {"webhooks": true},
    });
    let objects = template("ours", &values("openshift", given)).await.unwrap();

    let pod = &of_kind(&objects, "Deployment")["spec"]["template"];
    let container = &pod["spec"]["containers"][0];
    assert_eq!(pod["metadata"]["annotations"], annotations);
    assert_eq!(pod["metadata"]["labels"]["k8s-app"], "controller");
    assert_eq!(pod["spec"]["volumes"][0]["name"], "config");
    assert_eq!(
        pod["spec"]["volumes"].as_array().unwrap().last().unwrap()["name"],
        "more"
    );
    assert_eq!(pod["spec"].get("priorityClassName"), None);
    assert_eq!(container["image"], "localhost:5000/drover:1.10");
    assert_eq!(container["env"][0]["value"], odd);
    assert_eq!(container["resources"]["limits"]["memory"], "1Gi");
    assert_eq!(container["resources"]["requests"]["cpu"], "100m");
    for object in &objects {
        let is_for_leases = name(object) == "drover-leader-election";
        assert_eq!(object["metadata"]["namespace"] == "leases", is_for_leases);
    }

    let written = json!(settings(&objects));
    for key in ["/hold", "/act_on", "/metrics/cert_dir", "/clouds"] {
        assert_eq!(written.pointer(key), config.pointer(key));
    }
    assert_eq!(written["namespace"], "ours");
    let scratch = Scratch::new().unwrap();
    let file = text(of_kind(&objects, "ConfigMap"), "/data/drover.toml");
    let file = scratch.write("drover.toml", file).unwrap();
    let check = ["config", "check", file.to_str().unwrap()];
    let drover = crate::support::drover().into();
    client(drover, Path::new(NO_CLUSTER), &check, "")
        .await
        .unwrap();
}

#[tokio::test]
async fn a_bad_value_is_refused_by_its_name() {
    let refusals = [
        (json!({"api": ""}), "api: set it to openshift"),
        (json!({"api": "aws"}), "cluster-api"),
        (json!({"replicaCount": 1}), "replicaCount"),
        (json!({"image": {}}), "image.repository: set it"),
        (
            json!({"image": {"repository": "drover:1"}}),
            "put it in image.tag",
        ),
        (
            json!({"image": {"repository": "drover", "tag": 1.10}}),
            "string",
        ),
        (json!({"gardener": {}}), "gardener.kubeconfigSecret: set it"),
        (
            json!({"podLabels": {"app.kubernetes.io/name": "a"}}),
            "podLabels: remove",
        ),
        (json!({"config": {"hold": ["create"]}}), "remediation"),
        (
            json!({"config": {"drain": {"max": 1}}}),
            "config.drain.max: there is no such key",
        ),
        (
            json!({"config": {"clouds": {"gcp": {"rate_limit": {"brust": 1}}}}}),
            "config.clouds.gcp.rate_limit.brust: there is no such key",
        ),
        (
            json!({"api": "cluster-api"}),
            "give helm --namespace capg-system",
        ),
        (
            json!({"config": {"drain": 1}}),
            "config.drain: give a value such as",
        ),
        (
            json!({"config": {"api": "openshift"}}),
            "config.api: remove it",
        ),
        (
            json!({"config": {"namespace": "other"}}),
            "give helm --namespace",
        ),
    ];
    let checks = refusals.map(async |(given, words)| {
        let refusal = template("ours", &values("gardener", given)).await;
        let refusal = refusal.expect_err(words);
        assert!(refusal.contains(words), "{refusal}");
    });
    join_all(checks).await;
}

#[tokio::test]
async fn a_key_with_no_value_leaves_the_overlays() {
    let blank = json!({"hold": null, "metrics": null, "leader_election": {"lease_duration": null}});
    let blank = values("openshift", json!({"config": blank}));
    let chart = template("openshift-machine-api", &blank).await.unwrap();
    let overlay = objects(&render("overlays/openshift").await);
    assert_eq!(settings(&chart), settings(&overlay));
}

#[tokio::test]
async fn a_package_from_a_checkout_with_windows_line_ends_has_every_object() {
    let scratch = Scratch::new().unwrap();
    let script = r#"cp -RL "$0" drover && find drover -type f -exec perl -pi -e 's/\n/\r\n/' {} +"#;
    let mut copy = Command::new("sh");
    copy.args(["-c", script]).arg(repository(CHART));
    let copied = copy.current_dir(scratch.path("")).status();
    assert!(copied.unwrap().success());
    let program = helm_program().await;
    let run = async |arguments: &[&str], input: &str| {
        let output = client(program.clone(), Path::new(NO_CLUSTER), arguments, input);
        output.await.unwrap()
    };
    let package = format!("drover-{}.tgz", env!("CARGO_PKG_VERSION"));
    let paths = ["drover", "", &package].map(|it| scratch.path(it).display().to_string());
    let [folder, destination, package] = &paths;
    run(&["package", folder, "--destination", destination], "").await;
    let given = values("openshift", json!({}));
    let line = ["template", "drover", package, "-n", "ours", "-f", "-"];
    let packaged = objects(&run(&line, &given.to_string()).await);
    assert_same(packaged, template("ours", &given).await.unwrap(), "ours");
}

#[tokio::test]
async fn a_release_starts_held_and_its_removal_leaves_the_fleet() {
    let setup = Setup {
        api: Api::Openshift,
        // Helm takes over no ClusterRole of another test's.
        plane: Plane::Own,
        ..Setup::default()
    };
    let mut world = World::prepare(setup).await;
    let namespace = world.namespace.clone();
    let admin = &world.plane().kubeconfig(ADMIN, &namespace).unwrap();
    let releases = releases().map(|(overlay, shipped, values)| match overlay {
        "openshift" => (overlay, namespace.as_str(), values),
        _ => (overlay, shipped, values),
    });
    let on_all = async |command: &str, more: Option<Value>| {
        for (release, namespace, values) in &releases {
            let mut values = values.clone();
            match &more {
                Some(config) => values["config"] = config.clone(),
                None => values = Value::Null,
            }
            let line = format!("{command} {release} --namespace {namespace}");
            helm(admin, &line, &values).await.unwrap();
        }
    };
    let installed = async || {
        let map = kubectl(admin, &["get", "configmap", "drover", "-o", "yaml"], "").await;
        settings(&objects(&map))
    };
    let account = Account(namespace.clone());

    on_all("install --create-namespace", Some(json!({}))).await;
    account.runs(&mut world, installed().await).await;
    let machine = world.add_machine("a").await;
    world.start_controller();
    let has_listed = async || {
        let (allowed, _) = account.history(world.plane());
        allowed.contains("list machines").then_some(())
    };
    world.until("it has listed the fleet", has_listed).await;
    on_all("upgrade", Some(json!({"hold": []}))).await;
    let user = format!("system:serviceaccount:{namespace}:drover");
    assert_eq!(world.plane().writes(&user).unwrap().len(), 0);
    assert_eq!(world.cloud().vm_count(), 0);
    stop(&world).await;

    world.config["hold"] = installed().await["hold"].clone();
    world.start_controller();
    world.reaches(&machine, Stage::Running).await;
    let places = async || world.core("ConfigMap").get("drover-places").await.unwrap();
    let places = world.until("it has stored its places", places).await;
    stop(&world).await;
    assert_eq!(account.history(world.plane()).1, BTreeSet::new());

    on_all("uninstall", None).await;
    let kinds = "deployments,services,configmaps,secrets,serviceaccounts,networkpolicies,\
        poddisruptionbudgets,roles,rolebindings,clusterroles,clusterrolebindings";
    let helms = "app.kubernetes.io/managed-by=Helm";
    let left = kubectl(admin, &["get", kinds, "-A", "-l", helms, "-o", "name"], "").await;
    assert_eq!(left, "secret/drover-settings\n");
    let kept = world.core("ConfigMap").get("drover-places").await.unwrap();
    assert_eq!(kept.unwrap()["data"], places["data"]);
    let machine = world.machine(&machine).await;
    assert_eq!(machine["metadata"].get("deletionTimestamp"), None);
    assert_eq!(world.cloud().vm_count(), 1);
}
