//! `drover preflight`.

use drover::sim::envtest::Binaries;
use drover::sim::fleet::{CREDENTIALS, Cloud, USER_DATA};
use drover::sim::simulator::Fault;
use serde_json::{Value, json};

use super::{cluster_api, settings_secret, tool, unconfigured, without_changes};
use crate::support::{Plane, Setup, World};

#[tokio::test]
async fn a_sound_cluster_is_ready_and_each_obstacle_is_named() {
    let mut world = World::prepare(Setup::default().real()).await;
    world.config.remove("leader_election");
    let (set, space) = (world.name("set"), world.namespace.clone());
    world.create(&world.scenario.machine_set(&set, 0)).await;
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": { "name": "cluster-api-provider-alibaba-leader", "namespace": space },
        "spec": {
            "holderIdentity": "go-controller",
            "leaseDurationSeconds": 3600,
            "renewTime": format!("{:.6}", jiff::Timestamp::now()),
        },
    });
    world.create(&lease).await;
    let ran = without_changes(&world, &["preflight"]).await;
    let passed = [
        "serves machinehealthchecks, machines, machinesets",
        "a dry run of its create passed",
    ];
    ran.expect(0, &passed).expect(
        0,
        &[
            "held by go-controller",
            "not held",
            "proves nothing",
            "Ready: ",
            "3 warnings",
        ],
    );
    let creates = world.cloud().calls_of("RunInstances");
    assert!(matches!(&*creates, [only] if only.parameter("DryRun") == Some("true")));

    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "Role",
        "metadata": { "name": "reader", "namespace": space },
        "rules": [{ "apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"] }],
    });
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "RoleBinding",
        "metadata": role["metadata"],
        "roleRef": { "kind": "Role", "name": "reader" },
        "subjects": [{ "kind": "User", "name": "reader" }],
    });
    world.create(&role).await;
    world.create(&binding).await;
    let as_reader = async || Some(tool(&world, &["preflight", "--as", "reader"]).await);
    let granted = async || as_reader().await.filter(|ran| ran.out.contains(passed[1]));
    let ran = crate::support::eventually("the role applies", granted).await;
    let lacking = format!("may not create, delete, patch in namespace {space}");
    ran.expect(
        1,
        &[
            &lacking,
            "pods/eviction",
            "may not create, update",
            "Not ready",
        ],
    );

    let preflight = async || tool(&world, &["preflight"]).await;
    let sets = world.scenario.objects(&world.client, "MachineSet");
    let mismatch = json!({"spec": {"selector": {"matchLabels": {"pool": "other"}}}});
    sets.patch(&set, &mismatch).await.unwrap();
    preflight().await.expect(1, &[&set, "spec.selector"]);
    world
        .cloud()
        .script("RunInstances", 1, Fault::code(403, "Forbidden.RAM"));
    preflight()
        .await
        .expect(1, &[&format!("MachineSet {space}/{set}"), "Forbidden.RAM"]);
    world.core("Secret").delete(USER_DATA).await.unwrap();
    preflight()
        .await
        .expect(1, &[&format!("secret {space}/{USER_DATA} does not exist")]);
    world.ecs().revoke_key(drover::sim::clouds::alibaba::KEY_ID);
    preflight().await.expect(
        1,
        &[&format!("Secret {space}/{CREDENTIALS}: InvalidAccessKeyId")],
    );
    assert_eq!(world.cloud().ever_made(), 0);
}

#[tokio::test]
async fn each_gardener_class_gets_a_dry_run() {
    let world = World::prepare(Setup::gardener(Cloud::Alibaba).real()).await;
    let mut broken = drover::sim::fleet::gardener::class(&world.scenario, "broken");
    broken["providerSpec"]["vSwitchID"] = json!("vsw-none");
    world.add_machine("a").await;
    without_changes(&world, &["preflight"])
        .await
        .expect(0, &["serves machineclasses, machines"]);
    assert_eq!(
        world.cloud().count("RunInstances"),
        1,
        "the Machine's is its class's"
    );
    world.create(&broken).await;
    let report = tool(&world, &["preflight", "-o", "json"]).await.json();
    let failed = report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["result"] == "failed");
    let subjects = Vec::from_iter(failed.map(|it| it["subject"].as_str().unwrap()));
    assert_eq!(
        subjects,
        [format!("MachineClass {}/broken", world.namespace)]
    );
}

#[tokio::test]
async fn compute_engine_is_sent_no_create_and_missing_crds_are_named() {
    let mut world = World::prepare(Setup {
        plane: Plane::Own,
        ..cluster_api()
    })
    .await;
    world.add_machine("a").await;
    let ran = without_changes(&world, &["preflight"]).await;
    ran.expect(
        0,
        &[
            "serves gcpclusters, gcpmachines",
            "may read the VMs",
            "has no dry run",
        ],
    );
    assert_eq!(world.cloud().count("instances.insert"), 0);

    // The upstream CRDs that the tests have, and drover's own, leave templates out.
    let mut crds = drover::sim::fleet::crds(world.scenario.api).into_iter();
    let of_machines = crds.find(|crd| crd["spec"]["names"]["kind"] == "GCPMachine");
    let mut crd = of_machines.unwrap();
    crd["metadata"]["name"] = json!("gcpmachinetemplates.infrastructure.cluster.x-k8s.io");
    crd["spec"]["names"] = json!({ "kind": "GCPMachineTemplate", "plural": "gcpmachinetemplates" });
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    drover::sim::objects::install_crds(&world.client, &[crd])
        .await
        .unwrap();
    for (name, kind) in [
        ("sound", drover::sim::clouds::gcp::MACHINE_TYPE),
        ("blank", ""),
    ] {
        let mut template = world.scenario.machine(name);
        template["kind"] = json!("GCPMachineTemplate");
        template["spec"] = json!({ "template": { "spec": { "instanceType": kind } } });
        world.create(&template).await;
    }
    let ran = tool(&world, &["preflight"]).await;
    let line = |name| {
        ran.out
            .lines()
            .find(|line| line.contains(name))
            .unwrap_or(&ran.out)
    };
    assert!(line("/sound").starts_with("ok"), "{ran:?}");
    assert!(
        line("/blank").ends_with("spec.instanceType: is required"),
        "{ran:?}"
    );

    // This world's cluster has the CRDs of Cluster API alone.
    world.config.insert("api".into(), "openshift".into());
    tool(&world, &["preflight"])
        .await
        .expect(1, &["machinesets is not served"]);
}

/// OpenShift's overlay, for this world's namespace and cloud.
async fn overlay(world: &World) -> Vec<Value> {
    let kubectl = Binaries::find().await.unwrap().kubectl.expect("no kubectl");
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/config/overlays/openshift");
    let mut render = tokio::process::Command::new(kubectl);
    let rendered = render
        .args(["kustomize", folder])
        .env_clear()
        .output()
        .await;
    let rendered = String::from_utf8(rendered.unwrap().stdout).unwrap();
    let rendered = rendered.replace("openshift-machine-api", &world.namespace);
    let mut objects = serde_saphyr::from_multiple::<Value>(&rendered).unwrap();
    let settings = objects
        .iter_mut()
        .find_map(|it| it.pointer_mut("/data/drover.toml"))
        .unwrap();
    let mut table: toml::Table = settings.as_str().unwrap().parse().unwrap();
    table.insert("clouds".into(), world.config["clouds"].clone());
    *settings = table.to_string().into();
    objects
}

#[tokio::test]
async fn the_account_that_will_run_is_checked_before_and_after_the_install() {
    let world = World::prepare(Setup {
        plane: Plane::Own,
        ..Setup::default()
    })
    .await;
    world
        .create(&world.scenario.machine_set(&world.name("set"), 0))
        .await;
    let (objects, space) = (overlay(&world).await, &world.namespace);
    let list = json!({ "kind": "List", "items": objects }).to_string();
    let before =
        async |list: &str| unconfigured(&world, &["preflight", "--manifests", "-"], list).await;
    let account = format!("system:serviceaccount:{space}:drover");
    let passed = [
        &*format!("granted to {account}"),
        "held: drover changes nothing",
        "dry run of its create passed",
    ]
    .map(str::to_owned);
    let passed = passed.each_ref().map(String::as_str);
    before(&list).await.expect(0, &passed);
    let spoiled = list.replace("pods/eviction", "pods/log");
    before(&spoiled)
        .await
        .expect(1, &["pods/eviction", "may not create"]);
    before("kind: Role")
        .await
        .expect(2, &["has no ServiceAccount"]);
    let after =
        async |account: &str| unconfigured(&world, &["preflight", "--as", account], "").await;
    after(&account)
        .await
        .expect(1, &["does not exist", "--manifests"]);

    for object in objects.iter().filter(|it| it["kind"] != "ServiceMonitor") {
        world.create(object).await;
    }
    let granted = async || Some(after(&account).await).filter(|ran| ran.code == 0);
    let ran = crate::support::eventually("the roles apply", granted).await;
    ran.expect(0, &passed)
        .expect(0, &[&format!("ConfigMap {space}/drover")]);

    // An account that is not drover's own mounts no file, and so goes by the Secret.
    let metadata = json!({ "name": "operators", "namespace": space });
    world
        .create(&json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata }))
        .await;
    world.create(&settings_secret(&world, "creates")).await;
    let ran = after(&account.replace(":drover", ":operators")).await;
    ran.expect(
        1,
        &[
            &format!("Secret {space}/drover-settings"),
            "partly held: no creates",
            "may not",
        ],
    );
}

#[tokio::test]
async fn limits_for_an_account_or_region_that_no_credentials_match_are_named() {
    let config = toml::toml! {
        [clouds.gcp.rate_limit]
        regions = { us-central1.burst = 9, us-east1.burst = 9 }
        accounts.sim-project.regions = { us-central1.burst = 9, us-east1.burst = 9 }
        accounts.other-project.burst = 9
        [clouds.aws.rate_limit.regions.us-central1]
    };
    let setup = Setup {
        cloud: Cloud::Gcp,
        config,
        ..Setup::default().real()
    };
    let world = World::prepare(setup).await;
    world.add_machine("a").await;
    let ran = tool(&world, &["preflight", "-o", "json"]).await;
    let report = ran
        .expect(0, &["which are for sim-project in us-central1"])
        .json();
    let checks = report["checks"].as_array().unwrap().iter();
    let warned = checks.filter(|it| it["check"] == "limit" && it["result"] == "warning");
    assert_eq!(
        Vec::from_iter(warned.map(|it| it["subject"].as_str().unwrap())),
        [
            "clouds.aws.rate_limit.regions.us-central1",
            "clouds.gcp.rate_limit.regions.us-east1",
            "clouds.gcp.rate_limit.accounts.other-project",
            "clouds.gcp.rate_limit.accounts.sim-project.regions.us-east1",
        ]
    );
}
