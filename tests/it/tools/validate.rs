//! `drover validate` and `drover config`.

use std::fs;

use drover::sim::fleet::{Api, Cloud, Scenario, gardener};
use serde_json::json;

use super::run;

#[tokio::test]
async fn every_sample_that_the_controller_runs_is_clean() {
    let mut objects = Vec::new();
    for (api, cloud) in [
        (Api::Openshift, Cloud::Alibaba),
        (Api::Openshift, Cloud::Gcp),
        (Api::Gardener, Cloud::Alibaba),
        (Api::Gardener, Cloud::Gcp),
        (Api::ClusterApi, Cloud::Gcp),
    ] {
        let namespace = format!("ns{}", objects.len());
        let scenario = Scenario::start(api, cloud, &namespace, Default::default()).unwrap();
        objects.extend(scenario.prerequisites());
        objects.extend([scenario.machine("one"), scenario.machine_set("set", 1)]);
        objects.extend(scenario.health_check("set"));
        objects.extend((api == Api::Gardener).then(|| gardener::legacy_class(&scenario, "old")));
    }
    let list = json!({ "kind": "List", "items": objects }).to_string();
    let ran = run(&["validate", "-"], list.as_bytes()).await;
    ran.expect(0, &["13 objects checked", "0 faults, 0 warnings"]);
}

#[tokio::test]
async fn a_folder_is_searched_and_its_faults_set_the_exit_code() {
    let folder = tempfile::tempdir().unwrap();
    let (root, path) = (folder.path(), folder.path().to_str().unwrap());
    run(&["validate", path], b"")
        .await
        .expect(2, &["has no .yaml"]);
    run(&["validate", &format!("{path}/no")], b"")
        .await
        .expect(2, &["no such file"]);

    let machine = "\u{feff}apiVersion: machine.sapcloud.io/v1alpha1\r\nkind: Machine\r\n\
                   metadata: {name: m}\r\nspec: {class: {kind: MachineClass}, \"\\e[2J\": 1}\r\n";
    let wide: Vec<u8> = machine.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::create_dir_all(root.join("sub/.git")).unwrap();
    fs::write(root.join("sub/m.YML"), wide).unwrap();
    fs::write(root.join("sub/.git/x.yaml"), "[").unwrap();
    fs::write(root.join("README.md"), "[").unwrap();
    std::os::unix::fs::symlink(root, root.join("sub/loop")).unwrap();
    let ran = run(&["validate", path], b"").await;
    ran.expect(
        1,
        &["1 file, 1 object checked", "spec.\\u{1b}[2J: is ignored"],
    );
    let report = run(&["validate", "-o", "json", path], b"").await.json();
    let fault = json!({ "file": root.join("sub/m.YML"), "object": "Machine m",
        "field": "spec.class.name", "message": "is required" });
    assert_eq!(report["faults"], json!([fault]));

    let large = fs::File::create(root.join("large.json")).unwrap();
    large.set_len((32 << 20) + 1).unwrap();
    run(&["validate", path], b"")
        .await
        .expect(1, &["larger than 32 MiB", "2 faults"]);
}

#[tokio::test]
async fn the_default_config_passes_its_check_and_a_bad_one_lists_its_faults() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("drover.toml");
    let check = async |text: &str, format: &str| {
        fs::write(&file, text).unwrap();
        run(
            &["config", "check", file.to_str().unwrap(), "-o", format],
            b"",
        )
        .await
    };
    let default = run(&["config", "default"], b"").await;
    default.expect(0, &["refresh_period = \"60s\"", "# "]);
    check(&default.out, "text")
        .await
        .expect(0, &["0 faults, 0 warnings"]);
    let warning = "drover.toml:2: warning: clouds.aws.rate_limit.accounts.prod: matches no account";
    check("\n[clouds.aws.rate_limit.accounts.prod]", "text")
        .await
        .expect(0, &[warning, "0 faults, 1 warning"]);
    check("api = 'gardener'", "text")
        .await
        .expect(1, &["set namespace"]);

    let ran = check("refresh_period = 5\n[timeout]\n", "json").await;
    let faults = &ran.expect(1, &[]).json()["faults"];
    assert_eq!(faults[0]["field"], "refresh_period");
    let second = json!({ "file": file, "line": 2, "field": "timeout",
        "message": "unknown key; did you mean `timeouts`?" });
    assert_eq!(faults[1], second);
}
